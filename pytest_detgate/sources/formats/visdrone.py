"""VisDrone's detection labels and results."""

from __future__ import annotations

import numpy as np
from msgspec.structs import replace

from pytest_detgate.boxes import EVERY_CLASS, Floats, Mask
from pytest_detgate.errors import counted
from pytest_detgate.sources.formats.job import Job
from pytest_detgate.sources.formats.table.layout import Layout
from pytest_detgate.sources.formats.table.reader import read_table
from pytest_detgate.sources.reading import Reading

MAX_REGIONS = 500

_NAMES = dict(
    enumerate(
        ("pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle", "awning-tricycle",
         "bus", "motor"),
        start=1,
    )
)  # fmt: skip
_REGION, _OTHERS = "0", "11"


def read_visdrone(job: Job) -> Reading:
    flag, rest = (
        ("counted", ("truncation", "occlusion")) if job.is_truth else ("score", ("skip",) * 2)
    )
    columns = ("x", "y", "w", "h", flag, "class", *rest)
    reading = read_table(job, Layout(columns, optional=0 if job.is_truth else 2, numbered=True))
    reading = replace(reading, names=_NAMES)
    # With names of its own, a data set has only borrowed the layout.
    others = () if job.source.names else (_OTHERS,)
    if job.is_truth:
        return _with_regions(job, reading.keep(~_labelled(reading, *others)))
    unscored = _labelled(reading, _REGION, *others) & (not job.source.names)
    if unscored.any():
        note = (
            f"{reading.places.of(int(unscored.argmax()))}: VisDrone does not score categories 0 "
            f"and 11. Left out: {counted(int(unscored.sum()), 'detection')}."
        )
        reading = replace(reading, notes=(note,))
    return reading.keep(~unscored)


def _labelled(reading: Reading, *labels: str) -> Mask:
    codes = [code for code, label in enumerate(reading.labels) if label in labels]
    return np.isin(reading.boxes.class_id, codes)


def _with_regions(job: Job, reading: Reading) -> Reading:
    """As in the toolkit, a truth that lies half within the ignored regions is not counted."""
    boxes, is_region = reading.boxes, _labelled(reading, _REGION)
    attributes = dict(reading.attributes)
    ignored = attributes.pop("counted", np.ones(0)) == 0
    images = np.unique(boxes.image[is_region])
    starts, ends = boxes.image.searchsorted(images), boxes.image.searchsorted(images, "right")
    for rows in map(slice, starts.tolist(), ends.tolist()):
        regions = boxes.xyxy[rows][is_region[rows]]
        if len(regions) > MAX_REGIONS:
            over = f"this image is over the limit of {MAX_REGIONS} ignored regions"
            job.problems.add(reading.places.of(rows.start), over, "Category 0 is not a class.")
        else:
            ignored[rows] |= _half_within(boxes.xyxy[rows], regions)
    class_id = np.where(is_region, EVERY_CLASS, boxes.class_id)
    boxes = boxes.with_columns(class_id=class_id, crowd=is_region, ignored=ignored & ~is_region)
    return replace(reading, boxes=boxes, attributes=attributes)


def _half_within(xyxy: Floats, regions: Floats) -> Mask:
    """The regions' edges cut the image into cells, each wholly in their union or outside it."""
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
