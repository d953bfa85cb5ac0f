"""Runs an ONNX file as a detector: it prepares each picture, and reads the output."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import cv2
import numpy as np
import onnxruntime

from pytest_detgate.core.errors import DataError, Place
from pytest_detgate.core.wording import counted, listing
from pytest_detgate.inference.content import read_picture
from pytest_detgate.inference.detector import (
    ImageDetections,
    ModelInfo,
    Picture,
    PictureError,
    describe,
    pack_rows,
    widen,
)
from pytest_detgate.inference.onnx import Settings
from pytest_detgate.inference.onnx.layouts import Array, Candidates, Size
from pytest_detgate.inference.onnx.signature import Signature, signature_of

_DECODERS = 4

_PADDING = 114

_MOST_FRACTION = 1.5


class OnnxDetector:
    def __init__(self, settings: Settings) -> None:
        # Checked here too, as another package's build of OpenCV can replace the extra's.
        if (cv2.getVersionMajor(), cv2.getVersionMinor()) < (4, 11):
            raise DataError(
                f"OpenCV {cv2.__version__} reads a cut-off JPEG as if it were whole. "
                "Upgrade it to 4.11 or later."
            )
        self._settings = settings
        self._session = _open(settings)
        try:
            self._signature = signature_of(self._session, settings)
        except ValueError as error:
            raise DataError(f"{Place(settings.path)} cannot be run: {error}") from None
        self.info = ModelInfo(self._signature.names, (self._note(),))

    def detect(self, pictures: Sequence[Picture]) -> Generator[ImageDetections]:
        batch = self._signature.batch
        with ThreadPoolExecutor(_DECODERS) as pool:
            frames = self._decode_ahead(pool, pictures)
            for start in range(0, len(pictures), batch):
                some = pictures[start : start + batch]
                ready = [next(frames) for _ in some]
                outputs = self._infer(some[0], ready)
                for picture, frame, output in zip(some, ready, outputs, strict=False):
                    try:
                        found = read_output(output, frame, self._signature)
                    except ValueError as error:
                        raise self._misfit(picture, outputs, str(error)) from None
                    yield found

    def _decode_ahead(
        self, pool: ThreadPoolExecutor, pictures: Sequence[Picture]
    ) -> Iterator[Frame]:
        ahead: deque[Future[Frame]] = deque()
        for picture in pictures:
            ahead.append(pool.submit(frame_of, picture, self._signature))
            if len(ahead) > self._signature.batch + _DECODERS:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()

    def _infer(self, first: Picture, frames: Sequence[Frame]) -> Array:
        signature = self._signature
        tensors = [frame.tensor for frame in frames]
        tensors += tensors[-1:] * (signature.batch - len(tensors))
        batch = np.stack(tensors) if len(tensors) > 1 else tensors[0][None]
        try:
            [raw] = self._session.run([signature.output_name], {signature.input_name: batch})
            outputs = np.asarray(raw, dtype=np.float32)
        except Exception as error:  # onnxruntime's errors share no base of their own.
            raise PictureError(first, f"onnxruntime failed: {describe(error)}") from None
        if outputs.ndim != 3 or len(outputs) != signature.batch:
            raise self._misfit(first, outputs, f"it should be {signature.layout.shape}")
        return outputs

    def _misfit(self, picture: Picture, outputs: Array, problem: str) -> PictureError:
        return PictureError(
            picture,
            f"the output of {Place(self._settings.path)}, {list(outputs.shape)}, cannot be read "
            f"as {self._signature.layout.name}: {problem}. Check `layout` and the export.",
        )

    def _note(self) -> str:
        signature, settings = self._signature, self._settings
        parts = [
            f"layout {signature.layout.name}",
            "input {}x{}".format(*signature.size),
            f"nms_iou {signature.nms_iou:g}" if signature.nms_iou else "no NMS added",
            f"score_floor {signature.score_floor:g}",
            f"its own cap of {signature.most_boxes:,} boxes" if signature.most_boxes else "no cap",
            f"on {' then '.join(settings.providers)}",
        ]
        own_floor = " Boxes under the confidence it was exported with never appear."
        return f"ONNX model: {', '.join(parts)}.{own_floor if signature.has_own_floor else ''}"


def _open(settings: Settings) -> Any:
    _require_providers(settings.providers, onnxruntime.get_available_providers(), "has")
    try:
        session = onnxruntime.InferenceSession(
            settings.path, providers=list(settings.providers), enable_fallback=0
        )
    except Exception as error:
        raise DataError(
            f"onnxruntime cannot load {Place(settings.path)}: {describe(error)}"
        ) from None
    # Left alone, it moves to the CPU when a GPU's libraries are missing or a run fails.
    session.disable_fallback()
    _require_providers(settings.providers, session.get_providers(), "could start")
    return session


def _require_providers(wanted: Sequence[str], present: Sequence[str], verb: str) -> None:
    if absent := [provider for provider in wanted if provider not in present]:
        raise DataError(
            f"`providers` asks for {listing(absent)}, but onnxruntime {verb} only "
            f"{listing(present)}. A GPU needs a build such as onnxruntime-gpu, and its drivers."
        )


class Frame(NamedTuple):
    tensor: Array
    """Channels, height and width."""
    size: Size
    """Of the upright picture."""
    offset: tuple[int, int]
    scale: tuple[float, float]

    def to_picture(self, xyxy: Array) -> Array:
        """Clipped, and rounded so that float32's noise cannot move a box to another size bin."""
        corners = (xyxy.reshape(-1, 2, 2) - self.offset) / self.scale
        rounded: Array = corners.clip(0, self.size).round(2)
        return rounded.reshape(-1, 4)


