"""The one container for boxes: frozen parallel arrays that span a whole data set."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]

EVERY_CLASS = -1
"""The ``class_id`` of a crowd that forgives detections of any class."""


@dataclass(frozen=True, init=False, eq=False)
class Boxes:
    """Truths or detections, one row per box.

    ``xyxy`` holds 0-based edges, so that width is ``x2 - x1``. ``image`` and ``class_id`` are
    whole numbers, 0 unless given. ``score`` is for detections. ``ignored`` and ``crowd`` mark
    truths that are not counted, and ``stated_area`` is COCO's ``area``.
    """

    xyxy: Floats
    image: Ints
    class_id: Ints
    score: Floats | None
    ignored: Mask
    crowd: Mask
    stated_area: Floats | None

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
        edges = _edges(xyxy)
        rows = len(edges)
        vars(self).update(
            xyxy=edges,
            image=_ids("image", image, rows, lowest=0),
            class_id=_ids("class_id", class_id, rows, lowest=EVERY_CLASS),
            score=_numbers("score", score, rows),
            ignored=_column("ignored", np.asarray(ignored, dtype=bool), rows),
            crowd=_column("crowd", np.asarray(crowd, dtype=bool), rows),
            stated_area=_numbers("stated_area", stated_area, rows),
        )

    def __len__(self) -> int:
        return len(self.xyxy)

    def __getitem__(self, rows: Mask | Ints | slice) -> Boxes:
        columns = {field.name: getattr(self, field.name) for field in fields(self)}
        return Boxes(**{name: kept[rows] for name, kept in columns.items() if kept is not None})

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
        """The truths that a model has to find."""
        return ~(self.ignored | self.crowd)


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
    """A read-only view; one value for every row takes no memory."""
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
