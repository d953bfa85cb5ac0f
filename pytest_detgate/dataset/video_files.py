"""Joins the files of ``videos`` to the truth's videos, and gives each its length, rate and size."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from posixpath import dirname
from typing import TextIO

import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.errors import DataError, FileError, Place, Problems
from pytest_detgate.core.frames import MAX_FRAMES, FrameIds, Video, VideoFile
from pytest_detgate.core.image_ids import AMBIGUOUS, IMAGE_SUFFIXES, UNKNOWN, find_videos
from pytest_detgate.core.progress import progress_bar
from pytest_detgate.core.wording import counted, first_few, quoted
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.parsing.files import SourceFiles, find_files
from pytest_detgate.formats.parsing.frames import too_many_frames, with_videos
from pytest_detgate.formats.video_files import probe
from pytest_detgate.spec.section import blamed_on
from pytest_detgate.spec.sources import TruthSource

_SUFFIXES = (
    ".mp4", ".mov", ".m4v", ".3gp", ".mkv", ".webm", ".avi", ".ts", ".mts", ".m2ts", ".mpg",
    ".mpeg", ".wmv", ".asf", ".flv", ".mxf",
    # These cannot be read. They are listed so that the user gets an error, and no video is lost.
    ".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg", ".dav", ".ogv", ".y4m",
)  # fmt: skip
_NOT_FOOTAGE = IMAGE_SUFFIXES | {".txt", ".csv", ".tsv", ".json", ".xml", ".log", ".srt"}
_LEAST_FOOTAGE_BYTES = 1_000_000
_SAME_RATE = 0.01  # Labels write 30 for 30000/1001.


def with_video_files(
    source: TruthSource, truth: ParsedSource, terminal: TextIO | None
) -> ParsedSource:
    """Gives each video its file. With ``absent: background``, the other files become videos."""
    assert source.videos
    ids = _labelled_videos(source, truth)
    with blamed_on(source, "videos"):
        files = find_files([source.videos], _SUFFIXES)
    if not files.paths:
        raise DataError(
            f"{source.at('videos')}: {Place(source.videos)}: holds no video file. Check the path."
        )
    problems = Problems()
    videos, paths = _paired(source, ids.videos, files, problems)
    if source.absent == "background" and not source.image_list:
        _check_no_footage_is_skipped(files, problems)
    problems.raise_any()
    total = 0
    with progress_bar(terminal, "Counting frames", len(videos), "video") as progress:
        for at, path in enumerate(paths):
            with problems.noted():
                videos[at] = _with_file(videos[at], probe(Path(path)))
            if (total := total + len(videos[at].frames)) > MAX_FRAMES:
                raise too_many_frames(Place(path))
            progress.update()
    problems.raise_any()
    return with_videos(replace(truth, images=ids), videos)


def _labelled_videos(source: TruthSource, truth: ParsedSource) -> FrameIds:
    ids = truth.images
    if isinstance(ids, FrameIds) and not ids.added:
        return ids
    if not source.path:
        return FrameIds([])
    if not ids:
        raise DataError(
            f"{source.at('path')}: {Place(source.path[0])}: holds no labels. Check the path. If "
            "the videos have no objects, remove `path`."
        )
    stills = ids.added if isinstance(ids, FrameIds) else ids
    raise DataError(
        f"{source.at('videos')}: `videos` needs labels that number the frames of each video, but "
        f"these labels are for single images: {first_few(stills)}. Use a video format or a table "
        "with a `frame` column, or give the image files as `images`."
    )


def _paired(
    source: TruthSource, labelled: Sequence[Video], files: SourceFiles, problems: Problems
) -> tuple[list[Video], list[str]]:
    """Gives the videos of the set, and the path of each one's file."""
    videos, paths, unlabelled = list(labelled), dict[int, str](), list[str]()
    first = source.read_options().first_frame or 0
    found = _video_of_each(source, labelled, files)
    for at, name, path in zip(found, files.ids, files.paths, strict=True):
        if at == UNKNOWN and source.absent == "background":
            at, frames = len(videos), range(first, first, source.frame_step)
            videos.append(Video(name, f"{name}/", frames, first, path))
        if at == UNKNOWN:
            unlabelled.append(path)
        elif at == AMBIGUOUS:
            remedy = "Put it in a folder with the same name as the folder of its labels."
            problems.add(Place(path), "matches several videos in `truth`", remedy)
        elif paths.setdefault(at, path) != path:
            what = f"is the video {quoted(videos[at].name)}, and so is {Place(paths[at])}"
            problems.add(Place(path), what, "Pick one with a glob, such as `val/*/IR.mp4`.")
    lacking = [video.name for at, video in enumerate(videos) if at not in paths]
    problems.add_each(
        range(len(lacking)),
        lambda at: (source.at("videos"), f"there is no file for the video {quoted(lacking[at])}"),
        "Give the file or its folder the same name as the labels. The files are "
        f"{first_few(files.ids)}.",
    )
    problems.add_each(
        range(0 if lacking or source.image_list else len(unlabelled)),
        lambda at: (Place(unlabelled[at]), "has no labels in `truth`"),
        "If it has no objects, add `absent: background`. Otherwise, leave it out of `videos`.",
    )
    return videos, [paths[at] for at in sorted(paths)]


