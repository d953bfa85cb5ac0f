"""Decides whether each check holds. The verdicts depend on nothing but the checks and the runs."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from fractions import Fraction
from typing import Any, Literal

import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.boxes import Floats
from pytest_detgate.core.progress import progress_bar
from pytest_detgate.core.wording import counted, format_value, score_text
from pytest_detgate.gates import wording
from pytest_detgate.gates.checks import Check, Verdict
from pytest_detgate.metrics.comparison import Comparison
from pytest_detgate.metrics.metric import NotMeasurable, Value
from pytest_detgate.model_run import ModelRun, Scope
from pytest_detgate.sanity import Objection
from pytest_detgate.spec.section import EACH

Verdicts = dict[Check, Verdict]

# Only curves are floats. A perfect model's log-average miss rate is 1e-10 by definition.
_FLOAT_TOLERANCE = 1e-9
_MANY_TRUTHS = 10


def judge_all(
    checks: Sequence[Check], runs: Comparison, selected: Collection[str] = ()
) -> Verdicts:
    """Judges each check by itself, and then applies the two rules that span several checks.

    ``selected`` holds the ids of the checks that pytest will run, or is empty for all.
    """
    alone = {}
    with progress_bar(runs.terminal, "Judging", len(checks), "test") as progress:
        for check in checks:
            alone[check] = judge(check, runs)
            progress.update()
    measured = {check.family for check, verdict in alone.items() if verdict.status != "empty"}
    limited = scopes_with_a_limit_on_misses(alone, runs, selected)
    verdicts = dict(alone)
    for check, verdict in alone.items():
        if verdict.status == "empty" and check.family not in measured:
            others = " No other scope of this `each` has any." if EACH in check.written else ""
            remedy = "Correct the gate, or add such images to the set."
            verdicts[check] = check.error(f"{verdict.message}.{others} {remedy}")
        elif verdict.status == "held":
            error = _error_without_detections(check, runs, limited) or _error_at_cap(check, runs)
            verdicts[check] = error or verdict
    return verdicts


def withhold_passes(
    verdicts: Verdicts, runs: Comparison, objections: Sequence[Objection]
) -> Verdicts:
    """Turns each pass or ``xfail`` breach that a sanity check objects to into an error."""
    withheld = dict(verdicts)
    for check, verdict in verdicts.items():
        if objections and verdict.status in ("held", "breached"):
            evidence = check.input_in(runs.dataset)
            messages = [
                objection.message for objection in objections if objection.bears_on(evidence)
            ]
            if messages and (verdict.status == "held" or check.gate.xfail):
                withheld[check] = Verdict("error", "\n\n".join(messages))
            elif messages:
                withheld[check] = replace(verdict, objections=tuple(messages))
    return withheld


def judge(check: Check, runs: Comparison) -> Verdict:
    """Judges one check on the runs."""
    if verdict := _why_not_usable(check, runs) or _why_not_measurable(check, runs):
        return verdict
    metric, scope = check.key.metric, check.scope_in(runs.dataset)
    options = check.options_in(runs)
    for cell in cells_that_need_a_value(check, runs):
        if runs.measure(metric, cell.scope_in(runs.dataset), options).value is None:
            return judge(cell, runs)
    measured = runs.measure(metric, scope, options)
    new, old = measured.value, baseline_value(check, runs)
    holds = meets_limit(check, runs, new)
    if holds is None:
        no_image, no_box = "no image without a truth", "no truths and no detections"
        return _nothing_to_measure(check, no_image if metric.is_over_images else no_box)
    status: Literal["held", "breached"] = "held" if holds else "breached"
    if new is None or (check.key.change and old is None):
        has_truths = runs.candidate.total(scope).truths > 0
        message = wording.undefined_verdict(check, has_truths, new is not None, holds)
        return Verdict(status, message, None, check.limit.value, new, old)
    value, limit = _value_and_limit(check, new, old)
    if check.key.change and old is not None:
        message = wording.change_verdict(check, options, old, new, limit, holds)
        verdict = Verdict(status, message, value, limit, new, old)
        return _with_statistics(check, runs, verdict)
    verdict = Verdict(status, wording.absolute_verdict(check, measured, holds), value, limit, new)
    verdict = _with_statistics(check, runs, verdict)
    if old is None:
        return verdict
    message = f"{verdict.message}; baseline {format_value(float(old), metric.unit)}"
    return replace(verdict, message=message, baseline=old)


def _with_statistics(check: Check, runs: Comparison, verdict: Verdict) -> Verdict:
    """Applies `significance` to a limit on a change, and `confidence` to any other limit."""
    if not (level := check.gate.significance if check.key.change else check.gate.confidence):
        return verdict
    from pytest_detgate.gates.statistics import with_confidence, with_significance

    return (with_significance if check.key.change else with_confidence)(check, runs, verdict, level)


def meets_limit(check: Check, runs: Comparison, new: Value | Floats | None) -> Any:
    """Says whether the check's limit holds if the candidate's metric has this value.

    ``new`` is None where the metric is undefined, and the answer is None if there is then nothing
    to measure. An array of values gives an array of answers.
    """
    key, old = check.key, baseline_value(check, runs)
    if new is not None and not (key.change and old is None):
        value, limit = _value_and_limit(check, new, old)
        if isinstance(value, Fraction):
            return value <= limit if key.bound == "max" else value >= limit
        excess = value - float(limit)
        return (excess if key.bound == "max" else -excess) <= _FLOAT_TOLERANCE
    # A model has no detections. Its precision is then the worst possible if the scope has truths,
    # and the best possible if it has none.
    if key.metric.is_over_images:
        return None
    if runs.candidate.total(check.scope_in(runs.dataset)).truths:
        return bool(key.change) and old is None
    if new is None:
        return True if key.change and old is not None else None
    return False


def turning_point(check: Check, runs: Comparison) -> float:
    """Gives the value of the metric at which the limit changes between met and breached."""
    old = baseline_value(check, runs) if check.key.change else None
    limit, stops_a_rise = _value_and_limit(check, 0.0, old)[1], check.key.stops_a_rise
    edge = limit if old is None else old + (limit if stops_a_rise else -limit)
    return float(edge) + _FLOAT_TOLERANCE * (0.5 if stops_a_rise else -2)


def cells_that_need_a_value(check: Check, runs: Comparison) -> list[Check]:
    """Gives the cells of a mean that need a rate. If one has none, the whole mean fails."""
    cells = check.cells_in(runs.candidate)
    return [cell for cell in cells if len(cells) > 1 and meets_limit(cell, runs, None) is False]


def _value_and_limit(check: Check, new: Any, old: Value | None) -> tuple[Any, Fraction]:
    """Gives the two numbers to compare, which for a limit on a change are both changes."""
    if not check.key.change or old is None:
        return new, check.limit.value
    rise = new - (old if isinstance(new, Fraction) else float(old))
    limit = check.limit.value * (Fraction(old) if check.limit.is_share else 1)
    return rise if check.key.change == "increase" else -rise + 0, limit


def baseline_value(check: Check, runs: Comparison) -> Value | None:
    """Measures the check's metric on the baseline, if there is one that it can be measured on."""
    baseline, metric = runs.baseline, check.key.metric
    if baseline is None or metric.needs_baseline:
        return None
    if metric.needs_all_scores and (
        not baseline.has_all_scores or baseline.detections.score is None
    ):
        return None
    scope = check.scope_in(runs.dataset)
    return runs.baseline_alone.measure(metric, scope, check.options_in(runs)).value


