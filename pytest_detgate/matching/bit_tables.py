"""Rules out most pairs of an image without scoring them, 64 truths at a time.

Each truth is one bit of its image's words. Every axis is cut into cells, and for each cell a table
holds the truths that a detection with an edge there could reach. A detection looks up its four
edges and its class; the truths in all five sets are its candidates.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import reduce
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from pytest_detgate.core.boxes import Floats, Ints, Mask
from pytest_detgate.core.ordering import slices_from
from pytest_detgate.matching.pairs import NOISE, Reach

WORD = 64
Bits = NDArray[np.uint64]
"""Sets of truths, with a row of words for each. Little-endian, so that bytes unpack in order."""

_EVEN_CELLS_UP_TO = 16  # Words. Busier images repay cells that follow where the truths are.
# With x1 and y1 mirrored, each edge of a detection has only to be large enough.
_MIRROR = np.array([[-1.0], [-1.0], [1.0], [1.0]])


class Members:
    """The truths of some images, in order of image. ``first`` is where each image's begin."""

    def __init__(self, image: Ints, first: Ints, words: int) -> None:
        self.images, self.words = len(first), words
        nth = np.arange(len(image)) - first.take(image)
        self._word = image * words + (nth >> 6)
        self.bit = (1 << (nth & 63)).view(np.uint64)

    def word_at(self, key: Ints) -> Ints:
        """Where each truth's bit is in a flat table whose rows are ``key * images + image``."""
        word: Ints = np.multiply(key, self.images * self.words, dtype=np.intp)
        word += self._word
        return word

    def empty_table(self, keys: int) -> Bits:
        return np.zeros((keys * self.images, self.words), "<u8")


class ClassTable:
    """The truths of each image and class. Classes share a key where there are too many."""

    def __init__(
        self, members: Members, own: Ints, theirs: Ints, their_image: Ints, most_keys: int
    ) -> None:
        highest = max(int(own.max()), int(theirs.max()), 0)
        keys = 1 << min(highest, most_keys).bit_length()
        self.is_exact = highest < keys and own.min() >= 0
        self._word, self._bit = members.word_at(own & keys - 1), members.bit
        self._table = members.empty_table(keys)
        np.add.at(self._table.ravel(), self._word, self._bit)
        self._row = their_image
        if keys > 1:
            self._row = np.bitwise_and(theirs, keys - 1, dtype=np.intp)
            self._row *= members.images
            self._row += their_image

    def remove(self, truths: Ints) -> None:
        np.subtract.at(self._table.ravel(), self._word.take(truths), self._bit.take(truths))

    def has_truths(self) -> Mask:
        """Per detection."""
        is_filled: Mask = reduce(np.bitwise_or, self._table.T) != 0
        return is_filled.take(self._row)

    def truths_of(self, detections: Ints) -> Bits:
        return self._table.take(self._row.take(detections), axis=0)


class EdgeTable:
    """Never leaves out a truth within reach, since a larger coordinate never has a lower cell."""

    @np.errstate(all="ignore")
    def __init__(self, members: Members, edges: Floats, reach: Reach, cells: int) -> None:
        mirrored = np.multiply(edges, 0.5, order="C")
        centres, half_sides = mirrored[2:] + mirrored[:2], mirrored[2:] - mirrored[:2]
        low, high = centres.min(axis=1, keepdims=True), centres.max(axis=1, keepdims=True)
        self._low, self._high = np.vstack([-high, low]), np.vstack([-low, high])
        self._scale = (cells - 0.5) / (self._high - self._low)
        self._borders = None
        if members.words > _EVEN_CELLS_UP_TO or not np.isfinite(np.log(self._scale)).all():
            quantiles = np.arange(1, cells) * edges.shape[1] // cells
            self._borders = np.sort(np.vstack([-centres, centres]))[:, quantiles]

        self._trim = _trim(reach)
        radius = _radius(half_sides, np.maximum(-low, high), reach)
        np.subtract(-centres, radius, out=mirrored[:2])
        np.subtract(centres, radius, out=mirrored[2:])
        self._images = members.images
        self._table = members.empty_table(4 * cells)
        for edge, cell in enumerate(self._cells(mirrored)):
            np.add.at(self._table.ravel(), members.word_at(cell * 4 + edge), members.bit)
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


def set_bits(bits: Bits, bytes_at_once: int) -> Iterator[tuple[Ints, Ints]]:
    """Row and place of every bit that is set, in chunks of whole rows.

    Narrows from words to bytes to bits, as most of each are empty.
    """
    filled = np.flatnonzero(bits != 0)
    octets = bits.take(filled).view(np.uint8)
    used = np.flatnonzero(octets != 0)
    first_bit = filled.take(used >> 3) << 6 | (used & 7) << 3
    row_length = bits.shape[1] * WORD  # A power of two.
    row_starts = first_bit[::bytes_at_once] & -row_length
    for chunk in slices_from(first_bit.searchsorted(row_starts), len(used)):
        ones = np.flatnonzero(np.unpackbits(octets.take(used[chunk]), bitorder="little").view(bool))
        bit = first_bit[chunk].take(ones >> 3) | ones & 7
        yield bit >> row_length.bit_length() - 1, bit & row_length - 1


def _trim(reach: Reach) -> float:
    """Two boxes within reach still meet with this share of their sides cut off at each end.

    At an IoU of t, the overlap on each axis is at least t / (1 + t) of both sides together.
    """
    return (0.5 if reach.iou is None else reach.iou / (1 + reach.iou)) * (1 - 4 * NOISE)


def _radius(half_sides: Floats, farthest: Floats, reach: Reach) -> Floats:
    """On each axis, how far short of a truth's centre a trimmed detection may stop."""
    radius: float | Floats = -math.inf
    if reach.iou is not None:
        radius = half_sides * (1 - 2 * _trim(reach) + NOISE)
    if reach.distance is not None:
        radius = np.maximum(radius, reach.distance * (1 + NOISE) + 2 * NOISE)
    return farthest * 2e-15 + radius  # Far from 0, floats are coarse.
