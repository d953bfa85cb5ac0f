"""Boxes drawn as shapes, gathered one at a time from an annotation tool's files."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from pytest_detgate.sources.formats.collector import (
    Codes,
    Collector,
    attribute_columns,
    stated_sizes,
)
from pytest_detgate.sources.formats.job import Job
from pytest_detgate.sources.reading import Reading

Edges = tuple[float, float, float, float]

_SHAPES_IN_BATCH = 2_000


class Shape(NamedTuple):
    edges: Edges
    image: int
    label: int
    file: int
    line: int
    score: float
    ignored: bool
    attributes: Mapping[str, Any]


@dataclass
class Drawings:
    job: Job
    find_line: Callable[[str, int], int | None] | None = None
    labels: Codes = field(default_factory=lambda: Codes(str.strip))
    images: list[tuple[str, str, float, float]] = field(default_factory=list)
    """Id, file, width and height."""

    def __post_init__(self) -> None:
        self._collector = Collector(self.job, self.find_line)
        self._waiting: list[Shape] = []

    def add(self, shape: Shape) -> None:
        self._waiting.append(shape)
        if len(self._waiting) == _SHAPES_IN_BATCH:
            self._flush()

    def reading(self, **facts: Any) -> Reading:
        self._flush()
        return self._collector.reading(
            [image[0] for image in self.images],
            self.labels.spellings,
            image_files=[image[1] for image in self.images],
            image_sizes=stated_sizes([image[2:] for image in self.images]),
            **facts,
        )

    def _flush(self) -> None:
        if self._waiting:
            columns: dict[str, Any] = dict(
                zip(Shape._fields, zip(*self._waiting, strict=True), strict=True)
            )
            attributes = attribute_columns(columns.pop("attributes"))
            self._collector.add(np.array(columns.pop("edges")), attributes, **columns)
            self._waiting = []


def enclosing(points: Sequence[Sequence[float]]) -> Edges:
    """Raises ValueError unless there are points, each a finite x and y."""
    xs, ys = zip(*points, strict=True)
    if not math.isfinite(sum(xs) + sum(ys)):
        raise ValueError
    return min(xs), min(ys), max(xs), max(ys)


def around(x: float, y: float, half_width: float, half_height: float) -> Edges:
    return x - half_width, y - half_height, x + half_width, y + half_height
