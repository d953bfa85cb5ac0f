"""The keys `confidence` and `significance`: verdicts that allow for the size of the set."""

from __future__ import annotations

import math

import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.boxes import Floats, Ints, Mask
from pytest_detgate.core.ordering import places_in_runs, run_starts
from pytest_detgate.core.wording import counted, format_value, length_text
from pytest_detgate.gates.checks import Check, Verdict
from pytest_detgate.gates.wording import scope_text
from pytest_detgate.metrics import bounds, permutation_test
from pytest_detgate.metrics.comparison import Comparison
from pytest_detgate.metrics.metric import Metric
from pytest_detgate.model_run import Counts, Scope
from pytest_detgate.spec.section import EACH

_MANY_HITS = 10
_VIDEOS_NAMED = 5


def with_confidence(check: Check, runs: Comparison, verdict: Verdict, level: float) -> Verdict:
    """Lets a rate pass only if its one-sided confidence bound is within the limit too."""
    metric = check.key.metric
    if verdict.status == "breached" or not metric.has_bounds:
        return verdict
    limit, upper = float(check.limit.value), check.key.bound == "max"
    parts, by_video = _parts(check, runs), runs.dataset.images.video is not None
    bound = _bound(check, runs, parts, level, upper)
    shown = f"its {level * 100:g}% {'upper' if upper else 'lower'} bound"
    shown += f", {format_value(bound, metric.unit, unlike=limit)}"
    if bound <= limit if upper else bound >= limit:
        return replace(verdict, message=f"{verdict.message}, and so is {shown}")
    if metric.is_per_hour:
        advice = (_hours_needed(parts, _bursts(check, runs), limit, level),) if upper else ()
    else:
        successes, trials = parts.astype(np.int64)
        advice = (_trials_needed(check, successes, trials, by_video),)
    message = f"{verdict.message}, but {shown}, is not"
    return replace(verdict, status="breached", message=message, advice=advice)


def _parts(check: Check, runs: Comparison) -> Floats:
    """Gives the numerators and denominators of the images or videos that are in the scope."""
    parts = check.key.metric.parts_per_unit(runs, check.scope_in(runs.dataset), check.options)
    return parts[:, parts[1] > 0]


def _bursts(check: Check, runs: Comparison) -> Floats:
    scope = check.scope_in(runs.dataset)
    return runs.footage.alarms(runs.candidate, scope, check.options.video).bursts


def _bound(check: Check, runs: Comparison, parts: Floats, level: float, upper: bool) -> float:
    if check.key.metric.is_per_hour:
        return bounds.hourly_bound(parts[0], parts[1], level, upper, _bursts(check, runs))
    successes, trials = parts.astype(np.int64)
    return bounds.bound(successes, trials, level, upper, runs.dataset.images.video is not None)


def _hours_needed(parts: Floats, bursts: Floats, limit: float, level: float) -> str:
    needed, present = bounds.hours_needed(parts[0], parts[1], limit, level, bursts), parts[1].sum()
    if needed is None:
        return "The rate is too close to the limit: no length of video would prove it."
    return (
        f"To prove the limit at this rate, the set needs {length_text(needed)} of video like this. "
        f"It has {length_text(present)}."
    )


def _trials_needed(check: Check, successes: Ints, trials: Ints, by_video: bool) -> str:
    assert check.gate.confidence
    limit, metric = check.limit.value, check.key.metric
    if check.key.bound == "min":  # A minimum on successes is a maximum on failures.
        successes, limit = trials - successes, 1 - limit
    goal = float(limit), check.gate.confidence
    things = "images" if metric.is_over_images else "targets" if metric.needs_video else "objects"
    needed = bounds.trials_needed(int(successes.sum()), int(trials.sum()), *goal)
    if needed is None:
        return f"The rate is too close to the limit: no number of {things} would prove it."
    if by_video and (sequences := bounds.videos_needed(successes, trials, *goal)):
        needed = max(needed, round(sequences * trials.mean()))
        return (
            f"To prove the limit at this rate, the set needs about {sequences:,} videos like these "
            f"({needed:,} {things}). It has {len(trials):,}."
        )
    return (
        f"To prove the limit at this rate, the set needs {needed:,} {things}. "
        f"It has {trials.sum():,}."
    )


