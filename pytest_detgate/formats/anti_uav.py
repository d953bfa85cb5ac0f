"""Reads Anti-UAV's labels and results. A file is a video, with one box or none for each frame."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from pytest_detgate.core.boxes import Floats, Ints
from pytest_detgate.core.errors import FileError, Place
from pytest_detgate.core.frames import MAX_FRAMES
from pytest_detgate.core.progress import Progress
from pytest_detgate.core.wording import counted
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.parsing.collector import BoxBatch, BoxCollector, Categorical
from pytest_detgate.formats.parsing.columns import ColumnLayout
from pytest_detgate.formats.parsing.context import ReadContext
from pytest_detgate.formats.parsing.files import SourceFiles
from pytest_detgate.formats.parsing.frames import chosen, new_video, on_frames, too_many_frames
from pytest_detgate.formats.parsing.json import json_errors
from pytest_detgate.formats.parsing.values import parse_numbers
from pytest_detgate.formats.table import follow_each_other, read_table

if TYPE_CHECKING:
    from pytest_detgate.formats.recognition import FileSample
_NAMED_BY_FOLDER = re.compile(r"(?:^|/)(?:IR_label|RGB_label|infrared|visible)$")
_KEYS = "Anti-UAV labels have the lists `exist` and `gt_rect`. Its results have `res`."
_ONE_EACH = "Each frame needs one entry: [x, y, w, h], or [] if the target is absent."


class _Document(Struct):
    exist: list[bool | float] | None = None
    gt_rect: list[tuple[float, ...]] | None = None
    res: list[tuple[float, ...]] | None = None


class _Rows(NamedTuple):
    """The boxes of one file, and its length in frames. An empty frame may have no row here."""

    length: int
    nth: Ints
    """Each row is for this frame, counted from 0."""
    xyxy: Floats
    line: Ints | int = 1
    unseen: int = 0
    """This many frames have a box, though the file says that the target is absent."""


def read(context: ReadContext) -> ParsedSource:
    context = replace(context, files=chosen(context.files, _holds_boxes))
    collector, first = BoxCollector(context), context.options.first_frame or 0
    videos = [
        new_video(context, _video_name(path, name), path)
        for path, name in zip(context.files.paths, context.files.ids, strict=True)
    ]
    flat = unseen = frames = 0
    for contents in context.file_batches():
        for file, data in contents.items():
            with context.problems.noted():
                rows = _read_file(context, file, data)
                frames += rows.length
                its_frames = range(first, first + rows.length)
                videos[file] = replace(videos[file], frames=its_frames, has_length=rows.length > 0)
                has_area = (rows.xyxy[:, 2:] != rows.xyxy[:, :2]).all(axis=1)
                flat += int(np.count_nonzero(~has_area & rows.xyxy.any(axis=1)))
                unseen += rows.unseen
                frame = {"frame": (rows.nth[has_area] + first).astype(float)}
                line = np.broadcast_to(rows.line, len(has_area))[has_area]
                collector.add(
                    BoxBatch(rows.xyxy[has_area], frame, image=file, file=file, line=line)
                )
            if frames > MAX_FRAMES:
                raise too_many_frames(Place(context.files.paths[file]))
        context.progress.update(len(contents))
    label = context.options.class_name or "UAV"
    dropped = {"with no area": flat, "marked as absent": unseen}
    parsed = collector.parsed(
        (), [label], names={0: label}, dropped={why: n for why, n in dropped.items() if n}
    )
    return on_frames(context, replace(parsed, track=np.zeros(len(parsed.boxes), np.int64)), videos)


def recognise(sample: FileSample) -> bool:
    """Says whether the files are Anti-UAV's JSON, or rows of one box that moves a little."""
    if sample.starts_with(r'\s*\{\s*"(exist|gt_rect|res)"\s*:\s*\['):
        return True
    if not sample.mostly(lambda row: len(row) == 4 and not np.isnan(row).any()):
        return False
    rows = [row for row in sample.rows if len(row.numbers) == 4]
    files = Categorical.of([row.place.path for row in rows]).position
    return follow_each_other(_corners(np.array([row.numbers for row in rows])), files)


