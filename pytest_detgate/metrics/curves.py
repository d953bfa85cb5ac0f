"""Metrics over every score, such as AP. They do not depend on ``min_score``.

The formulas take the points of a curve, from the best score down: ``hits`` and ``false`` count the
hits and the false positives so far. Each run of hits must end in a point. The points lie along the
last axis, so that one call can measure many curves. There must be at least one truth.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import ClassVar

import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.boxes import Floats, Ints, Mask
from pytest_detgate.core.ordering import flagged_last_in_ties
from pytest_detgate.core.progress import progress_bar
from pytest_detgate.metrics.comparison import Comparison
from pytest_detgate.metrics.metric import ChangeUnderSwaps, Measurement, Metric, Options
from pytest_detgate.model_run import Counts, ModelRun, Scope

_RECALL_LEVELS = {
    "11-point": np.arange(11) / 10,
    # These are pycocotools' own floats. Ten lie just above their hundredth, which changes AP.
    "101-point": np.linspace(0, 1, 101),
}
_LAMR_FPPI = np.logspace(-2, 0, 9)
_LAMR_FLOOR = 1e-10


class CurveMetric(Metric, frozen=True, kw_only=True):
    """A metric that is read from the curve of hits and false positives as the score falls."""

    formula: Callable[[Ints, Ints, Counts, Options], Floats]
    """Takes ``hits``, ``false``, the scope's totals and the gate's options."""
    is_mean_over_classes: bool = False
    """Each class has a curve of its own. Otherwise the classes of a scope share one curve."""
    splits_ties: bool = False
    """Equal scores count one by one, in their order. Otherwise a threshold takes all or none."""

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
        elif options.iou[1:]:
            curves = run.points_at_ious(scope, options.iou)
            values = list(self.formula(*curves, run.total(scope), options))
        else:
            ranking, score = run.ranking(scope, *options.iou), run.detections.score
            is_hit = ranking.is_hit
            if not self.splits_ties and score is not None:
                is_hit = is_hit.take(flagged_last_in_ties(score.take(ranking.rows), is_hit))
            values = [float(self.formula(*points(is_hit), run.total(scope), options))]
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
        from pytest_detgate.metrics.curve_swaps import MergedCurves, mean_change

        run = runs.candidate
        options = replace(options, interpolation=interpolation_of(run, options))

        def formula(total: Counts, hits: Ints, false: Ints) -> Floats:
            return self.formula(hits, false, total, options)

        curves, scopes = [], self._scopes(run, scope)
        with progress_bar(runs.terminal, "Ranking both models", len(scopes), "curve") as progress:
            for own in scopes:
                of_points = partial(formula, run.total(own))
                curves.append(MergedCurves(runs, own, options.iou, of_points, self.splits_ties))
                progress.update()
        return mean_change(curves, len(run.images_per_unit(scope)))

    def on_chart(
        self, value: float, truths: int, images: int, options: Options
    ) -> tuple[float | None, float | None]:
        return (value, options.fppi) if self.accepts("fppi") else (None, None)


def interpolation_of(run: ModelRun, options: Options) -> str:
    """Gives the gate's interpolation, or else the protocol's own."""
    return options.interpolation or ("101-point" if run.rules.protocol == "coco" else "all-points")


def points(is_hit: Mask) -> tuple[Ints, Ints]:
    """Gives ``hits`` and ``false`` at each hit. The flags are in order of score, best first."""
    ranks = is_hit.nonzero()[0]
    earlier_hits = np.arange(len(ranks))
    return earlier_hits + 1, ranks - earlier_hits


def average_precision(
    hits: Ints, false: Ints, truths: int, interpolation: str | None = None
) -> Floats:
    """Gives the mean, over the levels of recall, of the best precision at that recall or more."""
    precision = hits / np.maximum(hits + false, 1)
    best = np.maximum.accumulate(precision[..., ::-1], axis=-1)[..., ::-1]
    reached, levels = hits, truths
    if interpolation in _RECALL_LEVELS:
        reached = _levels_reached(truths, interpolation).take(hits)
        levels = len(_RECALL_LEVELS[interpolation])
    gained = reached.copy()
    gained[..., 1:] -= reached[..., :-1]
    mean: Floats = (gained * best).sum(axis=-1) / levels
    return mean


@lru_cache(maxsize=256)
def _levels_reached(truths: int, interpolation: str) -> Ints:
    """Counts the levels of recall that 0, 1, 2, ... hits reach. Level 0 needs one hit too."""
    reached = _RECALL_LEVELS[interpolation].searchsorted(np.arange(truths + 1) / truths, "right")
    reached[0] = 0
    return reached.astype(np.int8)


def miss_rate_at_fppi(hits: Ints, false: Ints, truths: int, images: int, fppi: float) -> Floats:
    """Gives the miss rate at the last detection that keeps the FPPI within ``fppi``."""
    allowed = math.floor(min(fppi * images * (1 + 1e-12), 2**31 - 1))  # 0.29 * 100 is under 29.
    rate: Floats = (truths - (hits * (false <= allowed)).max(axis=-1, initial=0)) / truths
    return rate


def log_average_miss_rate(hits: Ints, false: Ints, truths: int, images: int) -> Floats:
    """Gives the geometric mean of the miss rates at nine FPPI from 0.01 to 1."""
    each = [miss_rate_at_fppi(hits, false, truths, images, fppi) for fppi in _LAMR_FPPI]
    rates = np.maximum(each, _LAMR_FLOOR)
    mean: Floats = np.clip(np.exp(np.log(rates).mean(axis=0)), rates.min(axis=0), rates.max(axis=0))
    return mean
