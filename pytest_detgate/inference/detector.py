"""What every kind of model takes and gives, and what it needs from its caller."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import msgspec
import numpy as np
from numpy.typing import NDArray

from pytest_detgate.core.boxes import Floats
from pytest_detgate.core.errors import DataError, Place
from pytest_detgate.core.wording import printable


class Picture(NamedTuple):
    path: Path
    digest: str
    """Of the content that the results will be cached under."""
    key: str
    """Its entry in the model's cache."""


class PictureError(DataError):
    """The model failed on one picture. Specs that lack this picture can still run."""

    def __init__(self, picture: Picture, problem: str) -> None:
        super().__init__(picture, problem)  # These arguments are what a worker pickles.
        self.picture = picture
        self.problem = problem

    def __str__(self) -> str:
        return f"{Place(self.picture.path)}: {self.problem}"


class ImageDetections(msgspec.Struct, frozen=True, array_like=True, tag=True):
    """One picture's detections."""

    rows: bytes
    """Rows of ``x1 y1 x2 y2 score class``, in ``ROW`` form."""
    scored: bool = True
    names: dict[int, str] = {}
    """Names that came with these detections, by their class."""
    numbered: bool = True
    """False when the model gave names alone, and a class means nothing beyond this picture."""
    size: tuple[int, int] | None = None
    """Width and height, where we decoded the picture."""


class ModelInfo(msgspec.Struct, frozen=True, array_like=True, tag=True):
    """What a loaded model says of itself. It is cached, so that a rerun need not load it."""

    names: dict[int, str] = {}
    notes: tuple[str, ...] = ()


class Detector(Protocol):
    info: ModelInfo

    def detect(self, pictures: Sequence[Picture]) -> Generator[ImageDetections]:
        """One result per picture, in order, each as soon as it is ready. Raises PictureError."""


Load = Callable[[], Detector]
Entry = tuple[str, ImageDetections | ModelInfo]
"""A picture's key and its detections, or ``CARD`` and the model's card."""
MODEL_INFO = "card"
ROW = np.dtype(("<f8", 6))


def entries_of(detector: Detector, pictures: Sequence[Picture]) -> Generator[Entry]:
    yield MODEL_INFO, detector.info
    yield from zip((picture.key for picture in pictures), detector.detect(pictures), strict=True)


def pack_rows(rows: Floats) -> bytes:
    """A copy of valid detections, as a model may reuse its buffer. Raises ValueError."""
    xyxy, classes = rows[:, :4], rows[:, 5]
    for wrong, problem in (
        (~np.isfinite(rows).all(axis=1), "holds NaN or infinity"),
        ((xyxy[:, 2:] < xyxy[:, :2]).any(axis=1), "has its corners reversed"),
        (
            (classes < 0) | (classes >= 2**31) | (classes != np.floor(classes)),
            "has a class id that is not a whole number of 0 or more",
        ),
    ):
        if wrong.any():
            row = " ".join(f"{value:g}" for value in rows[wrong.argmax()])
            raise ValueError(f"a detection {problem}: {row}, read as x1 y1 x2 y2 score class")
    return rows.astype(ROW.base, copy=False).tobytes()


def widen(values: NDArray[Any]) -> Floats:
    """As float64 with the same digits: a float32 score of 0.7 has to meet ``min_score: 0.7``."""
    narrow = values.dtype.kind == "f" and values.dtype.itemsize < 8
    return (values.astype("S") if narrow else values).astype(np.float64)


def describe(error: BaseException) -> str:
    text = printable(str(error).strip()[:1000])
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
