"""Chooses what fits in a Markdown or HTML report, with the worst gates first."""

from __future__ import annotations

from bisect import bisect
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from typing import Generic, TypeVar, get_args

from msgspec import Struct
from msgspec.structs import replace

from pytest_detgate.core.wording import counted, printable
from pytest_detgate.reports.problems import checks_on, without_repeats
from pytest_detgate.reports.record import left_out_lines, record_rows, run_text
from pytest_detgate.reports.side_by_side import SideBySide, side_by_side
from pytest_detgate.result import (
    Cell,
    GateResult,
    Outcome,
    RaisedCheck,
    RunResult,
    SpecResult,
    Status,
    Summary,
)
from pytest_detgate.spec.section import ALL

_T = TypeVar("_T")

STATUS_WORDS = {
    "failed": "Failed",
    "unchecked": "Nothing was checked",
    "partial": "Only part was checked",
    "passed": "Passed",
}
UPDATE_WORDS = {
    "written": "The stored baseline was updated.",
    "unchanged": "The stored baseline was already up to date.",
    "refused": "The update of the stored baseline was refused.",
}

_LONGEST_NAME = 200
_LONGEST_LINE = 600
_LONGEST_MESSAGE = 6000


def render_to_fit(
    run: RunResult,
    render: Callable[[RunContents], str],
    rows: int,
    most_bytes: int,
) -> str:
    """Renders the run, with fewer rows each time, until the text is under ``most_bytes``."""
    while True:
        text = render(_run_contents(run, rows))
        if len(text.encode()) < most_bytes or not rows:
            return text
        rows = rows * 2 // 3


class Truncated(Struct, Generic[_T], frozen=True):
    """Holds the first entries of a list, and the number of entries left out."""

    shown: Sequence[_T]
    left_out: int

    def __bool__(self) -> bool:
        return bool(self.shown or self.left_out)


class RunContents(Struct, frozen=True):
    """Holds the parts of a whole run that a report shows."""

    status: Status
    outcome_counts: str
    not_run: Truncated[str]
    """Each line names the gates of one spec that did not run."""
    when: str
    errors: Truncated[str]
    side_by_side: Truncated[SideBySide]
    specs: Truncated[SpecContents]


class SpecContents(Struct, frozen=True):
    """Holds the parts of one spec's result that a report shows."""

    result: SpecResult
    status: Status
    outcome_counts: str
    record: Sequence[tuple[str, str]]
    checks: Truncated[tuple[RaisedCheck, list[GateResult]]]
    """Each entry is a sanity check that was not accepted, with the gates that it stopped."""
    errors: Truncated[list[GateResult]]
    """Each entry holds the gates that were stopped by the same error."""
    failures: Truncated[GateResult]
    """These failed gates are shown in full."""
    listed: Truncated[GateResult]
    """These gates get one line each: further failures, then forgiven breaches, then the rest."""
    listed_title: str
    notes: Truncated[str]
    summary: Summary | None
    """The spec's summary with only its worst cells."""
    cells_left_out: int
    rows: int
    """The most entries that any list of this spec may have."""

    @property
    def has_only_errors(self) -> bool:
        """Says whether some gate met an error, and none failed."""
        outcomes = {gate.outcome for gate in self.result.gates}
        return "error" in outcomes and "failed" not in outcomes

    @property
    def lists_a_breach(self) -> bool:
        """Says whether a listed gate is over its limit, whether it failed or was forgiven."""
        return any(gate.remark or gate.outcome == "failed" for gate in self.listed.shown)


