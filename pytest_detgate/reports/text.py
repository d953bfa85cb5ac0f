"""Writes the terminal's text: why a gate failed, and the summary of a spec."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import TYPE_CHECKING

from pytest_detgate.core.wording import counted, format_value, length_text, printable
from pytest_detgate.metrics import METRICS
from pytest_detgate.reports.record import record_rows
from pytest_detgate.result import Cell, GateResult, SpecResult, Summary, Tally
from pytest_detgate.result.mistakes import Mistake, MistakeGroup, Span

if TYPE_CHECKING:
    from pytest_detgate.reports.side_by_side import SideBySide

_MOST_ROWS = 60
_MOST_VIDEOS = 6
_WIDEST = 64
# GitHub Actions, Azure Pipelines and TeamCity run such text as a command if it is in a log.
_CI_COMMAND = r"(?im)^( *:)(?=:)|(#)(?=#(?:vso|teamcity)?\[)"


def gate_text(gate: GateResult) -> str:
    """Gives the explanation of a gate: its verdict, its mistakes and its advice.

    The verdict comes first, because pytest's short summary shows only the first line.
    """
    paragraphs = [
        [gate.message, gate.rules],
        [line for group in gate.mistakes for line in _group_lines(group, gate.class_name == "all")],
        gate.advice,
    ]
    joined = ("\n".join(filter(None, lines)) for lines in paragraphs)
    return inert("\n\n".join(filter(None, joined)))


def record_text(spec: SpecResult) -> str:
    """Gives the lines that say what was judged."""
    return inert("\n".join(aligned(record_rows(spec), left=2)))


def summary_text(spec: SpecResult, every_row: bool) -> str:
    """Gives a spec's notes and its table of counts. ``every_row`` keeps a long table whole."""
    lines = [*spec.notes]
    lines += [
        f"{spec.name_of(gate)}: {gate.message}; {gate.remark}"
        for gate in spec.gates
        if gate.remark and gate.outcome == "passed"
    ]
    curves = [  # The table shows the counts behind all other metrics.
        f"{spec.name_of(gate)}: {gate.message}"
        for gate in spec.gates
        if gate.outcome == "passed" and not gate.remark and METRICS[gate.metric].needs_all_scores
    ]
    summary = spec.summary
    if summary is None:
        return inert("\n".join([*lines, "No counts, because of the errors above."]))
    legend = "; baseline -> candidate (change)" if summary.total.baseline else ""
    lines.append(f"{counted(summary.images, 'image')}, {summary.rules}{legend}")
    cells = summary.cells if every_row else _worth_showing(summary.cells)
    left_out = len(summary.cells) - len(cells)
    rows = summary_rows(summary, cells)
    lines += aligned(rows, left=rows[0].index("truths"))
    if curves[_MOST_ROWS:] and not every_row:
        curves[_MOST_ROWS:] = [f"(-v shows {len(curves) - _MOST_ROWS:,} more)"]
    if left_out:
        lines.append(f"(-v shows {left_out:,} more rows, which are slices or are empty)")
    return inert("\n".join([*lines, closing_line(summary), *video_lines(summary), *curves]))


def side_by_side_text(table: SideBySide) -> str:
    return inert("\n".join(aligned(table.as_text(), left=1)))


def summary_rows(summary: Summary, cells: Sequence[Cell] | None = None) -> list[list[str]]:
    """Gives a header row and one row for each cell. The columns before ``truths`` hold names."""
    cells = summary.cells if cells is None else cells
    sliced = any(cell.slice != "all" for cell in cells)
    header = ["class", "size", "truths", "misses", "miss rate", "false positives", "precision"]
    rows = [["slice"] * sliced + header]
    for cell in cells:
        new, old = cell.candidate, cell.baseline or cell.candidate
        compared = cell.baseline is not None
        rows.append(
            [
                *([cell.slice] * sliced),
                cell.class_name,
                cell.size,
                f"{new.truths:,}",
                _change_text(old.misses, new.misses, "count", compared),
                _change_text(old.miss_rate, new.miss_rate, "rate", compared),
                _change_text(old.false_positives, new.false_positives, "count", compared),
                _precision_text(new, cell.baseline),
            ]
        )
    return rows


def closing_line(summary: Summary) -> str:
    """Gives the line under the table, with the mean miss rate and all false positives."""
    new, old = summary.total.candidate, summary.total.baseline
    mean = format_value(summary.mean_miss_rate, "rate")
    total = f"{new.false_positives:,}"
    if old:
        mean += f" (baseline {format_value(summary.baseline_mean_miss_rate, 'rate')})"
        total += f" (baseline {old.false_positives:,})"
    return f"mean miss rate {mean}, total false positives {total}"


def video_lines(summary: Summary) -> list[str]:
    """Gives a line each on the set's videos, the targets and the alarms, if there is video."""
    if not (video := summary.video):
        return []
    facts = [counted(video.videos, "video")]
    if video.hours is not None:
        facts.append(f"{video.hours:{',.0f' if video.hours >= 100 else '#.3g'}} hours")
    if video.targets is not None:
        short = f" ({video.too_short:,} too short to confirm, and left out)" * bool(video.too_short)
        facts.append(counted(video.targets, "target") + short)
    values: tuple[list[str], list[str]] = [], []
    for name in video.candidate.__struct_fields__:
        metric, new = METRICS[name], getattr(video.candidate, name)
        if new is not None:
            old = video.baseline and format_value(getattr(video.baseline, name), metric.unit)
            before = f"{old} -> " if old else ""
            text = f"{metric.label} {before}{format_value(new, metric.unit)}"
            values[metric.about_false_positives].append(text)
    return [f"{', '.join(facts)}; {video.rules}", *filter(None, map(", ".join, values))]


