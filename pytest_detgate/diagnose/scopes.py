"""The scopes that gates look at, in the order in which a reader wants to see them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from pytest_detgate.model_run import Outcomes, Scope
from pytest_detgate.result import GateResult
from pytest_detgate.spec.section import ALL

Gated = dict[Scope, list[GateResult]]


def gates_by_scope(candidate: Outcomes, gates: Sequence[GateResult]) -> Gated:
    """The gates that gave a verdict. Scopes with a failure come first."""
    class_ids = {name: index for index, name in enumerate(candidate.dataset.classes)}
    gated: Gated = {}
    for gate in sorted(gates, key=lambda gate: gate.outcome != "failed"):
        if gate.outcome not in ("error", "skipped"):
            size, subset = (None if name == ALL else name for name in (gate.size, gate.slice))
            class_id = None if gate.class_name == ALL else class_ids[gate.class_name]
            gated.setdefault(Scope(class_id, size, subset), []).append(gate)
    return gated


def failures(gates: Iterable[GateResult]) -> list[GateResult]:
    return [gate for gate in gates if gate.outcome == "failed"]


def class_name(candidate: Outcomes, scope: Scope) -> str:
    return ALL if scope.class_id is None else candidate.dataset.classes[scope.class_id]
