"""Gates are selected, rerun and reported like other tests."""

import pytest

FAILING = "gate.detgate.yaml::car::small-max_miss_rate"


def test_collect_only_lists_the_items_and_reads_no_predictions(road):
    road.write("predictions/a.txt", "broken")
    result = road.run("--collect-only", "-q", "--detgate-require", "--detgate-json=out.json")
    assert result.ret == 0
    assert result.outlines[:5] == [
        FAILING,
        "gate.detgate.yaml::car::large-max_miss_rate",
        "gate.detgate.yaml::car::max_false_positives",
        "gate.detgate.yaml::traffic_light::small-max_miss_rate",
        "gate.detgate.yaml::traffic_light::large-max_miss_rate",
    ]
    assert not (road.path / "out.json").exists()


@pytest.mark.parametrize(
    ("arguments", "outcomes"),
    [
        ([], {"failed": 1, "passed": 3, "skipped": 1}),
        (["-x"], {"failed": 1}),
        (["-k", "car and not small"], {"passed": 2}),
        (["-m", "nightly", "--strict-markers", "-W", "error"], {"passed": 1}),
        (["-m", "not detgate"], {}),
        ([FAILING], {"failed": 1}),
        (["gate.detgate.yaml::traffic_light"], {"passed": 1, "skipped": 1}),
        (["--deselect", FAILING], {"passed": 3, "skipped": 1}),
        (["-p", "no:cacheprovider", "-p", "no:xdist"], {"failed": 1, "passed": 3, "skipped": 1}),
    ],
)
def test_selection(road, arguments, outcomes):
    road.run(*arguments).assert_outcomes(**outcomes)


@pytest.mark.skipif(pytest.version_tuple < (8, 3), reason="-m takes arguments since pytest 8.3")
def test_the_marker_selects_a_scope_exactly(road):
    road.run("-m", "detgate(cls='traffic light', size='large')").assert_outcomes(passed=1)


def test_last_failed_reruns_a_gate_beside_a_python_test(road):
    road.write("test_other.py", "def test_other(): assert False")
    road.run().assert_outcomes(failed=2, passed=3, skipped=1)
    road.write("test_other.py", "def test_other(): pass")  # A new length, or its bytecode stays.
    road.run("--lf").assert_outcomes(failed=1, passed=1)


def test_which_files_are_specs(road):
    spec = road.path / "gate.detgate.yaml"
    for name in ("Two.DetGate.YML", "._gate.detgate.yaml", "gates.yaml"):
        road.write(name, spec.read_bytes())
    road.run().assert_outcomes(failed=2, passed=6, skipped=2)
    for name in (spec.name, "Two.DetGate.YML"):
        (road.path / name).unlink()
    road.run("-o", "detgate_files=gates.y*").assert_outcomes(failed=1, passed=3, skipped=1)


@pytest.mark.parametrize("scope", ["function", "class", "module", "package", "session"])
def test_an_autouse_fixture_runs_before_the_data_is_read(road, scope):
    road.write(
        "conftest.py",
        f"""
        import pytest

        @pytest.fixture(autouse=True, scope="{scope}")
        def export():
            with open("predictions/a.txt", "r+") as file:
                text = file.read()
                file.seek(0)
                file.write(text.replace("0.2", "0.7"))
        """,
    )
    road.run().assert_outcomes(passed=4, skipped=1)


def test_xfail(road):
    road.scene(
        {"a": ["a 0 0 9 9"]}, {"a": ["a 1 20 0 29 9"]}, "gates: [{max_misses: 0, xfail: dim}]"
    )
    result = road.run("-rx")
    result.assert_outcomes(xfailed=1)
    result.stdout.fnmatch_lines(["XFAIL *dim: misses: 1 is over*"])
    road.run("--runxfail").assert_outcomes(failed=1)


