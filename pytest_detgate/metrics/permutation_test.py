"""A seeded, one-sided, paired permutation test: is the candidate worse, or only unlucky?"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from pytest_detgate.core.boxes import Floats, Ints, Mask
from pytest_detgate.metrics.definitions import Metric
from pytest_detgate.metrics.measuring import Meter, ratio, value_of_curve
from pytest_detgate.model_run import Ranking, Scope
from pytest_detgate.spec.gates import Gate

# Sampling stops at this many arrangements as bad as the observed one (Besag and Clifford's
# sequential test), which leaves a p-value near the level uncertain by 7% of itself.
_ENOUGH_AS_BAD = 200
_ALWAYS_EXACT = 4096
_BATCH_ROWS = 512
_BATCH_VALUES = 1 << 19

Rise = Callable[[Floats], Floats]
"""From rows of 0 or 1 per unit, where 1 swaps the models, to candidate less baseline per row."""


def units_needed(level: float) -> int:
    """The fewest images or sequences with which the p-value can ever be ``level`` or less."""
    return math.ceil(-math.log2(level))


def p_value(worsening: Callable[[Floats], Floats], units: int, level: float) -> float:
    """The chance that one of two equally good models looks this much worse.

    ``worsening`` gets rows of 0 and 1, where 1 has the models change places on that unit, and
    gives for each row how much worse the candidate is. A row that gives NaN is left out.
    The candidate is shown to be worse when the result is ``level`` or less.
    """
    observed = float(worsening(np.zeros((1, units)))[0])
    if math.isnan(observed):
        return 0.0  # A breach that cannot be tested is not forgiven.
    as_bad_from = observed - 1e-9 * abs(observed) - 1e-13
    draws = math.ceil(_ENOUGH_AS_BAD / level)
    is_exact = 2**units <= max(draws, _ALWAYS_EXACT)
    as_bad = defined = 1  # The observed arrangement.
    for swaps in _every_swap(units) if is_exact else _random_swaps(units, draws - 1):
        values = worsening(swaps)
        as_bad += int(np.count_nonzero(values >= as_bad_from))
        defined += int(np.count_nonzero(~np.isnan(values)))
        if not is_exact and as_bad > _ENOUGH_AS_BAD:
            break
    return as_bad / defined


def _every_swap(units: int) -> Iterator[Floats]:
    for start in range(1, 2**units, _BATCH_ROWS):
        numbers = np.arange(start, min(start + _BATCH_ROWS, 2**units))
        yield (numbers[:, None] >> np.arange(units) & 1).astype(np.float64)


def _random_swaps(units: int, draws: int) -> Iterator[Floats]:
    random = np.random.RandomState(0)  # Unlike Generator, the same in every NumPy release.
    batch = max(1, min(_BATCH_ROWS, _BATCH_VALUES // units))
    for start in range(0, draws, batch):
        shape = (min(batch, draws - start), (units + 7) // 8)
        bits = np.unpackbits(random.randint(256, size=shape, dtype=np.uint8), axis=1, count=units)
        yield bits.astype(np.float64)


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
