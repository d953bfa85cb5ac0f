"""This module measures how well a truth and a detection fit, and decides if they may match."""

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
"""Two measures this close count as equal, since file formats round their numbers differently."""

DEFAULT_IOU = 0.5
DEFAULT_NWD_SCALE = 12.8

_HIGHEST_IOU = 1 - 1e-10  # pycocotools caps the threshold too, so that equal boxes qualify.


class Pairs(Struct, frozen=True, eq=False, dict=True):
    """A Pairs holds pairs of one truth and one detection, and measures how well each pair fits.

    ``truth`` and ``detection`` hold rows of ``truths`` and ``detections``. They and every measure
    have the shape (pairs,). A measure is computed when it is first used.
    """

    truths: Boxes
    detections: Boxes
    truth: Ints
    detection: Ints

    noise: ClassVar[float] = NOISE
    """Two overlaps this close count as equal."""

    def __len__(self) -> int:
        return len(self.truth)

    def __getitem__(self, kept: Mask | Ints) -> Pairs:
        rows = np.flatnonzero(kept) if kept.dtype == bool else kept
        truth, detection = self.truth.take(rows), self.detection.take(rows)
        pairs = type(self)(self.truths, self.detections, truth, detection)
        if "iou" in vars(self):
            vars(pairs)["iou"] = self.iou.take(rows)
        return pairs

    def renumbered(self, detections: Boxes, row_of: Ints) -> Pairs:
        """Return the same pairs among fewer detections. ``row_of`` maps old rows to new ones."""
        rows = row_of.take(self.detection).astype(np.intp)
        pairs = type(self)(self.truths, detections, self.truth, rows)
        vars(pairs)["iou"] = self.iou
        return pairs

    @cached_property
    def iou(self) -> Floats:
        """Return the intersection over union of each pair, or 0 if the union has no area."""
        truth, detection = self._edges
        with np.errstate(all="ignore"):
            shared = self._intersection()
            return _share(shared, self._area(detection) + self._area(truth) - shared)

    @cached_property
    def coverage(self) -> Floats:
        """Return the share of each detection that lies in its truth, or 0 if it has no area."""
        with np.errstate(all="ignore"):
            return _share(self._intersection(), self._area(self._edges[1]))

    @cached_property
    def distance(self) -> Floats:
        """Return the distance between the two centres of each pair."""
        with np.errstate(all="ignore"):
            x1, y1, x2, y2 = np.subtract(*self._edges)
            distance: Floats = np.sqrt((x1 + x2) ** 2 + (y1 + y2) ** 2) / 2
        return distance

    @cached_property
    def wasserstein(self) -> Floats:
        """Return the Wasserstein distance of each pair, on which NWD is based.

        It is the square root of dx² + dy² + (dw² + dh²) / 4, computed here from the edges.
        """
        with np.errstate(all="ignore"):
            x1, y1, x2, y2 = np.subtract(*self._edges) ** 2
            distance: Floats = np.sqrt((x1 + y1 + x2 + y2) / 2)
        return distance

    @cached_property
    def _edges(self) -> tuple[Floats, Floats]:
        """Return the edges of the truths and of the detections, each with the shape (4, pairs)."""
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
    """A CocoPairs computes overlaps exactly as pycocotools does, rounding errors included.

    The last bit can decide a match in pycocotools, and the coco protocol must agree with it.
    """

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


