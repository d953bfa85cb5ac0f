"""Reads VisDrone's detection labels and results."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.boxes import EVERY_CLASS, Floats, IgnoreRule, Mask
from pytest_detgate.core.frames import FrameIds
from pytest_detgate.core.regions import MAX_REGIONS, half_covered
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.parsing.columns import ColumnLayout
from pytest_detgate.formats.parsing.context import ReadContext
from pytest_detgate.formats.parsing.frames import (
    check_last_rows,
    first_row,
    on_frames,
    video_per_file,
)
from pytest_detgate.formats.parsing.values import is_whole
from pytest_detgate.formats.table import read_table

if TYPE_CHECKING:
    from pytest_detgate.formats.recognition import FileSample
_NAMES = dict(
    enumerate(
        ("pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle", "awning-tricycle",
         "bus", "motor"),
        start=1,
    )
)  # fmt: skip
_REGION, _OTHERS = "0", "11"


def read(context: ReadContext) -> ParsedSource:
    """Reads a file per image or per video. Category 0 is an ignored region, and 11 is left out."""
    flag, rest = (
        ("counted", ("truncation", "occlusion")) if context.is_truth else ("score", ("skip",) * 2)
    )
    columns: tuple[str, ...] = ("x", "y", "w", "h", flag, "class", *rest)
    if is_video := len(first_row(context, len(columns) - 2)) > len(columns):
        columns = ("frame", "track", *columns)
    parsed = read_table(
        context, ColumnLayout(columns, optional=0 if context.is_truth else 2, numbered=True)
    )
    if is_video:
        check_last_rows(context)
        parsed = on_frames(context, parsed, video_per_file(context))
    parsed = replace(parsed, names=_NAMES)
    if not context.options.has_names:  # With names, the categories are not VisDrone's.
        unscored = (_OTHERS,) if context.is_truth else (_OTHERS, _REGION)
        parsed = parsed.drop(_labelled(parsed, *unscored), "of a category that VisDrone leaves out")
    return _with_regions(context, parsed) if context.is_truth else parsed


def recognise(sample: FileSample) -> bool:
    """Says whether most rows are a box, a score, a category and two flags.

    A video's rows start with the frame and the track id. Against the videos of another data set,
    such rows are a tracker's MOT rows with a class.
    """
    truth = sample.truth
    is_other = truth and isinstance(truth.images, FrameIds) and truth.names != _NAMES
    return sample.mostly(_is_visdrone_row) or (sample.mostly(_is_video_row) and not is_other)


def _labelled(parsed: ParsedSource, *labels: str) -> Mask:
    codes = [code for code, label in enumerate(parsed.labels) if label in labels]
    return np.isin(parsed.boxes.class_id, codes)


def _with_regions(context: ReadContext, parsed: ParsedSource) -> ParsedSource:
    """Applies the toolkit's rules to the truths.

    A truth is removed if the regions cover half of it. A truth with the score 0 acts as a crowd.
    """
    parsed = with_few_regions(context, parsed, _labelled(parsed, _REGION))
    boxes, is_region, attributes = parsed.boxes, _labelled(parsed, _REGION), dict(parsed.attributes)
    is_unscored = attributes.pop("counted", np.ones(0)) == 0
    is_covered = np.zeros(len(boxes), bool)
    is_covered[~is_region] = half_covered(boxes[~is_region], boxes[is_region])
    boxes = boxes.with_columns(
        class_id=np.where(is_region, EVERY_CLASS, boxes.class_id),
        crowd=is_region,
        ignored=(is_unscored | is_covered) & ~is_region,
        ignore_rule=np.select(
            [is_region, is_covered, is_unscored],
            [IgnoreRule.HALF_COVERED, IgnoreRule.NONE, IgnoreRule.AS_CROWD],
            IgnoreRule.USUAL,
        ),
    )
    return replace(parsed, boxes=boxes, attributes=attributes)


def with_few_regions(context: ReadContext, parsed: ParsedSource, is_region: Mask) -> ParsedSource:
    """Leaves out the rows of each image that has too many regions, and adds a problem for it."""
    image = parsed.boxes.image
    images, first, counts = np.unique(image[is_region], return_index=True, return_counts=True)
    over = f"this image is over the limit of {MAX_REGIONS} ignored regions"
    context.problems.add_each(
        np.flatnonzero(is_region)[first[counts > MAX_REGIONS]],
        lambda row: (parsed.places.of(row), over),
        "Check that these rows are regions, and not objects.",
    )
    return parsed.keep(~np.isin(image, images[counts > MAX_REGIONS]))


def _is_video_row(row: Floats) -> bool:
    is_numbered = len(row) == 10 and is_whole(row[0], 0) and is_whole(row[1], -1)
    return is_numbered and _is_visdrone_row(row[2:])


def _is_visdrone_row(row: Floats) -> bool:
    if len(row) != 8:
        return False
    _, _, width, height, score, category, truncation, occlusion = row.tolist()
    has_flags = is_whole(truncation, -1, 2) and is_whole(occlusion, -1, 2)
    is_box = width >= 0 and height >= 0 and 0 <= score <= 1
    return is_box and has_flags and is_whole(category, 0, 11)
