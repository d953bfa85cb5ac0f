"""Finds the pairs worth scoring, with no loop over images and no matrix of overlaps."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from msgspec.structs import replace

from pytest_detgate.boxes import Boxes, Ints
from pytest_detgate.matching.block import Block
from pytest_detgate.matching.criteria import Reach
from pytest_detgate.matching.ordering import levels, run_starts
from pytest_detgate.matching.pairs import Pairs
from pytest_detgate.matching.side import Side
from pytest_detgate.matching.sieve import WORD

Images = tuple[Side, Side, int]
"""The truths and detections of some whole images, and the words that one image's truths fill."""

_BLOCK_LOAD = 131_072  # Keeps the arrays of a block in the processor's cache.
_ROOM_FOR_A_BLOCK = 12_000_000
_LOAD_STEP = 16  # One row in so many is counted.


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
        yield from Block(*images, reach, same_class).pairs()


def few_images_at_a_time(
    truths: Boxes, detections: Boxes, truth_rows: Ints | None, detection_rows: Ints | None
) -> Iterator[Images]:
    # glibc keeps as much freed memory as its largest block so far. With too little, each step's
    # arrays are mapped afresh, which doubles the time.
    np.empty(_ROOM_FOR_A_BLOCK, np.uint8)
    own = Side.by_image(truths, truth_rows)
    if own and (theirs := Side.by_image(detections, detection_rows)):
        for images in _by_words(*_densely_numbered(own, theirs)):
            yield from _of_equal_load(*images)


def _densely_numbered(truths: Side, detections: Side) -> tuple[Side, Side]:
    """Tables have a row for every image number, whether it is in use or not."""
    if max(truths.images, detections.images) <= 4 * (len(truths) + len(detections)):
        return truths, detections
    own, theirs = np.split(levels(np.append(truths.image, detections.image), 0), [len(truths)])
    return replace(truths, image=own), replace(detections, image=theirs)


def _by_words(truths: Side, detections: Side) -> Iterator[Images]:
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


def _of_equal_load(truths: Side, detections: Side, words: int) -> Iterator[Images]:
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
