"""Values, limits and the rules in force, in words."""

from __future__ import annotations

import math
from fractions import Fraction

from pytest_detgate.core.wording import counted, format_value, printable
from pytest_detgate.gates.checks import Check
from pytest_detgate.metrics.measuring import Measured, Meter, Value
from pytest_detgate.spec.scopes import CriteriaKeys, Size


def _against_limit(check: Check, value: Value, limit: Fraction, holds: bool) -> tuple[str, str]:
    """The value, with enough digits to tell it from the limit, and how it stands to it."""
    unit = check.key.metric.unit
    shown = format_value(float(value), unit, unlike=float(limit))
    limit_text = f"{float(limit) * 100:.10g}%" if unit == "rate" else f"{float(limit):,.10g}"
    if check.key.change and unit == "rate":
        shown = shown.replace("%", " points")
        limit_text = limit_text.replace("%", " point" if limit_text == "1%" else " points")
    if check.limit.is_share:
        limit_text = f"{float(check.limit.value) * 100:.10g}% of the baseline's ({limit_text})"
    side = "within" if holds else "over" if check.key.side == "max" else "under"
    return shown, f"{side} the limit of {limit_text}"


def label(check: Check) -> str:
    metric, gate = check.key.metric, check.gate
    if metric.name == "miss_rate_at_fppi":
        return f"miss rate at {gate.fppi:g} FPPI"
    return f"mean {metric.label}" if gate.average else metric.label


def absolute_verdict(check: Check, measured: Measured, value: Value, holds: bool) -> str:
    metric = check.key.metric
    shown, standing = _against_limit(check, value, check.limit.value, holds)
    if metric.unit == "count":
        return f"{label(check)}: {shown} is {standing}"
    if measured.mean_of:
        shown += f" (over {counted(measured.mean_of, str(check.gate.average)[:-1])})"
    elif measured.parts and (metric.is_proportion or metric.unit == "number"):
        part, whole = measured.parts
        among = f"of {whole:,}" if metric.is_proportion else f"in {counted(whole, 'image')}"
        shown += f" ({part:,} {among})"
        bound = check.limit.value * whole
        is_max = check.key.side == "max"
        budget = f"{math.floor(bound):,} allowed" if is_max else f"{math.ceil(bound):,} needed"
        standing += "" if check.gate.confidence else f" ({budget})"
    return f"{label(check)} {shown} is {standing}"


def change_verdict(check: Check, old: Value, new: Value, limit: Fraction, holds: bool) -> str:
    unit = check.key.metric.unit
    size, standing = _against_limit(check, max(new - old, old - new), limit, holds)
    before = format_value(float(old), unit, unlike=float(new))
    after = format_value(float(new), unit, unlike=float(old))
    if new == old:
        return f"{label(check)} stayed at {after}"
    moved = "rose" if new > old else "fell"
    return f"{label(check)} {moved} by {size} ({before} to {after}), {standing}"


def scope_text(check: Check, size: bool = True) -> str:
    """Such as: class 'UAV', size 'small'."""
    names = {"class": check.class_name, "size": check.size if size else None, "slice": check.slice}
    named = [f"{kind} {name!r}" for kind, name in names.items() if name is not None]
    return ", ".join(named) or "the validation set"


def rules_text(meter: Meter, check: Check | None = None, class_id: int | None = None) -> str:
    """The rules in force for a check, or for the whole spec."""
    spec = meter.outcomes.spec
    size = check.size if check else None
    is_curve = check is not None and check.key.metric.is_curve
    rules = ["every score" if is_curve else score_text(meter, class_id)]
    if check and check.gate.iou:
        thresholds = check.gate.iou
        several = f"{thresholds[0]:g} to {thresholds[-1]:g} in {len(thresholds)} steps"
        rules.append(f"IoU >= {several if len(thresholds) > 1 else thresholds[0]}")
    else:
        rules.append(_criteria_text(spec.match.sizes.get(size or "", spec.match)))
        rules += [
            f"{printable(name)} truths: {_criteria_text(criteria)}"
            for name, criteria in spec.match.sizes.items()
            if size is None
        ]
    if spec.match.protocol != "size-split":
        rules.append(f"{spec.match.protocol} protocol")
    if check and check.key.metric.name == "ap":
        rules.append(f"{meter.interpolation(check.gate)} interpolation")
    sizes = [size] if size else [] if check else list(spec.sizes)[:-1]
    rules += [f"{printable(name)}: {_size_text(spec.sizes, name)}" for name in sizes]
    if check and check.slice:
        images = counted(meter.image_count(check.slice), "image")
        rules.append(f"{printable(check.slice)}: {images}")
    return ", ".join(rules)


def score_text(meter: Meter, class_id: int | None) -> str:
    scores = meter.outcomes.min_scores
    if meter.outcomes.detections.score is None or not len(scores):
        return "no scores"
    low, high = (scores.min(), scores.max()) if class_id is None else (scores[class_id],) * 2
    if low != high:
        return f"score >= {score_digits(low)} to {score_digits(high)} by class"
    return f"score >= {score_digits(low)}" if math.isfinite(low) else "every score"


def score_digits(score: float) -> str:
    return f"{score:.2f}" if round(float(score), 2) == score else f"{score:.12g}"


def _criteria_text(criteria: CriteriaKeys) -> str:
    wordings = {
        "IoU >= {:g}": criteria.iou,
        "centre within {:g} px": criteria.center_distance,
        "NWD >= {:g}": criteria.nwd,
    }
    stated = [text.format(bound) for text, bound in wordings.items() if bound is not None]
    return " or ".join(stated) or "IoU >= 0.5"


def _size_text(sizes: dict[str, Size], name: str) -> str:
    size = sizes[name]
    wordings = {
        "longer side <= {:g} px": size.max_side,
        "area <= {:g} px": size.max_area,
        "width <= {:g} px": size.max_width,
        "height <= {:g} px": size.max_height,
    }
    bounds = [text.format(bound) for text, bound in wordings.items() if bound]
    position = list(sizes).index(name)
    above = [f"above {printable(list(sizes)[position - 1])}"] if position else []
    return " and ".join(above + bounds) or "every box"
