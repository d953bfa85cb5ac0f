"""Rules out most pairs of an image without scoring them, 64 truths at a time.

Each truth is one bit of its image's words. Every axis is cut into cells, and for each cell a table
holds the truths that a detection with an edge there could reach. A detection looks up its four
edges and its class; the truths in all five sets are its candidates.
"""

from __future__ import annotations

import math
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from pytest_detgate.boxes import Floats, Ints
from pytest_detgate.matching.criteria import Reach
from pytest_detgate.matching.pairs import NOISE

WORD = 64
Bits = NDArray[np.uint64]
"""Sets of truths, with a row of words for each. Little-endian, so that bytes unpack in order."""

_EVEN_CELLS_UP_TO = 16  # Words. Busier images repay cells that follow where the truths are.
# With x1 and y1 mirrored, each edge of a detection has only to be large enough.
_MIRROR = np.array([[-1.0], [-1.0], [1.0], [1.0]])


class Members:
    """The truths of some images, by image and by place in that image, both counted from 0."""

    def __init__(self, image: Ints, place: Ints, words: int) -> None:
        self.images, self.words = int(image[-1]) + 1, words
        self._word = image * words + (place >> 6)
        self._bit = np.uint64(1) << (place & 63).astype(np.uint64)

    def table(self, keys: Ints, size: int) -> Bits:
        """The truths with each key, at the row ``key * images + image``."""
        table = np.zeros(size * self.images * self.words, "<u8")
        for word in np.atleast_2d(keys * (self.images * self.words) + self._word):
            np.add.at(table, word, self._bit)
        return table.reshape(-1, self.words)


class EdgeTable:
    """Never leaves out a truth within reach, since a larger coordinate never has a lower cell."""

    @np.errstate(all="ignore")
    def __init__(self, members: Members, edges: Floats, reach: Reach, cells: int) -> None:
        centres = np.add(edges[:2] / 2, edges[2:] / 2, order="C")
        mirrored = np.vstack([-centres, centres])
        self._low, self._high = (end(mirrored, axis=1, keepdims=True) for end in (np.min, np.max))
        self._scale = (cells - 0.5) / (self._high - self._low)
        self._borders = None
        if members.words > _EVEN_CELLS_UP_TO or not np.isfinite(np.log(self._scale)).all():
            self._borders = np.sort(mirrored)[:, np.arange(1, cells) * edges.shape[1] // cells]

        self._trim = _trim(reach)
        radius = _radius(edges, centres, reach)
        mirrored[:2] -= radius
        mirrored[2:] -= radius
        self._images = members.images
        self._table = members.table(self._cells(mirrored) * 4 + np.arange(4)[:, None], 4 * cells)
        # Far faster than bitwise_or.accumulate, which walks each column on its own.
        for before, cell in pairwise(self._table.reshape(cells, -1)):
            cell |= before

    def within_reach(self, edges: Floats, image: Ints) -> Bits:
        mirrored = np.multiply(edges, _MIRROR, order="C")
        if self._trim:
            trimmed = mirrored[:2] * self._trim
            trimmed += mirrored[2:] * self._trim
            mirrored[:2] -= trimmed
            mirrored[2:] -= trimmed
        rows = self._cells(mirrored)
        rows *= 4 * self._images
        rows += image
        found: Bits = self._table.take(rows[0], axis=0)
        for edge in (1, 2, 3):
            found &= self._table[edge * self._images :].take(rows[edge], axis=0)
        return found

    def _cells(self, mirrored: Floats) -> NDArray[np.intp]:
        """Overwrites its argument."""
        if self._borders is not None:
            return np.array(list(map(np.searchsorted, self._borders, mirrored)))
        for row, low, high in zip(mirrored, self._low[:, 0], self._high[:, 0], strict=True):
            row.clip(low, high, out=row)
        mirrored -= self._low
        mirrored *= self._scale
        return mirrored.astype(np.intp)


def _trim(reach: Reach) -> float:
    """Two boxes within reach still meet with this share of their sides cut off at each end.

    At an IoU of t, the overlap on each axis is at least t / (1 + t) of both sides together.
    """
    return (0.5 if reach.iou is None else reach.iou / (1 + reach.iou)) * (1 - 4 * NOISE)


def _radius(edges: Floats, centres: Floats, reach: Reach) -> Floats:
    """On each axis, how far short of a truth's centre a trimmed detection may stop."""
    radius: float | Floats = -math.inf
    if reach.iou is not None:
        radius = (edges[2:] - centres) * (1 - 2 * _trim(reach) + NOISE)
    if reach.distance is not None:
        radius = np.maximum(radius, reach.distance * (1 + NOISE) + 2 * NOISE)
    return np.abs(centres) * 2e-15 + radius  # Far from 0, floats are coarse.
