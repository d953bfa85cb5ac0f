"""Makes the data of the charts: misses against false positives, and misses by object size."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise

import numpy as np

from pytest_detgate.core.boxes import Floats, Ints
from pytest_detgate.core.errors import DataError
from pytest_detgate.gates.checks import Check
from pytest_detgate.gates.passing_scores import PassingScores
from pytest_detgate.metrics.comparison import Comparison
from pytest_detgate.metrics.ratios import reaching
from pytest_detgate.model_run import ModelRun, Ranking, Scope
from pytest_detgate.result import GateResult
from pytest_detgate.result.evidence import Bound, Curve, SizeBand, SizeProfile, Sweep, TradeOff
from pytest_detgate.spec.section import ALL

_MOST_CHARTS = 12
_MOST_BOUNDS = 12
_MOST_STEPS = 200
_MOST_SCORES = 101
_LARGEST_SCORE = 1e100  # Rounding much larger scores would overflow.

_PIXEL_BANDS = (4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256, 512)
_PERCENT_BANDS = (1, 2, 3, 5, 10, 20, 30, 50)


GatesByScope = dict[Scope, dict[Check, GateResult]]


def gates_by_scope(candidate: ModelRun, gates: Mapping[Check, GateResult]) -> GatesByScope:
    """Groups the gates that gave a verdict. The scopes with a failure come first."""
    gated: GatesByScope = {}
    for check, gate in sorted(gates.items(), key=lambda entry: entry[1].outcome != "failed"):
        if gate.outcome not in ("error", "skipped"):
            gated.setdefault(check.scope_in(candidate.dataset), {})[check] = gate
    return gated


def trade_offs(
    runs: Comparison, gated: GatesByScope, passing: PassingScores
) -> tuple[tuple[TradeOff, ...], int]:
    """Gives a chart for each gated scope and for the whole set, and how many were left out."""
    scopes = _with_truths(runs.candidate, [*gated, Scope()])
    shown = (_trade_off(runs, s, gated.get(s, {}), passing) for s in scopes[:_MOST_CHARTS])
    return tuple(shown), len(scopes[_MOST_CHARTS:])


def size_profiles(
    candidate: ModelRun, baseline: ModelRun | None, gated: GatesByScope
) -> tuple[tuple[SizeProfile, ...], int]:
    """Gives a chart for the whole set and for each class, and how many were left out."""
    classes = range(len(candidate.dataset.classes))
    class_ids = [*(scope.class_id for scope in gated if scope.class_id is not None), *classes]
    scopes = _with_truths(candidate, map(Scope, class_ids))
    if len(scopes) > 1:
        scopes.insert(0, Scope())
    shown = (_size_profile(candidate, baseline, scope) for scope in scopes[:_MOST_CHARTS])
    return tuple(shown), len(scopes[_MOST_CHARTS:])


def _with_truths(run: ModelRun, scopes: Iterable[Scope]) -> list[Scope]:
    return [scope for scope in dict.fromkeys(scopes) if run.total(scope).truths]


def _class_name(run: ModelRun, scope: Scope) -> str:
    return ALL if scope.class_id is None else run.dataset.classes[scope.class_id]


def _trade_off(
    runs: Comparison, scope: Scope, gates: Mapping[Check, GateResult], passing: PassingScores
) -> TradeOff:
    candidate, baseline = runs.candidate, runs.baseline
    ranking = candidate.ranking(scope)
    truths, images = ranking.truths, ranking.images
    bounds = {check: _bound(check, gate, truths, images) for check, gate in gates.items()}
    failed = [check for check, gate in gates.items() if gate.outcome == "failed"]
    return TradeOff(
        class_name=_class_name(candidate, scope),
        size=scope.size or ALL,
        slice=scope.slice or ALL,
        video=ALL if scope.video is None else candidate.dataset.images.video_names[scope.video],
        failed=bool(failed),
        truths=truths,
        images=images,
        candidate=_curve(candidate, scope, ranking),
        baseline=_curve(baseline, scope, baseline.ranking(scope)) if baseline else None,
        bounds=tuple(filter(None, bounds.values()))[:_MOST_BOUNDS],
        other_failures=tuple(_label(check) for check in failed if not bounds[check])[:_MOST_BOUNDS],
        sweep=_sweep(runs, scope, list(gates), passing),
    )


def _sweep(
    runs: Comparison, scope: Scope, checks: Sequence[Check], passing: PassingScores
) -> Sweep | None:
    """Counts both models at round values of ``min_score``, with the same value for all classes."""
    run = runs.candidate
    if run.detections.score is None or not len(rows := run.unranked(scope).rows):
        return None
    own = run.detections.score[rows]
    stated = run.min_scores if scope.class_id is None else run.min_scores[[scope.class_id]]
    deployed = float(stated.min() if np.isfinite(stated).all() else own.min())
    lowest, highest = min(float(own.min()), deployed), float(own.max())
    if max(-lowest, highest) > _LARGEST_SCORE:
        return None
    digits = 2 - math.ceil(math.log10(max(highest - lowest, 0.2)))
    scores = np.union1d(np.linspace(lowest, highest, _MOST_SCORES).round(digits), [deployed])
    # A sweep cannot judge gates with these options, and a curve does not depend on the score.
    plain = (c for c in checks if not (c.gate.xfail or c.gate.confidence or c.gate.significance))
    checks = [check for check in plain if not check.key.metric.needs_all_scores]
    within = {}
    with suppress(DataError):  # Low scores let in more boxes than the gates had to compare.
        for check in checks[:_MOST_BOUNDS]:
            passes = np.bincount(passing.passing([check], scores), minlength=len(scores)) > 0
            within[_label(check)] = tuple(passes.tolist())
    return Sweep(
        scores=tuple(scores.tolist()),
        deployed=int(scores.searchsorted(deployed)),
        candidate=tuple(filter(None, _counts_at(run, scope, scores))),
        baseline=tuple(_counts_at(runs.baseline, scope, scores)) if runs.baseline else (),
        gates=within,
    )


def _label(check: Check) -> str:
    """Names a check within its scope, which the chart's title gives."""
    return " ".join(filter(None, (check.gate.name, check.gate.average, str(check.key))))


