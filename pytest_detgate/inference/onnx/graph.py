"""Picks out a graph's inputs and outputs. It raises ValueError for those of other models."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pytest_detgate.core.wording import listing
from pytest_detgate.inference.onnx.detr import ULTRALYTICS_RT_DETR
from pytest_detgate.inference.onnx.layouts import Array, ImageSize, OutputLayout

FLOAT_TYPES: dict[str, Any] = {"tensor(float)": np.float32, "tensor(float16)": np.float16}
_OTHER_TYPES: dict[str, Any] = {
    f"tensor({name})": np.dtype(name) for name in ("bool", "uint8", "int32", "int64")
}
USE_A_FIXTURE = "Run it through `fixture` instead."
_MASK, _SIZES = "pixel_mask", "orig_target_sizes"
_BOXES, _LOGITS = ("pred_boxes", "dets", "boxes"), ("logits", "pred_logits", "labels")
_SCORED = ("boxes", "scores", "labels")


class ExtraInput(NamedTuple):
    """An input beside the images: their mask, or the size to which boxes are scaled."""

    name: str
    dtype: Any
    shape: list[int | None]

    def value(self, batch: int, size: ImageSize) -> Array:
        """Nothing is padded, so the mask is all ones. Boxes stay in the input's pixels."""
        if self.name == _SIZES:
            return np.array([size] * batch, self.dtype)
        sides = zip(self.shape, (batch, size[1], size[0]), strict=True)
        return np.ones([fixed or side for fixed, side in sides], self.dtype)


def image_inputs(session: Any, is_detr: bool) -> tuple[Any, list[ExtraInput]]:
    """Gives the input of images, and those of the extra inputs that the graph has."""
    types, ranks = FLOAT_TYPES | _OTHER_TYPES, {_MASK: 3, _SIZES: 2} if is_detr else {}
    images, extras = [], []
    for each in session.get_inputs():
        if ranks.get(each.name) == len(each.shape) and each.type in types:
            extras.append(ExtraInput(each.name, types[each.type], fixed_sides(each.shape)))
        else:
            images.append(each)
    if len(images) != 1 or len(images[0].shape) != 4:
        taken = _described(session.get_inputs())
        raise ValueError(f"it takes {taken}, not one batch of images. {USE_A_FIXTURE}")
    return images[0], extras


def row_outputs(session: Any, family: OutputLayout | None) -> list[Any]:
    """Gives the outputs that, side by side, are the layout's rows."""
    if family is None or family is ULTRALYTICS_RT_DETR:
        return _table_output(session)
    return _detr_outputs(session, family)


def _table_output(session: Any) -> list[Any]:
    """Other kinds of model could be read as one of the layouts, and would give wrong boxes."""
    outputs: list[Any] = session.get_outputs()
    # Older YOLOv5 exports also give their three raw heads, of five dimensions.
    if any(len(extra.shape) != 5 for extra in outputs[1:]):
        raise ValueError(
            f"it gives {_described(outputs)}, not one table of boxes. For a DETR, RT-DETR or "
            "RF-DETR, state `layout: detr`. Run any other model through `fixture`."
        )
    return outputs[:1]


def _detr_outputs(session: Any, family: OutputLayout) -> list[Any]:
    """Gives the boxes and the logits, or the boxes, scores and labels of RT-DETR's exporter."""
    outputs = {output.name: output for output in session.get_outputs()}
    if outputs.keys() == set(_SCORED) and _SIZES in [each.name for each in session.get_inputs()]:
        return [outputs[name] for name in _SCORED]
    boxes, logits = ([name for name in names if name in outputs] for names in (_BOXES, _LOGITS))
    if len(outputs) == 2 and not (boxes and logits):
        boxes = [name for name, output in outputs.items() if output.shape[-1:] == [4]]
        logits = [name for name in outputs if name not in boxes]
    # Hidden states do no harm. These others belong to a task that is scored in another way.
    has_others = any(re.search("mask|keypoint|score", name) for name in outputs.keys() - logits)
    if len(boxes) != 1 or len(logits) != 1 or has_others:
        raise ValueError(
            f"it gives {_described(outputs.values())}, not {family.shape}. Name these two "
            "`pred_boxes` and `logits` in the export, or run it through `fixture`."
        )
    return [outputs[boxes[0]], outputs[logits[0]]]


def _described(tensors: Iterable[Any]) -> str:
    return listing(f"{each.name} {each.shape}" for each in tensors)


def fixed_sides(shape: Sequence[object]) -> list[int | None]:
    """Gives None for each dynamic dimension, which onnxruntime shows as a name."""
    return [side if isinstance(side, int) and side > 0 else None for side in shape]
