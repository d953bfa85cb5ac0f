"""Truths sorted by group and position, so that those near a detection form one run: its window."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from pytest_detgate.boxes import Floats, Ints
from pytest_detgate.matching.criteria import Reach
from pytest_detgate.matching.pairs import NOISE

_FEW = 6  # Scoring this many truths costs less than searching among them.
_MANY = 48  # A window this full is worth trying along y too.
_OUTSIZED = 4  # Times the mean of its group.


class Windows(NamedTuple):
    """Arrays with a row per detection and a column per tier."""

    start: Ints
    length: Ints
    low: Floats
    """With ``high``, bounds a truth's centre on the axis that the window does not run along."""
    high: Floats

    def take(self, rows: Ints | slice) -> Windows:
        return Windows._make(column[rows] for column in self)


class TruthIndex:
    """``group`` numbers the truths that share an image, or an image and a class, from 0.

    Windows index ``rows`` and ``across``, which hold the truths along x and then, once a column
    of boxes calls for it, along y. A window widens with the largest truth that it may hold, so
    outsized truths stand in a second tier of their group.
    """

    @np.errstate(all="ignore")
    def __init__(self, rows: Ints, edges: Floats, group: Ints, reach: Reach) -> None:
        self._reach = reach
        self._truth_rows = rows
        self._centres, self._sides = _centres_and_sides(edges)
        self._tiers, self._group = _split_outsized(group, np.maximum(*self._sides))
        self._length = np.bincount(self._group, minlength=(int(group.max()) + 1) * self._tiers)
        self._start = np.cumsum(self._length) - self._length
        self._position_bits = 63 - len(self._length).bit_length()
        self._keys: list[Ints] = []
        self.rows: Ints = rows[:0]
        self.across: Floats = np.empty(0)
        self._sort_along(0)

    @np.errstate(all="ignore")
    def windows(self, edges: Floats, group: Ints) -> Windows:
        """Never leaves out a truth within reach of a detection."""
        if self._tiers > 1:
            group = (group[:, None] * self._tiers + np.arange(self._tiers)).ravel()
            edges = np.repeat(edges, self._tiers, axis=1)
        start, length = self._start[group], self._length[group]
        low, high = self._bounds(1, edges, group)
        if len(busy := np.flatnonzero(length > _FEW)):
            some = busy if len(busy) < len(group) else slice(None)
            along_x = self._bounds(0, edges[:, some], group[some])
            start[some], length[some] = self._search(0, group[some], *along_x)
        if len(full := np.flatnonzero(length > _MANY)):
            y_start, y_length = self._search(1, group[full], low[full], high[full])
            shorter = y_length < length[full]
            full = full[shorter]
            start[full], length[full] = y_start[shorter], y_length[shorter]
            low[full], high[full] = self._bounds(0, edges[:, full], group[full])
        return Windows._make(part.reshape(-1, self._tiers) for part in (start, length, low, high))

    def _bounds(self, axis: int, edges: Floats, group: Ints) -> tuple[Floats, Floats]:
        """Where, on one axis, the centre of a truth within reach must lie."""
        start, end = edges[axis] / 2, edges[axis + 2] / 2
        centre, half_side = start + end, end - start
        radius = np.abs(centre) * 1e-14  # Far from 0, floats are coarse.
        iou, distance = self._reach
        reach: float | Floats = 0 if distance is None else distance + 2 * NOISE
        if iou is not None:
            # The IoU of two boxes is at most that of their shadows on one axis.
            by_iou = half_side * (np.float64(1 + 2 * NOISE) / iou - 1)
            if iou < 1 / 3:
                by_iou = np.fmin(by_iou, half_side + self._largest_half_sides[axis][group])
            reach = np.maximum(by_iou, reach)
        radius += reach * (1 + NOISE)
        return centre - radius, centre + radius

    @cached_property
    def _largest_half_sides(self) -> Floats:
        largest = np.zeros((2, len(self._length)))
        for axis in (0, 1):
            np.maximum.at(largest[axis], self._group, self._sides[axis] / 2)
        return largest

    def _search(self, axis: int, group: Ints, low: Floats, high: Floats) -> tuple[Ints, Ints]:
        if axis == len(self._keys):
            self._sort_along(axis)
        keys = self._keys[axis]
        start = np.searchsorted(keys, self._key(group, low), "left")
        end = np.searchsorted(keys, self._key(group, high), "right")
        return start + axis * len(keys), end - start

    def _sort_along(self, axis: int) -> None:
        keys = self._key(self._group, self._centres[axis])
        order = np.argsort(keys)
        self._keys.append(keys[order])
        self.rows = np.concatenate([self.rows, self._truth_rows[order]])
        self.across = np.concatenate([self.across, self._centres[1 - axis][order]])

    def _key(self, group: Ints, position: Floats) -> Ints:
        """One number that sorts by group and then position, whatever the scale of positions."""
        bits = (position + 0.0).view(np.int64)  # Adding 0 turns -0.0 into 0.0.
        bits ^= (bits >> 63) & np.int64(2**63 - 1)  # Negative floats sort backwards as integers.
        bits >>= 64 - self._position_bits
        bits += group.astype(np.int64) << self._position_bits
        return bits


def _centres_and_sides(edges: Floats) -> tuple[list[Floats], list[Floats]]:
    centres = [edges[axis] / 2 + edges[axis + 2] / 2 for axis in (0, 1)]
    return centres, [edges[axis + 2] - edges[axis] for axis in (0, 1)]


def _split_outsized(group: Ints, side: Floats) -> tuple[int, Ints]:
    """The number of tiers, and the groups numbered anew to make room for them."""
    members = np.bincount(group)
    if members.max() > _MANY**2 // 4:
        outsized = side > _OUTSIZED * (np.bincount(group, side) / members)[group]
        if outsized.any():
            return 2, group * 2 + outsized
    return 1, group
