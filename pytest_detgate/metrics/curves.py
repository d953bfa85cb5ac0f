"""Metrics over every score, such as AP. They do not depend on ``min_score``.

The formulas take ``is_hit``, which flags the counted detections with the best score first. Each
gives NaN where there are no truths.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.boxes import Floats, Ints, Mask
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


class CurveMetric(Metric, frozen=True, kw_only=True):
    """A metric that is read from the curve of hits and false positives as the score falls."""

    formula: Callable[[Mask, Counts, Options], float]
    """Takes ``is_hit``, the scope's totals and the gate's options."""
    is_mean_over_classes: bool = False
    """Each class has a curve of its own. Otherwise the classes of a scope share one curve."""

    needs_all_scores: ClassVar[bool] = True

    def label_for(self, options: Options) -> str:
        return self.label.replace("FPPI", f"{options.fppi:g} FPPI") if options.fppi else self.label

    def measure(self, runs: Comparison, scope: Scope, options: Options) -> Measurement:
        run = runs.candidate
        curves = self._curves(run, scope, options)
        if curves != [(scope, options)]:  # Other gates may need the same curves.
            values = [float(runs.measure(self, *curve).value or 0) for curve in curves]
            return Measurement(float(np.mean(values)) if values else None)
        is_hit = run.ranking(scope, *options.iou).is_hit
        return Measurement(self.formula(is_hit, run.total(scope), options))

    def _curves(self, run: ModelRun, scope: Scope, options: Options) -> list[tuple[Scope, Options]]:
        """Lists the curves whose values are averaged. Each has one scope and at most one IoU."""
        scopes = [scope] if run.total(scope).truths else []
        if self.is_mean_over_classes:
            scopes = [replace(scope, class_id=index) for index in run.classes_with_truths(scope)]
        options = replace(options, interpolation=interpolation_of(run, options))
        per_iou = [replace(options, iou=(iou,)) for iou in options.iou] or [options]
        return [(part, own) for own in per_iou for part in scopes]

    def at_thresholds(
        self, runs: Comparison, scope: Scope, options: Options, thresholds: Floats, most: float
    ) -> Floats:
        return np.full(len(thresholds), runs.measure(self, scope, options).value, np.float64)

    def change_under_swaps(
        self, runs: Comparison, scope: Scope, options: Options
    ) -> ChangeUnderSwaps:
        curves = [_merge(runs, *curve) for curve in self._curves(runs.candidate, scope, options)]
        active = np.unique(np.concatenate([curve.unit for curve in curves]))
        curves = [curve._replace(unit=np.searchsorted(active, curve.unit)) for curve in curves]

        def change(swapped: Mask) -> float:
            result = 0.0
            for total, own, unit, from_baseline, is_hit in curves:
                is_candidates = swapped[unit] == from_baseline
                result += self.formula(is_hit[is_candidates], total, own)
                result -= self.formula(is_hit[~is_candidates], total, own)
            return result / len(curves)

        return lambda swaps: np.array([change(row) for row in swaps > 0]), len(active)

    def on_chart(
        self, value: float, truths: int, images: int, options: Options
    ) -> tuple[float | None, float | None]:
        return (value, options.fppi) if self.accepts("fppi") else (None, None)


def interpolation_of(run: ModelRun, options: Options) -> str:
    """Gives the gate's interpolation, or else the protocol's own."""
    return options.interpolation or ("101-point" if run.rules.protocol == "coco" else "all-points")


class _MergedCurve(NamedTuple):
    """The detections of both models in one ranking. The arrays have one entry per detection."""

    total: Counts
    options: Options
    unit: Ints
    from_baseline: Mask
    is_hit: Mask


def _merge(runs: Comparison, scope: Scope, options: Options) -> _MergedCurve:
    columns = []
    for from_baseline, run in zip((False, True), runs.both, strict=True):
        ranking = run.ranking(scope, *options.iou)
        boxes = run.detections[ranking.rows]
        scores = np.empty(0) if boxes.score is None else boxes.score  # None means no boxes here.
        columns.append((scores, boxes.image, np.full(len(boxes), from_baseline), ranking.is_hit))
    score, image, owner, is_hit = (np.concatenate(pair) for pair in zip(*columns, strict=True))
    # Tied scores alternate by image, as in real files, unless that changes a model's own order.
    order = np.lexsort((image, -score))
    if any((np.diff(order[owner[order] == model]) < 0).any() for model in (False, True)):
        order = np.argsort(-score, kind="stable")
    unit = runs.dataset.images.unit[image[order]]
    return _MergedCurve(runs.candidate.total(scope), options, unit, owner[order], is_hit[order])


def average_precision(is_hit: Mask, truths: int, interpolation: str | None = None) -> float:
    if not truths:
        return math.nan
    ranks = np.flatnonzero(is_hit) + 1
    hits = np.arange(1, len(ranks) + 1)
    best_precision = np.maximum.accumulate((hits / ranks)[::-1])[::-1]
    if interpolation is None or interpolation == "all-points":
        return float(best_precision.sum() / truths)
    reached_at = np.searchsorted(hits / truths, _RECALL_STEPS[interpolation])
    return float(np.append(best_precision, 0)[reached_at].mean())


def miss_rate_at_fppi(is_hit: Mask, truths: int, images: int, fppi: float) -> float:
    """Gives the miss rate at the last detection that keeps the FPPI within ``fppi``."""
    return float(_miss_rates(is_hit, truths, images, np.array([fppi]))[0])


def log_average_miss_rate(is_hit: Mask, truths: int, images: int) -> float:
    """Gives the geometric mean of the miss rates at nine FPPI from 0.01 to 1."""
    rates = np.maximum(_miss_rates(is_hit, truths, images, _LAMR_FPPI), _LAMR_FLOOR)
    return float(np.clip(np.exp(np.log(rates).mean()), rates.min(), rates.max()))


def _miss_rates(is_hit: Mask, truths: int, images: int, fppi: Floats) -> Floats:
    if not truths:
        return np.full(len(fppi), math.nan)
    ranks = np.flatnonzero(is_hit)
    false_before_hit = ranks - np.arange(len(ranks))
    allowed = fppi * images * (1 + 1e-12)  # 0.29 * 100 falls just short of 29.
    return (truths - np.searchsorted(false_before_hit, allowed, "right")) / truths
