"""Green means checked: what a gate gives when there is little or nothing to measure."""

import pytest

SIZES = "sizes: {small: {max_side: 10}, large: rest}\n"
NIGHT = "slices: {night: {images: 'night*'}}\n"
UAV, BIRD = "uav 0 0 20 20", "bird 50 50 70 70"
FOUND_UAV, FOUND_BIRD = "uav 0.9 0 0 20 20", "bird 0.9 50 50 70 70"


def outcomes(project):
    return {name: gate.outcome for name, gate in project.gates().items()}


def test_ids_and_their_order(project):
    project.scene(
        {"night": ["UAV - [x] 0 0 5 5", "ड्रोन 0 0 20 20"]},
        {"night": ["ड्रोन 0.9 0 0 20 20"]},
        SIZES
        + NIGHT
        + "classes: ['UAV - [x]', ड्रोन]\n"
        + "gates:\n"
        + "- {class: each, size: [all, small], min_truths: 0}\n"
        + "- {name: 'v1.2: a/b', size: large, slice: each, average: images, min_recall: 0}\n"
        + "- {class: 'UAV - [x]', slice: all, max_misses: 1}",
    )
    assert list(project.gates()) == [
        "UAV_-_x_::min_truths",
        "UAV_-_x_::small-min_truths",
        "UAV_-_x_::max_misses",
        "ड्रोन::min_truths",
        "ड्रोन::small-min_truths",
        "all::v1.2_a_b-large-night-images-min_recall",
    ]


@pytest.mark.parametrize(
    "limit", ["max_misses: 0", "max_miss_rate: 0", "min_recall: 0", "min_precision: 0", "min_ap: 0"]
)
def test_a_cell_without_truths_is_an_error_if_named_and_skipped_if_made_by_each(project, limit):
    gates = f"gates: [{{name: named, size: small, {limit}}}, {{size: each, {limit}}}]"
    project.scene({"a": [UAV]}, {"a": [FOUND_UAV]}, SIZES + gates)
    named, small, large = project.evaluate().gates
    assert (named.outcome, small.outcome, large.outcome) == ("error", "skipped", "passed")
    assert named.message.startswith("gate.detgate.yaml:4: ")
    assert "size 'small' has no truths" in small.message
    assert small.value is None


def test_each_is_an_error_where_every_cell_of_a_named_class_is_empty(project):
    rest = "classes: [uav, bird]\ngates: [{class: [uav, bird], size: each, max_misses: 0}]"
    project.scene({"a": [UAV]}, {"a": [FOUND_UAV]}, SIZES + rest)
    assert list(outcomes(project).values()) == ["skipped", "passed", "error", "error"]


def test_false_positives_of_a_class_without_truths_are_gated(project):
    rest = (
        "classes: [uav, bird]\ngates: [{class: bird, max_false_positives: 0, min_precision: 0.5}]"
    )
    project.scene({"a": [UAV]}, {"a": [FOUND_UAV, FOUND_BIRD]}, rest)
    assert set(outcomes(project).values()) == {"failed"}


def test_an_unknown_class_in_a_gate(project):
    project.scene({"a": [UAV]}, {"a": [FOUND_UAV]}, "gates: [{class: UAV, max_false_positives: 0}]")
    assert "gate.detgate.yaml:3: there is no class 'UAV'. Did you mean 'uav'?" in project.error()


def test_a_rate_over_empty_images_needs_one(project):
    project.scene({"a": [UAV]}, {"a": [FOUND_UAV]}, "gates: [{max_false_positive_rate: 0}]")
    assert "no image without a truth" in project.error()


@pytest.mark.parametrize(
    ("rows", "cause"), [([], "not detected"), (["uav 0.1 0 0 20 20"], "low score")]
)
def test_a_model_that_detects_nothing_is_an_error_in_every_gate(project, rows, cause):
    rest = "gates: [{max_false_positives: 0, max_miss_rate: 100%}, {max_misses: 0, xfail: known}]"
    project.scene({"a": [UAV]}, {"a": rows}, rest)
    assert "the model has no detection" in project.error()
    for gate in project.evaluate().gates:
        assert [group.causes for group in gate.mistakes] == [{cause: 1}]


def test_no_detections_on_background_images_pass(project):
    project.scene({"a": [], "b": []}, {}, "gates: [{max_false_positives: 0}]")
    assert outcomes(project) == {"all::max_false_positives": "passed"}


@pytest.mark.parametrize(
    "limit",
    [
        "max_false_positives: 0",
        "max_fppi: 0",
        "max_detections: 9",
        "max_false_positives_increase: 0",
        "max_new_false_positives: 0",
    ],
)
@pytest.mark.parametrize("scope", ["class: bird", "slice: night", "class: bird, size: small"])
def test_silence_on_a_class_or_slice_does_not_pass_a_limit_that_it_helps(project, scope, limit):
    project.scene(
        {"day": [UAV], "night": [BIRD]},
        {"day": [FOUND_UAV], "night": []},
        f"{SIZES}{NIGHT}gates: [{{{scope}, {limit}}}]",
        baseline={"day": [FOUND_UAV], "night": [FOUND_BIRD]},
    )
    assert "add a limit on misses for this class and slice" in project.error()


