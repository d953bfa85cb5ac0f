"""A metric's change between two models, had they changed places on some images or sequences."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pytest_detgate.boxes import Floats, Ints, Mask
from pytest_detgate.metrics.measuring import Meter, ratio, value_of_curve
from pytest_detgate.outcomes import Ranking, Scope
from pytest_detgate.spec.gates import Gate
from pytest_detgate.spec.metrics import Metric

Rise = Callable[[Floats], Floats]
"""From rows of 0 or 1 per unit, where 1 swaps the models, to candidate less baseline per row."""


def rise_under_swaps(
    candidate: Meter, baseline: Meter, metric: Metric, scope: Scope, gate: Gate, unit_of: Ints
) -> tuple[Rise, int]:
    """The function and its number of units, which leaves out those where a swap does nothing."""
    if metric.is_curve:
        return _curve_rise(candidate, baseline, metric, scope, gate, unit_of)
    new, old = (_terms(meter, metric, scope, gate, unit_of) for meter in (candidate, baseline))
    new_sums, old_sums, moved = new.sum(axis=0), old.sum(axis=0), old - new
    moved = moved[moved.any(axis=(1, 2))]

    def value(sums: Floats) -> Floats:
        if metric.unit == "count":
            return sums[:, 0, 0]
        ratios, defined = ratio(sums[:, :, 0], sums[:, :, 1])
        return np.where(defined.any(axis=1), ratio(ratios.sum(1), defined.sum(1))[0], np.nan)

    def rise(swaps: Floats) -> Floats:
        shift = np.tensordot(swaps, moved, axes=1)
        return value(new_sums + shift) - value(old_sums - shift)

    return rise, len(moved)


def _terms(meter: Meter, metric: Metric, scope: Scope, gate: Gate, unit_of: Ints) -> Floats:
    """Numerator and denominator by unit and cell. The metric is a function of their sums."""
    cells = meter.cells_in(scope) if gate.average == "cells" else [scope]
    terms = np.empty((int(unit_of.max()) + 1, len(cells), 2))
    for index, cell in enumerate(cells):
        parts = np.broadcast_arrays(*metric.parts_of(meter.by_image(cell)))
        for side, part in enumerate(ratio(*parts) if gate.average == "images" else parts):
            terms[:, index, side] = np.bincount(unit_of, weights=part)
    return terms


class _MergedCurve(NamedTuple):
    """Both models' detections in one ranking."""

    totals: Ranking
    unit: Ints
    from_baseline: Mask
    is_hit: Mask


def _merge(
    meters: tuple[Meter, Meter], scope: Scope, iou: float | None, unit_of: Ints
) -> _MergedCurve:
    columns = []
    for from_baseline, meter in zip((False, True), meters, strict=True):
        ranking = meter.outcomes.ranking(scope, iou)
        boxes = meter.outcomes.detections[ranking.rows]
        scores = np.empty(0) if boxes.score is None else boxes.score  # Only if there are no boxes.
        owner = np.full(len(boxes), from_baseline)
        columns.append((scores, boxes.image, owner, ranking.is_hit))
    score, image, owner, is_hit = (np.concatenate(pair) for pair in zip(*columns, strict=True))
    # Tied scores interleave by image, as in real files, unless that reorders a model's own.
    order = np.lexsort((image, -score))
    if any((np.diff(order[owner[order] == side]) < 0).any() for side in (False, True)):
        order = np.argsort(-score, kind="stable")
    return _MergedCurve(ranking, unit_of[image[order]], owner[order], is_hit[order])


def _curve_rise(
    candidate: Meter, baseline: Meter, metric: Metric, scope: Scope, gate: Gate, unit_of: Ints
) -> tuple[Rise, int]:
    curves = [
        _merge((candidate, baseline), part, iou, unit_of)
        for part, iou in candidate.curves_in(metric, scope, gate)
    ]
    active = np.unique(np.concatenate([curve.unit for curve in curves]))
    curves = [curve._replace(unit=np.searchsorted(active, curve.unit)) for curve in curves]
    options = candidate.interpolation(gate), gate.fppi

    def rise_for(swapped: Mask) -> float:
        total = 0.0
        for totals, unit, from_baseline, is_hit in curves:
            is_new = swapped[unit] == from_baseline
            total += value_of_curve(metric, is_hit[is_new], totals, *options)
            total -= value_of_curve(metric, is_hit[~is_new], totals, *options)
        return total / len(curves)

    return lambda swaps: np.array([rise_for(row) for row in swaps > 0]), len(active)
