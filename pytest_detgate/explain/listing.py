"""Which mistakes of many to show, and in what order."""

from __future__ import annotations

import numpy as np

from pytest_detgate.boxes import Boxes, Floats, Ints


def most_telling(boxes: Boxes, rows: Ints, cause: Ints, most: int) -> Ints:
    """The heaviest row of each cause, then the other rows, heaviest first.

    Ties go by image, then by row. Asking for more only adds to the end.
    """
    if not most:
        return rows[:0]
    weight, image = _weight(boxes, rows), boxes.image[rows]
    leads = np.zeros(len(rows), bool)
    for code in np.flatnonzero(np.bincount(cause)):
        own = np.flatnonzero(cause == code)
        heaviest = own[weight[own] == weight[own].max()]
        leads[heaviest[image[heaviest].argmin()]] = True
    # Only those that can make the list are sorted.
    least = np.partition(weight, -most)[-most] if len(rows) > most else -np.inf
    places = np.flatnonzero(leads | (weight >= least))
    order = np.lexsort((image[places], -weight[places], ~leads[places]))
    return rows[places[order[:most]]]


@np.errstate(all="ignore")
def _weight(boxes: Boxes, rows: Ints) -> Floats:
    """The boldest false positives and the largest misses are the hardest to excuse."""
    if boxes.score is not None:
        return boxes.score[rows]
    x1, y1, x2, y2 = boxes.xyxy[rows].T
    area: Floats = np.nan_to_num((x2 - x1) * (y2 - y1))
    return area
