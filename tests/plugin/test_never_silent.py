"""Each way in which pytest could exit 0 with nothing checked, serially and under xdist."""

import json
import shutil

import pytest

PASSING_TEST = "def test_other(): assert 1 + 1"


def test_a_breach_fails(road, workers):
    result = road.run(*workers)
    result.assert_outcomes(failed=1, passed=3, skipped=1)
    assert result.ret == 1


def test_missing_data_is_an_error_and_other_tests_run(road, workers):
    shutil.rmtree(road.path / "truth")  # `class: each` needs it during collection.
    road.write("test_other.py", PASSING_TEST)
    result = road.run(*workers)
    result.assert_outcomes(errors=3, passed=1)
    result.stdout.fnmatch_lines(["*gate.detgate.yaml:1: *truth*"])
    result.stdout.no_fnmatch_line("*pytest_detgate*")


@pytest.mark.parametrize("content", ["", "gates: []", "gatse: 1"])
def test_an_empty_or_wrong_spec_is_a_collection_error(project, workers, content):
    project.spec(content)
    project.write("test_other.py", PASSING_TEST)
    result = project.run(*workers, "--detgate-json=out.json")
    assert result.ret == (1 if workers else 2)
    result.stdout.fnmatch_lines(["gate.detgate.yaml:1: *"])
    result.stdout.no_fnmatch_line("*pytest_detgate*")
    errors = json.loads((project.path / "out.json").read_text())["errors"]
    assert errors[0].startswith("gate.detgate.yaml:1: ")


def test_require_fails_a_run_whose_spec_is_misnamed(road, workers):
    (road.path / "gate.detgate.yaml").rename(road.path / "gate.detgat.yaml")
    road.write("test_other.py", PASSING_TEST)
    result = road.run(*workers, "--detgate-require")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["--detgate-require: no gate gave a verdict*"])


@pytest.mark.parametrize(
    "asking", ["-odetgate_require=true", "--detgate-update", "--detgate-predictions=predictions"]
)
def test_asking_for_a_verdict_fails_when_the_gates_are_deselected_or_skipped(road, asking):
    road.write("test_other.py", PASSING_TEST)
    assert road.run(asking, "-k", "other or (light and small)").ret == 1
    assert road.run(asking, "-k", "other or large").ret == 0


def test_require_fails_a_run_whose_errors_a_conftest_turns_into_skips(road, workers):
    road.write(
        "conftest.py",
        """
        import pytest

        @pytest.hookimpl(wrapper=True, tryfirst=True)
        def pytest_runtest_makereport(item):
            report = yield
            if report.failed and report.when == "setup":
                report.outcome, report.longrepr = "skipped", (str(item.path), 1, "no data here")
            return report
        """,
    )
    shutil.rmtree(road.path / "predictions")
    result = road.run(*workers, "--detgate-require")
    result.assert_outcomes(skipped=5)
    assert result.ret == 1
    result.stdout.fnmatch_lines(["--detgate-require: no gate gave a verdict*"])


@pytest.mark.parametrize("broken", ["spec", "data"])
def test_require_adds_nothing_to_an_error_that_fails_the_run(road, workers, broken):
    if broken == "spec":
        road.spec("gatse: 1")
    else:
        shutil.rmtree(road.path / "predictions")
    road.write("test_other.py", PASSING_TEST)
    result = road.run(*workers, "--detgate-require", "--continue-on-collection-errors")
    assert result.ret == 1
    result.stdout.no_fnmatch_line("*no gate gave a verdict*")


def test_an_unknown_id_or_an_empty_selection_is_not_a_pass(road, workers):
    assert road.run(*workers, "gate.detgate.yaml::car::tiny-max_miss_rate").ret in (4, 5)
    assert road.run(*workers, "-k", "tiny").ret == 5


@pytest.mark.parametrize("leave", ["importorskip('no_such_runtime')", "xfail('no GPU')"])
def test_a_fixture_that_skips_is_an_error(road, workers, leave):
    fixture = f"@pytest.fixture(autouse=True, scope='session')\ndef gpu(): pytest.{leave}"
    road.write("conftest.py", f"import pytest\n{fixture}")
    result = road.run(*workers)
    result.assert_outcomes(errors=5)
    result.stdout.fnmatch_lines(["*a fixture skipped*nothing was checked*"])


def test_xfail_does_not_forgive_missing_data(project, workers):
    project.scene({"a": ["a 0 0 9 9"]}, {}, "gates: [{max_misses: 0, xfail: known}]")
    shutil.rmtree(project.path / "predictions")
    project.run(*workers).assert_outcomes(errors=1)


def test_a_failing_teardown_reaches_the_reports(road):
    road.write("conftest.py", "import pytest\n@pytest.fixture(autouse=True)\ndef f(): yield; 1 / 0")
    road.run("-m", "nightly", "--detgate-json=out.json")
    (gate,) = json.loads((road.path / "out.json").read_text())["specs"][0]["gates"]
    assert (gate["outcome"], gate["message"]) == ("error", "ZeroDivisionError: division by zero")


