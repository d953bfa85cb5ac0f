"""Turns verdicts into what users read: the rules in force and, for a red gate, the reasons."""

from __future__ import annotations

from functools import cache, cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace

from pytest_detgate.core.errors import DataError
from pytest_detgate.core.wording import printable
from pytest_detgate.gates.checks import Check
from pytest_detgate.gates.guards import Guards
from pytest_detgate.gates.plan import Plan
from pytest_detgate.gates.statistics import interval_advice
from pytest_detgate.gates.verdict import Verdict
from pytest_detgate.gates.wording import rules_text
from pytest_detgate.metrics.measuring import Value
from pytest_detgate.result import GateResult, MistakeGroup

if TYPE_CHECKING:
    from pytest_detgate.diagnose.mistakes import Explainer
    from pytest_detgate.gates.passing_scores import ThresholdSearch


class Describer:
    def __init__(
        self, plan: Plan, guards: Guards, verdicts: dict[Check, Verdict], most_listed: int
    ) -> None:
        self.plan = plan
        self.guards = guards
        self.comparison = guards.comparison
        self.verdicts = verdicts
        self.most_listed = most_listed
        self.explainer = cache(self._explainer)

    @cached_property
    def thresholds(self) -> ThresholdSearch:
        from pytest_detgate.gates.passing_scores import ThresholdSearch

        return ThresholdSearch(self.guards, self.verdicts)

    def _explainer(self, who: str) -> Explainer:
        from pytest_detgate.diagnose.mistakes import Explainer

        comparison = self.comparison
        if who == "baseline" and comparison.baseline:
            return Explainer(
                comparison.baseline.meter.outcomes, None, comparison.baseline.detections
            )
        candidate = comparison.candidate
        return Explainer(candidate.meter.outcomes, comparison.changes, candidate.detections)

    def describe(self, check: Check) -> GateResult:
        verdict = self.verdicts[check]
        result = self.plan.result_of(check, verdict.outcome(check), verdict.message)
        if verdict.blind:
            explainer, scope = self.explainer(verdict.blind), self.comparison.scope(check)
            misses = explainer.misses(replace(scope, size=None), self.most_listed)
            return replace(result, mistakes=misses, advice=tuple(explainer.mix_ups(scope)))
        if verdict.status in ("error", "empty"):
            return result
        class_id = self.comparison.scope(check).class_id
        result = replace(
            result,
            value=_number(verdict.value, check),
            limit=_number(verdict.limit, check),
            baseline=_number(verdict.baseline, check),
            candidate=_number(verdict.candidate, check),
            rules=f"{check.place}  {rules_text(self.comparison.candidate.meter, check, class_id)}",
            remark=verdict.remark,
        )
        reason = printable(check.gate.xfail or "")
        if result.outcome == "xfailed":
            return replace(result, remark=reason)
        if result.outcome == "failed" and verdict.status == "held":
            stale = f"[XPASS(strict)] {verdict.message}, but the gate expects a breach: {reason}"
            return replace(result, message=stale, advice=("Remove `xfail` from this limit.",))
        if result.outcome == "failed":
            try:
                return replace(result, mistakes=self._mistakes(check), advice=self._advice(check))
            except DataError as error:  # Causes look further than matching, so may pass a limit.
                return replace(result, advice=(f"The causes were not worked out. {error}",))
        return result

    def _mistakes(self, check: Check) -> tuple[MistakeGroup, ...]:
        metric, scope = check.key.metric, self.comparison.scope(check)
        explainer = self.explainer("candidate")
        undefined = self.verdicts[check].candidate is None
        of_detections = metric.name == "detections"
        groups: tuple[MistakeGroup, ...] = ()
        if metric.about_misses or undefined or (of_detections and not check.key.stops_a_rise):
            groups += explainer.misses(scope, self.most_listed)
        if metric.about_false_positives or (of_detections and check.key.stops_a_rise):
            groups += explainer.false_positives(scope, self.most_listed)
        return groups

    def _advice(self, check: Check) -> tuple[str, ...]:
        mix_ups = self.explainer("candidate").mix_ups(self.comparison.scope(check))
        closing = self.thresholds.advice(check), interval_advice(self.comparison, check)
        last_line = " ".join(filter(None, closing))
        return tuple(filter(None, (*mix_ups, *self.verdicts[check].advice, last_line)))


def _number(value: Value | None, check: Check) -> float | None:
    if value is None:
        return None
    return int(value) if check.key.metric.unit == "count" and value == int(value) else float(value)
