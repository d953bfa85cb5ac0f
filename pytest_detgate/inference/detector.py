"""Defines what every kind of model takes and gives: pictures and their detections."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Generator, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import msgspec
import numpy as np
from numpy.typing import NDArray

from pytest_detgate.core.boxes import Floats
from pytest_detgate.core.errors import DataError, Place, unreadable
from pytest_detgate.core.frames import Pixels, VideoFile
from pytest_detgate.core.wording import printable

MODEL_INFO_KEY = "model-info"
ROW_TYPE = np.dtype(("<f8", 6))


class Detector(Protocol):
    """A model that is loaded and ready to run."""

    info: ModelInfo

    def detect(self, pictures: Iterable[Picture | Frame]) -> Generator[ImageDetections]:
        """Yields each picture's result in order, as soon as it is ready.

        It raises PictureError at the first picture that fails.
        """


class Picture(NamedTuple):
    """An image's file, with the content that it had when the run began."""

    path: Path
    digest: str
    key: str
    """The picture's results are cached under this key."""

    @property
    def place(self) -> str:
        return str(Place(self.path))

    def read(self) -> bytes:
        """Gives the file's bytes. It raises PictureError if they do not match the digest."""
        try:
            content = self.path.read_bytes()
        except OSError as error:
            raise PictureError(
                self,
                f"cannot be read where the model runs: {error.strerror}. "
                "An executor's workers need the pictures at this same path.",
            ) from None
        if hashlib.sha256(content).hexdigest() != self.digest:
            raise PictureError(
                self, "this picture changed during the run, or a worker has another at this path."
            )
        return content


class Frame(NamedTuple):
    """A picture or a frame of a video, already decoded."""

    pixels: Pixels
    """They are upright and RGB, of shape (height, width, 3), and uint8 or uint16."""
    path: Path
    number: int | None = None
    """The truth gives a video's frame this number."""

    @property
    def place(self) -> str:
        return str(Place(self.path)) if self.number is None else frame_place(self.path, self.number)


def frame_place(path: Path, number: int) -> str:
    return f"{Place(path)}, frame {number}"


class Clip(msgspec.Struct, frozen=True):
    """A video file to run a model on."""

    file: VideoFile
    key: str
    """The key covers the file's content when the run began. Its results are cached under it."""

    @property
    def place(self) -> str:
        return str(Place(self.file.path))


HasPlace = Picture | Frame | Clip


class PictureError(DataError):
    """The model failed on one picture. A spec without this picture can still run."""

    def __init__(self, picture: HasPlace, problem: str) -> None:
        if isinstance(picture, Frame):
            picture = picture._replace(pixels=np.zeros((0, 0, 3)))
        super().__init__(picture, problem)  # A worker pickles these arguments.

    def __str__(self) -> str:
        picture, problem = self.args
        return f"{picture.place}: {problem}"


class ImageDetections(msgspec.Struct, frozen=True, array_like=True, tag=True):
    """The detections of one model in one picture."""

    rows: bytes
    """The bytes of `table`, as `pack_rows` wrote them."""
    scored: bool = True
    names: dict[int, str] = {}
    """The class names that came with the detections, by class id."""
    numbered: bool = True
    """It is False if the model gave only names. The ids then hold for this picture alone."""
    size: tuple[int, int] | None = None
    """The picture's width and height, if detgate decoded it."""
    input_checksum: int = 0
    """The CRC of what a transform gave. A change in it need not show in the detections."""

    @property
    def table(self) -> Floats:
        """The table has shape (n, 6), with the columns ``x1 y1 x2 y2 score class_id``."""
        return np.frombuffer(self.rows, ROW_TYPE)

    @property
    def classes(self) -> set[object]:
        """Gives the ids of the detected classes, or their names if the model gave no ids."""
        return set(self.table[:, 5].tolist() if self.numbered else self.names.values())


class VideoDetections(msgspec.Struct, frozen=True, array_like=True, tag=True):
    """The detections of one model in all the frames of one video."""

    found: ImageDetections
    indexes: bytes
    """Each row of ``found`` has the index of its frame, as a little-endian int32."""


class ModelInfo(msgspec.Struct, frozen=True, array_like=True, tag=True):
    """What a loaded model says about itself. With it cached, a rerun needs no model."""

    names: dict[int, str] = {}
    notes: tuple[str, ...] = ()


DetectorFactory = Callable[[], Detector]
"""A factory loads a model, in this process or on an executor's worker."""
ModelOutput = ImageDetections | VideoDetections | ModelInfo
KeyedOutput = tuple[str, ModelOutput]
"""A picture's or video's key with its detections, or `MODEL_INFO_KEY` with the model's info."""


def outputs_of(detector: Any, items: Sequence[Picture | Clip]) -> Generator[KeyedOutput]:
    """Yields the model's info, and then the detections in each picture or video."""
    yield MODEL_INFO_KEY, detector.info
    yield from zip((item.key for item in items), detector.detect(items), strict=True)


def pack_rows(rows: Floats) -> bytes:
    """Checks detections of shape (n, 6) and copies them, as a model may reuse its buffer.

    It raises ValueError for a row that is not a detection.
    """
    class_id = rows[:, 5]
    for wrong, problem in (
        (~np.isfinite(rows).all(axis=1), "holds NaN or infinity"),
        (
            (class_id < 0) | (class_id >= 2**31) | (class_id != np.floor(class_id)),
            "has a class id that is not a whole number of 0 or more",
        ),
    ):
        if wrong.any():
            row = " ".join(f"{value:g}" for value in rows[wrong.argmax()])
            raise ValueError(f"a detection {problem}: {row}, read as x1 y1 x2 y2 score class")
    return rows.astype(ROW_TYPE.base, copy=False).tobytes()


def as_float64(values: NDArray[Any]) -> Floats:
    """The values keep their decimal digits, so a float32 score of 0.7 meets ``min_score: 0.7``."""
    narrow = values.dtype.kind == "f" and values.dtype.itemsize < 8
    return (values.astype("S") if narrow else values).astype(np.float64)


def describe_error(error: BaseException) -> str:
    text = printable(str(error).strip()[:1000])
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def digest_of(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def file_digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            digest = hashlib.sha256()
            while block := file.read(1 << 18):
                digest.update(block)
            return digest.hexdigest()
    except OSError as error:
        raise unreadable(path, error) from None
