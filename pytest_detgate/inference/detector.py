"""Defines what every kind of model takes and gives: images and their detections."""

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

    def detect(self, images: Iterable[HashedImage | Frame]) -> Generator[ImageDetections]:
        """Yields each image's result in order, as soon as it is ready.

        It raises InputError at the first image that fails.
        """


class HashedImage(NamedTuple):
    """An image file, with the hash of the content that it had when the run began."""

    path: Path
    digest: str
    key: str
    """The image's results are cached under this key."""

    @property
    def place(self) -> str:
        return str(Place(self.path))

    def read(self) -> bytes:
        """Gives the file's bytes. It raises InputError if they do not match the digest."""
        try:
            content = self.path.read_bytes()
        except OSError as error:
            raise InputError(
                self,
                f"cannot be read where the model runs: {error.strerror}. "
                "An executor's workers need the images at this same path.",
            ) from None
        if hashlib.sha256(content).hexdigest() != self.digest:
            raise InputError(
                self,
                "this image changed during the run. Run it again. With an `executor`, check that "
                "every worker has the same file.",
            )
        return content


class Frame(NamedTuple):
    """An image or a frame of a video, already decoded."""

    pixels: Pixels
    """Upright RGB pixels of shape (height, width, 3), as uint8 or uint16."""
    path: Path
    number: int | None = None
    """For a frame of a video, its number as the truth counts it."""

    @property
    def place(self) -> str:
        return str(Place(self.path)) if self.number is None else frame_place(self.path, self.number)


def frame_place(path: Path, number: int) -> str:
    return f"{Place(path)}, frame {number}"


class Clip(msgspec.Struct, frozen=True):
    """A video file to run a model on."""

    file: VideoFile
    key: str
    """The video's results are cached under this key, which is made from the file's content."""

    @property
    def place(self) -> str:
        return str(Place(self.file.path))

    @property
    def length(self) -> int:
        return self.file.length

    def place_of(self, index: int) -> str:
        return frame_place(self.file.path, self.file.first + index)


class ImageClip(msgspec.Struct, frozen=True):
    """A video whose frames are image files, in the order in which they are played."""

    frames: Sequence[HashedImage]
    key: str

    @property
    def place(self) -> str:
        return self.place_of(0)

    @property
    def length(self) -> int:
        return len(self.frames)

    def place_of(self, index: int) -> str:
        return self.frames[index].place


AnyClip = Clip | ImageClip
Input = HashedImage | Frame | AnyClip


class InputError(DataError):
    """The model failed on one image or video. A spec without that input can still run."""

    def __init__(self, image: Input, problem: str) -> None:
        if isinstance(image, Frame):
            image = image._replace(pixels=np.zeros((0, 0, 3)))
        super().__init__(image, problem)  # A worker pickles these arguments.

    def __str__(self) -> str:
        image, problem = self.args
        return f"{image.place}: {problem}"


class ImageDetections(msgspec.Struct, frozen=True, array_like=True, tag=True):
    """The detections of one model in one image."""

    rows: bytes
    """The bytes of `table`, as `pack_rows` wrote them."""
    scored: bool = True
    names: dict[int, str] = {}
    """The class names that came with the detections, by class id."""
    numbered: bool = True
    """It is False if the model gave only names. The ids then hold for this image alone."""
    size: tuple[int, int] | None = None
    """The image's width and height, if detgate decoded it."""
    input_checksum: int = 0
    """The CRC of a transform's output, which can change while the detections stay the same."""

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
    """The index of the frame of each row of ``found``, as a little-endian int32."""


class ModelInfo(msgspec.Struct, frozen=True, array_like=True, tag=True):
    """A loaded model's class names and notes. They are cached, so that a rerun needs no model."""

    names: dict[int, str] = {}
    notes: tuple[str, ...] = ()


DetectorFactory = Callable[[], Detector]
"""A factory loads a model, in this process or on an executor's worker."""
ModelOutput = ImageDetections | VideoDetections | ModelInfo
KeyedOutput = tuple[str, ModelOutput]
"""An image's or video's key with its detections, or `MODEL_INFO_KEY` with the model's info."""


def outputs_of(detector: Any, items: Sequence[HashedImage | AnyClip]) -> Generator[KeyedOutput]:
    """Yields the model's info, and then the detections in each image or video."""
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
    """Widens floats by their decimal digits, so that a float32 0.7 meets ``min_score: 0.7``."""
    narrow = values.dtype.kind == "f" and values.dtype.itemsize < 8
    return (values.astype("S") if narrow else values).astype(np.float64)


def describe_error(error: BaseException) -> str:
    text = printable(str(error).strip()[:1000])
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def digest_of(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def file_digest(path: Path, on_progress: Callable[[float], object] | None = None) -> str:
    """Gives a file's SHA-256. ``on_progress`` gets the share of the file in each block."""
    try:
        with path.open("rb") as file:
            digest, size = hashlib.sha256(), path.stat().st_size if on_progress else 0
            while block := file.read(1 << 18):
                digest.update(block)
                if on_progress and size:
                    on_progress(len(block) / size)
            return digest.hexdigest()
    except OSError as error:
        raise unreadable(path, error) from None