class Criteria(Struct, frozen=True):
    """A Criteria holds the thresholds for a match. A pair qualifies if it meets any one of them.

    A threshold that is None is not used. If none is given, ``iou`` is 0.5.
    """

    iou: float | None = None
    center_distance: float | None = None
    nwd: float | None = None
    nwd_scale: float = DEFAULT_NWD_SCALE

    def __post_init__(self) -> None:
        if self.iou is None and not self.by_distance:
            force_setattr(self, "iou", DEFAULT_IOU)

    @property
    def by_distance(self) -> bool:
        """Return whether a pair can qualify by distance, without any overlap."""
        return self.center_distance is not None or self.nwd is not None

    @property
    def wasserstein(self) -> float | None:
        """Return the Wasserstein distance at which NWD equals its threshold.

        The centres of a pair are never further apart than its Wasserstein distance, so this also
        bounds the search.
        """
        return None if self.nwd is None else -self.nwd_scale * math.log(self.nwd)

    def qualifies(self, pairs: Pairs) -> Mask:
        """Return, for each pair, whether it meets any of the thresholds."""
        fits = np.zeros(len(pairs), bool)
        if self.iou is not None:
            fits |= pairs.iou >= min(self.iou * (1 - pairs.noise), _HIGHEST_IOU)
        if self.center_distance is not None:
            fits |= pairs.distance <= self.center_distance + NOISE
        if self.wasserstein is not None:
            fits |= pairs.wasserstein <= self.wasserstein + NOISE
        return fits


class TruthCriteria(Struct, frozen=True, eq=False):
    """A TruthCriteria gives each truth its own criteria, for example by its size.

    ``choice`` has the shape (truths,). The criteria of a truth are ``options[choice[row]]``.
    """

    options: tuple[Criteria, ...]
    choice: Ints

    @classmethod
    def same_for_all(cls, criteria: Criteria, truths: int) -> TruthCriteria:
        return cls((criteria,), np.broadcast_to(np.int32(0), truths))

    def of(self, truth: int) -> Criteria:
        """Return the criteria of the truth at the given row."""
        return self.options[int(self.choice[truth])]

    @property
    def by_distance(self) -> bool:
        return any(option.by_distance for option in self.options)

    @property
    def reach(self) -> Reach:
        """Return bounds for the search that include every pair that can qualify."""
        ious = [option.iou for option in self.options if option.iou is not None]
        distances = [
            distance
            for option in self.options
            for distance in (option.center_distance, option.wasserstein)
            if distance is not None
        ]
        return Reach(min(ious, default=None), max(distances, default=None))

    def qualifies(self, pairs: Pairs) -> Mask:
        """Return, for each pair, whether it meets the criteria of its truth."""
        fits = self.options[0].qualifies(pairs)
        for number, option in enumerate(self.options[1:], 1):
            fits = np.where(self.choice[pairs.truth] == number, option.qualifies(pairs), fits)
        return fits

    def covers(self, pairs: Pairs) -> Mask:
        """Return, for each pair, whether its truth as a crowd covers enough of its detection."""
        least = np.array([min(option.iou or DEFAULT_IOU, _HIGHEST_IOU) for option in self.options])
        covered: Mask = pairs.coverage >= least[self.choice[pairs.truth]] * (1 - pairs.noise)
        return covered


class Reach(NamedTuple):
    """A Reach tells the search which pairs to find: those that meet either of its bounds.

    A bound that is None is not used.
    """

    iou: float | None = None
    """This is the lowest IoU. A value of 0 asks for every pair that overlaps."""
    distance: float | None = None
    """This is the greatest distance between the centres."""


def written_sides(edges: Floats) -> Floats:
    """Return widths and heights as a COCO file writes them: 10.2, not the float 13.5 - 3.3.

    ``edges`` has the shape (4, boxes), and the result has the shape (2, boxes).
    """
    size: Floats = np.subtract(edges[2:], edges[:2], order="C")
    rounded = size.round(8)
    np.copyto(size, rounded, where=np.abs(rounded - size) < 1e-11)
    return size


def edges_of(boxes: Boxes, rows: Ints | slice) -> Floats:
    """Return x1, y1, x2 and y2 of the boxes at the given rows, with the shape (4, rows)."""
    return at_rows(boxes.xyxy, rows).T


def at_rows(values: NDArray[Any], rows: Ints | slice) -> NDArray[Any]:
    """Return ``values[rows]``, by the fastest method for the array's layout."""
    # take is faster than indexing, but it first copies an array that is not contiguous.
    if isinstance(rows, slice) or not values.flags.c_contiguous:
        return values[rows]
    return values.take(rows, axis=0)


def _share(part: Floats, whole: Floats) -> Floats:
    return np.fmax(part / whole, 0)  # fmax turns the NaN of 0 / 0 into 0.
