"""What can be wrong with a table as a whole, though each row reads well."""

from __future__ import annotations

from itertools import groupby, islice

import numpy as np

from pytest_detgate.errors import Place
from pytest_detgate.sources.files.problems import quoted
from pytest_detgate.sources.formats.batch import Codes
from pytest_detgate.sources.formats.job import Job
from pytest_detgate.sources.images.new_names import REMARK_REMEDY, remarks
from pytest_detgate.sources.reading import Reading

_NAMES_COMPARED = 100
_MOST_FRACTION = 2
_MOST_OFF_CENTRE = 0.75

Background = tuple[str, Place]
"""The image of a row that has no box, and its place."""


def check_backgrounds(job: Job, codes: Codes, backgrounds: list[Background]) -> None:
    """A title or a total must not become an image, in any of the files."""
    boxless = {name for name, _ in backgrounds}
    with_boxes = (name for name in map(bytes.decode, codes) if name not in boxless)
    usual = list(islice(with_boxes, _NAMES_COMPARED))
    for _, in_file in groupby(backgrounds, lambda background: background[1].path):
        places = dict(in_file)
        first, *others = places
        names = [first, *usual, *others]
        for at in remarks(names, [0, *range(1 + len(usual), len(names))]):
            what = f"{quoted(names[at])} has no box"
            job.problems.add(places[names[at]], what, REMARK_REMEDY)


def check_fractions(job: Job, reading: Reading) -> None:
    """A detection may leave the frame, so it takes most of them, as large as the
    frame too, to tell of pixels."""
    xyxy = reading.boxes.xyxy
    if not len(xyxy) or max(0.5 - xyxy.min(), xyxy.max() - 0.5) <= _MOST_OFF_CENTRE:
        return
    low, high = xyxy[:, :2], xyxy[:, 2:]
    is_far = np.abs(xyxy).max(axis=1) > _MOST_FRACTION
    if job.is_truth:
        is_far |= np.abs((low + high) / 2 - 0.5).max(axis=1) > _MOST_OFF_CENTRE
    elif (is_far & ((high - low).max(axis=1) >= 1)).mean() <= 0.5:
        return

    def tell(row: int) -> tuple[Place, str]:
        x1, y1, x2, y2 = xyxy[row]
        return reading.places.of(row), f"the box runs from {x1:g},{y1:g} to {x2:g},{y2:g}"

    job.problems.add_each(
        np.flatnonzero(is_far),
        tell,
        "Normalised coordinates lie between 0 and 1. For pixels, use `format: table` "
        "without `normalized`.",
    )
