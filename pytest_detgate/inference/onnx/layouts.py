"""The four output layouts: how each wants its picture, and how its rows become boxes."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

Array = NDArray[Any]
Size = tuple[int, int]
"""Width and height."""

_FEWEST_PIXELS = 16
_MOST_INPUTS_WIDE = 100
_LAST_ROWS = 100


class Candidates(NamedTuple):
    """Boxes at or above the score floor, in the network's pixels, before NMS."""

    xyxy: Array
    scores: Array
    classes: Array


class Layout(Struct, frozen=True):
    name: str
    shape: str
    decode: Callable[[Array, float, Size], Candidates]
    """Takes one picture's rows, the score floor and the input size. Raises ValueError."""
    before_classes: int | None
    """How many values of a row come before one score per class."""
    nms_iou: float | None
    transposed: bool = False
    ultralytics_input: bool = True
    """RGB in 0..1, centred in the padding. Otherwise BGR in 0..255, at the top left."""


def _yolov8(rows: Array, floor: float, size: Size) -> Candidates:
    scores = rows[:, 4:].max(axis=1)
    kept = _reaching(scores, floor)
    rows = rows[kept]
    return Candidates(_corners(rows[:, :2], rows[:, 2:4]), scores[kept], rows[:, 4:].argmax(axis=1))


def _yolov5(rows: Array, floor: float, size: Size) -> Candidates:
    kept, scores, classes = _with_objectness(rows, floor)
    last = rows[-_LAST_ROWS:, :4]  # A network's last rows are large boxes far from the origin.
    is_whole_network = len(last) == _LAST_ROWS and last.all()
    if is_whole_network and np.vstack([last, rows[kept, :4]]).max() < _FEWEST_PIXELS:
        raise ValueError("its boxes are not in pixels; it may be yolox")
    return Candidates(_corners(rows[kept, :2], rows[kept, 2:4]), scores, classes)


def _yolox(rows: Array, floor: float, size: Size) -> Candidates:
    cells, strides = _grid(size, len(rows))
    kept, scores, classes = _with_objectness(rows, floor)
    centres = (rows[kept, :2].astype(float) + cells[kept]) * strides[kept]
    with np.errstate(over="ignore"):
        sizes = np.exp(rows[kept, 2:4].astype(float)) * strides[kept]
    # Decoded a second time, boxes land far outside the input, or dwarf it.
    if (centres > 2 * max(size)).any() or (sizes > _MOST_INPUTS_WIDE * max(size)).any():
        raise ValueError("its boxes are already decoded; export it without --decode_in_inference")
    return Candidates(_corners(centres, sizes), scores, classes)


def _end_to_end(rows: Array, floor: float, size: Size) -> Candidates:
    rows = rows[_reaching(rows[:, 4], floor)]
    return Candidates(rows[:, :4].astype(float), rows[:, 4], rows[:, 5])


def _with_objectness(rows: Array, floor: float) -> tuple[Array, Array, Array]:
    likely = _reaching(rows[:, 4], floor)
    class_scores = rows[likely, 5:]
    scores = rows[likely, 4] * class_scores.max(axis=1)
    kept = _reaching(scores, floor)
    return likely[kept], scores[kept], class_scores[kept].argmax(axis=1)


def _reaching(scores: Array, floor: float) -> Array:
    """A score of 0 is padding, even with no floor."""
    odd = scores[(scores < -0.001) | (scores > 1.001)]
    if len(odd):
        raise ValueError(f"it has a score of {odd[0]:g}, which is not a probability")
    return np.flatnonzero((scores >= floor) & (scores > 0))


def _corners(centres: Array, sizes: Array) -> Array:
    halves = sizes.astype(float) / 2
    return np.hstack([centres - halves, centres + halves])


@cache
def _grid(size: Size, rows: int) -> tuple[Array, Array]:
    """Each row's cell and stride, finest first. P6 models have a fourth stride."""
    levels = []
    for stride in (8, 16, 32, 64):
        y, x = np.indices((size[1] // stride, size[0] // stride)).reshape(2, -1)
        levels.append(np.column_stack([x, y, np.full(len(x), stride)]))
    grid = np.vstack(levels)
    usual = len(grid) - len(levels[-1])
    if rows not in (usual, len(grid)):
        raise ValueError(f"strides 8, 16 and 32 give {usual:,} rows at this input size")
    return grid[:, :2], grid[:, 2:]


LAYOUTS = {
    layout.name: layout
    for layout in (
        Layout("yolov5", "[batch, boxes, 5 + classes]", _yolov5, 5, 0.45),
        Layout("yolov8", "[batch, 4 + classes, boxes]", _yolov8, 4, 0.7, transposed=True),
        Layout("end-to-end", "[batch, boxes, 6]", _end_to_end, None, None),
        Layout("yolox", "[batch, cells, 5 + classes]", _yolox, 5, 0.45, ultralytics_input=False),
    )
}
