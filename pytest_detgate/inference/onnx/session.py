"""Runs an ONNX file as a detector, on several images at once, and reads its output."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from itertools import islice
from pathlib import Path
from threading import Lock
from typing import Any

import cv2
import loky
import numpy as np
import onnxruntime

from pytest_detgate.core.errors import DataError, Place
from pytest_detgate.core.wording import counted, listing
from pytest_detgate.inference.detector import (
    Frame,
    HashedImage,
    ImageDetections,
    InputError,
    ModelInfo,
    as_float64,
    describe_error,
    pack_rows,
)
from pytest_detgate.inference.onnx import OnnxOptions
from pytest_detgate.inference.onnx.detr import NATURAL_SIZE
from pytest_detgate.inference.onnx.inputs import ModelInput, pixels_later, prepare
from pytest_detgate.inference.onnx.layouts import Array, DecodedBoxes
from pytest_detgate.inference.onnx.signature import ModelSignature, signature_of

_MOST_THREADS = 4  # Each holds a network's activations in memory.
_LARGEST_FRACTION = 1.5  # If no coordinate is above this, they are fractions and not pixels.

_Job = tuple[HashedImage | Frame, Callable[[], Array]]
"""An image, and a function that gives its pixels."""


class OnnxDetector:
    """Runs an onnxruntime session. Each of a few threads takes a batch from pixels to boxes.

    One image for each core is faster than all cores on one image, where they wait at each layer.
    """

    def __init__(self, path: Path, options: OnnxOptions) -> None:
        # Another package's build of OpenCV can replace the extra's.
        if (cv2.getVersionMajor(), cv2.getVersionMinor()) < (4, 11):
            raise DataError(
                f"OpenCV {cv2.__version__} reads a cut-off JPEG as if it were whole. "
                "Upgrade it to 4.11 or later."
            )
        self._path, self._options = path, options
        cores, is_on_cpu = loky.cpu_count(), options.providers == ("CPUExecutionProvider",)
        self._threads = min(cores, _MOST_THREADS) if is_on_cpu else _MOST_THREADS
        # Some providers, such as DirectML, allow only one run at a time.
        self._turn = nullcontext() if is_on_cpu else Lock()
        self._session = _open(path, options, spare_cores=max(0, cores - self._threads))
        try:
            self._signature = signature_of(self._session, options)
        except ValueError as error:
            raise DataError(f"{Place(path)} cannot be run: {error}") from None
        self.info = ModelInfo(self._signature.names, (self._note(),))

    def detect(self, images: Iterable[HashedImage | Frame]) -> Generator[ImageDetections]:
        channels = self._signature.channels
        remaining = ((image, pixels_later(image, channels)) for image in images)
        pool = ThreadPoolExecutor(self._threads)
        running: deque[Future[list[ImageDetections]]] = deque()
        try:
            while batch := list(islice(remaining, self._signature.batch)):
                running.append(pool.submit(self._detect_batch, batch))
                if len(running) > 2 * self._threads:
                    yield from running.popleft().result()
            while running:
                yield from running.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)

    def _detect_batch(self, jobs: Sequence[_Job]) -> list[ImageDetections]:
        inputs = [prepare(pixels(), self._signature) for _, pixels in jobs]
        outputs, results = self._infer(jobs[0][0], inputs), []
        for (image, _), given, output in zip(jobs, inputs, outputs, strict=False):
            try:
                results.append(_read_output(output, given, self._signature))
            except ValueError as error:
                raise self._wrong_layout(image, [outputs], str(error)) from None
        return results

    def _infer(self, first: HashedImage | Frame, inputs: Sequence[ModelInput]) -> Array:
        """Runs one batch. The output has three dimensions, and the first is the batch."""
        signature = self._signature
        tensors = [given.tensor for given in inputs]
        tensors += tensors[-1:] * (signature.batch - len(tensors))
        feed = {signature.input_name: np.stack(tensors) if len(tensors) > 1 else tensors[0][None]}
        for extra in signature.extra_inputs:
            feed[extra.name] = extra.value(signature.batch, inputs[0].size)
        try:
            with self._turn:
                raw = self._session.run(signature.output_names, feed)
            outputs = [np.asarray(output, dtype=np.float32) for output in raw]
        except Exception as error:  # onnxruntime's errors share no base of their own.
            raise InputError(first, f"onnxruntime failed: {describe_error(error)}") from None
        if not _fit_together(outputs, signature):
            raise self._wrong_layout(first, outputs, f"it should be {signature.layout.shape}")
        return np.dstack(outputs) if outputs[1:] else outputs[0]

    def _wrong_layout(
        self, image: HashedImage | Frame, outputs: Sequence[Array], problem: str
    ) -> InputError:
        shapes = " and ".join(str(list(output.shape)) for output in outputs)
        key = "family" if self._options.family else "layout"
        return InputError(
            image,
            f"the output of {Place(self._path)}, {shapes}, cannot be read "
            f"as {self._signature.layout.name}: {problem}. Check `{key}` and the export.",
        )

    def _note(self) -> str:
        """Gives the note on the options in use, which every report shows."""
        signature, options = self._signature, self._options
        cap = "its own cap" if signature.layout.is_detr else "no cap"
        if signature.most_boxes:
            cap = f"its own cap of {counted(signature.most_boxes, 'box', 'boxes')}"
        parts = [
            f"layout {signature.layout.name}",
            "input {}x{}".format(*signature.size) if signature.size else NATURAL_SIZE,
            f"nms_iou {signature.nms_iou:g}" if signature.nms_iou else "no NMS added",
            f"score_floor {signature.score_floor:g}",
            cap,
            f"on {' then '.join(options.providers)}",
        ]
        own_floor = " It gives no detections below the confidence that it was exported with."
        return f"ONNX model: {', '.join(parts)}.{own_floor if signature.has_own_floor else ''}"


def _open(path: Path, options: OnnxOptions, spare_cores: int) -> Any:
    _require_providers(options.providers, onnxruntime.get_available_providers(), "has")
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1 + spare_cores  # The thread that calls `run` is the first.
    # A thread that spins while it waits would take its core from decoding.
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        session = onnxruntime.InferenceSession(
            path, settings, providers=list(options.providers), enable_fallback=0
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


def _fit_together(outputs: Sequence[Array], signature: ModelSignature) -> bool:
    """Checks the shapes. The outputs after the boxes are logits, or else scores and labels."""
    first, *others = outputs
    if first.ndim != 3 or len(first) != signature.batch:
        return False
    rank = 3 if len(others) == 1 else 2
    return all(
        first.shape[2] == 4 and other.ndim == rank and other.shape[:2] == first.shape[:2]
        for other in others
    )


def _read_output(output: Array, given: ModelInput, signature: ModelSignature) -> ImageDetections:
    """Reads one image's output. It raises ValueError if that does not fit the layout."""
    layout = signature.layout
    rows = output.T if layout.transposed else output
    _check_columns(rows.shape[1], signature)
    if not np.isfinite(output).all():
        raise ValueError("it holds NaN or infinity")
    boxes = layout.decode(rows, signature.score_floor, given.size)
    if len(boxes.xyxy) and layout.has_pixels and rows[:, :4].max() <= _LARGEST_FRACTION:
        raise ValueError("its boxes are fractions of the image, as RT-DETR's are, not pixels")
    pack_rows(np.column_stack(boxes))  # Clipping and NMS could hide a row that is no detection.
    kept = _nms(boxes, signature.nms_iou)
    columns = (
        given.to_image(boxes.xyxy[kept]),
        as_float64(boxes.scores[kept]),
        boxes.class_ids[kept],
    )
    return ImageDetections(pack_rows(np.column_stack(columns)), size=given.image_size)


def _check_columns(columns: int, signature: ModelSignature) -> None:
    layout, names = signature.layout, signature.names
    if layout.before_classes is None:
        fits = columns == 6
    else:
        classes = columns - layout.before_classes
        # A DETR may have logits without a name, such as that for "no object".
        fits = classes == len(names) if names and not layout.is_detr else classes > 0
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
