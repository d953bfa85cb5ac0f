"""Reads how to run a loaded ONNX graph from its shapes and its metadata."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from pytest_detgate.core.wording import listing
from pytest_detgate.inference.onnx import OnnxOptions
from pytest_detgate.inference.onnx.layouts import LAYOUTS, ImageSize, OutputLayout

_INPUT_TYPES: dict[str, Any] = {"tensor(float)": np.float32, "tensor(float16)": np.float16}
_USE_A_FIXTURE = "Run it through `fixture` instead."


def signature_of(session: Any, options: OnnxOptions) -> ModelSignature:
    """Reads the signature. It raises ValueError if the graph and options leave a doubt."""
    metadata = {
        key: _literal(text) for key, text in session.get_modelmeta().custom_metadata_map.items()
    }
    _refuse_other_kinds(session, metadata)
    image, output = session.get_inputs()[0], session.get_outputs()[0]
    batch, channels, height, width = _fixed(image.shape)
    channels = channels or metadata.get("channels", 3)
    if channels not in (1, 3) or image.type not in _INPUT_TYPES:
        raise ValueError(
            f"its input is {image.type} {image.shape}, not floats of shape "
            f"[batch, 1 or 3, height, width]. {_USE_A_FIXTURE}"
        )
    size = _input_size((width, height), options.input_size, metadata.get("imgsz"))
    names = _names(metadata.get("names"))
    shape = _fixed(output.shape) if len(output.shape) == 3 else [None] * 3
    has_nms = isinstance(metadata.get("args"), dict) and metadata["args"].get("nms") is True
    if has_nms or metadata.get("end2end") is True:
        if options.layout not in (None, "end-to-end"):
            raise ValueError(
                f"its metadata says end-to-end, not {options.layout}. Remove `layout`."
            )
        layout = "end-to-end"
    else:
        layout = options.layout or _settled_layout(metadata, len(names), shape, size, output.shape)
    return ModelSignature(
        layout=LAYOUTS[layout],
        size=size,
        channels=channels,
        batch=batch or 1,
        input_name=image.name,
        input_type=_INPUT_TYPES[image.type],
        output_name=output.name,
        names=names,
        most_boxes=shape[1] if layout == "end-to-end" else None,
        has_own_floor=has_nms,
        nms_iou=options.nms_iou or LAYOUTS[layout].nms_iou,
        score_floor=options.score_floor,
    )


class ModelSignature(Struct, frozen=True):
    """The signature holds all that is needed to prepare a model's input and read its output."""

    layout: OutputLayout
    size: ImageSize
    channels: int
    batch: int
    input_name: str
    input_type: type[np.floating[Any]]
    output_name: str
    names: dict[int, str]
    most_boxes: int | None
    """An end-to-end graph has this cap built in."""
    has_own_floor: bool
    """It is True if the graph was exported with NMS inside, and so with a least confidence."""
    nms_iou: float | None
    score_floor: float


def _refuse_other_kinds(session: Any, metadata: Mapping[str, Any]) -> None:
    """Other kinds of model could be read as one of the layouts, and would give wrong boxes."""
    inputs, outputs = session.get_inputs(), session.get_outputs()
    if len(inputs) != 1 or len(inputs[0].shape) != 4:
        taken = listing(f"{each.name} {each.shape}" for each in inputs)
        raise ValueError(f"it takes {taken}, not one batch of pictures. {_USE_A_FIXTURE}")
    task = metadata.get("task", "detect")
    if task != "detect":
        raise ValueError(f"its task is {task!r}, not 'detect'. {_USE_A_FIXTURE}")
    kind = metadata.get("head", metadata.get("description"))
    if re.match(r"(ultralytics )?rt-?detr", str(kind), re.IGNORECASE):
        raise ValueError(f"it is an RT-DETR, which fits none of the layouts. {_USE_A_FIXTURE}")
    # Older YOLOv5 exports also give their three raw heads, of five dimensions.
    if any(len(extra.shape) != 5 for extra in outputs[1:]):
        given = listing(f"{each.name} {each.shape}" for each in outputs)
        raise ValueError(f"it gives {given}, not one table of boxes. {_USE_A_FIXTURE}")


def _settled_layout(
    metadata: Mapping[str, Any],
    classes: int,
    shape: Sequence[int | None],
    size: ImageSize,
    declared: Sequence[object],
) -> str:
    """Gives the layout's name, if only one layout fits the metadata and the shape."""
    _, middle, last = shape
    is_ultralytics = "task" in metadata
    is_transposed = middle == 4 + classes or (middle is None and is_ultralytics)
    may_be_end_to_end = last == 6 and metadata.get("end2end") is not False
    may_be_yolov5 = last == 5 + classes and not is_ultralytics
    if classes and is_transposed and not (may_be_end_to_end or may_be_yolov5):
        return "yolov8"
    if classes and may_be_yolov5 and "stride" in metadata:
        # With one class a row has six values, as end-to-end has: the anchors must fit too.
        cells = sum((size[0] // stride) * (size[1] // stride) for stride in (8, 16, 32))
        if classes > 1 or middle == 3 * cells:
            return "yolov5"
    choices = "; ".join(f"{name} for {layout.shape}" for name, layout in LAYOUTS.items())
    raise ValueError(
        f"its metadata does not settle the layout of its output, {declared}. "
        f"State `layout`: {choices}."
    )


def _input_size(
    fixed: tuple[int | None, int | None], stated: ImageSize | None, exported: Any
) -> ImageSize:
    match exported:
        case [int(height), int(width)] if min(height, width) > 0:
            wanted = stated or (width, height)
        case _:
            wanted = stated or (0, 0)
    size = (fixed[0] or wanted[0], fixed[1] or wanted[1])
    if not all(size):
        raise ValueError("it takes any size and names none. State `input_size: [width, height]`.")
    if stated not in (None, size):
        raise ValueError(f"its input is fixed at {size[0]}x{size[1]}. Remove `input_size`.")
    return size


def _names(written: Any) -> dict[int, str]:
    if written is None:
        return {}
    pairs = enumerate(written) if isinstance(written, list | tuple) else None
    try:
        return {int(number): str(name) for number, name in pairs or written.items()}
    except (AttributeError, TypeError, ValueError):
        raise ValueError(
            f"the `names` in its metadata are neither a list nor a map from id to name: "
            f"{str(written)[:80]!r}."
        ) from None


def _fixed(shape: Sequence[object]) -> list[int | None]:
    """Gives None for each dynamic dimension, which onnxruntime shows as a name."""
    return [side if isinstance(side, int) and side > 0 else None for side in shape]


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return text
