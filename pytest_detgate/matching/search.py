"""Finds the pairs worth scoring, with no loop over images and no matrix of overlaps."""

from __future__ import annotations

from collections.abc import Iterator
from typing import overload

import numpy as np

from pytest_detgate.boxes import Boxes, Ints
from pytest_detgate.matching.block import Block, Runs
from pytest_detgate.matching.criteria import Reach
from pytest_detgate.matching.ordering import order_by_id, run_starts, slices_from
from pytest_detgate.matching.pairs import NOISE, Pairs
from pytest_detgate.matching.sieve import WORD

_BLOCK_LOAD = 65_536  # Keeps the arrays of a block in the processor's cache.


def nearby_pairs(
    truths: Boxes,
    detections: Boxes,
    *,
    same_class: bool = True,
    distance: float | None = None,
    truth_rows: Ints | None = None,
    detection_rows: Ints | None = None,
) -> Iterator[Pairs]:
    """Every pair in one image that overlaps, or whose centres are within ``distance``.

    The rows, where given, restrict the search; the pairs still index the whole of each ``Boxes``.
    """
    reach = Reach(0, distance)
    for pairs in candidate_pairs(truths, detections, reach, truth_rows, detection_rows, same_class):
        near = pairs.iou > 0
        if distance is not None:
            near |= pairs.distance <= distance + NOISE
        yield pairs[near]


def candidate_pairs(
    truths: Boxes,
    detections: Boxes,
    reach: Reach,
    truth_rows: Ints | None = None,
    detection_rows: Ints | None = None,
    same_class: bool = True,
) -> Iterator[Pairs]:
    """Every pair within reach, and some that are not. Raises TooManyPairs.

    A detection's pairs stand together in one chunk, and the detections of an image come by
    descending score, then in the order given.
    """
    truth_rows, truth_image = by_image(truths, truth_rows)
    if not len(truth_image):
        return
    detection_rows, detection_image = by_image(detections, detection_rows)
    starts = np.flatnonzero(run_starts(truth_image))
    first = np.searchsorted(detection_image, truth_image[starts], "left")
    last = np.searchsorted(detection_image, truth_image[starts], "right")
    its_truths = Runs(truths, truth_rows, starts, np.diff(starts, append=len(truth_image)))
    its_detections = Runs(detections, detection_rows, first, last - first)
    for words, images in _blocks(its_truths.length, its_detections.length):
        block = Block(its_truths.of(images), its_detections.of(images), words)
        yield from block.pairs(reach, same_class)


@overload
def by_image(boxes: Boxes, rows: Ints) -> tuple[Ints, Ints]: ...
@overload
def by_image(boxes: Boxes, rows: None) -> tuple[Ints | None, Ints]: ...
def by_image(boxes: Boxes, rows: Ints | None) -> tuple[Ints | None, Ints]:
    """The rows in stable order of image, and their images. None stands for all rows, in order."""
    image = boxes.image if rows is None else boxes.image[rows]
    if (image[1:] >= image[:-1]).all():
        return rows, image
    order = order_by_id(image)
    return order if rows is None else rows[order], image[order]


def _blocks(truths: Ints, detections: Ints) -> Iterator[tuple[int, Ints]]:
    """The images that have both, in blocks whose truths fit the same power of two of words."""
    powers = np.frexp((truths - 1) // WORD)[1]
    for power in np.flatnonzero(np.bincount(powers)):
        images = np.flatnonzero((powers == power) & (detections > 0))
        words = 1 << int(power)
        load = (detections[images] + 4) * words + truths[images]
        starts = np.flatnonzero(run_starts(np.cumsum(load) // _BLOCK_LOAD))
        for block in slices_from(starts, len(images)):
            yield words, images[block]