@pytest.mark.parametrize(
    ("other_gate", "outcome"),
    [
        ("class: bird, slice: night, max_misses: 1", "passed"),
        ("class: each, size: each, slice: night, min_recall: 0.5", "passed"),
        ("slice: night, max_misses: 1", "passed"),  # Birds are all that the night holds.
        ("class: bird, slice: night, max_misses: 0, xfail: known", "error"),
        ("class: bird, slice: night, size: small, max_misses: 0", "error"),
        ("class: bird, max_misses: 1", "error"),
        ("class: uav, slice: [all, night], max_misses: 0", "error"),
    ],
)
def test_a_limit_on_the_same_misses_makes_silence_a_verdict(project, other_gate, outcome):
    gates = f"gates: [{{class: bird, slice: night, max_fppi: 0}}, {{{other_gate}}}]"
    found = {"day": [FOUND_UAV], "night": []}
    project.scene({"day": [UAV], "night": [BIRD]}, found, SIZES + NIGHT + gates)
    assert outcomes(project)["bird::night-max_fppi"] == outcome


def test_a_pooled_limit_on_misses_does_not_vouch_for_one_of_several_classes(project):
    gates = "gates: [{class: bird, max_fppi: 0}, {max_miss_rate: 50%}]"
    project.scene({"a": [UAV, BIRD]}, {"a": [FOUND_UAV]}, gates)
    assert outcomes(project) == {"bird::max_fppi": "error", "all::max_miss_rate": "passed"}


@pytest.mark.parametrize("limit", ["min_ap: 90%", "max_lamr: 10%"])
def test_a_curve_does_not_vouch_for_a_class_that_is_silent_at_its_min_score(project, limit):
    gates = f"gates: [{{class: bird, {limit}, max_false_positives: 0}}]"
    project.scene({"a": [UAV, BIRD]}, {"a": [FOUND_UAV, "bird 0.1 50 50 70 70"]}, gates)
    assert list(outcomes(project).values()) == ["passed", "error"]


@pytest.mark.parametrize(("classes", "outcome"), [("bird", "error"), ("each", "passed")])
def test_the_pool_of_a_silent_slice_needs_a_limit_for_every_class(project, classes, outcome):
    gates = (
        f"gates: [{{slice: night, max_fppi: 0}}, {{class: {classes}, slice: night, max_misses: 1}}]"
    )
    found = {"day": [FOUND_UAV], "night": []}
    project.scene({"day": [UAV], "night": [UAV, BIRD]}, found, NIGHT + gates)
    assert outcomes(project)["all::night-max_fppi"] == outcome


@pytest.mark.parametrize("limit", ["min_precision: 0", "max_false_alarm_rate: 100%"])
def test_precision_fails_where_there_are_truths_and_no_detections(project, limit):
    gates = f"gates: [{{size: small, {limit}}}]"
    project.scene({"a": [UAV, "uav 90 90 95 95"]}, {"a": [FOUND_UAV]}, SIZES + gates)
    (gate,) = project.evaluate().gates
    assert (gate.outcome, gate.value) == ("failed", None)
    assert gate.mistakes[0].total == 1


def test_xfail_is_strict_and_forgives_only_a_breach(project):
    gates = "gates: [{size: [large, small], max_misses: 0, min_truths: 0, xfail: too dim}]"
    project.scene({"a": [UAV, BIRD]}, {"a": [FOUND_UAV]}, SIZES + gates)
    assert outcomes(project) == {
        "all::large-max_misses": "xfailed",
        "all::large-min_truths": "failed",
        "all::small-max_misses": "error",
        "all::small-min_truths": "failed",
    }
    assert project.gates()["all::large-min_truths"].message.startswith("[XPASS(strict)]")


def test_ignoring_every_class_is_an_error(project):
    rest = "ignore_classes: [uav]\ngates: [{max_false_positives: 0}]"
    project.scene({"a": [UAV]}, {"a": [FOUND_UAV]}, rest)
    assert "gate.detgate.yaml:3: ignores every class" in project.error()


@pytest.mark.parametrize(
    ("truths", "old", "new", "outcome"),
    [
        ([BIRD], [], [], "error"),
        ([BIRD], [], [FOUND_BIRD], "passed"),
        ([BIRD], [FOUND_BIRD], [], "failed"),
        ([], [FOUND_BIRD], [], "passed"),
        ([], [], [FOUND_BIRD], "failed"),
        ([], [], [], "error"),
    ],
)
def test_a_change_in_precision_where_a_model_has_no_detections(project, truths, old, new, outcome):
    rest = "classes: [uav, bird]\ngates: [{class: bird, max_precision_decrease: 0}]"
    rest += "\naccept: {weak: birds are new}"
    project.scene({"a": [UAV, *truths]}, {"a": [FOUND_UAV, *new]}, rest, {"a": [FOUND_UAV, *old]})
    assert outcomes(project) == {"bird::max_precision_decrease": outcome}