def _nothing_to_measure(check: Check, lack: str) -> Verdict:
    where = wording.scope_text(check)
    return Verdict("empty", f"`{check.key}` has nothing to measure: {where} has {lack}")


def _why_not_measurable(check: Check, runs: Comparison) -> Verdict | None:
    scope = check.scope_in(runs.dataset)
    if not runs.candidate.total(scope).images:
        return _nothing_to_measure(check, "no frames")
    try:
        lack = check.key.metric.lack(runs, scope, check.options)
    except NotMeasurable as error:
        return Verdict("error", str(error))
    return _nothing_to_measure(check, lack) if lack else None


def _why_not_usable(check: Check, runs: Comparison) -> Verdict | None:
    if unknown := check.unknown_name_in(runs.dataset):
        return Verdict("error", unknown)
    if not runs.candidate.total(Scope(slice=check.slice)).images:
        return check.error(f"the slice {check.slice!r} has no images. Correct or remove it.")
    error = _fault_of(check, runs.candidate, "candidate")
    if error or not check.key.needs_baseline:
        return error
    if runs.baseline is None:
        return Verdict("error", runs.why_no_baseline)
    return _fault_of(check, runs.baseline, "baseline")


def _fault_of(
    check: Check, run: ModelRun, role: Literal["candidate", "baseline"]
) -> Verdict | None:
    who, boxes = "the baseline" if role == "baseline" else "the model", run.detections
    if run.has_no_detections:
        unfound = f"the set has {counted(run.unwaived.total(Scope()).truths, 'truth')}"
        message = f"{who} has no detections, and {unfound}. Check its export, or its settings."
        if boxes.score is not None and len(boxes):
            message = (
                f"{who} has no detection at or above min_score, and {unfound}. Its best score is "
                f"{score_text(boxes.score.max())}. Check `min_score` and the scale of the scores."
            )
        return Verdict(
            "error", f"{run.output.origin.description}: {message}", without_detections=role
        )
    if check.key.metric.needs_all_scores and boxes.score is None and len(boxes):
        remedy = "Export them (Ultralytics: save_conf=True), or gate counts and rates."
        return check.error(f"`{check.key}` needs scores, and {who} gives none. {remedy}")
    if check.key.metric.needs_all_scores and not run.has_all_scores:
        return check.error(
            f"`{check.key}` needs the baseline's low scores, but the stored baseline has none "
            "below its min_score. Run `pytest --detgate-update` with the released model.",
        )
    return None


