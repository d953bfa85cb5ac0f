"""A metric at every min_score at once, from the one matching pass."""

from __future__ import annotations

import numpy as np

from pytest_detgate.boxes import Floats, Ints
from pytest_detgate.metrics.measuring import Meter, ratio
from pytest_detgate.outcomes import Scope
from pytest_detgate.spec.metrics import Counts, Metric


def reaching(scores: Floats, thresholds: Floats, weights: Floats | None = None) -> Floats:
    """How many scores, or how much of their weight, reach each of the ascending thresholds."""
    if weights is None:
        return (len(scores) - np.searchsorted(np.sort(scores), thresholds)).astype(np.float64)
    reached = np.searchsorted(thresholds, scores, side="right")
    return np.cumsum(np.bincount(reached, weights, len(thresholds) + 1)[:0:-1], dtype=np.float64)[
        ::-1
    ]


def sweep(
    meter: Meter, metric: Metric, scope: Scope, average: str | None, thresholds: Floats
) -> Floats:
    """The metric at each of the ascending thresholds; NaN where it is undefined."""
    if average == "images" and metric.unit == "rate" and not metric.is_over_images:
        total, defined = _sum_over_images(meter, metric, scope, thresholds)
    else:
        total, defined = np.zeros(len(thresholds)), np.zeros(len(thresholds))
        for cell in meter.cells_in(scope) if average == "cells" else [scope]:
            value, is_defined = ratio(*metric.parts_of(_counts(meter, metric, cell, thresholds)))
            total, defined = total + value, defined + is_defined
    return np.where(defined > 0.5, ratio(total, defined)[0], np.nan)


def _counts(meter: Meter, metric: Metric, scope: Scope, thresholds: Floats) -> Counts:
    ranking, detections = meter.outcomes.unranked(scope), meter.outcomes.detections
    assert detections.score is not None
    false_rows = ranking.rows[~ranking.is_hit]
    hits = reaching(detections.score[ranking.rows[ranking.is_hit]], thresholds)
    false_positives = reaching(detections.score[false_rows], thresholds)
    counts = Counts(hits, ranking.truths - hits, false_positives, ranking.images, 0, 0)
    if not metric.is_over_images:
        return counts
    empty = meter.by_image(scope).empty_images
    best = np.full(len(empty), -np.inf)
    np.maximum.at(best, detections.image[false_rows], detections.score[false_rows])
    alarms = best[empty]
    return counts._replace(empty_images=empty.sum(), alarmed_images=reaching(alarms, thresholds))


def _sum_over_images(
    meter: Meter, metric: Metric, scope: Scope, thresholds: Floats
) -> tuple[Floats, Floats]:
    """The sum of the images' values, and how many have one, as each detection is let in."""
    ranking, detections = meter.outcomes.ranking(scope), meter.outcomes.detections
    assert detections.score is not None
    order = np.argsort(detections.image[ranking.rows], kind="stable")
    rows, is_hit = ranking.rows[order], ranking.is_hit[order].astype(np.int64)
    image, truths = detections.image[rows], meter.by_image(scope).truths
    first = np.searchsorted(image, image)
    earlier_hits: Ints = np.cumsum(is_hit) - is_hit
    hits = earlier_hits - earlier_hits[first]
    false = np.arange(len(rows)) - first - hits

    def state(hits: Ints, truths: Ints, false: Ints) -> Floats:
        return np.array(ratio(*metric.parts_of(Counts(hits, truths - hits, false, 1, 0, 0))))

    steps = state(hits + is_hit, truths[image], false + 1 - is_hit) - state(
        hits, truths[image], false
    )
    start = state(0 * truths, truths, 0 * truths).sum(axis=1)
    scores = detections.score[rows]
    total, defined = (start[side] + reaching(scores, thresholds, steps[side]) for side in (0, 1))
    return total, defined
