"""The file that `detgate init` writes, and when it writes none."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from pytest_detgate.cli import init
from pytest_detgate.core import progress

TODAY = (35, 1, 1)


@pytest.fixture
def coco(folder):
    folder.coco_truth()
    folder.coco_found()
    return folder


def failures(folder):
    return {
        name
        for name, gate in folder.project.gates(name="model").items()
        if gate.outcome != "passed"
    }


@pytest.mark.parametrize("is_terminal", [True, False])
def test_slow_work_shows_its_steps_only_on_a_terminal(coco, monkeypatch, is_terminal):
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    monkeypatch.delenv("CI", raising=False)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    assert ("1/3 steps" in coco.init().err) == is_terminal


def test_pytest_collects_and_passes_the_spec(coco):
    assert "with 8 passing tests. Next, run: pytest model.detgate.yaml" in coco.init().out
    coco.project.run("--detgate-require").assert_outcomes(passed=8)


def test_one_more_miss_or_false_positive_fails(coco):
    coco.init()
    coco.detections[1] = ("000001", 2, (1, 1, 9, 9), 0.9)
    coco.coco_found()
    assert failures(coco) == {
        "all::max_miss_rate",
        "all::max_false_positives",
        "bird::max_miss_rate",
        "plane::max_false_positives",
    }


@pytest.mark.parametrize(("more", "fails"), [(1, False), (2, True)])
def test_slack_allows_at_least_one_more_mistake(coco, more, fails):
    assert coco.counts(coco.init("--slack", "10%")) == TODAY
    planes = [at for at, box in enumerate(coco.detections) if box[1] == 2]
    for at in planes[:more]:
        coco.detections[at] = (coco.detections[at][0], 2, (1, 1, 9, 9), 0.9)
    coco.coco_found()
    keys = "max_miss_rate", "max_false_positives"
    assert failures(coco) == {f"{c}::{key}" for c in ("all", "plane") for key in keys if fails}


def test_slack_is_a_share_of_the_mistakes_and_never_allows_every_miss(coco):
    coco.init("--slack", "50%", score=("--min-score", "0.1"))
    assert coco.spec()["gates"][0]["max_false_positives"] == 20
    coco.init("--slack", "9000%", "-o", "loose.detgate.yaml")
    assert coco.spec("loose")["gates"][0]["max_miss_rate"] == "97.3%"


def test_the_limit_is_tight_on_thousands_of_truths(coco):
    boxes = [(10 * x, 10 * y, 10 * x + 8, 10 * y + 8) for x in range(60) for y in range(45)]
    coco.truths = [("000001", 0, box, None) for box in boxes]
    coco.detections = [("000001", 0, box, 0.9) for box in boxes[28:]]
    coco.coco_truth()
    coco.coco_found()
    assert coco.counts(coco.init()) == (2672, 28, 0)
    del coco.detections[0]
    coco.coco_found()
    assert failures(coco) == {"all::max_miss_rate", "drone::max_miss_rate"}


@pytest.mark.parametrize("strays", [[], [("000001", 2, (1, 1, 9, 9), 0.9)]])
def test_a_class_that_is_never_found_gets_no_limit_that_cannot_fail(coco, strays):
    coco.detections = [box for box in coco.detections if box[1] != 2] + strays
    coco.coco_found()
    run = coco.init()
    assert coco.counts(run) == (23, 13, 1 + len(strays))
    assert "has no hits on 'plane'" in run.out
    assert not any("max_miss_rate" in g for g in coco.spec()["gates"] if g["class"] == "plane")


@pytest.mark.parametrize(
    "names",
    [
        ["no", "010", "1e3"],
        ["a: b # c", "it's [x], {y}", '"*z" \\'],
        ["small uav", "small_uav", "无人机"],
        ["two\nlines", "\x1b[31m", "::error::x"],
    ],
)
def test_names_stay_text(coco, names):
    coco.coco_truth(names)
    run = coco.init()
    assert coco.counts(run) == TODAY
    assert [gate["class"] for gate in coco.spec()["gates"]] == ["all", *names]
    assert "\x1b" not in run.out
    assert "\n::" not in run.out


def test_paths_are_relative_to_the_spec(coco):
    (coco.path / "gates").mkdir()
    (coco.path / "found").rename(coco.path / "run #2 [best]")
    run = coco.init("-o", "gates/a.detgate.yaml", predictions=str(coco.path / "run #2 [best]"))
    assert coco.counts(run, "gates/a") == TODAY
    assert coco.spec("gates/a")["predictions"]["path"] == "../run #2 [best]"


def test_it_never_overwrites(coco):
    spec = coco.write("model.detgate.yaml", "mine")
    assert "exists already" in coco.init().err
    assert spec.read_text() == "mine"


def test_a_file_that_appears_meanwhile_is_kept(coco, monkeypatch):
    def spec_text(*arguments, real=init.spec_text):
        coco.write("model.detgate.yaml", "mine")
        return real(*arguments)

    monkeypatch.setattr(init, "spec_text", spec_text)
    assert coco.detgate("init", "truth", "found", "--min-score", "0.25").code == 1
    assert [path.read_text() for path in coco.path.glob("*.yaml")] == ["mine"]


def test_a_spec_that_would_not_pass_is_not_written(coco, monkeypatch):
    def spec_text(*arguments, real=init.spec_text):
        return real(*arguments).replace("max_false_positives: 1", "max_false_positives: 0")

    monkeypatch.setattr(init, "spec_text", spec_text)
    assert "would not pass" in coco.init().err


def test_an_interrupted_run_leaves_no_spec(coco, monkeypatch):
    def run_spec(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(init, "run_spec", run_spec)
    with pytest.raises(KeyboardInterrupt):
        coco.init()
    assert not list(coco.path.glob("*.yaml"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-o", "gate.yaml"], "must end in .detgate.yaml"),
        (["-o", "nowhere/a.detgate.yaml"], "is not a folder"),
        (["--iou", "50"], "--iou must be more than 0 and at most 1"),
        (["--min-score", "nan"], "--min-score must be a finite number"),
        (["--min-score", "25"], "Check --min-score"),
        (["--min-score", "0,25"], "invalid number"),
        (["--sizes", "cocoa"], "Did you mean 'coco'"),
        (["--truth-format", "cocoa"], "Did you mean 'coco'"),
        (["--truth-encoding", "klingon"], "invalid encoding"),
        (["--image-size", "640"], "invalid size"),
        (["--list", "missing.txt"], "missing.txt: cannot be read"),
        (["--predictions-columns", "class,x,y,w,h"], "holds no .csv"),
        (["--image-size", "0x9"], "--image-size must be at least 1"),
        (["--slack", "0.1"], "takes a percentage, such as 10%"),
        (["--merge", "bird"], "invalid merge"),
        (["--truth-pixels", "edges"], "--truth-pixels does nothing for coco"),
    ],
)
def test_a_wrong_flag_is_explained(coco, flags, message):
    assert message in coco.init(*flags).err


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        ({"truth": "nothing"}, "nothing: does not exist"),
        ({"predictions": "truth"}, "is read both as the truth and as predictions"),
        ({"truth": "found", "predictions": "truth"}, "results.json"),
    ],
)
def test_wrong_paths_are_explained(coco, paths, message):
    assert message in coco.init(**paths).err


def corners_for_sizes(rows):
    return [row | {"bbox": [x, y, x + w, y + h]} for row in rows for x, y, w, h in [row["bbox"]]]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda rows: [], "The model finds 0 of 36"),
        (lambda rows: [r | {"bbox": [n, 1, 9, 9]} for n, r in enumerate(rows)], "Nothing"),
        (corners_for_sizes, "corners"),
        (lambda rows: rows * 2, "written twice"),
        (lambda rows: [r | {"category_id": 4 - r["category_id"]} for r in rows], "another order"),
    ],
    ids=["empty", "elsewhere", "corners", "rerun", "classes swapped"],
)
def test_a_broken_export_never_sets_the_limits(coco, spoil, message):
    results = Path("found/results.json")
    coco.write(results, spoil(json.loads(results.read_text())))
    run = coco.init()
    assert "No limits can be set" in run.err
    assert message in run.err


def test_two_runs_are_not_taken_for_shards_of_one(coco):
    rows = coco.coco_rows(coco.detections, 1)
    coco.write("found/older.json", [row | {"score": row["score"] - 0.01} for row in rows])
    assert "older.json:1 and found/results.json:1 detect the same class" in coco.init().err
    for name, are_birds in (("older", False), ("results", True)):
        coco.write(f"found/{name}.json", [r for r in rows if (r["category_id"] == 2) == are_birds])
    assert coco.counts(coco.init()) == TODAY


def test_leaked_labels_never_set_the_limits(coco):
    coco.detections += [(*truth[:3], 1.0) for truth in coco.truths]
    coco.coco_found()
    assert "leak: predictions (found) seems to hold the labels" in coco.init().err
    assert '--accept leak="YOUR REASON"' in coco.init("--whole-set").err
    assert "needs a reason in words" in coco.init("--accept", "leak=yes").err
    assert coco.counts(coco.init("--accept", "leak=it is an oracle"))[0] == 36
    assert coco.spec()["accept"] == {"leak": "it is an oracle"}


def test_the_quick_start_shows_what_tuning_prints(folder):
    top = Path(__file__).parents[2]
    for name in ("data/Annotations", "predictions/released"):
        shutil.copytree(top / "example_project" / name, folder.path / name)
    page = (top / "docs/quickstart.md").read_text(encoding="utf-8")
    command = re.findall(r"^detgate (init (?:.*\\\n)*.*)", page, re.MULTILINE)[1]
    assert folder.detgate(*command.replace("\\\n", "").split()).code == 0
    with open("model.detgate.yaml", "a") as spec:
        spec.write(re.search(r"<<'EOF'\n(.*?)EOF", page, re.DOTALL)[1])
    shown = re.search(r"## Choosing a score.*?```text\n(.*?)```", page, re.DOTALL)[1]
    assert shown in folder.project.run("--detgate-tune").stdout.str()
