"""Defines the families of ``layout: detr``: how each prepares an image and scores its queries.

A graph's outputs are joined into one row for each query, with the box first.
"""

from __future__ import annotations

from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import replace

from pytest_detgate.inference.onnx.layouts import (
    FEWEST_PIXELS,
    LAYOUTS,
    Array,
    DecodedBoxes,
    ImageSize,
    OutputLayout,
    Preprocessing,
    Resizing,
    corners_of,
    rows_reaching,
)

_SHAPE = "boxes [batch, queries, 4] and logits [batch, queries, classes]"
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_SHORTER_SIDE, _LONGER_SIDE = 800, 1333
NATURAL_SIZE = f"input {_SHORTER_SIDE} px on the shorter side and at most {_LONGER_SIDE} px"


def natural_size(width: int, height: int) -> ImageSize:
    """Gives the size at which DETR is evaluated: 800 px on the shorter side, at most 1333 px."""
    short, long = sorted((width, height))
    scaled = min(_SHORTER_SIDE, _LONGER_SIDE * short / long)
    if round(scaled) != short:
        short, long = max(1, round(scaled)), int(scaled * long / short)
    return (short, long) if width < height else (long, short)


class RfDetrMetadata(Struct, frozen=True):
    """RF-DETR's exporter stores this in the graph, as JSON."""

    schema_version: Literal[1]
    task: str
    means: tuple[float, ...]
    stds: tuple[Annotated[float, Meta(gt=0)], ...]
    class_id_to_name: dict[int, str]
    num_select: Annotated[int, Meta(gt=0)]
    resize_antialias: bool = False

    def layout(self) -> OutputLayout:
        resizing: Resizing = "antialiased" if self.resize_antialias else "unrounded"
        preprocessing = Preprocessing("stretched", resizing, self.means, self.stds)
        return replace(FAMILIES["rf-detr"], decode=self._decode, preprocessing=preprocessing)

    def _decode(self, rows: Array, floor: float, size: ImageSize) -> DecodedBoxes:
        """Decodes the named classes. A logit with no name means "no object", or an unused id."""
        boxes = _by_sigmoid(rows, floor, size, self.num_select)
        is_named = np.isin(boxes.class_ids, list(self.class_id_to_name))
        return DecodedBoxes(*(column[is_named] for column in boxes))


def with_own_scoring(layout: OutputLayout) -> OutputLayout:
    """Gives the family for a graph that scores its queries, and scales their boxes, by itself."""
    shape = "boxes [batch, n, 4], scores [batch, n] and labels [batch, n]"
    return replace(
        layout,
        shape=shape,
        decode=LAYOUTS["end-to-end"].decode,
        before_classes=None,
        has_pixels=True,
    )


def _by_softmax(rows: Array, floor: float, size: ImageSize) -> DecodedBoxes:
    """Each query gives its best class. The last logit stands for "no object"."""
    logits = _logits(rows)
    if logits.shape[1] < 2:
        raise ValueError('it has one logit, and DETR has one more than its classes for "no object"')
    best = logits.max(axis=1, keepdims=True)
    odds = np.exp(logits - best)
    # Softmax would give high scores to the empty queries of a sigmoid model. A softmax model has
    # only negative logits if they are log-probabilities, and those sum to 1.
    if np.median(best) < 0 and not np.allclose(np.log(odds.sum(axis=1)), -best[:, 0], atol=0.01):
        raise ValueError("most queries have only negative logits; it may be rt-detr or rf-detr")
    scores = (odds / odds.sum(axis=1, keepdims=True))[:, :-1].astype(np.float32)
    return _in_pixels(rows, scores.max(axis=1), scores.argmax(axis=1), floor, size)


def _by_sigmoid(
    rows: Array, floor: float, size: ImageSize, most: int | None = None
) -> DecodedBoxes:
    """The best pairs of a query and a class are kept, so one query can give several classes."""
    logits = _logits(rows)
    with np.errstate(over="ignore"):
        scores = (1 / (1 + np.exp(-logits))).astype(np.float32).ravel()
    pairs = rows_reaching(scores, floor)
    best = pairs[np.argsort(-scores[pairs], kind="stable")[: most or len(rows)]]
    queries, classes = np.unravel_index(best, logits.shape)
    return _in_pixels(rows[queries], scores[best], classes, floor, size)


def _ultralytics(rows: Array, floor: float, size: ImageSize) -> DecodedBoxes:
    """A row ends in a score and a class id, or in older exports in one score for each class."""
    if rows.shape[1] == 6 and (rows[:, 5] == rows[:, 5].round()).all():
        return _in_pixels(rows, rows[:, 4], rows[:, 5], floor, size)
    return _in_pixels(rows, rows[:, 4:].max(axis=1), rows[:, 4:].argmax(axis=1), floor, size)


def _logits(rows: Array) -> Array:
    logits = rows[:, 4:].astype(float)
    if ((logits >= 0) & (logits <= 1)).all():
        raise ValueError("its logits all lie from 0 to 1, so they are scores already")
    return logits


def _in_pixels(
    rows: Array, scores: Array, classes: Array, floor: float, size: ImageSize
) -> DecodedBoxes:
    """Each row begins with a centre and a size, as fractions of the input."""
    kept = rows_reaching(scores, floor)
    boxes = rows[kept, :4].astype(float)
    if (boxes >= FEWEST_PIXELS).any():
        raise ValueError("its boxes are in pixels, not fractions of the image")
    xyxy = corners_of(boxes[:, :2] * size, boxes[:, 2:] * size)
    return DecodedBoxes(xyxy, scores[kept], classes[kept])


def _family(name: str, preprocessing: Preprocessing) -> OutputLayout:
    decode = _by_softmax if name == "detr" else _by_sigmoid
    return OutputLayout(
        f"detr, family {name}",
        _SHAPE,
        decode,
        4,
        None,
        preprocessing=preprocessing,
        has_pixels=False,
        is_detr=True,
    )


FAMILIES = {
    "detr": _family("detr", Preprocessing("stretched", "antialiased", *_IMAGENET)),
    "rt-detr": _family("rt-detr", Preprocessing("stretched", "antialiased")),
    "rf-detr": _family("rf-detr", Preprocessing("stretched", "unrounded", *_IMAGENET)),
}
ULTRALYTICS_RT_DETR = replace(
    FAMILIES["rt-detr"],
    shape="[batch, queries, 6] or [batch, queries, 4 + classes]",
    decode=_ultralytics,
    preprocessing=Preprocessing("stretched"),
)
