"""Bit tables rule out most pairs of an image without scoring them, 64 truths at a time.

A set of truths is a row of 64-bit words, with one bit for each truth of the image. Each axis is
cut into cells. For each cell, a table holds the set of truths that a detection with an edge in
that cell could reach. A detection looks up its four edges and its class, and the truths that are
in all five sets are its candidates.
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
"""Bits has the shape (sets, words). It is little-endian, so that its bytes unpack in order."""

# Up to this number of words, cells have equal widths. Above it, they hold equal numbers of truths.
_EVEN_CELLS_UP_TO = 16
# Negating x1 and y1 gives all four edges the same test: the edge must be large enough.
_MIRROR = np.array([[-1.0], [-1.0], [1.0], [1.0]])


class BitLayout:
    """A BitLayout gives each truth of a batch of images its word and its bit in a table.

    ``image`` has the shape (truths,) and is sorted. ``first`` has the shape (images,) and holds the
    index of each image's first truth. A table has one row for each key and image, where a key
    stands for a class or a cell. That row is ``key * images + image``.
    """

    def __init__(self, image: Ints, first: Ints, words: int) -> None:
        self.images, self.words = len(first), words
        bit_index = np.arange(len(image)) - first.take(image)
        self._word = image * words + (bit_index >> 6)
        self.bit = (1 << (bit_index & 63)).view(np.uint64)

    def word_at(self, key: Ints) -> Ints:
        """Return the index of each truth's word in a flattened table, given each truth's key."""
        word: Ints = np.multiply(key, self.images * self.words, dtype=np.intp)
        word += self._word
        return word

    def empty_table(self, keys: int) -> Bits:
        return np.zeros((keys * self.images, self.words), "<u8")


class ClassTable:
    """A ClassTable holds the set of truths of each image and class.

    If there are too many classes, several share a key. ``is_exact`` is then False, and the caller
    must compare the classes of each pair.
    """

    def __init__(
        self,
        layout: BitLayout,
        truth_class: Ints,
        detection_class: Ints,
        detection_image: Ints,
        most_keys: int,
    ) -> None:
        highest = max(int(truth_class.max()), int(detection_class.max()), 0)
        keys = 1 << min(highest, most_keys).bit_length()
        self.is_exact = highest < keys and truth_class.min() >= 0
        self._word, self._bit = layout.word_at(truth_class & keys - 1), layout.bit
        self._table = layout.empty_table(keys)
        np.add.at(self._table.ravel(), self._word, self._bit)
        self._row = detection_image
        if keys > 1:
            self._row = np.bitwise_and(detection_class, keys - 1, dtype=np.intp)
            self._row *= layout.images
            self._row += detection_image

    def remove(self, truths: Ints) -> None:
        """Remove the truths at the given indices from the table."""
        np.subtract.at(self._table.ravel(), self._word.take(truths), self._bit.take(truths))

    def has_truths(self) -> Mask:
        """Return, for each detection, whether the table has any truth of its image and class."""
        is_filled: Mask = reduce(np.bitwise_or, self._table.T) != 0
        return is_filled.take(self._row)

    def truths_of(self, detections: Ints) -> Bits:
        """Return the set of truths for each given detection index, as (detections, words)."""
        return self._table.take(self._row.take(detections), axis=0)


class EdgeTable:
    """An EdgeTable holds, for each of the four edges and each cell, the truths within reach.

    ``edges`` are those of the truths, with the shape (4, truths). The table may include a truth
    that is out of reach. It never leaves one out, because a larger coordinate never has a lower
    cell.
    """

    @np.errstate(all="ignore")
    def __init__(self, layout: BitLayout, edges: Floats, reach: Reach, cells: int) -> None:
        mirrored = np.multiply(edges, 0.5, order="C")
        centres, half_size = mirrored[2:] + mirrored[:2], mirrored[2:] - mirrored[:2]
        low, high = centres.min(axis=1, keepdims=True), centres.max(axis=1, keepdims=True)
        self._low, self._high = np.vstack([-high, low]), np.vstack([-low, high])
        self._scale = (cells - 0.5) / (self._high - self._low)
        self._borders = None
        if layout.words > _EVEN_CELLS_UP_TO or not np.isfinite(np.log(self._scale)).all():
            quantiles = np.arange(1, cells) * edges.shape[1] // cells
            self._borders = np.sort(np.vstack([-centres, centres]))[:, quantiles]

        self._trim = _trim(reach)
        radius = _radius(half_size, np.maximum(-low, high), reach)
        np.subtract(-centres, radius, out=mirrored[:2])
        np.subtract(centres, radius, out=mirrored[2:])
        self._images = layout.images
        self._table = layout.empty_table(4 * cells)
        for edge, cell in enumerate(self._cells(mirrored)):
            np.add.at(self._table.ravel(), layout.word_at(cell * 4 + edge), layout.bit)
        # This loop is far faster than bitwise_or.accumulate, which walks one column at a time.
        for before, cell in pairwise(self._table.reshape(cells, -1)):
            cell |= before

    def within_reach(self, edges: Floats, image: Ints) -> Bits:
        """Return the set of truths that each detection may reach, as (detections, words).

        ``edges`` has the shape (4, detections), and ``image`` has the shape (detections,).
        """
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
        """Return the cell of each edge, with the shape (4, boxes). This overwrites ``mirrored``."""
        if self._borders is not None:
            return np.array(list(map(np.searchsorted, self._borders, mirrored)))
        for row, low, high in zip(mirrored, self._low[:, 0], self._high[:, 0], strict=True):
            row.clip(low, high, out=row)
        mirrored -= self._low
        mirrored *= self._scale
        return mirrored.astype(np.intp)


def set_bits(bits: Bits, bytes_at_once: int) -> Iterator[tuple[Ints, Ints]]:
    """Yield the row and the bit index of every bit that is set, in chunks of whole rows.

    The search narrows from words to bytes to bits, because most words and bytes are zero.
    """
    filled = np.flatnonzero(bits != 0)
    octets = bits.take(filled).view(np.uint8)
    used = np.flatnonzero(octets != 0)
    first_bit = filled.take(used >> 3) << 6 | (used & 7) << 3
    row_length = bits.shape[1] * WORD  # The shifts below rely on this being a power of two.
    row_starts = first_bit[::bytes_at_once] & -row_length
    for chunk in slices_from(first_bit.searchsorted(row_starts), len(used)):
        ones = np.flatnonzero(np.unpackbits(octets.take(used[chunk]), bitorder="little").view(bool))
        bit = first_bit[chunk].take(ones >> 3) | ones & 7
        yield bit >> row_length.bit_length() - 1, bit & row_length - 1


def _trim(reach: Reach) -> float:
    """Return the share of a box's width or height that can be cut off at each end.

    Two boxes within reach still touch when both are trimmed by this share. At an IoU of t, their
    overlap on an axis is at least t / (1 + t) of the sum of their lengths.
    """
    return (0.5 if reach.iou is None else reach.iou / (1 + reach.iou)) * (1 - 4 * NOISE)


def _radius(half_size: Floats, farthest: Floats, reach: Reach) -> Floats:
    """Return how far from a truth's centre a trimmed detection may end, on each axis.

    ``half_size`` has the shape (2, truths). ``farthest`` has the shape (2, 1), and holds the
    largest absolute coordinate of a centre.
    """
    radius: float | Floats = -math.inf
    if reach.iou is not None:
        radius = half_size * (1 - 2 * _trim(reach) + NOISE)
    if reach.distance is not None:
        radius = np.maximum(radius, reach.distance * (1 + NOISE) + 2 * NOISE)
    return farthest * 2e-15 + radius  # The margin covers rounding in large coordinates.
