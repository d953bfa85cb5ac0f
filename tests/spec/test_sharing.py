"""`extends`, `except`, `rest` in `min_score`, and a spec that is a dict."""

from pathlib import Path

import pytest

from pytest_detgate import SpecError, evaluate
from pytest_detgate.spec import load_spec
from tests.conftest import SOURCE, TRUTH

TRUTHS = {"a": ["UAV 0 0 10 10", "bird 20 0 30 10", "kite 40 0 50 10"]}
FOUND = {"a": ["UAV 0.9 0 0 10 10", "bird 0.4 20 0 30 10", "kite 0.6 40 0 50 10"]}


@pytest.fixture
def team(project):
    project.tables("shared/truth", TRUTHS)
    project.tables("models/new", FOUND)
    project.write("shared/tags.csv", "image,light\na,day\n")
    common = f"""
        {TRUTH}
        metadata: tags.csv
        slices: {{day: {{where: {{light: day}}}}}}
        min_score: 0.5
        gates:
          - {{slice: day, max_misses: 0}}
    """
    project.write("shared/common.yaml", common)
    return project


def child(project, rest="", extends="../shared/common.yaml"):
    text = f"extends: {extends}\npredictions: {SOURCE % 'new'}\n{rest}\n"
    return project.write("models/new.detgate.yaml", text)


def test_the_other_file_gives_defaults_and_the_first_gates_with_its_own_paths(team):
    result = evaluate(child(team, "min_score: 0.3\ngates: [{max_false_positives: 0}]"))
    assert [(gate.id.partition("::")[2], gate.outcome) for gate in result.gates] == [
        ("all::day-max_misses", "passed"),
        ("all::max_false_positives", "passed"),
    ]
    assert result.gates[0].rules.startswith("shared/common.yaml:6  score >= 0.30")


def test_a_chain_is_followed_and_pytest_runs_the_inherited_gates(team):
    team.write("middle.yaml", "extends: shared/common.yaml\ngates: [{min_truths: 3}]\n")
    child(team, extends="../middle.yaml")
    result = team.run()
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["shared/common.yaml:6 *"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("min_score: 0.5", "min_score: high", r"shared/common.yaml:4: `min_score`"),
        ("min_score: 0.5", "min_scor: 0.5", r"shared/common.yaml:4: unknown key `min_scor`"),
        ("max_misses: 0", "max_misses: -1", r"shared/common.yaml:6: `max_misses`"),
        ("slice: day", "slice: dusk", r"shared/common.yaml:6: there is no slice 'dusk'"),
        ("- {slice: day, max_misses: 0}", "- 7", r"shared/common.yaml:6: `gates`"),
        ("min_score: 0.5", "min_score: [", r"shared/common.yaml:\d: is not valid YAML"),
        ("min_score: 0.5", "extends: ../models/new.detgate.yaml", r"common.yaml:4: .* cycle"),
        ("min_score: 0.5", "extends: gone.yaml", r"common.yaml:4: `extends` names shared/gone"),
    ],
)
def test_a_mistake_in_the_other_file_has_that_files_line(team, old, new, message):
    common = team.path / "shared/common.yaml"
    common.write_text(common.read_text().replace(old, new))
    with pytest.raises(SpecError, match=message):
        evaluate(child(team, "gates: [{min_truths: 1}]"))


def test_a_misnamed_spec_that_only_inherits_its_gates_is_not_passed_over(team):
    child(team).rename(team.path / "models/new_detgate.yaml")
    team.run().stdout.fnmatch_lines(["*new_detgate.yaml: has `gates`, but they would never run*"])


def test_a_spec_cannot_loosen_an_inherited_gate(team):
    with pytest.raises(SpecError, match=r"already made at shared/common.yaml:6"):
        evaluate(child(team, "gates: [{slice: day, max_misses: 9}]"))


def test_a_spec_that_adds_a_slice_keeps_the_gates_on_the_other_files_slices(team):
    common = team.path / "shared/common.yaml"
    common.write_text(common.read_text().replace("slice: day", "slice: each"))
    result = evaluate(child(team, "slices: {first: {images: a}}"))
    assert {gate.slice for gate in result.gates} == {"day", "first"}


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ("match: {protocol: voc}", ("voc", 100, 0.75, None)),
        ("match: {iou: 0.6}", ("coco", 300, 0.6, None)),
        ("match: {center_distance: 2}", ("coco", 300, None, 2)),
    ],
)
def test_match_and_video_are_taken_key_by_key(team, own, expected):
    shared = "match: {protocol: coco, max_detections: 300, iou: 0.75}\nvideo: {confirm: 3 of 5}"
    team.write("middle.yaml", f"extends: shared/common.yaml\n{shared}\n")
    spec = load_spec(child(team, f"{own}\nvideo: {{fps: 30}}", "../middle.yaml"))
    match = spec.match
    assert (match.protocol, match.max_detections, match.iou, match.center_distance) == expected
    assert (spec.video.confirm, spec.video.fps) == ((3, 5), 30)


def test_except_leaves_classes_out_of_each(project):
    project.scene(TRUTHS, FOUND, "gates: [{class: each, except: [bird], max_misses: 0}]")
    assert list(project.gates()) == ["UAV::max_misses", "kite::max_misses"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("class: each, except: brid", "there is no class 'brid'. Did you mean 'bird'?"),
        ("class: each, except: [UAV, bird, kite]", "leaves no class to gate"),
        ("except: bird", "needs `class: each`"),
    ],
)
def test_except_must_do_something(project, keys, message):
    project.scene(TRUTHS, FOUND, f"gates: [{{{keys}, max_misses: 0}}]")
    with pytest.raises(SpecError, match=message):
        project.evaluate()


def test_rest_gives_the_other_classes_their_score_in_a_stored_baseline_too(project):
    gates = "gates: [{max_misses: 1, max_misses_increase: 0}]"
    project.scene(TRUTHS, FOUND, f"min_score: {{bird: 0.3, rest: 0.7}}\n{gates}")
    assert project.evaluate(update=True).update == "written"
    cells = project.evaluate().summary.cells
    assert [(cell.candidate.misses, cell.baseline.misses) for cell in cells] == [
        (0, 0),
        (0, 0),
        (1, 1),
    ]


def as_dict(**more):
    columns = ["class", "x1", "y1", "x2", "y2"]
    scored = ("class", "score", *columns[1:])
    return {
        "truth": {"format": "table", "path": Path("shared/truth"), "columns": columns},
        "predictions": {"format": "table", "path": "models/new", "columns": scored},
        "min_score": 0.5,
        "gates": [{"max_miss_rate": 0.34, "min_truths": 3}],
    } | more


def test_a_dict_is_a_spec_whose_paths_start_from_the_working_folder(team):
    result = evaluate(as_dict())
    assert result.passed
    assert [row["class"] for row in result.mistakes] == ["bird"]
    assert not evaluate(as_dict(extends="shared/common.yaml")).passed


def test_a_dict_has_no_stored_baseline_and_its_mistakes_are_named(team):
    with pytest.raises(SpecError, match="Give the dict a `baseline`"):
        evaluate(as_dict(gates=[{"max_new_misses": 0}]))
    with pytest.raises(SpecError, match="<dict>: unknown key `gate`"):
        evaluate(as_dict(gate=[]))
