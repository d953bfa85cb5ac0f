"""Why each mistake happened: the first reason that applies, and the box that shows it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from enum import IntEnum
from functools import cached_property

import numpy as np

from pytest_detgate.boxes import Ints, Mask
from pytest_detgate.explain.labels import classes_of
from pytest_detgate.explain.nearness import Findings, Near, fitting_pairs, near_pairs
from pytest_detgate.outcomes import Outcomes, Scope
from pytest_detgate.sources.dataset import Detections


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


def stray_findings(outcomes: Outcomes) -> Findings:
    """Per detection that any matching pass calls false; ``other`` holds rows of truths."""
    protocol, truths = outcomes.spec.match.protocol, outcomes.truths
    passes = [outcomes.matches(size) for size in (None, *outcomes.spec.sizes)]
    is_false = np.any([matches.is_false for matches in passes], axis=0)
    is_object = truths.counted if protocol == "caltech" else ~truths.crowd
    # Under voc a stray may fit a missed truth too, but its first choice was a found one.
    taken = outcomes.is_found() | (protocol != "voc")
    found = Findings(len(outcomes.detections), Stray.NOTHING_NEAR)
    for near in near_pairs(outcomes, is_object, is_false & outcomes.deployed):
        reason = np.where(
            near.same_class,
            np.where(near.fits & taken[near.truth], Stray.DUPLICATE, Stray.POOR_FIT),
            np.where(near.fits, Stray.WRONG_CLASS, Stray.NEAR_ANOTHER_CLASS),
        )
        found.offer(near.detection, near.truth, reason, near.gap)
    return found


class Reasons:
    """For one matching pass, at the deployed score. All passes share their ``strays``."""

    def __init__(
        self,
        outcomes: Outcomes,
        detections: Detections,
        size: str | None,
        strays: Callable[[], Findings],
    ) -> None:
        self.outcomes, self.detections, self.size = outcomes, detections, size
        self.matches = matches = outcomes.matches(size)
        self.strays, self._protocol = strays, outcomes.spec.match.protocol
        self._is_missed = np.zeros(len(outcomes.truths), bool)
        self._is_missed[outcomes.select(Scope(size=size)).misses] = True
        # Coco's pass for one size drops the strays of other sizes, which still explain a miss.
        is_false = matches.is_false | outcomes.matches().is_false
        self._is_stray = is_false & ~matches.is_hit & outcomes.deployed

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
        for near in fitting_pairs(outcomes, missed, outcomes.detections, some, same_class=True):
            capped = ~self.matches.is_hit[near.detection] & (self._protocol == "coco")
            yield near, np.where(capped, Miss.PAST_THE_CAP, Miss.TAKEN)

    def _left_over(self, missed: Mask) -> Iterator[tuple[Near, Ints]]:
        """False positives that point at a missed truth, unless they belong to a found one."""
        strays = self.strays()
        wrong_class = self._is_stray & (strays.reason == Stray.WRONG_CLASS)
        poor_fit = self._is_stray & (strays.reason == Stray.POOR_FIT)
        poor_fit[poor_fit] = self._is_missed[strays.other[poor_fit]]  # Closest to a missed truth.
        for near in near_pairs(self.outcomes, missed, wrong_class | poor_fit):
            mistaken = wrong_class[near.detection] & near.fits
            near = near.only(np.where(near.same_class, poor_fit[near.detection], mistaken))
            yield near, np.where(near.same_class, Miss.POOR_FIT, Miss.WRONG_CLASS)

    def _of_ignored_classes(self, missed: Mask) -> Iterator[tuple[Near, Ints]]:
        """Such a detection has no ``min_score`` of its own, so the truth's applies."""
        outcomes, labelled = self.outcomes, self.detections.labelled
        if len(labelled) == len(outcomes.detections):
            return
        ignored = classes_of(self.detections.labels, outcomes) < 0
        for near in fitting_pairs(
            outcomes, missed, labelled, ignored[labelled.class_id], same_class=False
        ):
            if labelled.score is not None:
                least = outcomes.min_scores[outcomes.truths.class_id[near.truth]]
                near = near.only(labelled.score[near.detection] >= least)
            yield near, np.full(len(near.truth), Miss.IGNORED_CLASS)
