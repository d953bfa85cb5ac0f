"""The ranges and the map of `--detgate-tune` agree with running the spec at those scores."""

import itertools
import random

import pytest

from pytest_detgate.reports.tuning import tuning_text

STEPS = [0.2, 0.4, 0.6, 0.8]
CLASSES = ("uav", "bird")
GATES = [
    "{max_miss_rate: 35%, max_false_positives: 9}",
    "{class: each, max_miss_rate: 50%}, {min_precision: 0.7}",
    "{average: cells, min_f1: 0.6}, {class: bird, max_false_positive_rate: 60%}",
    "{average: images, min_f1: 0.55}",
    "{max_new_misses: 7, max_new_false_positives: 7}",
    "{class: each, max_misses_increase: 2}, {max_false_positives_increase: 0}",
    "{max_miss_rate: 55%, confidence: 0.9}, {max_false_positives: 12}",
    "{max_misses_increase: 0, significance: 0.2}, {max_false_positives: 9}",
    "{class: uav, max_misses: 1, xfail: too few}, {min_recall: 0.5}",
]


def random_scene(rng):
    slots = list(enumerate(CLASSES * 2))
    truths = {f"i{n}": [slot for slot in slots if n and rng.random() < 0.7] for n in range(10)}

    def row(name, slot, *score):
        return " ".join(map(str, (name, *score, 40 * slot, 0, 40 * slot + 20, 20)))

    def model():
        rows = {}
        for image, own in truths.items():
            rows[image] = [row(name, at, rng.choices(STEPS, (1, 2, 3, 4))[0]) for at, name in own]
            rows[image] += [
                row(name, at + 9, rng.choices(STEPS, (4, 3, 2, 1))[0])
                for at, name in slots
                if rng.random() < 0.5
            ]
        return rows

    labels = {image: [row(name, at) for at, name in own] for image, own in truths.items()}
    return labels, model(), model()


@pytest.fixture
def tuning_of(project):
    return lambda: project.evaluate(tune=True).tuning


def run_at(project, text, scores, baseline=0.5):
    """Evaluates the spec with another `min_score`, while the baseline keeps its own."""
    text = text.replace("min_score: 0.5", f"min_score: {scores}")
    if baseline:
        text = text.replace("path: baseline", f"min_score: {baseline}, path: baseline")
    project.spec(text)
    return project.evaluate()


def is_green(result, classes):
    own = [gate for gate in result.gates if gate.class_name in classes]
    return not any(gate.outcome in ("failed", "error") for gate in own)


@pytest.mark.parametrize("gates", GATES)
def test_tuning_agrees_with_trying_each_score(project, tuning_of, gates):
    maps = 0
    for seed in range(2):
        truths, candidate, baseline = random_scene(random.Random(seed))
        text = project.scene(truths, candidate, f"min_score: 0.5\ngates: [{gates}]", baseline)
        text, tuning = text.read_text(), tuning_of()
        results = {
            scores: run_at(project, text, dict(zip(CLASSES, scores, strict=True)))
            for scores in itertools.product([*STEPS, 1], repeat=2)
        }
        for one in tuning.classes:
            others = {
                score: results[(score, 0.6) if one.class_name == "uav" else (0.6, score)]
                for score in [*STEPS, 1]
            }
            passing = [
                s for s, result in others.items() if is_green(result, (one.class_name, "all"))
            ]
            low, high = (end.min_score for end in one.passing) if one.passing else (9, 9)
            within = [score for score in others if low <= score and min(score, 0.81) <= high]
            assert set(within) < set(passing) if one.has_other_ranges else within == passing
            for end in one.passing or ():
                result = run_at(
                    project, text, dict.fromkeys(CLASSES, 0.5) | {one.class_name: end.min_score}
                )
                (cell,) = (c for c in result.summary.cells if c.class_name == one.class_name)
                assert cell.candidate == end.counts
        assert bool(tuning.min_score) == any(result.passed for result in results.values())
        if tuning.min_score:
            pasted = run_at(project, text, tuning.min_score, tuning.baseline_min_score)
            assert pasted.passed
            assert pasted.summary.total.candidate == tuning.total
            maps += 1
    assert maps


TRUTHS = {"a": ["uav 0 0 9 9", "uav 20 0 29 9", "no 40 0 49 9"]}
FOUND = {
    "a": [
        "uav 0.9 0 0 9 9", "uav 0.3125 20 0 29 9", "uav 0.2 70 0 79 9",
        "no 0.8 40 0 49 9", "no 0.6 70 0 79 9",
    ]
}  # fmt: skip


