"""Reads KITTI's object labels and results as 2-D boxes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.boxes import EVERY_CLASS, Floats, IgnoreRule
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.parsing.collector import Categorical
from pytest_detgate.formats.parsing.columns import ColumnLayout
from pytest_detgate.formats.parsing.context import ReadContext
from pytest_detgate.formats.parsing.frames import chosen, first_row, on_frames, video_per_file
from pytest_detgate.formats.parsing.values import parse_numbers
from pytest_detgate.formats.table import read_table

if TYPE_CHECKING:
    from pytest_detgate.formats.recognition import FileSample
_COLUMNS = ("class", "truncation", "occlusion", "alpha", "x1", "y1", "x2", "y2", *["skip"] * 7)
_LABELS = ("Car", "Van", "Truck", "Pedestrian", "Person_sitting", "Cyclist", "Tram", "Misc")
_FORGIVES = {"van": "Car", "person_sitting": "Pedestrian"}
_SITTING_IN_VIDEOS = "Person"
_CVATS_COLOURS = "label_colors"


def read(context: ReadContext) -> ParsedSource:
    """Reads one file per image or per video. CVAT writes a score after a truth too."""
    context = replace(context, files=chosen(context.files, lambda name: name != _CVATS_COLOURS))
    first = parse_numbers(first_row(context, len(_COLUMNS)))
    is_video = _is_tracking_row(first)
    columns = (*(("frame", "track") if is_video else ()), *_COLUMNS)
    layout = ColumnLayout((*columns, "skip" if context.is_truth else "score"), optional=1)
    parsed = _in_one_case(read_table(context, layout))
    parsed = replace(parsed, other_labels=(*_LABELS, _SITTING_IN_VIDEOS) if is_video else _LABELS)
    if is_video:
        parsed = on_frames(context, parsed, video_per_file(context))
    if not context.is_truth:
        return replace(parsed, attributes={})
    dont_care = [code for code, label in enumerate(parsed.labels) if label.casefold() == "dontcare"]
    is_region = np.isin(parsed.boxes.class_id, dont_care)
    class_id = np.where(is_region, EVERY_CLASS, parsed.boxes.class_id)
    boxes = parsed.boxes.with_columns(
        class_id=class_id, crowd=is_region, ignore_rule=IgnoreRule.ONE
    )
    is_from_cvat = np.count_nonzero(~np.isnan(first)) == len(columns)
    forgives = {} if is_from_cvat else _neighbours(parsed.labels, is_video)
    return replace(parsed, boxes=boxes, forgives=forgives)


def recognise(sample: FileSample) -> bool:
    """Says whether most rows are a class and 14 numbers, or 15 with a score.

    A video's rows start with the frame and the track id.
    """
    return sample.mostly(_is_kitti_row) or sample.mostly(_is_tracking_row)


def _in_one_case(parsed: ParsedSource) -> ParsedSource:
    """Merges the labels that differ only in letter case, under the first of their spellings."""
    spelling = {label.casefold(): label for label in reversed(parsed.labels)}
    if len(spelling) == len(parsed.labels):
        return parsed
    labels, position = Categorical.of([spelling[label.casefold()] for label in parsed.labels])
    boxes = parsed.boxes.with_columns(class_id=position[parsed.boxes.class_id])
    return replace(parsed, boxes=boxes, labels=labels)


def _neighbours(labels: Sequence[str], is_video: bool) -> dict[str, str]:
    """Maps `Van` to `Car` and `Person_sitting` to `Pedestrian`, in the files' own letter case."""
    forgives = _FORGIVES | ({_SITTING_IN_VIDEOS.casefold(): "Pedestrian"} if is_video else {})
    spelling = {label.casefold(): label for label in labels}
    return {
        spelling[label]: spelling.get(other.casefold(), other)
        for label, other in forgives.items()
        if label in spelling
    }


def _is_tracking_row(row: Floats) -> bool:
    return len(row) >= 2 + len(_COLUMNS) and not np.isnan(row[:2]).any() and np.isnan(row[2])


def _is_kitti_row(row: Floats) -> bool:
    is_text = np.isnan(row)
    return len(row) in (15, 16) and is_text[0] and not is_text[1:].any()
