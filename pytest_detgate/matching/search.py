"""Finds the pairs worth scoring, with no loop over images and no matrix of overlaps."""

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
from pytest_detgate.core.ordering import best_first, levels, order_by_id, run_starts
from pytest_detgate.matching.bit_tables import WORD, Bits, ClassTable, EdgeTable, Members, set_bits
from pytest_detgate.matching.pairs import Pairs, Reach, at_rows, edges_of

_BLOCK_LOAD = 131_072  # Keeps the arrays of a block in the processor's cache.
_ROOM_FOR_A_BLOCK = 12_000_000
_LOAD_STEP = 16  # One row in so many is counted.

# The limits on one image: pairs close enough to need scoring, and truths times detections.
MAX_CANDIDATE_PAIRS = 50_000_000
MAX_PAIRS = 50_000_000_000

_WORDS_AT_ONCE = 131_072
_BYTES_AT_ONCE = 32_768
_SCORES_SAMPLED = 512
_MOST_CELLS = 1_024
_LARGEST_TABLE = 2**20


class BoxesByImage(Struct, frozen=True):
    boxes: Boxes
    rows: Ints | slice
    """A slice wherever the boxes came in order, since its columns cost no copy."""
    image: Ints
    """Per row, a number for its image that the other side shares."""

    @classmethod
    def by_image(cls, boxes: Boxes, rows: Ints | None) -> BoxesByImage:
        """The order is stable. None stands for all rows."""
        chosen = slice(0, len(boxes)) if rows is None else rows
        side = cls(boxes, chosen, boxes.image[chosen])
        return side if (side.image[1:] >= side.image[:-1]).all() else side[order_by_id(side.image)]

    def __len__(self) -> int:
        return len(self.image)

    def __getitem__(self, places: Ints) -> BoxesByImage:
        return BoxesByImage(self.boxes, self.rows_at(places), self.image.take(places))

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

    def of_images(self, chosen: Mask) -> BoxesByImage:
        """The chosen images are numbered afresh."""
        images = np.flatnonzero(chosen)
        ends = self.starts_of(images + 1)
        counts = ends - self.starts_of(images)
        places = np.repeat(ends - np.cumsum(counts), counts) + np.arange(counts.sum())
        return BoxesByImage(
            self.boxes, self.rows_at(places), np.repeat(np.arange(len(images)), counts)
        )

    def numbered_from(self, first_image: int) -> BoxesByImage:
        return BoxesByImage(
            self.boxes, self.rows, np.subtract(self.image, first_image, dtype=np.intp)
        )

    def part(self, run: slice) -> BoxesByImage:
        image = self.image[run]
        if isinstance(self.rows, slice):
            start = self.rows.start + run.start
            return BoxesByImage(self.boxes, slice(start, start + len(image)), image)
        return BoxesByImage(self.boxes, self.rows[run], image)


ImageGroup = tuple[BoxesByImage, BoxesByImage, int]
"""The truths and detections of some whole images, and the words that one image's truths fill."""


def candidate_pairs(
    truths: Boxes,
    detections: Boxes,
    reach: Reach,
    truth_rows: Ints | None = None,
    detection_rows: Ints | None = None,
    same_class: bool = True,
) -> Iterator[Pairs]:
    """Every pair within reach, and some that are not. Raises TooManyPairs.

    A detection's pairs stand together in one chunk, with their truths in the order given. The
    detections of an image come by descending score, then in the order given.
    """
    for images in few_images_at_a_time(truths, detections, truth_rows, detection_rows):
        yield from ImageBatch(*images, reach, same_class).pairs()


def few_images_at_a_time(
    truths: Boxes, detections: Boxes, truth_rows: Ints | None, detection_rows: Ints | None
) -> Iterator[ImageGroup]:
    # glibc keeps as much freed memory as its largest block so far. With too little, each step's
    # arrays are mapped afresh, which doubles the time.
    np.empty(_ROOM_FOR_A_BLOCK, np.uint8)
    own = BoxesByImage.by_image(truths, truth_rows)
    if own and (theirs := BoxesByImage.by_image(detections, detection_rows)):
        for images in _by_words(*_densely_numbered(own, theirs)):
            yield from _of_equal_load(*images)


def _densely_numbered(
    truths: BoxesByImage, detections: BoxesByImage
) -> tuple[BoxesByImage, BoxesByImage]:
    """Tables have a row for every image number, whether it is in use or not."""
    if max(truths.images, detections.images) <= 4 * (len(truths) + len(detections)):
        return truths, detections
    own, theirs = np.split(levels(np.append(truths.image, detections.image), 0), [len(truths)])
    return replace(truths, image=own), replace(detections, image=theirs)


