"""Writes the report for ``--detgate-markdown``, for a pull request or a CI job.

All text that may come from a user is put in code spans or code fences. Escaping is not enough,
because GitHub and GitLab still turn @names, #numbers and URLs in escaped text into links.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from pytest_detgate.core.wording import counted, format_value
from pytest_detgate.reports.contents import (
    STATUS_WORDS,
    UPDATE_WORDS,
    RunContents,
    SpecContents,
    message_text,
    name_text,
    render_to_fit,
)
from pytest_detgate.reports.text import closing_line, gate_text, inert, summary_rows, video_lines
from pytest_detgate.result import GateResult, RunResult, Summary
from pytest_detgate.spec.gates import LIMIT_KEYS

_MOST_BYTES = 60_000  # GitHub refuses a comment of more than 65,536 characters.
_MOST_ROWS = 450
_MOST_OBJECTS = 10
_MOST_ROWS_UNFOLDED = 20

_SIGNS = {"failed": "❌", "unchecked": "⚠️", "partial": "⚠️", "passed": "✅"}


def render_markdown(run: RunResult) -> str:
    """Gives the run as Markdown that is short enough for a pull request comment."""
    return render_to_fit(run, _render, _MOST_ROWS, _MOST_BYTES)


def _render(run: RunContents) -> str:
    return "\n\n".join(_paragraphs(run)) + "\n"


def _paragraphs(run: RunContents) -> Iterator[str]:
    yield f"## {_SIGNS[run.status]} detgate: {STATUS_WORDS[run.status]}"
    yield ". ".join(filter(None, (run.outcome_counts, run.when)))
    if run.not_run.shown:
        yield "\n".join(f"- {_code_line(line)}" for line in run.not_run.shown)
    yield from _left_out(run.not_run.left_out, "more spec")
    yield from map(_code_fence, run.errors.shown)
    yield from _left_out(run.errors.left_out, "more error")
    for table in run.side_by_side.shown:
        header, *rows = table.as_text()
        yield f"### {_code_span(table.path)}: side by side"
        cells = ([_code_span(name), *map(_marked, values)] for name, *values in rows)
        yield _table([name and _code_span(name) for name in header], cells, 1)
    yield from _left_out(run.side_by_side.left_out, "more table")
    for spec in run.specs.shown:
        yield f"### {_SIGNS[spec.status]} {_code_span(spec.result.path)}: {spec.outcome_counts}"
        yield from _errors_and_failures(spec)
        if spec.record:
            yield "\n".join(f"- {label}: {_code_line(text)}" for label, text in spec.record)
        if spec.result.update:
            yield UPDATE_WORDS[spec.result.update]
        if spec.notes.shown:
            yield _code_fence("\n".join(spec.notes.shown))
        yield from _left_out(spec.notes.left_out, "more note")
        if spec.summary:
            yield from _counts(spec.summary, spec.cells_left_out)
        if spec.listed:
            yield from _other_gates(spec)
    yield from _left_out(run.specs.left_out, "more spec")


def _marked(cell: str) -> str:
    return re.sub("^(FAILED|ERROR)", rf"{_SIGNS['failed']} \1", cell)


def _errors_and_failures(spec: SpecContents) -> Iterator[str]:
    for check, gates in spec.checks.shown:
        stopped = f" stopped {_first_of(spec, gates)}" if gates else ""
        yield f"**sanity check** `{check.check}`{stopped}"
        yield _code_fence(check.message)
    yield from _left_out(spec.checks.left_out, "more sanity check")
    for gates in spec.errors.shown:
        yield f"**error** {_first_of(spec, gates)}"
        yield _explanation(gates[0])
    yield from _left_out(spec.errors.left_out, "more error")
    for gate in spec.failures.shown:
        yield f"**failed** {_code_span(spec.result.name_of(gate))}"
        yield _explanation(gate)


def _first_of(spec: SpecContents, gates: Sequence[GateResult]) -> str:
    more = f" and {counted(len(gates) - 1, 'more gate')}" if gates[1:] else ""
    return _code_span(spec.result.name_of(gates[0])) + more


def _explanation(gate: GateResult) -> str:
    groups = tuple(replace(group, first=group.first[:_MOST_OBJECTS]) for group in gate.mistakes)
    return _code_fence(gate_text(replace(gate, mistakes=groups)))


def _counts(summary: Summary, left_out: int) -> Iterator[str]:
    header, *rows = summary_rows(summary)
    names = header.index("truths")
    legend = "; baseline -> candidate (change)" if summary.total.baseline else ""
    paragraphs = [
        f"{counted(summary.images, 'image')}, {_code_span(summary.rules)}{legend}",
        _table(header, ([*map(_code_span, row[:names]), *row[names:]] for row in rows), names),
        *_left_out(left_out, "row"),
    ]
    yield from _details("Counts by class and size", paragraphs, len(rows) <= _MOST_ROWS_UNFOLDED)
    yield f"**{closing_line(summary)}**"
    yield from video_lines(summary)


def _other_gates(spec: SpecContents) -> Iterator[str]:
    """Yields a table with one row for each gate that is not shown in full."""
    header = ["outcome", "gate", "remark", "value", "limit"]
    rows = []
    for gate in spec.listed.shown:
        name = _code_span(spec.result.name_of(gate))
        rows.append([gate.outcome, name, _reason(gate), *_value_and_limit(gate)])
    reasons = header.index("remark")
    if not any(row[reasons] for row in rows):
        for row in (header, *rows):
            del row[reasons]
    paragraphs = [
        _table(header, rows, len(header) - 2),
        *_left_out(spec.listed.left_out, "more gate"),
    ]
    yield from _details(spec.listed_title, paragraphs, spec.lists_a_breach)


def _reason(gate: GateResult) -> str:
    """Gives why a gate was skipped or why its breach was forgiven, or nothing."""
    reason = gate.message if gate.outcome == "skipped" else gate.remark
    return _code_span(reason) if reason else ""


def _value_and_limit(gate: GateResult) -> list[str]:
    key = LIMIT_KEYS[gate.key]
    value = format_value(gate.value, gate.unit, unlike=gate.limit)
    limit = format_value(gate.limit, gate.unit, unlike=gate.value)
    if gate.limit is not None:
        limit = f"{'≤' if key.bound == 'max' else '≥'} {limit}"
    return [text.replace("%", " points") if key.change else text for text in (value, limit)]


def _left_out(count: int, what: str) -> Iterator[str]:
    if count:
        yield f"*Left out: {counted(count, what)}. `--detgate-json` has them all.*"


def _details(title: str, paragraphs: Sequence[str], is_open: bool) -> list[str]:
    tag = "<details open>" if is_open else "<details>"
    return [f"{tag}<summary>{title}</summary>", *paragraphs, "</details>"]


def _table(header: Sequence[str], rows: Iterable[Sequence[str]], left: int) -> str:
    """Gives a table whose first ``left`` columns are aligned left, and the others right."""
    rule = ["---" if column < left else "--:" for column in range(len(header))]
    # A pipe ends a cell even inside a code span.
    escaped = ((cell.replace("|", r"\|") for cell in row) for row in [header, rule, *rows])
    return "\n".join(f"| {' | '.join(row)} |" for row in escaped)


def _code_span(name: str) -> str:
    return _code_line(name_text(name))


def _code_line(line: str) -> str:
    text = inert(message_text(line))
    ticks = _backticks(text, 1)
    if text and ticks == "`" and text == text.strip():
        return f"`{text}`"
    # A renderer strips one space from each end, which keeps the text's own backticks apart.
    return f"{ticks} {text} {ticks}"


def _code_fence(message: str) -> str:
    text = inert(message_text(message))
    ticks = _backticks(text, 3)
    return f"{ticks}text\n{text}\n{ticks}"


def _backticks(text: str, fewest: int) -> str:
    """Gives a run of at least ``fewest`` backticks that is longer than any in the text."""
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", text))])
