"""Gathers what the HTML report draws: curves, size profiles and a gallery of mistakes."""

from __future__ import annotations

from collections.abc import Sequence

from pytest_detgate.diagnose.charts import size_profiles, trade_offs
from pytest_detgate.diagnose.gallery import gallery
from pytest_detgate.diagnose.mistakes import Explainer
from pytest_detgate.diagnose.scopes import gates_by_scope
from pytest_detgate.metrics.changes import Changes
from pytest_detgate.model_run import Outcomes
from pytest_detgate.result import Evidence, GateResult


def gather_evidence(
    candidate: Outcomes, changes: Changes | None, explainer: Explainer, gates: Sequence[GateResult]
) -> Evidence:
    baseline = changes.baseline if changes else None
    gated = gates_by_scope(candidate, gates)
    return Evidence(
        *trade_offs(candidate, baseline, gated),
        *size_profiles(candidate, baseline, gated),
        gallery(candidate, baseline, explainer, gated),
    )
