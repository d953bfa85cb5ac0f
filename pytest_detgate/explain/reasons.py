"""Why each mistake happened: the first reason that applies, and the box that shows it."""

from __future__ import annotations

from collections.abc import Iterator
from enum import IntEnum
from functools import cached_property

import numpy as np

from pytest_detgate.boxes import Boxes, Ints, Mask
from pytest_detgate.explain.labels import classes_of
from pytest_detgate.matching import Pairs, Reach, candidate_pairs
from pytest_detgate.outcomes import Outcomes, Scope
from pytest_detgate.sources.dataset import Detections

NEAR_IOU = 0.1
NEAR_COVERAGE = 0.5
NEAR_PIXELS = 8
NEAR_FRACTION = 0.01  # Of the image, where its size is unknown.


class Miss(IntEnum):
    """In the order tried."""

    LOW_SCORE = 0
    WRONG_CLASS = 1
    TAKEN = 2
    PAST_THE_CAP = 3
    POOR_FIT = 4
    IGNORED_CLASS = 5
    NOTHING_NEAR = 6


class Stray(IntEnum):
    """Why a detection found nothing, in the order tried."""

    DUPLICATE = 0
    WRONG_CLASS = 1
    POOR_FIT = 2
    NEAR_ANOTHER_CLASS = 3
    NOTHING_NEAR = 4


class Findings:
    """Per box, the earliest reason offered, and the closest other box that gives it, or -1."""

    def __init__(self, boxes: int, last_reason: int) -> None:
        self.reason = np.full(boxes, last_reason, np.int8)
        self.other = np.full(boxes, -1, np.intp)
        self._gap = np.full(boxes, np.inf)

    def offer(self, own: Ints, other: Ints, reason: Ints, pairs: Pairs) -> None:
        """Closest is by IoU, then by centre among boxes apart, then the first in its file."""
        # Each reason has a range of its own, so one minimum settles both.
        gap = 4 * reason + np.where(pairs.iou > 0, -pairs.iou, np.arctan(pairs.distance))
        self.other[own[gap < self._gap[own]]] = np.iinfo(np.intp).max
        np.minimum.at(self._gap, own, gap)
        best = np.flatnonzero(gap == self._gap[own])
        np.minimum.at(self.other, own[best], other[best])
        self.reason[own[best]] = reason[best]


