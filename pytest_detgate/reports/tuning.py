"""Writes the terminal's text on choosing a ``min_score``."""

from __future__ import annotations

from collections.abc import Iterator

from pytest_detgate.core.wording import counted, format_value, listing, score_text
from pytest_detgate.core.yaml import on_one_line
from pytest_detgate.reports.text import aligned, inert
from pytest_detgate.result import ClassTuning, OperatingPoint, Tally, Tuning

POINT_HEADER = ("min_score", "misses", "false positives", "precision", "recall", "F1")


def tuning_text(tuning: Tuning) -> str:
    """Gives a table with each class's passing range and best F1, and then the map to paste."""
    rows = [row for one in tuning.classes for row in _class_rows(one)]
    lines = aligned([["class", "", *POINT_HEADER], *rows], left=2) if rows else []
    if len(tuning.classes) > 1:
        lines.append("Each range assumes that the other classes keep their present min_score.")
    if aside := tuning.left_aside:
        gates = counted(len(aside), "gate")
        lines.append(f"The ranges ignore {gates} that no min_score can pass: {listing(aside, 3)}.")
    return inert("\n".join([*lines, *_map_lines(tuning)]))


def point_cells(point: OperatingPoint) -> list[str]:
    """Gives the cells under POINT_HEADER."""
    counts = point.counts
    hits, false = counts.true_positives, counts.false_positives
    rates = (hits, hits + false), (hits, counts.truths), (2 * hits, counts.truths + hits + false)
    shares = (format_value(part / whole if whole else None, "rate") for part, whole in rates)
    return [score_text(point.min_score), f"{counts.misses:,}", f"{false:,}", *shares]


def _class_rows(one: ClassTuning) -> Iterator[list[str]]:
    rows = [["none passes", *[""] * len(POINT_HEADER)]]
    if one.passing:
        low, high = map(point_cells, one.passing)
        rows = [
            ["passes from", *low],
            ["to (and other ranges)" if one.has_other_ranges else "to", *high],
        ]
    if one.best_f1:
        rows.append(["best F1", *point_cells(one.best_f1)])
    for nth, row in enumerate(rows):
        yield ["" if nth else one.class_name, *row]


def _map_lines(tuning: Tuning) -> Iterator[str]:
    if tuning.min_score is None or tuning.total is None:
        yield tuning.why_no_map
        return
    gates = "every other gate" if tuning.left_aside else "every gate"
    yield f"This passes {gates}, with {_mistakes(tuning.total)}:"
    yield f"  min_score: {on_one_line(tuning.min_score)}"
    if tuning.baseline_min_score is not None:
        yield "Also add this under `baseline`, so that the baseline keeps its present scores:"
        yield f"  min_score: {on_one_line(tuning.baseline_min_score)}"


def _mistakes(total: Tally) -> str:
    false = counted(total.false_positives, "false positive")
    return f"{counted(total.misses, 'miss', 'misses')} and {false}"
