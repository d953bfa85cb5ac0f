"""Reads how to run a loaded ONNX graph from its shapes and its metadata."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Struct

from pytest_detgate.core.wording import listing
from pytest_detgate.inference.onnx import OnnxOptions
from pytest_detgate.inference.onnx.detr import (
    FAMILIES,
    ULTRALYTICS_RT_DETR,
    RfDetrMetadata,
    with_own_scoring,
)
from pytest_detgate.inference.onnx.layouts import LAYOUTS, Array, ImageSize, OutputLayout

_INPUT_TYPES: dict[str, Any] = {"tensor(float)": np.float32, "tensor(float16)": np.float16}
_OTHER_TYPES: dict[str, Any] = {
    f"tensor({name})": np.dtype(name) for name in ("bool", "uint8", "int32", "int64")
}
_USE_A_FIXTURE = "Run it through `fixture` instead."
_MASK, _SIZES = "pixel_mask", "orig_target_sizes"
_BOXES, _LOGITS = ("pred_boxes", "dets", "boxes"), ("logits", "pred_logits", "labels")
_RF_DETR = "rfdetr_inference"
_SCORED = ("boxes", "scores", "labels")


def signature_of(session: Any, options: OnnxOptions) -> ModelSignature:
    """Reads the signature. It raises ValueError if the graph and options leave a doubt."""
    metadata = _metadata(session)
    if (task := metadata.get("task", "detect")) != "detect":
        raise ValueError(f"its task is {task!r}, not 'detect'. {_USE_A_FIXTURE}")
    family = _detr_family(metadata, options)
    outputs = _detr_outputs(session, family) if family else _table_output(session)
    image, extras = _inputs(session, (_MASK, _SIZES) if family else ())
    batch, channels, height, width = _fixed(image.shape)
    channels = channels or metadata.get("channels", 3)
    if channels not in (1, 3) or image.type not in _INPUT_TYPES:
        raise ValueError(
            f"its input is {image.type} {image.shape}, not floats of shape "
            f"[batch, 1 or 3, height, width]. {_USE_A_FIXTURE}"
        )
    names = _names(metadata.get("names"))
    if options.needs_names and not names:
        raise ValueError(
            "its metadata names no classes, and DETR models number them in several ways. State "
            "`names`, such as its config.json. If its ids follow the truth's classes in order, "
            "with no gap, `first_id` is enough."
        )
    has_nms = isinstance(metadata.get("args"), dict) and metadata["args"].get("nms") is True
    size = None
    if not (family is FAMILIES["detr"] and _is_free(image.shape) and not options.input_size):
        size = _input_size((width, height), options.input_size, metadata.get("imgsz"))
    shape = _fixed(outputs[0].shape) if len(outputs[0].shape) == 3 else [None] * 3
    if family:
        layout = with_own_scoring(family) if len(outputs) == len(_SCORED) else family
    elif has_nms or metadata.get("end2end") is True:
        _refuse_other("layout", options.layout, "end-to-end")
        layout = LAYOUTS["end-to-end"]
    else:
        assert size is not None
        declared = outputs[0].shape
        layout = LAYOUTS[
            options.layout or _settled_layout(metadata, len(names), shape, size, declared)
        ]
    most_boxes = shape[1] if layout.is_detr or layout.before_classes is None else None
    return ModelSignature(
        layout=layout,
        size=size,
        channels=channels,
        batch=batch or 1,
        input_name=image.name,
        input_type=_INPUT_TYPES[image.type],
        extra_inputs=extras,
        output_names=[output.name for output in outputs],
        names=names,
        most_boxes=metadata[_RF_DETR].num_select if _RF_DETR in metadata else most_boxes,
        has_own_floor=has_nms and not family,
        nms_iou=options.nms_iou or layout.nms_iou,
        score_floor=options.score_floor,
    )


class ExtraInput(NamedTuple):
    """An input beside the pictures: their mask, or the size to which boxes are scaled."""

    name: str
    dtype: Any
    shape: list[int | None]

    def value(self, batch: int, size: ImageSize) -> Array:
        """Nothing is padded, so the mask is all ones. Boxes stay in the input's pixels."""
        if self.name == _SIZES:
            return np.array([size] * batch, self.dtype)
        sides = zip(self.shape, (batch, size[1], size[0]), strict=True)
        return np.ones([fixed or side for fixed, side in sides], self.dtype)


class ModelSignature(Struct, frozen=True):
    """The signature holds all that is needed to prepare a model's input and read its output."""

    layout: OutputLayout
    size: ImageSize | None
    """It is None for a DETR that takes each picture at a size of its own."""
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
            f"its metadata {_RF_DETR!r} is not as RF-DETR 1.13 writes it: {error}. {_USE_A_FIXTURE}"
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
            "its metadata does not say which kind of DETR it is, and each prepares pictures and "
            "scores boxes in its own way. State `family`: detr, rt-detr or rf-detr."
        )
    _refuse_other("layout", options.layout, "detr")
    _refuse_other("family", options.family, name)
    return family


def _refuse_other(key: str, stated: str | None, settled: str) -> None:
    if stated not in (None, settled):
        raise ValueError(f"its metadata says {settled}, not {stated}. Remove `{key}`.")


def _inputs(session: Any, extra_names: Sequence[str]) -> tuple[Any, list[ExtraInput]]:
    """Gives the input of pictures, and those of the extra inputs that the graph has."""
    types, ranks = _INPUT_TYPES | _OTHER_TYPES, {_MASK: 3, _SIZES: 2}
    images, extras = [], []
    for each in session.get_inputs():
        if each.name in extra_names and each.type in types and len(each.shape) == ranks[each.name]:
            extras.append(ExtraInput(each.name, types[each.type], _fixed(each.shape)))
        else:
            images.append(each)
    if len(images) != 1 or len(images[0].shape) != 4:
        taken = _described(session.get_inputs())
        raise ValueError(f"it takes {taken}, not one batch of pictures. {_USE_A_FIXTURE}")
    return images[0], extras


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
    if family is ULTRALYTICS_RT_DETR:
        return _table_output(session)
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


def _is_free(shape: Sequence[object]) -> bool:
    """Says whether each picture may have a size of its own, which a fixed batch does not allow."""
    batch, _, height, width = _fixed(shape)
    return batch in (None, 1) and height is None and width is None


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
