"""Boxes drawn as shapes, gathered one at a time from an annotation tool's files."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pytest_detgate.sources.formats.batch import Batch, Coded, attribute_columns

Edges = tuple[float, float, float, float]


class Shape(NamedTuple):
    edges: Edges
    image: int
    label: str
    file: int
    line: int
    score: float
    ignored: bool
    attributes: Mapping[str, Any]


def as_batch(shapes: Sequence[Shape]) -> Batch:
    columns: dict[str, Any] = dict.fromkeys(Shape._fields, ())
    columns.update(zip(Shape._fields, zip(*shapes, strict=True), strict=False))
    xyxy = np.array(columns.pop("edges"), np.float64).reshape(-1, 4)
    label = Coded.of(columns.pop("label"))
    return Batch(xyxy, attribute_columns(columns.pop("attributes")), label=label, **columns)


def enclosing(points: Sequence[Sequence[float]]) -> Edges:
    """Raises ValueError unless there are points, each a finite x and y."""
    xs, ys = zip(*points, strict=True)
    if not math.isfinite(sum(xs) + sum(ys)):
        raise ValueError
    return min(xs), min(ys), max(xs), max(ys)


def around(x: float, y: float, half_width: float, half_height: float) -> Edges:
    return x - half_width, y - half_height, x + half_width, y + half_height
