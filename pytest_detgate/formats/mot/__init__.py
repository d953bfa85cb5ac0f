"""Reads the MOT files of MOTChallenge, CVAT and UAVDT. Each file is one video."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike

from pytest_detgate.core.boxes import EVERY_CLASS, Floats, IgnoreRule, Mask
from pytest_detgate.formats.mot.folders import VideoFile, video_files
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.parsing.collector import Codes
from pytest_detgate.formats.parsing.columns import ColumnLayout
from pytest_detgate.formats.parsing.context import ReadContext
from pytest_detgate.formats.parsing.files import SourceFiles
from pytest_detgate.formats.parsing.frames import check_last_rows, on_frames
from pytest_detgate.formats.parsing.text import read_lines, sharing_encoding
from pytest_detgate.formats.parsing.values import is_whole
from pytest_detgate.formats.table import read_table
from pytest_detgate.formats.visdrone import with_few_regions

if TYPE_CHECKING:
    from pytest_detgate.formats.recognition import FileSample
_BOX = ("frame", "track", "x", "y", "w", "h")
_OF_A_TRUTH = ("counted", "category", "visibility")
_OF_A_DETECTION = ("score", "category", "skip")
_PEDESTRIAN = 1
_DISTRACTORS = (2, 7, 8, 12)
_MOT20_DISTRACTOR = 6


def read(context: ReadContext) -> ParsedSource:
    files, label = video_files(context), context.options.class_name or "pedestrian"
    names = _cvats_names(context, files)
    videos = [
        replace(file.video, only_class=own[0]) if len(own) == 1 else file.video
        for file, own in zip(files, names, strict=True)
    ]
    parsed = on_frames(context, _read_rows(context, files, label), videos)

    def are_regions(parsed: ParsedSource) -> Mask:
        return parsed.places.file >= len(files)

    parsed = with_few_regions(context, parsed, are_regions(parsed))
    is_region = are_regions(parsed)
    whole_files = [at for at, file in enumerate(files) if file.is_uavdt_whole and context.is_truth]
    is_of_whole_file = np.isin(parsed.places.file, whole_files)
    attributes = _with_uavdts_columns(parsed.attributes, is_of_whole_file)
    is_flagged = (attributes.pop("counted", None) == 0) & ~is_region
    boxes = parsed.boxes.with_columns(ignored=is_flagged, ignore_rule=IgnoreRule.ONE)
    parsed = replace(parsed, boxes=boxes, attributes=attributes)
    if context.options.has_names:
        parsed = _with_class_ids(parsed, is_region)
    elif names and all(names):
        parsed = _with_cvats_names(context, parsed, names)
    else:
        parsed = _with_one_class(context, parsed, is_region | is_of_whole_file, label)
    return _with_regions(parsed, are_regions(parsed))


def recognise(sample: FileSample) -> bool:
    """Says whether most rows are a frame, a track id, a box and MOT's further columns."""
    is_uavdt = any(name.endswith("_gt_whole") for name in sample.file_ids)
    return sample.mostly(_is_mot_row) or (is_uavdt and sample.mostly(lambda row: len(row) == 9))


def frame_id(image_file: str) -> str:
    """Gives the id `S/000012` for the file `S/img1/000012`, and for UAVDT's `S/img000012`."""
    folder, slash, frame = f"/{image_file}".replace("/img1/", "/")[1:].rpartition("/")
    digits = frame.removeprefix("img")
    return folder + slash + (digits.lstrip("0").zfill(6) if digits.isdecimal() else frame)


def _cvats_names(context: ReadContext, files: Sequence[VideoFile]) -> list[list[str]]:
    """Gives each file the names in its labels.txt, unless the source names its own classes."""
    is_named = context.options.has_names or context.options.class_name
    with sharing_encoding(encoding := context.options.encoding):
        return [
            [name for _, name in read_lines(file.names, encoding)]
            if file.names and not is_named
            else []
            for file in files
        ]


def _read_rows(context: ReadContext, files: Sequence[VideoFile], label: str) -> ParsedSource:
    """Reads the files and then their regions. Each box's image is the index of its video."""
    regions = {at: file.regions for at, file in enumerate(files) if file.regions}
    paths = [*(file.video.path for file in files), *regions.values()]
    ids = [*(file.id for file in files), *regions.values()]
    options = replace(context.options, inclusive=False)  # A width is the same either way.
    context = replace(context, options=options, files=SourceFiles(paths, ids))
    columns = (*_BOX, *(_OF_A_TRUTH if context.is_truth else _OF_A_DETECTION), "skip")
    parsed = read_table(context, ColumnLayout(columns, optional=4, file_labels=[label] * len(ids)))
    check_last_rows(context)
    if not len(parsed.boxes):
        parsed = replace(parsed, attributes=dict.fromkeys((*_BOX[:2], *_OF_A_TRUTH), np.zeros(0)))
    video = np.array([*range(len(files)), *regions], np.int32)[parsed.boxes.image]
    first_pixel = np.array([file.video.first_pixel != 0 for file in files], float)
    score = parsed.boxes.score
    boxes = parsed.boxes.with_columns(
        xyxy=parsed.boxes.xyxy - first_pixel[video, None],
        image=video,
        score=None if score is None or (score == -1).all() else score,  # It marks an unused column.
    )
    ends = {at: last for at, last in parsed.last_empty_frames.items() if at < len(files)}
    return replace(parsed, boxes=boxes, last_empty_frames=ends)


