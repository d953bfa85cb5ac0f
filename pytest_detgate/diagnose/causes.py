"""Finds why each mistake happened: the first reason that applies, and the box that shows it."""

from __future__ import annotations

from collections.abc import Iterator
from enum import IntEnum

import numpy as np

from pytest_detgate.core.boxes import IgnoreRule, Ints, Mask
from pytest_detgate.matching import Matcher, Pairs, Reach, candidate_pairs
from pytest_detgate.model_run import ModelRun

_NEAR_IOU = 0.1
_NEAR_COVERAGE = 0.5
_NEAR_PIXELS = 8
_NEAR_FRACTION = 0.01  # Of the image, where its size is unknown.


class Reason(IntEnum):
    """The reasons for a mistake, in the order in which they are tried."""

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
"""The name that users see for each reason. Two reasons share the name of another."""
CAUSE_OF |= {Reason.PAST_THE_CAP: "not detected", Reason.IGNORED_CLASS: "wrong class"}

NO_CAUSES = "The causes of the mistakes could not be found."
"""The search for causes compares more boxes than matching does, so it can exceed the limit."""


class Causes:
    """Gives each truth, or each detection, its ``reason`` and the ``other`` box that shows it.

    ``other`` is a row of the detections for a truth, and of the truths for a detection. It is -1
    where no box shows the reason.
    """

    def __init__(self, boxes: int, last: Reason) -> None:
        self.reason = np.full(boxes, last, np.int8)
        self.other = np.full(boxes, -1, np.int32)
        self._of_truths = last == Reason.NOT_DETECTED
        self._rank = np.full(boxes, np.inf)

    def offer(self, pairs: Pairs, applies: Mask, reason: Ints | Reason) -> None:
        """Takes these pairs as explanations, where they are better than the present ones.

        An earlier reason wins, then a higher IoU, a nearer centre, and the first box in its file.
        """
        kept = np.flatnonzero(applies)
        own, other = pairs.detection[kept], pairs.truth[kept]
        if self._of_truths:
            own, other = other, own
        reasons, gap = np.broadcast_to(reason, len(pairs))[kept], -pairs.iou[kept]
        apart = np.flatnonzero(gap == 0)
        gap[apart] = 1 - 1 / (1 + pairs[kept[apart]].distance)
        rank = 4 * reasons + gap  # A gap is from -1 to 1, so the reason decides first.
        self.other[own[rank < self._rank[own]]] = np.iinfo(np.int32).max
        np.minimum.at(self._rank, own, rank)
        best = np.flatnonzero(rank == self._rank[own])
        np.minimum.at(self.other, own[best], other[best].astype(np.int32))
        self.reason[own[best]] = reasons[best]

    def shown_by(self, rows: Ints | int) -> Ints:
        """Gives ``other``, but -1 for a detection of an ignored class, which is not in the run."""
        return np.where(self.reason[rows] == Reason.IGNORED_CLASS, -1, self.other[rows])


def causes_of_false_positives(run: ModelRun) -> Causes:
    """Explains every detection that is a false positive in any matching pass."""
    truths, detections = run.truths, run.detections
    passes = set(map(run.matched_size, (None, *run.rules.sizes)))
    false = np.any([run.per_detection(size).is_false_positive for size in passes], axis=0)
    # A false positive can fit a truth that nothing took. Under voc, that truth may be its second
    # choice. Under coco, the IoU may be too low by a rounding error.
    hits = [run.unwaived.per_truth(size).is_hit for size in passes]
    taken = truths.ignored | np.any(hits, axis=0)
    objects = truths.counted if run.rules.protocol == "caltech" else ~truths.crowd
    if truths.ignore_rule is not None:
        objects = objects & (truths.ignore_rule != IgnoreRule.NONE)
    causes = Causes(len(detections), Reason.BACKGROUND)
    for pairs, fits in _fitting(run, objects, false):
        same = truths.class_id[pairs.truth] == detections.class_id[pairs.detection]
        reason = np.where(same, Reason.DUPLICATE, Reason.WRONG_CLASS)
        causes.offer(pairs, fits & (taken[pairs.truth] | ~same), reason)
    for pairs, near in _near(run, objects, false & (causes.other < 0)):
        causes.offer(pairs, near, Reason.POOR_FIT)
    return causes


