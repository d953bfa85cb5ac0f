"""What one source says in its own words, before it is joined to the validation set."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pytest_detgate.boxes import Boxes, Ints, Mask
from pytest_detgate.errors import Place


@dataclass(frozen=True)
class Places:
    """Where each box was read, so that a message can point at it."""

    files: Sequence[str | Path]
    file: Ints
    line: Ints | None = None

    def of(self, row: int) -> Place:
        line = None if self.line is None else int(self.line[row])
        return Place(self.files[self.file[row]], line)

    def __getitem__(self, rows: Mask | Ints) -> Places:
        return Places(self.files, self.file[rows], None if self.line is None else self.line[rows])


@dataclass(frozen=True)
class Reading:
    boxes: Boxes
    """In file order. ``image`` indexes ``images``, and ``class_id`` indexes ``labels``."""
    images: Sequence[str]
    labels: Sequence[str]
    places: Places
    numbered: bool = False
    """The labels are class ids in decimal, still to be named."""
    names: Mapping[int, str] = field(default_factory=dict)
    """The class ids and names that the files or the model declare."""
    normalized: bool = False
    """Coordinates are fractions of the image size."""
    complete: bool = False
    """``images`` are ids of the set and say exactly which images the model processed."""
    notes: tuple[str, ...] = ()
