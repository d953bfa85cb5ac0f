"""Reads KITTI's object labels and results as 2-D boxes."""

from __future__ import annotations

import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.boxes import EVERY_CLASS, Floats
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.parsing.columns import ColumnLayout
from pytest_detgate.formats.parsing.context import ReadContext
from pytest_detgate.formats.parsing.frames import first_row, on_frames, video_per_file
from pytest_detgate.formats.parsing.values import parse_numbers
from pytest_detgate.formats.recognition import FileSample
from pytest_detgate.formats.table import read_table

_COLUMNS = ("class", "truncation", "occlusion", "alpha", "x1", "y1", "x2", "y2", *["skip"] * 7)
_LABELS = ("Car", "Van", "Truck", "Pedestrian", "Person_sitting", "Cyclist", "Tram", "Misc")
_FORGIVES = {"Van": "Car", "Person_sitting": "Pedestrian"}


def read(context: ReadContext) -> ParsedSource:
    """Reads one file per image or per video. A `DontCare` row becomes a crowd of every class."""
    is_video = _is_tracking_row(parse_numbers(first_row(context, len(_COLUMNS))))
    columns = (*(("frame", "track") if is_video else ()), *_COLUMNS)
    layout = ColumnLayout(
        columns if context.is_truth else (*columns, "score"), optional=0 if context.is_truth else 1
    )
    parsed = read_table(context, layout)
    if is_video:
        parsed = on_frames(context, parsed, video_per_file(context))
    if not context.is_truth:
        return replace(parsed, attributes={}, other_labels=_LABELS)
    dont_care = [code for code, label in enumerate(parsed.labels) if label.lower() == "dontcare"]
    is_region = np.isin(parsed.boxes.class_id, dont_care)
    class_id = np.where(is_region, EVERY_CLASS, parsed.boxes.class_id)
    boxes = parsed.boxes.with_columns(class_id=class_id, crowd=is_region)
    return replace(parsed, boxes=boxes, other_labels=_LABELS, forgives=_FORGIVES)


def recognise(sample: FileSample) -> bool:
    """Says whether most rows are a class and 14 numbers, or 15 with a score.

    A video's rows start with the frame and the track id.
    """
    return sample.mostly(_is_kitti_row) or sample.mostly(_is_tracking_row)


def _is_tracking_row(row: Floats) -> bool:
    return len(row) >= 2 + len(_COLUMNS) and not np.isnan(row[:2]).any() and np.isnan(row[2])


def _is_kitti_row(row: Floats) -> bool:
    is_text = np.isnan(row)
    return len(row) in (15, 16) and is_text[0] and not is_text[1:].any()
