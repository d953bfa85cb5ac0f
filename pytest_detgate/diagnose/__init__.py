"""Turns verdicts into what users read: the rules in use and, for a failure, its reasons.

A run in which every gate passes imports only this module, `summary` and `record`.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from pytest_detgate.core.wording import printable
from pytest_detgate.diagnose.summary import rules_text
from pytest_detgate.gates.checks import Check, Plan
from pytest_detgate.gates.judge import Verdicts
from pytest_detgate.metrics.comparison import Comparison
from pytest_detgate.metrics.metric import Value
from pytest_detgate.result import GateResult, as_json
from pytest_detgate.result.mistakes import MistakeTable

if TYPE_CHECKING:
    from pytest_detgate.diagnose.failures import Failures


class Diagnosis(Struct, frozen=True, eq=False, dict=True):
    """Describes the verdicts of one spec. A failure lists ``most_listed`` mistakes per group."""

    plan: Plan
    runs: Comparison
    verdicts: Verdicts
    selected: Collection[str]
    most_listed: int

    def describe(self, check: Check) -> GateResult:
        verdict, runs = self.verdicts[check], self.runs
        result = self.plan.result_of(check, verdict.outcome(check), verdict.message)
        if verdict.without_detections:
            return self._failures.explain_no_detections(check, result)
        if verdict.status in ("error", "empty"):
            return result
        result = replace(
            result,
            value=_number(verdict.value, check),
            limit=_number(verdict.limit, check),
            baseline=_number(verdict.baseline, check),
            candidate=_number(verdict.candidate, check),
            rules=f"{check.place}  {rules_text(self.plan.spec, runs.candidate, check)}",
            remark=verdict.remark,
        )
        reason = printable(check.gate.xfail or "")
        if result.outcome == "xfailed":
            return replace(result, remark=reason)
        if result.outcome == "failed" and verdict.status == "held":
            stale = f"[XPASS(strict)] {verdict.message}, but the gate expects a breach: {reason}"
            return replace(result, message=stale, advice=("Remove `xfail` from this limit.",))
        if result.outcome == "failed":
            return self._failures.explain_breach(check, result)
        return result

    def evidence(self, gates: Mapping[Check, GateResult]) -> str:
        """Gives what the HTML report draws, as the JSON of an ``Evidence``."""
        from pytest_detgate.diagnose.charts import gates_by_scope, size_profiles, trade_offs
        from pytest_detgate.diagnose.gallery import gallery
        from pytest_detgate.diagnose.timelines import timelines
        from pytest_detgate.result.evidence import Evidence

        runs, explainer = self.runs, self._failures.explainer(self.runs)
        gated = gates_by_scope(runs.candidate, gates)
        # The timelines come before the gallery, which shows the spans that they name.
        videos = timelines(explainer, self.plan.spec, gates.values())
        evidence = Evidence(
            *trade_offs(runs, gated, self._failures.passing_scores),
            *size_profiles(runs.candidate, runs.baseline, gated),
            gallery(explainer, gated),
            *videos,
        )
        return as_json(evidence)

    def mistake_table(self) -> MistakeTable:
        from pytest_detgate.diagnose.table import mistake_table

        return mistake_table(self._failures.explainer(self.runs))

    @cached_property
    def _failures(self) -> Failures:
        from pytest_detgate.diagnose.failures import Failures

        return Failures(self)


def _number(value: Value | None, check: Check) -> float | None:
    if value is None:
        return None
    return int(value) if check.key.metric.unit == "count" and value == int(value) else float(value)
