"""Runs each matching pass of one model once: the spec's own, a COCO size or another IoU.

COCO's full AP takes forty passes. Most detections are far from every truth, so they have the same
outcome in all of them. The passes after the first match only the others, the *contenders*.
"""

from __future__ import annotations

from functools import cache, cached_property

import numpy as np
from msgspec.structs import astuple, replace

from pytest_detgate.core.boxes import Boxes, Ints, Mask
from pytest_detgate.matching.matcher import Contenders, Matcher, Matches, in_regions, within_cap
from pytest_detgate.matching.pairs import DEFAULT_IOU, NOISE, Criteria, TruthCriteria
from pytest_detgate.matching.rules import MatchRules


class Passes:
    """The matching passes of one model. A ``size`` of None is the pass over all sizes."""

    def __init__(
        self,
        rules: MatchRules,
        truths: Boxes,
        detections: Boxes,
        criteria: TruthCriteria,
        may_be_false: Mask | None,
    ) -> None:
        """A detection without its flag in ``may_be_false`` can be a hit, and is never false."""
        is_coco = rules.protocol == "coco"
        self.within_cap = within_cap(detections, rules.max_detections) if is_coco else None
        takes_part = self.within_cap
        if truths.ignore_rule is not None:
            takes_part = _both(takes_part, ~in_regions(truths, detections))
        self._is_low = rules.are_low(detections) if rules.min_false_height else None
        if self._is_low is not None:
            may_be_false = _both(may_be_false, ~self._is_low)
        self._rules, self._may_be_false = rules, may_be_false
        self._own = Matcher(truths, detections, criteria, rules.protocol, takes_part)
        self.matches = cache(self._match_all)

    def is_own(self, iou: float) -> bool:
        """Says whether the spec's own criteria are exactly this IoU."""
        return self._own.criteria.options == (Criteria(iou),)

    @cached_property
    def contenders(self) -> Contenders:
        """Finds the contenders of every pass at once, by criteria as loose as the loosest pass."""
        own, truths = self._own, len(self._own.truths)
        ious = [option.iou or DEFAULT_IOU for option in own.criteria.options]
        distance = own.criteria.reach.distance
        loosest = Criteria(min(*ious, *self._rules.other_ious, 1), distance and distance + NOISE)
        criteria = TruthCriteria.same_for_all(loosest, truths)
        return replace(own, criteria=criteria).contenders()

    def _match_all(self, size: str | None) -> Matches:
        """Gives the outcome of every detection, by the spec's own criteria."""
        if size is None:
            return self._match(self._own, None, slice(None))
        rows, index = self.contenders.rows, self.contenders.index
        found = self.among_contenders(size, None)
        is_false = _both(self._own.takes_part, self._sizes[1][size]).copy()
        if self._may_be_false is not None:
            is_false &= self._may_be_false
        truth_of, is_hit = np.full_like(index, -1), np.zeros_like(is_false)
        truth_of[rows], is_hit[rows], is_false[rows] = found.truth_of, found.is_hit, found.is_false
        detection_of = np.append(rows, -1).astype(np.int32)[found.detection_of]
        return Matches(truth_of, detection_of, is_hit, is_false, found.is_missed)

    def among_contenders(self, size: str | None, iou: float | None) -> Matches:
        """Gives the contenders' outcomes. ``iou`` is None, or one of the rules' ``other_ious``."""
        criteria = self._own.criteria
        if iou is not None:
            assert iou in self._rules.other_ious
            criteria = TruthCriteria.same_for_all(Criteria(iou), len(self._own.truths))
        matcher = replace(self.contenders.matcher, criteria=criteria)
        return self._match(matcher, size, self.contenders.rows)

    def _match(self, matcher: Matcher, size: str | None, rows: Ints | slice) -> Matches:
        """Runs a matcher that holds the detections at ``rows``."""
        in_range, may_be_false = None, self._may_be_false
        may_be_false = None if may_be_false is None else may_be_false[rows]
        if size is not None:
            in_range, detections = (ranges[size] for ranges in self._sizes)
            may_be_false = _both(may_be_false, detections[rows])
        matches = matcher.match(in_range, may_be_false)
        if self._is_low is None:
            return matches
        return _sparing_taller(matcher, matches, self._is_low[rows])

    @cached_property
    def _sizes(self) -> tuple[dict[str, Mask], dict[str, Mask]]:
        """Flags the truths and the detections of each COCO size."""
        truths, sizes_of = self._own.truths, self._rules.coco_sizes
        return sizes_of(truths, truths.stated_area), sizes_of(self._own.detections)


def without_waived(matches: Matches, truths: Ints, false_positives: Ints) -> Matches:
    """Takes the waived rows out after matching, so that no neighbour's outcome changes."""
    truth_of, detection_of, is_hit, is_false, is_missed = map(np.array, astuple(matches))
    finders = detection_of[truths][detection_of[truths] >= 0]
    truth_of[finders], detection_of[truths] = -1, -1
    is_hit[finders] = is_missed[truths] = is_false[false_positives] = False
    return Matches(truth_of, detection_of, is_hit, is_false, is_missed)


def _sparing_taller(matcher: Matcher, matches: Matches, is_low: Mask) -> Matches:
    """Drops one false positive on each truth that a low detection took first.

    KITTI's devkit gives such a truth to the taller detection, and passes over the low one.
    """
    truths = np.sort(matches.truth_of[matches.is_hit & is_low])
    is_spared = matcher.pair_off(truths, np.flatnonzero(matches.is_false)).truth_of >= 0
    return replace(matches, is_false=matches.is_false & ~is_spared)


def _both(one: Mask | None, other: Mask) -> Mask:
    return other if one is None else one & other
