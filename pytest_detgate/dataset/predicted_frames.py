"""Finds the frame of the truth's videos that each prediction is for."""

from __future__ import annotations

import os
import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.boxes import Ints, Mask
from pytest_detgate.core.errors import DataError, Place, Problems
from pytest_detgate.core.frames import (
    BETWEEN,
    BETWEEN_REASON,
    NO_FRAME,
    FrameIds,
    Video,
    split_number,
)
from pytest_detgate.core.image_ids import (
    AMBIGUOUS,
    REFUSED,
    UNKNOWN,
    find_videos,
    image_id,
    same_image,
)
from pytest_detgate.core.wording import counted, first_few, quoted
from pytest_detgate.dataset.lookalikes import rename_advice
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.parsing.collector import Categorical
from pytest_detgate.spec.sources import Source

_BEFORE_CVAT_NUMBER = re.compile(r"(?:^|[/_])frame_$")
_OUT_OF_RANGE = (
    "If this source starts at another frame number, add it, such as `first_frame: 0`. If the "
    "video is longer than its labels, give its `frames` in `metadata`."
)


def on_the_truths_frames(
    truth: Source, ours: FrameIds, source: Source, parsed: ParsedSource, problems: Problems
) -> tuple[ParsedSource, Ints]:
    """Joins results whose images are frames, by each video's name and each frame's number.

    It gives the results with ``ours`` as their images, and the index of each of their videos.
    """
    theirs = parsed.images
    assert isinstance(theirs, FrameIds)
    own, frame = theirs.locate(parsed.boxes.image)
    paired = paired_videos(ours, [video.folder for video in theirs.videos])
    if _is_lone_pair(truth, ours, source, theirs):
        paired[:] = 0
    if (is_lost := paired[own] < 0).any():
        row = int(is_lost.argmax())
        lost, known = theirs.videos[own[row]], first_few([video.name for video in ours.videos])
        fault = "matches several videos in" if paired[own[row]] == AMBIGUOUS else "is not in"
        raise DataError(
            f"{Place(lost.path) if lost.path else parsed.places.of(row)}: the video "
            f"{quoted(lost.name)} {fault} `truth`, which has {known}. "
            f"{_remedy_for_names(truth, ours, source, theirs, paired)}"
        )
    check_one_name_each(ours, parsed, paired)
    shift, wrong_lengths = np.zeros(len(paired), np.int64), Problems()
    for at in np.flatnonzero(paired >= 0).tolist():
        video, other = ours.videos[paired[at]], theirs.videos[at]
        shift[at] = _shift(video, other)
        if source.file_format.has_a_row_per_frame and other.has_length:
            _check_length(video, other, wrong_lengths)
    wrong_lengths.raise_any()
    if source.format == truth.format:
        parsed = _as_the_truth_is_written(source, parsed, ours, theirs, paired)
    image = _positions(ours, paired[own], frame, shift[own], parsed.places.of, problems)
    parsed = replace(parsed, images=ours, boxes=parsed.boxes.with_columns(image=image.clip(0)))
    parsed = parsed.drop(image == BETWEEN, BETWEEN_REASON)
    return parsed.keep(image[image != BETWEEN] >= 0), paired[paired >= 0]


def check_one_name_each(ours: FrameIds, parsed: ParsedSource, paired: Ints) -> None:
    """Refuses a table in which two videos, such as `ir/a` and `rgb/a`, find one of the truth's."""
    theirs, first = parsed.images, dict[int, str]()
    assert isinstance(theirs, FrameIds)
    for video, at in zip(theirs.videos, paired.tolist(), strict=True):
        # Files with the same video may be shards. They are compared frame by frame.
        if at >= 0 and not video.path:
            other = first.setdefault(at, video.name)
            if not same_image(other, video.name):
                raise DataError(
                    f"{Place(parsed.places.files[0])}: {quoted(other)} and {quoted(video.name)} "
                    f"are both the video {quoted(ours.videos[at].name)}. Keep the rows of one. If "
                    "they are parts of one video, give them the same name."
                )
            first[at] = max(other, video.name, key=len)


