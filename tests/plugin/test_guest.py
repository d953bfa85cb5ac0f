"""The plugin leaves the user's process as it found it."""

import pytest

IMAGES, PER_IMAGE = 2400, 100
BOXES = [(10 * column, 0, 8, 8) for column in range(PER_IMAGE)]
GATES = "min_score: 0.25\ngates: [{max_misses: 0, max_false_positives: 237600}]\n"

# Loaded with -p, so that it looks at the process before detgate is configured.
WITNESS = """
    import gc
    import multiprocessing
    import sys
    import warnings

    import pytest

    forks = []
    sys.addaudithook(lambda event, _: event in ("os.fork", "os.forkpty") and forks.append(event))


    def state():
        return {
            "meta_path": list(sys.meta_path),
            "gc": (gc.isenabled(), gc.get_freeze_count(), gc.get_threshold()),
            "start method": multiprocessing.get_start_method(allow_none=True),
        }


    def strictness():
        '''NumPy adds filters for a few of its own messages on import, and those do not count.'''
        return [rule for rule in warnings.filters if "numpy" not in str(rule)]


    before = state()


    @pytest.hookimpl(wrapper=True)
    def pytest_collection():
        filters = strictness()
        yield
        assert (state(), strictness()) == (before, filters)


    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup():
        filters = strictness()
        yield
        assert (state(), strictness(), forks) == (before, filters, [])
        print("the witness looked")
"""


def as_coco(project):
    images = [{"id": image, "file_name": f"{image}.png"} for image in range(IMAGES)]
    truths = [
        {"id": image + 1, "image_id": image, "category_id": 1, "bbox": BOXES[0]}
        for image in range(IMAGES)
    ]
    categories = [{"id": 1, "name": "car"}]
    project.write("truth.json", {"images": images, "annotations": truths, "categories": categories})
    detections = [
        {"image_id": image, "category_id": 1, "bbox": box, "score": 0.9}
        for image in range(IMAGES)
        for box in BOXES
    ]
    project.write("found.json", detections)
    truth = "truth: {format: coco, path: truth.json}"
    project.spec(f"{truth}\npredictions: {{format: coco, path: found.json}}\n{GATES}")


def as_text_files(project):
    rows = [f"car 0.9 {x} {y} {x + width} {y + height}" for x, y, width, height in BOXES]
    names = [f"{image:04}" for image in range(IMAGES)]
    project.scene(dict.fromkeys(names, ("car 0 0 8 8",)), dict.fromkeys(names, rows), GATES)


@pytest.mark.parametrize("write_spec", [as_coco, as_text_files])
def test_a_large_spec_forks_nothing_and_changes_no_global_state(project, write_spec):
    write_spec(project)
    project.write("witness.py", WITNESS)
    result = project.pytester.runpytest_subprocess("-p", "witness", "-p", "no:warnings", "-s")
    result.assert_outcomes(passed=2)
    assert result.stdout.str().count("the witness looked") == 2


def test_an_object_from_before_the_spec_is_still_collected_as_garbage(road):
    road.write(
        "conftest.py",
        """
        import gc
        import weakref

        class Cycle:
            pass

        cycle = Cycle()
        cycle.itself = cycle

        def pytest_sessionfinish():
            global cycle
            watched, cycle = weakref.ref(cycle), None
            gc.collect()
            print("collected:", watched() is None)
        """,
    )
    road.pytester.runpytest_subprocess().stdout.fnmatch_lines(["*collected: True"])


def test_a_spec_of_files_imports_no_library_for_running_models(road):
    road.write(
        "conftest.py",
        """
        import sys

        def pytest_unconfigure():
            libraries = {"cloudpickle", "cv2", "diskcache", "filelock", "onnxruntime", "sqlite3"}
            print("imported:", sorted(libraries & set(sys.modules)))
        """,
    )
    assert "imported: []" in road.pytester.runpytest_subprocess("-p", "no:xdist").outlines
