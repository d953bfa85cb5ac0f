"""Finds the boxes that lie in a benchmark's ignored regions."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from pytest_detgate.core.boxes import Boxes, Floats, Ints, Mask
from pytest_detgate.core.ordering import (
    chunks,
    order_by_id,
    places_in_runs,
    run_starts,
    slices_from,
)

MAX_REGIONS = 500
"""One image may have this many regions."""

_NOISE = 1e-9
_PAIRS_AT_ONCE = 65_536
_BOXES_AT_ONCE = 1_000


def inside_one(boxes: Boxes, regions: Boxes) -> Mask:
    """Flags each box that lies inside a region of its image and touches none of its edges."""
    is_inside = np.zeros(len(boxes), bool)
    for row, own, region in _pairs(boxes, regions):
        margins = (own - region) * (1, 1, -1, -1)
        is_inside[row[(margins > _NOISE).all(axis=1)]] = True
    return is_inside


@np.errstate(all="ignore")
def half_covered(boxes: Boxes, regions: Boxes) -> Mask:
    """Flags each box of whose area the regions of its image together cover at least half."""
    largest, total = np.zeros((2, len(boxes)))
    for row, own, region in _pairs(boxes, regions):
        shared = _overlap(own, region).prod(axis=1)
        np.maximum.at(largest, row, shared)
        np.add.at(total, row, shared)
    half = boxes.area / 2 * (1 - _NOISE)
    # The union is between the largest share and the sum, so few boxes need it worked out.
    rows = np.flatnonzero((largest < half) & (total >= half))
    rows = rows[order_by_id(boxes.image[rows])]
    edges, first, stop = _by_image(regions, boxes.image[rows])
    for run in _runs(first):
        its_regions = edges[first[run.start] : stop[run.start]]
        largest[rows[run]] = _area_in_union(boxes.xyxy[rows[run]], its_regions)
    return np.asarray((largest > 0) & (largest >= half))


def _pairs(boxes: Boxes, regions: Boxes) -> Iterator[tuple[Ints, Floats, Floats]]:
    """Pairs each box with each region of its image, and gives the box's row and both edges."""
    edges, first, stop = _by_image(regions, boxes.image)
    rows = np.flatnonzero(stop > first)
    counts = (stop - first)[rows]
    for run in _runs(counts.cumsum() // _PAIRS_AT_ONCE):
        row = np.repeat(rows[run], counts[run])
        yield row, boxes.xyxy[row], edges[first[row] + places_in_runs(run_starts(row))]


def _by_image(regions: Boxes, images: Ints) -> tuple[Floats, Ints, Ints]:
    """Sorts the regions' edges by image, and says where those of each image start and stop."""
    regions = regions[order_by_id(regions.image)]
    image = np.ascontiguousarray(regions.image)
    return regions.xyxy, image.searchsorted(images), image.searchsorted(images, "right")


def _runs(values: Ints) -> Iterator[slice]:
    return slices_from(np.flatnonzero(run_starts(values)), len(values))


def _overlap(one: Floats, other: Floats) -> Floats:
    """Gives the width and the height that boxes share. The last axis holds the four edges."""
    sides = np.minimum(one[..., 2:], other[..., 2:]) - np.maximum(one[..., :2], other[..., :2])
    return np.asarray(sides.clip(0))


def _area_in_union(xyxy: Floats, regions: Floats) -> Floats:
    """Gives each box the area that it shares with the union of the regions.

    The edges of the regions cut the image into cells, and each cell is wholly inside or outside.
    """
    grid = np.sort(regions.reshape(-1, 2), axis=0)
    low, high = grid[:-1], grid[1:]
    spans = (regions[:, None, :2] <= low) & (high <= regions[:, None, 2:])
    is_covered = spans[..., 0].T.astype(float) @ spans[..., 1] > 0
    areas = []
    for rows in chunks(len(xyxy), _BOXES_AT_ONCE):
        sides = _overlap(xyxy[rows, None], np.hstack([low, high]))
        areas.append((sides[..., 0] @ is_covered * sides[..., 1]).sum(axis=1))
    return np.concatenate(areas)
