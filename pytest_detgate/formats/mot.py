"""Reads MOTChallenge files. Each file is one video, and its frames are the images."""

from __future__ import annotations

import configparser
import os
import re
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.boxes import Floats
from pytest_detgate.core.errors import FileError, Place
from pytest_detgate.core.frames import MAX_FRAMES, Video
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.parsing.columns import ColumnLayout
from pytest_detgate.formats.parsing.context import ReadContext
from pytest_detgate.formats.parsing.files import SourceFiles
from pytest_detgate.formats.parsing.frames import frame_rate, on_frames
from pytest_detgate.formats.parsing.text import read_lines
from pytest_detgate.formats.recognition import FileSample, is_whole
from pytest_detgate.formats.table import read_table

_BOX = ("frame", "track", "x", "y", "w", "h")
_PEDESTRIAN = 1
_DISTRACTORS = (2, 7, 8, 12)
_MOT20_DISTRACTOR = 6
_HALF = re.compile(r"(?:(?<=gt/gt)|(?<=det/det))_[^/]*half[^/]*$")
_USUAL_NAME = re.compile(r"(?:^|/)(?:gt/gt|det/det|gt|det)$")
_OWN_FOLDER = re.compile(r"([^/]+)/(?:gt/gt|det/det)$")


def read(context: ReadContext) -> ParsedSource:
    context = replace(context, files=_own_files(context))
    rest = (
        ("counted", "category", "visibility") if context.is_truth else ("score", "category", "skip")
    )
    label = context.options.class_name or "pedestrian"
    layout = ColumnLayout(
        (*_BOX, *rest, "skip"), optional=4, file_labels=[label] * len(context.files.paths)
    )
    parsed = read_table(context, layout)
    score = parsed.boxes.score
    if score is not None and (score == -1).all():  # MOT's mark for a column that is not used.
        score = None
    boxes = parsed.boxes.with_columns(xyxy=parsed.boxes.xyxy - 1, score=score)
    parsed = replace(parsed, boxes=boxes)
    if not len(parsed.boxes):
        columns = dict.fromkeys(("frame", "track", "counted", "category"), np.zeros(0))
        parsed = replace(parsed, attributes=columns)
    files = zip(context.files.paths, context.files.ids, strict=True)
    parsed = on_frames(context, parsed, [_video(context, *file) for file in files])
    return _with_classes(context, parsed, label)


def recognise(sample: FileSample) -> bool:
    """Says whether most rows are a frame, a track id, a box and MOT's further columns."""
    return sample.mostly(_is_mot_row)


def frame_id(picture: str) -> str:
    """Gives a picture's image id, without the folder `img1` and with a number of six digits."""
    folder, slash, frame = f"/{picture}".replace("/img1/", "/")[1:].rpartition("/")
    return folder + slash + (frame.lstrip("0").zfill(6) if frame.isdecimal() else frame)


def _own_files(context: ReadContext) -> SourceFiles:
    """Leaves out the files of a sequence's folder that are not this source's.

    That folder holds the truth, the public detections, and sometimes halves of each.
    """
    theirs = ("/det/det" if context.is_truth else "/gt/gt", "/labels")
    pairs = zip(context.files.paths, context.files.ids, strict=True)
    wholes = {name for name in context.files.ids if not _HALF.search(name)}
    ours = {
        path: name
        for path, name in pairs
        if not _HALF.sub("", f"/{name}").endswith(theirs)
        and (name in wholes or _HALF.sub("", name) not in wholes)
    }
    return SourceFiles(list(ours), list(ours.values())) if ours else context.files


