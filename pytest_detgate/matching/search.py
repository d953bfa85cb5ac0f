"""The search finds the pairs of a truth and a detection that are close enough to be scored.

It works on batches of whole images. It has no loop over single images and no matrix of overlaps.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from pytest_detgate.core.boxes import Boxes, Floats, Ints, Mask
from pytest_detgate.core.errors import DataError
from pytest_detgate.core.ordering import (
    best_first,
    chunks,
    indexes_in,
    levels,
    order_by_id,
    run_starts,
)
from pytest_detgate.matching.bit_tables import (
    WORD,
    BitLayout,
    Bits,
    ClassTable,
    EdgeTable,
    set_bits,
)
from pytest_detgate.matching.pairs import Pairs, Reach, at_rows, edges_of

_BATCH_LOAD = 131_072  # A batch of about this many boxes fits in the processor's cache.
_BYTES_FOR_A_BATCH = 12_000_000
_LOAD_STEP = 16  # The load is estimated from one box in this many.

# These limit one image: its pairs that need scoring, and its truths times its detections.
MAX_CANDIDATE_PAIRS = 50_000_000
MAX_PAIRS = 50_000_000_000

_WORDS_AT_ONCE = 131_072
_BYTES_AT_ONCE = 32_768
_SCORES_SAMPLED = 512
_MOST_CELLS = 1_024
_LARGEST_TABLE = 2**20


def candidate_pairs(
    truths: Boxes,
    detections: Boxes,
    reach: Reach,
    truth_rows: Ints | None = None,
    detection_rows: Ints | None = None,
    same_class: bool = True,
    is_taken: Callable[[Ints], Mask] | None = None,
) -> Iterator[Pairs]:
    """Yield, in chunks, every pair within reach and some that are not.

    All pairs of one detection are together in one chunk, with the truths in the order given. The
    detections of an image come by descending score, and then in the order given.

    ``is_taken`` says which of some truth rows the caller has matched so far. The search may then
    leave out their pairs. An image with too many pairs raises TooManyPairs.
    """
    # glibc keeps freed memory up to the size of the largest allocation so far. Without one large
    # allocation, it maps each batch's arrays from the system again, which doubles the time.
    np.empty(_BYTES_FOR_A_BATCH, np.uint8)
    sorted_truths = BoxesByImage.by_image(truths, truth_rows)
    if sorted_truths and (sorted_detections := BoxesByImage.by_image(detections, detection_rows)):
        for group in _group_by_words(*_densely_numbered(sorted_truths, sorted_detections)):
            for batch in _split_into_batches(*group):
                yield from _ImageBatch(*batch, reach, same_class).pairs(is_taken)


class TooManyPairs(DataError, ValueError):
    """This error says that one image has more pairs of boxes than the matcher accepts."""

    def __init__(self, image: int | str, limit: str) -> None:
        super().__init__(image, limit)
        self.image, self.limit = image, limit

    def __str__(self) -> str:
        return (
            f"image {self.image!r} is over the limit of {self.limit} in one image. Check that its "
            "rows are not repeated or meant for other images, and that non-maximum suppression "
            "was applied."
        )


class BoxesByImage(Struct, frozen=True):
    """A BoxesByImage selects some rows of a Boxes and orders them by image.

    An *index* is a position in this selection, and a *row* is a position in ``boxes``.
    """

    boxes: Boxes
    rows: Ints | slice
    """These are the selected rows. A slice is used where possible, as it copies nothing."""
    image: Ints
    """For each index, this is the number of its image. Some methods renumber the images."""

    @classmethod
    def by_image(cls, boxes: Boxes, rows: Ints | None) -> BoxesByImage:
        """Sort the given rows by image, keeping their order within each. None selects every row."""
        chosen = slice(0, len(boxes)) if rows is None else rows
        result = cls(boxes, chosen, boxes.image[chosen])
        is_sorted = (result.image[1:] >= result.image[:-1]).all()
        return result if is_sorted else result[order_by_id(result.image)]

    def __len__(self) -> int:
        return len(self.image)

    def __getitem__(self, indices: Ints) -> BoxesByImage:
        return BoxesByImage(self.boxes, self.rows_at(indices), self.image.take(indices))

    @property
    def images(self) -> int:
        """Return the highest image number plus one."""
        return int(self.image[-1]) + 1 if len(self) else 0

    def rows_at(self, indices: Ints) -> Ints:
        """Return the row in ``boxes`` of each given index."""
        rows = self.rows
        return indices + rows.start if isinstance(rows, slice) else rows.take(indices)

    def column(self, name: str) -> NDArray[Any]:
        """Return one column of ``boxes`` for the selected rows."""
        return at_rows(getattr(self.boxes, name), self.rows)

    def edges(self) -> Floats:
        """Return x1, y1, x2 and y2 of the selected rows, with the shape (4, rows)."""
        return edges_of(self.boxes, self.rows)

    def starts_of(self, images: Ints) -> Ints:
        """Return, for each given image number, the index at which its boxes start."""
        # With unequal dtypes, searchsorted would convert the whole of the long array.
        return self.image.searchsorted(images.astype(self.image.dtype))

    def of_images(self, chosen: Mask) -> BoxesByImage:
        """Select the images marked in ``chosen``, of shape (images,), and renumber them from 0."""
        images = np.flatnonzero(chosen)
        starts = self.starts_of(images)
        counts = self.starts_of(images + 1) - starts
        indices = indexes_in(starts, counts)
        return BoxesByImage(
            self.boxes, self.rows_at(indices), np.repeat(np.arange(len(images)), counts)
        )

    def numbered_from(self, first_image: int) -> BoxesByImage:
        """Renumber the images so that ``first_image`` becomes 0."""
        return BoxesByImage(
            self.boxes, self.rows, np.subtract(self.image, first_image, dtype=np.intp)
        )

    def part(self, run: slice) -> BoxesByImage:
        """Select a run of consecutive indices."""
        image = self.image[run]
        if isinstance(self.rows, slice):
            start = self.rows.start + run.start
            return BoxesByImage(self.boxes, slice(start, start + len(image)), image)
        return BoxesByImage(self.boxes, self.rows[run], image)


def _densely_numbered(
    truths: BoxesByImage, detections: BoxesByImage
) -> tuple[BoxesByImage, BoxesByImage]:
    """Renumber sparse image numbers, because a table has a row for every number, used or not."""
    if max(truths.images, detections.images) <= 4 * (len(truths) + len(detections)):
        return truths, detections
    ranks = levels(np.concatenate([truths.image, detections.image]), 0)
    truth_image, detection_image = np.split(ranks, [len(truths)])
    return replace(truths, image=truth_image), replace(detections, image=detection_image)


def _group_by_words(
    truths: BoxesByImage, detections: BoxesByImage
) -> Iterator[tuple[BoxesByImage, BoxesByImage, int]]:
    """Group the images by the number of 64-bit words that their truths need.

    Each group is its truths, its detections and that number, rounded up to a power of two. So one
    busy image does not make the tables of all other images wide.
    """
    counts = np.bincount(truths.image, minlength=detections.images)
    if counts.max() <= WORD:
        yield truths, detections, 1
        return
    powers = np.frexp(np.maximum(counts - 1, 0) // WORD)[1]
    for power in np.flatnonzero(np.bincount(powers, counts)).tolist():
        chosen = powers == power
        if power:
            yield truths.of_images(chosen), detections.of_images(chosen), 1 << power
        else:  # Usually most images are here, so copying the detections would cost too much.
            yield truths[np.flatnonzero(chosen.take(truths.image))], detections, 1


def _split_into_batches(
    truths: BoxesByImage, detections: BoxesByImage, words: int
) -> Iterator[tuple[BoxesByImage, BoxesByImage, int]]:
    """Split a group into batches of whole images that each take about the same work."""
    images = truths.images
    load = np.bincount(detections.image[::_LOAD_STEP], minlength=images)[:images] * words
    load += np.bincount(truths.image[::_LOAD_STEP], minlength=images)
    load = np.cumsum(load * _LOAD_STEP + 4 * words)
    batches = load[-1] // _BATCH_LOAD + 1
    firsts = np.append(np.flatnonzero(run_starts(load * batches // (load[-1] + 1))), images)
    runs = (pairwise(boxes.starts_of(firsts).tolist()) for boxes in (truths, detections))
    for truth_run, detection_run in zip(*runs, strict=True):
        if truth_run[0] < truth_run[1] and detection_run[0] < detection_run[1]:
            yield truths.part(slice(*truth_run)), detections.part(slice(*detection_run)), words


class _ImageBatch:
    """An _ImageBatch holds the bit tables of some whole images, and finds their candidate pairs.

    Its images are numbered from 0, and its ``indices`` are positions among its own detections.
    """

    def __init__(
        self,
        truths: BoxesByImage,
        detections: BoxesByImage,
        words: int,
        reach: Reach,
        same_class: bool,
    ) -> None:
        first = int(min(truths.image[0], detections.image[0]))
        truths, detections = truths.numbered_from(first), detections.numbered_from(first)
        self._truths, self._detections, self._same_class = truths, detections, same_class
        images = max(truths.images, detections.images)
        counts = np.bincount(truths.image, minlength=images)
        self._first_truth = np.cumsum(counts) - counts
        self._layout = BitLayout(truths.image, self._first_truth, words)
        # Few detections get few cells, so that filling the table costs less than using it.
        cells = max(4, min(len(detections) // images // 8, _MOST_CELLS, _LARGEST_TABLE // words))
        self._edges = EdgeTable(self._layout, truths.edges(), reach, cells)
        classes = truths.column("class_id"), detections.column("class_id")
        most_keys = 2 * cells if same_class else 0
        self._classes = ClassTable(self._layout, *classes, detections.image, most_keys)
        if counts.max() * len(detections) > MAX_CANDIDATE_PAIRS:
            self._check_limits(counts)

    def pairs(self, is_taken: Callable[[Ints], Mask] | None) -> Iterator[Pairs]:
        """Yield the pairs of this batch, as ``candidate_pairs`` describes them.

        With ``is_taken``, the best-scored detections go first. They take most of the truths, which
        then leave the class table, so that the other detections have few pairs.
        """
        truths, detections = self._truths, self._detections
        is_left = np.ones(len(detections), bool)
        if is_taken and detections.boxes.score is not None and len(detections) > 2 * len(truths):
            score, step = detections.column("score"), len(detections) // _SCORES_SAMPLED + 1
            is_left = score <= np.sort(score[::step])[-1 - len(truths) // step]
            yield from self._pairs_of(np.flatnonzero(~is_left))
            self._classes.remove(np.flatnonzero(is_taken(truths.rows_at(np.arange(len(truths))))))
        # A detection whose class has no truths left is skipped before its edges are read.
        yield from self._pairs_of(np.flatnonzero(is_left & self._classes.has_truths()))

    def _pairs_of(self, indices: Ints) -> Iterator[Pairs]:
        """Yield the candidate pairs of the detections at the given indices."""
        truths, detections = self._truths.boxes, self._detections.boxes
        for chunk, bits in self._look_up(indices):
            for detection, truth in set_bits(bits, _BYTES_AT_ONCE):
                truth += self._first_truth.take(chunk.image.take(detection))
                pairs = Pairs(
                    truths, detections, self._truths.rows_at(truth), chunk.rows_at(detection)
                )
                if self._same_class and not self._classes.is_exact:
                    its_class = detections.class_id[pairs.detection]
                    pairs = pairs[truths.class_id[pairs.truth] == its_class]
                yield pairs

    def _look_up(self, indices: Ints) -> Iterator[tuple[BoxesByImage, Bits]]:
        """Yield chunks of detections, best first in each image, with the truths within reach."""
        chosen = self._detections[indices]
        if chosen.boxes.score is not None:
            score, image = chosen.column("score"), chosen.image
            if ((score[1:] > score[:-1]) & (image[1:] == image[:-1])).any():
                indices = indices.take(best_first(score))
                chosen = self._detections[indices]
        at_once = max(1, _WORDS_AT_ONCE // self._layout.words)
        for step in chunks(len(indices), at_once):
            chunk = chosen.part(step)
            bits = self._edges.within_reach(chunk.edges(), chunk.image)
            bits &= self._classes.truths_of(indices[step])
            yield chunk, bits

    def _check_limits(self, truth_counts: Ints) -> None:
        """Count the pairs of each busy image, so that a refusal comes before the slow scoring."""
        all_pairs = truth_counts * np.bincount(self._detections.image, minlength=len(truth_counts))
        self._refuse_over(all_pairs, MAX_PAIRS, "truths times detections")
        pairs = np.zeros(len(truth_counts), np.int64)
        is_busy = (all_pairs > MAX_CANDIDATE_PAIRS).take(self._detections.image)
        for chunk, bits in self._look_up(np.flatnonzero(is_busy)):
            for detection, _ in set_bits(bits, _BYTES_AT_ONCE):
                pairs += np.bincount(chunk.image.take(detection), minlength=len(pairs))
            self._refuse_over(pairs, MAX_CANDIDATE_PAIRS, "candidate pairs of boxes")

    def _refuse_over(self, pairs: Ints, limit: int, what: str) -> None:
        if pairs.max() > limit:
            image = self._truths.column("image")[self._first_truth[pairs.argmax()]]
            raise TooManyPairs(int(image), f"{limit:,} {what}")
