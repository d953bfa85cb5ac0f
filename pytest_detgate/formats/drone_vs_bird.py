"""Reads the Drone-vs-Bird challenge's files. A file is a video, and a row is one frame's boxes."""

from __future__ import annotations

import string
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.boxes import Floats, Ints
from pytest_detgate.core.errors import FileError, Place
from pytest_detgate.core.frames import MAX_FRAMES, FrameIds, Video
from pytest_detgate.core.progress import Progress
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.parsing.collector import BoxBatch, BoxCollector, Categorical
from pytest_detgate.formats.parsing.context import ReadContext
from pytest_detgate.formats.parsing.decimals import read_column, refuse_thousands
from pytest_detgate.formats.parsing.dialect import ExpectedTable
from pytest_detgate.formats.parsing.files import SourceFiles
from pytest_detgate.formats.parsing.frames import (
    are_frame_numbers,
    finished,
    on_frames,
    too_many_frames,
    video_per_file,
)
from pytest_detgate.formats.parsing.rows import RowBatch, row_batches
from pytest_detgate.formats.parsing.values import is_whole

if TYPE_CHECKING:
    from pytest_detgate.formats.recognition import FileSample
_BEFORE_BOXES = 2
_IN_A_BOX = 5
_MOST_DIGITS = 7
_MOST_PLAIN_BYTES = 20_000_000  # A larger file is read in parts, to bound the memory.
_PLAIN_BYTES = (string.ascii_letters + string.digits + "._- \n").encode()


class _EmptyRows(NamedTuple):
    """The rows of frames with no boxes, which the quick reader does not split into cells."""

    frame: Ints
    line: Ints

    def beside(self, frame: Ints, line: Ints) -> tuple[Ints, Ints]:
        """Gives the frames and the lines of these rows and some others, in the file's order."""
        at = self.line.searchsorted(line)
        return np.insert(self.frame, at, frame), np.insert(self.line, at, line)


def read(context: ReadContext) -> ParsedSource:
    collector, videos = BoxCollector(context), video_per_file(context)
    for contents in context.file_batches():
        for file, data in contents.items():
            for rows, empty in _read_plain_text(context, file, data) or _read_text(context, file):
                rows, frame = _sound_rows(context, rows)
                collector.add(_boxes(context, rows, frame))
                if context.is_truth and not context.problems:
                    with context.problems.noted():
                        videos[file] = _with_rows(videos[file], *empty.beside(frame, rows.line))
        context.progress.update(len(contents))
    parsed = collector.parsed((), collector.spelt("label", str) or ["drone"])
    if not context.is_truth or context.problems:
        return on_frames(context, parsed, videos)
    if len(ids := FrameIds(videos)) > MAX_FRAMES:
        raise too_many_frames(Place(context.files.paths[-1]))
    frame = parsed.attributes.get("frame", np.zeros(0)).astype(np.int64)
    boxes = parsed.boxes.with_columns(image=ids.positions(parsed.boxes.image, frame))
    return finished(context, replace(parsed, boxes=boxes), ids)


def recognise(sample: FileSample) -> bool:
    """Says whether most rows are a frame, a count, and that many boxes with a class after each."""
    return sample.mostly(_is_row_of_a_frame)


def _is_row_of_a_frame(row: Floats) -> bool:
    if len(row) < _BEFORE_BOXES or len(row) != _BEFORE_BOXES + _IN_A_BOX * row[1]:
        return False
    is_text = np.isnan(row[_BEFORE_BOXES:]).reshape(-1, _IN_A_BOX)
    return bool(is_whole(row[0], 0) and is_text[:, -1].all() and not is_text[:, :-1].any())


def _read_plain_text(
    context: ReadContext, file: int, data: bytes
) -> list[tuple[RowBatch, _EmptyRows]] | None:
    """Reads words and numbers between single spaces, or gives None for any other text.

    Most rows of long footage are a frame and a 0, and this reads those without splitting them.
    """
    data = (data.rstrip() + b"\n").replace(b"\r\n", b"\n").replace(b" \n", b"\n")
    text = np.frombuffer(data, np.uint8)
    is_gap = text <= ord(" ")
    is_plain = len(data) <= _MOST_PLAIN_BYTES and not data.translate(None, _PLAIN_BYTES)
    if not is_plain or is_gap[0] or (is_gap[1:] & is_gap[:-1]).any():
        return None
    gaps = np.flatnonzero(is_gap)
    last_gap = np.flatnonzero(text[gaps] == ord("\n"))
    width, end = np.diff(last_gap, prepend=-1), gaps[last_gap]
    length = np.diff(end, prepend=-1)
    digits = length - len(" 0\n")
    is_empty = (width == _BEFORE_BOXES) & (digits <= _MOST_DIGITS)
    is_empty &= (text[end - 1] == ord("0")) & (text[end - 2] == ord(" "))
    frame = np.zeros(len(end), np.int64)
    for nth in range(digits[is_empty].max(initial=0)):
        digit = (text.take(end - len(" 0\n") - nth, mode="clip") - ord("0")) * (nth < digits)
        is_empty &= digit <= 9
        frame += digit.astype(np.int64) * 10**nth
    cells = text[np.repeat(~is_empty, length)].tobytes().decode().split()
    line, width = np.arange(1, len(end) + 1), width[~is_empty]
    first, files = width.cumsum() - width, np.full(len(width), file)
    rows = RowBatch(
        context.files.paths, " ", [*cells, ""], first, width, files, line[~is_empty], {}
    )
    return [(rows, _EmptyRows(frame[is_empty], line[is_empty]))]


