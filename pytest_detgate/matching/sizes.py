"""The size that each box belongs to."""

from __future__ import annotations

import math
from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from pytest_detgate.core.boxes import Boxes, Floats, Ints, Mask
from pytest_detgate.matching.pairs import written_sides
from pytest_detgate.spec.scopes import Size

_TOLERANCE = 1e-6
_AT_ONCE = 32_768


@np.errstate(all="ignore")
def size_of(boxes: Boxes, sizes: Mapping[str, Size], stated_area: Floats | None = None) -> Ints:
    """Per box, the index of the first size whose bounds it meets; 0 where there are no sizes."""
    bounded = list(sizes.values())[:-1]
    if not bounded:
        return np.broadcast_to(np.int32(0), len(boxes))
    index = np.zeros(len(boxes), np.int32)
    for start in range(0, len(boxes), _AT_ONCE):
        rows = slice(start, start + _AT_ONCE)
        x1, y1, x2, y2 = boxes.xyxy[rows].T
        width, height = x2 - x1, y2 - y1
        area = width * height if stated_area is None else stated_area[rows]
        too_large = np.ones(len(area), bool)
        for size in bounded:
            too_large &= _exceeds(size, width, height, area)
            index[rows] += too_large
    index.flags.writeable = False
    return index


@np.errstate(all="ignore")
def in_area_ranges(
    boxes: Boxes, sizes: Mapping[str, Size], stated_area: Floats | None = None
) -> dict[str, Mask]:
    """As COCO bins boxes: both ends count, so a box on a boundary has two sizes."""
    ends = pairwise([-math.inf, *(size.max_area or math.inf for size in sizes.values())])
    area = written_sides(boxes.xyxy.T).prod(axis=0) if stated_area is None else stated_area
    return {
        name: (area >= low) & (area <= high) for name, (low, high) in zip(sizes, ends, strict=True)
    }


def _exceeds(size: Size, width: Floats, height: Floats, area: Floats) -> Mask:
    exceeds = np.zeros(len(area), bool)
    bounds = (*size.largest[:2], size.max_area or math.inf)
    for measure, bound in zip((width, height, area), bounds, strict=True):
        if bound < math.inf:
            exceeds |= measure > bound + _TOLERANCE
    return exceeds