def causes_of_misses(run: ModelRun, size: str | None, of_false: Causes) -> Causes:
    """Explains every miss of the matching pass that serves one size."""
    matches, protocol = run.matches(size), run.rules.protocol
    causes = Causes(len(run.truths), Reason.NOT_DETECTED)
    missed = run.per_truth(size).is_miss
    # Matching ran at every score, so a missed truth with a detection was missed by its score.
    low = missed & (matches.detection_of >= 0)
    causes.reason[low], causes.other[low] = Reason.LOW_SCORE, matches.detection_of[low]
    rest = missed & ~low

    # Coco's pass for one size drops the false positives of other sizes, which still explain a miss.
    false = (matches.is_false | run.matches().is_false) & ~matches.is_hit
    for pairs, fits in _fitting(run, rest, false & (of_false.reason == Reason.WRONG_CLASS)):
        others = pairs.truths.class_id[pairs.truth] != pairs.detections.class_id[pairs.detection]
        causes.offer(pairs, fits & others, Reason.WRONG_CLASS)

    # Only voc leaves a detection false while a truth that it fits stays free.
    used = run.is_deployed & (~matches.is_false | (protocol == "voc"))
    is_hit = run.unwaived.matches(size).is_hit  # A waived truth keeps its detection.
    matcher = Matcher(run.truths, run.detections, run.criteria, protocol)
    for pairs in matcher.qualifying(np.flatnonzero(rest), np.flatnonzero(used)):
        capped = ~is_hit[pairs.detection] & (protocol == "coco")
        if run.truths.ignore_rule is not None:  # A region may have dropped it.
            capped &= run.past_the_cap[pairs.detection]
        reason = np.where(capped, Reason.PAST_THE_CAP, Reason.TAKEN)
        causes.offer(pairs, np.ones(len(pairs), bool), reason)

    # A false positive that is closer to a found truth does not explain a missed one.
    poor = false & (of_false.reason == Reason.POOR_FIT)
    poor[poor] = missed[of_false.other[poor]]
    for pairs, near in _near(run, rest, poor):
        causes.offer(pairs, near, Reason.POOR_FIT)

    for pairs, fits in _fitting_ignored_classes(run, rest):
        causes.offer(pairs, fits, Reason.IGNORED_CLASS)
    return causes


def _fitting(run: ModelRun, truths: Mask, detections: Mask) -> Iterator[tuple[Pairs, Mask]]:
    """Gives pairs of any classes, and flags those that meet the truth's criteria."""
    sides = run.truths, run.detections
    rows = np.flatnonzero(truths), np.flatnonzero(detections)
    for pairs in candidate_pairs(*sides, run.criteria.reach, *rows, same_class=False):
        yield pairs, run.criteria.qualifies(pairs)


def _fitting_ignored_classes(run: ModelRun, truths: Mask) -> Iterator[tuple[Pairs, Mask]]:
    """Pairs truths with detections of ignored classes, which take the truth's ``min_score``."""
    labelled, criteria = run.output.labelled, run.criteria
    if len(labelled) == len(run.detections):
        return
    ignored = (run.dataset.classes_of(run.output.labels) < 0)[labelled.class_id]
    rows = np.flatnonzero(truths), np.flatnonzero(ignored)
    for pairs in candidate_pairs(run.truths, labelled, criteria.reach, *rows, same_class=False):
        score = np.inf if labelled.score is None else labelled.score[pairs.detection]
        least = run.min_scores[run.truths.class_id[pairs.truth]]
        yield pairs, criteria.qualifies(pairs) & (score >= least)


def _near(run: ModelRun, truths: Mask, detections: Mask) -> Iterator[tuple[Pairs, Mask]]:
    """Gives pairs of one class, and flags those that overlap much or lie a few pixels apart."""
    floor = _NEAR_PIXELS if run.dataset.in_pixels else _NEAR_FRACTION
    allowed = [(own.center_distance or 0, own.wasserstein or 0) for own in run.criteria.options]
    distances = np.maximum(2 * np.max(allowed, axis=1), floor)
    reach = Reach(0, float(distances.max()))
    rows = np.flatnonzero(truths), np.flatnonzero(detections)
    for pairs in candidate_pairs(run.truths, run.detections, reach, *rows):
        close = pairs.distance <= distances[run.criteria.choice[pairs.truth]]
        yield pairs, close | (pairs.iou >= _NEAR_IOU) | (pairs.coverage >= _NEAR_COVERAGE)
