"""A spec's rules for matching, as plain data, and the size of each box under them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from itertools import pairwise

import numpy as np
from msgspec import Struct

from pytest_detgate.core.boxes import Boxes, Floats, Ints, Mask
from pytest_detgate.core.errors import Place
from pytest_detgate.core.ordering import chunks
from pytest_detgate.matching.pairs import Criteria, TruthCriteria, written_sides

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
        for rows in chunks(len(boxes), _BOXES_AT_ONCE):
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
        area = stated_area
        if area is None:
            area = np.empty(len(boxes))
            for rows in chunks(len(boxes), _BOXES_AT_ONCE):
                area[rows] = np.multiply(*written_sides(boxes.xyxy[rows].T))
        return {
            name: (area >= low) & (area <= high)
            for name, (low, high) in zip(self.sizes, ends, strict=True)
        }

    def are_low(self, detections: Boxes) -> Mask:
        """Flags the detections that are lower than ``min_false_height``."""
        return detections.height < self.min_false_height - _SIZE_TOLERANCE

    def criteria_for(self, size: Ints) -> TruthCriteria:
        """Gives the criteria in force for truths that have these sizes."""
        options = tuple(dict.fromkeys(self.criteria))
        if len(options) == 1:
            return TruthCriteria.same_for_all(options[0], len(size))
        return TruthCriteria(options, np.array(list(map(options.index, self.criteria)))[size])
