"""Reads how to run a loaded ONNX graph from its shapes and its metadata."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from pytest_detgate.inference.onnx import OnnxOptions
from pytest_detgate.inference.onnx.detr import (
    FAMILIES,
    ULTRALYTICS_RT_DETR,
    RfDetrMetadata,
    with_own_scoring,
)
from pytest_detgate.inference.onnx.graph import (
    FLOAT_TYPES,
    USE_A_FIXTURE,
    ExtraInput,
    fixed_sides,
    image_inputs,
    row_outputs,
)
from pytest_detgate.inference.onnx.layouts import LAYOUTS, ImageSize, OutputLayout

_RF_DETR = "rfdetr_inference"


def signature_of(session: Any, options: OnnxOptions) -> ModelSignature:
    """Reads the signature. It raises ValueError if the graph and options do not say enough."""
    metadata = _metadata(session)
    if (task := metadata.get("task", "detect")) != "detect":
        raise ValueError(f"its task is {task!r}, not 'detect'. {USE_A_FIXTURE}")
    family = _detr_family(metadata, options)
    outputs = row_outputs(session, family)
    image, extras = image_inputs(session, is_detr=family is not None)
    batch, channels, height, width = fixed_sides(image.shape)
    channels = channels or metadata.get("channels", 3)
    if channels not in (1, 3) or image.type not in FLOAT_TYPES:
        raise ValueError(
            f"its input is {image.type} {image.shape}, not floats of shape "
            f"[batch, 1 or 3, height, width]. {USE_A_FIXTURE}"
        )
    names = _names(metadata.get("names"))
    if options.needs_names and not names:
        raise ValueError(
            "its metadata names no classes, and DETR models number them in several ways. Set "
            "`names`, for example to the model's config.json. If the ids follow the truth's "
            "classes in order, with no gap, you can set `first_id` instead."
        )
    has_nms = isinstance(metadata.get("args"), dict) and metadata["args"].get("nms") is True
    is_free = batch in (None, 1) and not (width or height or options.input_size)
    size = None
    if not (is_free and family is FAMILIES["detr"]):  # It takes each image at its own size.
        size = _input_size((width, height), options.input_size, metadata.get("imgsz"))
    if family:
        layout = with_own_scoring(family) if len(outputs) == 3 else family
    else:
        assert size is not None
        layout = LAYOUTS[_yolo_layout(metadata, options.layout, has_nms, size, outputs[0].shape)]
    is_capped = len(outputs[0].shape) == 3 and (layout.is_detr or layout.before_classes is None)
    most_boxes = fixed_sides(outputs[0].shape)[1] if is_capped else None
    return ModelSignature(
        layout=layout,
        size=size,
        channels=channels,
        batch=batch or 1,
        input_name=image.name,
        input_type=FLOAT_TYPES[image.type],
        extra_inputs=extras,
        output_names=[output.name for output in outputs],
        names=names,
        most_boxes=metadata[_RF_DETR].num_select if _RF_DETR in metadata else most_boxes,
        has_own_floor=has_nms and not family,
        nms_iou=options.nms_iou or layout.nms_iou,
        score_floor=options.score_floor,
    )


class ModelSignature(Struct, frozen=True):
    """Holds all that is needed to prepare a model's input and read its output."""

    layout: OutputLayout
    size: ImageSize | None
    """It is None for a DETR that takes each image at a size of its own."""
    channels: int
    batch: int
    input_name: str
    input_type: type[np.floating[Any]]
    extra_inputs: list[ExtraInput]
    output_names: list[str]
    """These outputs, side by side, are the layout's rows."""
    names: dict[int, str]
    most_boxes: int | None
    """An end-to-end graph or a DETR has this cap built in."""
    has_own_floor: bool
    """It is True if the graph was exported with NMS inside, and so with a least confidence."""
    nms_iou: float | None
    score_floor: float


def _metadata(session: Any) -> dict[str, Any]:
    """Gives the metadata's values. RF-DETR's task and names are put under Ultralytics' keys."""
    written = session.get_modelmeta().custom_metadata_map
    metadata = {key: _literal(text) for key, text in written.items()}
    if _RF_DETR not in written:
        return metadata
    try:
        rf_detr = msgspec.json.decode(written[_RF_DETR], type=RfDetrMetadata)
    except msgspec.DecodeError as error:
        raise ValueError(
            f"its metadata {_RF_DETR!r} is not as RF-DETR 1.13 writes it: {error}. {USE_A_FIXTURE}"
        ) from None
    return metadata | {_RF_DETR: rf_detr, "task": rf_detr.task, "names": rf_detr.class_id_to_name}


def _detr_family(metadata: Mapping[str, Any], options: OnnxOptions) -> OutputLayout | None:
    """Gives None for a model that is no DETR. The families look alike, so none is guessed."""
    family: OutputLayout
    head = str(metadata.get("head", metadata.get("description")))
    if _RF_DETR in metadata:
        name, family = "rf-detr", metadata[_RF_DETR].layout()
    elif re.match(r"(ultralytics )?rt-?detr", head, re.IGNORECASE):
        name, family = "rt-detr", ULTRALYTICS_RT_DETR
    elif options.layout != "detr":
        return None
    elif options.family:
        name, family = options.family, FAMILIES[options.family]
    else:
        raise ValueError(
            "its metadata does not say which kind of DETR it is, and each prepares images and "
            "scores boxes in its own way. State `family`: detr, rt-detr or rf-detr."
        )
    _refuse_other("layout", options.layout, "detr")
    _refuse_other("family", options.family, name)
    return family


def _refuse_other(key: str, stated: str | None, settled: str) -> None:
    if stated not in (None, settled):
        raise ValueError(f"its metadata says {settled}, not {stated}. Remove `{key}`.")


def _yolo_layout(
    metadata: Mapping[str, Any],
    stated: str | None,
    has_nms: bool,
    size: ImageSize,
    declared: Sequence[object],
) -> str:
    """Gives the layout that is stated, or else the only one that fits the metadata and shape."""
    if has_nms or metadata.get("end2end") is True:
        _refuse_other("layout", stated, "end-to-end")
        return "end-to-end"
    if stated:
        return stated
    classes = len(_names(metadata.get("names")))
    _, middle, last = fixed_sides(declared) if len(declared) == 3 else [None] * 3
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
        f"its metadata does not say which layout its output {declared} has. "
        f"State `layout`: {choices}; detr for DETR, RT-DETR and RF-DETR."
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
        raise ValueError(
            "its input has no fixed size, and its metadata gives none. "
            "State `input_size: [width, height]`."
        )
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


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return text
