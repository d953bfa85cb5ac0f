"""The range of min_score that a failure suggests is the range that really passes."""

import random
import re

import pytest

GATES = [
    "max_miss_rate: 40%, max_false_positives: 5",
    "size: each, min_recall: 0.4, min_precision: 0.5",
    "average: images, min_f1: 0.55, min_precision: 0.6",
    "average: cells, min_accuracy: 0.45",
    "max_false_positive_rate: 40%, max_misses: 6",
    "slice: night, max_fppi: 0.4",
    "max_new_misses: 3, max_new_false_positives: 4",
    "max_misses_increase: 1, max_false_positives_increase: 10%",
]
STEPS = [step / 10 for step in range(1, 10)]


def random_scene(rng):
    truths = {
        f"{time}{number}": [(40 * slot, rng.choice([8, 20])) for slot in range(number % 4)]
        for time in ("day", "night")
        for number in range(5)
    }

    def row(x, side, scores):
        return f"uav {rng.choice(scores)} {x} 0 {x + side} {side}"

    def model():
        return {
            image: [row(*box, STEPS[1:]) for box in boxes if rng.random() < 0.9]
            + [row(200 + 40 * slot, 8, STEPS[:6]) for slot in range(3) if rng.random() < 0.4]
            for image, boxes in truths.items()
        }

    rows = {image: [f"uav {x} 0 {x + s} {s}" for x, s in boxes] for image, boxes in truths.items()}
    return rows, model(), model()


def suggested(advice):
    if advice.startswith("No value of min_score passes every uav gate."):
        return []
    bounds = [
        *re.findall(r"from ([\d.]+) to ([\d.]+)", advice),
        *[(low, 9) for low in re.findall(r"of ([\d.]+) or more", advice)],
        *[(0, high) for high in re.findall(r"of ([\d.]+) or less", advice)],
    ]
    return [step for step in STEPS if any(float(a) <= step <= float(b) for a, b in bounds)]


@pytest.mark.parametrize("gate", GATES)
def test_the_suggestion_agrees_with_trying_each_score(project, gate):
    suggestions = []
    for seed in range(4):
        truths, candidate, baseline = random_scene(random.Random(seed))
        rest = f"""
            min_score: 0.0
            sizes: {{small: {{max_side: 10}}, large: rest}}
            slices: {{night: {{images: night*}}}}
            gates: [{{class: uav, {gate}}}]
        """
        path = project.scene(truths, candidate, rest, baseline)
        text = path.read_text().replace("path: baseline", "min_score: 0.35, path: baseline")
        results = {}
        for step in STEPS:
            path.write_text(text.replace("min_score: 0.0", f"min_score: {step}"))
            results[step] = project.evaluate()
        passing = [step for step, result in results.items() if result.passed]
        for result in results.values():
            for failed in (gate for gate in result.gates if gate.outcome == "failed"):
                assert suggested(failed.advice[-1]) == passing, failed.advice
                suggestions.append(passing)
    assert any(suggestions)


def test_the_range_and_the_interval_as_printed(project):
    project.scene(
        {"a": ["uav 0 0 9 9", "uav 20 0 29 9"]},
        {"a": ["uav 0.9 0 0 9 9", "uav 0.387 20 0 29 9", "uav 0.3 90 0 99 9", "bird 1 0 0 9 9"]},
        """
        min_score: 0.4
        classes: [uav, bird]
        gates:
          - {class: uav, max_miss_rate: 8%, max_false_positives: 0}
          - {class: bird, max_false_positives: 0}
        """,
    )
    gates = project.gates()
    assert gates["uav::max_miss_rate"].advice == (
        "A min_score from 0.31 to 0.38 passes every uav gate. "
        "95% interval of this rate: 1.3% to 98.7%.",
    )
    assert gates["bird::max_false_positives"].advice == (
        "A min_score of 1.01 or more, set for this class only, passes every bird gate.",
    )


def test_on_background_images_a_score_above_every_detection_passes(project):
    rest = "classes: [uav]\ngates: [{max_false_positives: 0}]"
    project.scene({"a": []}, {"a": ["uav 0.8 0 0 9 9"]}, rest)
    assert "0.81 or more passes" in project.evaluate().gates[0].advice[0]


def advice(project, truths, detections, rest, baseline=None):
    spec = project.scene(truths, detections, rest, baseline)
    spec.write_text(spec.read_text().replace("path: baseline", "min_score: 0, path: baseline"))
    return next(gate for gate in project.evaluate().gates if gate.outcome == "failed").advice[-1]


HIT = "uav 0.9 0 0 20 20"


@pytest.mark.parametrize("size", ["all", "large"])
@pytest.mark.parametrize("min_score", [0.1, 0.5])
def test_an_unchanged_box_takes_its_counterpart_from_a_bolder_one(project, size, min_score):
    bold, unchanged, weak = "uav 0.8 100 0 111 10", "uav 0.3 100 0 110 10", "uav 0.4 50 0 70 20"
    rest = f"""
        min_score: {min_score}
        sizes: {{small: {{max_side: 10}}, large: rest}}
        gates: [{{size: {size}, max_new_false_positives: 0, max_misses: 0}}]
    """
    truths = {"a": ["uav 0 0 20 20", "uav 50 0 70 20"]}
    found = advice(
        project, truths, {"a": [HIT, bold, unchanged, weak]}, rest, {"a": [HIT, unchanged]}
    )
    assert found == "A min_score from 0.31 to 0.40 passes every uav gate."


@pytest.mark.parametrize("min_score", [0.1, 0.5])
def test_a_cell_that_is_skipped_at_one_score_and_breached_at_another(project, min_score):
    rest = f"""
        min_score: {min_score}
        sizes: {{small: {{max_side: 10}}, large: rest}}
        gates: [{{size: each, min_precision: 50%}}, {{max_misses: 0}}]
    """
    truths = {"a": ["uav 0 0 20 20", "uav 50 0 70 20"]}
    found = advice(project, truths, {"a": [HIT, "uav 0.4 50 0 70 20", "uav 0.3 90 0 95 5"]}, rest)
    assert found.startswith("A min_score from 0.31 to 0.40 passes every uav gate.")


@pytest.mark.parametrize(
    ("gate", "aside"),
    [
        ("max_false_positives: 0, xfail: known", "`xfail`"),
        ("max_new_misses: 0", "errors"),
        ("max_miss_rate: 90%, confidence: 0.6", "`confidence`"),
    ],
)
def test_what_was_not_tried_is_named(project, gate, aside):
    truths = {"a": ["uav 0 0 20 20", "uav 50 0 70 20"]}
    detections = {"a": [HIT, "uav 0.2 50 0 70 20", "uav 0.9 90 0 95 5"]}
    found = advice(project, truths, detections, f"gates: [{{max_misses: 0}}, {{{gate}}}]")
    assert (
        found == f"A min_score of 0.20 or less meets every uav gate. This search ignores {aside}."
    )


def test_a_score_for_each_class_may_pass_where_no_single_one_does(project):
    truths = {"a": ["uav 0 0 20 20", "bird 50 0 70 20"]}
    detections = {"a": [HIT, "uav 0.5 90 0 95 5", "bird 0.2 50 0 70 20"]}
    rest = "min_score: {uav: 0.4, bird: 0.4}\ngates: [{max_misses: 0, max_false_positives: 0}]"
    expected = "No single value of min_score passes every gate."
    assert advice(project, truths, detections, rest) == expected
