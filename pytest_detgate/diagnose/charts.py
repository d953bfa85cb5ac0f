"""The numbers behind the charts: misses against false positives, and misses by object size."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from pytest_detgate.core.boxes import Ints
from pytest_detgate.diagnose.scopes import Gated, class_name, failures
from pytest_detgate.model_run import Outcomes, Ranking, Scope
from pytest_detgate.result import Bound, Curve, GateResult, SizeBand, SizeProfile, TradeOff
from pytest_detgate.spec.gates import LIMIT_KEYS
from pytest_detgate.spec.section import ALL

_MOST_CHARTS = 12
_MOST_BOUNDS = 12
_MOST_STEPS = 200

_PIXEL_BANDS = (4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256, 512)
_PERCENT_BANDS = (1, 2, 3, 5, 10, 20, 30, 50)


def trade_offs(
    candidate: Outcomes, baseline: Outcomes | None, gated: Gated
) -> tuple[tuple[TradeOff, ...], int]:
    """A chart for each gated scope and the whole set, and how many were left out."""
    scopes = _with_truths(candidate, [*gated, Scope()])
    shown = (_trade_off(candidate, baseline, s, gated.get(s, [])) for s in scopes[:_MOST_CHARTS])
    return tuple(shown), len(scopes[_MOST_CHARTS:])


def size_profiles(
    candidate: Outcomes, baseline: Outcomes | None, gated: Gated
) -> tuple[tuple[SizeProfile, ...], int]:
    """A chart for the whole set and each class, gated ones first, and how many were left out."""
    classes = range(len(candidate.dataset.classes))
    class_ids = [*(scope.class_id for scope in gated if scope.class_id is not None), *classes]
    scopes = _with_truths(candidate, map(Scope, class_ids))
    if len(scopes) > 1:
        scopes.insert(0, Scope())
    shown = (_size_profile(candidate, baseline, scope) for scope in scopes[:_MOST_CHARTS])
    return tuple(shown), len(scopes[_MOST_CHARTS:])


def _with_truths(model: Outcomes, scopes: Iterable[Scope]) -> list[Scope]:
    selections = {scope: model.select(scope) for scope in scopes}
    return [scope for scope, own in selections.items() if len(own.hits) or len(own.misses)]


def _trade_off(
    candidate: Outcomes, baseline: Outcomes | None, scope: Scope, gates: Sequence[GateResult]
) -> TradeOff:
    ranking = candidate.ranking(scope)
    truths, images = ranking.truths, ranking.images
    bounds = filter(None, (_bound(gate, truths, images) for gate in gates))
    return TradeOff(
        class_name=class_name(candidate, scope),
        size=scope.size or ALL,
        slice=scope.slice or ALL,
        failed=bool(failures(gates)),
        truths=truths,
        images=images,
        candidate=_curve(candidate, scope, ranking),
        baseline=_curve(baseline, scope, baseline.ranking(scope)) if baseline else None,
        bounds=tuple(bounds)[:_MOST_BOUNDS],
    )


def _bound(gate: GateResult, truths: int, images: int) -> Bound | None:
    """None for a limit that lies on neither axis, such as one on precision or on a mean."""
    key = LIMIT_KEYS[gate.key]
    if gate.limit is None or gate.average or key.is_on_good_side:
        return None
    worst = gate.limit
    if key.change:
        worst = (gate.baseline or 0) + (worst if key.stops_a_rise else -worst)
    miss_rate = {
        "miss_rate": worst,
        "miss_rate_at_fppi": worst,
        "misses": worst / truths,
        "recall": 1 - worst,
        "true_positives": 1 - worst / truths,
    }.get(gate.metric)
    fppi = {
        "fppi": worst,
        "false_positives": worst / images,
        "miss_rate_at_fppi": gate.fppi,
    }.get(gate.metric)
    if miss_rate is None and fppi is None:
        return None
    if miss_rate is not None:
        miss_rate = min(max(miss_rate, 0), 1)
    return Bound(gate.key, gate.outcome, gate.remark, miss_rate, fppi)


def _curve(model: Outcomes, scope: Scope, ranking: Ranking) -> Curve:
    selection = model.select(scope)
    false_positives = len(selection.false_positives)
    return Curve(len(selection.misses), false_positives, _steps(model, ranking, false_positives))


def _steps(model: Outcomes, ranking: Ranking, deployed: int) -> tuple[tuple[int, int], ...]:
    if model.detections.score is None:
        return ()
    scores = model.detections.score[ranking.rows]
    if not len(scores):
        return ((0, ranking.truths),)
    # No threshold falls between tied scores.
    ends = np.flatnonzero(np.diff(scores, append=-np.inf))
    hits, false = np.cumsum(ranking.is_hit)[ends], np.cumsum(~ranking.is_hit)[ends]
    # Thinned to the last step within each budget of false positives, evenly on the chart's scale.
    budgets = np.append(np.geomspace(1, false[-1] + 1, _MOST_STEPS).round() - 1, deployed)
    best = np.unique(np.searchsorted(false, budgets, side="right").clip(1) - 1)
    return tuple(zip(false[best].tolist(), (ranking.truths - hits[best]).tolist(), strict=True))


def _size_profile(candidate: Outcomes, baseline: Outcomes | None, scope: Scope) -> SizeProfile:
    sides = np.maximum(candidate.truths.width, candidate.truths.height)
    if candidate.dataset.in_pixels:
        own = (size.max_side for size in candidate.spec.sizes.values() if size.max_side)
        bounds, unit = sorted({*_PIXEL_BANDS, *own}), " px"
    else:
        bounds, unit, sides = [*_PERCENT_BANDS], "%", sides * 100
    labels = [f"{low:g} to {high:g}{unit}" for low, high in pairwise([0, *bounds])]
    labels.append(f"over {bounds[-1]:g}{unit}")

    def per_band(rows: Ints) -> list[int]:
        bands = np.searchsorted(bounds, sides[rows] - 1e-6)
        return [int(count) for count in np.bincount(bands, minlength=len(labels))]

    selection = candidate.select(scope)
    hits, misses = per_band(selection.hits), per_band(selection.misses)
    before = per_band(baseline.select(scope).misses) if baseline else None
    bands = (
        SizeBand(label, hits[band] + misses[band], misses[band], before[band] if before else None)
        for band, label in enumerate(labels)
        if hits[band] + misses[band]
    )
    return SizeProfile(class_name(candidate, scope), tuple(bands))
