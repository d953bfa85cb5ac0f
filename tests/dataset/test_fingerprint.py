import pytest

from pytest_detgate.dataset.fingerprint import fingerprint
from tests.baseline.scenes import HIT
from tests.formats.samples import COCO, coco_file, coco_row

TRUTHS = {
    "a": ["UAV 100 100 106 106 0", "bird 0 0 20.3 20 0"],
    "b": ["UAV 1 2 3 4 1", "UAV 5 6 7 8 0"],
    "c": [],
}
# Users commit fingerprints, so this one must hold in every release.
PINNED = "98c561589fb1a381"


def write(project, truths=TRUTHS, keys="", rest=""):
    project.tables("truth", truths)
    project.tables("model", {"a": [HIT]})
    project.spec(f"""
        truth: {{format: table, path: truth, columns: [class, x1, y1, x2, y2, difficult], {keys}}}
        predictions: {{format: table, path: model, columns: [class, score, x1, y1, x2, y2]}}
        min_score: 0.25
        gates: [{{max_misses: 9}}]
        {rest}
        """)
    return project.evaluate()


@pytest.mark.parametrize("rest", ["", "classes: [bird, UAV]", "classes: [UAV, kite, bird]"])
def test_the_order_of_rows_and_classes_makes_no_difference(project, rest):
    truths = {image: [f"{row}\r" for row in reversed(rows)] for image, rows in TRUTHS.items()}
    result = write(project, truths, f"fingerprint: {PINNED}", rest)
    assert (result.fingerprint, result.passed) == (PINNED, True)


def test_the_format_and_the_order_of_images_make_no_difference(project):
    write(project)
    boxes = [(2, 1, [1, 2, 2, 2], 1), (3, 0, [0, 0, 20.3, 20], 0), (2, 1, [5, 6, 2, 2], 0)]
    boxes.append((3, 1, [100, 100, 6, 6], 0))
    document = {
        "images": [{"id": at, "file_name": f"{name}.png"} for at, name in enumerate("cba", 1)],
        "categories": [{"id": 0, "name": "bird"}, {"id": 1, "name": "UAV"}],
        "annotations": [
            {"id": at, "image_id": image, "category_id": category, "bbox": box, "ignore": ignore}
            for at, (image, category, box, ignore) in enumerate(boxes)
        ],
    }
    project.write("truth.json", document)
    rest = (project.path / "gate.detgate.yaml").read_text().partition("\n")[2]
    project.spec("truth: {format: coco, path: truth.json}\n" + rest)
    assert project.evaluate().fingerprint == PINNED


CHANGES = {
    "a background image more": {"d": []},
    "a box moved a little": {"b": ["UAV 1 2 3 4 1", "UAV 5 6 7 8.001 0"]},
    "x for y": {"b": ["UAV 2 1 4 3 1", "UAV 5 6 7 8 0"]},
    "corners exchanged": {"b": ["UAV 1 2 3 8 1", "UAV 5 6 7 8 0"]},
    "a class": {"b": ["UAV 1 2 3 4 1", "bird 5 6 7 8 0"]},
    "the flag on another box": {"b": ["UAV 1 2 3 4 0", "UAV 5 6 7 8 1"]},
    "a box twice more": {"b": TRUTHS["b"] + ["UAV 5 6 7 8 0"] * 2},
    "boxes in another image": {"b": [], "c": TRUTHS["b"]},
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_changed_set_is_an_error_that_shows_the_new_value(project, change):
    result = write(project, TRUTHS | change, f"fingerprint: {PINNED}")
    assert result.fingerprint != PINNED
    assert project.error().startswith("gate.detgate.yaml:1:")
    assert f"`fingerprint: {result.fingerprint}`" in project.error()


def test_count_if_changes_it(project):
    assert write(project, keys="count_if: {min_side: 3}").fingerprint != PINNED


def test_lvis_lists_are_part_of_the_set(data):
    def pinned(absent, partly=(), order=1):
        truth = coco_file(coco_row(), images=["a.jpg", "b.jpg"], categories=["uav", "bird"])
        truth["images"][0] |= {"neg_category_ids": [], "not_exhaustive_category_ids": partly}
        truth["images"][1] |= {"neg_category_ids": absent[::order]}
        truth["images"] = truth["images"][::order]
        return fingerprint(data.write({"truth.json": truth}).read(COCO).set)

    assert len({pinned([]), pinned([1]), pinned([2]), pinned([1, 2]), pinned([1], [1])}) == 5
    assert pinned([1, 2]) == pinned([1, 2], order=-1)
