"""Sets the candidates of a spec side by side, in one table for every report."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby

from msgspec import Struct

from pytest_detgate.core.wording import format_value
from pytest_detgate.metrics import METRICS
from pytest_detgate.result import GateResult, RunResult, SpecResult, Tally, VideoTally

_OF_TALLY = ("misses", "miss_rate", "false_positives", "precision")
_MOST_GATES = 30


class Row(Struct, frozen=True):
    """One metric or one gate, with a value for each model."""

    name: str
    unit: str
    baseline: float | None
    values: list[float | None]
    """Each candidate's own value, even if the limit is on a change."""
    outcomes: list[str | None] | None = None
    """A gate's outcome for each candidate. It is None where the gate did not run."""


class SideBySide(Struct, frozen=True):
    """The candidates of one spec: their totals, and then their gates, with failures first."""

    path: str
    candidates: list[str]
    passed: list[bool]
    totals: list[Row]
    gates: list[Row]

    def as_text(self) -> list[list[str]]:
        """Gives a header and the rows as plain text."""
        rows = [*self.totals, *self.gates[:_MOST_GATES]]
        has_baseline = any(row.baseline is not None for row in rows)
        verdicts = map(self._verdict, range(len(self.candidates)))
        table = [["", "baseline", *self.candidates], ["verdict", "", *verdicts]]
        for row in rows:
            outcomes = row.outcomes or ["passed"] * len(row.values)
            cells = (_cell(*own, row.unit) for own in zip(row.values, outcomes, strict=True))
            table.append([row.name, format_value(row.baseline, row.unit), *cells])
        if more := len(self.gates[_MOST_GATES:]):
            table.append([f"... and {more:,} more gates", *[""] * (len(self.candidates) + 1)])
        return table if has_baseline else [[row[0], *row[2:]] for row in table]

    def _verdict(self, column: int) -> str:
        outcomes = {row.outcomes[column] for row in self.gates if row.outcomes}
        if self.passed[column]:
            return "passed in part" if None in outcomes else "passed"
        return "FAILED" if "failed" in outcomes else "ERROR" if "error" in outcomes else "skipped"


def side_by_side(run: RunResult) -> Iterator[SideBySide]:
    """Gives a table for each spec of which several candidates ran."""
    for path, group in groupby(run.specs, lambda spec: spec.file):
        if len(specs := list(group)) > 1 and all(spec.candidate for spec in specs):
            names, passed = [str(spec.candidate) for spec in specs], [spec.passed for spec in specs]
            yield SideBySide(path, names, passed, list(_totals(specs)), _gates(specs))


def _totals(specs: Sequence[SpecResult]) -> Iterator[Row]:
    summaries = [spec.summary for spec in specs]
    totals = [summary.total if summary else None for summary in summaries]
    videos = [summary.video if summary else None for summary in summaries]
    for names, parts in ((_OF_TALLY, totals), (VideoTally.__struct_fields__, videos)):
        baseline = next((part.baseline for part in parts if part and part.baseline), None)
        for name in names:
            values = [_value(part.candidate, name) if part else None for part in parts]
            if any(value is not None for value in values):
                metric = METRICS[name]
                yield Row(metric.label, metric.unit, _value(baseline, name), values)
    waivers = [spec.record.waivers if spec.record else None for spec in specs]
    if any(waivers):
        waived = [own.misses + own.false_positives if own else None for own in waivers]
        yield Row("mistakes waived", "count", None, list(waived))


def _value(tally: Tally | VideoTally | None, name: str) -> float | None:
    return None if tally is None else getattr(tally, name)


def _gates(specs: Sequence[SpecResult]) -> list[Row]:
    by_name: dict[str, list[GateResult | None]] = {}
    for column, spec in enumerate(specs):
        for gate in spec.gates:
            by_name.setdefault(spec.name_of(gate), [None] * len(specs))[column] = gate
    rows = []
    for name, gates in by_name.items():
        ran = list(filter(None, gates))
        baseline = next((gate.baseline for gate in ran if gate.baseline is not None), None)
        values = [gate.candidate if gate else None for gate in gates]
        outcomes: list[str | None] = [gate.outcome if gate else None for gate in gates]
        rows.append(Row(name, ran[0].unit, baseline, values, outcomes))
    return sorted(rows, key=lambda row: not {"failed", "error"} & set(row.outcomes or ()))


def _cell(value: float | None, outcome: str | None, unit: str) -> str:
    text = format_value(value, unit)
    if outcome == "passed":
        return text
    word = outcome.upper() if outcome in ("failed", "error") else outcome or "not run"
    return word if value is None else f"{word} {text}"
