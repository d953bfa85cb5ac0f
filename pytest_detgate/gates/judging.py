"""Whether each check holds."""

from __future__ import annotations

from fractions import Fraction

from msgspec.structs import replace

from pytest_detgate.core.wording import format_value
from pytest_detgate.gates import statistics, wording
from pytest_detgate.gates.checks import Check
from pytest_detgate.gates.comparison import Comparison
from pytest_detgate.gates.guards import Guards, error
from pytest_detgate.gates.verdict import Verdict
from pytest_detgate.metrics.measuring import Measured, Value
from pytest_detgate.spec.section import EACH

# Curve values are floats; a perfect model's log-average miss rate is 1e-10 by definition.
_CURVE_TOLERANCE = 1e-9


def judge(guards: Guards) -> dict[Check, Verdict]:
    comparison, verdicts = guards.comparison, {}
    # Limits on misses go first, since they decide whether silence can pass the others.
    for check in sorted(comparison.checks, key=lambda check: not check.key.metric.about_misses):
        verdicts[check] = guards.objection(check) or _judge(comparison, check)
        if check.key.metric.about_misses:
            guards.trust(check, verdicts[check])
    measured = {check.family for check, found in verdicts.items() if found.status != "empty"}
    for check, verdict in verdicts.items():
        if verdict.status == "empty" and check.family not in measured:
            others = " Nor has any other that `each` makes here." if EACH in check.written else ""
            remedy = "Correct the scope, or add such images to the set."
            verdicts[check] = error(check, f"{verdict.message}.{others} {remedy}")
    return verdicts


def _judge(comparison: Comparison, check: Check) -> Verdict:
    scope, metric = comparison.scope(check), check.key.metric
    has_truths = comparison.candidate.meter.total(scope).truths > 0
    if metric.needs_truths and not has_truths:
        return _nothing_to_measure(check, "no truths")
    if metric.is_new:
        assert comparison.changes
        count = Fraction(len(getattr(comparison.changes, metric.name)(scope)))
        return _absolute(check, Measured(count), count)
    measured = comparison.candidate.meter.measure(metric, scope, check.gate)
    old = _baseline_value(comparison, check)
    if measured.value is None or (check.key.change and old is None):
        return _undefined(check, has_truths, old, measured.value)
    if check.key.change and old is not None:
        return _change(comparison, check, old, measured.value)
    verdict = _absolute(check, measured, measured.value)
    if check.gate.confidence and metric.is_proportion:
        verdict = statistics.with_confidence(comparison, check, verdict)
    if old is None:
        return verdict
    message = f"{verdict.message}; baseline {format_value(float(old), metric.unit)}"
    return replace(verdict, message=message, baseline=old)


def _undefined(check: Check, has_truths: bool, old: Value | None, new: Value | None) -> Verdict:
    """With no detections, precision is as bad as can be if there are truths, and else as good."""
    if check.key.metric.is_over_images:
        return _nothing_to_measure(check, "no image without a truth")
    if new is None and not has_truths and (old is None or not check.key.change):
        return _nothing_to_measure(check, "no truths and no detections")
    holds = bool(check.key.change) and (old if has_truths else new) is None
    who = "" if new is None else " by the baseline"
    where = f"{wording.scope_text(check)} has {'truths' if has_truths else 'no truths'}"
    message = f"{check.key.metric.label} is undefined: {where} and no detections{who}"
    if check.key.change:
        message += ", so it is no worse" if holds else ", so it is worse"
    return Verdict("held" if holds else "breached", message, None, check.limit.value, new, old)


def _nothing_to_measure(check: Check, lack: str) -> Verdict:
    where = wording.scope_text(check)
    return Verdict("empty", f"`{check.key}` has nothing to measure: {where} has {lack}")


def _baseline_value(comparison: Comparison, check: Check) -> Value | None:
    baseline, metric = comparison.baseline, check.key.metric
    if baseline is None:
        return None
    if metric.is_curve and (not baseline.has_all_scores or baseline.detections.boxes.score is None):
        return None
    return baseline.meter.measure(metric, comparison.scope(check), check.gate).value


def _holds(check: Check, value: Value, limit: Fraction) -> bool:
    slack = _CURVE_TOLERANCE if check.key.metric.is_curve else 0
    return value - limit <= slack if check.key.side == "max" else limit - value <= slack


def _absolute(check: Check, measured: Measured, value: Value) -> Verdict:
    holds = _holds(check, value, check.limit.value)
    message = wording.absolute_verdict(check, measured, value, holds)
    return Verdict("held" if holds else "breached", message, value, check.limit.value, value)


def _change(comparison: Comparison, check: Check, old: Value, new: Value) -> Verdict:
    value = new - old if check.key.change == "increase" else old - new
    limit = check.limit.value * (Fraction(old) if check.limit.is_share else 1)
    holds = _holds(check, value, limit)
    message = wording.change_verdict(check, old, new, limit, holds)
    verdict = Verdict("held" if holds else "breached", message, value, limit, new, old)
    if check.gate.significance:
        return statistics.with_significance(comparison, check, verdict)
    return verdict
