"""Several models under test in one spec."""

import json

import pytest
from PIL import Image

from pytest_detgate import SpecError
from pytest_detgate.model_run import ModelRun
from tests.conftest import SOURCE, TRUTH

HITS = ["UAV 0.9 0 0 10 10", "UAV 0.6 20 0 30 10"]
MODELS = {"released": HITS, "fp32": HITS, "int8": [HITS[0], "UAV 0.7 50 0 60 10"]}
GATES = "min_score: 0.5\ngates: [{class: each, max_misses: 0, max_new_false_positives: 1}]"


def spec(project, candidates=None, rest=f"baseline: {SOURCE % 'released'}\n{GATES}"):
    project.tables("truth", {"a": ["UAV 0 0 10 10", "UAV 20 0 30 10"]})
    for name, rows in MODELS.items():
        project.tables(name, {"a": rows})
    candidates = candidates or {name: SOURCE % name for name in ("int8", "fp32")}
    listed = "".join(f"  {name}: {source}\n" for name, source in candidates.items())
    project.spec(f"{TRUTH}\ncandidates:\n{listed}{rest}\n")


def outcomes(result):
    return {gate.id.partition("::")[2]: gate.outcome for gate in result.gates}


@pytest.mark.parametrize("workers", [[], ["-n2"]], ids=["serial", "xdist"])
def test_each_candidate_gets_every_gate_and_every_report_has_one_table(project, workers):
    spec(project)
    files = {"json": "r.json", "markdown": "r.md", "html": "r.html", "mistakes": "m.csv"}
    options = [f"--detgate-{kind}={name}" for kind, name in files.items()]
    result = project.pytester.runpytest_subprocess(*options, *workers)
    result.assert_outcomes(passed=3, failed=1)
    result.stdout.re_match_lines(
        [
            r"-+ detgate: gate.detgate.yaml, side by side -+",
            r" +baseline +int8 +fp32$",
            r"verdict +FAILED +passed$",
            r"misses +0 +1 +0$",
            r"precision +100.0% +50.0% +100.0%$",
            r"UAV::max_misses +0 +FAILED 1 +0$",
            r"FAILED gate.detgate.yaml::int8::UAV::max_misses",
        ]
    )
    text = {kind: (project.path / name).read_text("utf-8") for kind, name in files.items()}
    assert "| `UAV::max_misses` | 0 | ❌ FAILED 1 | 0 |" in text["markdown"]
    assert '<td class="worse">FAILED 1</td>' in text["html"]
    assert text["mistakes"].count("gate.detgate.yaml,int8,a,") == 2
    report = json.loads(text["json"])
    assert [own["candidate"] for own in report["specs"]] == ["int8", "fp32"]
    assert report["side_by_side"][0]["gates"][0]["outcomes"] == ["failed", "passed"]


def test_the_truth_and_the_baseline_are_matched_once(project, monkeypatch):
    spec(project)
    names, build = [], ModelRun.__init__
    monkeypatch.setattr(
        ModelRun,
        "__init__",
        lambda run, name, *rest, **more: names.append(name) or build(run, name, *rest, **more),
    )
    result = project.evaluate()
    assert names.count("baseline") == 1
    assert not result.passed
    assert {name: own.passed for name, own in result.candidates.items()} == {
        "int8": False,
        "fp32": True,
    }


def test_a_broken_candidate_stops_only_its_own_gates(project):
    spec(project, {"lost": SOURCE % "nowhere", "fp32": SOURCE % "fp32"})
    assert list(outcomes(project.evaluate()).values()) == ["error", "error", "passed", "passed"]
    lines = [r"verdict +ERROR +passed$", r"UAV::max_misses +0 +ERROR +0$"]
    project.run().stdout.re_match_lines(lines)


def test_the_table_says_what_was_waived_and_what_did_not_run(project):
    spec(project, rest=f"baseline: {SOURCE % 'released'}\nwaivers: w.csv\n{GATES}")
    project.write("w.csv", "image,class,mistake,x1,y1,x2,y2,reason\na,UAV,miss,20,0,30,10,dust\n")
    result = project.run("--deselect=gate.detgate.yaml::int8::UAV::max_misses")
    lines = [r"verdict +passed in part +passed$", r"mistakes waived +- +1 +0$"]
    result.stdout.re_match_lines(lines)