def test_a_run_without_specs_imports_nothing_heavy(project):
    project.write(
        "test_light.py",
        """
        import sys

        def test_light(request):
            assert request.config.pluginmanager.has_plugin("detgate")
            assert not {"numpy", "lxml", "yaml", "msgspec"} & set(sys.modules)
        """,
    )
    project.pytester.runpytest_subprocess().assert_outcomes(passed=1)


def test_verbose_output_shows_an_id_with_a_dot_as_it_is(project):
    gates = "gates: [{name: v1.2, max_misses: 0}]"
    project.scene({"a": ["a 0 0 9 9"]}, {"a": ["a 1 0 0 9 9"]}, gates)
    project.run("-v").stdout.fnmatch_lines(["gate.detgate.yaml::all::v1.2-max_misses PASSED*"])


WRITE = """
import pathlib, pytest

{header}
    pathlib.Path({file!r}).write_text({text!r})
"""
FIXTURE = "@pytest.fixture(autouse=True, scope='session')\ndef write():"


def test_a_spec_reads_the_export_that_its_own_fixture_wrote(project):
    spec = project.scene({"a": ["a 0 0 9 9"]}, {}, "gates: [{max_misses: 0}]")
    project.spec(spec.read_text(), "worse")
    project.write(
        "conftest.py",
        """
        import pathlib, pytest

        @pytest.fixture(autouse=True, scope="module")
        def export(request):
            box = "50 50 59 59" if "worse" in request.path.name else "0 0 9 9"
            pathlib.Path("predictions/a.txt").write_text(f"a 0.9 {box}")
        """,
    )
    project.run().assert_outcomes(passed=1, failed=1)


@pytest.mark.parametrize(
    ("writer", "header", "passed"),
    [("conftest.py", FIXTURE, 0), ("a_test.py", "def test_write():", 1)],
)
def test_labels_that_change_after_collection_are_read_again(project, writer, header, passed):
    gates = "gates: [{class: each, max_misses: 0}]"
    project.scene({"a": ["a 0 0 9 9"]}, {"a": ["a 0.9 0 0 9 9"]}, gates)
    text = "a 0 0 9 9\na 50 50 59 59"
    project.write(writer, WRITE.format(header=header, file="truth/a.txt", text=text))
    project.run().assert_outcomes(passed=passed, failed=1)


@pytest.mark.parametrize(
    ("scope", "file", "label"), [("class", "truth/v/2.txt", "w"), ("video", "truth/w/1.txt", "a")]
)
def test_each_is_an_error_if_a_name_appears_after_collection(project, scope, file, label):
    rest = f"sequence: folder\ngates: [{{{scope}: each, max_misses: 0}}]"
    project.scene({"v/1": ["a 0 0 9 9"], "v/2": []}, {"v/1": ["a 0.9 0 0 9 9"]}, rest)
    (project.path / "truth/w").mkdir()
    project.write("conftest.py", WRITE.format(header=FIXTURE, file=file, text=f"{label} 0 0 9 9"))
    result = project.run()
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines(["*the truth gained 'w' after pytest collected the tests*"])


def test_a_spec_reads_the_export_that_a_teardown_put_back(project):
    spec = project.scene(
        {"a": ["a 0 0 9 9"]}, {"a": ["a 0.9 50 50 59 59"]}, "gates: [{max_misses: 0}]"
    )
    text = spec.read_text()
    for name in ("truth", "predictions"):
        text = text.replace(f"path: {name}", f"path: '{project.path / name}'")
    project.spec(text)
    project.spec(text, "better/gate")
    project.write(
        "better/conftest.py",
        """
        import pathlib, pytest

        @pytest.fixture(autouse=True, scope="module")
        def export():
            released = (file := pathlib.Path("predictions/a.txt")).read_text()
            file.write_text("a 0.9 0 0 9 9")
            yield
            file.write_text(released)
        """,
    )
    project.run("better", "gate.detgate.yaml").assert_outcomes(passed=1, failed=1)