def _video(context: ReadContext, path: str, name: str) -> Video:
    """Gives a file's video. That of a truth has the facts in its seqinfo.ini."""
    prefix, first = _sequence(context, path, name), context.options.first_frame or 0
    video = Video(prefix.removesuffix("/") or Path(path).stem, prefix, first=first, path=path)
    video = replace(video, is_later_part="val_half" in Path(path).stem)
    info = Path(path).parent.parent / "seqinfo.ini"
    if not context.is_truth or Path(path).parent.name != "gt" or not info.is_file():
        return video
    parser = configparser.ConfigParser()
    try:
        parser.read_file(line for _, line in read_lines(info))
        length, width, height = (
            min(max(parser.getint("Sequence", key, fallback=0), 0), MAX_FRAMES + 1)
            for key in ("seqLength", "imWidth", "imHeight")
        )
        video = replace(video, fps=frame_rate(parser.get("Sequence", "frameRate", fallback="")))
    except (configparser.Error, ValueError):
        raise FileError(Place(info), "is not a seqinfo.ini", "Correct or remove it.") from None
    if Path(path).stem != "gt":  # A half has the rate of the whole, and not its length.
        return video
    frames = range(first, first + length)
    return replace(video, frames=frames, has_length=length > 0, size=(width, height))


def _sequence(context: ReadContext, path: str, name: str) -> str:
    """Gives the text that comes before the frame number in the ids of a file's images."""
    sequence = _USUAL_NAME.sub("", _HALF.sub("", name))
    whole = _HALF.sub("", Path(os.path.abspath(path)).with_suffix("").as_posix())
    if "/" not in sequence and (folder := _OWN_FOLDER.search(whole)):
        sequence = folder[1]
    elif not sequence and len(context.files.paths) > 1:
        sequence = _USUAL_NAME.sub("", whole).rpartition("/")[2]
    return f"{sequence}/" if sequence else ""


def _with_classes(context: ReadContext, parsed: ParsedSource, label: str) -> ParsedSource:
    """Reads the class column as ids if there are ``names``, else by MOTChallenge's rules."""
    attributes = dict(parsed.attributes)
    category = np.nan_to_num(attributes["category"])
    ignored = attributes.pop("counted", None) == 0
    if context.options.has_names:
        numbers, class_id = np.unique(category, return_inverse=True)
        boxes = parsed.boxes.with_columns(class_id=class_id, ignored=ignored)
        labels = [f"{number:.15g}" for number in numbers]
        return replace(parsed, boxes=boxes, labels=labels, numbered=True, attributes=attributes)
    file, paths = parsed.places.file, context.files.paths
    # MOT15 has a world coordinate, or -1, where later years have the class.
    has_class = (category >= 0) & ~np.isin(file, file[category != np.floor(category)])
    # A detector of one class may call it 0.
    is_other = has_class & (category != _PEDESTRIAN) & category[has_class].any()
    is_mot20 = np.array(["/MOT20-" in Path(path).as_posix() for path in paths], bool)[file]
    is_distractor = is_other & (
        np.isin(category, _DISTRACTORS) | (is_mot20 & (category == _MOT20_DISTRACTOR))
    )
    from_zero = (category[is_other] == 0).any()
    # MOTChallenge gives its other classes the flag 0, so a flagged one is from another data set.
    context.problems.add_each(
        np.flatnonzero(is_other & np.logical_not(ignored)),
        lambda row: (parsed.places.of(row), f"the class is {category[row]:g}"),
        f"Without `names`, every box is {label!r}. State `names`, with "
        f"`first_id: {0 if from_zero else 1}`.",
    )
    boxes = parsed.boxes.with_columns(ignored=ignored | is_distractor)
    parsed = replace(parsed, boxes=boxes, attributes=attributes)
    return parsed.drop(is_other & ~is_distractor, "of a class that MOT leaves out")
    return replace(parsed, boxes=boxes, attributes=attributes).keep(~is_other | is_distractor)


def _is_mot_row(row: Floats) -> bool:
    frame, track, *rest = row.tolist()
    if not (is_whole(frame, 1) and is_whole(track, -1)):
        return False
    match rest[4:]:  # After the box.
        case [_score]:
            return bool(track == -1)
        case [_flag, category, visibility]:
            return is_whole(category, -1) and -1 <= visibility <= 1
        case [_score, world_x, _, _]:  # VisDrone's videos have a category in this column.
            return bool(world_x == -1 or world_x % 1 > 0)
    return False
