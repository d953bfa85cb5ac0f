"""Why each mistake happened: the first reason that applies, and the box that shows it."""

from __future__ import annotations

from collections.abc import Iterator
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pytest_detgate.boxes import Boxes, Floats, Ints, Mask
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


class Reasons:
    """For one matching pass, at the deployed score. Each kind is worked out once, if asked for."""

    def __init__(self, outcomes: Outcomes, detections: Detections, size: str | None) -> None:
        self.outcomes, self.detections, self.size = outcomes, detections, size
        self.matches = outcomes.matches(size)
        self._protocol = outcomes.spec.match.protocol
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
        is_object = truths.counted if self._protocol == "caltech" else ~truths.crowd
        found = Findings(len(outcomes.detections), Stray.NOTHING_NEAR)
        for near in self._near(is_object, is_stray & outcomes.deployed):
            # Under voc it may fit a missed truth too, but its first choice was a found one.
            repeats = near.fits & ~self._is_missed[near.truth]
            reason = np.where(
                near.same_class,
                np.where(repeats, Stray.DUPLICATE, Stray.POOR_FIT),
                np.where(near.fits, Stray.WRONG_CLASS, Stray.NEAR_ANOTHER_CLASS),
            )
            found.offer(near.detection, near.truth, reason, near.gap)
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
                for near, reason in suspects(rest):
                    found.offer(near.truth, near.detection, reason, near.gap)
        return found

    def _spoken_for(self, missed: Mask) -> Iterator[tuple[Near, Ints]]:
        """Detections that fit a missed truth, and that the protocol did not let it have."""
        outcomes = self.outcomes
        # Only voc leaves a detection false while a truth that it fits stays free.
        some = outcomes.deployed & (~self.matches.is_false | (self._protocol == "voc"))
        for near in self._fitting(missed, outcomes.detections, some, same_class=True):
            capped = ~self.matches.is_hit[near.detection] & (self._protocol == "coco")
            yield near, np.where(capped, Miss.PAST_THE_CAP, Miss.TAKEN)

    def _left_over(self, missed: Mask) -> Iterator[tuple[Near, Ints]]:
        """False positives that point at a missed truth, unless they belong to a found one."""
        strays = self.strays
        wrong_class = strays.reason == Stray.WRONG_CLASS
        poor_fit = strays.reason == Stray.POOR_FIT
        poor_fit[poor_fit] = self._is_missed[strays.other[poor_fit]]
        for near in self._near(missed, wrong_class | poor_fit):
            mistaken = wrong_class[near.detection] & near.fits
            near = near.only(np.where(near.same_class, poor_fit[near.detection], mistaken))
            yield near, np.where(near.same_class, Miss.POOR_FIT, Miss.WRONG_CLASS)

    def _of_ignored_classes(self, missed: Mask) -> Iterator[tuple[Near, Ints]]:
        """Such a detection has no ``min_score`` of its own, so the truth's applies."""
        outcomes, labelled = self.outcomes, self.detections.labelled
        if len(labelled) == len(outcomes.detections):
            return
        ignored = classes_of(self.detections.labels, outcomes) < 0
        for near in self._fitting(missed, labelled, ignored[labelled.class_id], same_class=False):
            if labelled.score is not None:
                least = outcomes.min_scores[outcomes.truths.class_id[near.truth]]
                near = near.only(labelled.score[near.detection] >= least)
            yield near, np.full(len(near.truth), Miss.IGNORED_CLASS)

    def _fitting(self, truths: Mask, boxes: Boxes, some: Mask, same_class: bool) -> Iterator[Near]:
        outcomes, rows = self.outcomes, (np.flatnonzero(truths), np.flatnonzero(some))
        reach = outcomes.criteria.reach
        for pairs in candidate_pairs(outcomes.truths, boxes, reach, *rows, same_class):
            measured = self._measure(pairs)
            yield measured.only(measured.fits)

    def _near(self, truths: Mask, detections: Mask) -> Iterator[Near]:
        """Pairs of any classes that fit, or that plainly concern one object."""
        outcomes, rows = self.outcomes, (np.flatnonzero(truths), np.flatnonzero(detections))
        reach = Reach(0, float(self._near_distance.max()))
        for pairs in candidate_pairs(outcomes.truths, outcomes.detections, reach, *rows, False):
            measured = self._measure(pairs)
            yield measured.only(
                measured.fits
                | (pairs.iou >= NEAR_IOU)
                | (pairs.coverage >= NEAR_COVERAGE)
                | (pairs.distance <= self._near_distance[outcomes.criteria.choice[pairs.truth]])
            )

    def _measure(self, pairs: Pairs) -> Near:
        return Near(
            pairs.truth,
            pairs.detection,
            self.outcomes.criteria.qualifies(pairs),
            pairs.truths.class_id[pairs.truth] == pairs.detections.class_id[pairs.detection],
            np.where(pairs.iou > 0, -pairs.iou, 1 - 1 / (1 + pairs.distance)),
        )
