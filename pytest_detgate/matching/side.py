"""The truths or the detections of a search, in order of image."""

from __future__ import annotations

from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from pytest_detgate.boxes import Boxes, Floats, Ints, Mask
from pytest_detgate.matching.ordering import order_by_id
from pytest_detgate.matching.pairs import at_rows, edges_of


class Side(Struct, frozen=True):
    boxes: Boxes
    rows: Ints | slice
    """A slice wherever the boxes came in order, since its columns cost no copy."""
    image: Ints
    """Per row, a number for its image that the other side shares."""

    @classmethod
    def by_image(cls, boxes: Boxes, rows: Ints | None) -> Side:
        """The order is stable. None stands for all rows."""
        chosen = slice(0, len(boxes)) if rows is None else rows
        side = cls(boxes, chosen, boxes.image[chosen])
        return side if (side.image[1:] >= side.image[:-1]).all() else side[order_by_id(side.image)]

    def __len__(self) -> int:
        return len(self.image)

    def __getitem__(self, places: Ints) -> Side:
        return Side(self.boxes, self.rows_at(places), self.image.take(places))

    @property
    def images(self) -> int:
        return int(self.image[-1]) + 1 if len(self) else 0

    def rows_at(self, places: Ints) -> Ints:
        return places + self.rows.start if isinstance(self.rows, slice) else self.rows.take(places)

    def column(self, name: str) -> NDArray[Any]:
        return at_rows(getattr(self.boxes, name), self.rows)

    def edges(self) -> Floats:
        return edges_of(self.boxes, self.rows)

    def starts_of(self, images: Ints) -> Ints:
        return self.image.searchsorted(images.astype(self.image.dtype))  # Or it would convert all.

    def of_images(self, chosen: Mask) -> Side:
        """The chosen images are numbered afresh."""
        images = np.flatnonzero(chosen)
        ends = self.starts_of(images + 1)
        counts = ends - self.starts_of(images)
        places = np.repeat(ends - np.cumsum(counts), counts) + np.arange(counts.sum())
        return Side(self.boxes, self.rows_at(places), np.repeat(np.arange(len(images)), counts))

    def numbered_from(self, first_image: int) -> Side:
        return Side(self.boxes, self.rows, np.subtract(self.image, first_image, dtype=np.intp))

    def part(self, run: slice) -> Side:
        image = self.image[run]
        if isinstance(self.rows, slice):
            start = self.rows.start + run.start
            return Side(self.boxes, slice(start, start + len(image)), image)
        return Side(self.boxes, self.rows[run], image)
