"""Finds the pairs worth scoring, in chunks of bounded size, without a matrix per image."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from pytest_detgate.boxes import Boxes, Ints, Mask
from pytest_detgate.errors import DataError
from pytest_detgate.matching.criteria import Reach
from pytest_detgate.matching.ordering import best_first, order_by, run_starts
from pytest_detgate.matching.pairs import NOISE, Pairs, edges_of
from pytest_detgate.matching.windows import TruthIndex, Windows

MAX_PAIRS_PER_IMAGE = 50_000_000

# Sized so that the arrays of a step stay in the processor's cache.
_DETECTIONS_AT_ONCE = 16_384
_PAIRS_AT_ONCE = 65_536
_LARGEST_TABLE = 2**25


class TooManyPairs(DataError, ValueError):
    def __init__(self, image: int | str, pairs: int) -> None:
        super().__init__(image, pairs)
        self.image, self.pairs = image, pairs

    def __str__(self) -> str:
        return (
            f"image {self.image!r} has {self.pairs:,} candidate pairs of boxes, over the limit of "
            f"{MAX_PAIRS_PER_IMAGE:,} in one image. Check that its rows are not repeated or meant "
            "for other images, and that non-maximum suppression was applied."
        )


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
    truth_rows = np.arange(len(truths)) if truth_rows is None else truth_rows
    if not len(truth_rows) or not len(detections if detection_rows is None else detection_rows):
        return
    truth_group, rows, group, image = _group(
        truths, detections, truth_rows, detection_rows, same_class
    )
    index = TruthIndex(truth_rows, edges_of(truths, truth_rows), truth_group, reach)
    for block in _whole_images(image):
        some = rows[block]
        windows = index.windows(edges_of(detections, some), group[block])
        lengths = windows.length.sum(axis=1)
        _check_limit(detections, some, lengths)
        order: Ints = np.flatnonzero(lengths)
        if detections.score is not None:
            order = order[best_first(detections.score[some[order]])]
        for chunk in _chunks(lengths[order]):
            chosen = order[chunk]
            yield Pairs(truths, detections, *_expand(index, windows.take(chosen), some[chosen]))


def _group(
    truths: Boxes, detections: Boxes, truth_rows: Ints, rows: Ints | None, same_class: bool
) -> tuple[Ints, Ints, Ints, Ints]:
    """Each truth's group; then row, group and image of the detections that share one, by image."""
    some = slice(None) if rows is None else rows
    truth_key, image, keys = _compact(truths.image[truth_rows], detections.image[some])
    key = image
    if same_class:
        truth_class, its_class, classes = _compact(
            truths.class_id[truth_rows], detections.class_id[some]
        )
        if classes > 1:
            wide = np.int32 if keys * classes < 2**31 else np.int64
            key = np.multiply(image, classes, dtype=wide)
            key += its_class
            truth_key, key, keys = _compact(truth_key.astype(np.int64) * classes + truth_class, key)
    # Any one truth of a group stands for it, by its place counted from 1.
    table = np.zeros(keys, np.int32)
    table[truth_key] = np.arange(1, len(truth_key) + 1, dtype=np.int32)
    group = table.take(key)
    shared: Ints = np.flatnonzero(group > 0)
    image = image[shared]
    if (image[1:] < image[:-1]).any():
        order = order_by(image)
        shared, image = shared[order], image[order]
    shared_rows = shared if rows is None else rows[shared]
    return table[truth_key].astype(np.intp) - 1, shared_rows, group[shared] - 1, image


def _compact(first: Ints, second: Ints) -> tuple[Ints, Ints, int]:
    """Two sets of ids as indices into one table of modest size, and that size."""
    size = int(max(first.max(), second.max())) + 1
    if size <= _LARGEST_TABLE and min(first.min(), second.min()) >= 0:
        return first, second, size
    ids, indices = np.unique(np.concatenate([first, second]), return_inverse=True)
    return indices[: len(first)], indices[len(first) :], len(ids)


def _whole_images(image: Ints) -> Iterator[slice]:
    cuts = np.searchsorted(image, image[::_DETECTIONS_AT_ONCE])
    return _between(cuts, len(image))


def _chunks(lengths: Ints) -> Iterator[slice]:
    ends = np.cumsum(lengths)
    cuts = np.searchsorted(ends, np.arange(0, lengths.sum(), _PAIRS_AT_ONCE), "right")
    return _between(cuts, len(lengths))


def _between(cuts: Ints, end: int) -> Iterator[slice]:
    return (slice(*ends) for ends in pairwise([*cuts[run_starts(cuts)].tolist(), end]))


def _check_limit(detections: Boxes, rows: Ints, lengths: Ints) -> None:
    if lengths.sum() > MAX_PAIRS_PER_IMAGE:
        image = detections.image[rows]
        starts = np.flatnonzero(run_starts(image))
        pairs = np.add.reduceat(lengths, starts)
        if pairs.max() > MAX_PAIRS_PER_IMAGE:
            raise TooManyPairs(int(image[starts[pairs.argmax()]]), int(pairs.max()))


def _expand(index: TruthIndex, windows: Windows, rows: Ints) -> tuple[Ints, Ints]:
    """The rows of each truth in a window that is near on the other axis too, and its detection."""
    start, length, low, high = Windows._make(column.ravel() for column in windows)
    window = np.repeat(np.arange(len(length)), length)
    place = (start - np.cumsum(length) + length)[window] + np.arange(len(window))
    across = index.across[place]
    is_near: Mask = (across >= low[window]) & (across <= high[window])
    near = np.flatnonzero(is_near)
    return index.rows[place[near]], np.repeat(rows, windows.start.shape[1])[window[near]]