def test_a_dead_worker_reaches_the_reports(road):
    road.write(
        "conftest.py",
        """
        import os

        def pytest_runtest_call(item):
            if item.name == "max_false_positives":
                os._exit(1)
        """,
    )
    assert road.run("-n2", "-k", "not small", "--detgate-json=out.json").ret == 1
    (error,) = json.loads((road.path / "out.json").read_text())["errors"]
    assert "car::max_false_positives gave no verdict" in error


def test_a_deselected_limit_on_misses_does_not_excuse_a_silent_class(project):
    gates = "gates: [{class: b, max_false_positives: 0}, {class: b, max_misses: 0, marks: slow}]"
    project.scene({"i": ["a 0 0 9 9", "b 20 0 29 9"]}, {"i": ["a 1 0 0 9 9"]}, gates)
    project.run().assert_outcomes(passed=1, failed=1)
    project.run("-m", "not slow").assert_outcomes(errors=1)


def test_an_xfail_mark_from_a_conftest_forgives_no_error(road):
    marking = "def pytest_itemcollected(item): item.add_marker('xfail')"
    road.write("conftest.py", marking)
    road.run("-k", "car and small").assert_outcomes(xfailed=1)
    shutil.rmtree(road.path / "predictions")
    road.run().assert_outcomes(errors=5)


def test_a_path_after_a_space_cannot_hide_the_ini_file(project, tmp_path):
    project.write("pytest.ini", "[pytest]\ndetgate_require = true")
    project.write("test_other.py", PASSING_TEST)
    (report := tmp_path / "out.json").touch()
    assert project.run("--detgate-json", report).ret != 0
    assert project.run(f"--detgate-json={report}").ret == 1
    assert project.run("--detgate-json", "pytest.json").ret == 1


def test_an_empty_predictions_option_is_refused(road):
    assert road.run("--detgate-predictions=").ret == pytest.ExitCode.USAGE_ERROR


def test_predictions_given_twice_are_both_judged(road):
    result = road.run("--detgate-predictions=bad", "--detgate-predictions=predictions")
    result.stdout.fnmatch_lines(["FAILED *::predictions::car::*", "ERROR *::bad::car::*"])


@pytest.mark.parametrize("name", ["night-detgate.yaml", "DetGate.yml", "night.detgate.yaml.txt"])
def test_a_spec_that_its_name_hides_is_an_error(road, workers, name):
    road.write(name, (road.path / "gate.detgate.yaml").read_bytes())
    result = road.run(*workers, "-k", "large", "--detgate-json=out.json")
    assert result.ret == (1 if workers else 2)
    result.stdout.fnmatch_lines([f"{name}: has `gates`, but*Rename it*"])
    assert json.loads((road.path / "out.json").read_text())["errors"][0].startswith(name)
    assert road.run("-k", "large", f"--ignore={name}").ret == 0
    assert road.run("-k", "large", "gate.detgate.yaml").ret == 0


@pytest.mark.parametrize(
    "content", [b'{"gates": []}', b"{a: 1, gates: []}", b"gates: [", "gates: []".encode("utf-16")]
)
def test_a_hidden_spec_is_found_however_it_is_written(project, content):
    project.write("night-detgate.yaml", content)
    assert project.run().ret == pytest.ExitCode.INTERRUPTED


def test_reports_workflows_and_backups_are_not_hidden_specs(road):
    road.run("--detgate-json=detgate.json", "--detgate-markdown=detgate.md")
    road.write("ci/detgate.yml", "jobs:\n  gates:\n    runs-on: linux\n")
    for name in ("gate.detgate.yaml~", "gate.detgate.yaml.orig", "detgate-notes.md"):
        road.write(name, "gates: [{max_misses: 0}]\n")
    road.run().assert_outcomes(failed=1, passed=3, skipped=1)


def test_an_update_does_not_store_one_model_for_specs_of_different_models(project, workers):
    found = {"a": ["a 1 0 0 9 9"]}
    spec = project.scene({"a": ["a 0 0 9 9"]}, found, "gates: [{max_new_misses: 0}]").read_text()
    project.tables("new", found)
    options = (*workers, "--detgate-update", "--detgate-predictions=new")
    project.spec(spec.replace("path: predictions", "path: '${DETGATE_UNSET}'"), "other")
    result = project.run(*options)
    result.assert_outcomes(errors=2)
    result.stdout.fnmatch_lines(["*gate.detgate.yaml and other.detgate.yaml name different*"])
    assert not list(project.path.glob("*.baseline.json"))

    project.run(*options, "gate.detgate.yaml").assert_outcomes(passed=1)
    project.spec(spec.replace("path: predictions", "path: ./truth/../predictions"), "other")
    project.run(*options).assert_outcomes(passed=2)
    assert len(list(project.path.glob("*.baseline.json"))) == 2


def test_an_update_tells_models_apart_by_all_their_shards(project):
    found = {"a": ["a 1 0 0 9 9"]}
    spec = project.scene({"a": ["a 0 0 9 9"]}, found, "gates: [{max_new_misses: 0}]").read_text()
    for name in ("gate", "other"):
        project.spec(spec.replace("path: predictions", f"path: [shared, {name}]"), name)
    project.run("--detgate-update", "--detgate-predictions=predictions").assert_outcomes(errors=2)
