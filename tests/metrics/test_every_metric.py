"""What must hold for each definition, so that a new metric is tested as soon as it is added."""

import numpy as np
import pytest

from pytest_detgate.metrics import METRICS, curve_swaps
from pytest_detgate.metrics.comparison import Comparison
from pytest_detgate.metrics.metric import Metric, Options
from pytest_detgate.model_run import Scope
from tests.matching.scenes import random_scene, run_of
from tests.oracle import Box

OPTIONS = Options(fppi=0.5)
THRESHOLDS = [0.125, 0.5, 0.75, 1]
# tests/metrics/video holds the same for the others.
ON_STILLS = {name: metric for name, metric in METRICS.items() if not metric.needs_video}


def comparisons(project, seed):
    """The same candidate at each threshold, the last of which no detection reaches."""
    truths, detections = random_scene(seed, images=30, truths=24, detections=120)
    baseline = run_of(project, "", truths, detections[:40], images=30)
    return [
        Comparison(run_of(project, "", truths, detections[40:], threshold, images=30), baseline)
        for threshold in THRESHOLDS
    ]


def values(metric, each):
    measured = [runs.measure(metric, Scope(), OPTIONS).value for runs in each]
    return np.array(measured, float)


@pytest.mark.parametrize("metric", ON_STILLS.values(), ids=list(ON_STILLS))
def test_the_sweep_over_scores_equals_measuring_at_each_score(project, metric):
    each = comparisons(project, seed=1)
    for index, expected in enumerate(values(metric, each)):
        most = np.nan_to_num(expected)
        swept = metric.at_thresholds(each[0], Scope(), OPTIONS, np.array(THRESHOLDS), most)
        assert swept[index] == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize("metric", ON_STILLS.values(), ids=list(ON_STILLS))
def test_a_metric_that_detecting_nothing_does_not_harm_says_so(project, metric):
    with_all, *_, with_none = values(metric, comparisons(project, seed=2))
    gain = with_none - with_all if metric.better == "higher" else with_all - with_none
    assert metric.detecting_less_improves == bool(gain > 0 or np.isnan(with_none))


def test_a_definition_must_say_whether_detecting_less_improves_it():
    with pytest.raises(TypeError, match="detecting_less_improves"):
        Metric(name="ghosts", label="ghosts", unit="count", better="lower")


@pytest.mark.parametrize("name", ["ap", "lamr", "miss_rate_at_fppi"])
@pytest.mark.parametrize("seed", range(3))
def test_a_swap_gives_what_measuring_the_swapped_models_gives(project, name, seed):
    truths, boxes = random_scene(seed, images=4, truths=24, detections=120)
    if METRICS[name].splits_ties:  # The scene has many equal scores.
        scores = np.random.default_rng(seed).permutation(len(boxes)) / len(boxes)
        boxes = [box._replace(score=score) for box, score in zip(boxes, scores, strict=True)]

    def models(swapped):
        owners = [(at % 2 + swapped[box.image]) % 2 for at, box in enumerate(boxes)]
        parts = ([b for b, owner in zip(boxes, owners, strict=True) if owner == m] for m in (0, 1))
        return Comparison(*(run_of(project, "", truths, part, 0, images=4) for part in parts))

    metric, swaps = METRICS[name], np.array([[0, 0, 0, 0], [1, 0, 0, 1], [0, 1, 1, 1]])
    change, units = metric.change_under_swaps(models(swaps[0]), Scope(), OPTIONS)
    expected = [np.subtract(*values(metric, models(row).each)) for row in swaps]
    assert (units, change(swaps.astype(float)).tolist()) == (4, pytest.approx(expected))


