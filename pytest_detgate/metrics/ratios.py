"""Metrics that are a ratio of counts. One formula serves totals, sweeps and permutations."""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction
from typing import Any, Literal

import numpy as np

from pytest_detgate.core.boxes import Floats, Ints
from pytest_detgate.metrics.comparison import Comparison
from pytest_detgate.metrics.metric import ChangeUnderSwaps, Measurement, Metric, Options
from pytest_detgate.model_run import Counts, ModelRun, Scope


class RatioMetric(Metric, frozen=True, kw_only=True):
    """A count, or a rate made of counts, such as the miss rate."""

    formula: Callable[[Counts], tuple[Any, Any]]
    """Gives the numerator and the denominator, which is 1 for a count. It must work on arrays."""
    chart_axis: Literal["miss rate", "fppi"] | None = None
    """The axis of the HTML report's chart that the metric follows in a straight line, if any."""

    def accepts(self, option: str) -> bool:
        return option == "average" and self.unit != "count"

    def measure(self, runs: Comparison, scope: Scope, options: Options) -> Measurement:
        run = runs.candidate
        if options.average == "images":
            return _exact_mean(*self.formula(run.per_image(scope)))
        if options.average == "cells":
            by_cell = np.array([self._parts(run, cell) for cell in run.cells_in(scope)])
            return _exact_mean(*by_cell.reshape(-1, 2).T)
        numerator, denominator = parts = self._parts(run, scope)
        return Measurement(Fraction(numerator, denominator) if denominator else None, parts)

    def _parts(self, run: ModelRun, scope: Scope) -> tuple[int, int]:
        if self.is_over_images:
            numerators, denominators = self.formula(run.per_image(scope))
            return int(np.sum(numerators)), int(np.sum(denominators))
        return self.formula(run.total(scope))

    def parts_per_unit(self, runs: Comparison, scope: Scope, options: Options) -> Floats:
        run, is_mean = runs.candidate, options.average == "images"
        if not (is_mean or self.is_over_images):
            return np.array(np.broadcast_arrays(*self.formula(run.per_unit(scope))), np.float64)
        parts = np.broadcast_arrays(*self.formula(run.per_image(scope)))
        summed = _ratio(*parts) if is_mean else parts
        return np.array([np.bincount(run.dataset.images.unit, weights=part) for part in summed])

    def change_under_swaps(
        self, runs: Comparison, scope: Scope, options: Options
    ) -> ChangeUnderSwaps:
        cells = _averaged_cells(runs.candidate, scope, options)
        # The axes are unit, cell and part. The metric is a function of the sums over the units.
        new, old = (
            np.stack([self.parts_per_unit(one, cell, options).T for cell in cells], axis=1)
            for one in runs.each
        )
        new_sums, old_sums, moved = new.sum(axis=0), old.sum(axis=0), old - new
        moved = moved[moved.any(axis=(1, 2))]  # A swap does nothing on the other units.

        def value(sums: Floats) -> Floats:
            if self.unit == "count":
                return sums[:, 0, 0]
            ratios, defined = _ratio(sums[:, :, 0], sums[:, :, 1])
            return np.where(defined.any(axis=1), _ratio(ratios.sum(1), defined.sum(1))[0], np.nan)

        def change(swaps: Floats) -> Floats:
            shift = np.tensordot(swaps, moved, axes=1)
            return value(new_sums + shift) - value(old_sums - shift)

        return change, len(moved)

    def at_thresholds(
        self, runs: Comparison, scope: Scope, options: Options, thresholds: Floats, most: float
    ) -> Floats:
        run = runs.candidate
        if options.average == "images" and self.unit == "rate" and not self.is_over_images:
            total, defined = self._sum_over_images(run, scope, thresholds)
        else:
            total, defined = np.zeros(len(thresholds)), np.zeros(len(thresholds))
            for cell in _averaged_cells(run, scope, options):
                value, is_defined = _ratio(*self.formula(self._counts_at(run, cell, thresholds)))
                total, defined = total + value, defined + is_defined
        return np.where(defined > 0.5, _ratio(total, defined)[0], np.nan)

    def _counts_at(self, run: ModelRun, scope: Scope, thresholds: Floats) -> Counts:
        ranking, detections = run.unranked(scope), run.detections
        assert detections.score is not None
        false_rows = ranking.rows[~ranking.is_hit]
        hits = reaching(detections.score[ranking.rows[ranking.is_hit]], thresholds)
        false_positives = reaching(detections.score[false_rows], thresholds)
        counts = Counts(hits, ranking.truths - hits, false_positives, ranking.images)
        if not self.is_over_images:
            return counts
        empty = run.per_image(scope).empty_images
        best = np.full(len(empty), -np.inf)
        np.maximum.at(best, detections.image[false_rows], detections.score[false_rows])
        alarmed = reaching(best[empty], thresholds)
        return counts._replace(empty_images=empty.sum(), alarmed_images=alarmed)

    def _sum_over_images(
        self, run: ModelRun, scope: Scope, thresholds: Floats
    ) -> tuple[Floats, Floats]:
        """Gives the sum of the images' values, and how many have one, at each threshold.

        Each detection changes the value of its image by one step, and the steps are added up.
        """
        ranking, detections = run.ranking(scope), run.detections
        assert detections.score is not None
        order = np.argsort(detections.image[ranking.rows], kind="stable")
        rows, is_hit = ranking.rows[order], ranking.is_hit[order].astype(np.int64)
        image, truths = detections.image[rows], run.per_image(scope).truths
        first = np.searchsorted(image, image)
        earlier_hits: Ints = np.cumsum(is_hit) - is_hit
        hits = earlier_hits - earlier_hits[first]
        false = np.arange(len(rows)) - first - hits

        def state(hits: Ints, truths: Ints, false: Ints) -> Floats:
            return np.array(_ratio(*self.formula(Counts(hits, truths - hits, false, 1))))

        before = state(hits, truths[image], false)
        steps = state(hits + is_hit, truths[image], false + 1 - is_hit) - before
        start, scores = state(0 * truths, truths, 0 * truths).sum(axis=1), detections.score[rows]
        total, defined = (start[row] + reaching(scores, thresholds, steps[row]) for row in (0, 1))
        return total, defined

    def on_chart(
        self, value: float, truths: int, images: int, options: Options
    ) -> tuple[float | None, float | None]:
        if self.chart_axis is None:
            return None, None
        # The axis is 0 for a perfect model, and 1 with every truth missed and one false positive
        # per image.
        ends = Counts(truths, 0, 0, images), Counts(0, truths, images, images)
        at_0, at_1 = (numerator / denominator for numerator, denominator in map(self.formula, ends))
        position = (value - at_0) / (at_1 - at_0)
        return (None, position) if self.chart_axis == "fppi" else (position, None)


