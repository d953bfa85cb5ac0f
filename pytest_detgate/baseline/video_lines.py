"""Version 2 of the stored file, with one packed line for each video."""

from __future__ import annotations

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import count, pairwise
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np

from pytest_detgate.baseline.id_ranges import IdRange, ids_in, ranges_by_video
from pytest_detgate.baseline.packing import Table, from_text, pack, to_text, unpack
from pytest_detgate.baseline.stored import RESTORE, Contents, Settings, Size, first_line, laps
from pytest_detgate.core.boxes import Boxes, Ints, Mask
from pytest_detgate.core.errors import DataError, Place
from pytest_detgate.core.frames import MAX_FRAMES
from pytest_detgate.core.ordering import chunks, order_by
from pytest_detgate.core.wording import printable, quoted
from pytest_detgate.model_run import ModelRun

_ROWS_IN_A_TEXT = 8192


class StoredVideo(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """One video that the model saw, which is one line of the file."""

    video: str
    images: list[IdRange]
    labels: list[str] = []
    sizes: list[Size] = []
    """These widths and heights turned the model's fractions into pixels."""
    unproven: str = ""
    """The runs of images with no proof that the model saw them, as steps to each start and end."""
    boxes: list[str] = []
    """Each text is a packed table. Its images index ``images``, and its tags are a label's index, a
    size's index and a lap.
    """

    @property
    def length(self) -> int:
        return sum(own.count for own in self.images)


class VideoFile(Settings):
    """A whole file of version 2."""

    version: Literal[2]
    checksum: str
    detections: list[StoredVideo]


def video_lines(run: ModelRun, kept: Ints, keeps_order: bool) -> Iterator[bytes]:
    """Gives each video's line, with those detections whose rows are in ``kept``."""
    images, output = run.dataset.images, run.output
    assert images.video is not None
    ranges, order = ranges_by_video(images)
    place = np.empty(len(order), np.int32)  # It gives each image its index in the file.
    place[order] = np.arange(len(order), dtype=np.int32)
    is_unproven = ~(run.has_rows | output.seen)[order]
    video = images.video[output.labelled.image]
    lap = laps(video) if keeps_order else None
    # Only curves depend on the order of an export. Without them, sorting keeps the file stable.
    in_video = () if keeps_order else (place[output.labelled.image[kept]],)
    kept = kept[order_by(video[kept], *in_video)]
    cuts = pairwise(video[kept].searchsorted(np.arange(len(ranges) + 1)))
    stop = 0
    for name, own, (low, high) in zip(images.video_names, ranges, cuts, strict=True):
        line, rows = StoredVideo(name, own), kept[low:high]
        start, stop = stop, stop + line.length
        if is_unproven[start:stop].any():
            ends = np.flatnonzero(np.diff(is_unproven[start:stop], prepend=False, append=False))
            line.unproven = to_text(np.diff(ends, prepend=0))
        if len(rows):
            boxes = output.labelled[rows]
            own_laps = 0 if lap is None else lap[rows]
            _add_boxes(line, run, boxes, place[boxes.image] - start, own_laps)
        yield json.dumps(msgspec.to_builtins(line), ensure_ascii=False).encode()


def _add_boxes(
    line: StoredVideo, run: ModelRun, boxes: Boxes, image: Ints, lap: Ints | int
) -> None:
    """Packs a video's detections. Nothing in its line depends on the labels of other videos."""
    output, tags = run.output, np.zeros((len(boxes), 3), np.int64)
    used, label = np.unique(boxes.class_id, return_inverse=True)
    names = [output.labels[at] for at in used.tolist()]
    line.labels = sorted(set(names))
    tags[:, 0], tags[:, 2] = np.array(list(map(line.labels.index, names)))[label], lap
    if output.normalized and run.dataset.in_pixels:
        pairs = output.images.size[boxes.image] @ [1, 1j]  # Complex numbers sort faster than rows.
        sizes, tags[:, 1] = np.unique(pairs, return_inverse=True)
        line.sizes = [(size.real, size.imag) for size in sizes.tolist()]
    for part in chunks(len(boxes), _ROWS_IN_A_TEXT):
        score = None if boxes.score is None else boxes.score[part]
        line.boxes.append(pack(Table(image[part], boxes.xyxy[part], score, tags[part])))


def with_checksum(data: bytes) -> bytes:
    """Fills in the empty checksum of a file that is about to be written."""
    return data.replace(b'\n  "checksum": ""', b'\n  "checksum": "%b"' % _checksum(data).encode())


def _checksum(data: bytes) -> str:
    """Hashes what the file says, so that line ends and JSON formatters make no difference."""
    content = json.loads(data, parse_int=float) | {"checksum": ""}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def read_videos(path: Path, data: bytes, document: VideoFile) -> Contents:
    """Unpacks every video. The memory for the detections is in proportion to the file's size."""
    if _checksum(data) != document.checksum:
        raise DataError(
            f"{Place(path)}: the baseline does not fit its checksum. It was edited, merged or "
            f"damaged after it was written. {RESTORE}"
        )
    videos = document.detections
    if sum(video.length for video in videos) > MAX_FRAMES:
        over = f"the baseline is over the limit of {MAX_FRAMES:,} video frames"
        raise DataError(f"{Place(path)}: {over}. {RESTORE}")
    reader, first = _VideoReader(), first_line(data, b'\n  "detections": [', len(videos))
    for at, video in enumerate(videos):
        try:
            reader.add(video, at)
        except ValueError as error:
            what = f"the video {quoted(video.video)} is damaged: {printable(str(error))}"
            raise DataError(f"{Place(path, first and first + at)}: {what}. {RESTORE}") from None
    return reader.contents(first)


class _VideoReader:
    """Gathers the videos' detections in one table. It raises ValueError for a damaged video."""

    def __init__(self) -> None:
        self.ranges: list[IdRange] = []
        self.length = 0
        self.labels: dict[str, int] = defaultdict(count().__next__)
        self.sizes: list[Size] = []
        self.unproven: list[Mask] = [np.zeros(0, bool)]
        self.parts: list[Boxes] = []
        self.tags: list[Ints] = []
        """Each row has a box's index in ``sizes``, its lap and its video."""

    def add(self, video: StoredVideo, number: int) -> None:
        length = video.length
        ends = from_text(video.unproven).cumsum() if video.unproven else np.zeros(0, int)
        stretches = np.diff(_checked(ends, length + 1), prepend=0, append=length)
        self.unproven.append(np.repeat(np.arange(len(stretches)) % 2 == 1, stretches))
        codes = np.array([self.labels[label] for label in video.labels], np.int32)
        sizes = video.sizes or [(np.nan, np.nan)]
        for image, xyxy, score, tags in map(unpack, video.boxes):
            if self.parts and (score is None) != (self.parts[0].score is None):
                raise ValueError("only some detections have a score")
            image = (_checked(image, length) + self.length).astype(np.int32)
            self.parts.append(Boxes(xyxy, image, codes[_checked(tags[:, 0], len(codes))], score))
            size = _checked(tags[:, 1], len(sizes)) + len(self.sizes)
            self.tags.append(np.stack([size, tags[:, 2], np.full(len(size), number)], 1))
        self.ranges += video.images
        self.sizes += sizes
        self.length += length

    def contents(self, first_line: int | None) -> Contents:
        parts = self.parts or [Boxes([], score=[])]
        size, lap, video = np.concatenate(self.tags or [np.zeros((0, 3), int)]).T
        order = np.argsort(lap, kind="stable") if lap.any() else slice(None)
        columns = [
            np.concatenate([getattr(part, name) for part in parts])[order]
            for name in ("xyxy", "image", "class_id", "score")
            if getattr(parts[0], name) is not None
        ]
        sizes = np.array(self.sizes)
        return Contents(
            ids_in(self.ranges),
            Boxes(np.ascontiguousarray(columns[0]), *columns[1:]),
            list(self.labels),
            None if first_line is None else video[order] + first_line,
            np.concatenate(self.unproven),
            None if np.isnan(sizes).all() else sizes[size[order]],
        )


def _checked(indexes: Ints, length: int) -> Ints:
    if ((indexes < 0) | (indexes >= length)).any():
        raise ValueError("it refers to an image, a label or a size that it lacks")
    return indexes
