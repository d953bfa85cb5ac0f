"""Chooses the gates of a first spec, with each limit at today's value and some slack."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

from pytest_detgate.core.wording import as_id
from pytest_detgate.result import Summary, Tally
from pytest_detgate.spec.section import ALL, EACH


class Line(NamedTuple):
    """One limit of a gate. With no key, it is only a comment on a limit that is left out."""

    key: str = ""
    value: str = ""
    comment: str = ""


class DraftGate(NamedTuple):
    """A gate that is about to be written. One with no scope holds only comments."""

    scope: dict[str, str]
    lines: list[Line]

    def as_written(self) -> dict[str, Any]:
        return self.scope | {line.key: line.value for line in self.lines if line.key}


def gates_on_counts(today: Summary, slack: Fraction) -> Iterator[DraftGate]:
    """Gives a gate on all misses and false positives together, and one for each cell."""
    yield DraftGate({"class": ALL}, list(_limits(today.total.candidate, slack)))
    cells = today.cells if len(today.cells) > 1 else ()
    detected = {
        cell.class_name
        for cell in cells
        if cell.candidate.true_positives or cell.candidate.false_positives
    }
    ids = Counter(as_id(name) for name in {cell.class_name for cell in cells})
    for number, cell in enumerate(cells, 1):
        name = cell.class_name
        if name not in detected:
            if cell.candidate.truths:
                size = "" if cell.size == ALL else f", {cell.size}"
                reason = f"No gate for {name!r}{size}: the model never detects this class."
                yield DraftGate({}, [Line(comment=reason)])
        elif name not in (ALL, EACH):
            scope = {"class": name} | ({} if cell.size == ALL else {"size": cell.size})
            # Two names may differ only in characters that a test id leaves out.
            apart = {"name": f"gate{number}"} if ids[as_id(name)] > 1 else {}
            yield DraftGate(scope | apart, list(_limits(cell.candidate, slack)))


def _limits(tally: Tally, slack: Fraction) -> Iterator[Line]:
    if tally.true_positives:
        # A limit that allows every miss could never fail.
        misses = min(with_slack(tally.misses, slack), tally.truths - 1)
        percent = rounded_up(Fraction(100 * misses, tally.truths), Fraction(100, tally.truths))
        today = f"today {tally.misses:,}" if slack else f"{tally.misses:,}"
        yield Line("max_miss_rate", f"{percent}%", f"{today} of {tally.truths:,}")
    elif tally.truths:
        yield Line(comment=f"No limit on misses: the model finds 0 of {tally.truths:,}.")
    false = tally.false_positives
    yield Line(
        "max_false_positives", str(with_slack(false, slack)), f"today {false:,}" * bool(slack)
    )


def with_slack(mistakes: int, slack: Fraction) -> int:
    """Gives how many mistakes to allow. Any slack allows at least one more, so it acts on 0 too."""
    return max(math.ceil(mistakes * (1 + slack)), mistakes + bool(slack))


def rounded_up(value: Fraction, step: Fraction, decimals: int = 1) -> str:
    """Gives a limit that the value meets, with enough decimals that one more step exceeds it."""
    while 0 < step < Fraction(1, 10**decimals):
        decimals += 1
    whole, part = divmod(math.ceil(value * 10**decimals), 10**decimals)
    return f"{whole}.{part:0{decimals}}".rstrip("0").removesuffix(".")
