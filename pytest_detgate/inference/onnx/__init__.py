"""Runs ONNX models.

Only `load_onnx` imports onnxruntime and OpenCV, so a run from the cache imports neither.
"""

from __future__ import annotations

import importlib.metadata
import importlib.util
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pytest_detgate.core.errors import DataError, unreadable
from pytest_detgate.core.wording import install_advice
from pytest_detgate.inference.detector import Detector, describe_error, digest_of, file_digest

_DISTRIBUTIONS = {"onnxruntime": "onnxruntime*", "cv2": "opencv*"}
_INSTALL = install_advice("onnx")
# protobuf writes a tensor's {key: "location", value: FILE} like this, up to the length of FILE.
_EXTERNAL_DATA = re.compile(rb"\x0a\x08location\x12(?:([\x00-\x7f])|([\x80-\xff])([\x00-\x7f]))")


def load_onnx(path: Path, options: OnnxOptions) -> Detector:
    """Loads the model. It raises DataError if the model cannot be run correctly."""
    try:
        from pytest_detgate.inference.onnx.session import OnnxDetector
    except ImportError as error:
        raise DataError(f"`onnx` cannot run here ({describe_error(error)}). {_INSTALL}") from None
    return OnnxDetector(path, options)


class OnnxOptions(NamedTuple):
    """The keys of a spec that say how to run its ONNX file."""

    layout: str | None
    family: str | None
    needs_names: bool
    """It is True if nothing in the spec says which class a DETR model's ids stand for."""
    input_size: tuple[int, int] | None
    nms_iou: float | None
    score_floor: float
    providers: tuple[str, ...]


def weights_digest(path: Path) -> str:
    """Gives the SHA-256 of the ONNX file, or a digest of it together with its external data."""
    digests = list(map(file_digest, [path, *_external_data(path)]))
    return digest_of(digests) if digests[1:] else digests[0]


def runtime_versions() -> str:
    """Names the installed versions of onnxruntime and OpenCV, without importing them."""
    return ascii([_versions(module) for module in _DISTRIBUTIONS])


def _external_data(model: Path) -> list[Path]:
    """Gives the files that hold the model's weights, if the model does not hold them."""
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
    """Finds the version of any build of the module, such as the GPU or headless one."""
    spec = importlib.util.find_spec(module)
    if spec is None or spec.origin is None:
        raise DataError(f"`onnx` needs {module}, which is not installed. {_INSTALL}")
    origin = Path(spec.origin)
    records = origin.parent.parent.glob(f"{_DISTRIBUTIONS[module]}-info")
    versions = {importlib.metadata.Distribution.at(record).version for record in records}
    return sorted(versions) or [file_digest(origin)]
