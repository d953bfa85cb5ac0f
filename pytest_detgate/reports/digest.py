"""Cuts a run down to what fits a Markdown or HTML report, with the worst gates first."""

from __future__ import annotations

from bisect import bisect
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from typing import Generic, Literal, TypeVar, get_args

from msgspec import Struct
from msgspec.structs import replace

from pytest_detgate.core.wording import counted, printable
from pytest_detgate.result import Cell, GateResult, Outcome, RunResult, SpecResult, Summary
from pytest_detgate.spec.section import ALL

_T = TypeVar("_T")

Status = Literal["failed", "unchecked", "passed"]

STATUS_WORDS = {"failed": "Failed", "unchecked": "Nothing was checked", "passed": "Passed"}
UPDATE_WORDS = {
    "written": "The stored baseline was updated.",
    "unchanged": "The stored baseline was already up to date.",
    "refused": "The update of the stored baseline was refused.",
}


_LONGEST_NAME = 200
_LONGEST_LINE = 600
_LONGEST_MESSAGE = 6000


class Some(Struct, Generic[_T], frozen=True):
    """The front of a list."""

    shown: Sequence[_T]
    left_out: int

    def __bool__(self) -> bool:
        return bool(self.shown or self.left_out)


def _front(entries: Iterable[_T], most: int) -> Some[_T]:
    listed = list(entries)
    return Some(listed[:most], len(listed[most:]))


class SpecDigest(Struct, frozen=True):
    result: SpecResult
    status: Status
    tally: str
    errors: Some[list[GateResult]]
    """The gates that each error stopped."""
    failures: Some[GateResult]
    """Those that are shown in full."""
    listed: Some[GateResult]
    """Those that get one line: further failures, then gates with a remark, then the rest."""
    listed_title: str
    notes: Some[str]
    summary: Summary | None
    cells_left_out: int
    rows: int
    """How many entries a list of this spec may have."""

    @property
    def listed_needs_a_look(self) -> bool:
        """A breach is among the listed gates, whether it failed or was forgiven."""
        return any(gate.remark or gate.outcome == "failed" for gate in self.listed.shown)


class Digest(Struct, frozen=True):
    status: Status
    tally: str
    errors: Some[str]
    specs: Some[SpecDigest]


def fitted(run: RunResult, render: Callable[[Digest], str], rows: int, most_bytes: int) -> str:
    """Renders the run with ever fewer rows until it is small enough."""
    while True:
        text = render(_digest(run, rows))
        if len(text.encode()) < most_bytes or not rows:
            return text
        rows = rows * 2 // 3


def _digest(run: RunResult, rows: int) -> Digest:
    statuses = Counter(map(_status, run.specs))
    tally = _tally(gate for spec in run.specs for gate in spec.gates)
    if run.errors:
        statuses["failed"] += 1
        tally = f"{counted(len(run.errors), 'error')} outside the gates, {tally}"
    status: Status = "passed" if statuses["passed"] else "unchecked"
    if statuses["failed"]:
        status = "failed"
    worst_first = sorted(run.specs, key=lambda spec: get_args(Status).index(_status(spec)))
    specs = _front(worst_first, rows // 3)
    digests = []
    for spec in specs.shown:
        sharers = len(specs.shown)
        if _status(spec) == "failed":  # These share the rows among themselves, however many pass.
            sharers = min(sharers, statuses["failed"])
        digests.append(_spec_digest(spec, rows // sharers))
    errors = _front(run.errors, min(rows // 3, 20))
    return Digest(status, tally, errors, Some(digests, specs.left_out))


def _status(spec: SpecResult) -> Status:
    if spec.update == "refused" or any(gate.outcome in ("failed", "error") for gate in spec.gates):
        return "failed"
    return "passed" if spec.passed else "unchecked"


def _tally(gates: Iterable[GateResult]) -> str:
    """Such as: 2 failed, 1 error, 9 passed."""
    counts = Counter(gate.outcome for gate in gates)
    order: tuple[Outcome, ...] = ("failed", "error", "passed", "xfailed", "skipped")
    parts = [
        counted(counts[outcome], outcome, "errors" if outcome == "error" else outcome)
        for outcome in order
        if counts[outcome]
    ]
    return ", ".join(parts) or "no gates ran"


def _spec_digest(spec: SpecResult, rows: int) -> SpecDigest:
    errors: dict[str, list[GateResult]] = {}
    for gate in spec.gates:
        if gate.outcome == "error":
            errors.setdefault(gate.message, []).append(gate)
    in_full = min(rows // 8 + 1, 30)
    failed = [gate for gate in spec.gates if gate.outcome == "failed"]
    others = [gate for gate in spec.gates if gate.outcome not in ("failed", "error")]
    others.sort(key=lambda gate: (not gate.remark, gate.outcome == "passed"))
    listed = [*failed[in_full:], *others]
    summary = spec.summary and replace(spec.summary, cells=_worst_cells(spec, spec.summary, rows))
    return SpecDigest(
        result=spec,
        status=_status(spec),
        tally=_tally(spec.gates),
        errors=_front(errors.values(), in_full),
        failures=_front(failed, in_full),
        listed=_front(listed, rows),
        listed_title=f"{'Other gates' if failed or errors else 'Gates'}: {_tally(listed)}",
        notes=_front(spec.notes, in_full),
        summary=summary,
        cells_left_out=len(spec.summary.cells[rows:]) if spec.summary else 0,
        rows=rows,
    )


def _worst_cells(spec: SpecResult, summary: Summary, most: int) -> tuple[Cell, ...]:
    """In their own order. Failed gates, then regressions, then most mistakes decide which stay."""
    failed = {(g.class_name, g.size, g.slice) for g in spec.gates if g.outcome == "failed"}
    failed_classes = {class_name for class_name, _, _ in failed}

    def badness(cell: Cell) -> tuple[bool | int, ...]:
        new, old = cell.candidate, cell.baseline or cell.candidate
        return (
            (cell.class_name, cell.size, cell.slice) in failed,
            cell.class_name in failed_classes,
            max(new.misses - old.misses, new.false_positives - old.false_positives, 0),
            cell.slice == ALL,
            new.misses + new.false_positives,
        )

    kept = set(sorted(summary.cells, key=badness, reverse=True)[:most])
    return tuple(cell for cell in summary.cells if cell in kept)


def name_text(name: object) -> str:
    """A name, an id or a path on one line."""
    return _shortened(printable(str(name)), _LONGEST_NAME)


def message_text(message: str) -> str:
    lines = [_shortened(printable(line), _LONGEST_LINE) for line in message.split("\n")]
    kept = bisect(list(accumulate(len(line) + 1 for line in lines)), _LONGEST_MESSAGE)
    if kept < len(lines):
        lines[kept:] = [f"... and {counted(len(lines) - kept, 'more line')}"]
    return "\n".join(lines)


def item_name(spec: SpecResult, gate: GateResult) -> str:
    """The gate's id, less the file."""
    return gate.id.removeprefix(f"{spec.path}::")


def _shortened(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[: longest // 2]}...{text[-longest // 2 :]}"
