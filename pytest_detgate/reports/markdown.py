"""``--detgate-markdown``: for a pull request comment or a job summary.

Whatever may hold users' text stands in code spans or fences. Escaping would not do: GitHub and
GitLab still turn @names, #numbers and bare URLs in escaped text into mentions and links.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from pytest_detgate.core.wording import counted, format_value
from pytest_detgate.reports.digest import (
    STATUS_WORDS,
    UPDATE_WORDS,
    Digest,
    SpecDigest,
    fitted,
    item_name,
    message_text,
    name_text,
)
from pytest_detgate.reports.text import closing_line, gate_text, inert, summary_rows
from pytest_detgate.result import GateResult, RunResult, Summary
from pytest_detgate.spec.gates import LIMIT_KEYS

_MOST_BYTES = 60_000
"""GitHub refuses a comment of more than 65,536 characters."""
_MOST_ROWS = 450
_MOST_OBJECTS = 10
_MOST_ROWS_UNFOLDED = 20

_SIGNS = {"failed": "❌", "unchecked": "⚠️", "passed": "✅"}


def render_markdown(run: RunResult) -> str:
    return fitted(run, lambda cut: "\n\n".join(_blocks(cut)) + "\n", _MOST_ROWS, _MOST_BYTES)


def _blocks(run: Digest) -> Iterator[str]:
    yield f"## {_SIGNS[run.status]} detgate: {STATUS_WORDS[run.status]}"
    yield run.tally
    yield from map(_fenced, run.errors.shown)
    yield from _left_out(run.errors.left_out, "more error")
    for spec in run.specs.shown:
        yield f"### {_SIGNS[spec.status]} {_name(spec.result.path)}: {spec.tally}"
        yield from _red_gates(spec)
        if spec.result.update:
            yield UPDATE_WORDS[spec.result.update]
        if spec.notes.shown:
            yield _fenced("\n".join(spec.notes.shown))
        yield from _left_out(spec.notes.left_out, "more note")
        if spec.summary:
            yield from _counts(spec.summary, spec.cells_left_out)
        if spec.listed:
            yield from _other_gates(spec)
    yield from _left_out(run.specs.left_out, "more spec")


def _red_gates(spec: SpecDigest) -> Iterator[str]:
    for first, *others in spec.errors.shown:
        more = f" and {counted(len(others), 'more gate')}" if others else ""
        yield f"**error** {_name(item_name(spec.result, first))}{more}"
        yield _explained(first)
    yield from _left_out(spec.errors.left_out, "more error")
    for gate in spec.failures.shown:
        yield f"**failed** {_name(item_name(spec.result, gate))}"
        yield _explained(gate)


def _explained(gate: GateResult) -> str:
    groups = tuple(replace(group, first=group.first[:_MOST_OBJECTS]) for group in gate.mistakes)
    return _fenced(gate_text(replace(gate, mistakes=groups)))


def _counts(summary: Summary, left_out: int) -> Iterator[str]:
    header, *rows = summary_rows(summary)
    names = header.index("truths")
    legend = "; baseline -> candidate (change)" if summary.total.baseline else ""
    blocks = [
        f"{counted(summary.images, 'image')}, {_name(summary.rules)}{legend}",
        _table(header, ([*map(_name, row[:names]), *row[names:]] for row in rows), names),
        *_left_out(left_out, "row"),
    ]
    yield from _folded("Counts by class and size", blocks, len(rows) <= _MOST_ROWS_UNFOLDED)
    yield f"**{closing_line(summary)}**"


def _other_gates(spec: SpecDigest) -> Iterator[str]:
    gates = spec.listed.shown
    header = ["outcome", "gate", "remark", "value", "limit"]
    rows = [
        [gate.outcome, _name(item_name(spec.result, gate)), _remark(gate), *_figures(gate)]
        for gate in gates
    ]
    remarks = header.index("remark")
    if not any(row[remarks] for row in rows):
        for row in (header, *rows):
            del row[remarks]
    blocks = [_table(header, rows, len(header) - 2), *_left_out(spec.listed.left_out, "more gate")]
    yield from _folded(spec.listed_title, blocks, spec.listed_needs_a_look)


def _remark(gate: GateResult) -> str:
    remark = gate.message if gate.outcome == "skipped" else gate.remark
    return _name(remark) if remark else ""


def _figures(gate: GateResult) -> list[str]:
    key = LIMIT_KEYS[gate.key]
    value = format_value(gate.value, gate.unit, unlike=gate.limit)
    limit = format_value(gate.limit, gate.unit, unlike=gate.value)
    if gate.limit is not None:
        limit = f"{'≤' if key.bound == 'max' else '≥'} {limit}"
    return [text.replace("%", " points") if key.change else text for text in (value, limit)]


def _left_out(count: int, what: str) -> Iterator[str]:
    if count:
        yield f"*Left out: {counted(count, what)}. `--detgate-json` has every one.*"


def _folded(title: str, blocks: Sequence[str], is_open: bool) -> list[str]:
    tag = "<details open>" if is_open else "<details>"
    return [f"{tag}<summary>{title}</summary>", *blocks, "</details>"]


def _table(header: Sequence[str], rows: Iterable[Sequence[str]], left: int) -> str:
    """The first ``left`` columns are flush left. A pipe ends a cell even inside a code span."""
    rule = ["---" if column < left else "--:" for column in range(len(header))]
    escaped = ((cell.replace("|", r"\|") for cell in row) for row in [header, rule, *rows])
    return "\n".join(f"| {' | '.join(row)} |" for row in escaped)


def _name(name: str) -> str:
    text = inert(name_text(name))
    ticks = _backticks(text, 1)
    if text and ticks == "`" and text == text.strip():
        return f"`{text}`"
    # A renderer strips one space from each end, which keeps the text's own backticks apart.
    return f"{ticks} {text} {ticks}"


def _fenced(message: str) -> str:
    text = inert(message_text(message))
    ticks = _backticks(text, 3)
    return f"{ticks}text\n{text}\n{ticks}"


def _backticks(text: str, fewest: int) -> str:
    """More in a row than the text has."""
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", text))])