def test_the_text(project, tuning_of):
    gates = "gates: [{max_misses: 0, max_false_positives_increase: 0}]"
    project.scene(TRUTHS, FOUND, f"min_score: 0.7\n{gates}", baseline=FOUND)
    assert tuning_text(tuning_of()).splitlines() == [
        "class               min_score  misses  false positives  precision  recall      F1",
        "no     none passes",
        "       best F1           0.80       0                0     100.0%  100.0%  100.0%",
        "uav    passes from       0.21       0                0     100.0%  100.0%  100.0%",
        "       to                0.31       0                0     100.0%  100.0%  100.0%",
        "       best F1           0.31       0                0     100.0%  100.0%  100.0%",
        "Each range assumes that the other classes keep their present min_score.",
        "This passes every gate, with 0 misses and 0 false positives:",
        "  min_score: {'no': 0.7, uav: 0.31}",
        "Also add this under `baseline`, so that the baseline keeps its present scores:",
        "  min_score: 0.7",
    ]


def test_gates_that_no_score_mends_are_named(project, tuning_of):
    gates = "gates: [{class: each, min_recall: 1}, {iou: 0.5, min_ap: 0.1, max_ap: 0.2}]"
    project.scene(TRUTHS, FOUND, f"min_score: 0.95\n{gates}")
    tuning = tuning_of()
    assert (tuning.left_aside, tuning.min_score) == (("all::max_ap",), {"uav": 0.31, "no": 0.8})
    assert "This passes every other gate" in tuning_text(tuning)


@pytest.mark.parametrize(
    ("gates", "why"),
    [
        ("{class: uav, max_misses: 0, max_detections: 1}", "passes the gates on 'uav'"),
        ("{max_misses: 0, max_detections: 1}", "No scores were found that pass"),
    ],
)
def test_no_map_is_offered_that_would_not_pass(project, tuning_of, gates, why):
    project.scene(TRUTHS, FOUND, f"gates: [{gates}]")
    tuning = tuning_of()
    assert tuning.min_score is None
    assert why in tuning_text(tuning)


def test_a_sanity_check_stops_the_map_too(project, tuning_of):
    truths = {f"i{n}": ["uav 0 0 9 9"] for n in range(20)}
    project.scene(truths, {"i0": ["uav 0.9 0 0 9 9"]}, "gates: [max_false_positives: 0]")
    assert "gaps" in tuning_of().why_no_map


def test_gates_on_video(project, tuning_of):
    names = [f"v_{n}" for n in range(1, 7)]
    truths = {name: ["uav 0 0 9 9", "bird 50 0 59 9"] for name in names}
    found = {
        name: [f"uav 0.{9 - n} 1 0 9 9", "bird 0.5 51 0 59 9", "uav 0.45 300 300 309 309"]
        for n, name in enumerate(names)
    }
    rest = "sequence: '(v)'\nvideo: {fps: 1}\ngates: [{max_dropout: 2s, max_false_alarms: 0}]"
    project.scene(truths, found, rest)
    tuning = tuning_of()
    (uav,) = (one for one in tuning.classes if one.class_name == "uav")
    assert [end.min_score for end in uav.passing] == [0.46, 0.6]
    assert tuning.min_score == {"uav": 0.5, "bird": 0.25}


def test_a_waived_false_positive_counts_at_no_score(project, tuning_of):
    project.write("waivers.csv", "image,class,mistake,x1,y1,x2,y2,reason\n"
                  "a,no,false_positive,70,0,79,9,a real one")  # fmt: skip
    rest = "min_score: 0.7\nwaivers: waivers.csv\ngates: [{max_misses: 1, max_false_positives: 0}]"
    project.scene(TRUTHS, FOUND, rest)
    ends = {one.class_name: [end.min_score for end in one.passing] for one in tuning_of().classes}
    assert ends == {"no": [0.2, 0.8], "uav": [0.21, 0.9]}


@pytest.mark.parametrize("options", [(), ("-k", "max_misses"), ("-n", "1")])
def test_the_option_tunes_for_every_gate_and_leaves_the_verdicts(project, options):
    project.scene(TRUTHS, FOUND, "min_score: 0.7\ngates: [{max_misses: 0, max_false_positives: 0}]")
    run = project.run("--detgate-tune", *options)
    assert run.parseoutcomes()["failed"] == 1
    run.stdout.fnmatch_lines(
        ["*choosing a score*", "uav *passes from *0.21 *", "  min_score: {*0.31}"]
    )
    project.run().stdout.no_fnmatch_line("*choosing a score*")


def test_a_model_without_scores(project, tuning_of):
    path = project.scene(TRUTHS, {"a": ["uav 1 0 9 9"]}, "min_score: 0\ngates: [max_misses: 2]")
    path.write_text(path.read_text().replace("score, x1", "x1"))
    assert "gives no scores" in tuning_text(tuning_of())