def with_significance(check: Check, runs: Comparison, verdict: Verdict, level: float) -> Verdict:
    """Lets a breach of a limit on a change pass, if a paired test shows that it may be chance."""
    metric, scope, images = check.key.metric, check.scope_in(runs.dataset), runs.dataset.images
    # The worst time comes from one video, and a change in one video is never significant.
    if metric.accepts("percentile") and (check.gate.percentile or 100) == 100:
        untested = "`significance` was not used: on a time, it needs a `percentile`"
        return replace(verdict, message=f"{verdict.message} ({untested})")
    before = runs.both[1].per_image(scope)
    at_risk, units = (
        int(np.count_nonzero(np.bincount(images.unit[chosen])))
        for chosen in (_can_get_worse(metric, before), before.images)
    )
    unit = "image" if images.video is None else "video"
    if at_risk < (needed := permutation_test.units_needed(level)):
        if EACH in check.written:
            too_few = f"`significance` was not used: too few {unit}s"
            return replace(verdict, message=f"{verdict.message} ({too_few})")
        return check.error(
            f"{scope_text(check)} has {counted(at_risk, unit)} in which the candidate could be "
            f"worse than the baseline. `significance: {level:g}` needs at least {needed}, so "
            f"`{check.key}` could never fail. Add {unit}s, or remove `significance`.",
        )
    if verdict.status == "held" or _has_lost_a_class(runs, replace(scope, size=None)):
        return verdict
    if verdict.value == math.inf:  # An infinite time breaches any limit.
        return verdict
    change, differing = metric.change_under_swaps(runs, scope, check.options_in(runs))
    sign = 1 if check.key.change == "increase" else -1
    p_value = permutation_test.p_value(
        lambda swaps: sign * change(swaps), differing, level, metric.needs_all_scores, runs.terminal
    )
    test = f"p = {p_value:.3g} over {counted(units, unit)}"
    if p_value <= level:
        return replace(verdict, message=f"{verdict.message} ({test})")
    if images.video is not None and (doubled := _doubled_mistakes(check, runs, level)):
        return replace(verdict, advice=(f"This fails although {test}. {doubled}",))
    return replace(verdict, status="held", remark=f"not significant at {level:g}: {test}")


def _has_lost_a_class(runs: Comparison, scope: Scope) -> bool:
    """Says whether the candidate detects nothing of the scope, or of a common class in it.

    That is a broken export, and not chance.
    """
    candidate, baseline = runs.both
    is_lost = candidate.per_class(scope).detections == 0
    if scope.class_id is not None:
        return bool(is_lost[scope.class_id])
    return bool(is_lost.all() or is_lost[baseline.per_class(scope).hits >= _MANY_HITS].any())


def _doubled_mistakes(check: Check, runs: Comparison, level: float) -> str | None:
    """Gives a sentence if the mistakes more than double, and the rise is significant.

    Here each mistake is one sample. With few videos as samples, even a huge rise is significant
    only if nearly all get worse. A mistake is a box, unless the metric counts alarms or targets.
    """
    metric, scope, images = check.key.metric, check.scope_in(runs.dataset), runs.dataset.images
    if metric.needs_video and metric.unit != "time":
        per_video = (metric.parts_per_unit(one, scope, check.options)[0] for one in runs.each)
        new, old, unit = one_by_one(*(counts.astype(np.int64) for counts in per_video))
    else:
        new, old = (
            own.misses * metric.about_misses + own.false_positives * metric.about_false_positives
            for own in (run.per_image(scope) for run in runs.both)
        )
        unit = images.unit
    if not permutation_test.has_doubled(new, old, level):
        return None
    extra = np.bincount(unit, weights=new - old).astype(np.int64)
    worst = [
        video for video in np.argsort(-extra, kind="stable")[:_VIDEOS_NAMED] if extra[video] > 0
    ]
    names = ", ".join(f"{images.video_names[video]!r} (+{extra[video]:,})" for video in worst)
    rise = f"from {old.sum():,} to {new.sum():,}"
    return f"The mistakes more than doubled, {rise}. They rose most in {names}."


def one_by_one(new: Ints, old: Ints) -> tuple[Ints, Ints, Ints]:
    """Turns two models' counts per video into a 1 or a 0 for each mistake, and gives its video."""
    video = np.repeat(np.arange(len(new)), np.maximum(new, old))
    place = places_in_runs(run_starts(video))
    return (place < new[video]).astype(np.int64), (place < old[video]).astype(np.int64), video


def _can_get_worse(metric: Metric, baseline: Counts) -> Mask:
    """Flags the images on which the metric can get worse. For misses, those have a hit."""
    if metric.is_over_images:
        return np.asarray(baseline.empty_images & ~baseline.alarmed_images)
    is_only_misses = metric.about_misses and not metric.about_false_positives
    return np.asarray(baseline.hits > 0 if is_only_misses else baseline.images)


def interval_advice(check: Check, runs: Comparison) -> str | None:
    """Gives the 95% interval of a failed rate as a sentence. Each video is one sample."""
    metric, by_video = check.key.metric, runs.dataset.images.video is not None
    if not metric.has_bounds or check.gate.average:
        return None
    parts = _parts(check, runs)
    units = parts.shape[1]
    if units < (2 if by_video and metric.is_proportion else 1):  # One video proves no proportion.
        return None
    ends = (_bound(check, runs, parts, 0.975, upper) for upper in (False, True))
    low, high = (format_value(end, metric.unit) for end in ends)
    over = f" over {counted(units, 'video')}" if by_video else ""
    return f"95% interval of this rate{over}: {low} to {high}."