def frame_of(picture: Picture, signature: Signature) -> Frame:
    pixels = _decode(picture, signature.channels)
    height, width = pixels.shape[:2]
    full_width, full_height = signature.size
    ratio = min(full_width / width, full_height / height)
    centred = signature.layout.ultralytics_input
    whole = round if centred else int
    new_width, new_height = max(1, whole(width * ratio)), max(1, whole(height * ratio))
    if (new_width, new_height) != (width, height):
        pixels = cv2.resize(pixels, (new_width, new_height), interpolation=cv2.INTER_LINEAR)
    planes = np.atleast_3d(pixels).transpose(2, 0, 1)
    if centred:
        left, top = (full_width - new_width) // 2, (full_height - new_height) // 2
        scale = (new_width / width, new_height / height)
        planes, white = planes[::-1], np.float32(255)  # As RGB.
    else:
        left, top, scale, white = 0, 0, (ratio, ratio), np.float32(1)
    tensor = np.full((signature.channels, full_height, full_width), _PADDING / white, np.float32)
    inside = tensor[:, top : top + new_height, left : left + new_width]
    np.divide(planes, white, out=inside, dtype=np.float32)
    return Frame(
        tensor.astype(signature.input_type, copy=False), (width, height), (left, top), scale
    )


def _decode(picture: Picture, channels: int) -> Array:
    """Eight-bit BGR or grey, turned upright, as ``cv2.imread`` gave it in training."""
    content = np.frombuffer(read_picture(picture), np.uint8)
    try:
        pixels = cv2.imdecode(content, cv2.IMREAD_COLOR if channels == 3 else cv2.IMREAD_GRAYSCALE)
    except cv2.error:
        pixels = None
    if pixels is None or pixels.dtype != np.uint8:
        raise PictureError(
            picture, "cannot be decoded. It is damaged, or not an 8- or 16-bit picture."
        )
    return pixels


def read_output(output: Array, frame: Frame, signature: Signature) -> ImageDetections:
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
    return ImageDetections(pack_rows(np.column_stack(columns)), size=frame.size)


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
