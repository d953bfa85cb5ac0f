"""A guess at a mix-up, and what the guessers share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from pytest_detgate.boxes import Boxes
from pytest_detgate.spec.predictions import PredictionSource

T = TypeVar("T")


class Guess(NamedTuple):
    """Another reading of the sample."""

    boxes: Boxes
    finding: str
    """Completes "The predictions seem to ..."."""
    remedy: str
    weight: float = 1
    """What one match proves: less where the guess was fitted to the data, more if it is common."""
    truths: Boxes | None = None
    """Where the guess moves the boxes to other images, the truths of those."""
    to_beat: float = 0
    """A quality that the guess must exceed, to tell it from a weakness of the model."""


def by_vote(
    votes: Iterable[tuple[T, T]], room: Callable[[T], int] = lambda _: 1
) -> tuple[dict[T, T], int]:
    """From old to new, the best attested first while there is room; and how many votes agree."""
    counts, chosen = Counter(votes), dict[T, T]()
    for (old, new), _ in counts.most_common():
        if old not in chosen and list(chosen.values()).count(new) < room(new):
            chosen[old] = new
    return chosen, sum(counts[pair] for pair in chosen.items())


def set_keys(source: PredictionSource, *lines: str) -> str:
    """Tells the user to write these lines in the source."""
    quoted = " and ".join(f"`{line}`" for line in lines)
    first_key = lines[0].partition(":")[0]
    return f"Set {quoted} at {source.at(first_key)}."


def flow_map(entries: Iterable[tuple[object, str]]) -> str:
    """A YAML map on one line."""
    return "{" + ", ".join(f"{key}: {value!r}" for key, value in entries) + "}"


def change_export(source: PredictionSource, change: str) -> str:
    """The remedy where no key can mend it."""
    if source.onnx:
        return f"Check the model's export, and `layout` at {source.at('layout')}."
    what = f"the fixture {source.fixture!r}" if source.fixture else "the export"
    return f"No key mends that, so change {what}: {change}."
