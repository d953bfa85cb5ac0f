"""COCO's cap on detections."""

from __future__ import annotations

import numpy as np

from pytest_detgate.boxes import Boxes, Mask
from pytest_detgate.matching.ordering import (
    best_first,
    order_by_id,
    places_in_runs,
    run_starts,
)


def within_cap(boxes: Boxes, most: int) -> Mask:
    """The ``most`` best-scored of each image and class."""
    kept = np.ones(len(boxes), bool)
    if len(boxes) <= most:
        return kept
    # Groups that share a bucket only make more detections worth a look.
    bucket = np.multiply(boxes.image, 1009, dtype=np.int64)
    bucket += boxes.class_id
    bucket &= (1 << (len(boxes) // 8).bit_length()) - 1
    rows = np.flatnonzero((np.bincount(bucket) > most).take(bucket))
    if boxes.score is not None:
        rows = rows.take(best_first(boxes.score[rows]))
    for ids in (boxes.class_id, boxes.image):
        rows = rows.take(order_by_id(ids[rows]))
    starts = run_starts(boxes.image[rows]) | run_starts(boxes.class_id[rows])
    kept[rows[places_in_runs(starts) >= most]] = False
    return kept
