"""Why each mistake happened: the first reason that applies, and the box that shows it."""

from __future__ import annotations

from collections.abc import Iterator
from enum import IntEnum

import numpy as np

from pytest_detgate.core.boxes import Ints, Mask
from pytest_detgate.core.dataset import Detections
from pytest_detgate.matching import Matcher, Pairs, Reach, candidate_pairs
from pytest_detgate.model_run import Outcomes, Scope
from pytest_detgate.sanity.labels import classes_of

_NEAR_IOU = 0.1
_NEAR_COVERAGE = 0.5
_NEAR_PIXELS = 8
_NEAR_FRACTION = 0.01  # Of the image, where its size is unknown.


class Reason(IntEnum):
    """In the order tried."""

    LOW_SCORE = 0
    DUPLICATE = 1
    WRONG_CLASS = 2
    TAKEN = 3
    PAST_THE_CAP = 4
    POOR_FIT = 5
    IGNORED_CLASS = 6
    NOT_DETECTED = 7
    BACKGROUND = 8


CAUSE_OF: dict[int, str] = {reason: reason.name.lower().replace("_", " ") for reason in Reason}
"""What users read. Two reasons are special cases of others."""
CAUSE_OF |= {Reason.PAST_THE_CAP: "not detected", Reason.IGNORED_CLASS: "wrong class"}


class Causes:
    """Per box of one side, its reason, and the closest box of the other that gives it, or -1."""

    def __init__(self, boxes: int, last: Reason) -> None:
        self.reason = np.full(boxes, last, np.int8)
        self.other = np.full(boxes, -1, np.int32)
        self._of_truths = last == Reason.NOT_DETECTED
        self._rank = np.full(boxes, np.inf)

    def offer(self, pairs: Pairs, applies: Mask, reason: Ints | Reason) -> None:
        """An earlier reason wins, then a higher IoU, a nearer centre, and the first in its file."""
        kept = np.flatnonzero(applies)
        own, other = pairs.detection[kept], pairs.truth[kept]
        if self._of_truths:
            own, other = other, own
        reasons, gap = np.broadcast_to(reason, len(pairs))[kept], -pairs.iou[kept]
        apart = np.flatnonzero(gap == 0)
        gap[apart] = 1 - 1 / (1 + pairs[kept[apart]].distance)
        rank = 4 * reasons + gap  # A gap runs from -1 to 1, so one minimum does for both.
        self.other[own[rank < self._rank[own]]] = np.iinfo(np.int32).max
        np.minimum.at(self._rank, own, rank)
        best = np.flatnonzero(rank == self._rank[own])
        np.minimum.at(self.other, own[best], other[best].astype(np.int32))
        self.reason[own[best]] = reasons[best]

    def shown_by(self, rows: Ints | int) -> Ints:
        """``other``, less the detections of ignored classes, which are rows of ``labelled``."""
        return np.where(self.reason[rows] == Reason.IGNORED_CLASS, -1, self.other[rows])


def causes_of_false_positives(outcomes: Outcomes) -> Causes:
    """Of the detections at the deployed score that any matching pass calls false."""
    truths, detections = outcomes.truths, outcomes.detections
    passes = set(map(outcomes.matched_size, (None, *outcomes.spec.sizes)))
    false = outcomes.deployed & np.any([outcomes.matches(size).is_false for size in passes], axis=0)
    # A false positive can fit a free truth: under voc as its second choice, and under coco by
    # all but the last bit of its IoU.
    taken = truths.ignored | np.any([outcomes.is_found(size) for size in passes], axis=0)
    objects = truths.counted if outcomes.spec.match.protocol == "caltech" else ~truths.crowd
    causes = Causes(len(detections), Reason.BACKGROUND)
    for pairs, fits in _fitting(outcomes, objects, false):
        same = truths.class_id[pairs.truth] == detections.class_id[pairs.detection]
        reason = np.where(same, Reason.DUPLICATE, Reason.WRONG_CLASS)
        causes.offer(pairs, fits & (taken[pairs.truth] | ~same), reason)
    for pairs, near in _near(outcomes, objects, false & (causes.other < 0)):
        causes.offer(pairs, near, Reason.POOR_FIT)
    return causes


