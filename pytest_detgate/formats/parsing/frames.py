"""Turns rows that have a video and a frame number into boxes on the frames of a `FrameIds`."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from fractions import Fraction
from itertools import compress

import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.boxes import Floats, Mask
from pytest_detgate.core.errors import DataError, FileError, Place, Problems
from pytest_detgate.core.frames import MAX_FRAMES, FrameIds, LazyList, Video
from pytest_detgate.core.wording import quoted
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.parsing.collector import stated_sizes
from pytest_detgate.formats.parsing.context import ReadContext
from pytest_detgate.formats.parsing.dialect import ExpectedTable
from pytest_detgate.formats.parsing.files import SourceFiles
from pytest_detgate.formats.parsing.rows import read_rows
from pytest_detgate.formats.parsing.values import Locate

FRAME_REMEDY = f"Frames are whole numbers, from 0 to the limit of {MAX_FRAMES:,}."

_RATE = re.compile(r"[0-9]{1,9}(?:(?:\.[0-9]{1,20})?(?:[eE][-+]?0?[0-9])?|/[1-9][0-9]{0,8})")
_END_OF_A_FILE = 4_096
_ROWS_COMPARED = 3


def new_video(context: ReadContext, name: str, path: str = "") -> Video:
    """Gives a video with no frames yet, whose frames have ids such as ``NAME/000001``."""
    return Video(name, f"{name}/", first=context.options.first_frame, path=path)


def chosen(files: SourceFiles, is_wanted: Callable[[str], object]) -> SourceFiles:
    """Gives the files whose ids pass a test, as a benchmark's folder holds other files too."""
    flags = list(map(is_wanted, files.ids))
    return SourceFiles(list(compress(files.paths, flags)), list(compress(files.ids, flags)))


def video_per_file(context: ReadContext) -> list[Video]:
    files = context.files
    return [new_video(context, *file) for file in zip(files.ids, files.paths, strict=True)]


def first_row(context: ReadContext, least: int) -> list[str]:
    """Gives a source's first row with at least ``least`` cells. It shows if the rows are video."""
    for path in context.files.paths:
        with suppress(DataError):  # The reader reports it.
            for _, cells in read_rows(path, context.options.encoding, ExpectedTable(least)):
                if len(cells) >= least:
                    return cells
    return []


def check_last_rows(context: ReadContext) -> None:
    """Refuses a file that breaks off in a row, as when a tracker stops before its video ends.

    Such a row has no line end, and has fewer cells than the equally long rows before it.
    """
    for path in context.files.paths:
        with suppress(OSError), open(path, "rb") as file:  # The reader reports it.
            file.seek(max(file.seek(0, os.SEEK_END) - _END_OF_A_FILE, 0))
            *before, last = file.read().replace(b"\0", b"").split(b"\n")[-1 - _ROWS_COMPARED :]
            separator = next((mark for mark in b";\t," if mark in last), ord(" "))
            counts = {_cells_in(row, separator) for row in before}
            is_even = len(before) == _ROWS_COMPARED and len(counts) == 1
            if is_even and 0 < _cells_in(last, separator) < counts.pop():
                remedy = (
                    "The program that wrote it may have stopped early. Write the whole file again."
                )
                context.problems.add(Place(path), "ends in the middle of its last row", remedy)


def _cells_in(row: bytes, separator: int) -> int:
    return sum(bool(cell.strip()) for cell in row.split(bytes([separator])))


def frame_rate(text: str) -> Fraction | None:
    """Reads a rate such as ``25``, ``29,97`` or ``30000/1001``, or gives None for other text."""
    text = text.strip().replace(",", ".")
    return Fraction(text) or None if _RATE.fullmatch(text) else None


def too_many_frames(place: Place) -> FileError:
    over = f"puts the set over the limit of {MAX_FRAMES:,} video frames"
    return FileError(place, over, "Check the frame numbers.")


def on_frames(context: ReadContext, parsed: ParsedSource, videos: Sequence[Video]) -> ParsedSource:
    """Makes the frames the images, and lengthens each video as far as its last row.

    In ``parsed``, each box's image is its index in ``videos``, and its frame is an attribute.
    """
    options = context.options
    # Where detections may lie is known only when they are joined to the truth.
    first = (options.first_frame or 0) if context.is_truth else 0
    parsed = _with_sound_frames(context, parsed, first)
    video, frame = parsed.boxes.image, parsed.attributes["frame"].astype(np.int64)
    least, most = np.full(len(videos), MAX_FRAMES), np.full(len(videos), -1)
    np.minimum.at(least, video, frame)
    np.maximum.at(most, video, frame)
    videos = list(videos)
    for at, last in parsed.last_empty_frames.items():
        videos[at] = replace(videos[at], frames=range(max(videos[at].frames.stop, last + 1)))

    def lengthened(own: Video, least: int, most: int) -> Video:
        step = options.frame_step
        start = first + (least - first) % step if most >= 0 else first
        frames = range(start, max(own.frames.stop, most + 1, start), step)
        if not own.has_length:  # The last labelled frame lasts a whole step too.
            frames = range(start, start + step * len(frames), step)
        return replace(own, frames=frames, boxed=range(least, most + 1))

    ids = FrameIds(list(map(lengthened, videos, least.tolist(), most.tolist())))
    if len(ids) > MAX_FRAMES:
        longest = max(ids.videos, key=lambda own: len(own.frames))
        raise too_many_frames(Place(longest.path or context.files.paths[0]))
    image = ids.positions(video, frame)
    context.problems.add_each(
        np.flatnonzero(image < 0),
        lambda row: (
            parsed.places.of(row),
            f"the frame is {frame[row]}, but this video's labels start at {least[video[row]]}",
        ),
        f"With `frame_step: {options.frame_step}`, labelled frames must be {options.frame_step} "
        "apart.",
    )
    parsed = replace(parsed, images=ids, boxes=parsed.boxes.with_columns(image=image.clip(0)))
    return finished(context, parsed.keep(image >= 0), ids)


