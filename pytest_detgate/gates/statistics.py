"""`confidence` and `significance`: verdicts that allow for the size of the validation set."""

from __future__ import annotations

import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.boxes import Ints, Mask
from pytest_detgate.core.wording import counted, format_value
from pytest_detgate.gates.checks import Check
from pytest_detgate.gates.comparison import Comparison
from pytest_detgate.gates.guards import error
from pytest_detgate.gates.verdict import Verdict
from pytest_detgate.gates.wording import scope_text
from pytest_detgate.metrics import bounds
from pytest_detgate.metrics import permutation_test as significance
from pytest_detgate.metrics.definitions import Counts, Metric
from pytest_detgate.metrics.permutation_test import rise_under_swaps


def with_confidence(comparison: Comparison, check: Check, verdict: Verdict) -> Verdict:
    if verdict.status == "breached":
        return verdict
    assert check.gate.confidence
    level, limit, upper = check.gate.confidence, float(check.limit.value), check.key.side == "max"
    by_image = comparison.candidate.meter.by_image(comparison.scope(check))
    successes, trials = (
        np.bincount(comparison.unit_of, weights=part).astype(np.int64)
        for part in check.key.metric.parts_of(by_image)
    )
    by_sequence = comparison.sequences is not None
    successes, trials = successes[trials > 0], trials[trials > 0]
    bound = bounds.bound(successes, trials, level, upper, by_sequence)
    shown = f"its {level * 100:g}% {'upper' if upper else 'lower'} bound"
    shown += f", {format_value(bound, 'rate', unlike=limit)},"
    if bound <= limit if upper else bound >= limit:
        return replace(verdict, message=f"{verdict.message}, and {shown} is too")
    advice = _data_needed(check, successes, trials, by_sequence)
    message = f"{verdict.message}, but {shown} is not"
    return replace(verdict, status="breached", message=message, advice=(advice,))


def _data_needed(check: Check, successes: Ints, trials: Ints, by_sequence: bool) -> str:
    assert check.gate.confidence
    limit = check.limit.value
    if check.key.side == "min":  # A least share of successes is a greatest share of failures.
        successes, limit = trials - successes, 1 - limit
    goal = float(limit), check.gate.confidence
    things = "images" if check.key.metric.is_over_images else "objects"
    needed = bounds.trials_needed(int(successes.sum()), int(trials.sum()), *goal)
    if needed is None:
        return f"At this rate, no number of {things} would prove the limit."
    if by_sequence and (sequences := bounds.sequences_needed(successes, trials, *goal)):
        needed = max(needed, round(sequences * trials.mean()))
        return (
            f"At this rate the proof needs about {sequences:,} sequences like these "
            f"({needed:,} {things}), and there are {len(trials):,}."
        )
    return f"At this rate the proof needs {needed:,} {things}, and there are {trials.sum():,}."


def with_significance(comparison: Comparison, check: Check, verdict: Verdict) -> Verdict:
    assert check.gate.significance
    assert comparison.baseline
    level, metric, scope = check.gate.significance, check.key.metric, comparison.scope(check)
    new, old = comparison.candidate.meter, comparison.baseline.meter
    before = old.by_image(scope)
    at_risk, units = (
        len(np.unique(comparison.unit_of[images]))
        for images in (_can_get_worse(metric, before), before.images)
    )
    unit = "image" if comparison.sequences is None else "sequence"
    if at_risk < (needed := significance.units_needed(level)):
        return error(
            check,
            f"{scope_text(check)} can get worse than the baseline on {counted(at_risk, unit)}, and "
            f"`significance: {level:g}` takes {needed}, so `{check.key}` could never fail. "
            "Add data, or remove `significance`.",
        )
    # Detecting nothing at all of a class or slice is a broken export, not chance.
    if verdict.status == "held" or not new.total(replace(scope, size=None)).detections:
        return verdict
    rise, differing = rise_under_swaps(new, old, metric, scope, check.gate, comparison.unit_of)
    sign = 1 if check.key.change == "increase" else -1
    p_value = significance.p_value(lambda swaps: sign * rise(swaps), differing, level)
    test = f"p = {p_value:.3g} over {counted(units, unit)}"
    if p_value <= level:
        return replace(verdict, message=f"{verdict.message} ({test})")
    return replace(verdict, status="held", remark=f"not significant at {level:g}: {test}")


def _can_get_worse(metric: Metric, baseline: Counts) -> Mask:
    """Per image. Only a hit can be lost, and only a quiet, empty image can gain a false alarm."""
    if metric.is_over_images:
        return np.asarray(baseline.empty_images & ~baseline.alarmed_images)
    is_only_misses = metric.about_misses and not metric.about_false_positives
    return np.asarray(baseline.hits > 0 if is_only_misses else baseline.images)


def interval_advice(comparison: Comparison, check: Check) -> str | None:
    metric = check.key.metric
    if not metric.is_proportion or check.gate.average:
        return None
    successes, trials = comparison.candidate.meter.parts(metric, comparison.scope(check))
    if not trials:
        return None
    low, high = (format_value(end, "rate") for end in bounds.interval(successes, trials))
    proviso = "" if comparison.sequences is None else ", were frames independent"
    return f"95% interval of this rate: {low} to {high}{proviso}."