def causes_of_misses(
    outcomes: Outcomes, detections: Detections, size: str | None, of_false: Causes
) -> Causes:
    """In the matching pass for one size."""
    matches, protocol = outcomes.matches(size), outcomes.spec.match.protocol
    causes = Causes(len(outcomes.truths), Reason.NOT_DETECTED)
    missed = np.zeros(len(outcomes.truths), bool)
    missed[outcomes.select(Scope(size=size)).misses] = True
    # Matching ran at every score, so a missed truth with a detection lacks only the score.
    low = missed & (matches.detection_of >= 0)
    causes.reason[low], causes.other[low] = Reason.LOW_SCORE, matches.detection_of[low]
    rest = missed & ~low

    # Coco's pass for one size drops the false positives of other sizes, which still explain a miss.
    false = (matches.is_false | outcomes.matches().is_false) & ~matches.is_hit
    for pairs, fits in _fitting(outcomes, rest, false & (of_false.reason == Reason.WRONG_CLASS)):
        others = pairs.truths.class_id[pairs.truth] != pairs.detections.class_id[pairs.detection]
        causes.offer(pairs, fits & others, Reason.WRONG_CLASS)

    # Only voc leaves a detection false while a truth that it fits stays free.
    used = outcomes.deployed & (~matches.is_false | (protocol == "voc"))
    matcher = Matcher(outcomes.truths, outcomes.detections, outcomes.criteria, protocol)
    for pairs in matcher.qualifying(np.flatnonzero(rest), np.flatnonzero(used)):
        capped = ~matches.is_hit[pairs.detection] & (protocol == "coco")
        reason = np.where(capped, Reason.PAST_THE_CAP, Reason.TAKEN)
        causes.offer(pairs, np.ones(len(pairs), bool), reason)

    # One that is closer to a found truth says nothing about a missed one.
    poor = false & (of_false.reason == Reason.POOR_FIT)
    poor[poor] = missed[of_false.other[poor]]
    for pairs, near in _near(outcomes, rest, poor):
        causes.offer(pairs, near, Reason.POOR_FIT)

    for pairs, fits in _fitting_ignored_classes(outcomes, detections, rest):
        causes.offer(pairs, fits, Reason.IGNORED_CLASS)
    return causes


def _fitting(outcomes: Outcomes, truths: Mask, detections: Mask) -> Iterator[tuple[Pairs, Mask]]:
    """Pairs of any classes, and which of them meet the criteria in force for the truth."""
    sides = outcomes.truths, outcomes.detections
    rows = np.flatnonzero(truths), np.flatnonzero(detections)
    for pairs in candidate_pairs(*sides, outcomes.criteria.reach, *rows, same_class=False):
        yield pairs, outcomes.criteria.qualifies(pairs)


def _fitting_ignored_classes(
    outcomes: Outcomes, detections: Detections, truths: Mask
) -> Iterator[tuple[Pairs, Mask]]:
    """Such a detection has no ``min_score`` of its own, so the truth's applies."""
    labelled, criteria = detections.labelled, outcomes.criteria
    if len(labelled) == len(outcomes.detections):
        return
    ignored = (classes_of(detections.labels, outcomes) < 0)[labelled.class_id]
    rows = np.flatnonzero(truths), np.flatnonzero(ignored)
    for pairs in candidate_pairs(
        outcomes.truths, labelled, criteria.reach, *rows, same_class=False
    ):
        score = np.inf if labelled.score is None else labelled.score[pairs.detection]
        least = outcomes.min_scores[outcomes.truths.class_id[pairs.truth]]
        yield pairs, criteria.qualifies(pairs) & (score >= least)


def _near(outcomes: Outcomes, truths: Mask, detections: Mask) -> Iterator[tuple[Pairs, Mask]]:
    """Pairs of one class, and which of them overlap a good deal or lie a few pixels apart."""
    floor = _NEAR_PIXELS if outcomes.dataset.in_pixels else _NEAR_FRACTION
    allowed = [
        (own.center_distance or 0, own.wasserstein or 0) for own in outcomes.criteria.options
    ]
    distances = np.maximum(2 * np.max(allowed, axis=1), floor)
    reach = Reach(0, float(distances.max()))
    rows = np.flatnonzero(truths), np.flatnonzero(detections)
    for pairs in candidate_pairs(outcomes.truths, outcomes.detections, reach, *rows):
        close = pairs.distance <= distances[outcomes.criteria.choice[pairs.truth]]
        yield pairs, close | (pairs.iou >= _NEAR_IOU) | (pairs.coverage >= _NEAR_COVERAGE)
