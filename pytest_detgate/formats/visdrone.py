"""Reads VisDrone's detection labels and results."""

from __future__ import annotations

import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.boxes import EVERY_CLASS, Floats, Mask
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.parsing.columns import ColumnLayout
from pytest_detgate.formats.parsing.context import ReadContext
from pytest_detgate.formats.parsing.frames import first_row, on_frames, video_per_file
from pytest_detgate.formats.recognition import FileSample, is_whole
from pytest_detgate.formats.table import read_table

MAX_REGIONS = 500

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
    if is_video := len(first_row(context, len(columns) - 2)) >= len(columns) + 2:
        columns = ("frame", "track", *columns)
    parsed = read_table(
        context, ColumnLayout(columns, optional=0 if context.is_truth else 2, numbered=True)
    )
    if is_video:
        parsed = on_frames(context, parsed, video_per_file(context))
    parsed = replace(parsed, names=_NAMES)
    if not context.options.has_names:  # With names, a data set has only borrowed the layout.
        unscored = (_OTHERS,) if context.is_truth else (_OTHERS, _REGION)
        parsed = parsed.drop(_labelled(parsed, *unscored), "of a category that VisDrone leaves out")
    return _with_regions(context, parsed) if context.is_truth else parsed


def recognise(sample: FileSample) -> bool:
    """Says whether most rows are a box, a score, a category and two flags.

    A video's rows start with the frame and the track id.
    """
    return sample.mostly(_is_visdrone_row) or sample.mostly(_is_video_row)


def _labelled(parsed: ParsedSource, *labels: str) -> Mask:
    codes = [code for code, label in enumerate(parsed.labels) if label in labels]
    return np.isin(parsed.boxes.class_id, codes)


def _with_regions(context: ReadContext, parsed: ParsedSource) -> ParsedSource:
    """Makes each region a crowd, and ignores the truths that lie half within the regions."""
    boxes, is_region = parsed.boxes, _labelled(parsed, _REGION)
    attributes = dict(parsed.attributes)
    ignored = attributes.pop("counted", np.ones(0)) == 0
    images = np.unique(boxes.image[is_region])
    order = np.argsort(boxes.image, kind="stable")  # A video's rows may be in order of track.
    starts, ends = (boxes.image[order].searchsorted(images, side) for side in ("left", "right"))
    for rows in map(order.__getitem__, map(slice, starts.tolist(), ends.tolist())):
        regions = boxes.xyxy[rows][is_region[rows]]
        if len(regions) > MAX_REGIONS:
            over = f"this image is over the limit of {MAX_REGIONS} ignored regions"
            context.problems.add(parsed.places.of(rows[0]), over, "Category 0 is not a class.")
        else:
            ignored[rows] |= _half_within(boxes.xyxy[rows], regions)
    class_id = np.where(is_region, EVERY_CLASS, boxes.class_id)
    boxes = boxes.with_columns(class_id=class_id, crowd=is_region, ignored=ignored & ~is_region)
    return replace(parsed, boxes=boxes, attributes=attributes)


def _half_within(xyxy: Floats, regions: Floats) -> Mask:
    """Gives one flag per box, which is set if half of its area is in the union of the regions.

    The edges of the regions cut the image into cells, and each cell is wholly inside or outside.
    """
    grid = np.sort(regions.reshape(-1, 2), axis=0)
    low, high = grid[:-1], grid[1:]
    spans = (regions[:, None, :2] <= low) & (high <= regions[:, None, 2:])
    is_covered = spans[..., 0].T.astype(float) @ spans[..., 1] > 0
    within = []
    for start in range(0, len(xyxy), 1000):
        some = xyxy[start : start + 1000, None]
        overlap = np.maximum(np.minimum(some[..., 2:], high) - np.maximum(some[..., :2], low), 0)
        within.append((overlap[..., 0] @ is_covered * overlap[..., 1]).sum(axis=1))
    area = np.concatenate(within)
    return np.asarray((area > 0) & (2 * area >= np.prod(xyxy[:, 2:] - xyxy[:, :2], axis=1)))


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