def _counts_at(run: ModelRun, scope: Scope, scores: Floats) -> list[tuple[int, int] | None]:
    if run.detections.score is None:
        return [None] * len(scores)
    ranking = run.unranked(scope)
    own, is_hit = run.detections.score[ranking.rows], ranking.is_hit
    false, hits = (reaching(own[kind], scores).astype(int) for kind in (~is_hit, is_hit))
    is_known = run.has_all_scores | (scores >= run.min_scores.min())
    counts = zip(false.tolist(), (ranking.truths - hits).tolist(), strict=True)
    return [pair if known else None for pair, known in zip(counts, is_known, strict=True)]


def _bound(check: Check, gate: GateResult, truths: int, images: int) -> Bound | None:
    """Places a limit on the chart. A limit on precision or on a mean lies on neither axis."""
    key = check.key
    if gate.limit is None or gate.average or key.is_on_good_side:
        return None
    worst = gate.limit
    if key.change:
        worst = (gate.baseline or 0) + (worst if key.stops_a_rise else -worst)
    miss_rate, fppi = key.metric.on_chart(worst, truths, images, check.gate.options)
    if miss_rate is None and fppi is None:
        return None
    if miss_rate is not None:
        miss_rate = min(max(miss_rate, 0), 1)
    return Bound(gate.key, gate.outcome, gate.remark, miss_rate, fppi)


def _curve(run: ModelRun, scope: Scope, ranking: Ranking) -> Curve:
    selection = run.select(scope)
    false_positives = len(selection.false_positives)
    return Curve(len(selection.misses), false_positives, _steps(run, ranking, false_positives))


def _steps(run: ModelRun, ranking: Ranking, deployed: int) -> tuple[tuple[int, int], ...]:
    if run.detections.score is None:
        return ()
    scores = run.detections.score[ranking.rows]
    if not len(scores):
        return ((0, ranking.truths),)
    # No threshold falls between tied scores.
    ends = np.flatnonzero(np.append(scores[1:] != scores[:-1], True))
    hits, false = np.cumsum(ranking.is_hit)[ends], np.cumsum(~ranking.is_hit)[ends]
    # Keep only some steps, evenly spaced on the chart's logarithmic scale of false positives.
    budgets = np.append(np.geomspace(1, false[-1] + 1, _MOST_STEPS).round() - 1, deployed)
    best = np.unique(np.searchsorted(false, budgets, side="right").clip(1) - 1)
    return tuple(zip(false[best].tolist(), (ranking.truths - hits[best]).tolist(), strict=True))


def _size_profile(candidate: ModelRun, baseline: ModelRun | None, scope: Scope) -> SizeProfile:
    sides = np.maximum(candidate.truths.width, candidate.truths.height)
    if candidate.dataset.in_pixels:
        sizes = candidate.rules.sizes.values()
        own = (size.max_width for size in sizes if size.max_width == size.max_height < np.inf)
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
    return SizeProfile(_class_name(candidate, scope), tuple(bands))
