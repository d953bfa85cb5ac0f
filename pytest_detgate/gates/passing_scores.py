"""What would pass: the values of min_score at which every gate on a class holds."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from functools import cache, cached_property

import numpy as np

from pytest_detgate.core.boxes import Floats, Ints, Mask
from pytest_detgate.core.wording import printable
from pytest_detgate.gates.checks import Check
from pytest_detgate.gates.guards import Guards
from pytest_detgate.gates.verdict import Verdict
from pytest_detgate.metrics.threshold_sweep import NewMistakes, sweep
from pytest_detgate.model_run import Scope

_MOST_RANGES = 3
_ONLY_RISE_AS_MIN_SCORE_FALLS = ("false_positives", "fppi", "new_false_positives")


class ThresholdSearch:
    """Counts change only at a detection's score, so trying each score tries every min_score."""

    def __init__(self, guards: Guards, verdicts: dict[Check, Verdict]) -> None:
        self._guards, self._verdicts = guards, verdicts
        self._meter, self._outcomes = guards.meter, guards.meter.outcomes
        self._scope = guards.comparison.scope
        self._advice_for = cache(self._search)

    def advice(self, check: Check) -> str | None:
        if self._outcomes.detections.score is None or check.key.metric.is_curve:
            return None
        return self._advice_for(self._class_of(check))

    def _class_of(self, check: Check) -> str | None:
        classes = self._outcomes.dataset.classes
        return classes[0] if len(classes) == 1 else check.class_name

    @cached_property
    def _checks_on(self) -> dict[str | None, list[Check]]:
        """Under None, all of them. Breached ones come first, since they rule out the most."""
        checks: dict[str | None, list[Check]] = {}
        for check in sorted(self._verdicts, key=lambda check: self._status(check) != "breached"):
            for name in {None, self._class_of(check)}:
                checks.setdefault(name, []).append(check)
        return checks

    def _status(self, check: Check) -> str:
        return self._verdicts[check].status

    def _search(self, class_name: str | None) -> str:
        every, spec = self._checks_on[class_name], self._outcomes.spec
        checks = [check for check in every if self._is_tried(check)]
        gates = "every gate" if class_name is None else f"every {printable(class_name)} gate"
        gates += " outright" if any(check.gate.significance for check in checks) else ""
        has_several = class_name is None and isinstance(spec.min_score, Mapping)
        none = f"No {'single ' if has_several else ''}min_score passes {gates}."
        if not has_several and self._pull_both_ways(checks):
            return none
        scores = self._scores_to_try(class_name)
        alive = np.arange(len(scores))
        for check in checks:
            alive = alive[self._holds(check, scores[alive])] if len(alive) else alive
        if not len(alive):
            return none
        source = spec.predictions
        ranges = _ranges(scores, alive, source.score_floor if source.onnx else -math.inf)
        if scores[alive[-1]] == np.inf and self._meter.total(Scope()).truths:
            ranges = f"{ranges.rstrip(',')}, for this class alone,"
        left_out = {
            "`confidence`": any(check.gate.confidence for check in checks),
            "`xfail`": any(check.gate.xfail for check in every),
            "errors": any(self._status(check) == "error" for check in every),
        }
        if aside := " and ".join(name for name, is_there in left_out.items() if is_there):
            gates += f", leaving {aside} aside"
        follows = spec.baseline and spec.baseline.min_score is None
        if follows and any(check.key.needs_baseline for check in checks):
            gates += ", once `baseline` states today's as its own"
        return f"A min_score {ranges} {'meets' if aside else 'passes'} {gates}."

    def _is_tried(self, check: Check) -> bool:
        """A cell with no truths and no detections has a precision once a stray is let in."""
        metric, status = check.key.metric, self._status(check)
        may_wake = status == "empty" and not (metric.needs_truths or metric.is_over_images)
        return (may_wake or status in ("breached", "held")) and not check.gate.xfail

    def _pull_both_ways(self, checks: list[Check]) -> bool:
        """Too many misses need a lower min_score, and too many false positives a higher one."""
        keys = [check.key for check in checks if self._status(check) == "breached"]
        metrics = [key.metric for key in keys if not key.is_on_good_side]
        return any(metric.needs_truths for metric in metrics) and any(
            metric.name in _ONLY_RISE_AS_MIN_SCORE_FALLS for metric in metrics
        )

    def _scores_to_try(self, class_name: str | None) -> Floats:
        score, deployed = self._outcomes.detections.score, self._outcomes.deployed
        assert score is not None
        rows = self._outcomes.rows_of_class(self._guards.comparison.class_ids[class_name])
        scores: Floats = np.unique(score[rows])
        others_detect = np.count_nonzero(deployed[rows]) < np.count_nonzero(deployed)
        if others_detect or not self._meter.total(Scope()).truths:
            return np.append(scores, np.inf)  # Then it is no error to detect none of these.
        return scores

    def _holds(self, check: Check, thresholds: Floats) -> Mask:
        """As ``judge`` would find at each threshold, counting a skip as a pass."""
        verdict, scope, key = self._verdicts[check], self._scope(check), check.key
        if key.metric.is_curve:
            return np.full(len(thresholds), verdict.status == "held")
        limit = float(check.limit.value if verdict.limit is None else verdict.limit)
        if key.metric.name == "new_misses":
            value = self._new.misses(scope, thresholds)
        elif key.metric.name == "new_false_positives":
            most = limit if key.side == "max" else limit - 1
            value = self._new.false_positives(scope, thresholds, most)
        else:
            value = sweep(self._meter, key.metric, scope, check.gate.average, thresholds)
        undefined = np.isnan(value)
        if key.change:
            old = np.nan if verdict.baseline is None else float(verdict.baseline)
            value = value - old if key.change == "increase" else old - value
        holds: Mask = (value - limit) * (1 if key.side == "max" else -1) <= 1e-11
        if self._meter.total(scope).truths:
            holds |= bool(key.change) and verdict.baseline is None
        elif (key.change and verdict.baseline is not None) or self._may_be_skipped(check):
            holds |= undefined
        if self._guards.needs_a_detection(check):
            best = self._guards.best_scores(check.slice)
            holds &= thresholds <= (best.max() if scope.class_id is None else best[scope.class_id])
        return holds

    @cached_property
    def _new(self) -> NewMistakes:
        assert self._guards.comparison.changes
        return NewMistakes(self._guards.comparison.changes)

    def _may_be_skipped(self, check: Check) -> bool:
        """A cell with nothing to measure is an error unless another from its `each` has some."""
        return check.family in self._families_with_truths

    @cached_property
    def _families_with_truths(self) -> set[Hashable]:
        return {
            check.family
            for check in self._verdicts
            if self._status(check) != "error" and self._meter.total(self._scope(check)).truths
        }


def _ranges(scores: Floats, alive: Ints, lowest: float) -> str:
    """Any min_score above one score, up to and including the next, acts like that next."""
    above = np.append(np.nextafter(lowest, -np.inf), scores)
    runs = np.split(alive, np.flatnonzero(np.diff(alive) > 1) + 1)
    longest = sorted(runs, key=len, reverse=True)[:_MOST_RANGES]
    texts = [_range_text(float(above[run[0]]), float(scores[run[-1]])) for run in longest]
    return ", or ".join(texts) + (", among others," if len(runs) > _MOST_RANGES else "")


def _range_text(above: float, up_to: float) -> str:
    """In the fewest digits that stay inside the range."""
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
