import io
import itertools
import re

import numpy as np
import pytest
from scipy import stats

from benchmarks import calibration
from pytest_detgate.core import progress
from pytest_detgate.gates.checks import expand_gates
from pytest_detgate.gates.judge import judge_all
from pytest_detgate.metrics import bounds, permutation_test
from pytest_detgate.metrics.comparison import Comparison
from pytest_detgate.spec import load_spec
from tests.baseline.scenes import BOX, HIT, STRAY, TRUTH, finds, frames, one_truth_each, only
from tests.matching.scenes import random_scene, run_of

SOURCES = "truth: {format: coco, path: a.json}\npredictions: {format: coco, path: b.json}\n"


@pytest.mark.parametrize("trials", [1, 2, 25, 1000, 750_000])
@pytest.mark.parametrize("level", [0.5, 0.95, 0.999999])
def test_clopper_pearson_equals_scipy(trials, level):
    for successes in {0, 1, trials // 50, trials // 2, trials - 1, trials}:
        failures, risk = trials - successes, (1 - level) / 2
        low = stats.beta.ppf(risk, successes, failures + 1) if successes else 0
        high = stats.beta.isf(risk, successes + 1, failures) if failures else 1
        parts = np.array([successes]), np.array([trials]), (1 + level) / 2
        ends = [bounds.bound(*parts, upper, by_video=False) for upper in (False, True)]
        assert ends == pytest.approx([low, high], rel=1e-7)


def test_videos_of_one_frame_are_as_good_as_images():
    misses, truths = np.arange(200) < 6, np.ones(200, int)
    exact = stats.beta.ppf(0.95, 7, 194)
    assert (
        exact <= bounds.bound(misses.astype(int), truths, 0.95, True, True) + 1e-12 < exact * 1.03
    )


def test_repeating_every_frame_proves_nothing_more():
    misses, truths = np.array([0, 1, 0, 4, 0, 2]), np.array([9, 12, 3, 20, 7, 7])
    once, often = (bounds.bound(n * misses, n * truths, 0.95, True, True) for n in (1, 100))
    assert often == pytest.approx(once)
    assert bounds.bound(misses[::-1], truths[::-1], 0.95, True, True) == once
    assert bounds.bound(truths - misses, truths, 0.95, False, True) == pytest.approx(1 - once)


@pytest.mark.parametrize(("videos", "correlation"), [(5, 0.1), (5, 1), (20, 0.5), (60, 1)])
def test_confidence_covers_on_video_where_simpler_bounds_do_not(videos, correlation):
    covered = (calibration.upper_bounds(0, 60, videos, correlation, 0.05) >= 0.05).mean(axis=0)
    cautious, naive, _ = covered
    assert cautious >= 0.95
    assert naive < 0.9


@pytest.mark.parametrize("rate", [0.01, 0.08, 0.5])
def test_confidence_covers_exactly_on_independent_objects(rate):
    upper = [bounds.bound(np.array([k]), np.array([150]), 0.95, True, False) for k in range(151)]
    assert 0.95 <= stats.binom.pmf(range(151), 150, rate) @ (np.array(upper) >= rate) <= 1 + 1e-9


@pytest.mark.parametrize("correlation", [0, 0.1])
def test_equally_good_models_seldom_fail(correlation):
    by_video, by_frame, untested = calibration.failure_rates(0, 300, 12, correlation, 0.1)
    assert by_video <= 0.075  # 5% and two standard errors of 300 runs.
    assert by_frame > 0.2 if correlation else by_frame <= 0.075
    assert untested > 0.35


def test_a_real_regression_is_caught():
    assert calibration.failure_rates(0, 40, 30, 0.1, 0.25)[0] >= 0.9


@pytest.mark.parametrize(("units", "tolerance"), [(1, 1e-12), (11, 1e-12), (16, 0.25)])
def test_the_p_value_is_the_share_of_arrangements_as_bad(units, tolerance):
    changes = np.array([0.1, 0.2, -0.3, 0.3, 0.1, 0.7, -0.1, 0.2] * 2)[:units]
    tenths = np.rint(changes * 10)
    signs = np.array(list(itertools.product([1, -1], repeat=units)))
    found = permutation_test.p_value(lambda swaps: (1 - 2 * swaps) @ changes, units, 0.05)
    assert found == pytest.approx(np.mean(signs @ tenths >= tenths.sum()), rel=tolerance)


@pytest.mark.parametrize("level", [0.5, 0.0625, 0.05, 0.001, 0.0001])
def test_the_units_needed_are_just_enough(level):
    def best(units):
        return permutation_test.p_value(lambda swaps: -swaps.sum(axis=1), units, level)

    needed = permutation_test.units_needed(level)
    assert best(needed) <= level < best(needed - 1)


def confident(project, images, missed, limit="max_miss_rate: 8%", rest=""):
    gates = f"{rest}\ngates: [{{{limit}, confidence: 0.95}}]"
    project.scene(one_truth_each(images), finds(images, missed), gates)
    return only(project.gates())


@pytest.mark.parametrize("limit", ["max_miss_rate: 8%", "min_recall: 92%"])
def test_a_perfect_score_on_few_objects_says_how_many_it_needs(project, limit):
    gate = confident(project, frames(35), [], limit)
    assert gate.outcome == "failed"
    assert "needs 36 objects. It has 35" in " ".join(gate.advice)
    assert confident(project, frames(36), [], limit).outcome == "passed"


def test_the_number_asked_for_does_prove_the_limit(project):
    gate = confident(project, frames(50), frames(2))
    assert (gate.outcome, gate.value) == ("failed", 0.04)
    assert "12.1%" in gate.message
    needed = int(re.search(r"needs (\d+) objects", " ".join(gate.advice))[1])
    assert confident(project, frames(needed), frames(-(-needed // 25))).outcome == "passed"


def test_a_rate_at_the_limit_can_never_be_proved(project):
    assert "no number of objects" in " ".join(confident(project, frames(50), frames(4)).advice)


def videos(count, length):
    return [image for video in range(count) for image in frames(length, f"v{video:02}/")]


@pytest.mark.parametrize("rule", ["folder", r"'v(\d+)'"])
def test_frames_of_a_few_videos_do_not_prove_a_limit(project, rule):
    assert confident(project, videos(4, 10), []).outcome == "passed"
    gate = confident(project, videos(4, 10), [], rest=f"sequence: {rule}")
    assert gate.outcome == "failed"
    assert re.search(r"about 3[5-7] videos like these .* It has 4\.", " ".join(gate.advice))


def test_enough_videos_do(project):
    assert confident(project, videos(40, 2), [], rest="sequence: folder").outcome == "passed"


@pytest.mark.parametrize(
    ("rule", "complaint"),
    [
        (r"'(v\d+)_\d+'", "1 image: 'still'"),
        (r"'(x)?_'", "2 images"),
        ("folder", "Give a regular expression"),
    ],
)
def test_an_image_of_no_sequence_is_an_error(project, rule, complaint):
    gate = confident(project, ["v1_1", "still"], [], rest=f"sequence: {rule}")
    assert gate.outcome == "error"
    assert gate.message.startswith("gate.detgate.yaml:3:")
    assert complaint in gate.message


def compared(project, images, lost, gained=(), limit="max_misses_increase: 0", rest=""):
    gates = f"{rest}\ngates: [{{{limit}, significance: 0.05}}]"
    project.scene(one_truth_each(images), finds(images, lost), gates, finds(images, gained))
    return only(project.gates())


@pytest.mark.parametrize(
    "limit",
    [
        "max_misses_increase: 0",
        "max_miss_rate_increase: 0",
        "max_recall_decrease: 1%",
        "max_recall_decrease: 0, average: images",
        "max_miss_rate_increase: 0, average: cells",
        "max_f1_decrease: 0",
        "max_ap_decrease: 0",
        "max_lamr_increase: 0",
    ],
)
@pytest.mark.parametrize(
    ("lost", "gained", "outcome", "p"),
    [(4, 0, "passed", "0.0625"), (5, 0, "failed", "0.0312"), (6, 1, "passed", "0.0625")],
)
def test_with_one_truth_an_image_it_is_the_sign_test(project, limit, lost, gained, outcome, p):
    images = frames(12)
    gate = compared(project, images, images[:lost], images[lost : lost + gained], limit)
    assert gate.outcome == outcome
    assert f"p = {p} over 12 images" in gate.message + gate.remark


def test_a_breach_that_passes_is_marked_in_the_summary(project):
    compared(project, frames(12), frames(2))
    result = project.run()
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*max_misses_increase*not significant at 0.05: p = 0.25*"])


def test_a_significant_change_within_the_limit_passes(project):
    gate = compared(project, frames(12), frames(8), limit="max_misses_increase: 8")
    assert (gate.outcome, gate.remark) == ("passed", "")


def test_one_bad_video_is_one_observation(project):
    images = videos(6, 12)
    both_miss, by_video = images[12:18], "sequence: folder"

    def outcome(lost, rest=""):
        gates = "gates: [{max_misses_increase: 0, significance: 0.05}]"
        new, old = finds(images, but=lost + both_miss), finds(images, but=both_miss)
        project.scene(one_truth_each(images), new, f"{rest}\n{gates}", baseline=old)
        return only(project.gates()).outcome

    assert outcome(images[:6]) == "failed"
    assert outcome(images[:6], by_video) == "passed"
    assert outcome(images[11::12], by_video) == "failed"


def test_misses_that_more_than_double_are_not_put_down_to_too_few_videos(project):
    images = videos(5, 20)
    gate = compared(project, images, images[:79], rest="sequence: folder")
    assert gate.outcome == "failed"
    assert "although p = 0.0625 over 5 videos" in gate.advice[0]
    assert (
        f"from 0 to 79. They rose most in {images[0].partition('/')[0]!r} (+20)" in gate.advice[0]
    )


@pytest.mark.parametrize(("finds_bird", "outcome"), [(True, "passed"), (False, "failed")])
def test_a_class_too_rare_for_significance_is_judged_without_it(project, finds_bird, outcome):
    images, bird = frames(12), "bird 0.9 0 0 9 9"
    truths = one_truth_each(images) | {"rare": ["bird 0 0 9 9"]}
    new = finds(images, but=images[:1]) | {"rare": [bird] * finds_bird}
    gates = "gates: [{class: each, max_misses_increase: 0, significance: 0.05}]"
    project.scene(truths, new, gates, baseline=finds(images) | {"rare": [bird]})
    gates = project.gates()
    assert gates["UAV::max_misses_increase"].outcome == "passed"
    assert gates["bird::max_misses_increase"].outcome == outcome
    assert "was not used" in gates["bird::max_misses_increase"].message


@pytest.mark.parametrize("lost", [0, 3])
@pytest.mark.parametrize(
    ("images", "rest"),
    [(frames(4), ""), (videos(4, 5), "sequence: folder")],
    ids=["images", "videos"],
)
def test_too_few_ever_to_reach_the_level_is_an_error(project, images, rest, lost):
    gate = compared(project, images, images[:lost], rest=rest)
    assert gate.outcome == "error"
    assert "needs at least 5" in gate.message


def test_background_images_do_not_count_towards_a_test_of_misses(project):
    project.tables("truth", dict.fromkeys(frames(20, "sky"), ()))
    assert compared(project, frames(4), frames(3)).outcome == "error"


@pytest.mark.parametrize(("found", "outcome"), [(4, "error"), (5, "passed")])
def test_only_what_the_baseline_finds_can_be_lost(project, found, outcome):
    images = frames(20)
    gate = compared(project, images, lost=images[1:], gained=images[found:])
    assert gate.outcome == outcome


def test_only_an_image_without_a_false_alarm_can_gain_one(project):
    sky = frames(20, "sky")
    old, new = ({"a": [HIT]} | {image: [STRAY] for image in some} for some in (sky[4:], sky))
    gates = "gates: [{max_false_positive_rate_increase: 0, significance: 0.05}]"
    project.scene({"a": [TRUTH]} | dict.fromkeys(sky, ()), new, gates, baseline=old)
    assert "could never fail" in project.error()


def test_a_class_that_goes_silent_is_never_put_down_to_chance(project):
    bird, found = "bird 0 0 9 9", "bird 0.9 0 0 9 9"
    images = frames(8)
    truths, old = one_truth_each(images), finds(images)
    truths["f000"], old["f000"] = [TRUTH, bird], [HIT, found]
    gates = "gates: [{class: bird, max_detections_decrease: 0, significance: 0.05}]"
    project.scene(truths, finds(images), gates, baseline=old)
    assert only(project.gates()).outcome == "failed"


@pytest.mark.parametrize(("birds", "outcome"), [(9, "passed"), (10, "failed")])
def test_nor_is_a_common_class_that_goes_silent_in_a_pool(project, birds, outcome):
    images, boxes = frames(40), [f"{50 + 20 * n} 0 {59 + 20 * n} 9" for n in range(birds)]
    truths, old, new = one_truth_each(images), finds(images), finds(images)
    truths["f000"] = [TRUTH, *(f"bird {box}" for box in boxes)]
    for model, score in ((old, 0.9), (new, 0.1)):
        model["f000"] = [HIT, *(f"bird {score} {box}" for box in boxes)]
    project.scene(truths, new, "gates: [{max_misses_increase: 0, significance: 0.05}]", old)
    assert only(project.gates()).outcome == outcome


@pytest.mark.parametrize(
    "limit",
    ["max_false_positives_increase: 0", "max_fppi_increase: 0", "max_precision_decrease: 0"],
)
@pytest.mark.parametrize(("images_hit", "outcome"), [(4, "passed"), (5, "failed")])
def test_false_positives_are_tested_by_image_not_by_box(project, limit, images_hit, outcome):
    images = frames(8)
    noisy = finds(images) | {image: [HIT, STRAY, STRAY] for image in images[:images_hit]}
    gates = f"gates: [{{{limit}, significance: 0.05}}]"
    project.scene(one_truth_each(images), noisy, gates, baseline=finds(images))
    assert only(project.gates()).outcome == outcome


def test_a_sampled_test_gives_the_same_answer_every_time(project):
    images = frames(60)
    gate = compared(project, images, images[:24], images[24:40])
    assert gate == only(project.gates())
    p = float(re.search(r"p = ([\d.]+)", gate.remark)[1])
    assert p == pytest.approx(stats.binom.sf(23, 40, 0.5), rel=0.2)


def test_a_candidate_whose_scores_run_lower_is_still_caught_on_ap(project):
    images = frames(12)
    old = {image: [HIT, "UAV 0.7 300 300 340 340"] for image in images}
    new = {image: [f"UAV 0.3 {BOX}", "UAV 0.4 300 300 340 340"] for image in images}
    gates = "gates: [{max_ap_decrease: 0, significance: 0.05}]"
    project.scene({image: [TRUTH] for image in images}, new, gates, baseline=old)
    assert only(project.gates()).outcome == "failed"


def scored_hits(random, truths):
    """Per image, the score of each detection and the truth that it finds, or None."""
    return [
        [(random.random(), at) for at in range(count) if random.random() < 0.7]
        + [(random.random(), None) for _ in range(random.integers(3))]
        for count in truths
    ]


def plain_metrics(model, truths):
    is_hit = [at is not None for _, at in sorted(itertools.chain(*model), reverse=True)]
    precisions = np.cumsum(is_hit) / np.arange(1, len(is_hit) + 1)
    recalls = [
        sum(at is not None for _, at in rows) / n for rows, n in zip(model, truths, strict=True)
    ]
    ap = sum(precisions[rank:].max() for rank in np.flatnonzero(is_hit)) / sum(truths)
    return np.array([precisions[-1], ap, np.mean(recalls)])


@pytest.mark.parametrize("seed", range(3))
def test_p_values_equal_a_plain_loop_over_every_exchange(project, seed):
    random, images = np.random.default_rng(seed), frames(7)
    truths = random.integers(1, 5, len(images))
    old, new = scored_hits(random, truths), [rows[1:] for rows in scored_hits(random, truths)]
    falls = []
    for pairs in itertools.product(*([pair, pair[::-1]] for pair in zip(old, new, strict=True))):
        one, other = zip(*pairs, strict=True)
        falls.append(plain_metrics(one, truths) - plain_metrics(other, truths))
    expected = (np.array(falls) >= falls[0] - 1e-12).mean(axis=0)

    def box(at):
        return "500 0 510 10" if at is None else f"{20 * at} 0 {20 * at + 10} 10"

    def tables(model):
        rows = ([f"UAV {score} {box(at)}" for score, at in found] for found in model)
        return dict(zip(images, rows, strict=True))

    rest = """
        min_score: 0
        gates:
          - {significance: 0.05, max_precision_decrease: 0, max_ap_decrease: 0}
          - {significance: 0.05, max_recall_decrease: 0, average: images}
        """
    labels = ([f"UAV {box(at)}" for at in range(count)] for count in truths)
    project.scene(dict(zip(images, labels, strict=True)), tables(new), rest, baseline=tables(old))
    for gate, fall, p in zip(project.evaluate().gates, falls[0], expected, strict=True):
        assert gate.value == pytest.approx(fall)
        assert f"p = {p:.3g} " in gate.message + gate.remark
        assert gate.outcome == ("failed" if p <= 0.05 else "passed")


@pytest.mark.parametrize(("mean", "is_significant"), [(1, True), (0, False)])
def test_a_slow_test_stops_once_its_answer_is_certain(mean, is_significant):
    changes, rows = np.random.default_rng(0).normal(size=5000), []
    changes += mean - changes.mean()

    def worsening(swaps):
        rows.append(len(swaps))
        return (1 - 2 * swaps) @ changes

    assert (permutation_test.p_value(worsening, 5000, 0.05, is_slow=True) <= 0.05) == is_significant
    assert sum(rows) < 250


def test_a_slow_test_near_its_level_is_right_with_half_of_the_swaps():
    changes, rows = np.array([1.0] * 26 + [-1.0] * 14), []

    def worsening(swaps):
        rows.append(len(swaps))
        return (1 - 2 * swaps) @ changes

    found = permutation_test.p_value(worsening, 40, 0.04, is_slow=True)
    assert found == pytest.approx(stats.binom.sf(25, 40, 0.5), rel=0.2)
    assert sum(rows) <= 1 + 100 / 0.04


def test_a_terminal_shows_the_progress_of_significance(project, monkeypatch):
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    truths, detections = random_scene(1, images=30, truths=24, detections=120)
    perfect = [truth._replace(score=0.9) for truth in truths]
    models = (run_of(project, "", truths, own, images=30) for own in (detections, perfect))
    runs = Comparison(*models, terminal=io.StringIO())
    spec = load_spec(project.spec(f"{SOURCES}gates: [{{max_ap_decrease: 0, significance: 0.05}}]"))
    judge_all(expand_gates(spec, runs.dataset.classes), runs)
    for label in "Judging", "Ranking both models", "Testing significance":
        assert label in runs.terminal.getvalue()


def test_a_tiny_level_needs_no_millions_of_swaps_for_a_clear_regression():
    rows = []

    def worsening(swaps):
        rows.append(len(swaps))
        return -swaps.sum(axis=1)

    assert permutation_test.p_value(worsening, 100, 0.0001) <= 0.0001
    assert sum(rows) < 100_000
