"""Each metric's value, and how it is held to a limit."""

import pytest


def box(slot, side=20):
    return f"{100 * slot} 0 {100 * slot + side} {side}"


def truths(count, label="uav"):
    return [f"{label} {box(slot)}" for slot in range(count)]


def detections(slots, label="uav", score=0.9):
    return [f"{label} {score} {box(slot)}" for slot in slots]


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("min_truths", 5),
        ("min_detections", 7),
        ("min_true_positives", 3),
        ("max_false_positives", 4),
        ("max_misses", 2),
        ("max_miss_rate", 2 / 5),
        ("min_recall", 3 / 5),
        ("min_precision", 3 / 7),
        ("max_false_alarm_rate", 4 / 7),
        ("min_f1", 6 / 12),
        ("min_accuracy", 3 / 9),
        ("max_fppi", 4 / 6),
        ("max_false_positive_rate", 1 / 4),
    ],
)
def test_the_value_of_each_count_and_rate(project, key, expected):
    project.scene(
        {"a": truths(4), "b": truths(1), "c": [], "d": [], "e": truths(1, "bird"), "f": []},
        {
            "a": detections([0, 1, 2, 8]) + detections([3], score=0.1),
            "c": detections([0, 1, 2]),
            "d": detections([0], "bird"),
        },
        f"gates: [{{class: uav, {key}: 0}}]",
    )
    assert project.gates()[f"uav::{key}"].value == expected


@pytest.mark.parametrize(
    ("limit", "outcome"),
    [
        ("max_miss_rate: 8%", "passed"),
        ("max_miss_rate: 0.08", "passed"),
        ("max_miss_rate: 7.9999999999999999999%", "failed"),
        ("min_recall: 92%", "passed"),
        ("min_recall: 0.9200000000000000001", "failed"),
        ("min_recall: 1", "failed"),
        ("max_misses: 4", "passed"),
        ("max_misses: 3", "failed"),
    ],
)
def test_limits_are_inclusive_and_exact(project, limit, outcome):
    project.scene({"a": truths(50)}, {"a": detections(range(46))}, f"gates: [{{{limit}}}]")
    assert [gate.outcome for gate in project.evaluate().gates] == [outcome]


def test_a_mean_is_exact_too(project):
    # In floats, (0.1 + 0.2) / 2 is above 0.15.
    project.scene(
        {"a": truths(10), "b": truths(10), "c": []},
        {"a": detections(range(9)), "b": detections(range(8))},
        "gates: [{average: images, max_miss_rate: 15%}]",
    )
    gate = project.gates()["all::images-max_miss_rate"]
    assert gate.outcome == "passed"
    assert gate.message == "mean miss rate 15.0% (over 2 images) is within the limit of 15%"


def test_a_mean_over_cells_leaves_out_only_the_undefined(project):
    project.scene(
        {"a": [*truths(2), f"uav {box(5, 4)}", *truths(1, "bird")]},
        {"a": detections([0]) + detections([7], "kite") + detections([8], "bird")},
        """
        classes: [uav, bird, kite]
        sizes: {small: {max_side: 10}, large: rest}
        gates:
          - {class: [all, uav], average: cells, max_miss_rate: 100%}
          - {size: large, average: cells, min_precision: 0}
        """,
    )
    assert {name: gate.value for name, gate in project.gates().items()} == {
        "all::cells-max_miss_rate": 5 / 6,
        "uav::cells-max_miss_rate": 3 / 4,
        "all::large-cells-min_precision": 1 / 3,
    }
    assert project.evaluate().summary.mean_miss_rate == 5 / 6


def test_min_score_is_inclusive_and_may_differ_by_class(project):
    project.scene(
        {"a": truths(1) + truths(1, "bird")},
        {"a": detections([0], score=0.3) + detections([0], "bird", score=0.3)},
        "min_score: {uav: 0.3, bird: 0.31}\ngates: [{class: each, max_misses: 0}]",
    )
    values = {name: gate.value for name, gate in project.gates().items()}
    assert values == {"uav::max_misses": 0, "bird::max_misses": 1}


@pytest.mark.parametrize(
    ("min_score", "expected"),
    [
        ("# no min_score", "`min_score` is needed"),
        ("min_score: {uav: 0.3}", "`min_score` is needed for 'bird'"),
        ("min_score: {uav: 0.3, brid: 0.3}", "Did you mean 'bird'"),
    ],
)
def test_scored_detections_need_a_min_score(project, min_score, expected):
    rest = f"{min_score}\ngates: [{{max_misses: 9}}]"
    project.scene({"a": truths(1) + truths(1, "bird")}, {"a": detections([0])}, rest)
    assert expected in project.error()


def test_unscored_detections_refuse_a_min_score_and_curves(project):
    rest = "min_score: 0.25\ngates: [{max_misses: 0, min_ap: 0}]"
    path = project.scene({"a": truths(1)}, {"a": truths(1)}, rest)
    path.write_text(path.read_text().replace("score, ", ""))
    assert "gate.detgate.yaml:3: `min_score` is above 0" in project.error()
    path.write_text(path.read_text().replace("0.25", "0"))
    gates = project.gates()
    assert gates["all::max_misses"].outcome == "passed"
    assert gates["all::min_ap"].outcome == "error"
    assert "needs scores" in gates["all::min_ap"].message


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ("max_miss_rate: 8%", "miss rate 16.0% (4 of 25) is over the limit of 8% (2 allowed)"),
        ("min_recall: 0.9", "recall 84.0% (21 of 25) is under the limit of 90% (23 needed)"),
        ("max_false_positives: 0", "false positives: 1 is over the limit of 0"),
        ("min_precision: 95.5%", "precision 95.45% (21 of 22) is under the limit of 95.5%"),
        ("max_fppi: 0.5", "false positives per image 1.00 (1 in 1 image) is over the limit of 0.5"),
    ],
)
def test_the_verdict_says_how_far_off(project, limit, message):
    project.scene({"a": truths(25)}, {"a": detections([*range(21), 30])}, f"gates: [{{{limit}}}]")
    assert project.evaluate().gates[0].message.startswith(message)