def _as_the_truth_is_written(
    source: Source, parsed: ParsedSource, ours: FrameIds, theirs: FrameIds, paired: Ints
) -> ParsedSource:
    """Makes MOT results count pixels from 0 and take the only class, if the truth is CVAT's."""
    from_zero = [
        at >= 0 and ours.videos[at].first_pixel == 0 and video.first_pixel is None
        for video, at in zip(theirs.videos, paired.tolist(), strict=True)
    ]
    if any(from_zero):
        shift = np.array(from_zero)[theirs.locate(parsed.boxes.image)[0], None]
        parsed = replace(parsed, boxes=parsed.boxes.with_columns(xyxy=parsed.boxes.xyxy + shift))
    only, is_named = only_class(ours), source.names or source.class_name or parsed.names
    return replace(parsed, labels=[only]) if only and not is_named else parsed


def only_class(truth: FrameIds) -> str | None:
    """Gives the class if every video's labels.txt names the same single class, or else None."""
    names = {video.only_class for video in truth.videos}
    return names.pop() if len(names) == 1 else None


def frames_by_name(
    ours: FrameIds,
    names: Sequence[str],
    found: Ints,
    first_frame: int | None,
    has_boxes: Mask,
    locate: Callable[[int], Place],
    problems: Problems,
) -> Ints:
    """Reads each name that ``found`` has no image for as a video and a frame number.

    The numbers are the truth's own, but in ``clip_12`` they count from 1, as Ultralytics writes
    them. A ``first_frame`` overrules both. It gives a position, BETWEEN, REFUSED or what was found.
    """
    if first_frame is None and (found >= 0).all():
        return found
    if first_frame is not None:
        found = np.where(found == AMBIGUOUS, AMBIGUOUS, UNKNOWN).astype(np.int32)
    video, number, shift, _ = _split_names(ours, names, first_frame)
    rows = np.flatnonzero((found < 0) & (video >= 0))
    found[rows] = ours.positions(video[rows], number[rows] + shift[rows])
    found[rows[found[rows] == NO_FRAME]] = REFUSED
    # An empty file predicts nothing, wherever it lies.
    wrong = rows[(found[rows] == REFUSED) & has_boxes[rows]]
    tell = (video[wrong], number[wrong], shift[wrong])
    _positions(ours, *tell, lambda nth: locate(int(wrong[nth])), problems)
    return found


def positions_by_name(
    ours: FrameIds, names: Sequence[str], first_frame: int | None
) -> tuple[Ints, Mask]:
    """Gives each name a position, BETWEEN, REFUSED or UNKNOWN, and flags those like ``clip_12``."""
    video, number, shift, is_clip = _split_names(ours, names, first_frame)
    position = ours.positions(video.clip(0), number + shift)
    position[position == NO_FRAME] = REFUSED
    return np.where(video < 0, UNKNOWN, position), is_clip & (video >= 0)


def _split_names(
    ours: FrameIds, names: Sequence[str], first_frame: int | None
) -> tuple[Ints, Ints, Ints, Mask]:
    """Splits names such as ``clip_12``, and gives four arrays with one entry per name.

    They are the video or a negative number, the name's frame number, the number to add to get the
    truth's frame number, and whether the name is written as Ultralytics saves a video.
    """
    split = [split_number(image_id(name)) for name in names]
    number = np.array([int(digits or -1) for _, digits in split], np.int64)
    is_padded = any(len(digits) > 1 and digits[0] == "0" for _, digits in split)
    heads, head = Categorical.of([before for before, _ in split])
    stems = [_BEFORE_CVAT_NUMBER.sub("/", text) for text in heads]
    is_clip = np.array([stem.endswith("_") and not is_padded for stem in stems], bool)
    paired = paired_videos(ours, [stem.removesuffix("_").removesuffix("/") for stem in stems])
    if len(heads) == len(ours.videos) == 1 and ours.videos[0].is_unnamed:
        is_spelt_alike = heads[0].rpartition("/")[2] == ours.videos[0].prefix
        paired[0] = 0 if is_clip[0] or is_spelt_alike or first_frame is not None else paired[0]
    video = np.where(number < 0, UNKNOWN, paired[head])
    first = np.array([own.first or 0 for own in ours.videos] or [0], np.int64)[video.clip(0)]
    if first_frame is not None:
        return video, number, first - first_frame, is_clip[head]
    # CVAT's MOT export numbers from 1 the frames that its other exports call `frame_000000` on.
    from_zero = np.array([stem != text for stem, text in zip(stems, heads, strict=True)], bool)
    from_zero &= all(own.is_from_cvat for own in ours.videos)
    return video, number, (first - 1) * is_clip[head] + first * from_zero[head], is_clip[head]


