"""Runs an ONNX file as a detector. It prepares each picture and reads the output."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import onnxruntime

from pytest_detgate.core.errors import DataError, Place
from pytest_detgate.core.wording import counted, listing
from pytest_detgate.formats.pictures import ORIENTATION, open_picture, orientation_of
from pytest_detgate.inference.detector import (
    ImageDetections,
    ModelInfo,
    Picture,
    PictureError,
    as_float64,
    describe_error,
    pack_rows,
)
from pytest_detgate.inference.onnx import OnnxOptions
from pytest_detgate.inference.onnx.layouts import Array, DecodedBoxes, ImageSize
from pytest_detgate.inference.onnx.signature import ModelSignature, signature_of

_DECODING_THREADS = 4
_PADDING = 114
_LARGEST_FRACTION = 1.5  # If no coordinate is above this, they are fractions and not pixels.


class OnnxDetector:
    """Runs an onnxruntime session, while threads decode the next pictures."""

    def __init__(self, path: Path, options: OnnxOptions) -> None:
        # Another package's build of OpenCV can replace the extra's.
        if (cv2.getVersionMajor(), cv2.getVersionMinor()) < (4, 11):
            raise DataError(
                f"OpenCV {cv2.__version__} reads a cut-off JPEG as if it were whole. "
                "Upgrade it to 4.11 or later."
            )
        self._path, self._options = path, options
        self._session = _open(path, options)
        try:
            self._signature = signature_of(self._session, options)
        except ValueError as error:
            raise DataError(f"{Place(path)} cannot be run: {error}") from None
        self.info = ModelInfo(self._signature.names, (self._note(),))

    def detect(self, pictures: Sequence[Picture]) -> Generator[ImageDetections]:
        batch = self._signature.batch
        with ThreadPoolExecutor(_DECODING_THREADS) as pool:
            inputs = self._decode_ahead(pool, pictures)
            for start in range(0, len(pictures), batch):
                some = pictures[start : start + batch]
                ready = [next(inputs) for _ in some]
                outputs = self._infer(some[0], ready)
                for picture, letterboxed, output in zip(some, ready, outputs, strict=False):
                    try:
                        found = _read_output(output, letterboxed, self._signature)
                    except ValueError as error:
                        raise self._misfit(picture, outputs, str(error)) from None
                    yield found

    def _decode_ahead(
        self, pool: ThreadPoolExecutor, pictures: Sequence[Picture]
    ) -> Iterator[Letterboxed]:
        ahead: deque[Future[Letterboxed]] = deque()
        for picture in pictures:
            ahead.append(pool.submit(_letterbox, picture, _turn_needed(picture), self._signature))
            if len(ahead) > self._signature.batch + _DECODING_THREADS:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()

    def _infer(self, first: Picture, inputs: Sequence[Letterboxed]) -> Array:
        """Runs one batch. The output has three dimensions, and the first is the batch."""
        signature = self._signature
        tensors = [letterboxed.tensor for letterboxed in inputs]
        tensors += tensors[-1:] * (signature.batch - len(tensors))
        batch = np.stack(tensors) if len(tensors) > 1 else tensors[0][None]
        try:
            [raw] = self._session.run([signature.output_name], {signature.input_name: batch})
            outputs = np.asarray(raw, dtype=np.float32)
        except Exception as error:  # onnxruntime's errors share no base of their own.
            raise PictureError(first, f"onnxruntime failed: {describe_error(error)}") from None
        if outputs.ndim != 3 or len(outputs) != signature.batch:
            raise self._misfit(first, outputs, f"it should be {signature.layout.shape}")
        return outputs

    def _misfit(self, picture: Picture, outputs: Array, problem: str) -> PictureError:
        return PictureError(
            picture,
            f"the output of {Place(self._path)}, {list(outputs.shape)}, cannot be read "
            f"as {self._signature.layout.name}: {problem}. Check `layout` and the export.",
        )

    def _note(self) -> str:
        """Every report shows this note, which states the options in force."""
        signature, options = self._signature, self._options
        parts = [
            f"layout {signature.layout.name}",
            "input {}x{}".format(*signature.size),
            f"nms_iou {signature.nms_iou:g}" if signature.nms_iou else "no NMS added",
            f"score_floor {signature.score_floor:g}",
            f"its own cap of {signature.most_boxes:,} boxes" if signature.most_boxes else "no cap",
            f"on {' then '.join(options.providers)}",
        ]
        own_floor = " Boxes under the confidence it was exported with never appear."
        return f"ONNX model: {', '.join(parts)}.{own_floor if signature.has_own_floor else ''}"


def _open(path: Path, options: OnnxOptions) -> Any:
    _require_providers(options.providers, onnxruntime.get_available_providers(), "has")
    try:
        session = onnxruntime.InferenceSession(
            path, providers=list(options.providers), enable_fallback=0
        )
    except Exception as error:
        raise DataError(f"onnxruntime cannot load {Place(path)}: {describe_error(error)}") from None
    # Otherwise onnxruntime moves to the CPU when a GPU's libraries are missing or a run fails.
    session.disable_fallback()
    _require_providers(options.providers, session.get_providers(), "could start")
    return session


def _require_providers(wanted: Sequence[str], present: Sequence[str], verb: str) -> None:
    if absent := [provider for provider in wanted if provider not in present]:
        raise DataError(
            f"`providers` asks for {listing(absent)}, but onnxruntime {verb} only "
            f"{listing(present)}. A GPU needs a build such as onnxruntime-gpu, and its drivers."
        )


class Letterboxed(NamedTuple):
    """A picture that is scaled and padded to the size of the model's input."""

    tensor: Array
    """The tensor has shape (channels, height, width)."""
    size: ImageSize
    """The size of the upright picture before it was scaled."""
    offset: tuple[int, int]
    scale: tuple[float, float]

    def to_picture(self, xyxy: Array) -> Array:
        """Moves boxes of shape (n, 4) from the input's pixels to the picture's.

        They are clipped, and rounded so that float32's noise cannot move a box to another size.
        """
        corners = (xyxy.reshape(-1, 2, 2) - self.offset) / self.scale
        is_reversed = corners[:, 1:] < corners[:, :1]  # Clipping could hide that.
        rounded: Array = np.where(is_reversed, corners, corners.clip(0, self.size)).round(2)
        return rounded.reshape(-1, 4)


