"""Opens a stored baseline, or says how it is damaged. Every release must open version 1."""

from __future__ import annotations

import codecs
import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, count
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from pytest_detgate.core.boxes import Boxes, Floats
from pytest_detgate.core.dataset import Places
from pytest_detgate.core.errors import DataError, Place
from pytest_detgate.core.wording import printable
from pytest_detgate.dataset.pictures import in_pixels
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.spec.root import Spec

VERSION = 1

_Side = Annotated[float, msgspec.Meta(gt=0, le=1e9)]

_REWRITE = "run `pytest --detgate-update` with the released model"
_RESTORE = f"Restore it from git, or {_REWRITE}."
_BATCH_BYTES = 1 << 16


class StoredDetection(msgspec.Struct, array_like=True, forbid_unknown_fields=True, gc=False):
    """One detection as the file has it: a list of a label, a score and four edges."""

    label: str
    score: float | None
    x1: float
    y1: float
    x2: float
    y2: float
    lap: Annotated[int, msgspec.Meta(ge=0, lt=2**31)] = 0
    """It counts how often the model's output had gone back to an earlier image before this row.

    That restores the order across images, which breaks ties in curves. Unlike a row number, it does
    not change on every line when one detection is added.
    """


class StoredImage(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """One image that the model saw, which is one line of the file."""

    id: str
    detections: msgspec.Raw
    """The list of rows is decoded in batches, so that few are Python objects at once."""
    size: tuple[_Side, _Side] | None = None
    """The width and height that turned the model's fractions into these pixels."""


class BaselineFile(msgspec.Struct):
    """The keys that are read back. ``counts`` is not, since today's labels decide the counts."""

    version: Literal[1]
    min_score: float | dict[str, float] | None
    units: Literal["pixels", "normalized"]
    all_scores: bool
    images: list[StoredImage]
    truth_names: dict[int, str] = {}
    """It records what the truth's class ids stood for, since they may have named the model's."""
    saw_every_image: bool = True
    """It is False if an image with truths has no row, and nothing proved that the model saw it."""
    blank_images: list[str] = []
    """It names those images. Without it, any image that has no stored row may be one."""


class _Versioned(msgspec.Struct):
    """Any file that states a version."""

    version: int


def stored_path(spec: Spec) -> Path:
    return spec.path.with_name(spec.path.stem.removesuffix(".detgate") + ".detgate.baseline.json")


def refuse_newer(path: Path, data: bytes) -> None:
    """Raises DataError for a file from a later release, even a damaged one."""
    if at_top := re.match(rb'\W*"version"\s*:\s*(\d{1,9})', data):
        version = int(at_top[1])
    else:
        try:
            version = msgspec.json.decode(data, type=_Versioned).version
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            return
    if version > VERSION:
        raise DataError(
            f"{Place(path)}: the baseline has format version {version}, which is newer than the "
            f"version {VERSION} that this release reads. Upgrade pytest-detgate."
        )


_ROWS = msgspec.json.Decoder(list[StoredDetection])


class StoredBaseline(Struct, frozen=True):
    """A stored baseline after reading, before it is joined to today's set."""

    parsed: ParsedSource
    """The labels are as the model gave them, before any is merged or ignored."""
    min_score: float | dict[str, float] | None
    has_all_scores: bool
    truth_names: dict[int, str]
    unproven: frozenset[str]
    """These are the images that nothing shows the model to have seen."""
    digest: str

    def renamed(self, truth_names: Mapping[int, str]) -> ParsedSource | None:
        """Renames each label as today's truth names its id. Gives None if that changes nothing."""
        before = self.truth_names or {number: str(number) for number in truth_names}
        today = {name: truth_names.get(number, name) for number, name in before.items()}
        labels = [today.get(label, label) for label in self.parsed.labels]
        if labels == self.parsed.labels:
            return None
        return replace(self.parsed, labels=labels, names=dict(enumerate(labels)))


def read_stored(
    path: Path, image_ids: Sequence[str], image_sizes: Callable[[], Floats]
) -> StoredBaseline:
    data = _read(path)
    refuse_newer(path, data)
    try:
        document = msgspec.json.decode(data, type=BaselineFile)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise DataError(_diagnosis(path, data, error)) from None
    parsed = _ImageReader(path, data, document.images).parsed(document.units == "normalized")
    if any(image.size for image in document.images):
        size_of = dict(zip(image_ids, image_sizes().tolist(), strict=True))
        parsed = _at_todays_sizes(parsed, document.images, size_of)
    unproven = () if document.saw_every_image else document.blank_images or parsed.images
    return StoredBaseline(
        parsed,
        document.min_score,
        document.all_scores,
        document.truth_names,
        frozenset(unproven),
        hashlib.sha256(data).hexdigest(),
    )


def _at_todays_sizes(
    parsed: ParsedSource, images: Sequence[StoredImage], size_of: Mapping[str, Sequence[float]]
) -> ParsedSource:
    """Rescales the boxes of a model that wrote fractions, if an image size was corrected since."""
    unknown = (np.nan, np.nan)
    today = np.array([size_of.get(image.id, unknown) for image in images])
    growth = np.nan_to_num(today / [image.size or unknown for image in images], nan=1)
    if (growth == 1).all():
        return parsed
    return replace(parsed, boxes=in_pixels(parsed.boxes, growth))


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes().removeprefix(codecs.BOM_UTF8)
    except FileNotFoundError:
        raise DataError(
            f"{Place(path)}: there is no baseline to compare with. To store one, {_REWRITE} and "
            "commit this file, or give the spec a `baseline:` source."
        ) from None
    except OSError as error:
        raise DataError(f"{Place(path)}: the baseline cannot be read: {error.strerror}.") from None


def _diagnosis(path: Path, data: bytes, error: Exception) -> str:
    def place(offset: int) -> Place:
        return Place(path, data.count(b"\n", 0, offset) + 1)

    if data.startswith(b"version https://git-lfs"):
        return f"{place(0)}: is a Git LFS pointer, not the baseline itself. Run `git lfs pull`."
    if mark := re.search(rb"^(?:<{7}|={7}|>{7})", data, re.MULTILINE):
        return (
            f"{place(mark.start())}: the baseline holds merge conflict marks. Take one side "
            f"whole, with `git checkout --ours` or `--theirs`, or {_REWRITE}."
        )
    if "truncated" in str(error) or (data[:1] == b"{" and data[-1:] in b"-+.eE"):
        return f"{place(len(data.rstrip()))}: the baseline is cut short (truncated). {_RESTORE}"
    byte = re.search(r" \(byte (\d+)\)$", str(error))
    where = place(int(byte[1])) if byte else Place(path)
    return f"{where}: is not a valid baseline: {printable(str(error))}. {_RESTORE}"


class _ImageReader:
    """Decodes the file's images into columns, and names the line of any that is damaged."""

    def __init__(self, path: Path, data: bytes, images: Sequence[StoredImage]) -> None:
        self.path = path
        self.images = images
        self.first_line = _first_line(data, len(images))
        self.most_rows = min(data.count(b"["), len(data) // len('["",0,0,0,0,0]'))
        self.labels: dict[str, int] = defaultdict(count().__next__)

    def parsed(self, normalized: bool) -> ParsedSource:
        ids = self.ids()
        xyxy, score, image, label = self.columns()
        reversed_corners = (xyxy[:, 2] < xyxy[:, 0]) | (xyxy[:, 3] < xyxy[:, 1])
        if reversed_corners.any():
            raise self.error(image[reversed_corners.argmax()], "has a box with reversed corners")
        unscored = np.isnan(score)
        if unscored.any() and not unscored.all():
            raise self.error(image[unscored.argmax()], "has no score where others have one")
        line = None if self.first_line is None else image + self.first_line
        return ParsedSource(
            Boxes(xyxy, image, label, None if unscored.any() else score),
            images=ids,
            labels=list(self.labels),
            places=Places([self.path], np.broadcast_to(np.int32(0), len(image)), line),
            # They passed for labels when stored, so `ignore_classes: rest` may drop any of them.
            names=dict(enumerate(self.labels)),
            normalized=normalized,
            complete=True,
        )

    def ids(self) -> list[str]:
        ids = [image.id for image in self.images]
        if len(set(ids)) < len(ids):
            repeated = Counter(ids).most_common(1)[0][0]
            raise self.error(ids.index(repeated, ids.index(repeated) + 1), "is listed twice")
        return ids

    def columns(self) -> list[NDArray[Any]]:
        """Gives the boxes, scores (NaN for none), images and labels, in the model's own order."""
        xyxy, score = np.empty((self.most_rows, 4)), np.empty(self.most_rows)
        label, lap = np.empty((2, self.most_rows), np.int32)
        lengths: list[int] = []
        labels, stop = self.labels, 0
        for by_image in self.batches():
            lengths += map(len, by_image)
            rows = list(chain.from_iterable(by_image))
            part = slice(stop, stop := stop + len(rows))
            xyxy[part, 0], xyxy[part, 1] = [row.x1 for row in rows], [row.y1 for row in rows]
            xyxy[part, 2], xyxy[part, 3] = [row.x2 for row in rows], [row.y2 for row in rows]
            score[part], lap[part] = [row.score for row in rows], [row.lap for row in rows]
            label[part] = [labels[row.label] for row in rows]
        image = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
        order = np.argsort(lap[:stop], kind="stable") if lap[:stop].any() else slice(stop)
        return [column[order] for column in (xyxy, score, image, label)]

    def batches(self) -> Iterator[list[list[StoredDetection]]]:
        batch, size = [], 0
        for index, image in enumerate(self.images):
            batch.append(self.rows(index))
            size += len(image.detections)
            if size > _BATCH_BYTES:
                yield batch
                batch, size = [], 0
        yield batch

    def rows(self, index: int) -> list[StoredDetection]:
        try:
            return _ROWS.decode(self.images[index].detections)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise self.error(index, f"has a damaged detection: {printable(str(error))}") from None

    def error(self, index: int, complaint: str) -> DataError:
        place = Place(self.path, self.first_line and self.first_line + int(index))
        return DataError(f"{place}: the image {self.images[index].id!r} {complaint}. {_RESTORE}")


def _first_line(data: bytes, images: int) -> int | None:
    """Finds the line of the first image, unless a formatter has changed one image to a line."""
    start = data.find(b'\n    {"id": ')
    if start < 0 or data.count(b"\n", start) != images + 3:
        return None
    return data.count(b"\n", 0, start) + 2
