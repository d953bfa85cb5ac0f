"""Reads a ``metadata`` CSV that has one row per video, with its rate, length and other fields."""

from __future__ import annotations

import re
from collections.abc import Sequence
from fractions import Fraction
from itertools import islice
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.errors import DataError, Place
from pytest_detgate.core.frames import MAX_FRAMES, FrameIds, Video
from pytest_detgate.core.image_ids import AMBIGUOUS, find_videos, video_name
from pytest_detgate.core.wording import counted, first_few, quoted
from pytest_detgate.dataset.headed_table import HeadedTable, Row
from pytest_detgate.dataset.images import check_absent_has_a_set
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.parsing.dialect import MOST_TITLE_ROWS, ExpectedTable, plain_header
from pytest_detgate.formats.parsing.frames import frame_rate, too_many_frames, with_videos
from pytest_detgate.formats.parsing.rows import read_rows
from pytest_detgate.formats.parsing.text import sharing_encoding
from pytest_detgate.spec.sources import TruthSource

_COUNT = re.compile(r"([1-9][0-9]{0,17})(?:[.,]0{1,2})?")


class VideoTable(HeadedTable):
    """The rows of a ``metadata`` CSV whose header has ``video`` and no ``image``."""

    def __init__(self, path: Path, header: Row, rows: Sequence[Row]) -> None:
        super().__init__(path, header, rows)
        self.names = [video_name(cell) for cell in self.cells("video") or ()]

    @classmethod
    def read(cls, path: Path, encoding: str | None) -> VideoTable | None:
        """Gives the table, or None if the rows of the file are images."""
        expected = ExpectedTable(2, headers=("video", "image", "fps", "frames"), has_boxes=False)
        with sharing_encoding(encoding):
            rows = read_rows(path, encoding, expected)
            for line, cells in islice(rows, MOST_TITLE_ROWS):
                titles = list(map(plain_header, cells))
                if len(titles) > 1 and "image" in titles:
                    return None
                if len(titles) > 1 and "video" in titles:
                    table = cls(path, (line, cells), list(rows))
                    # Beside a first column of images with any header, `video` is only a field.
                    has_repeats = len(set(table.names)) < len(table.names)
                    return None if has_repeats and titles[0] != "video" else table
        return None

    def rows_of(self, videos: Sequence[str], needed: bool = True) -> list[int]:
        """Gives the row of each video. One without a row is an error if ``needed``, and else -1."""
        rows = [-1] * len(videos)
        for row, video in enumerate(find_videos(videos, self.names).tolist()):
            place, name = self.place(row), quoted(self.names[row])
            if video == AMBIGUOUS:
                raise DataError(f"{place}: {name} matches several videos. Give its folder too.")
            if video < 0:
                continue
            if rows[video] >= 0 and self.rows[rows[video]][1] != self.rows[row][1]:
                raise DataError(
                    f"{place}: the video {name} has a row on line {self.rows[rows[video]][0]} "
                    "too. Keep one. If each row is a frame, put its id in a column called `image`."
                )
            self.check_width(row)
            rows[video] = row
        if needed and (missing := [videos[at] for at, row in enumerate(rows) if row < 0]):
            raise DataError(
                f"{Place(self.path)}: has no row for {counted(len(missing), 'video')} of the set: "
                f"{first_few(missing)}. It has rows for {first_few(self.names)}. Give each video "
                "a row."
            )
        return rows

    def rates(self, videos: Sequence[str]) -> list[Fraction | None]:
        """Gives each video its ``fps``, or None where that is blank or there is no such column."""
        if (cells := self.cells("fps")) is None:
            return [None] * len(videos)
        rows = self.rows_of(videos)
        for row in rows:
            if cells[row] and not frame_rate(cells[row]):
                raise DataError(
                    f"{self.place(row)}: fps is {quoted(cells[row])}. It must be frames per "
                    "second, such as 25 or 30000/1001."
                )
        return [frame_rate(cells[row]) for row in rows]


def with_stated_videos(source: TruthSource, metadata: Path, truth: ParsedSource) -> ParsedSource:
    """Gives each video the length that ``metadata`` states.

    With ``absent: background``, it also adds the videos that have a row there and no labels.
    """
    adds_videos = source.absent == "background" and not source.names_its_images
    ids = truth.images
    if adds_videos and not (ids or isinstance(ids, FrameIds)):
        ids = FrameIds([])
    table = VideoTable.read(metadata, source.encoding) if isinstance(ids, FrameIds) else None
    cells = table.cells("frames") if table else None
    if not isinstance(ids, FrameIds) or table is None or cells is None:
        check_absent_has_a_set(source)
        return truth
    videos = list(ids.videos)
    names = [video.name for video in videos]
    rows = table.rows_of(names, needed=not source.names_its_images)
    unlabelled = np.flatnonzero(find_videos(names, table.names) < 0).tolist()
    if source.absent == "error" and unlabelled and not source.names_its_images:
        raise DataError(
            f"{table.place(unlabelled[0])}: the video {quoted(table.names[unlabelled[0]])} has no "
            "labels in `truth`. If it has no objects, add `absent: background`."
        )
    if adds_videos:
        first = source.read_options().first_frame
        new = list(dict.fromkeys(table.names[row] for row in unlabelled))
        frames = range(first or 0, first or 0, source.frame_step)
        videos += [Video(name, f"{name}/", frames, first) for name in new]
        rows += table.rows_of(new)
    total = 0
    for at, row in enumerate(rows):
        if row >= 0 and (cells[row] or at >= len(names)):
            videos[at] = _with_length(videos[at], cells[row], table.place(row))
        if (total := total + len(videos[at].frames)) > MAX_FRAMES:
            raise too_many_frames(table.place(row))
    return with_videos(replace(truth, images=ids), videos)


def _with_length(video: Video, cell: str, place: Place) -> Video:
    if not video.name:
        raise DataError(f"{place}: this row has no video name. Add it, or remove the row.")
    if not (count := _COUNT.fullmatch(cell)):
        raise DataError(
            f"{place}: frames is {quoted(cell)}. It must be the number of frames in the video, "
            "with no thousands mark."
        )
    own, first = video.frames, video.first or 0
    stop = first + int(count[1])
    if stop > first + MAX_FRAMES:
        raise too_many_frames(place)
    if video.has_length and not own:
        raise DataError(
            f"{place}: the labels of the video {quoted(video.name)} have no <size>, so they are "
            "read as single frames. Export them with their <meta>, or leave `frames` empty."
        )
    is_whole = video.has_length and (own.start, own.step) == (first, 1)
    if (own and stop <= own[-1]) or (is_whole and stop != own.stop):
        raise DataError(
            f"{place}: the video {quoted(video.name)} has {counted(stop - first, 'frame')} here, "
            f"but its labels run from frame {first} to {own[-1]}. Correct `frames`."
        )
    if video.has_length:
        return video
    return replace(video, frames=range(own.start, stop, own.step), has_length=True)
