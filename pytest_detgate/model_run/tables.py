"""A ``Scope``, and the tables that a ``ModelRun`` gives for it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from pytest_detgate.core.boxes import Boxes, Ints, Mask
from pytest_detgate.core.ordering import chunks, order_by

_BOXES_AT_ONCE = 65_536


class Scope(Struct, frozen=True):
    """The part of the set that a gate looks at. A field that is None takes all of its kind."""

    class_id: int | None = None
    size: str | None = None
    slice: str | None = None
    video: int | None = None


WHOLE_SET = Scope()


class TruthOutcomes(Struct, frozen=True):
    """A table with one row per truth. A truth that is neither a hit nor a miss is not counted."""

    is_hit: Mask
    """A detection at or above ``min_score`` found it."""
    is_miss: Mask
    found_by: Ints
    """The row of the detection that finds it at any score, or -1."""


class DetectionOutcomes(Struct, frozen=True):
    """A table with one row per detection."""

    is_false_positive: Mask
    """It is at or above ``min_score``, finds no truth, and lies on none that is ignored."""
    finds: Ints
    """The row of the truth that it finds whatever its score is, or -1."""


class Counts(NamedTuple):
    """The numbers that every count and rate is made of. A field is a number or an array."""

    hits: Any
    misses: Any
    false_positives: Any
    images: Any
    empty_images: Any = None
    """These images have no truth of the class. Only ``per_image`` fills in the last two fields."""
    alarmed_images: Any = None
    """These are the empty images that have a false positive."""

    @property
    def truths(self) -> Any:
        return self.hits + self.misses

    @property
    def detections(self) -> Any:
        return self.hits + self.false_positives


class Selection(Struct, frozen=True):
    """The rows of a scope's hits and misses among the truths, and of its false positives."""

    hits: Ints
    misses: Ints
    false_positives: Ints


class Ranking(Struct, frozen=True):
    """The detections of a scope that are hits or false positives, at every score."""

    rows: Ints
    is_hit: Mask
    truths: int
    images: int


class GroupedRows:
    """Holds some rows of boxes, so that those of one group cost no pass over the others.

    ``chosen`` has the rows, or a flag for every box. The groups are the classes, unless ``video``
    gives the video of each image.
    """

    def __init__(self, boxes: Boxes, chosen: Mask | Ints, video: Ints | None = None) -> None:
        self.boxes, self._chosen, self._video = boxes, chosen, video

    def of(self, group: int | None) -> Ints:
        if group is None:
            return self._all
        rows, starts = self._sorted
        return rows[starts[group] : starts[group + 1]] if group + 1 < len(starts) else rows[:0]

    def in_parts(self) -> Iterator[Ints]:
        """Yields all rows, a few at a time. It needs flags."""
        for part in chunks(len(self._chosen), _BOXES_AT_ONCE):
            yield np.flatnonzero(self._chosen[part]) + part.start

    def _rows(self) -> Ints:
        chosen: Any = self._chosen
        return np.flatnonzero(chosen) if chosen.dtype == bool else chosen

    @cached_property
    def _all(self) -> Ints:
        return _read_only(self._rows())

    @cached_property
    def _sorted(self) -> tuple[Ints, list[int]]:
        boxes, rows = self.boxes, self._rows()
        groups = boxes.class_id[rows] if self._video is None else self._video[boxes.image[rows]]
        counts = np.bincount(groups)
        rows = rows[order_by(groups)] if len(counts) > 1 else rows
        return _read_only(rows), [0, *np.cumsum(counts).tolist()]


def _read_only(rows: Ints) -> Ints:
    rows.flags.writeable = False
    return rows