def mistake_cells(mistake: Mistake, with_class: bool) -> list[str]:
    """Gives the row that lists a mistake, or a span with one of its mistakes as the example."""
    class_name, span = [mistake.class_name] * with_class, mistake.span
    if span is None:
        return [mistake.image, *class_name, mistake.where, mistake.cause, mistake.detail]
    example = "; ".join(filter(None, (mistake.where, mistake.detail)))
    which = " ".join([*class_name, "" if span.track is None else f"track {span.track}"]).strip()
    return [span.video, _frames_text(span), span.what, which, mistake.cause, example]


def span_text(span: Span) -> str:
    return f"{_frames_text(span)} {span.what}"


def _frames_text(span: Span) -> str:
    frames = f"frames {span.first}-{span.last}" if span.first < span.last else f"frame {span.last}"
    return frames if span.seconds is None else f"{frames} ({length_text(span.seconds / 3600)})"


def videos_line(group: MistakeGroup) -> str:
    """Gives the worst videos with their counts, unless the group's list already shows them."""
    if len(group.videos) < 2 or len(group.first) == len(group.videos) == group.total:
        return ""
    counts = [
        f"{one.video} {one.total:,}" + ("" if one.baseline is None else f" (was {one.baseline:,})")
        for one in group.videos[:_MOST_VIDEOS]
    ]
    if others := group.videos[_MOST_VIDEOS:]:
        rest = sum(one.total for one in others)
        counts.append(f"and {rest:,} in {counted(len(others), 'other video')}")
    return f"By video: {', '.join(counts)}"


def inert(text: str) -> str:
    """Gives the text with terminal codes and CI commands escaped, so that it is safe to print."""
    text = "\n".join(map(printable, text.split("\n")))
    return re.sub(_CI_COMMAND, r"\1\2\\", text) if "::" in text or "##" in text else text


def _group_lines(group: MistakeGroup, with_class: bool) -> Iterator[str]:
    yield f"{group.title} ({group.total:,})"
    rows = [mistake_cells(mistake, with_class) for mistake in group.first]
    yield from (f"  {line}" for line in aligned(rows, left=6))
    if group.spans == 0:
        yield "  These are in the spans above."
    if (more := group.entries - len(rows)) > 0:
        causes = ", ".join(f"{cause} {count:,}" for cause, count in group.causes.items())
        left_out = f"{more:,} more" if group.spans is None else counted(more, "more span")
        yield f"  ... and {left_out} (-v shows more). In all: {causes}"
    if by_video := videos_line(group):
        yield f"  {by_video}"


def _worth_showing(cells: Sequence[Cell]) -> Sequence[Cell]:
    """Gives the cells to print. A long table loses its empty cells first, and then its slices."""
    nothing = Tally(0, 0, 0)
    if len(cells) > _MOST_ROWS:
        cells = [cell for cell in cells if {cell.candidate, cell.baseline} - {nothing, None}]
    whole_set = [cell for cell in cells if cell.slice == "all"]
    return cells if len(cells) - len(whole_set) <= _MOST_ROWS else whole_set


def _change_text(old: float | None, new: float | None, unit: str, compared: bool) -> str:
    """Gives the baseline's value, the candidate's and the change, such as ``1 -> 4 (+3)``."""
    if not compared or old is None or new is None:
        return format_value(new, unit)
    change = f"{new - old:+,}" if unit == "count" else f"{(new - old) * 100:+.1f}"
    return (
        f"{format_value(old, unit)} -> {format_value(new, unit)} ({change if new != old else '='})"
    )


def _precision_text(new: Tally, old: Tally | None) -> str:
    """Gives one value if both models have the same, which keeps the table narrow."""
    shown = (format_value(tally.precision, "rate") for tally in (old, new) if tally)
    return " -> ".join(dict.fromkeys(shown))


def aligned(rows: Sequence[Sequence[str]], left: int) -> list[str]:
    """Gives the rows as lines. The first ``left`` columns align left, and the others right."""
    texts = [[printable(text) for text in row] for row in rows]
    # A very long name overflows its own row, so that it does not widen all the others.
    columns = ([0, *map(_width, column)] for column in zip(*texts, strict=True))
    widths = [max(width for width in column if width <= _WIDEST) for column in columns]

    def padded(index: int, text: str) -> str:
        padding = " " * (widths[index] - _width(text))
        return text + padding if index < left else padding + text

    used = [any(column) for column in zip(*texts, strict=True)]
    cells = (compress(enumerate(row), used) for row in texts)
    return ["  ".join(padded(*cell) for cell in row).rstrip() for row in cells]


def _width(text: str) -> int:
    """Gives the number of terminal columns that the text fills."""
    if text.isascii():
        return len(text)
    spacing = (char for char in text if not unicodedata.combining(char))
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in spacing)
