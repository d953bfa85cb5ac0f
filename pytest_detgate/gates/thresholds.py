"""What would pass: the values of min_score at which every gate on a class holds."""

from __future__ import annotations

import math
from functools import cache, cached_property

import numpy as np

from pytest_detgate.boxes import Floats, Mask
from pytest_detgate.errors import printable
from pytest_detgate.gates.checks import Check
from pytest_detgate.gates.guards import Guards
from pytest_detgate.gates.verdict import Verdict
from pytest_detgate.metrics.sweeping import reaching, sweep
from pytest_detgate.outcomes import Scope

_MOST_RANGES = 3


class ThresholdSearch:
    """Counts change only at a detection's score, so trying each score tries every min_score."""

    def __init__(self, guards: Guards, verdicts: dict[Check, Verdict]) -> None:
        self.guards = guards
        self.comparison = guards.comparison
        self.meter = guards.meter
        self.verdicts = verdicts
        self._advice_for = cache(self._search)

    def advice(self, check: Check) -> str | None:
        outcomes = self.meter.outcomes
        if outcomes.detections.score is None or check.key.metric.is_curve:
            return None
        classes = outcomes.validation_set.classes
        return self._advice_for(classes[0] if len(classes) == 1 else check.class_name)

    @cached_property
    def _checks_on(self) -> dict[str | None, list[Check]]:
        """Under None, all of them. Breached ones come first, since they rule out the most."""
        classes = self.meter.outcomes.validation_set.classes
        checks: dict[str | None, list[Check]] = {None: []}
        for status in ("breached", "held"):
            for check, verdict in self.verdicts.items():
                if verdict.status == status and not check.gate.xfail:
                    for name in {None, classes[0] if len(classes) == 1 else check.class_name}:
                        checks.setdefault(name, []).append(check)
        return checks

    def _search(self, class_name: str | None) -> str:
        detections, checks = self.meter.outcomes.detections, self._checks_on.get(class_name, [])
        assert detections.score is not None
        rows = self.meter.outcomes.rows_of_class(self.comparison.class_ids[class_name])
        scores, deployed = np.unique(detections.score[rows]), self.meter.outcomes.deployed
        others_detect = np.count_nonzero(deployed[rows]) < np.count_nonzero(deployed)
        if others_detect or not self.meter.total(Scope()).truths:
            scores = np.append(scores, np.inf)  # Then it is no error to detect none of these.
        alive = np.arange(len(scores))
        for check in checks:
            if len(alive):
                alive = alive[self._holds(check, scores[alive])]
        gates = "every gate" if class_name is None else f"every {printable(class_name)} gate"
        strictly = " outright" if any(check.gate.significance for check in checks) else ""
        if not len(alive):
            return f"No min_score passes {gates}{strictly}."
        source = self.meter.outcomes.spec.baseline
        if source and source.min_score is None and any(c.key.needs_baseline for c in checks):
            strictly += ", once `baseline` states today's as its own"
        if any(check.gate.confidence for check in checks):
            return (
                f"A min_score {_ranges(scores, alive)} meets {gates}, leaving `confidence` aside."
            )
        return f"A min_score {_ranges(scores, alive)} passes {gates}{strictly}."

    def _holds(self, check: Check, thresholds: Floats) -> Mask:
        verdict, scope = self.verdicts[check], self.comparison.scope(check)
        if check.key.metric.is_curve:
            return np.full(len(thresholds), verdict.status == "held")
        value = self._values(check, scope, thresholds)
        undefined = np.isnan(value)
        if check.key.change:
            old = np.nan if verdict.baseline is None else float(verdict.baseline)
            value = value - old if check.key.change == "increase" else old - value
        excess = (value - float(verdict.limit or 0)) * (1 if check.key.side == "max" else -1)
        holds: Mask = excess <= 1e-11
        if check.key.change and self.meter.total(scope).truths:
            holds |= verdict.baseline is None
        elif check.key.change and verdict.baseline is not None:
            holds |= undefined
        if self.guards.needs_a_detection(check):
            best = self.guards.best_scores(check.slice)
            holds &= thresholds <= (best.max() if scope.class_id is None else best[scope.class_id])
        return holds

    def _values(self, check: Check, scope: Scope, thresholds: Floats) -> Floats:
        metric, changes = check.key.metric, self.comparison.changes
        if not metric.is_new:
            return sweep(self.meter, metric, scope, check.gate.average, thresholds)
        assert changes
        outcomes = changes.candidate
        assert outcomes.detections.score is not None
        if metric.name == "new_false_positives":
            rows = changes.new_false_positives_at_any_score(scope)
            return reaching(outcomes.detections.score[rows], thresholds)
        finders = outcomes.matches(scope.size).detection_of[changes.baseline.select(scope).hits]
        return len(finders) - reaching(outcomes.detections.score[finders[finders >= 0]], thresholds)


def _ranges(scores: Floats, alive: np.ndarray) -> str:
    """Any min_score above one score, up to and including the next, acts like that next."""
    runs = np.split(alive, np.flatnonzero(np.diff(alive) > 1) + 1)
    texts = [
        _range_text(scores[run[0] - 1] if run[0] else -math.inf, scores[run[-1]])
        for run in sorted(runs, key=len, reverse=True)[:_MOST_RANGES]
    ]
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
