"""ONNX models. Only ``load_onnx`` imports onnxruntime and OpenCV; a cached run needs neither."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pytest_detgate.core.errors import DataError, Place
from pytest_detgate.inference.content import code_digest, digest_of, file_digest, unreadable
from pytest_detgate.inference.detector import Detector, describe

_DISTRIBUTIONS = {"onnxruntime": "onnxruntime*", "cv2": "opencv*"}
_INSTALL = "Install pytest-detgate with its `onnx` extra: pip install '.[onnx]' in its clone."
# How protobuf writes a tensor's {key: "location", value: FILE}, up to the length of FILE.
_EXTERNAL_DATA = re.compile(rb"\x0a\x08location\x12(?:([\x00-\x7f])|([\x80-\xff])([\x00-\x7f]))")


class Settings(NamedTuple):
    path: Path
    layout: str | None
    input_size: tuple[int, int] | None
    nms_iou: float | None
    score_floor: float
    providers: tuple[str, ...]


def identify(settings: Settings) -> str:
    """A digest of all that decides the results, but not of where the model lies."""
    files = [settings.path, *_external_data(settings.path)]
    versions = [_versions(module) for module in _DISTRIBUTIONS]
    return digest_of(list(map(file_digest, files)), settings[1:], versions, code_digest())


def load_onnx(settings: Settings, key: str) -> Detector:
    try:
        from pytest_detgate.inference.onnx.session import OnnxDetector
    except ImportError as error:
        raise DataError(f"`onnx` cannot run here ({describe(error)}). {_INSTALL}") from None
    detector = OnnxDetector(settings)
    if identify(settings) != key:
        raise DataError(
            f"{Place(settings.path)} changed during the run, or a worker has another file at this "
            "path, or other versions of onnxruntime, OpenCV or pytest-detgate."
        )
    return detector


def _external_data(model: Path) -> list[Path]:
    """The files that hold the model's weights, where it does not hold them itself."""
    try:
        content = model.read_bytes()
    except OSError as error:
        raise unreadable(model, error) from None
    files = [model.parent / name for name in sorted(set(_locations(content)))]
    return list(filter(os.path.isfile, files))


def _locations(content: bytes) -> Iterator[str]:
    for found in _EXTERNAL_DATA.finditer(content):
        length = ord(found[1]) if found[1] else ord(found[2]) - 128 + 128 * ord(found[3])
        yield content[found.end() : found.end() + length].decode(errors="replace")


def _versions(module: str) -> list[str]:
    """Without importing it, and whichever of its builds (GPU, headless) is installed."""
    spec = importlib.util.find_spec(module)
    if spec is None or spec.origin is None:
        raise DataError(f"`onnx` needs {module}, which is not installed. {_INSTALL}")
    origin = Path(spec.origin)
    records = origin.parent.parent.glob(f"{_DISTRIBUTIONS[module]}-info")
    versions = {importlib.metadata.Distribution.at(record).version for record in records}
    return sorted(versions) or [file_digest(origin)]
