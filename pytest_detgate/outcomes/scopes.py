"""A scope, and the rows of boxes that fall in one."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from msgspec import Struct

from pytest_detgate.boxes import Boxes, Ints, Mask
from pytest_detgate.matching.ordering import order_by


class Scope(Struct, frozen=True):
    """None pools."""

    class_id: int | None = None
    size: str | None = None
    slice: str | None = None


class Selection(Struct, frozen=True):
    """At the deployed score, in file order: rows of truths, truths and detections."""

    hits: Ints
    misses: Ints
    false_positives: Ints


class Ranking(Struct, frozen=True):
    """The counted detections of a scope at every score, best first."""

    rows: Ints
    is_hit: Mask
    truths: int
    images: int


class RowsByClass:
    """Some rows of boxes, arranged so that those of one class cost no pass over the others."""

    def __init__(self, boxes: Boxes, rows: Ints) -> None:
        rows.flags.writeable = False
        self._boxes, self._rows = boxes, rows

    def of(self, class_id: int | None) -> Ints:
        """In the order given."""
        if class_id is None:
            return self._rows
        rows, starts = self._by_class
        return (
            rows[starts[class_id] : starts[class_id + 1]]
            if class_id + 1 < len(starts)
            else rows[:0]
        )

    @cached_property
    def _by_class(self) -> tuple[Ints, list[int]]:
        classes = self._boxes.class_id[self._rows]
        counts = np.bincount(classes)
        rows = self._rows[order_by(classes)] if len(counts) > 1 else self._rows
        rows.flags.writeable = False
        return rows, [0, *np.cumsum(counts).tolist()]