def _read_text(context: ReadContext, file: int) -> Iterator[tuple[RowBatch, _EmptyRows]]:
    """Reads one file in any dialect. Every row is split."""
    paths, none = context.files.paths, np.zeros(0, np.int64)
    alone = replace(context, files=SourceFiles([paths[file]], [""]), progress=Progress())
    for rows in row_batches(alone, ExpectedTable(_BEFORE_BOXES)):
        decimals = {file: rows.decimals[0]} if rows.decimals else {}
        rows = replace(rows, paths=paths, file=rows.file + file, decimals=decimals)
        yield rows, _EmptyRows(none, none)


def _sound_rows(context: ReadContext, rows: RowBatch) -> tuple[RowBatch, Ints]:
    """Gives the rows that have a frame and as many boxes as they state, and their frames."""
    frame = read_column(context, rows, rows.column(0), "the frame")
    count = read_column(context, rows, rows.column(1), "the number of boxes")
    is_frame = are_frame_numbers(context.problems, frame, rows.place)
    fits = (rows.width == _BEFORE_BOXES + _IN_A_BOX * count) & (count % 1 == 0)
    context.problems.add_each(
        np.flatnonzero(~fits & ~np.isnan(count)),
        lambda row: (rows.place(row), f"has {rows.width[row]} cells for {count[row]:g} boxes"),
        "A row is the frame, the number of boxes, and then `x y w h class` for each box.",
    )
    return rows[is_frame & fits], frame[is_frame & fits].astype(np.int64)


def _boxes(context: ReadContext, rows: RowBatch, frame: Ints) -> BoxBatch:
    """Gives the boxes in some rows, where each row may have several."""
    count = (rows.width - _BEFORE_BOXES) // _IN_A_BOX
    row = np.repeat(np.arange(len(rows)), count)
    nth = np.arange(len(row)) - (count.cumsum() - count)[row]
    first = rows.first[row] + _BEFORE_BOXES + _IN_A_BOX * nth
    width, file, line = np.full(len(row), _IN_A_BOX), rows.file[row], rows.line[row]
    boxes = replace(rows, first=first, width=width, file=file, line=line)
    cells = {name: boxes.column(at) for at, name in enumerate("xywh")}
    numbers = {name: read_column(context, boxes, cells[name], name) for name in cells}
    if boxes.decimals:
        refuse_thousands(context, boxes, cells, numbers)
    x, y, w, h = numbers.values()
    return BoxBatch(
        np.stack((x, y, x + w, y + h), axis=1),
        {"frame": frame[row].astype(float)},
        image=file,
        label=Categorical.of(boxes.column(_IN_A_BOX - 1)),
        file=file,
        line=line,
    )


def _with_rows(video: Video, frame: Ints, line: Ints) -> Video:
    """Adds the frames of further rows to a video. They must go up in equal steps."""
    start, second = [*video.frames[:2], *map(int, frame[:2]), int(frame[0]) + 1][:2]
    step = max(second - start, 1)
    frames = range(start, start + step * (len(video.frames) + len(frame)), step)
    expected = frames[len(video.frames)] + step * np.arange(len(frame))
    if len(odd := np.flatnonzero(frame != expected)):
        raise FileError(
            Place(video.path, int(line[odd[0]])),
            f"the frame is {frame[odd[0]]}, but {expected[odd[0]]} should come next",
            "Write one row for each frame, in order. If frame 12 has no objects, its row is `12 "
            "0`.",
        )
    if start < (video.first or 0):
        remedy = f"This source counts frames from {video.first}. Check `first_frame`."
        raise FileError(Place(video.path, int(line[0])), f"the frame is {start}", remedy)
    return replace(video, frames=frames, has_length=True)