def test_each_candidate_has_its_own_fixture_and_cached_results(project):
    model = "{fixture: %s, images: pictures, names: [UAV], depends_on: conftest.py}"
    rest = "min_score: 0.5\ngates: [{max_misses: 0, max_false_positives: 0}]"
    spec(project, {name: model % name for name in ("one", "both")}, rest)
    project.write("truth/b.txt", (project.path / "truth/a.txt").read_text())
    for shade, name in enumerate("ab"):
        Image.new("L", (64, 48), shade).save(project.write(f"pictures/{name}.png"))
    fixtures = """
        import pytest

        BOXES = [[0, 0, 10, 10, 0.9, 0], [20, 0, 30, 10, 0.9, 0]]

        @pytest.fixture(scope="session")
        def one():
            return lambda image: BOXES[:1]

        @pytest.fixture(scope="session")
        def both():
            return lambda image: BOXES
    """
    project.write("conftest.py", fixtures)
    for _ in range(2):
        result = project.run()
        result.assert_outcomes(passed=3, failed=1)
        result.stdout.fnmatch_lines(["FAILED gate.detgate.yaml::one::all::max_misses*"])
    assert result.stdout.str().count("1 of 2 results from the cache") == 2


def test_one_candidate_can_be_selected_and_the_report_says_so(project):
    spec(project)
    result = project.run("gate.detgate.yaml::fp32")
    result.assert_outcomes(passed=2)
    result.stdout.fnmatch_lines(["gate.detgate.yaml::int8: the whole spec did not run (2 gates)"])
    project.run().assert_outcomes(passed=3, failed=1)
    project.run("--lf").assert_outcomes(failed=1)


def test_a_candidate_may_have_its_own_min_score_which_the_baseline_does_not_follow(project):
    strict = (SOURCE % "fp32").replace("}", ", min_score: 0.8}")
    spec(project, {"strict": strict, "fp32": SOURCE % "fp32"})
    totals = [own.summary.total for own in project.evaluate().candidates.values()]
    assert [(total.candidate.misses, total.baseline.misses) for total in totals] == [(1, 0), (0, 0)]


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        (["fp32", "int8"], ["fp32", "int8"]),
        (["runs/a/labels", "runs/b/labels"], ["a", "b"]),
        (["out/x.v1/p", "out/x.v2/q"], ["x.v1-p", "x.v2-q"]),
    ],
)
def test_the_option_can_be_repeated(project, paths, names):
    project.scene(
        {"a": ["UAV 0 0 10 10", "UAV 20 0 30 10"]}, {}, GATES.partition(", max_new")[0] + "}]"
    )
    for path, model in zip(paths, ("fp32", "int8"), strict=True):
        project.write(f"{path}/a.txt", "\n".join(MODELS[model]))
    result = project.run("-v", *(f"--detgate-predictions={path}" for path in paths))
    lines = (
        f"*::{name}::UAV::max_misses {word}*"
        for name, word in zip(names, ("PASSED", "FAILED"), strict=True)
    )
    result.stdout.fnmatch_lines(list(lines))


def test_the_option_replaces_all_candidates(project):
    spec(project)
    result = project.evaluate(predictions=project.path / "fp32")
    assert outcomes(result) == {
        "UAV::max_misses": "passed",
        "UAV::max_new_false_positives": "passed",
    }
    with pytest.raises(SpecError, match="same path twice"):
        project.evaluate(predictions=["fp32", "./fp32"])


def test_an_update_needs_exactly_one(project):
    spec(project, rest=GATES)
    stored = project.path / "gate.detgate.baseline.json"
    result = project.run("--detgate-update")
    result.stdout.fnmatch_lines(["*an update stores one model, and this run has 'int8', 'fp32'*"])
    assert result.ret == 1
    assert not stored.exists()
    assert project.run("--detgate-update", "-k", "fp32").ret == 0
    assert stored.exists()


def test_an_update_that_stores_nothing_runs_every_candidate(project):
    spec(project)
    result = project.run("--detgate-update")
    result.assert_outcomes(passed=3, failed=1)
    result.stdout.fnmatch_lines(["*no baseline was stored, because this spec has `baseline`."])
    assert not (project.path / "gate.detgate.baseline.json").exists()


@pytest.mark.parametrize(
    ("candidates", "rest", "message"),
    [
        ({"a": "{format: cocco, path: x}"}, GATES, r"yaml:3: `format`"),
        ({"a": "x.json"}, GATES, "yaml:3: a candidate needs a name, and the keys of `predictions`"),
        ({"a b": SOURCE % "x", "a_b": SOURCE % "y"}, GATES, "give the same test ids"),
        (None, f"predictions: {SOURCE % 'x'}\n{GATES}", "has both `candidates` and"),
    ],
)
def test_a_mistake_in_the_candidates_is_named(project, candidates, rest, message):
    spec(project, candidates, rest)
    with pytest.raises(SpecError, match=message):
        project.evaluate()
