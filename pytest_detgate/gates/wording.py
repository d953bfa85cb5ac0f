"""Writes a verdict as one line, which says whether the value is within, over or under its limit."""

from __future__ import annotations

import math
from fractions import Fraction

from pytest_detgate.core.wording import counted, format_value
from pytest_detgate.gates.checks import Check
from pytest_detgate.metrics.metric import Measurement, Options, Value


def absolute_verdict(check: Check, measured: Measurement, holds: bool) -> str:
    metric, value = check.key.metric, measured.value or 0
    label = metric.label_for(check.options)
    shown, standing = _against_limit(check, value, check.limit.value, holds)
    if metric.unit == "count":
        return f"{label}: {shown} is {standing}"
    if measured.basis:
        shown += f" ({measured.basis})"
    elif measured.mean_of:
        shown += f" (over {counted(measured.mean_of, str(check.gate.average)[:-1])})"
    elif measured.parts and (metric.is_proportion or metric.unit == "number"):
        part, whole = measured.parts
        among = f"of {whole:,}" if metric.is_proportion else f"in {counted(whole, 'image')}"
        shown += f" ({part:,} {among})"
        bound = check.limit.value * whole
        is_max = check.key.bound == "max"
        budget = f"{math.floor(bound):,} allowed" if is_max else f"{math.ceil(bound):,} needed"
        standing += "" if check.gate.confidence else f" ({budget})"
    return f"{label} {shown} is {standing}"


def change_verdict(
    check: Check, options: Options, old: Value, new: Value, limit: Fraction, holds: bool
) -> str:
    unit, label = check.key.metric.unit, check.key.metric.label_for(options)
    size, standing = _against_limit(check, max(new - old, old - new), limit, holds)
    before = format_value(float(old), unit, unlike=float(new))
    after = format_value(float(new), unit, unlike=float(old))
    if new == old:
        return f"{label} stayed at {after}"
    if math.isinf(new):
        return f"{label} rose from {before} to {after}, {standing}"
    moved = "rose" if new > old else "fell"
    return f"{label} {moved} by {size} ({before} to {after}), {standing}"


def undefined_verdict(check: Check, has_truths: bool, by_baseline: bool, holds: bool) -> str:
    where = f"{scope_text(check)} has {'truths' if has_truths else 'no truths'}"
    message = f"{check.key.metric.label} is undefined: {where} and no detections"
    message += " by the baseline" if by_baseline else ""
    if check.key.change:
        message += ", so the candidate is no worse" if holds else ", so the candidate is worse"
    return message


def scope_text(check: Check, size: bool = True) -> str:
    """Names a check's scope, as in: class 'UAV', size 'small'."""
    names = {"class": check.class_name, "size": check.size if size else None, "slice": check.slice}
    names["video"] = check.video
    named = [f"{kind} {name!r}" for kind, name in names.items() if name is not None]
    return ", ".join(named) or "the validation set"


def _against_limit(check: Check, value: Value, limit: Fraction, holds: bool) -> tuple[str, str]:
    """Prints the value with enough digits to differ from the limit, and compares the two."""
    unit = check.key.metric.unit
    shown = format_value(float(value), unit, unlike=float(limit))
    limit_text = f"{float(limit) * 100:.10g}%" if unit == "rate" else f"{float(limit):,.10g}"
    limit_text += " s" if unit == "time" else ""
    if check.key.change and unit == "rate":
        shown = shown.replace("%", " points")
        limit_text = limit_text.replace("%", " point" if limit_text == "1%" else " points")
    if check.limit.is_share:
        limit_text = f"{float(check.limit.value) * 100:.10g}% of the baseline's ({limit_text})"
    standing = "within" if holds else "over" if check.key.bound == "max" else "under"
    return shown, f"{standing} the limit of {limit_text}"