class Reasons:
    """For one matching pass, at the deployed score. Each kind is worked out once, if asked for."""

    def __init__(self, outcomes: Outcomes, detections: Detections, size: str | None) -> None:
        self.outcomes, self.detections, self.size = outcomes, detections, size
        self.matches = outcomes.matches(size)
        self._is_missed = np.zeros(len(outcomes.truths), bool)
        self._is_missed[outcomes.select(Scope(size=size)).misses] = True
        floor = NEAR_PIXELS if outcomes.validation_set.in_pixels else NEAR_FRACTION
        self._near_distance = np.array(
            [
                max(floor, 2 * (option.center_distance or 0), 2 * (option.wasserstein or 0))
                for option in outcomes.criteria.options
            ]
        )

    @cached_property
    def strays(self) -> Findings:
        """Per detection; ``other`` holds rows of truths."""
        outcomes, matches, truths = self.outcomes, self.matches, self.outcomes.truths
        # Coco's pass for one size drops the strays of other sizes, which still explain a miss.
        is_stray = (matches.is_false | outcomes.matches().is_false) & ~matches.is_hit
        is_object = truths.counted if outcomes.spec.match.protocol == "caltech" else ~truths.crowd
        found = Findings(len(outcomes.detections), Stray.NOTHING_NEAR)
        for pairs in self._near(is_object, is_stray & outcomes.deployed):
            fits, same_class = outcomes.criteria.qualifies(pairs), _same_class(pairs)
            reason = np.where(
                same_class,
                np.where(fits, Stray.DUPLICATE, Stray.POOR_FIT),
                np.where(fits, Stray.WRONG_CLASS, Stray.NEAR_ANOTHER_CLASS),
            )
            # Under voc it may fit a missed truth too, but its first choice was a found one.
            reason[fits & same_class & self._is_missed[pairs.truth]] = Stray.POOR_FIT
            found.offer(pairs.detection, pairs.truth, reason, pairs)
        return found

    @cached_property
    def misses(self) -> Findings:
        """Per truth; ``other`` holds rows of detections (for an ignored class, of ``labelled``)."""
        found = Findings(len(self.outcomes.truths), Miss.NOTHING_NEAR)
        # Matching ran at every score, so a missed truth with a detection lacks only the score.
        low = self._is_missed & (self.matches.detection_of >= 0)
        found.reason[low], found.other[low] = Miss.LOW_SCORE, self.matches.detection_of[low]
        rest = self._is_missed & ~low
        if rest.any():
            for suspects in (self._spoken_for, self._left_over, self._of_ignored_classes):
                for pairs, reason in suspects(rest):
                    found.offer(pairs.truth, pairs.detection, reason, pairs)
        return found

    def _spoken_for(self, missed: Mask) -> Iterator[tuple[Pairs, Ints]]:
        """Detections that fit a missed truth, and that the protocol did not let it have."""
        outcomes = self.outcomes
        for pairs in self._fitting(missed, outcomes.detections, outcomes.deployed, True):
            # Coco offers a free truth to every detection within its cap.
            capped = outcomes.rematches_sizes & ~self.matches.is_hit[pairs.detection]
            yield pairs, np.where(capped, Miss.PAST_THE_CAP, Miss.TAKEN)

    def _left_over(self, missed: Mask) -> Iterator[tuple[Pairs, Ints]]:
        """False positives that point at a missed truth, unless they belong to a found one."""
        strays = self.strays
        wrong_class = strays.reason == Stray.WRONG_CLASS
        poor_fit = strays.reason == Stray.POOR_FIT
        poor_fit[poor_fit] = self._is_missed[strays.other[poor_fit]]
        for pairs in self._near(missed, wrong_class | poor_fit):
            same_class = _same_class(pairs)
            fits = wrong_class[pairs.detection] & self.outcomes.criteria.qualifies(pairs)
            blamed = np.where(same_class, poor_fit[pairs.detection], fits)
            yield pairs[blamed], np.where(same_class[blamed], Miss.POOR_FIT, Miss.WRONG_CLASS)

    def _of_ignored_classes(self, missed: Mask) -> Iterator[tuple[Pairs, Ints]]:
        """Such a detection has no ``min_score`` of its own, so the truth's applies."""
        outcomes, labelled = self.outcomes, self.detections.labelled
        if len(labelled) == len(outcomes.detections):
            return
        ignored = classes_of(self.detections.labels, outcomes) < 0
        for pairs in self._fitting(missed, labelled, ignored[labelled.class_id], False):
            if labelled.score is not None:
                least = outcomes.min_scores[outcomes.truths.class_id[pairs.truth]]
                pairs = pairs[labelled.score[pairs.detection] >= least]
            yield pairs, np.full(len(pairs), Miss.IGNORED_CLASS)

    def _fitting(self, truths: Mask, boxes: Boxes, some: Mask, same_class: bool) -> Iterator[Pairs]:
        criteria, rows = self.outcomes.criteria, (np.flatnonzero(truths), np.flatnonzero(some))
        for pairs in candidate_pairs(
            self.outcomes.truths, boxes, criteria.reach, *rows, same_class
        ):
            yield pairs[criteria.qualifies(pairs)]

    def _near(self, truths: Mask, detections: Mask) -> Iterator[Pairs]:
        """Pairs of any classes that fit, or that plainly concern one object."""
        outcomes, criteria = self.outcomes, self.outcomes.criteria
        reach = Reach(0, float(self._near_distance.max()))
        rows = np.flatnonzero(truths), np.flatnonzero(detections)
        for pairs in candidate_pairs(outcomes.truths, outcomes.detections, reach, *rows, False):
            yield pairs[
                criteria.qualifies(pairs)
                | (pairs.iou >= NEAR_IOU)
                | (pairs.coverage >= NEAR_COVERAGE)
                | (pairs.distance <= self._near_distance[criteria.choice[pairs.truth]])
            ]


def _same_class(pairs: Pairs) -> Mask:
    same: Mask = pairs.truths.class_id[pairs.truth] == pairs.detections.class_id[pairs.detection]
    return same
