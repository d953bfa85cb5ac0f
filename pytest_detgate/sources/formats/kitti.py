"""KITTI's object labels and results, as 2-D boxes."""

from __future__ import annotations

import numpy as np
from msgspec.structs import replace

from pytest_detgate.boxes import EVERY_CLASS
from pytest_detgate.sources.formats.job import Job
from pytest_detgate.sources.formats.table.layout import Layout
from pytest_detgate.sources.formats.table.reader import read_table
from pytest_detgate.sources.reading import Reading

_COLUMNS = ("class", "truncation", "occlusion", "alpha", "x1", "y1", "x2", "y2", *["skip"] * 7)
_LABELS = ("Car", "Van", "Truck", "Pedestrian", "Person_sitting", "Cyclist", "Tram", "Misc")
_FORGIVES = {"Van": "Car", "Person_sitting": "Pedestrian"}


def read_kitti(job: Job) -> Reading:
    if not job.is_truth:
        reading = read_table(job, Layout((*_COLUMNS, "score"), optional=1))
        return replace(reading, attributes={}, other_labels=_LABELS)
    reading = read_table(job, Layout(_COLUMNS))
    dont_care = [code for code, label in enumerate(reading.labels) if label.lower() == "dontcare"]
    is_region = np.isin(reading.boxes.class_id, dont_care)
    class_id = np.where(is_region, EVERY_CLASS, reading.boxes.class_id)
    boxes = reading.boxes.with_columns(class_id=class_id, crowd=is_region)
    return replace(reading, boxes=boxes, other_labels=_LABELS, forgives=_FORGIVES)