def finished(context: ReadContext, parsed: ParsedSource, ids: FrameIds) -> ParsedSource:
    """Completes a source whose boxes' images are already positions in ``ids``."""
    parsed = replace(parsed, images=ids)
    if context.is_truth:
        return with_videos(parsed, ids.videos)
    own_files = {video.folder: video.path for video in ids.videos if video.path}
    has_own_files = "video" not in context.options.columns
    return replace(parsed, box_files=(), video_files=own_files if has_own_files else None)


def with_videos(truth: ParsedSource, videos: Sequence[Video]) -> ParsedSource:
    """Puts a truth's boxes on these videos, which it sorts by their ids.

    They are the truth's own videos in the same order, perhaps longer, and then any new ones.
    """
    old = truth.images
    assert isinstance(old, FrameIds)
    order = sorted(range(len(videos)), key=lambda at: videos[at].frame_id(0))
    ids = FrameIds([videos[at] for at in order], old.added, old.stills)
    for one, other in zip(ids.videos, ids.videos[1:], strict=False):
        if one.prefix == other.prefix:
            what = f"holds the video {quoted(other.name)}, and so does {Place(one.path)}"
            remedy = "Keep one, or give their common folder as `path`, so that the names differ."
            raise FileError(Place(other.path), what, remedy)
    # The last entry moves the added images.
    moves = np.array(ids.starts)[[*np.argsort(order)[: len(old.videos)], -1]] - old.starts
    image = truth.boxes.image
    image = image + moves[np.searchsorted(old.starts, image, "right") - 1]
    files = truth.places.files
    added_files = truth.box_files[-len(old.added) :] if old.added else []

    def file_of(at: int) -> str:
        if at >= ids.starts[-1]:
            return added_files[at - ids.starts[-1]]
        return ids.video_at(at).path or str(files[0])

    return replace(
        truth,
        images=ids,
        boxes=truth.boxes.with_columns(image=image.astype(np.int32)),
        box_files=LazyList(len(ids), file_of) if any(own.path for own in videos) else (),
        image_sizes=_sizes(ids, truth.image_sizes),
    )


def _sizes(ids: FrameIds, before: Floats | None) -> Floats:
    """Gives each frame its video's size. Added images keep the last rows of ``before``."""
    sizes = stated_sizes([video.size for video in ids.videos])
    if len({video.size for video in ids.videos}) == 1 and not ids.added:
        return np.broadcast_to(sizes[0], (len(ids), 2))
    sizes = np.repeat(sizes, np.diff(ids.starts), axis=0)
    return (
        np.vstack([sizes, before[-len(ids.added) :]]) if ids.added and before is not None else sizes
    )


def _with_sound_frames(context: ReadContext, parsed: ParsedSource, first: int) -> ParsedSource:
    """Leaves out the rows whose frame is no whole number in range, and adds their problems."""
    attributes = {"frame": np.zeros(0), **parsed.attributes}
    frame, parsed = attributes["frame"], replace(parsed, attributes=attributes)
    is_frame = are_frame_numbers(context.problems, frame, parsed.places.of)
    context.problems.add_each(
        np.flatnonzero(is_frame & (frame < first)),
        lambda row: (parsed.places.of(row), f"the frame is {frame[row]:.15g}"),
        f"This source counts frames from {first}. If they count from 0, add `first_frame: 0`.",
    )
    return parsed.keep(is_frame & (frame >= first))


def are_frame_numbers(problems: Problems, numbers: Floats, locate: Locate) -> Mask:
    """Flags the whole numbers within the limit on frames. Any other but NaN becomes a problem."""
    is_frame: Mask = (numbers >= 0) & (numbers <= MAX_FRAMES) & (numbers == np.floor(numbers))
    problems.add_each(
        np.flatnonzero(~is_frame & ~np.isnan(numbers)),
        lambda row: (locate(row), f"the frame is {numbers[row]:.15g}"),
        FRAME_REMEDY,
    )
    return is_frame