def _averaged_cells(run: ModelRun, scope: Scope, options: Options) -> list[Scope]:
    return run.cells_in(scope) if options.average == "cells" else [scope]


def reaching(scores: Floats, thresholds: Floats, weights: Floats | None = None) -> Floats:
    """Counts the scores, or adds up their weights, that reach each of the rising thresholds."""
    if weights is None:
        return (len(scores) - np.searchsorted(np.sort(scores), thresholds)).astype(np.float64)
    reached = np.searchsorted(thresholds, scores, side="right")
    from_the_top = np.bincount(reached, weights, len(thresholds) + 1)[:0:-1]
    return np.cumsum(from_the_top, dtype=np.float64)[::-1]


def _ratio(numerators: Floats, denominators: Floats) -> tuple[Floats, Floats]:
    """Gives the ratios, with 0 for an undefined one, and a 1 or 0 for whether each is defined."""
    return (
        np.where(denominators > 0, numerators / np.maximum(denominators, 1), 0.0),
        np.where(denominators > 0, 1.0, 0.0),
    )


def _exact_mean(numerators: Ints, denominators: Ints) -> Measurement:
    """Gives the mean of the ratios that are defined, as an exact fraction."""
    defined = denominators > 0
    distinct, group = np.unique(denominators[defined], return_inverse=True)
    sums = np.bincount(group, weights=numerators[defined])
    ratios = [Fraction(int(top), int(bottom)) for top, bottom in zip(sums, distinct, strict=True)]
    count = int(defined.sum())
    return Measurement(sum(ratios, Fraction()) / count if count else None, mean_of=count)
