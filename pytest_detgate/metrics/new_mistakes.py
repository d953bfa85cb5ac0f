"""Metrics that count the mistakes which the baseline did not make."""

from __future__ import annotations

from bisect import bisect_left
from fractions import Fraction
from typing import ClassVar

import numpy as np

from pytest_detgate.core.boxes import Floats, Ints
from pytest_detgate.metrics.comparison import Comparison, less_identical
from pytest_detgate.metrics.metric import Measurement, Metric, Options
from pytest_detgate.metrics.ratios import reaching
from pytest_detgate.model_run import ModelRun, Scope


class NewMisses(Metric, frozen=True, kw_only=True):
    """Counts the truths that the baseline finds and the candidate misses."""

    needs_baseline: ClassVar[bool] = True

    def measure(self, runs: Comparison, scope: Scope, options: Options) -> Measurement:
        return Measurement(Fraction(len(runs.new_misses(scope))))

    def at_thresholds(
        self, runs: Comparison, scope: Scope, options: Options, thresholds: Floats, most: float
    ) -> Floats:
        candidate, baseline = runs.both
        finders = candidate.per_truth(scope.size).found_by[baseline.select(scope).hits]
        return len(finders) - reaching(_scores(candidate, finders[finders >= 0]), thresholds)


class NewFalsePositives(Metric, frozen=True, kw_only=True):
    """Counts the candidate's false positives that match none of the baseline's."""

    needs_baseline: ClassVar[bool] = True

    def measure(self, runs: Comparison, scope: Scope, options: Options) -> Measurement:
        return Measurement(Fraction(len(runs.new_false_positives(scope))))

    def at_thresholds(
        self, runs: Comparison, scope: Scope, options: Options, thresholds: Floats, most: float
    ) -> Floats:
        """Some of these counts may be too high, but each is on the true side of ``most``.

        With every score let in, an unchanged box can take the partner that a higher-scored box
        would have had. A new box stays new as the threshold falls, so bisection finds the point
        at which the true count passes ``most``.
        """
        suspects = runs.at_every_score.new_false_positives(scope)
        scores = _scores(runs.candidate, suspects)
        counts = reaching(scores, thresholds)

        def is_within(threshold: float) -> bool:
            return _count_again(runs, scope, suspects[scores >= threshold], threshold) <= most

        doubtful = thresholds[counts > most]
        if len(doubtful) and is_within(doubtful[-1]):
            counts[bisect_left(doubtful, True, key=is_within) : len(doubtful)] = most
        return counts


def _count_again(runs: Comparison, scope: Scope, suspects: Ints, threshold: float) -> int:
    """Pairs the two models again on the suspects' images, if an unchanged box has dropped out."""
    candidate, baseline = runs.both
    new, old = candidate.detections, baseline.detections
    rows, old_rows = (run.rows_of_class(scope.class_id) for run in runs.both)
    images = np.bincount(new.image[suspects], minlength=len(runs.dataset.images)) > 0
    rows = rows[images[new.image[rows]]]
    old_rows = old_rows[images[old.image[old_rows]] & baseline.is_deployed[old_rows]]
    counts = _scores(candidate, rows) >= threshold
    if len(less_identical(old, old_rows, new, rows[~counts])[0]) == len(old_rows):
        return len(suspects)
    narrowed = Comparison(candidate.counting(new[rows[counts]]), baseline.counting(old[old_rows]))
    return len(narrowed.new_false_positives(scope))


def _scores(run: ModelRun, rows: Ints) -> Floats:
    assert run.detections.score is not None
    return run.detections.score[rows]
