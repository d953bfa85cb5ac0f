"""What an evaluation found, as plain frozen data. Every report renders these objects."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from pytest_detgate.result.evidence import Evidence
from pytest_detgate.result.mistakes import MistakeGroup

Outcome = Literal["passed", "failed", "error", "skipped", "xfailed"]


class GateResult(Struct, frozen=True):
    """One limit on one scope, which is one pytest item."""

    id: str
    outcome: Outcome
    value: int | float | None
    """The metric, its change since the baseline for a regression limit, or None if undefined."""
    limit: int | float | None
    """In the value's unit; a share of the baseline's count is worked out."""
    key: str
    """The limit as spelt in the spec, such as ``max_miss_rate``."""
    metric: str
    unit: Literal["count", "rate", "number"]
    class_name: str
    size: str
    slice: str
    line: int | None
    message: str
    """The verdict in one line, or the error or the reason for a skip."""
    rules: str = ""
    """The spec's file and line, and the rules in force."""
    average: str | None = None
    fppi: float | None = None
    baseline: int | float | None = None
    candidate: int | float | None = None
    remark: str = ""
    """Why a breach did not fail: an xfail's reason, not significant, or accepted by an update."""
    mistakes: tuple[MistakeGroup, ...] = ()
    advice: tuple[str, ...] = ()


class Tally(Struct, frozen=True):
    true_positives: int
    misses: int
    false_positives: int

    @property
    def truths(self) -> int:
        return self.true_positives + self.misses

    @property
    def miss_rate(self) -> float | None:
        return self.misses / self.truths if self.truths else None


class Cell(Struct, frozen=True):
    """One row of the summary. A name of ``all`` pools."""

    class_name: str
    size: str
    slice: str
    candidate: Tally
    baseline: Tally | None = None


class Summary(Struct, frozen=True):
    images: int
    rules: str
    cells: tuple[Cell, ...]
    """Class by size over the whole set; then, for each slice, its cells that hold anything."""
    total: Cell
    mean_miss_rate: float | None
    """Over the whole set's class-by-size cells that have truths."""
    baseline_mean_miss_rate: float | None = None


class SpecResult(Struct, frozen=True):
    path: str
    fingerprint: str | None
    gates: tuple[GateResult, ...]
    summary: Summary | None = None
    """None when the data could not be read."""
    notes: tuple[str, ...] = ()
    update: Literal["written", "unchanged", "refused"] | None = None
    """What ``--detgate-update`` did to the stored baseline."""
    evidence: Evidence | None = None
    """Worked out only for the HTML report."""

    @property
    def passed(self) -> bool:
        """Some gate gave a verdict, and none failed or met an error."""
        outcomes = {gate.outcome for gate in self.gates}
        return bool(outcomes - {"skipped"}) and not outcomes & {"failed", "error"}


class RunResult(Struct, frozen=True):
    specs: tuple[SpecResult, ...]
    errors: tuple[str, ...] = ()
    """What fails the run outside any gate, such as a spec that could not be collected."""
