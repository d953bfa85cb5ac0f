"""A metric at every min_score at once, from the one matching pass."""

from __future__ import annotations

from bisect import bisect_left
from functools import cached_property

import numpy as np

from pytest_detgate.core.boxes import Boxes, Floats, Ints
from pytest_detgate.metrics.changes import Changes, less_identical
from pytest_detgate.metrics.definitions import Counts, Metric
from pytest_detgate.metrics.measuring import Meter, ratio
from pytest_detgate.model_run import Outcomes, Scope


def reaching(scores: Floats, thresholds: Floats, weights: Floats | None = None) -> Floats:
    """How many scores, or how much of their weight, reach each of the ascending thresholds."""
    if weights is None:
        return (len(scores) - np.searchsorted(np.sort(scores), thresholds)).astype(np.float64)
    reached = np.searchsorted(thresholds, scores, side="right")
    from_the_top = np.bincount(reached, weights, len(thresholds) + 1)[:0:-1]
    return np.cumsum(from_the_top, dtype=np.float64)[::-1]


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

    before = state(hits, truths[image], false)
    steps = state(hits + is_hit, truths[image], false + 1 - is_hit) - before
    start = state(0 * truths, truths, 0 * truths).sum(axis=1)
    scores = detections.score[rows]
    total, defined = (start[side] + reaching(scores, thresholds, steps[side]) for side in (0, 1))
    return total, defined


class NewMistakes:
    """How many objects went wrong since the baseline, at each of some ascending thresholds."""

    def __init__(self, changes: Changes) -> None:
        self._new, self._old = changes.candidate, changes.baseline
        assert self._new.detections.score is not None
        self._score = self._new.detections.score

    def misses(self, scope: Scope, thresholds: Floats) -> Floats:
        finders = self._new.matches(scope.size).detection_of[self._old.select(scope).hits]
        return len(finders) - reaching(self._score[finders[finders >= 0]], thresholds)

    def false_positives(self, scope: Scope, thresholds: Floats, most: float) -> Floats:
        """Some counts may be too high, but each is on the right side of ``most``.

        With every score let in, an unchanged box can take the counterpart that a bolder one would
        have had. A box that is new stays new as the threshold falls, so bisection finds the truth.
        """
        suspects = self._at_any_score.new_false_positives(scope)
        counts = reaching(self._score[suspects], thresholds)

        def is_within(threshold: float) -> bool:
            return self._count(scope, suspects, threshold) <= most

        doubtful = thresholds[counts > most]
        if len(doubtful) and is_within(doubtful[-1]):
            counts[bisect_left(doubtful, True, key=is_within) : len(doubtful)] = most
        return counts

    @cached_property
    def _at_any_score(self) -> Changes:
        return Changes(_counting_all(self._new, self._new.detections), self._old)

    def _count(self, scope: Scope, suspects: Ints, threshold: float) -> int:
        """Pairs the two models again where there are suspects, if an unchanged box drops out."""
        suspects = suspects[self._score[suspects] >= threshold]
        new, old = self._new.detections, self._old.detections
        rows, old_rows = (model.rows_of_class(scope.class_id) for model in (self._new, self._old))
        images = np.bincount(new.image[suspects], minlength=len(self._new.dataset.images)) > 0
        rows = rows[images[new.image[rows]]]
        old_rows = old_rows[images[old.image[old_rows]] & self._old.deployed[old_rows]]
        counts = self._score[rows] >= threshold
        if len(less_identical(old, old_rows, new, rows[~counts])[0]) == len(old_rows):
            return len(suspects)
        models = (
            _counting_all(self._new, new[rows[counts]]),
            _counting_all(self._old, old[old_rows]),
        )
        return len(Changes(*models).new_false_positives(scope))


def _counting_all(model: Outcomes, detections: Boxes) -> Outcomes:
    min_scores = np.full_like(model.min_scores, -np.inf)
    return Outcomes(model.spec, model.dataset, detections, min_scores, model.slices)
