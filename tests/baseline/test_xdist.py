import json

import pytest

from tests.baseline.scenes import STORED, finds, frames, one_truth_each, release

IMAGES = frames(12, "day/") + frames(12, "night/")
REST = """
slices: {day: {images: day/*}, night: {images: night/*}}
gates:
  - {slice: each, max_miss_rate: 60%, max_new_misses: 0, max_false_positives_increase: 0}
  - {slice: each, significance: 0.05, max_misses_increase: 0}
  - {confidence: 0.95, min_recall: 30%}
"""
# Notes when a process replaces a baseline, or opens one, as each evaluation does once.
WITNESS = """
import os, sys

def note(event):
    with open("events.log", "a") as log:
        print(event, file=log)

def audit(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith(".baseline.json"):
        note("stored")
    if event == "open" and str(arguments[0]).endswith(".baseline.json"):
        note(f"opened {os.path.basename(arguments[0])}")

sys.addaudithook(audit)
"""


@pytest.fixture
def regressed(project):
    stored = release(project, one_truth_each(IMAGES), finds(IMAGES), REST)
    project.tables("predictions", finds(IMAGES, but=IMAGES[11:18]))
    return stored


def in_two_workers(project, *arguments):
    return project.pytester.runpytest_subprocess("-n2", *arguments)


def events(project):
    return (project.path / "events.log").read_text().splitlines()


def test_workers_give_the_serial_result_from_one_evaluation_of_each_spec(project, regressed):
    project.spec((project.path / "gate.detgate.yaml").read_text(), name="twin")
    project.write("twin.detgate.baseline.json", regressed.read_bytes())
    project.scene({}, {}, REST + "  - {class: kite, max_misses: 0}")
    serial = project.run("--detgate-json", "serial.json")
    serial.assert_outcomes(passed=12, failed=6, errors=1)
    project.write("conftest.py", WITNESS)
    spread = in_two_workers(project, "--detgate-json", "spread.json")
    spread.assert_outcomes(passed=12, failed=6, errors=1)
    first, second = (
        json.loads((project.path / name).read_text()) | {"time": None}
        for name in ("serial.json", "spread.json")
    )
    assert first == second
    opened = sorted(event.split()[1] for event in events(project))
    assert opened == [STORED, "twin.detgate.baseline.json"]
    assert spread.stdout.str().count("mean miss rate") == 2


def test_workers_store_the_serial_baseline_once(project, regressed):
    old = regressed.read_bytes()
    project.evaluate(update=True)
    expected = regressed.read_bytes()
    regressed.write_bytes(old)
    project.write("conftest.py", WITNESS)
    result = in_two_workers(project, "--detgate-update")
    result.assert_outcomes(passed=9)
    assert regressed.read_bytes() == expected != old
    assert events(project).count("stored") == 1
    assert result.stdout.str().count("night-max_new_misses: ") == 1


def test_a_worker_that_dies_while_storing_leaves_a_whole_baseline(project, regressed):
    project.write(
        "conftest.py",
        """
        import os, pathlib

        fsync = os.fsync

        def die_the_first_time(descriptor):
            if not os.path.exists("died"):
                pathlib.Path("died").touch()
                os._exit(1)
            fsync(descriptor)

        os.fsync = die_the_first_time
        """,
    )
    result = in_two_workers(project, "--detgate-update", "--detgate-json", "run.json")
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    assert "gave no verdict" in (project.path / "run.json").read_text()
    stored = json.loads(regressed.read_bytes())
    assert [image["id"] for image in stored["images"]] == IMAGES
    assert stored["counts"][0]["misses"] == 7
