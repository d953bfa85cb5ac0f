"""The input of a sanity check, ``Subject``, and its output, ``Doubt``."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from msgspec import Struct

from pytest_detgate.core.boxes import Mask
from pytest_detgate.model_run import ModelRun, Scope
from pytest_detgate.spec.root import Spec
from pytest_detgate.spec.sources import PredictionSource


class GateInput(Struct, frozen=True):
    """Says which data one limit is judged on."""

    scope: Scope
    uses_detections: bool
    """It is False for a limit on the set itself, such as ``min_truths``."""
    uses_baseline: bool
    uses_all_scores: bool


class Subject(Struct, frozen=True):
    """The model that a sanity check looks at, and how the spec uses that model."""

    spec: Spec
    run: ModelRun
    other: ModelRun | None
    """The other model of the comparison. It is None if there is no baseline."""
    gates: Sequence[GateInput]
    """These are the limits that are judged on this model."""
    is_baseline: bool = False
    is_update: bool = False
    """An update is about to store this candidate, or to replace this baseline."""
    is_new: Mask | None = None
    """It flags each image that the stored baseline lacks, if there is one."""

    @property
    def source(self) -> PredictionSource | None:
        """Gives the model's section of the spec. A stored baseline has none."""
        return self.spec.source_of(self.run.name)

    @property
    def is_being_replaced(self) -> bool:
        return self.is_baseline and self.is_update

    def gates_on(self, classes: Mask) -> list[GateInput]:
        """Gives the limits whose scope includes any of the flagged classes."""
        return [
            gate
            for gate in self.gates
            if (classes.any() if gate.scope.class_id is None else classes[gate.scope.class_id])
        ]


class Doubt(Struct, frozen=True):
    """One finding of one sanity check."""

    finding: str
    """It completes a sentence that starts with the model's name and files."""
    details: str
    """These sentences give the numbers behind the finding."""
    remedy: str
    bears_on: Callable[[GateInput], bool] = lambda gate: True
    """It says whether the doubt affects a limit."""
    is_about_the_set: bool = False
    """It affects every limit, even if it was found in the baseline."""