@pytest.mark.parametrize("size", [None, "small"])
@pytest.mark.parametrize("ious", [(0.3,), (0.3, 0.5, 0.75)])
@pytest.mark.parametrize("seed", range(3))
def test_a_swap_is_right_at_every_iou(project, seed, ious, size):
    truths, boxes = random_scene(seed, images=4, truths=40, detections=200)
    scores = np.random.default_rng(seed).permutation(len(boxes)) / len(boxes)
    boxes = [box._replace(score=score) for box, score in zip(boxes, scores, strict=True)]
    rest = "match: {protocol: coco}\nsizes: {small: {max_area: 20}, large: {}}"
    metric, scope, options = METRICS["ap"], Scope(size=size), Options(iou=ious)

    def models(swapped):
        owners = [(at % 2 + swapped[box.image]) % 2 for at, box in enumerate(boxes)]
        parts = ([b for b, owner in zip(boxes, owners, strict=True) if owner == m] for m in (0, 1))
        return Comparison(*(run_of(project, rest, truths, part, 0, 4, ious=ious) for part in parts))

    def rise(runs):
        return np.subtract(*(one.measure(metric, scope, options).value for one in runs.each))

    swaps = np.array([[0, 0, 0, 0], [1, 0, 0, 1], [0, 1, 1, 1]])
    change, _ = metric.change_under_swaps(models(swaps[0]), scope, options)
    expected = [rise(models(row)) for row in swaps]
    assert all(expected)
    assert change(swaps.astype(float)) == pytest.approx(expected)


@pytest.mark.parametrize("interpolation", ["all-points", "101-point"])
def test_swaps_count_long_runs_of_false_positives(project, monkeypatch, interpolation):
    monkeypatch.setattr(curve_swaps, "_WORDS_AT_ONCE", 1)
    truths = [Box((0, 0, 10, 10), image) for image in range(3)]
    random, options = np.random.default_rng(0), Options(interpolation=interpolation)

    def on_image(image, false):
        above = [Box((50, 0, 60, 10), image, score=0.5 + own) for own in random.random(false) / 2]
        return [*above, truths[image]._replace(score=random.random() / 2)]

    parts = [[on_image(image, false) for false in (700 * image, 5)] for image in range(3)]

    def models(swapped):
        boxes = (
            [box for part, own in zip(parts, swapped, strict=True) for box in part[own ^ model]]
            for model in (0, 1)
        )
        return Comparison(*(run_of(project, "", truths, own, 0, images=3) for own in boxes))

    def rise(runs):
        new, old = (one.measure(METRICS["ap"], Scope(), options).value for one in runs.each)
        return new - old

    swaps = random.integers(2, size=(11, 3))
    change, _ = METRICS["ap"].change_under_swaps(models([0, 0, 0]), Scope(), options)
    assert change(swaps.astype(float)) == pytest.approx([rise(models(row)) for row in swaps])


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("fppi", [0.05, 0.3, 1])
def test_the_miss_rate_at_an_fppi_is_one_that_a_threshold_gives(project, seed, fppi):
    truths, detections = random_scene(seed, images=30, truths=24, detections=120)
    run = run_of(project, "", truths, detections, images=30)
    thresholds = {np.inf, *(box.score for box in detections)}
    assert len(thresholds) < len(detections) / 4
    totals = [run.at(np.full(2, score)).total(Scope()) for score in thresholds]
    best = min(own.misses / own.truths for own in totals if own.false_positives <= fppi * 30)
    measured = Comparison(run).measure(METRICS["miss_rate_at_fppi"], Scope(), Options(fppi=fppi))
    assert measured.value == pytest.approx(best)


@pytest.mark.parametrize("name", ["lamr", "miss_rate_at_fppi"])
@pytest.mark.parametrize("step", [1, -1])
def test_a_hit_never_counts_without_a_false_positive_of_the_same_score(project, name, step):
    truth, false = Box((0, 0, 10, 10), 0), Box((50, 50, 60, 60), 0, score=0.9)
    detections = [truth._replace(score=0.9), false, false][::step]
    runs = Comparison(run_of(project, "", [truth], detections, images=1))
    assert values(METRICS[name], [runs]) == [1]
