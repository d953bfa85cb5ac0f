"""From the network's output for one picture to its detections."""

from __future__ import annotations

import cv2
import numpy as np

from pytest_detgate.errors import counted
from pytest_detgate.sources.model.detector import Found, pack_rows, widen
from pytest_detgate.sources.model.onnx.frames import Frame
from pytest_detgate.sources.model.onnx.layouts import Array, Candidates
from pytest_detgate.sources.model.onnx.signature import Signature

_MOST_FRACTION = 1.5


def read_output(output: Array, frame: Frame, signature: Signature) -> Found:
    """Raises ValueError if it does not fit the layout."""
    layout = signature.layout
    rows = output.T if layout.transposed else output
    _check_columns(rows.shape[1], signature)
    if not np.isfinite(output).all():
        raise ValueError("it holds NaN or infinity")
    boxes = layout.decode(rows, signature.score_floor, signature.size)
    if len(boxes.xyxy) and layout.ultralytics_input and rows[:, :4].max() <= _MOST_FRACTION:
        raise ValueError("its boxes are fractions of the picture, as RT-DETR's are, not pixels")
    pack_rows(np.column_stack(boxes))  # Clipping and NMS could hide a reversed box.
    kept = _suppress(boxes, signature.nms_iou)
    columns = frame.to_picture(boxes.xyxy[kept]), widen(boxes.scores[kept]), boxes.classes[kept]
    return Found(pack_rows(np.column_stack(columns)), size=frame.size)


def _check_columns(columns: int, signature: Signature) -> None:
    layout, names = signature.layout, signature.names
    if layout.before_classes is None:
        fits = columns == 6
    else:
        classes = columns - layout.before_classes
        fits = classes == len(names) if names else classes > 0
    if not fits:
        named = f", and its metadata has {counted(len(names), 'name')}" if names else ""
        raise ValueError(f"it should be {layout.shape}{named}")


def _suppress(boxes: Candidates, iou: float | None) -> Array:
    """The rows that survive NMS within each class, best first."""
    best_first = np.argsort(-boxes.scores, kind="stable")
    if iou is None or not len(best_first):
        return best_first
    # To OpenCV any two boxes of no area overlap in full, however far apart.
    sizes = np.maximum(boxes.xyxy[:, 2:] - boxes.xyxy[:, :2], 1e-6)
    xywh = np.hstack([boxes.xyxy[:, :2], sizes])
    survives = np.zeros(len(best_first), dtype=bool)
    for class_id in np.unique(boxes.classes):
        rows = np.flatnonzero(boxes.classes == class_id)
        kept = cv2.dnn.NMSBoxes(xywh[rows].tolist(), boxes.scores[rows].tolist(), 0, iou)
        survives[rows[kept]] = True
    return best_first[survives[best_first]]
