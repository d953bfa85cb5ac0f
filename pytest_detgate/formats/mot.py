"""Reads MOTChallenge files. Each file is one video, and its frames are the images."""

from __future__ import annotations

import configparser
import os
import re
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.boxes import Floats, Ints
from pytest_detgate.core.errors import FileError, Place
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.parsing.collector import stated_sizes
from pytest_detgate.formats.parsing.columns import ColumnLayout
from pytest_detgate.formats.parsing.context import ReadContext
from pytest_detgate.formats.parsing.files import SourceFiles
from pytest_detgate.formats.parsing.text import read_lines
from pytest_detgate.formats.recognition import FileSample, is_whole
from pytest_detgate.formats.table import read_table

MAX_FRAMES = 1_000_000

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
    frame = parsed.attributes["frame"]
    is_frame = (frame >= 1) & (frame <= MAX_FRAMES) & (frame == np.floor(frame))
    context.problems.add_each(
        np.flatnonzero(~is_frame & ~np.isnan(frame)),
        lambda row: (parsed.places.of(row), f"the frame is {frame[row]:g}"),
        f"Frames are whole numbers, from 1 to the limit of {MAX_FRAMES:,}.",
    )
    return _with_classes(context, _with_frames(context, parsed.keep(is_frame)), label)


def recognise(sample: FileSample) -> bool:
    """Says whether most rows are a frame, a track id, a box and MOT's further columns."""
    return sample.mostly(_is_mot_row)


def frame_id(picture: str) -> str:
    """Gives a picture's image id, without the folder `img1` and with a number of six digits."""
    folder, slash, frame = f"/{picture}".replace("/img1/", "/")[1:].rpartition("/")
    return folder + slash + (frame.lstrip("0").zfill(6) if frame.isdecimal() else frame)


def too_many_frames(path: str) -> FileError:
    over = f"takes the set over the limit of {MAX_FRAMES:,} video frames"
    return FileError(Place(path), over, "Check the frame numbers.")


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


def _with_frames(context: ReadContext, parsed: ParsedSource) -> ParsedSource:
    """Makes the frames the images. A truth has every frame up to its last, rows or not."""
    frame, paths = parsed.attributes["frame"].astype(np.int64), context.files.paths
    sequences = [_sequence(context, *file) for file in zip(paths, context.files.ids, strict=True)]
    if not context.is_truth:
        keys, image = np.unique(
            parsed.boxes.image * np.int64(MAX_FRAMES + 1) + frame, return_inverse=True
        )
        pairs = (divmod(key, MAX_FRAMES + 1) for key in keys.tolist())
        images = [f"{sequences[file]}{number:06d}" for file, number in pairs]
        boxes = parsed.boxes.with_columns(image=image)
        files = {name.rstrip("/"): path for name, path in zip(sequences, paths, strict=True)}
        return replace(parsed, boxes=boxes, images=images, image_files=(), video_files=files)
    stated = np.array([_stated_facts(path) for path in paths]).reshape(-1, 3)
    lengths: Ints = stated[:, 0].copy()
    np.maximum.at(lengths, parsed.boxes.image, frame)
    if lengths.sum() > MAX_FRAMES:
        raise too_many_frames(paths[int(lengths.argmax())])
    counts = list(zip(sequences, paths, lengths.tolist(), strict=True))
    starts, video = lengths.cumsum() - lengths, np.repeat(np.arange(len(paths)), lengths)
    image = starts[parsed.boxes.image] + frame - 1
    track = parsed.attributes["track"]
    has_track = (track >= 0) & (track < 2**53) & (track == np.floor(track))
    return replace(
        parsed,
        boxes=parsed.boxes.with_columns(image=image),
        images=[f"{name}{n:06d}" for name, _, length in counts for n in range(1, length + 1)],
        image_files=[path for _, path, length in counts for _ in range(length)],
        image_sizes=stated_sizes(np.repeat(stated[:, 1:], lengths, axis=0)),
        video=video,
        frame=np.arange(len(video)) - starts[video] + 1,
        track=np.where(has_track, track, -1).astype(np.int64),
    )


def _sequence(context: ReadContext, path: str, name: str) -> str:
    """Gives the text that comes before the frame number in the ids of a file's images."""
    sequence = _USUAL_NAME.sub("", _HALF.sub("", name))
    whole = _HALF.sub("", Path(os.path.abspath(path)).with_suffix("").as_posix())
    if "/" not in sequence and (folder := _OWN_FOLDER.search(whole)):
        sequence = folder[1]
    elif not sequence and len(context.files.paths) > 1:
        sequence = _USUAL_NAME.sub("", whole).rpartition("/")[2]
    return f"{sequence}/" if sequence else ""


def _stated_facts(path: str) -> list[int]:
    """Gives the length, width and height in the sequence's seqinfo.ini, or 0 for each."""
    info = Path(path).parent.parent / "seqinfo.ini"
    if (Path(path).parent.name, Path(path).stem) != ("gt", "gt") or not info.is_file():
        return [0, 0, 0]
    parser = configparser.ConfigParser()
    try:
        parser.read_file(line for _, line in read_lines(info))
        facts = [
            parser.getint("Sequence", key, fallback=0)
            for key in ("seqLength", "imWidth", "imHeight")
        ]
    except (configparser.Error, ValueError):
        raise FileError(Place(info), "is not a seqinfo.ini", "Correct or remove it.") from None
    return [min(max(fact, 0), MAX_FRAMES + 1) for fact in facts]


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
