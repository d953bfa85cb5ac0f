"""KITTI's object labels and results, as 2-D boxes."""

from __future__ import annotations

import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.boxes import EVERY_CLASS
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.parsing.columns import Layout
from pytest_detgate.formats.parsing.job import Job
from pytest_detgate.formats.table import read_table

_COLUMNS = ("class", "truncation", "occlusion", "alpha", "x1", "y1", "x2", "y2", *["skip"] * 7)
_LABELS = ("Car", "Van", "Truck", "Pedestrian", "Person_sitting", "Cyclist", "Tram", "Misc")
_FORGIVES = {"Van": "Car", "Person_sitting": "Pedestrian"}


def read_kitti(job: Job) -> ParsedSource:
    if not job.is_truth:
        parsed = read_table(job, Layout((*_COLUMNS, "score"), optional=1))
        return replace(parsed, attributes={}, other_labels=_LABELS)
    parsed = read_table(job, Layout(_COLUMNS))
    dont_care = [code for code, label in enumerate(parsed.labels) if label.lower() == "dontcare"]
    is_region = np.isin(parsed.boxes.class_id, dont_care)
    class_id = np.where(is_region, EVERY_CLASS, parsed.boxes.class_id)
    boxes = parsed.boxes.with_columns(class_id=class_id, crowd=is_region)
    return replace(parsed, boxes=boxes, other_labels=_LABELS, forgives=_FORGIVES)
