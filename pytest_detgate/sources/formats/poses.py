"""Tells YOLO's poses from its polygons, which are both rows of many numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from pytest_detgate.boxes import Floats, Mask

IN_A_BOX = 4
_IN_AN_ORIENTED_BOX = 8
_MARGIN = 0.011
_MANY_ROWS = 20
_LEAST_SPREAD = 0.15  # Of the box, to each side of its centre.


def look_like_poses(table: Floats) -> bool:
    """Labels give each keypoint a visibility of 0, 1 or 2, and keypoints lie in the box."""
    length = table.shape[1]
    visibility = table[:, 6::3]
    if (length - IN_A_BOX) % 3 == 0 and np.isin(visibility, (0, 1, 2)).all() and visibility.any():
        return True

    def in_box(x: Floats, y: Floats) -> Mask:
        reach = table[:, 2:4] / 2 + _MARGIN
        near = (abs(x - table[:, :1]) <= reach[:, :1]) & (abs(y - table[:, 1:2]) <= reach[:, 1:])
        unseen = (x == 0) & (y == 0)
        return np.asarray((near | unseen).mean(axis=1) >= 0.8)

    def surround(points: Floats, axis: int) -> Mask:
        offsets = np.where(points == 0, 0, points - table[:, [axis]])
        least = _LEAST_SPREAD * table[:, [2 + axis]]
        return np.asarray((offsets > least).any(axis=1) & (offsets < -least).any(axis=1))

    # Oriented boxes, and a few polygons, are of one length too, and lie in the "box" of their
    # first two corners. But then so does the second corner, and a pose's size seldom does.
    may_be_alike = length <= _IN_AN_ORIENTED_BOX + 1 or len(table) < _MANY_ROWS
    is_outline = may_be_alike & in_box(table[:, 2:3], table[:, 3:4]) & ~_crosses_itself(table)
    for step in (2, 3):
        end = length - (length - IN_A_BOX) % step
        x, y = table[:, IN_A_BOX:end:step], table[:, IN_A_BOX + 1 : end : step]
        is_centred = surround(x, 0) & surround(y, 1)
        if x.shape[1] > 1 and (in_box(x, y) & (is_centred | ~is_outline)).mean() > 0.5:
            return True
    return False


def _crosses_itself(table: Floats) -> Mask:
    """Read as a polygon, whether an edge at its first two corners cuts another. A pose's do."""
    corners = table[:, :-1:2] + 1j * table[:, 1::2]
    start, end = corners[:, None], np.roll(corners, -1, axis=1)[:, None]
    edges = start, end
    first = start[..., [-1, 0, 1]].swapaxes(1, 2), end[..., [-1, 0, 1]].swapaxes(1, 2)

    def parts(line: tuple[Any, Any], points: tuple[Any, Any]) -> Any:
        one, other = (((point - line[0]) * (line[1] - line[0]).conj()).imag for point in points)
        return one * other < -1e-15

    return np.asarray((parts(first, edges) & parts(edges, first)).any(axis=(1, 2)))
