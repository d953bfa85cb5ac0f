"""An ONNX file as a detector, on onnxruntime."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import cv2
import numpy as np
import onnxruntime

from pytest_detgate.errors import DataError, Place, counted, listing
from pytest_detgate.sources.model.detector import (
    Card,
    Found,
    Picture,
    PictureError,
    describe,
    pack_rows,
    widen,
)
from pytest_detgate.sources.model.onnx import Settings
from pytest_detgate.sources.model.onnx.frames import Frame, frame_of
from pytest_detgate.sources.model.onnx.layouts import Array, Candidates
from pytest_detgate.sources.model.onnx.signature import signature_of

_DECODERS = 4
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
        self._nms_iou = settings.nms_iou or self._signature.layout.nms_iou
        self.card = Card(self._signature.names, (self._note(),))

    def detect(self, pictures: Sequence[Picture]) -> Generator[Found]:
        batch = self._signature.batch
        with ThreadPoolExecutor(_DECODERS) as pool:
            frames = self._decode_ahead(pool, pictures)
            for start in range(0, len(pictures), batch):
                some = pictures[start : start + batch]
                ready = [next(frames) for _ in some]
                outputs = self._infer(some[0], ready)
                for picture, frame, output in zip(some, ready, outputs, strict=False):
                    try:
                        found = self._read(output, frame)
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

    def _read(self, output: Array, frame: Frame) -> Found:
        layout, names = self._signature.layout, self._signature.names
        rows = output.T if layout.transposed else output
        if layout.before_classes is None:
            fits = rows.shape[1] == 6
        else:
            classes = rows.shape[1] - layout.before_classes
            fits = classes == len(names) if names else classes > 0
        if not fits:
            named = f", and its metadata has {counted(len(names), 'name')}" if names else ""
            raise ValueError(f"it should be {layout.shape}{named}")
        if not np.isfinite(output).all():
            raise ValueError("it holds NaN or infinity")
        boxes = layout.decode(rows, self._settings.score_floor, self._signature.size)
        if len(boxes.xyxy) and layout.ultralytics_input and rows[:, :4].max() <= _MOST_FRACTION:
            raise ValueError("its boxes are fractions of the picture, as RT-DETR's are, not pixels")
        pack_rows(np.column_stack(boxes))  # Clipping and NMS could hide a reversed box.
        kept = _suppress(boxes, self._nms_iou)
        columns = (
            frame.to_picture(boxes.xyxy[kept]),
            widen(boxes.scores[kept]),
            boxes.classes[kept],
        )
        return Found(pack_rows(np.column_stack(columns)), size=frame.size)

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
            f"nms_iou {self._nms_iou:g}" if self._nms_iou else "no NMS added",
            f"score_floor {settings.score_floor:g}",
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