def _by_words(truths: BoxesByImage, detections: BoxesByImage) -> Iterator[ImageGroup]:
    """Sets the images apart by the power of two of words that their truths need."""
    counts = np.bincount(truths.image, minlength=detections.images)
    if counts.max() <= WORD:
        yield truths, detections, 1
        return
    powers = np.frexp(np.maximum(counts - 1, 0) // WORD)[1]
    for power in np.flatnonzero(np.bincount(powers, counts)).tolist():
        chosen = powers == power
        if power:
            yield truths.of_images(chosen), detections.of_images(chosen), 1 << power
        else:  # Most of the images, as a rule. A detection that has no truths costs little.
            yield truths[np.flatnonzero(chosen.take(truths.image))], detections, 1


def _of_equal_load(
    truths: BoxesByImage, detections: BoxesByImage, words: int
) -> Iterator[ImageGroup]:
    images = truths.images
    load = np.bincount(detections.image[::_LOAD_STEP], minlength=images)[:images] * words
    load += np.bincount(truths.image[::_LOAD_STEP], minlength=images)
    load = np.cumsum(load * _LOAD_STEP + 4 * words)
    blocks = load[-1] // _BLOCK_LOAD + 1
    firsts = np.append(np.flatnonzero(run_starts(load * blocks // (load[-1] + 1))), images)
    runs = (pairwise(side.starts_of(firsts).tolist()) for side in (truths, detections))
    for own, theirs in zip(*runs, strict=True):
        if own[0] < own[1] and theirs[0] < theirs[1]:
            yield truths.part(slice(*own)), detections.part(slice(*theirs)), words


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


class ImageBatch:
    """Some whole images, numbered from 0. A place is a position among their detections."""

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
        self._members = Members(truths.image, self._first_truth, words)
        # Filling a table should cost less than looking it up.
        cells = max(4, min(len(detections) // images // 8, _MOST_CELLS, _LARGEST_TABLE // words))
        self._edges = EdgeTable(self._members, truths.edges(), reach, cells)
        classes = truths.column("class_id"), detections.column("class_id")
        most_keys = 2 * cells if same_class else 0
        self._classes = ClassTable(self._members, *classes, detections.image, most_keys)
        if counts.max() * len(detections) > MAX_CANDIDATE_PAIRS:
            self._check_limits(counts)

    def pairs(self, is_taken: Callable[[Ints], Mask] | None = None) -> Iterator[Pairs]:
        """As ``candidate_pairs`` gives them, less some whose truths are taken by then.

        The best-scored detections take most of the truths, and leave few for all the others.
        """
        truths, detections = self._truths, self._detections
        is_left = np.ones(len(detections), bool)
        if is_taken and detections.boxes.score is not None and len(detections) > 2 * len(truths):
            score, step = detections.column("score"), len(detections) // _SCORES_SAMPLED + 1
            is_left = score <= np.sort(score[::step])[-1 - len(truths) // step]
            yield from self._pairs_of(np.flatnonzero(~is_left))
            self._classes.remove(np.flatnonzero(is_taken(truths.rows_at(np.arange(len(truths))))))
        # Most detections may end here, before their edges are read.
        yield from self._pairs_of(np.flatnonzero(is_left & self._classes.has_truths()))

    def _pairs_of(self, places: Ints) -> Iterator[Pairs]:
        truths, detections = self._truths.boxes, self._detections.boxes
        for some, bits in self._sift(places):
            for which, nth in set_bits(bits, _BYTES_AT_ONCE):
                nth += self._first_truth.take(some.image.take(which))
                pairs = Pairs(truths, detections, self._truths.rows_at(nth), some.rows_at(which))
                if self._same_class and not self._classes.is_exact:
                    its_class = detections.class_id[pairs.detection]
                    pairs = pairs[truths.class_id[pairs.truth] == its_class]
                yield pairs

    def _sift(self, places: Ints) -> Iterator[tuple[BoxesByImage, Bits]]:
        """A few detections at a time, best first in each image, with the truths they may reach."""
        chosen = self._detections[places]
        if chosen.boxes.score is not None:
            score, image = chosen.column("score"), chosen.image
            if ((score[1:] > score[:-1]) & (image[1:] == image[:-1])).any():
                places = places.take(best_first(score))
                chosen = self._detections[places]
        at_once = max(1, _WORDS_AT_ONCE // self._members.words)
        for start in range(0, len(places), at_once):
            step = slice(start, start + at_once)
            some = chosen.part(step)
            bits = self._edges.within_reach(some.edges(), some.image)
            bits &= self._classes.truths_of(places[step])
            yield some, bits

    def _check_limits(self, truths: Ints) -> None:
        """A pass of its own, so that a refusal comes before the slow work."""
        all_pairs = truths * np.bincount(self._detections.image, minlength=len(truths))
        self._refuse_over(all_pairs, MAX_PAIRS, "truths times detections")
        pairs = np.zeros(len(truths), np.int64)
        is_busy = (all_pairs > MAX_CANDIDATE_PAIRS).take(self._detections.image)
        for some, bits in self._sift(np.flatnonzero(is_busy)):
            for which, _ in set_bits(bits, _BYTES_AT_ONCE):
                pairs += np.bincount(some.image.take(which), minlength=len(pairs))
            self._refuse_over(pairs, MAX_CANDIDATE_PAIRS, "candidate pairs of boxes")

    def _refuse_over(self, pairs: Ints, limit: int, what: str) -> None:
        if pairs.max() > limit:
            image = self._truths.column("image")[self._first_truth[pairs.argmax()]]
            raise TooManyPairs(int(image), f"{limit:,} {what}")
