"""The checks of a spec, known before anything is matched, as pytest's collection needs them."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct

from pytest_detgate.core.errors import DataError
from pytest_detgate.dataset import Loader
from pytest_detgate.gates.checks import Check, expand_gates
from pytest_detgate.result import GateResult, Outcome
from pytest_detgate.spec.root import Spec
from pytest_detgate.spec.section import ALL, EACH


class Plan(Struct, frozen=True):
    name: str
    """The file part of the test ids."""
    spec: Spec
    checks: Sequence[Check]
    error: str | None = None
    """Why `class: each` could not be expanded. Its checks then stand under the name `each`."""

    def result_of(self, check: Check, outcome: Outcome, message: str) -> GateResult:
        """A result with nothing measured yet."""
        return GateResult(
            id=f"{self.name}::{check.id}",
            outcome=outcome,
            value=None,
            limit=None if check.limit.is_share else float(check.limit.value),
            key=str(check.key),
            metric=check.key.metric.name,
            unit=check.key.metric.unit,
            class_name=check.class_name or ALL,
            size=check.size or ALL,
            slice=check.slice or ALL,
            line=check.place.line,
            message=message,
            average=check.gate.average,
            fppi=check.gate.fppi,
        )


def make_plan(spec: Spec, loader: Loader, name: str) -> Plan:
    """Reads the truth only where `class: each` needs its classes. Raises SpecError."""
    classes: Sequence[str] = list(spec.classes)
    error = None
    each = next((gate for gate in spec.gates if EACH in gate.classes), None)
    if each and not classes:
        try:
            classes = loader.dataset(spec).classes
        except DataError as problem:
            error = str(problem)
        if not classes:
            classes = [EACH]
            error = error or f"{each.at('class')}: the truth has no classes. List `classes`."
    return Plan(name, spec, expand_gates(spec, classes), error)
