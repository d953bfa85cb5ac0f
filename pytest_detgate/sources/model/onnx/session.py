"""An ONNX file as a detector, on onnxruntime."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import cv2
import numpy as np
import onnxruntime

from pytest_detgate.errors import DataError, Place, listing
from pytest_detgate.sources.model.detector import Card, Found, Picture, PictureError, describe
from pytest_detgate.sources.model.onnx import Settings
from pytest_detgate.sources.model.onnx.frames import Frame, frame_of
from pytest_detgate.sources.model.onnx.layouts import Array
from pytest_detgate.sources.model.onnx.outputs import read_output
from pytest_detgate.sources.model.onnx.signature import signature_of

_DECODERS = 4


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