def _turn_needed(picture: Picture) -> int:
    """Gives the orientation that is left to undo once OpenCV has decoded a picture as stored."""
    with suppress(DataError), open_picture(picture.path) as header:  # OpenCV reads more kinds.
        # OpenCV always turns a TIFF by its own tag.
        return 1 if ORIENTATION in getattr(header, "tag_v2", ()) else orientation_of(header)
    return 1


def _letterbox(picture: Picture, orientation: int, signature: ModelSignature) -> Letterboxed:
    pixels = _turned(_decode(picture, signature.channels), orientation)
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
        planes, white = planes[::-1], np.float32(255)  # OpenCV gives BGR.
    else:
        left, top, scale, white = 0, 0, (ratio, ratio), np.float32(1)
    tensor = np.full((signature.channels, full_height, full_width), _PADDING / white, np.float32)
    inside = tensor[:, top : top + new_height, left : left + new_width]
    np.divide(planes, white, out=inside, dtype=np.float32)
    return Letterboxed(
        tensor.astype(signature.input_type, copy=False), (width, height), (left, top), scale
    )


def _decode(picture: Picture, channels: int) -> Array:
    """Gives 8-bit pixels, as ``cv2.imread`` gave them in training.

    Their shape is (height, width, 3) in BGR order, or (height, width) for a grey model.
    """
    content = np.frombuffer(picture.read(), np.uint8)
    colours = cv2.IMREAD_COLOR if channels == 3 else cv2.IMREAD_GRAYSCALE
    try:
        pixels = cv2.imdecode(content, colours | cv2.IMREAD_IGNORE_ORIENTATION)
    except cv2.error:
        pixels = None
    if pixels is None or pixels.dtype != np.uint8:
        raise PictureError(
            picture, "cannot be decoded. It is damaged, or not an 8- or 16-bit picture."
        )
    return pixels


def _turned(pixels: Array, orientation: int) -> Array:
    """Turns pixels upright. EXIF's 5 to 8 are its 1 to 4 after rows and columns change places."""
    if orientation > 4:
        pixels = cv2.transpose(pixels)
    flip = (None, 1, -1, 0)[(orientation - 1) % 4]
    return pixels if flip is None else cv2.flip(pixels, flip)


def _read_output(
    output: Array, letterboxed: Letterboxed, signature: ModelSignature
) -> ImageDetections:
    """Reads one picture's output. It raises ValueError if that does not fit the layout."""
    layout = signature.layout
    rows = output.T if layout.transposed else output
    _check_columns(rows.shape[1], signature)
    if not np.isfinite(output).all():
        raise ValueError("it holds NaN or infinity")
    boxes = layout.decode(rows, signature.score_floor, signature.size)
    if len(boxes.xyxy) and layout.ultralytics_input and rows[:, :4].max() <= _LARGEST_FRACTION:
        raise ValueError("its boxes are fractions of the picture, as RT-DETR's are, not pixels")
    pack_rows(np.column_stack(boxes))  # Clipping and NMS could hide a row that is no detection.
    kept = _nms(boxes, signature.nms_iou)
    columns = (
        letterboxed.to_picture(boxes.xyxy[kept]),
        as_float64(boxes.scores[kept]),
        boxes.class_ids[kept],
    )
    return ImageDetections(pack_rows(np.column_stack(columns)), size=letterboxed.size)


def _check_columns(columns: int, signature: ModelSignature) -> None:
    layout, names = signature.layout, signature.names
    if layout.before_classes is None:
        fits = columns == 6
    else:
        classes = columns - layout.before_classes
        fits = classes == len(names) if names else classes > 0
    if not fits:
        named = f", and its metadata has {counted(len(names), 'name')}" if names else ""
        raise ValueError(f"it should be {layout.shape}{named}")


def _nms(boxes: DecodedBoxes, iou: float | None) -> Array:
    """Gives the indices of the boxes that survive NMS within their class, best first."""
    best_first = np.argsort(-boxes.scores, kind="stable")
    if iou is None or not len(best_first):
        return best_first
    # To OpenCV any two boxes of no area overlap in full, however far apart.
    sizes = np.maximum(boxes.xyxy[:, 2:] - boxes.xyxy[:, :2], 1e-6)
    xywh = np.hstack([boxes.xyxy[:, :2], sizes])
    survives = np.zeros(len(best_first), dtype=bool)
    for class_id in np.unique(boxes.class_ids):
        rows = np.flatnonzero(boxes.class_ids == class_id)
        kept = cv2.dnn.NMSBoxes(xywh[rows].tolist(), boxes.scores[rows].tolist(), 0, iou)
        survives[rows[kept]] = True
    return best_first[survives[best_first]]