def _error_at_cap(check: Check, runs: Comparison) -> Verdict | None:
    """Gives an error if COCO's default `max_detections` dropped detections from the counts."""
    rules, scope = runs.candidate.rules, check.scope_in(runs.dataset)
    if rules.protocol != "coco" or rules.states_max_detections or check.key.metric.needs_all_scores:
        return None
    for run in runs.both if check.key.needs_baseline else [runs.candidate]:
        if not run.past_the_cap.any():
            continue
        dropped = run.detections[run.past_the_cap]
        is_in_scope = run.images_in(scope)[dropped.image]
        if (is_in_scope & (scope.class_id is None or dropped.class_id == scope.class_id)).any():
            return Verdict(
                "error",
                f"{rules.place}: the coco protocol counts only the best {rules.max_detections} "
                f"detections of each image and class. That drops {len(dropped):,} in `{run.name}` "
                "at or above `min_score`, so the counts are too low. Set `max_detections` under "
                f"`match`: a higher number to count them, or {rules.max_detections} to drop them.",
            )
    return None


# A model that detects nothing has no false positives. A limit on those passes for such a model only
# if another check limits its misses.


def scopes_with_a_limit_on_misses(
    verdicts: Mapping[Check, Verdict], runs: Comparison, selected: Collection[str]
) -> set[Scope]:
    """Finds each class, slice and video in which some check limits the misses at ``min_score``."""
    limited = set()
    for check, verdict in verdicts.items():
        metric, will_run = check.key.metric, not selected or check.id in selected
        counts = verdict.status == "held" or (verdict.status == "breached" and will_run)
        # A curve counts the detections below min_score too.
        sees_misses = metric.about_misses and not metric.needs_all_scores
        if counts and sees_misses and not (check.gate.xfail or check.key.is_on_good_side):
            scope = check.scope_in(runs.dataset)
            classes = runs.candidate.classes_with_truths(scope)
            if classes:
                limited.add(replace(scope, size=None))
            # A pooled limit counts for one class only if no other class can hide its misses.
            if len(classes) == 1:
                limited.add(replace(scope, class_id=classes[0], size=None))
    return limited


def _is_limited(scope: Scope, limited: Collection[Scope]) -> bool:
    """A limit over all videos counts for each, because a model may really miss a whole video."""
    return scope in limited or replace(scope, video=None) in limited


def weakest_needed(
    check: Check, runs: Comparison, limited: Collection[Scope], per_class: Floats
) -> float:
    """Gives the lowest of ``per_class`` among the classes that the model must detect to pass.

    It is infinite if there is no such class. For a pooled limit, the model must detect some class,
    and also each class that has many truths and no limit on its misses.
    """
    run, scope = runs.candidate, replace(check.scope_in(runs.dataset), size=None)
    if not check.key.is_helped_by_detecting_less or _is_limited(scope, limited):
        return math.inf
    cells = (replace(scope, class_id=class_id) for class_id in run.classes_with_truths(scope))
    unlimited = [cell for cell in cells if not _is_limited(cell, limited)]
    needed = [
        per_class[cell.class_id or 0]
        for cell in unlimited
        if cell == scope or run.total(cell).truths >= _MANY_TRUTHS
    ]
    return float(min([per_class.max(), *needed])) if unlimited else math.inf


def _error_without_detections(
    check: Check, runs: Comparison, limited: Collection[Scope]
) -> Verdict | None:
    run, scope = runs.candidate, replace(check.scope_in(runs.dataset), size=None)
    if not check.key.is_helped_by_detecting_less:
        return None
    detects = run.per_class(scope).detections > 0
    if not detects.all():  # Some detections count as neither hits nor false positives.
        best = run.best_scores(scope.slice, scope.video)
        detects = np.isfinite(best) & (best >= run.min_scores)
    if weakest_needed(check, runs, limited, detects.astype(float)):
        return None
    if scope.class_id is None and detects.any():
        truths = run.per_class(scope).truths * ~detects
        cells = (replace(scope, class_id=int(index)) for index in np.argsort(-truths))
        scope = next(cell for cell in cells if not _is_limited(cell, limited))
        check = replace(check, class_name=runs.dataset.classes[scope.class_id or 0])
    error = check.error(
        f"the model detects nothing for {wording.scope_text(check, size=False)}, which has "
        f"{counted(run.total(scope).truths, 'truth')}, so `{check.key}` would pass for the wrong "
        "reason. Check the export. If it is right, add a limit on misses for this class and slice, "
        "such as `max_miss_rate`. That limit must be selected, and must not have `xfail`.",
    )
    return replace(error, without_detections="candidate")
