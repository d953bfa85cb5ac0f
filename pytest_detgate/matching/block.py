"""The candidate pairs of a few whole images, in chunks of bounded size."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pytest_detgate.boxes import Boxes, Ints
from pytest_detgate.errors import DataError
from pytest_detgate.matching.criteria import Reach
from pytest_detgate.matching.ordering import best_first, slices_from
from pytest_detgate.matching.pairs import Pairs, edges_of
from pytest_detgate.matching.sieve import Bits, EdgeTable, Members

# The limits on one image: pairs close enough to need scoring, and truths times detections.
MAX_CANDIDATE_PAIRS = 50_000_000
MAX_PAIRS = 50_000_000_000

_WORDS_AT_ONCE = 131_072
_BYTES_AT_ONCE = 16_384
_MOST_CELLS = 1_024
_LARGEST_TABLE = 2**20


class TooManyPairs(DataError, ValueError):
    def __init__(self, image: int | str, limit: str) -> None:
        super().__init__(image, limit)
        self.image, self.limit = image, limit

    def __str__(self) -> str:
        return (
            f"image {self.image!r} is over the limit of {self.limit} in one image. Check that its "
            "rows are not repeated or meant for other images, and that non-maximum suppression "
            "was applied."
        )


class Runs(NamedTuple):
    """The boxes of some images: for each, a run of ``rows``, or of all rows where that is None."""

    boxes: Boxes
    rows: Ints | None
    start: Ints
    length: Ints

    def of(self, images: Ints) -> Runs:
        return Runs(self.boxes, self.rows, self.start[images], self.length[images])

    def spelt_out(self) -> tuple[Ints, Ints]:
        """Every row of the runs, and the number of its run."""
        run = np.repeat(np.arange(len(self.length)), self.length)
        place = (self.start - np.cumsum(self.length) + self.length).take(run)
        place += np.arange(len(run))
        return place if self.rows is None else self.rows[place], run


class Block:
    """Some whole images. ``_rows`` are their detections, and ``_image`` numbers them from 0."""

    def __init__(self, truths: Runs, detections: Runs, words: int) -> None:
        self._truths, self._detections, self._words = truths.boxes, detections.boxes, words
        self._truth_rows, image = truths.spelt_out()
        self._rows, self._image = detections.spelt_out()
        self._first_truth = np.cumsum(truths.length) - truths.length
        self._all_pairs = truths.length * detections.length
        self._refuse_over(self._all_pairs, MAX_PAIRS, "truths times detections")
        self._members = Members(image, np.arange(len(image)) - self._first_truth[image], words)
        # Filling a table should cost less than looking it up.
        cells = len(self._rows) // len(self._first_truth) // 4
        self._cells = max(4, min(cells, _MOST_CELLS, _LARGEST_TABLE // words))
        self._class_table: Bits | None = None
        self._class_key: Ints = self._image
        self._classes_collide = False

    def pairs(self, reach: Reach, same_class: bool) -> Iterator[Pairs]:
        if same_class:
            self._tabulate_classes()
        edges = edges_of(self._truths, self._truth_rows)
        table = EdgeTable(self._members, edges, reach, self._cells)
        if self._all_pairs.max() > MAX_CANDIDATE_PAIRS:
            self._count_candidates(table)
        self._sort_by_score()
        for rows, image, bits in self._sift(table):
            for which, place in _set_bits(bits):
                place += self._first_truth.take(image.take(which))
                pairs = Pairs(
                    self._truths, self._detections, self._truth_rows.take(place), rows.take(which)
                )
                if self._classes_collide:
                    its_class = self._detections.class_id[pairs.detection]
                    pairs = pairs[self._truths.class_id[pairs.truth] == its_class]
                yield pairs

    def _tabulate_classes(self) -> None:
        """Classes share a row of the table where there are many; their pairs are checked later."""
        own, theirs = self._truths.class_id[self._truth_rows], self._detections.class_id[self._rows]
        spread = int(max(own.max(), theirs.max())) - int(min(own.min(), theirs.min()))
        if not spread:
            return
        keys = 1 << min(spread, 4 * self._cells).bit_length()
        self._classes_collide = spread >= keys
        self._class_table = self._members.table(own & (keys - 1), keys)
        self._class_key = (theirs & (keys - 1)) * self._members.images + self._image
        if self._words == 1:  # Most detections may end here, before their edges are read.
            bits = self._class_table.take(self._class_key)
            self._keep(np.flatnonzero(bits != 0))

    def _sort_by_score(self) -> None:
        if self._detections.score is not None:
            score = self._detections.score[self._rows]
            if ((score[1:] > score[:-1]) & (self._image[1:] == self._image[:-1])).any():
                self._keep(best_first(score))

    def _keep(self, chosen: Ints) -> None:
        self._rows, self._image = self._rows.take(chosen), self._image.take(chosen)
        if self._class_table is not None:
            self._class_key = self._class_key.take(chosen)

    def _sift(self, table: EdgeTable) -> Iterator[tuple[Ints, Ints, Bits]]:
        at_once = max(1, _WORDS_AT_ONCE // self._words)
        for start in range(0, len(self._rows), at_once):
            step = slice(start, start + at_once)
            rows, image = self._rows[step], self._image[step]
            bits = table.within_reach(edges_of(self._detections, rows), image)
            if self._class_table is not None:
                bits &= self._class_table.take(self._class_key[step], axis=0)
            yield rows, image, bits

    def _count_candidates(self, table: EdgeTable) -> None:
        """A pass of its own, so that a refusal comes before the slow work."""
        pairs = np.zeros(len(self._first_truth), np.int64)
        for _, image, bits in self._sift(table):
            for which, _ in _set_bits(bits):
                pairs += np.bincount(image.take(which), minlength=len(pairs))
            self._refuse_over(pairs, MAX_CANDIDATE_PAIRS, "candidate pairs of boxes")

    def _refuse_over(self, pairs: Ints, limit: int, what: str) -> None:
        if pairs.max() > limit:
            image = self._truths.image[self._truth_rows[self._first_truth[pairs.argmax()]]]
            raise TooManyPairs(int(image), f"{limit:,} {what}")


def _set_bits(bits: Bits) -> Iterator[tuple[Ints, Ints]]:
    """Row and place of every bit that is set, in chunks of whole rows.

    Narrows from words to bytes to bits, as most of each are empty.
    """
    filled = np.flatnonzero(bits != 0)
    octets = bits.take(filled).view(np.uint8)
    used = np.flatnonzero(octets != 0)
    word = filled.take(used >> 3)
    row = word >> (bits.shape[1].bit_length() - 1)
    first_place = (word & (bits.shape[1] - 1)) << 6 | (used & 7) << 3
    for chunk in slices_from(np.searchsorted(row, row[::_BYTES_AT_ONCE]), len(row)):
        ones = np.flatnonzero(np.unpackbits(octets.take(used[chunk]), bitorder="little").view(bool))
        octet = ones >> 3
        yield row[chunk].take(octet), first_place[chunk].take(octet) | ones & 7
