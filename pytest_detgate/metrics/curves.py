"""Metrics over every score, such as AP. They do not depend on ``min_score``.

The formulas take ``false_before``, which has an entry for each hit from the best score down: the
number of false positives that rank above it. Each gives NaN where there are no truths.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import ClassVar

import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.boxes import Floats, Ints, Mask
from pytest_detgate.core.progress import progress_bar
from pytest_detgate.metrics.comparison import Comparison
from pytest_detgate.metrics.metric import ChangeUnderSwaps, Measurement, Metric, Options
from pytest_detgate.model_run import Counts, ModelRun, Scope

_RECALL_STEPS = {
    "11-point": np.arange(11) / 10,
    # These are pycocotools' own floats. Ten lie just above their hundredth, which changes AP.
    "101-point": np.linspace(0, 1, 101),
}
_LAMR_FPPI = np.logspace(-2, 0, 9)
_LAMR_FLOOR = 1e-10
_SWAPS_AT_ONCE = 64


class CurveMetric(Metric, frozen=True, kw_only=True):
    """A metric that is read from the curve of hits and false positives as the score falls."""

    formula: Callable[[Ints, Counts, Options], float]
    """Takes ``false_before``, the scope's totals and the gate's options."""
    is_mean_over_classes: bool = False
    """Each class has a curve of its own. Otherwise the classes of a scope share one curve."""

    needs_all_scores: ClassVar[bool] = True

    def label_for(self, options: Options) -> str:
        return self.label.replace("FPPI", f"{options.fppi:g} FPPI") if options.fppi else self.label

    def measure(self, runs: Comparison, scope: Scope, options: Options) -> Measurement:
        run = runs.candidate
        options = replace(options, interpolation=interpolation_of(run, options))
        if (scopes := self._scopes(run, scope)) != [scope]:  # Other gates may need the same ones.
            values = []
            with progress_bar(runs.terminal, self.label, len(scopes), "curve") as progress:
                for own in scopes:
                    values.append(float(runs.measure(self, own, options).value or 0))
                    progress.update()
        else:
            rankings = (run.ranking(scope, iou) for iou in options.iou or [None])
            total = run.total(scope)
            values = [
                self.formula(false_before_hits(own.is_hit), total, options) for own in rankings
            ]
        return Measurement(float(np.mean(values)) if values else None)

    def _scopes(self, run: ModelRun, scope: Scope) -> list[Scope]:
        """Lists the scopes whose values are averaged. Each has one curve for each IoU."""
        if self.is_mean_over_classes:
            return [replace(scope, class_id=index) for index in run.classes_with_truths(scope)]
        return [scope] if run.total(scope).truths else []

    def at_thresholds(
        self, runs: Comparison, scope: Scope, options: Options, thresholds: Floats, most: float
    ) -> Floats:
        return np.full(len(thresholds), runs.measure(self, scope, options).value, np.float64)

    def change_under_swaps(
        self, runs: Comparison, scope: Scope, options: Options
    ) -> ChangeUnderSwaps:
        options = replace(options, interpolation=interpolation_of(runs.candidate, options))
        curves = [
            _MergedCurve(runs, own, iou, options)
            for own in self._scopes(runs.candidate, scope)
            for iou in options.iou or [None]
        ]
        active = np.unique(np.concatenate([curve.units for curve in curves]))

        def change(swaps: Floats) -> Floats:
            # Row 2u is for the candidate's detections on unit u, and row 2u + 1 for the baseline's.
            is_candidates = np.zeros((2 * int(active.max(initial=0)) + 2, len(swaps)), bool)
            is_candidates[2 * active], is_candidates[2 * active + 1] = swaps.T == 0, swaps.T > 0
            return sum((curve.change(self, is_candidates) for curve in curves), np.zeros(1)) / len(
                curves
            )

        def in_batches(swaps: Floats) -> Floats:
            starts = range(0, len(swaps), _SWAPS_AT_ONCE)
            return np.concatenate([change(swaps[at : at + _SWAPS_AT_ONCE]) for at in starts])

        return in_batches, len(active)

    def on_chart(
        self, value: float, truths: int, images: int, options: Options
    ) -> tuple[float | None, float | None]:
        return (value, options.fppi) if self.accepts("fppi") else (None, None)


def interpolation_of(run: ModelRun, options: Options) -> str:
    """Gives the gate's interpolation, or else the protocol's own."""
    return options.interpolation or ("101-point" if run.rules.protocol == "coco" else "all-points")


class _MergedCurve:
    """The detections of both models in one ranking, which is made once for all swaps."""

    def __init__(self, runs: Comparison, scope: Scope, iou: float | None, options: Options) -> None:
        self._total, self._options = runs.candidate.total(scope), options
        columns = []
        for model, run in enumerate(runs.both):
            ranking = run.ranking(scope, iou)
            boxes = run.detections[ranking.rows]
            scores = np.empty(0) if boxes.score is None else boxes.score  # None means no boxes.
            columns.append((scores, boxes.image, np.full(len(boxes), model), ranking.is_hit))
        score, image, owner, is_hit = (np.concatenate(pair) for pair in zip(*columns, strict=True))
        # Tied scores alternate by image, as in real files, unless that changes a model's own order.
        order = np.lexsort((image, -score))
        if any((np.diff(order[owner[order] == model]) < 0).any() for model in (0, 1)):
            order = np.argsort(-score, kind="stable")
        unit, is_hit = runs.dataset.images.unit[image[order]], is_hit[order]
        self.units, source = np.unique(unit), 2 * unit.astype(np.int64) + owner[order]
        self._false_before = false_before_hits(is_hit)
        # False positives matter only by how many lie between one hit and the next.
        self._ends, self._end_of_hit = np.unique([0, *self._false_before], return_inverse=True)
        self._hits, self._false = source[is_hit], source[~is_hit][: self._ends[-1]]

    def change(self, metric: CurveMetric, is_candidates: Mask) -> Floats:
        """Gives the candidate's value less the baseline's, for each column of ``is_candidates``."""
        counts = np.zeros((len(self._ends), is_candidates.shape[1]), np.int32)
        flags = is_candidates.take(self._false, axis=0)
        counts[1:] = np.add.reduceat(flags, self._ends[:-1], dtype=np.int32)
        own_false = counts.cumsum(axis=0, dtype=np.int32)[self._end_of_hit[1:]].T.copy()
        values = [
            metric.formula(own[is_own], self._total, self._options)
            - metric.formula((self._false_before - own)[~is_own], self._total, self._options)
            for own, is_own in zip(own_false, is_candidates[self._hits].T.copy(), strict=True)
        ]
        return np.array(values)


def false_before_hits(is_hit: Mask) -> Ints:
    """Takes the flags of the counted detections, with the best score first."""
    ranks = np.flatnonzero(is_hit)
    return ranks - np.arange(len(ranks))


def average_precision(false_before: Ints, truths: int, interpolation: str | None = None) -> float:
    if not truths:
        return math.nan
    hits = np.arange(1, len(false_before) + 1)
    best_precision = np.maximum.accumulate((hits / (hits + false_before))[::-1])[::-1]
    if interpolation is None or interpolation == "all-points":
        return float(best_precision.sum() / truths)
    reached_at = (hits / truths).searchsorted(_RECALL_STEPS[interpolation])
    return float(best_precision.take(reached_at[reached_at < len(hits)]).sum() / len(reached_at))


def miss_rate_at_fppi(false_before: Ints, truths: int, images: int, fppi: float) -> float:
    """Gives the miss rate at the last detection that keeps the FPPI within ``fppi``."""
    return float(_miss_rates(false_before, truths, images, np.array([fppi]))[0])


def log_average_miss_rate(false_before: Ints, truths: int, images: int) -> float:
    """Gives the geometric mean of the miss rates at nine FPPI from 0.01 to 1."""
    rates = np.maximum(_miss_rates(false_before, truths, images, _LAMR_FPPI), _LAMR_FLOOR)
    return float(np.clip(np.exp(np.log(rates).mean()), rates.min(), rates.max()))


def _miss_rates(false_before: Ints, truths: int, images: int, fppi: Floats) -> Floats:
    if not truths:
        return np.full(len(fppi), math.nan)
    allowed = fppi * images * (1 + 1e-12)  # 0.29 * 100 falls just short of 29.
    return (truths - np.searchsorted(false_before, allowed, "right")) / truths
