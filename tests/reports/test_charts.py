import re

import numpy as np
import pytest

import pytest_detgate


def row(slot, score=None, side=20, name="a"):
    x = 100 * slot
    return f"{name} {'' if score is None else score} {x} 0 {x + side} {side}"


def two_images(project, rest):
    """Ten truths. The candidate misses 4 and has 3 false positives; the baseline, 2 and 1."""
    truths = {"day": [row(n) for n in range(10)], "night": []}
    candidate = {"day": [row(n, 0.9) for n in range(6)], "night": [row(n, 0.5) for n in range(3)]}
    baseline = {"day": [row(n, 0.9) for n in range(8)], "night": [row(0, 0.5)]}
    project.scene(truths, candidate, rest, baseline)


@pytest.mark.parametrize(
    ("limits", "miss_rates_and_fppis"),
    [
        ("max_miss_rate: 8%, max_fppi: 0.5", [0.08, None, None, 0.5]),
        ("max_misses: 3, max_false_positives: 4", [0.3, None, None, 2]),
        ("min_recall: 90%, min_true_positives: 7", [0.1, None, 0.3, None]),
        ("max_misses_increase: 1, max_false_positives_increase: 100%", [0.3, None, None, 1]),
        ("max_recall_decrease: 5%, max_fppi_increase: 0", [0.25, None, None, 0.5]),
        ("min_misses: 1, max_misses: 50", [1, None]),
        ("max_miss_rate_at_fppi: 30%, fppi: 0.1, max_misses: 0", [0.3, 0.1, 0, None]),
        ("max_miss_rate: 8%, average: images", []),
        ("max_new_misses: 0, min_precision: 50%", []),
    ],
)
def test_limits_are_marked_on_their_axes(project, report, limits, miss_rates_and_fppis):
    two_images(project, f"gates: [{{{limits}}}]")
    (chart,) = report().evidence.trade_offs
    bounds = sorted(chart.bounds, key=lambda bound: limits.index(f"{bound.key}:"))
    marked = [value for bound in bounds for value in (bound.miss_rate, bound.fppi)]
    assert marked == pytest.approx(miss_rates_and_fppis)


def test_the_page_gives_both_models_points_and_counts(project, report):
    curve_gate = "{max_miss_rate_at_fppi: 30%, fppi: 0.1}"
    two_images(project, f"gates: [{{max_miss_rate: 30%, max_fppi: 2}}, {curve_gate}]")
    shown = report()
    assert shown.texts("//table[@class='legend']/tr[position() > 1]/*") == [
        *("candidate", "40.0% (4/10)", "1.5 (3)"),
        *("baseline", "20.0% (2/10)", "0.5 (1)"),
    ]
    assert sorted(shown.texts("//p[@class='bound']")) == [
        "max_fppi FP per image ≤ 2",
        "max_miss_rate miss rate ≤ 30.0%",
        "max_miss_rate_at_fppi miss rate ≤ 30.0% at FPPI 0.1",
    ]
    assert shown.texts("//table[@class='counts']/tbody/tr[1]/*") == [
        *("a", "10"),
        *("2 → 4 ▲ +2", "20.0% → 40.0% ▲ +20.0 pt", "1 → 3 ▲ +2"),
        "88.9% → 66.7% ▽ \N{MINUS SIGN}22.2 pt",
    ]


@pytest.mark.parametrize(("limit", "is_inside"), [(4, True), (3, False)])
def test_the_marker_lies_in_the_allowed_region_when_the_gates_pass(
    project, report, limit, is_inside
):
    two_images(project, f"gates: [{{max_misses: {limit}, max_false_positives: 3}}]")
    (plot,) = report().page.xpath("//svg[@class='plot']")
    _, top, right = map(float, re.findall(r"[\d.]+", plot.xpath("*[@class='allowed']/@d")[0])[:3])
    x, y = (float(plot.xpath(f"circle/@{axis}")[0]) for axis in ("cx", "cy"))
    assert (x <= right and y >= top) == is_inside