def _holds_boxes(name: str) -> bool:
    """Says whether a file has boxes. Those in a folder `att` have only attributes of videos."""
    return "att" not in name.split("/")[:-1]


def _video_name(path: str, name: str) -> str:
    return _NAMED_BY_FOLDER.sub("", name).removesuffix("_IR") or Path(path).absolute().parent.name


def _corners(boxes: Floats) -> Floats:
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])


def _read_file(context: ReadContext, file: int, data: bytes) -> _Rows:
    """Reads a file as JSON or as rows. Its content decides, as a .txt file often holds JSON."""
    path = context.files.paths[file]
    if re.match(rb"\s*[{\[]", data) or path.lower().endswith(".json"):
        return _read_json(path, data, context.is_truth)
    if rows := _read_plain_text(data):
        return rows
    alone = replace(context, files=SourceFiles([path], [""]), progress=Progress())
    parsed = read_table(alone, ColumnLayout(("x", "y", "w", "h"), file_labels=[""]))
    length, line = len(parsed.boxes), parsed.places.line
    return _Rows(length, np.arange(length), parsed.boxes.xyxy, 1 if line is None else line)


def _read_plain_text(data: bytes) -> _Rows | None:
    """Reads rows of four numbers between commas, or gives None for any other text.

    In a long video most rows are zeros. For speed, this skips them without splitting them.
    """
    data = data.replace(b"\r\n", b"\n").rstrip(b"\n") + b"\n"
    marks = data.translate(None, b"0123456789.-")
    if marks != b",,,\n" * (len(marks) // 4):
        return None
    text = np.frombuffer(data, np.uint8)
    is_mark = text <= ord(",")
    if is_mark[0] or (is_mark[1:] & is_mark[:-1]).any():  # A cell is empty.
        return None
    ends = np.flatnonzero(text == ord("\n")) + 1
    lengths = np.diff(ends, prepend=0)
    has_digit = np.zeros(len(ends), bool)
    has_digit[ends.searchsorted(np.flatnonzero(text > ord("0")), "right")] = True
    cells = text[np.repeat(has_digit, lengths)].tobytes().decode().replace(",", " ").split()
    if np.isnan(numbers := parse_numbers(cells)).any():
        return None
    nth = np.flatnonzero(has_digit)
    return _Rows(len(ends), nth, _corners(numbers.reshape(-1, 4)), nth + 1)


def _read_json(path: str, data: bytes, is_truth: bool) -> _Rows:
    with json_errors(path, lambda: data, _KEYS):
        document = msgspec.json.decode(data, type=_Document)
    key = "gt_rect" if is_truth or document.res is None else "res"
    if (boxes := getattr(document, key)) is None:
        raise FileError(Place(path), f"has no `{'gt_rect' if is_truth else 'res'}`", _KEYS)
    numbers = np.fromiter(map(len, boxes), np.int32, len(boxes))
    if len(odd := np.flatnonzero((numbers > 1) & (numbers != 4))):
        what = f"entry {odd[0] + 1:,} of `{key}` has {numbers[odd[0]]} numbers"
        raise FileError(Place(path), what, _ONE_EACH)
    exists = np.ones(len(boxes)) if document.exist is None else np.array(document.exist, float)
    if len(exists) != len(boxes):
        what = f"`exist` has {counted(len(exists), 'frame')}, but `{key}` has {len(boxes):,}"
        raise FileError(Place(path), what, _ONE_EACH)
    if len(odd := np.flatnonzero((exists != 0) & (exists != 1))):
        what = f"entry {odd[0] + 1:,} of `exist` is {exists[odd[0]]:g}"
        raise FileError(Place(path), what, "It must be 0 or 1.")
    has_box = np.fromiter(map(any, boxes), bool, len(boxes)) & (numbers == 4)
    nth = np.flatnonzero(has_box & (exists == 1))
    xyxy = _corners(np.array([boxes[at] for at in nth.tolist()]).reshape(-1, 4))
    return _Rows(len(boxes), nth, xyxy, unseen=int(np.count_nonzero(has_box)) - len(nth))
