"""Says what each file of a MOT source is, by the folder layouts of MOTChallenge, CVAT and UAVDT."""

from __future__ import annotations

import configparser
import os
import re
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from pytest_detgate.core.errors import FileError, Place
from pytest_detgate.core.frames import MAX_FRAMES, Video
from pytest_detgate.core.wording import quoted
from pytest_detgate.formats.parsing.context import ReadContext
from pytest_detgate.formats.parsing.files import SourceFiles
from pytest_detgate.formats.parsing.frames import chosen, frame_rate
from pytest_detgate.formats.parsing.text import read_lines

_HALF = re.compile(r"(?:(?<=gt/gt)|(?<=det/det))_[^/]*half[^/]*$")
_LATER_HALF = re.compile(r"val.half|half.val")
_USUAL_NAME = re.compile(r"(?:^|/)(?:gt/gt|det/det|gt|det)$")
_OWN_FOLDER = re.compile(r"([^/]+)/(?:gt/gt|det/det)$")
_UAVDT_LABELS = re.compile(r"(?<=[^/])_gt(?:_whole)?$")
_SEQINFO = ("frameRate", "seqLength", "imWidth", "imHeight")
_WHOLE = re.compile(r"[0-9]{1,18}")
_UNKNOWN = ("", "0", "-1")


class VideoFile(Struct, frozen=True):
    """A file that holds the boxes of one video, and the files that go with it."""

    video: Video
    id: str
    regions: str | None = None
    """UAVDT keeps the video's ignored regions in this file."""
    names: Path | None = None
    """CVAT lists the class names in this file."""

    @property
    def is_uavdt_whole(self) -> bool:
        """Says whether the rows end in UAVDT's out-of-view, occlusion and class columns."""
        return self.id.endswith("_gt_whole")


def video_files(context: ReadContext) -> list[VideoFile]:
    files = _own_files(context)
    regions = [_regions_beside(path) if context.is_truth else None for path in files.paths]
    is_uavdt = context.is_truth and (any(regions) or any("_gt_whole" in at for at in files.ids))
    found = []
    for path, name, its_regions in zip(files.paths, files.ids, regions, strict=True):
        prefix = _sequence(path, _UAVDT_LABELS.sub("", name) if is_uavdt else name, len(files.ids))
        names = _names_beside(Path(path))
        video = Video(
            prefix.removesuffix("/") or Path(path).stem,
            prefix,
            first=context.options.first_frame or 0,
            path=path,
            is_later_part=bool(_LATER_HALF.search(Path(path).stem)),
            is_from_cvat=bool(names),
            first_pixel=_first_pixel(context.options.pixels, is_from_cvat=bool(names)),
        )
        video = _with_seqinfo(video) if context.is_truth else video
        found.append(VideoFile(video, name, its_regions, names))
    return found


def _own_files(context: ReadContext) -> SourceFiles:
    """Leaves out the files of a sequence's folder that are not this source's.

    That folder holds the truth, the public detections, and sometimes halves of each. UAVDT has its
    labels twice, and those in `_gt_whole` have the classes.
    """
    ids = set(context.files.ids)
    theirs = ("/det/det" if context.is_truth else "/gt/gt", "/labels")

    def is_ours(name: str) -> bool:
        is_half_of_another = _HALF.search(name) and _HALF.sub("", name) in ids
        return not (is_half_of_another or _HALF.sub("", f"/{name}").endswith(theirs))

    files = chosen(context.files, is_ours)
    return chosen(
        files if files.ids else context.files,
        lambda name: not name.endswith("_gt_ignore") and f"{name}_whole" not in ids,
    )


def _regions_beside(path: str) -> str | None:
    stem, suffix = os.path.splitext(path)
    regions = _UAVDT_LABELS.sub("_gt_ignore", stem) + suffix
    return regions if regions != path and os.path.lexists(regions) else None


def _names_beside(path: Path) -> Path | None:
    names = path.with_name("labels.txt")
    return names if path.stem == "gt" and names.is_file() else None


def _first_pixel(pixels: str | None, is_from_cvat: bool) -> int | None:
    if pixels:
        return int(pixels == "inclusive")
    return 0 if is_from_cvat else None


def _sequence(path: str, name: str, files: int) -> str:
    """Gives the text that comes before the frame number in the ids of a file's images."""
    sequence = _USUAL_NAME.sub("", _HALF.sub("", name))
    whole = _HALF.sub("", Path(os.path.abspath(path)).with_suffix("").as_posix())
    if "/" not in sequence and (folder := _OWN_FOLDER.search(whole)):
        sequence = folder[1]
    elif not sequence and files > 1:
        sequence = _USUAL_NAME.sub("", whole).rpartition("/")[2]
    return f"{sequence}/" if sequence else ""


def _with_seqinfo(video: Video) -> Video:
    """Adds the rate, the length and the size that a seqinfo.ini states."""
    path, first = Path(video.path), video.first or 0
    info = path.parent.parent / "seqinfo.ini"
    if path.parent.name != "gt" or not info.is_file():
        return video
    parser = configparser.ConfigParser(interpolation=None)
    try:
        parser.read_file(line for _, line in read_lines(info))
    except configparser.Error:
        raise FileError(
            Place(info), "is not a valid seqinfo.ini", "Correct or remove it."
        ) from None

    texts = {key: parser.get("Sequence", key, fallback="").strip("\"'") for key in _SEQINFO}
    for key, text in texts.items():
        is_number = frame_rate(text) if key == "frameRate" else _WHOLE.fullmatch(text)
        if text not in _UNKNOWN and not is_number:
            remedy = "Write a number such as 30, or remove the line."
            raise FileError(Place(info), f"{key} is {quoted(text)}", remedy)
    rate, *counts = texts.values()
    length, width, height = (min(max(int(text or 0), 0), MAX_FRAMES + 1) for text in counts)
    video = replace(video, fps=frame_rate(rate))
    if path.stem != "gt":  # A half has the rate of the whole, and not its length.
        return video
    frames = range(first, first + length)
    return replace(video, frames=frames, has_length=length > 0, size=(width, height))
