"""Pairs of a truth and a detection, how well they fit, and when that is well enough."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import force_setattr
from numpy.typing import NDArray

from pytest_detgate.core.boxes import Boxes, Floats, Ints, Mask

NOISE = 1e-9
"""Measures this close are equal: the difference comes from how a format spells its numbers."""

DEFAULT_IOU = 0.5
DEFAULT_NWD_SCALE = 12.8

_HIGHEST_IOU = 1 - 1e-10  # As in pycocotools, so that equal boxes always qualify.


def at_rows(values: NDArray[Any], rows: Ints | slice) -> NDArray[Any]:
    # take is the faster, but first copies the whole of an array that is not contiguous.
    if isinstance(rows, slice) or not values.flags.c_contiguous:
        return values[rows]
    return values.take(rows, axis=0)


def edges_of(boxes: Boxes, rows: Ints | slice) -> Floats:
    """x1, y1, x2 and y2 of some boxes, with the shape (4, n)."""
    return at_rows(boxes.xyxy, rows).T


class Pairs(Struct, frozen=True, eq=False, dict=True):
    """``truth`` and ``detection`` are parallel rows. Each measure is worked out on first use."""

    truths: Boxes
    detections: Boxes
    truth: Ints
    detection: Ints

    noise: ClassVar[float] = NOISE
    """Overlaps this close are equal."""

    def __len__(self) -> int:
        return len(self.truth)

    def __getitem__(self, kept: Mask | Ints) -> Pairs:
        rows = np.flatnonzero(kept) if kept.dtype == bool else kept
        truth, detection = self.truth.take(rows), self.detection.take(rows)
        pairs = type(self)(self.truths, self.detections, truth, detection)
        if "iou" in vars(self):
            vars(pairs)["iou"] = self.iou.take(rows)
        return pairs

    @cached_property
    def iou(self) -> Floats:
        truth, detection = self._edges
        with np.errstate(all="ignore"):
            shared = self._intersection()
            return _share(shared, self._area(detection) + self._area(truth) - shared)

    @cached_property
    def coverage(self) -> Floats:
        """The share of the detection that lies in the truth; 0 if it has no area."""
        with np.errstate(all="ignore"):
            return _share(self._intersection(), self._area(self._edges[1]))

    @cached_property
    def distance(self) -> Floats:
        """Between the centres."""
        with np.errstate(all="ignore"):
            x1, y1, x2, y2 = np.subtract(*self._edges)
            distance: Floats = np.sqrt((x1 + x2) ** 2 + (y1 + y2) ** 2) / 2
        return distance

    @cached_property
    def wasserstein(self) -> Floats:
        """The distance behind NWD: the root of dx² + dy² + (dw² + dh²) / 4, written in edges."""
        with np.errstate(all="ignore"):
            x1, y1, x2, y2 = np.subtract(*self._edges) ** 2
            distance: Floats = np.sqrt((x1 + y1 + x2 + y2) / 2)
        return distance

    @cached_property
    def _edges(self) -> tuple[Floats, Floats]:
        return edges_of(self.truths, self.truth), edges_of(self.detections, self.detection)

    def _intersection(self) -> Floats:
        one, other = self._edges
        starts, ends = np.maximum(one, other), np.minimum(one, other)
        shared: Floats = (ends[2] - starts[0]).clip(0, np.inf)
        shared *= (ends[3] - starts[1]).clip(0, np.inf)
        return shared

    @staticmethod
    def _area(edges: Floats) -> Floats:
        area: Floats = (edges[2] - edges[0]) * (edges[3] - edges[1])
        return area


class CocoPairs(Pairs, frozen=True):
    """Overlaps to the last bit as pycocotools has them, since that bit decides for it."""

    noise = 0.0

    @cached_property
    def _edges(self) -> tuple[Floats, Floats]:
        truth, detection = (
            np.vstack([edges[:2], np.add(edges[:2], written_sides(edges), order="C")])
            for edges in (
                edges_of(self.truths, self.truth),
                edges_of(self.detections, self.detection),
            )
        )
        return truth, detection

    @staticmethod
    def _area(edges: Floats) -> Floats:
        area: Floats = written_sides(edges).prod(axis=0)
        return area


def written_sides(edges: Floats) -> Floats:
    """Width and height as a COCO file spells them: 10.2, and not 13.5 - 3.3."""
    sides: Floats = np.subtract(edges[2:], edges[:2], order="C")
    short = sides.round(8)
    np.copyto(sides, short, where=np.abs(short - sides) < 1e-11)
    return sides


def _share(part: Floats, whole: Floats) -> Floats:
    return np.fmax(part / whole, 0)  # Makes 0 of 0 / 0.


class Reach(NamedTuple):
    """The pairs worth scoring: those that meet either bound. None leaves a bound out."""

    iou: float | None = None
    """The least IoU. 0 asks for every pair that overlaps."""
    distance: float | None = None
    """The greatest distance between centres."""


class Criteria(Struct, frozen=True):
    """Any one that is not None qualifies a pair. With none stated, ``iou`` is 0.5."""

    iou: float | None = None
    center_distance: float | None = None
    nwd: float | None = None
    nwd_scale: float = DEFAULT_NWD_SCALE

    def __post_init__(self) -> None:
        if self.iou is None and not self.by_distance:
            force_setattr(self, "iou", DEFAULT_IOU)

    @property
    def by_distance(self) -> bool:
        return self.center_distance is not None or self.nwd is not None

    @property
    def wasserstein(self) -> float | None:
        """The distance at which NWD falls to its threshold. Centres are never further apart."""
        return None if self.nwd is None else -self.nwd_scale * math.log(self.nwd)

    def qualifies(self, pairs: Pairs) -> Mask:
        fits = np.zeros(len(pairs), bool)
        if self.iou is not None:
            fits |= pairs.iou >= min(self.iou * (1 - pairs.noise), _HIGHEST_IOU)
        if self.center_distance is not None:
            fits |= pairs.distance <= self.center_distance + NOISE
        if self.wasserstein is not None:
            fits |= pairs.wasserstein <= self.wasserstein + NOISE
        return fits


class TruthCriteria(Struct, frozen=True, eq=False):
    """The criteria in force for each truth: ``options[choice[row]]``."""

    options: tuple[Criteria, ...]
    choice: Ints

    @classmethod
    def same_for_all(cls, criteria: Criteria, truths: int) -> TruthCriteria:
        return cls((criteria,), np.broadcast_to(np.int32(0), truths))

    def of(self, truth: int) -> Criteria:
        return self.options[int(self.choice[truth])]

    @property
    def by_distance(self) -> bool:
        return any(option.by_distance for option in self.options)

    @property
    def reach(self) -> Reach:
        """Takes in every pair that can qualify."""
        ious = [option.iou for option in self.options if option.iou is not None]
        distances = [
            distance
            for option in self.options
            for distance in (option.center_distance, option.wasserstein)
            if distance is not None
        ]
        return Reach(min(ious, default=None), max(distances, default=None))

    def qualifies(self, pairs: Pairs) -> Mask:
        fits = self.options[0].qualifies(pairs)
        for number, option in enumerate(self.options[1:], 1):
            fits = np.where(self.choice[pairs.truth] == number, option.qualifies(pairs), fits)
        return fits

    def covers(self, pairs: Pairs) -> Mask:
        """Whether enough of the detection lies in the truth, taken as a crowd."""
        least = np.array([min(option.iou or DEFAULT_IOU, _HIGHEST_IOU) for option in self.options])
        covered: Mask = pairs.coverage >= least[self.choice[pairs.truth]] * (1 - pairs.noise)
        return covered
