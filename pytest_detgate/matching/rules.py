"""A spec's rules for matching, as plain data, and the matching passes that they call for."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cached_property
from itertools import pairwise

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from pytest_detgate.core.boxes import Boxes, Floats, Ints, Mask
from pytest_detgate.core.errors import Place
from pytest_detgate.matching.matcher import Matcher, Matches, in_regions, within_cap
from pytest_detgate.matching.pairs import Criteria, Pairs, TruthCriteria, written_sides

_SIZE_TOLERANCE = 1e-6
_BOXES_AT_ONCE = 32_768


class SizeBin(Struct, frozen=True):
    """The inclusive upper bounds of one object size, in pixels."""

    max_width: float = math.inf
    max_height: float = math.inf
    max_area: float = math.inf

    def is_exceeded_by(self, width: Floats, height: Floats, area: Floats) -> Mask:
        exceeds = np.zeros(len(area), bool)
        bounds = self.max_width, self.max_height, self.max_area
        for measure, bound in zip((width, height, area), bounds, strict=True):
            if bound < math.inf:
                exceeds |= measure > bound + _SIZE_TOLERANCE
        return exceeds


class MatchRules(Struct, frozen=True):
    """The keys ``match`` and ``sizes`` of a spec, which apply to every model alike."""

    protocol: str
    max_detections: int
    states_max_detections: bool
    """The spec gives the cap itself, so its author knows that detections may be dropped."""
    sizes: Mapping[str, SizeBin]
    """They run from small to large, and the last one takes every box that is left."""
    criteria: tuple[Criteria, ...]
    """There is one for each size, or a single one where there are no sizes."""
    other_ious: tuple[float, ...]
    """Gates on AP will ask for a pass at each of these."""
    place: Place
    min_false_height: float = 0
    """The truth's benchmark counts no false positive that is lower than this."""

    @property
    def matches_each_size(self) -> bool:
        """COCO matches again for each size. The other protocols split one pass by size."""
        return self.protocol == "coco"

    @np.errstate(all="ignore")
    def size_of(self, boxes: Boxes, stated_area: Floats | None = None) -> Ints:
        """Gives each box the index of the first size that it fits, or 0 if there are no sizes."""
        bounded = list(self.sizes.values())[:-1]
        if not bounded:
            return np.broadcast_to(np.int32(0), len(boxes))
        index = np.zeros(len(boxes), np.int32)
        for start in range(0, len(boxes), _BOXES_AT_ONCE):
            rows = slice(start, start + _BOXES_AT_ONCE)
            x1, y1, x2, y2 = boxes.xyxy[rows].T
            width, height = x2 - x1, y2 - y1
            area = width * height if stated_area is None else stated_area[rows]
            too_large = np.ones(len(area), bool)
            for size in bounded:
                too_large &= size.is_exceeded_by(width, height, area)
                index[rows] += too_large
        index.flags.writeable = False
        return index

    @np.errstate(all="ignore")
    def coco_sizes(self, boxes: Boxes, stated_area: Floats | None = None) -> dict[str, Mask]:
        """Flags the boxes of each size as COCO does, where a box on a boundary has both sizes."""
        ends = pairwise([-math.inf, *(size.max_area for size in self.sizes.values())])
        area = written_sides(boxes.xyxy.T).prod(axis=0) if stated_area is None else stated_area
        return {
            name: (area >= low) & (area <= high)
            for name, (low, high) in zip(self.sizes, ends, strict=True)
        }

    def criteria_for(self, size: Ints) -> TruthCriteria:
        """Gives the criteria in force for truths that have these sizes."""
        options = tuple(dict.fromkeys(self.criteria))
        if len(options) == 1:
            return TruthCriteria.same_for_all(options[0], len(size))
        return TruthCriteria(options, np.array(list(map(options.index, self.criteria)))[size])


class MatchCache:
    """Runs each matching pass of one model once: the spec's own, another IoU or a COCO size."""

    def __init__(
        self,
        rules: MatchRules,
        truths: Boxes,
        detections: Boxes,
        criteria: TruthCriteria,
        may_be_false: Mask | None = None,
    ) -> None:
        """A detection without its flag in ``may_be_false`` can be a hit, and is never false."""
        is_coco = rules.protocol == "coco"
        self.within_cap = within_cap(detections, rules.max_detections) if is_coco else None
        takes_part = self.within_cap
        if truths.ignore_rule is not None:
            takes_part = _both(takes_part, ~in_regions(truths, detections))
        self._is_low = None
        if rules.min_false_height:
            self._is_low = detections.height < rules.min_false_height - _SIZE_TOLERANCE
            may_be_false = _both(may_be_false, ~self._is_low)
        self._rules, self._may_be_false = rules, may_be_false
        self._own = Matcher(truths, detections, criteria, rules.protocol, takes_part)
        self._done: dict[tuple[str | None, float | None], Matches] = {}
        self._least_iou = min([criteria.reach.iou or 1, *rules.other_ious])

    def matches(self, size: str | None, iou: float | None) -> Matches:
        if self._own.criteria.options == (Criteria(iou),):
            iou = None
        if (size, iou) not in self._done:
            self._done[size, iou] = self._match(size, iou)
        return self._done[size, iou]

    def _match(self, size: str | None, iou: float | None) -> Matches:
        matcher = self._own if iou is None else self._at(iou)
        # COCO's full AP takes forty passes, which can share one search.
        least_iou, distance = matcher.criteria.reach
        if len(self._done) > 1 and distance is None and (least_iou or 0) >= self._least_iou:
            matcher = replace(matcher, known_pairs=self._pairs_at_any_iou)
        in_range, may_be_false = None, self._may_be_false
        if size is not None:
            in_range, detections = (ranges[size] for ranges in self._coco_sizes)
            may_be_false = _both(may_be_false, detections)
        matches = matcher.match(in_range, may_be_false)
        return matches if self._is_low is None else _sparing_taller(matcher, matches, self._is_low)

    def _at(self, iou: float) -> Matcher:
        criteria = TruthCriteria.same_for_all(Criteria(iou), len(self._own.truths))
        return replace(self._own, criteria=criteria)

    @cached_property
    def _pairs_at_any_iou(self) -> list[Pairs] | None:
        return self._at(self._least_iou).all_qualifying()

    @cached_property
    def _coco_sizes(self) -> tuple[dict[str, Mask], dict[str, Mask]]:
        truths, sizes_of = self._own.truths, self._rules.coco_sizes
        return sizes_of(truths, truths.stated_area), sizes_of(self._own.detections)


def _sparing_taller(matcher: Matcher, matches: Matches, is_low: Mask) -> Matches:
    """Drops one false positive on each truth that a low detection took first.

    KITTI's devkit gives such a truth to the taller detection, and passes over the low one.
    """
    truths = np.sort(matches.truth_of[matches.is_hit & is_low])
    is_spared = matcher.pair_off(truths, np.flatnonzero(matches.is_false)).truth_of >= 0
    return replace(matches, is_false=matches.is_false & ~is_spared)


def _both(one: Mask | None, other: Mask) -> Mask:
    return other if one is None else one & other
