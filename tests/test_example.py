"""The example project, run as its README says."""

import json
import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pytest_detgate
from pytest_detgate import cli
from pytest_detgate.formats.video_files import probe, read_frames

EXAMPLE = Path(__file__).parent.parent / "example_project"
WORSE = EXAMPLE / "predictions/retrained"


@pytest.fixture
def example(pytester):
    shutil.copytree(EXAMPLE, pytester.path, dirs_exist_ok=True, ignore=lambda *_: [".pytest_cache"])
    return pytester


def generated_files(folder):
    found = [*folder.glob("data/**/*"), *folder.glob("predictions/**/*")]
    return sorted(path.relative_to(folder) for path in found if path.is_file())


def test_the_script_makes_the_committed_data(tmp_path):
    runpy.run_path(str(EXAMPLE / "make_data.py"))["main"](tmp_path)
    assert generated_files(tmp_path) == generated_files(EXAMPLE) != []
    for name in generated_files(tmp_path):
        if name.suffix == ".png":
            with Image.open(tmp_path / name) as made, Image.open(EXAMPLE / name) as kept:
                # exp() may differ in its last bit from one processor to another.
                np.testing.assert_allclose(np.asarray(made, int), np.asarray(kept, int), atol=1)
        elif name.suffix == ".mp4":
            made, kept = (list(read_frames(probe(top / name))) for top in (tmp_path, EXAMPLE))
            # Encoders differ, but not by as much as a drone.
            assert np.abs(np.array(made, np.int16) - kept).max() < 60, name
        else:
            assert (tmp_path / name).read_text() == (EXAMPLE / name).read_text(), name


def test_every_gate_passes(example):
    example.runpytest("--detgate-require").assert_outcomes(passed=38)


@pytest.mark.parametrize("name", ["drones", "video"])
def test_the_stored_baseline_is_the_released_model(example, name):
    result = pytest_detgate.evaluate(example.path / f"{name}.detgate.yaml", update=True)
    assert result.update == "unchanged"


def test_the_worse_model_fails_at_night_and_nowhere_else(example):
    options = ["--detgate-predictions=predictions/retrained", "--detgate-json=gates.json"]
    assert example.runpytest("drones.detgate.yaml", *options).ret == pytest.ExitCode.TESTS_FAILED
    gates = json.loads((example.path / "gates.json").read_text())["specs"][0]["gates"]
    assert {gate["id"]: gate["outcome"] for gate in gates if gate["outcome"] != "passed"} == {
        "drones.detgate.yaml::UAV::small-night-max_miss_rate": "failed",
        "drones.detgate.yaml::UAV::small-night-max_misses_increase": "failed",
        "drones.detgate.yaml::UAV::small-night-max_false_positives_increase": "failed",
    }


def test_the_worse_model_has_no_worse_totals():
    summary = pytest_detgate.evaluate(EXAMPLE / "drones.detgate.yaml", predictions=WORSE).summary
    whole_set = [cell for cell in summary.cells if cell.slice == "all"]
    assert len(whole_set) == 6
    for cell in whole_set:
        assert cell.candidate.misses <= cell.baseline.misses, cell
        assert cell.candidate.false_positives <= cell.baseline.false_positives, cell


def test_each_new_miss_of_the_worse_model_has_its_own_cause():
    gates = pytest_detgate.evaluate(EXAMPLE / "drones.detgate.yaml", predictions=WORSE).gates
    (gate,) = [gate for gate in gates if gate.id.endswith("small-night-max_miss_rate")]
    assert {mistake.image: mistake.cause for mistake in gate.mistakes[0].first} == {
        "night_02": "low score",
        "night_04": "poor fit",
        "night_05": "wrong class",
        "night_08": "not detected",
    }


def test_the_worse_video_model_is_better_per_frame_and_fails_in_time():
    worse = EXAMPLE / "predictions/video/retrained"
    result = pytest_detgate.evaluate(EXAMPLE / "video.detgate.yaml", predictions=worse)
    gates = {gate.id.rpartition("::")[2]: gate for gate in result.gates}
    failed = {name: gate.value for name, gate in gates.items() if gate.outcome != "passed"}
    # It loses a drone for 55 frames, and locks on six times in 61 minutes.
    assert failed == pytest.approx({"max_dropout": 55 / 25, "max_false_alarms_per_hour": 360 / 61})
    assert gates["max_miss_rate_increase"].value < 0
    assert gates["max_false_positives_increase"].value < 0


def test_the_bright_spot_gate_depends_on_centre_distance(example):
    spec = example.path / "bright_spots.detgate.yaml"
    spec.write_text(spec.read_text().replace("{center_distance: 2}", "{iou: 0.5}"))
    result = example.runpytest(spec.name)
    result.stdout.fnmatch_lines(["FAILED *UAV::small-max_miss_rate*"])


@pytest.mark.parametrize(
    ("mild", "harsh", "failed"),
    [
        ("NOISE = 12", "NOISE = 40", "noise::UAV::max_false_positives_increase"),
        ("CONTRAST = 0.85", "CONTRAST = 0.5", "haze::UAV::small-max_miss_rate_increase"),
    ],
)
def test_harsher_weather_fails_its_own_candidate(example, mild, harsh, failed):
    assert example.runpytest("robustness.detgate.yaml").ret == pytest.ExitCode.OK
    conftest = example.path / "conftest.py"
    conftest.write_text(conftest.read_text().replace(mild, harsh))
    lines = example.runpytest("robustness.detgate.yaml").outlines
    failures = [line.split()[1].partition("::")[2] for line in lines if line.startswith("FAILED")]
    assert failed in failures
    assert {name.partition("::")[0] for name in failures} == {failed.partition("::")[0]}


def test_the_camera_gates_see_a_drone_in_footage_that_should_be_empty(example):
    camera = example.path / "data/camera"
    shutil.copy(camera / "flyby.mp4", camera / "empty_sky.mp4")
    result = example.runpytest("camera.detgate.yaml")
    result.assert_outcomes(passed=3, failed=1)
    result.stdout.fnmatch_lines(["*empty_sky  frames 3?-100 *1 false alarm*"])


def test_the_quick_start_shows_what_happens(example, capsys, monkeypatch):
    page = (EXAMPLE.parent / "docs/quickstart.md").read_text(encoding="utf-8")
    asks, writes, *_ = re.findall(r"^detgate (init (?:.*\\\n)*.*)", page, re.MULTILINE)
    question, failure, *_ = re.findall(r"```text\n(.*?)```", page, re.DOTALL)
    assert cli.main(asks.split()) == 1
    assert capsys.readouterr().err == question
    assert cli.main(writes.replace("\\\n", "").split()) == 0
    shown = re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1]
    spec = example.path / "model.detgate.yaml"
    assert shown in spec.read_text()

    worse = "--detgate-predictions=predictions/retrained"
    assert example.runpytest(spec.name, worse).ret == pytest.ExitCode.OK
    spec.write_text(spec.read_text() + re.search(r"<<'EOF'\n(.*?)EOF", page, re.DOTALL)[1])
    assert example.runpytest(spec.name).ret == pytest.ExitCode.OK
    monkeypatch.setenv("COLUMNS", "80")
    assert failure in example.runpytest(spec.name, worse).stdout.str()
