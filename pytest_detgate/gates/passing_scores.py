"""Finds the values of ``min_score`` at which every gate on a class would pass."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import cache, cached_property

import numpy as np

from pytest_detgate.core.boxes import Floats, Ints, Mask
from pytest_detgate.core.ordering import consecutive_runs
from pytest_detgate.core.wording import printable
from pytest_detgate.gates.checks import Check
from pytest_detgate.gates.judge import (
    Verdicts,
    cells_that_need_a_value,
    meets_limit,
    scopes_with_a_limit_on_misses,
    turning_point,
    weakest_needed,
)
from pytest_detgate.metrics.comparison import Comparison
from pytest_detgate.model_run import Scope
from pytest_detgate.spec.root import Spec

_MOST_RANGES = 3


class PassingScores:
    """Judges the checks at every ``min_score`` at once.

    Counts change only at a detection's score, so trying each score tries every ``min_score``.
    """

    def __init__(
        self, spec: Spec, runs: Comparison, verdicts: Verdicts, selected: Collection[str]
    ) -> None:
        self._spec, self._runs, self._run, self._verdicts = spec, runs, runs.candidate, verdicts
        self._limited = scopes_with_a_limit_on_misses(verdicts, runs, selected)
        self._advice_for = cache(self._advise)

    def advice(self, check: Check) -> str | None:
        """Gives a sentence for a failed check, or None if ``min_score`` cannot change it."""
        if self._run.detections.score is None or check.key.metric.needs_all_scores:
            return None
        return self._advice_for(self._class_of(check))

    def _advise(self, class_name: str | None) -> str:
        every, spec = self._checks_on[class_name], self._spec
        checks = list(filter(self._is_tried, every))
        gates = "every gate" if class_name is None else f"every {printable(class_name)} gate"
        is_tested = any(check.gate.significance for check in checks)
        scores = self.scores_to_try(class_name)
        if not len(passing := self.passing(checks, scores)):
            has_several = class_name is None and isinstance(spec.min_score, Mapping)
            advice = f"No {'single ' if has_several else ''}value of min_score passes {gates}."
            return f"{advice} This search ignores `significance`." if is_tested else advice
        ranges = _ranges(scores, passing, lowest_score(spec))
        if scores[passing[-1]] == np.inf and self._run.total(Scope()).truths:
            ranges = f"{ranges.rstrip(',')}, set for this class only,"
        left_out = {
            "`significance`": is_tested,
            "`confidence`": any(check.gate.confidence for check in checks),
            "`xfail`": any(check.gate.xfail for check in every),
            "errors": any(self._status(check) == "error" for check in every),
        }
        aside = " and ".join(name for name, is_there in left_out.items() if is_there)
        advice = f"A min_score {ranges} {'meets' if aside else 'passes'} {gates}."
        if aside:
            advice += f" This search ignores {aside}."
        follows = spec.baseline and spec.baseline.min_score is None
        if follows and any(check.key.needs_baseline for check in checks):
            advice += " First give `baseline` its own `min_score`, or it will change too."
        return advice

    def passing(self, checks: Sequence[Check], scores: Floats, alone: int | None = None) -> Ints:
        """Gives the index of each of the rising scores at which all the checks meet their limits.

        Every class takes the score, unless ``alone`` is given: the others then keep their own.
        """
        runs, checks = self._runs, list(filter(self._is_tried, checks))
        if alone is not None and checks:
            runs, scores = _with_others_held(runs, alone, scores)
        passing = np.arange(len(scores))
        for check in checks:
            if len(passing):
                passing = passing[self._passes(check, runs, scores[passing])]
        return passing

    def _passes(self, check: Check, runs: Comparison, thresholds: Floats) -> Mask:
        """Flags the thresholds at which the check would pass or be skipped."""
        values = _values(check, runs, thresholds)
        is_undefined, if_undefined = np.isnan(values), meets_limit(check, runs, None)
        holds: Mask = np.where(is_undefined, bool(if_undefined), meets_limit(check, runs, values))
        best = runs.candidate.best_scores(check.slice, check.scope_in(runs.dataset).video)
        holds &= thresholds <= weakest_needed(check, runs, self._limited, best)
        for cell in cells_that_need_a_value(check, runs):
            holds &= ~np.isnan(_values(cell, runs, thresholds))
        # A cell with nothing to measure is skipped if another from its `each` has something.
        if if_undefined is None and check.family in self._families_with_truths:
            holds |= is_undefined
        return holds

    def _is_tried(self, check: Check) -> bool:
        # An empty cell gets a precision as soon as a lower min_score lets a false positive in.
        metric, status = check.key.metric, self._status(check)
        may_fill = status == "empty" and not (metric.needs_truths or metric.is_over_images)
        may_fill = may_fill and self._run.total(check.scope_in(self._run.dataset)).images > 0
        return (may_fill or status in ("breached", "held")) and not check.gate.xfail

    def scores_to_try(self, class_name: str | None) -> Floats:
        """Gives the distinct scores of a class, or of all, in rising order."""
        run = self._run
        assert run.detections.score is not None
        rows = run.rows_of_class(None if class_name is None else run.dataset.class_ids[class_name])
        scores: Floats = np.unique(run.detections.score[rows])
        others_detect = np.count_nonzero(run.is_deployed[rows]) < np.count_nonzero(run.is_deployed)
        if others_detect or not run.total(Scope()).truths:
            return np.append(scores, np.inf)  # It is then no error to detect none of this class.
        return scores

    def _class_of(self, check: Check) -> str | None:
        classes = self._run.dataset.classes
        return classes[0] if len(classes) == 1 else check.class_name

    def _status(self, check: Check) -> str:
        return self._verdicts[check].status

    @cached_property
    def _checks_on(self) -> dict[str | None, list[Check]]:
        """Lists the checks of each class, and under None all of them."""
        checks: dict[str | None, list[Check]] = {}
        # Breached checks come first, since they rule out the most scores.
        for check in sorted(self._verdicts, key=lambda check: self._status(check) != "breached"):
            for name in {None, self._class_of(check)}:
                checks.setdefault(name, []).append(check)
        return checks

    @cached_property
    def _families_with_truths(self) -> set[Hashable]:
        run = self._run
        return {
            check.family
            for check in self._verdicts
            if self._status(check) != "error" and run.total(check.scope_in(run.dataset)).truths
        }


def lowest_score(spec: Spec) -> float:
    """Gives the lowest ``min_score`` that the spec allows."""
    return spec.predictions.score_floor if spec.predictions.onnx else -math.inf


def with_scores(runs: Comparison, min_scores: Floats, score: Floats | None = None) -> Comparison:
    """Gives the same comparison with the candidate at other scores. The baseline keeps its own."""
    return Comparison(runs.candidate.at(min_scores, score), runs.baseline, runs.why_no_baseline)


def _values(check: Check, runs: Comparison, thresholds: Floats) -> Floats:
    scope, options = check.scope_in(runs.dataset), check.options_in(runs)
    return check.key.metric.at_thresholds(
        runs, scope, options, thresholds, turning_point(check, runs)
    )


def _with_others_held(
    runs: Comparison, class_id: int, thresholds: Floats
) -> tuple[Comparison, Floats]:
    """Gives runs and thresholds under which only one class's detections come and go.

    Each score becomes its rank. Those of other classes then move above or below every threshold.
    """
    run = runs.candidate
    assert run.detections.score is not None
    distinct, rank = np.unique(run.detections.score, return_inverse=True)
    moved = np.where(run.is_deployed, len(distinct), -len(distinct))
    score = (rank + moved * (run.detections.class_id != class_id)).astype(np.float64)
    held = with_scores(runs, np.zeros(len(run.min_scores)), score)
    return held, distinct.searchsorted(thresholds).astype(np.float64)


def _ranges(scores: Floats, passing: Ints, lowest: float) -> str:
    """Prints the passing scores as ranges. A min_score between two scores acts as the higher."""
    above = np.append(np.nextafter(lowest, -np.inf), scores)
    runs = consecutive_runs(passing)
    longest = sorted(runs, key=len, reverse=True)[:_MOST_RANGES]
    texts = [_range_text(float(above[run[0]]), float(scores[run[-1]])) for run in longest]
    return ", or ".join(texts) + (", among others," if len(runs) > _MOST_RANGES else "")


def _range_text(above: float, up_to: float) -> str:
    """Prints a range in the fewest digits that stay inside it."""
    if math.isinf(above) and math.isinf(up_to):
        return "of any value"
    for digits in range(2, 18):
        step = 10.0**-digits
        low, high = round(above, digits), round(up_to, digits)
        low = low if low > above else round(low + step, digits)
        high = high if high <= up_to else round(high - step, digits)
        if low <= high:
            break
    low_text, high_text = f"{low:.{digits}f}", f"{high:.{digits}f}"
    if math.isinf(above) or math.isinf(up_to):
        return f"of {high_text} or less" if math.isinf(above) else f"of {low_text} or more"
    return f"from {low_text} to {high_text}" if low < high else f"of {high_text}"