def last_frames(ours: FrameIds, theirs: FrameIds) -> Ints:
    """Gives, for each video of some results, the position in ``ours`` of its last stated frame.

    That is the nearest labelled frame at or before it. A video with no such frame is left out.
    """
    found = []
    paired = paired_videos(ours, [video.folder for video in theirs.videos]).tolist()
    for at, other in zip(paired, theirs.videos, strict=True):
        if at >= 0 and other.frames:
            own = ours.videos[at]
            if reached := bisect_right(own.frames, other.frames[-1] + _shift(own, other)):
                found.append(ours.starts[at] + reached - 1)
    return np.array(found, np.int64)


def _shift(video: Video, results: Video) -> int:
    """Gives the number to add to a frame of the results, to get the truth's frame number."""
    return 0 if results.first is None else (video.first or 0) - results.first


def paired_videos(ours: FrameIds, names: Sequence[str]) -> Ints:
    """Finds each name's video, or else that of a folder above it. No name means the only video."""
    known = [video.name for video in ours.videos]
    found = find_videos(known, names)
    if (found == UNKNOWN).any():  # The labels of `flight7` are often in `flight7_gt.txt`.
        bare = find_videos([name.removesuffix("_gt") for name in known], names)
        found = np.where(found == UNKNOWN, bare, found)
    found[[not name and len(known) == 1 for name in names]] = 0
    while rows := [at for at, name in enumerate(names) if found[at] == UNKNOWN and "/" in name]:
        names = [name.rpartition("/")[0] for name in names]
        found[rows] = find_videos(known, [names[at] for at in rows])
    return found


def _is_lone_pair(truth: Source, ours: FrameIds, source: Source, theirs: FrameIds) -> bool:
    """Says whether one file of results belongs to one file of labels, whatever their names."""
    if not len(ours.videos) == len(theirs.videos) == 1:
        return False
    (one,), (other,) = ours.videos, theirs.videos
    is_in_its_folder = Path(one.path).parent.name == "gt" and not one.is_from_cvat
    if not (one.path or other.path) or is_in_its_folder:
        return False
    paths = (*truth.path, *source.path)
    return one.is_unnamed or (bool(truth.path) and all(map(os.path.isfile, paths)))


def _remedy_for_names(
    truth: Source, ours: FrameIds, source: Source, theirs: FrameIds, paired: Ints
) -> str:
    """Says how to join the results' videos. Only if some do join can the others be unlabelled."""
    known, names = ([video.name for video in ids.videos] for ids in (ours, theirs))
    remedy = "Use the same name as `truth`."
    if theirs.videos[0].path:
        remedy = (
            "Name each file after its video, and make `path` in this source include only the "
            "labelled videos. For a single video, you can name the two files directly, and their "
            "names can differ."
        )
    remedy = rename_advice(known, names, sources=(truth, source)) or remedy
    if (paired >= 0).any():
        remedy += " A video with no labels needs its `frames` in `metadata`, "
        remedy += "and `absent: background`."
    return remedy


def _check_length(video: Video, results: Video, problems: Problems) -> None:
    """Refuses a file with a row for each frame that has too few or too many rows."""
    length, first = results.frames.stop - (results.first or 0), video.first or 0
    least = (video.frames[-1] if video.frames else first) - first + 1
    if not least <= length <= video.frames.stop - first:
        problems.add(
            Place(results.path),
            f"has {counted(length, 'frame')}, but the video {quoted(video.name)} has {least:,}",
            "Write one row for every frame, with zeros where nothing was found."
            + ("" if video.has_length else " Or give the video's `frames` in `metadata`."),
        )


def _positions(
    ours: FrameIds,
    video: Ints,
    frame: Ints,
    shift: Ints,
    locate: Callable[[int], Place],
    problems: Problems,
) -> Ints:
    """Gives each frame's position, and adds a problem for each that its video does not have."""
    found = ours.positions(video, frame + shift)

    def tell(row: int) -> tuple[Place, str]:
        own = ours.videos[video[row]]
        frames = "has no labelled frame"
        if own.frames:
            first, last = (own.frames[at] - shift[row] for at in (0, -1))
            frames = f"runs from {first} to {last}"
        return locate(row), f"the frame is {frame[row]}, but the video {quoted(own.name)} {frames}"

    problems.add_each(np.flatnonzero(found == NO_FRAME), tell, _OUT_OF_RANGE)
    return found
