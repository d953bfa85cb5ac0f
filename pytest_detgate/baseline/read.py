"""Opens a stored baseline of any version, or says how it is damaged."""

from __future__ import annotations

import codecs
import hashlib
import json
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from pytest_detgate.baseline.image_lines import ImageFile, ImageReader
from pytest_detgate.baseline.stored import RESTORE, REWRITE, Contents, Settings
from pytest_detgate.baseline.video_lines import VideoFile, read_videos
from pytest_detgate.core.boxes import Floats, Mask
from pytest_detgate.core.dataset import Places
from pytest_detgate.core.errors import DataError, Place
from pytest_detgate.core.image_ids import positions_in
from pytest_detgate.core.wording import printable
from pytest_detgate.dataset.image_files import in_pixels
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.spec.root import Spec

NEWEST_VERSION = 2

_DAMAGE = (msgspec.DecodeError, json.JSONDecodeError, UnicodeError, RecursionError)


class _Versioned(msgspec.Struct):
    """Any file that states a version."""

    version: int


def first_frame_of(spec: Spec) -> int | None:
    """Gives the number of a video's first frame in the set's ids, if a video format makes them."""
    return None if spec.sequence else spec.truth.read_options().first_frame


def version_of(path: Path, data: bytes) -> int | None:
    """Gives a file's version, even if it is damaged. Raises DataError for a later release's."""
    if at_top := re.match(rb'\W*"version"\s*:\s*(\d{1,9})', data):
        version = int(at_top[1])
    else:
        try:
            version = msgspec.json.decode(data, type=_Versioned).version
        except _DAMAGE:
            return None
    if version > NEWEST_VERSION:
        raise DataError(
            f"{Place(path)}: the baseline has format version {version}, which is newer than the "
            f"version {NEWEST_VERSION} that this release reads. Upgrade pytest-detgate."
        )
    return version


class StoredBaseline(Struct, frozen=True):
    """A stored baseline after reading, before it is joined to today's set."""

    parsed: ParsedSource
    """The labels are as the model gave them, before any is merged or ignored."""
    settings: Settings
    has_image: Mask
    """It flags each image of today's set that the file has."""
    seen: Mask
    """It flags each image of today's set that the model is known to have seen."""

    def renamed(self, truth_names: Mapping[int, str]) -> ParsedSource | None:
        """Renames each label as today's truth names its id. Gives None if that changes nothing."""
        before = self.settings.truth_names or {number: str(number) for number in truth_names}
        today = {name: truth_names.get(number, name) for number, name in before.items()}
        labels = [today.get(label, label) for label in self.parsed.labels]
        if labels == self.parsed.labels:
            return None
        return replace(self.parsed, labels=labels, names=dict(enumerate(labels)))


def read_stored(
    path: Path, image_ids: Sequence[str], image_sizes: Callable[[], Floats]
) -> StoredBaseline:
    """Reads the file. The other arguments are about the images of today's set."""
    data = _read(path)
    settings, contents = _decoded(path, data)
    position, boxes = positions_in(image_ids, contents.images), contents.boxes
    has_image, seen = np.zeros((2, len(image_ids) + 1), bool)  # The last entry serves -1.
    has_image[position], seen[position] = True, ~contents.unproven
    if contents.size is not None:  # If an image's size was corrected since, its boxes follow.
        image = position[boxes.image]
        growth = np.nan_to_num(image_sizes()[image] / contents.size, nan=1)
        if (growth[image >= 0] != 1).any():
            by_row = boxes.with_columns(image=np.arange(len(boxes)))
            boxes = in_pixels(by_row, growth).with_columns(image=boxes.image)
    parsed = ParsedSource(
        boxes,
        contents.images,
        contents.labels,
        Places([path], np.broadcast_to(np.int32(0), len(boxes)), contents.line),
        # The update accepted them as labels, so `ignore_classes: rest` may drop any of them.
        names=dict(enumerate(contents.labels)),
        normalized=settings.units == "normalized",
        complete=True,
        digest=hashlib.sha256(data).hexdigest(),
    )
    return StoredBaseline(parsed, settings, has_image[:-1], seen[:-1])


def _decoded(path: Path, data: bytes) -> tuple[Settings, Contents]:
    try:
        if version_of(path, data) == 2:
            videos = msgspec.json.decode(data, type=VideoFile)
            return videos, read_videos(path, data, videos)
        images = msgspec.json.decode(data, type=ImageFile)
        return images, ImageReader(path, data, images).contents()
    except _DAMAGE as error:
        raise DataError(_diagnosis(path, data, error)) from None


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes().removeprefix(codecs.BOM_UTF8)
    except FileNotFoundError:
        raise DataError(
            f"{Place(path)}: there is no baseline to compare with. To store one, {REWRITE}, and "
            "commit this file. Or add `baseline` to the spec."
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
            f"{place(mark.start())}: the baseline has merge conflict marks. Keep the file of one "
            f"branch, with `git checkout --ours` or `--theirs`, or {REWRITE}."
        )
    if "truncated" in str(error) or (data[:1] == b"{" and data[-1:] in b"-+.eE"):
        return f"{place(len(data.rstrip()))}: the baseline is cut short (truncated). {RESTORE}"
    byte = re.search(r" \(byte (\d+)\)$", str(error))
    where = place(int(byte[1])) if byte else Place(path)
    return f"{where}: is not a valid baseline: {printable(str(error))}. {RESTORE}"
