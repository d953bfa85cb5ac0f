"""``Boxes`` holds all truths or all detections of a data set, as read-only parallel arrays."""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]

EVERY_CLASS = -1
"""This is the ``class_id`` of a crowd in which detections of any class are ignored."""


class IgnoreRule(IntEnum):
    """A benchmark's own rule for the detections that a truth absorbs if it is not counted."""

    USUAL = 0
    """The protocol decides."""
    NONE = 1
    """It absorbs none, as if it were not there."""
    ONE = 2
    """It competes with the counted truths, and absorbs one detection."""
    AS_CROWD = 3
    """It absorbs every false positive of its class that lies in it."""
    HALF_COVERED = 4
    """It is a region. A detection that such regions half cover is dropped before matching."""
    INSIDE = 5
    """It is a region. A detection that lies wholly inside it is dropped before matching."""


@dataclass(frozen=True, init=False, eq=False)
class Boxes:
    """A Boxes holds truths or detections, with one row for each box.

    ``xyxy`` has the shape (boxes, 4) and holds 0-based edges, so that the width is ``x2 - x1``.
    Every other column has the shape (boxes,). ``image`` and ``class_id`` are whole numbers, and are
    0 unless given. ``score`` is for detections. ``ignored`` and ``crowd`` mark truths that are not
    counted, and ``stated_area`` is COCO's ``area``.
    """

    xyxy: Floats
    image: Ints
    class_id: Ints
    score: Floats | None
    ignored: Mask
    crowd: Mask
    stated_area: Floats | None
    ignore_rule: Ints | None = None
    """The reader of a benchmark's truths gives each an ``IgnoreRule``."""

    def __init__(
        self,
        xyxy: ArrayLike,
        image: ArrayLike = 0,
        class_id: ArrayLike = 0,
        score: ArrayLike | None = None,
        ignored: ArrayLike = False,
        crowd: ArrayLike = False,
        stated_area: ArrayLike | None = None,
    ) -> None:
        vars(self)["xyxy"] = _edges(xyxy)
        self._set(image=image, class_id=class_id, score=score)
        self._set(ignored=ignored, crowd=crowd, stated_area=stated_area)

    def _set(self, **columns: Any) -> None:
        for name, values in columns.items():
            vars(self)[name] = _checked(name, values, len(self))

    @classmethod
    def unchecked(cls, **columns: NDArray[Any] | None) -> Boxes:
        """Build Boxes without checking them, which is slow for millions of rows.

        The caller must give every column, and must know that each is valid.
        """
        boxes = cls.__new__(cls)
        for name, values in columns.items():
            vars(boxes)[name] = None if values is None else np.broadcast_to(values, values.shape)
        return boxes

    def with_columns(self, **columns: ArrayLike | None) -> Boxes:
        """Return a copy in which the given columns are checked and replaced."""
        boxes = copy(self)
        boxes._set(**columns)
        return boxes

    def __len__(self) -> int:
        return len(self.xyxy)

    def __getitem__(self, rows: Mask | Ints | slice) -> Boxes:
        kept: Any = {name: None if old is None else old[rows] for name, old in vars(self).items()}
        if kept["xyxy"].ndim != 2:
            raise ValueError("rows must be a mask, a list of rows or a slice")
        return Boxes.unchecked(**kept)

    @property
    def width(self) -> Floats:
        return self.xyxy[:, 2] - self.xyxy[:, 0]

    @property
    def height(self) -> Floats:
        return self.xyxy[:, 3] - self.xyxy[:, 1]

    @property
    def area(self) -> Floats:
        return self.width * self.height

    @property
    def counted(self) -> Mask:
        """Return a mask of the truths that a model has to find."""
        return ~(self.ignored | self.crowd)


def _checked(name: str, values: Any, rows: int) -> NDArray[Any] | None:
    if name == "xyxy":
        return _edges(values)
    if name in ("image", "class_id"):
        return _ids(name, values, rows, lowest=0 if name == "image" else EVERY_CLASS)
    if name == "ignore_rule":
        return _column(name, np.asarray(values, dtype=np.int8), rows)
    if name in ("ignored", "crowd"):
        return _column(name, np.asarray(values, dtype=bool), rows)
    return _numbers(name, values, rows)


def _edges(xyxy: ArrayLike) -> Floats:
    edges = np.asarray(xyxy, dtype=np.float64)
    if edges.shape == (0,):
        edges = edges.reshape(0, 4)
    if edges.ndim != 2 or edges.shape[1] != 4:
        raise ValueError(f"xyxy must have the shape (n, 4), not {edges.shape}")
    if not np.isfinite(edges).all():
        raise ValueError("xyxy holds NaN or infinity")
    reversed_corners = (edges[:, 2] < edges[:, 0]) | (edges[:, 3] < edges[:, 1])
    if reversed_corners.any():
        raise ValueError(f"box {reversed_corners.argmax()} has x2 < x1 or y2 < y1")
    return np.broadcast_to(edges, edges.shape)


def _column(name: str, values: NDArray[Any], rows: int) -> NDArray[Any]:
    """Return a read-only view of shape (rows,). A single value is broadcast and takes no memory."""
    if values.shape not in ((), (rows,)):
        raise ValueError(f"{name} must have one value per box ({rows}), not shape {values.shape}")
    return np.broadcast_to(values, (rows,))


def _ids(name: str, values: ArrayLike, rows: int, lowest: int) -> Ints:
    ids = np.asarray(values)
    if ids.dtype.kind == "f" and (np.abs(ids) < 2**53).all() and (ids == np.floor(ids)).all():
        ids = ids.astype(np.int64)  # Detectors give class ids as floats.
    if ids.dtype.kind not in "iu" or (ids.size and ids.min() < lowest):
        raise ValueError(f"{name} must hold whole numbers of {lowest} or more")
    return _column(name, ids if ids.dtype == np.int32 else ids.astype(np.int64, copy=False), rows)


def _numbers(name: str, values: ArrayLike | None, rows: int) -> Floats | None:
    if values is None:
        return None
    numbers = np.asarray(values, dtype=np.float64)
    if not np.isfinite(numbers).all():
        raise ValueError(f"{name} holds NaN or infinity")
    return _column(name, numbers, rows)