@pytest.mark.parametrize("key", ["max_precision_decrease", "max_false_alarm_rate_increase"])
def test_a_class_that_fell_silent_has_not_gained_precision(project, key):
    rest = "sizes: {small: {max_side: 50}, large: rest}\n"
    rest += f"gates: [{{class: bird, size: large, {key}: 0}}]"
    old = {"a": [FOUND_UAV, FOUND_BIRD, "bird 0.9 0 0 90 90"]}
    project.scene({"a": [UAV, BIRD]}, {"a": [FOUND_UAV]}, rest, old)
    assert "would pass for the wrong reason" in project.error()


def test_a_model_that_detects_nothing_does_not_pass_a_limit_on_the_false_positive_rate(project):
    gates = "gates: [{class: bird, max_false_positive_rate: 0}]"
    project.scene({"a": [UAV], "b": [BIRD]}, {"a": [FOUND_UAV]}, gates)
    assert "would pass for the wrong reason" in project.error()


def test_a_limit_on_the_good_side_of_misses_does_not_excuse_detecting_nothing(project):
    gates = "gates: [{class: bird, min_misses: 0, max_misses: 0, max_false_positives: 0}]"
    project.scene({"a": [UAV, BIRD]}, {"a": [FOUND_UAV]}, gates)
    project.run("-k", "not max_misses").assert_outcomes(passed=1, errors=1, deselected=1)


@pytest.mark.parametrize(("limit", "outcome"), [("0.5", "passed"), ("0.500001", "failed")])
def test_a_curve_that_misses_its_limit_by_a_millionth_fails(project, limit, outcome):
    project.scene({"a": [UAV], "b": [UAV]}, {"a": [FOUND_UAV]}, f"gates: [{{min_ap: {limit}}}]")
    assert outcomes(project) == {"all::min_ap": outcome}


@pytest.mark.parametrize("step", [1, -1])
def test_verdicts_do_not_depend_on_the_order_of_the_gates(project, step):
    gates = ["{class: bird, max_fppi: 0}", "{class: bird, min_f1: 0}", "{class: uav, max_fppi: 0}"]
    project.scene({"a": [UAV, BIRD]}, {"a": [FOUND_UAV]}, f"gates: [{', '.join(gates[::step])}]")
    assert set(outcomes(project).values()) == {"passed"}


@pytest.mark.parametrize(
    ("birds", "other", "outcome"),
    [(10, "", "error"), (9, "", "passed"), (10, ", {class: bird, max_misses: 10}", "passed")],
)
def test_a_limit_on_all_classes_needs_each_large_class_detected(project, birds, other, outcome):
    gates = f"gates: [{{max_false_positives: 0}}{other}]"
    project.scene({"a": [UAV, *[BIRD] * birds]}, {"a": [FOUND_UAV]}, gates)
    gate = project.gates()["all::max_false_positives"]
    assert gate.outcome == outcome
    assert ("detects nothing for class 'bird'" in gate.message) == (outcome == "error")


@pytest.mark.parametrize(
    "limit", ["min_precision: 99%", "min_precision: 10%", "max_precision_decrease: 60%"]
)
def test_a_cell_that_is_never_detected_fails_a_mean_of_precision(project, limit):
    gates = f"gates: [{{average: cells, {limit}}}]"
    project.scene({"a": [UAV, BIRD]}, {"a": [FOUND_UAV]}, gates, {"a": [FOUND_UAV, FOUND_BIRD]})
    (gate,) = project.evaluate().gates
    assert gate.outcome == "failed"
    assert "class 'bird' has truths and no detections" in gate.message
    assert "No value of min_score passes" in gate.advice[-1]


@pytest.mark.parametrize(
    ("stated", "limit", "outcome"),
    [
        ("", "max_false_positives: 0", "error"),
        ("", "max_misses: 0", "failed"),
        ("", "min_ap: 0", "passed"),
        (", max_detections: 100", "max_false_positives: 0", "passed"),
        (", max_detections: 200", "max_false_positives: 0", "failed"),
    ],
)
def test_detections_past_cocos_cap_are_an_error_unless_it_is_stated(
    project, stated, limit, outcome
):
    truths = [f"uav {20 * n} 0 {20 * n + 9} 9" for n in range(101)]
    found = [row.replace("uav", "uav 0.9") for row in truths[:100]]
    false = [f"uav 0.8 {20 * n} 50 {20 * n + 9} 59" for n in range(100)]
    rest = f"match: {{protocol: coco{stated}}}\ngates: [{{{limit}}}]"
    project.scene({"a": truths}, {"a": found + false}, rest)
    (gate,) = project.evaluate().gates
    assert gate.outcome == outcome
    assert ("That drops 100 in `predictions`" in gate.message) == (outcome == "error")


@pytest.mark.parametrize(("other", "outcome"), [("", "passed"), (", max_misses: 0", "error")])
def test_only_limits_on_curves_need_no_min_score(project, other, outcome):
    gates = f"# no min_score\ngates: [{{min_ap: 1, max_ap_decrease: 0{other}}}]"
    project.scene({"a": [UAV]}, {"a": [FOUND_UAV]}, gates)
    project.evaluate(update=True)
    assert set(outcomes(project).values()) == {outcome}
