"""Finds the edges of a box, from a table's columns or around a shape such as a polygon."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from pytest_detgate.core.boxes import Floats, Ints, Mask
from pytest_detgate.core.ordering import run_starts

Edges = tuple[float, float, float, float]
"""The edges of a box are x1, y1, x2 and y2."""


def take_edges(numbers: dict[str, Floats]) -> Floats:
    """Takes the box's columns out of ``numbers``, and gives corners of shape (rows, 4)."""
    edges = []
    for axis, extent in ("xw", "yh"):
        if f"c{axis}" in numbers:
            centre, half = numbers.pop(f"c{axis}"), numbers.pop(extent) / 2
            edges.append((centre - half, centre + half))
        else:
            start = numbers.pop(axis if axis in numbers else f"{axis}1")
            end = start + numbers.pop(extent) if extent in numbers else numbers.pop(f"{axis}2")
            edges.append((start, end))
    (x1, x2), (y1, y2) = edges
    return np.stack((x1, y1, x2, y2), axis=1)


def enclosing(points: Sequence[Sequence[float]]) -> Edges:
    """Gives the smallest box around finite points. Any others raise ValueError."""
    xs, ys = zip(*points, strict=True)
    if not math.isfinite(sum(xs) + sum(ys)):
        raise ValueError
    return min(xs), min(ys), max(xs), max(ys)


def around(x: float, y: float, half_width: float, half_height: float) -> Edges:
    return x - half_width, y - half_height, x + half_width, y + half_height


def around_ellipse(x: float, y: float, rx: float, ry: float, degrees: float) -> Edges:
    """Gives the box around an ellipse that is rotated about its centre."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return around(x, y, math.hypot(rx * cos, ry * sin), math.hypot(rx * sin, ry * cos))


def around_runs(lengths: Sequence[float], width: float, height: float) -> Edges | None:
    """Gives the box around a mask whose rows are run lengths, which start with the background.

    It gives None if the runs do not fill a mask of this size, and four zeros if none is an object.
    """
    ends = np.cumsum(lengths, dtype=np.float64)
    if not len(ends) or min(*lengths, width - 1) < 0 or ends[-1] != width * height:
        return None
    starts, stops = ends[:-1:2], ends[1::2]
    (top, left), (bottom, right) = (divmod(at[starts < stops], width) for at in (starts, stops - 1))
    if not len(top):
        return 0, 0, 0, 0
    if (top < bottom).any():  # A run that goes on in the next row touches both sides.
        return 0, top[0], width, bottom[-1] + 1
    return left.min(), top[0], right.max() + 1, bottom[-1] + 1


def rotate(xyxy: Floats, degrees: Floats) -> None:
    """Replaces each box with the one around it once it is rotated about its centre.

    A box with reversed corners stays as it is, and so does one whose angle is NaN.
    """
    rows = np.flatnonzero((abs(degrees) > 0) & (xyxy[:, 2:] >= xyxy[:, :2]).all(axis=1))
    half, angle = (xyxy[rows, 2:] - xyxy[rows, :2]) / 2, np.radians(degrees[rows, None])
    centre = xyxy[rows, :2] + half
    half = half * abs(np.cos(angle)) + half[:, ::-1] * abs(np.sin(angle))
    xyxy[rows] = np.hstack([centre - half, centre + half])


def merge_parts(xyxy: Floats, score: Floats | None, group: Ints, *keys: Ints) -> Mask:
    """Makes one object of the boxes with the same group and keys. A negative group is none.

    The largest part takes the box around all parts and their best score. The others are flagged.
    A reversed box is no part, and nor are four zeros.
    """
    rows = np.flatnonzero(group >= 0)
    rows = rows[(xyxy[rows, 2:] >= xyxy[rows, :2]).all(axis=1) & xyxy[rows].any(axis=1)]
    area = np.prod(xyxy[rows, 2:] - xyxy[rows, :2], axis=1)
    rows = rows[np.lexsort([-area, *(key[rows] for key in (group, *keys))])]
    is_first = np.any([run_starts(key[rows]) for key in (group, *keys)], axis=0)
    starts, largest = np.flatnonzero(is_first), rows[is_first]
    xyxy[largest, :2] = np.minimum.reduceat(xyxy[rows, :2], starts)
    xyxy[largest, 2:] = np.maximum.reduceat(xyxy[rows, 2:], starts)
    if score is not None:
        score[largest] = np.fmax.reduceat(score[rows], starts)
    is_merged = np.zeros(len(xyxy), bool)
    is_merged[rows[~is_first]] = True
    return is_merged
