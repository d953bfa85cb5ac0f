"""Which truths and detections concern one object, and the closest of them for each box."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pytest_detgate.boxes import Boxes, Floats, Ints, Mask
from pytest_detgate.matching import Pairs, Reach, candidate_pairs
from pytest_detgate.outcomes import Outcomes

_NEAR_IOU = 0.1
_NEAR_COVERAGE = 0.5
_NEAR_PIXELS = 8
_NEAR_FRACTION = 0.01  # Of the image, where its size is unknown.


class Near(NamedTuple):
    """Pairs of a truth and a detection, measured."""

    truth: Ints
    detection: Ints
    fits: Mask
    same_class: Mask
    gap: Floats
    """From -1 to 1. The lowest is the closest: by IoU, or by centre where boxes lie apart."""

    def only(self, kept: Mask) -> Near:
        rows = np.flatnonzero(kept)
        return Near._make(column[rows] for column in self)


class Findings:
    """Per box, the earliest reason offered, and the closest other box that gives it, or -1."""

    def __init__(self, boxes: int, last_reason: int) -> None:
        self.reason = np.full(boxes, last_reason, np.int8)
        self.other = np.full(boxes, -1, np.int32)
        self._rank = np.full(boxes, np.inf)

    def offer(self, own: Ints, other: Ints, reason: Ints, gap: Floats) -> None:
        """Of equally close boxes, the first in its file stays."""
        rank = 4 * reason + gap  # Each reason has a range of its own, so one minimum does both.
        self.other[own[rank < self._rank[own]]] = np.iinfo(np.int32).max
        np.minimum.at(self._rank, own, rank)
        best = np.flatnonzero(rank == self._rank[own])
        np.minimum.at(self.other, own[best], other[best].astype(np.int32))
        self.reason[own[best]] = reason[best]


def fitting_pairs(
    outcomes: Outcomes, truths: Mask, boxes: Boxes, some: Mask, same_class: bool
) -> Iterator[Near]:
    """Those that meet the criteria in force for the truth."""
    rows = np.flatnonzero(truths), np.flatnonzero(some)
    for pairs in candidate_pairs(
        outcomes.truths, boxes, outcomes.criteria.reach, *rows, same_class
    ):
        measured = _measure(outcomes, pairs)
        yield measured.only(measured.fits)


def near_pairs(outcomes: Outcomes, truths: Mask, detections: Mask) -> Iterator[Near]:
    """Of any classes: those that fit, overlap a good deal, or lie a few pixels apart."""
    floor = _NEAR_PIXELS if outcomes.validation_set.in_pixels else _NEAR_FRACTION
    distances = np.array(
        [
            max(floor, 2 * (option.center_distance or 0), 2 * (option.wasserstein or 0))
            for option in outcomes.criteria.options
        ]
    )
    reach = Reach(0, float(distances.max()))
    rows = np.flatnonzero(truths), np.flatnonzero(detections)
    for pairs in candidate_pairs(outcomes.truths, outcomes.detections, reach, *rows, False):
        measured = _measure(outcomes, pairs)
        yield measured.only(
            measured.fits
            | (pairs.iou >= _NEAR_IOU)
            | (pairs.coverage >= _NEAR_COVERAGE)
            | (pairs.distance <= distances[outcomes.criteria.choice[pairs.truth]])
        )


def _measure(outcomes: Outcomes, pairs: Pairs) -> Near:
    return Near(
        pairs.truth,
        pairs.detection,
        outcomes.criteria.qualifies(pairs),
        pairs.truths.class_id[pairs.truth] == pairs.detections.class_id[pairs.detection],
        np.where(pairs.iou > 0, -pairs.iou, 1 - 1 / (1 + pairs.distance)),
    )