@pytest.mark.parametrize("seed", range(3))
def test_each_step_of_a_curve_is_what_some_min_score_gives(project, report, seed):
    random = np.random.default_rng(seed)
    slots, scores = random.integers(0, 60, 50), random.integers(1, 10, 50) / 10
    detections = [row(slot, score) for slot, score in zip(slots, scores, strict=True)]
    project.scene({"i": [row(n) for n in range(30)]}, {"i": detections}, "gates: [max_misses: 0]")

    def counts(min_score):
        truths, kept = (
            pytest_detgate.Boxes([[100 * n, 0, 100 * n + 20, 20] for n in some])
            for some in (range(30), slots[scores >= min_score])
        )
        matches = pytest_detgate.match(truths, kept)
        return matches.false_positives, matches.misses

    fewest_misses = dict(counts(score) for score in sorted(set(scores), reverse=True))
    curve = report().evidence.trade_offs[0].candidate
    assert curve.steps == tuple(fewest_misses.items())
    assert (curve.false_positives, curve.misses) == counts(0.25)


def test_a_slice_has_its_own_images(project, report):
    two_images(project, "slices: {day: {images: day}}\ngates: [{slice: day, max_misses: 9}]")
    charts = report().evidence.trade_offs
    assert [(c.slice, c.images, c.candidate.false_positives) for c in charts] == [
        ("day", 1, 0),
        ("all", 2, 3),
    ]


def test_misses_by_size_use_the_specs_own_bound(project, report):
    sides = [3, 4, 10, 10, 11, 600]
    truths = [row(10 * n, side=side) for n, side in enumerate(sides)]
    rest = "sizes: {small: {max_side: 10}, large: rest}\ngates: [max_misses: 9]"
    project.scene({"i": truths}, {"i": [row(20, 0.9, 10)]}, rest, {"i": [row(0, 0.9, 3)]})
    (profile,) = report().evidence.size_profiles
    assert [(b.label, b.truths, b.misses, b.baseline_misses) for b in profile.bands] == [
        ("0 to 4 px", 2, 2, 1),
        ("8 to 10 px", 2, 1, 2),
        ("10 to 12 px", 1, 1, 1),
        ("over 512 px", 1, 1, 1),
    ]


def test_the_charts_of_failed_gates_come_first_and_the_rest_are_counted(project, report):
    truths = [row(n, name=f"c{n:02}") for n in range(30)]
    detections = [row(n, 0.9, name=f"c{n:02}") for n in range(29)]
    project.scene({"i": truths}, {"i": detections}, "gates: [{class: each, max_misses: 0}]")
    shown = report()
    assert shown.texts("//figure/h3")[0] == "c29 failed"
    assert shown.evidence.size_profiles[1].class_name == "c29"
    assert sum("Left out: 19 charts" in text for text in shown.texts("//p")) == 2


def test_a_class_with_no_detections_does_not_make_the_model_unscored(project, report):
    truths = {"i": [row(0), row(1, name="b")]}
    project.scene(truths, {"i": [row(0, 0.9)]}, "gates: [{class: b, max_misses: 0}]")
    assert "no scores" not in " ".join(report().texts("//p"))


def test_a_failure_that_is_on_neither_axis_is_named_under_its_chart(project, report):
    two_images(project, "gates: [{min_ap: 99%}]")
    assert report().texts("//p[@class='bound']") == ["min_ap not on these axes"]


def test_a_curve_is_on_the_chart_where_a_gate_reads_it(project, report):
    truths = [row(n) for n in range(20)]
    detections = [row(30, 0.95), row(31, 0.95), *(row(n, 0.9) for n in range(20))]
    project.scene({"i": truths}, {"i": detections}, "gates: [{max_miss_rate_at_fppi: 5%, fppi: 1}]")
    assert "100%" in report().texts("//svg[@class='plot']/text[@class='y']")


def test_scores_at_the_limits_of_a_float_give_a_chart_without_a_slider(project, report):
    found = {"a": [row(0, 1e308), row(1, -1e308)]}
    project.scene({"a": [row(0), row(1)]}, found, "min_score: 0\ngates: [{max_misses: 0}]")
    (chart,) = report().evidence.trade_offs
    assert (chart.candidate.steps, chart.sweep) == (((0, 0),), None)