def _with_uavdts_columns(
    columns: Mapping[str, Floats], is_of_whole_file: Mask
) -> dict[str, Floats]:
    """Gives the last three columns of UAVDT's `_gt_whole` files their own names."""
    if not is_of_whole_file.any():
        return dict(columns)
    flag, category, visibility = (columns[name] for name in _OF_A_TRUTH)
    meanings: dict[str, tuple[ArrayLike, ArrayLike]] = {
        "out_of_view": (flag, np.nan),
        "occlusion": (category, np.nan),
        "category": (visibility, category),
        "counted": (1, flag),
        "visibility": (np.nan, visibility),
    }
    renamed = {name: np.where(is_of_whole_file, *values) for name, values in meanings.items()}
    return {**columns, **renamed}


def _with_regions(parsed: ParsedSource, is_region: Mask) -> ParsedSource:
    if not is_region.any():
        return parsed
    assert parsed.boxes.ignore_rule is not None
    boxes = parsed.boxes.with_columns(
        class_id=np.where(is_region, EVERY_CLASS, parsed.boxes.class_id),
        crowd=is_region,
        ignore_rule=np.where(is_region, IgnoreRule.INSIDE, parsed.boxes.ignore_rule),
    )
    return replace(parsed, boxes=boxes)


def _with_class_ids(parsed: ParsedSource, is_region: Mask) -> ParsedSource:
    """Reads the class column as ids, which the source's ``names`` will name."""
    category = np.nan_to_num(parsed.attributes["category"])
    numbers = np.unique(category[~is_region])
    boxes = parsed.boxes.with_columns(class_id=numbers.searchsorted(category))
    return replace(parsed, boxes=boxes, labels=[f"{n:.15g}" for n in numbers], numbered=True)


def _with_cvats_names(
    context: ReadContext, parsed: ParsedSource, names: Sequence[Sequence[str]]
) -> ParsedSource:
    """Reads the class column as a line of each file's own labels.txt, counted from 1."""
    category, file = parsed.attributes["category"], parsed.places.file
    counts, codes = np.array(list(map(len, names))), Codes()
    is_named = (category >= 1) & (category <= counts[file]) & (category % 1 == 0)
    context.problems.add_each(
        np.flatnonzero(~is_named),
        lambda row: (parsed.places.of(row), f"the class is {category[row]:g}"),
        "Class 1 is the first line of the labels.txt beside this file. Correct that file, or give "
        "`names`.",
    )
    table = codes.of([name for own in names for name in own])
    nth = (counts.cumsum() - counts)[file] + np.where(is_named, category - 1, 0).astype(int)
    boxes = parsed.boxes.with_columns(class_id=table[nth])
    return replace(parsed, boxes=boxes, labels=list(codes), names=dict(enumerate(codes, 1)))


def _with_one_class(
    context: ReadContext, parsed: ParsedSource, has_no_class: Mask, label: str
) -> ParsedSource:
    """Applies MOTChallenge's rules. A detection on a distractor is the only one not counted."""
    category, is_flagged = np.nan_to_num(parsed.attributes["category"]), parsed.boxes.ignored
    file, paths = parsed.places.file, parsed.places.files
    # MOT15 has a world coordinate, or -1, where later years have the class.
    has_class = (category >= 0) & ~np.isin(file, file[category != np.floor(category)])
    has_class &= ~has_no_class
    # A detector of one class may call it 0.
    is_other = has_class & (category != _PEDESTRIAN) & category[has_class].any()
    is_mot20 = np.array(["/MOT20-" in Path(path).as_posix() for path in paths], bool)[file]
    is_distractor = is_other & (
        np.isin(category, _DISTRACTORS) | (is_mot20 & (category == _MOT20_DISTRACTOR))
    )
    from_zero = (category[is_other] == 0).any()
    # In MOTChallenge, other classes have the flag 0. One with flag 1 is from another data set.
    context.problems.add_each(
        np.flatnonzero(is_other & ~is_flagged),
        lambda row: (parsed.places.of(row), f"the class is {category[row]:g}"),
        f"Without `names`, the only class is {label!r}. For several classes, give `names` and "
        f"`first_id: {0 if from_zero else 1}`.",
    )
    boxes = parsed.boxes.with_columns(
        ignored=is_flagged | is_distractor,
        ignore_rule=np.where(is_flagged & ~is_distractor, IgnoreRule.NONE, IgnoreRule.ONE),
    )
    return replace(parsed, boxes=boxes).drop(
        is_other & ~is_distractor, "of a class that MOT leaves out"
    )


def _is_mot_row(row: Floats) -> bool:
    frame, track, *rest = row.tolist()
    if not (is_whole(frame, 1) and is_whole(track, -1)):
        return False
    match rest[4:]:  # After the box.
        case [_score]:
            return bool(track == -1)
        case [_flag, category, visibility]:
            return is_whole(category, -1) and -1 <= visibility <= 1
        case [_score, world_x, world_y, world_z]:  # Trackers put a class in the first of these.
            return bool(world_x == -1 or world_x % 1 > 0 or world_y == world_z == -1)
    return False