def _check_no_footage_is_skipped(files: SourceFiles, problems: Problems) -> None:
    """Refuses a large file of an unknown kind, unless it has the name of a video that is read."""
    names = set(files.ids)
    large = [
        path
        for path, name in files.skipped.items()
        if name not in names
        and os.path.splitext(path)[1].lower() not in _NOT_FOOTAGE
        and os.path.isfile(path)
        and os.path.getsize(path) >= _LEAST_FOOTAGE_BYTES
    ]
    problems.add_each(
        range(len(large)),
        lambda at: (Place(large[at]), "may be a video, but its extension is not read"),
        "Its false alarms would be lost. Convert it to MP4 with the same name. If it is not a "
        "video of the set, move it, or choose the videos with a glob such as `footage/*.mp4`.",
    )


def _video_of_each(source: TruthSource, videos: Sequence[Video], files: SourceFiles) -> list[int]:
    """Gives each file its index in ``videos``, by its own name, or else by its folder's."""
    names = [video.name for video in videos]
    found = find_videos(names, files.ids)
    for others in (map(source.renaming, files.ids), map(dirname, files.ids)):
        other = find_videos(names, list(others))
        found = np.where((found == UNKNOWN) & ~np.isin(other, found), other, found)
    if len(videos) == len(files.paths) == 1:
        own_files = (Path(videos[0].path), Path(files.paths[0]))
        if videos[0].is_unnamed or (*source.path, source.videos) == own_files:
            return [0]
    indexes: list[int] = found.tolist()
    return indexes


def _with_file(video: Video, file: VideoFile) -> Video:
    """Gives the video all the frames of its file. It raises DataError if the two disagree."""
    own, first, place = video.frames, video.first or 0, Place(file.path)
    remedy = "Give the video that was labelled, or correct the labels."
    frames = range(own.start, first + file.length, own.step)
    is_whole = video.has_length and own.start == first
    if len(frames) < len(own) or (is_whole and frames != own):
        stated = f"frames {own.start} to {own[-1]}" if own else "none"
        raise FileError(
            place,
            f"has {counted(file.length, 'frame')}, counted from {first}, but the labels or "
            f"`metadata` give {stated}",
            f"Check that the file is not cut off. {remedy}",
        )
    if all(video.size) and video.size != file.size:
        sizes = ["{:g}x{:g}".format(*size) for size in (file.size, video.size)]
        raise FileError(
            place, "is {} when upright, but its labels are for {}".format(*sizes), remedy
        )
    if video.fps and file.fps and abs(video.fps / file.fps - 1) > _SAME_RATE:
        what = f"has {float(file.fps):g} fps, but its labels say {float(video.fps):g}"
        raise FileError(place, what, remedy)
    return replace(
        video,
        frames=own if video.has_length and not is_whole else frames,
        has_length=True,
        fps=file.fps or video.fps,
        size=file.size,
        file=replace(file, first=first),
    )
