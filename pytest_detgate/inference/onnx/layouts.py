"""Defines each layout of a model's output, and turns its rows into boxes."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

Array = NDArray[Any]
ImageSize = tuple[int, int]
"""A size is a width and a height, in pixels."""
Resizing = Literal["rounded", "unrounded", "antialiased"]
"""All are bilinear: OpenCV's on 8 bits, torch's on floats, and Pillow's."""

FEWEST_PIXELS = 16
_MOST_INPUTS_WIDE = 100
_LAST_ROWS = 100


class DecodedBoxes(NamedTuple):
    """The boxes that reach the score floor, in the input's pixels and before NMS.

    ``xyxy`` has shape (n, 4), and the other two arrays have shape (n,).
    """

    xyxy: Array
    scores: Array
    class_ids: Array


class Preprocessing(Struct, frozen=True):
    """Says how an image became a tensor when the model was trained."""

    fit: Literal["centred", "top-left", "stretched"] = "centred"
    """Unless it is stretched, an image keeps its shape and lies at this place in the padding."""
    resizing: Resizing = "rounded"
    means: tuple[float, ...] = ()
    deviations: tuple[float, ...] = ()
    white: int = 255
    """Pixels are divided by this, before any means and deviations apply."""
    is_bgr: bool = False


class OutputLayout(Struct, frozen=True):
    """Says how a family of models takes an image, and how its output is read."""

    name: str
    shape: str
    decode: Callable[[Array, float, ImageSize], DecodedBoxes]
    """Takes one image's rows, of shape (boxes, values), the score floor and the input size.
    It raises ValueError if the rows do not fit the layout.
    """
    before_classes: int | None
    """A row has this many values before its one score per class."""
    nms_iou: float | None
    transposed: bool = False
    preprocessing: Preprocessing = Preprocessing()
    has_pixels: bool = True
    """It is True if the rows hold their boxes in pixels, before they are decoded."""
    is_detr: bool = False


def _yolov8(rows: Array, floor: float, size: ImageSize) -> DecodedBoxes:
    scores = rows[:, 4:].max(axis=1)
    kept = rows_reaching(scores, floor)
    rows = rows[kept]
    return DecodedBoxes(
        corners_of(rows[:, :2], rows[:, 2:4]), scores[kept], rows[:, 4:].argmax(axis=1)
    )


def _yolov5(rows: Array, floor: float, size: ImageSize) -> DecodedBoxes:
    kept, scores, classes = _with_objectness(rows, floor)
    last = rows[-_LAST_ROWS:, :4]  # A network's last rows are large boxes far from the origin.
    is_whole_network = len(last) == _LAST_ROWS and last.all()
    if is_whole_network and np.vstack([last, rows[kept, :4]]).max() < FEWEST_PIXELS:
        raise ValueError("its boxes are not in pixels, so the layout may be yolox")
    return DecodedBoxes(corners_of(rows[kept, :2], rows[kept, 2:4]), scores, classes)


def _yolox(rows: Array, floor: float, size: ImageSize) -> DecodedBoxes:
    cells, strides = _grid(size, len(rows))
    kept, scores, classes = _with_objectness(rows, floor)
    centres = (rows[kept, :2].astype(float) + cells[kept]) * strides[kept]
    with np.errstate(over="ignore"):
        sizes = np.exp(rows[kept, 2:4].astype(float)) * strides[kept]
    # Decoded a second time, boxes land far outside the input, or dwarf it.
    if (centres > 2 * max(size)).any() or (sizes > _MOST_INPUTS_WIDE * max(size)).any():
        raise ValueError("its boxes are already decoded; export it without --decode_in_inference")
    return DecodedBoxes(corners_of(centres, sizes), scores, classes)


def _end_to_end(rows: Array, floor: float, size: ImageSize) -> DecodedBoxes:
    rows = rows[rows_reaching(rows[:, 4], floor)]
    return DecodedBoxes(rows[:, :4].astype(float), rows[:, 4], rows[:, 5])


def _with_objectness(rows: Array, floor: float) -> tuple[Array, Array, Array]:
    """Gives the index, score and class id of each row that is kept, each of shape (n,)."""
    likely = rows_reaching(rows[:, 4], floor)
    class_scores = rows[likely, 5:]
    scores = rows[likely, 4] * class_scores.max(axis=1)
    kept = rows_reaching(scores, floor)
    return likely[kept], scores[kept], class_scores[kept].argmax(axis=1)


def rows_reaching(scores: Array, floor: float) -> Array:
    """Gives the indices of the scores that reach the floor. A score of 0 is padding."""
    odd = scores[(scores < -0.001) | (scores > 1.001)]
    if len(odd):
        raise ValueError(f"it has a score of {odd[0]:g}, which is not a probability")
    return np.flatnonzero((scores >= floor) & (scores > 0))


def corners_of(centres: Array, sizes: Array) -> Array:
    """Turns centres and sizes, each of shape (n, 2), into corners of shape (n, 4)."""
    halves = sizes.astype(float) / 2
    return np.hstack([centres - halves, centres + halves])


@cache
def _grid(size: ImageSize, rows: int) -> tuple[Array, Array]:
    """Gives each row's cell, of shape (n, 2), and its stride, of shape (n, 1).

    The finest stride comes first. P6 models have a fourth stride.
    """
    levels = []
    for stride in (8, 16, 32, 64):
        y, x = np.indices((size[1] // stride, size[0] // stride)).reshape(2, -1)
        levels.append(np.column_stack([x, y, np.full(len(x), stride)]))
    grid = np.vstack(levels)
    usual = len(grid) - len(levels[-1])
    if rows not in (usual, len(grid)):
        raise ValueError(f"strides 8, 16 and 32 give {usual:,} rows at this input size")
    return grid[:, :2], grid[:, 2:]


_RAW = Preprocessing("top-left", white=1, is_bgr=True)
LAYOUTS = {
    layout.name: layout
    for layout in (
        OutputLayout("yolov5", "[batch, boxes, 5 + classes]", _yolov5, 5, 0.45),
        OutputLayout("yolov8", "[batch, 4 + classes, boxes]", _yolov8, 4, 0.7, transposed=True),
        OutputLayout("end-to-end", "[batch, boxes, 6]", _end_to_end, None, None),
        OutputLayout(
            "yolox",
            "[batch, cells, 5 + classes]",
            _yolox,
            5,
            0.45,
            preprocessing=_RAW,
            has_pixels=False,
        ),
    )
}