def _run_contents(run: RunResult, rows: int) -> RunContents:
    """Chooses the specs to show, worst first, and divides the rows among them."""
    failing = sum(spec.status == "failed" for spec in run.specs) + bool(run.errors)
    gates = (gate for spec in run.specs for gate in spec.gates)
    outcome_counts = _outcome_counts(gates, len(run.deselected))
    if run.counted_errors:
        outcome_counts = (
            f"{counted(run.counted_errors, 'error')} outside the gates, {outcome_counts}"
        )
    worst_first = sorted(run.specs, key=lambda spec: get_args(Status).index(spec.status))
    specs = _truncate(worst_first, rows // 3)
    contents = []
    for spec in specs.shown:
        sharing_specs = len(specs.shown)
        if spec.status == "failed":  # Specs that pass take no rows away from those that fail.
            sharing_specs = min(sharing_specs, failing)
        contents.append(_spec_contents(spec, rows // sharing_specs))
    most_lines = min(rows // 3, 20)
    return RunContents(
        status=run.status,
        outcome_counts=outcome_counts,
        not_run=_truncate(left_out_lines(run), most_lines),
        when=run_text(run),
        errors=_truncate(run.errors, most_lines),
        side_by_side=_truncate(side_by_side(run), rows // 40),
        specs=Truncated(contents, specs.left_out),
    )


def _spec_contents(spec: SpecResult, rows: int) -> SpecContents:
    errors: dict[str, list[GateResult]] = {}
    stopped = {check: list[GateResult]() for check in spec.sanity if not check.is_accepted}
    for gate in (gate for gate in spec.gates if gate.outcome == "error"):
        groups = [stopped[check] for check in checks_on(spec, gate)]
        for group in groups or [errors.setdefault(gate.message, [])]:
            group.append(gate)
    in_full = min(rows // 8 + 1, 30)
    above = {check.message: "above" for check in stopped}
    failed = [without_repeats(spec, gate, above) for gate in spec.gates if gate.outcome == "failed"]
    others = [gate for gate in spec.gates if gate.outcome not in ("failed", "error")]
    others.sort(key=lambda gate: (not gate.remark, gate.outcome == "passed"))
    listed = [*failed[in_full:], *others]
    title = "Gates" if len(others) == len(spec.gates) else "Other gates"
    summary = spec.summary and replace(spec.summary, cells=_worst_cells(spec, spec.summary, rows))
    return SpecContents(
        result=spec,
        status=spec.status,
        outcome_counts=_outcome_counts(spec.gates, len(spec.deselected)),
        record=record_rows(spec),
        checks=_truncate(stopped.items(), in_full),
        errors=_truncate(errors.values(), in_full),
        failures=_truncate(failed, in_full),
        listed=_truncate(listed, rows),
        listed_title=f"{title}: {_outcome_counts(listed)}",
        notes=_truncate(spec.notes, in_full),
        summary=summary,
        cells_left_out=len(spec.summary.cells[rows:]) if spec.summary else 0,
        rows=rows,
    )


def _outcome_counts(gates: Iterable[GateResult], not_run: int = 0) -> str:
    """Gives how many gates had each outcome, such as ``2 failed, 1 error, 9 passed``."""
    counts = Counter(gate.outcome for gate in gates)
    order: tuple[Outcome, ...] = ("failed", "error", "passed", "xfailed", "skipped")
    parts = [
        counted(counts[outcome], outcome, "errors" if outcome == "error" else outcome)
        for outcome in order
        if counts[outcome]
    ]
    if parts and not_run:
        parts.append(f"{not_run:,} not run")
    return ", ".join(parts) or "no gates ran"


def _worst_cells(spec: SpecResult, summary: Summary, most: int) -> tuple[Cell, ...]:
    """Gives the ``most`` worst cells of the summary, in their original order.

    The worst are those with a failed gate, then those that regressed, then those with the most
    mistakes.
    """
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


def _truncate(entries: Iterable[_T], most: int) -> Truncated[_T]:
    listed = list(entries)
    return Truncated(listed[:most], len(listed[most:]))


def name_text(name: object) -> str:
    """Gives a name, an id or a path as one printable line of limited length."""
    return _shortened(printable(str(name)), _LONGEST_NAME)


def message_text(message: str) -> str:
    """Gives a message as printable text, with long lines and long endings cut."""
    lines = [_shortened(printable(line), _LONGEST_LINE) for line in message.split("\n")]
    kept = bisect(list(accumulate(len(line) + 1 for line in lines)), _LONGEST_MESSAGE)
    if kept < len(lines):
        lines[kept:] = [f"... and {counted(len(lines) - kept, 'more line')}"]
    return "\n".join(lines)


def _shortened(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[: longest // 2]}...{text[-longest // 2 :]}"
