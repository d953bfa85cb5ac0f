"""Holds the rules for boxes that are out of range, reversed or all zeros, in files and models."""

from __future__ import annotations

from functools import partial

import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.boxes import Floats, Mask
from pytest_detgate.core.dataset import Places
from pytest_detgate.core.errors import Place, Problems
from pytest_detgate.core.wording import counted
from pytest_detgate.formats.parsed import ParsedSource

MAX_COORDINATE = 1e9
FOUR_ZEROS = "written as four zeros"

_MOST_REVERSED_SHARE = 0.1
_FEWEST_IN_A_WRONG_FILE = 10


def are_ordinary(xyxy: Floats) -> bool:
    """Says whether no box needs ``OddBoxes``. This test is much quicker than that class."""
    return not len(xyxy) or bool(
        max(-xyxy.min(), xyxy.max()) <= MAX_COORDINATE
        and ((xyxy[:, 2] >= xyxy[:, 0]) & (xyxy[:, 3] >= xyxy[:, 1])).all()
        and xyxy[:, 2].all()
    )


def are_zeros(xyxy: Floats) -> Mask:
    """Flags the boxes of four zeros, which many tools write where there is no object."""
    flags: Mask = xyxy[:, 2] == 0
    flags[flags] = ~xyxy[flags].any(axis=1)
    return flags


def tell_corners(xyxy: Floats, places: Places, row: int) -> tuple[Place, str]:
    """Gives the place and the corners of one box, for a message."""
    x1, y1, x2, y2 = xyxy[row]
    return places.of(row), f"the box runs from {x1:g},{y1:g} to {x2:g},{y2:g}"


class OddBoxes:
    """Judges boxes as they were written, and adds a problem for each that cannot be used.

    Four zeros are no object. A model may reverse the corners of a box now and then, which leaves it
    no area. In a truth, or in many detections, reversed corners show a wrong column order.
    """

    def __init__(self, xyxy: Floats, places: Places, problems: Problems, is_truth: bool) -> None:
        tell = partial(tell_corners, xyxy, places)
        # NaN marks a cell that the reader has already noted as a problem.
        is_read = ~np.isnan(xyxy).any(axis=1) if problems else np.True_
        in_range: Mask = np.abs(xyxy).max(axis=1) <= MAX_COORDINATE
        problems.add_each(
            np.flatnonzero(is_read & ~in_range),
            tell,
            f"Coordinates must be finite, and within the limit of {MAX_COORDINATE:,.0f}.",
        )
        self._is_nothing = are_zeros(xyxy)
        self._is_reversed = in_range & (xyxy[:, 2:] < xyxy[:, :2]).any(axis=1)
        self._is_usable = in_range
        if is_truth or self._has_many_reversed(places):
            problems.add_each(
                np.flatnonzero(self._is_reversed),
                tell,
                "Its corners are reversed, so its size is negative. Check the order of the "
                "columns. A width, a height or a score may have been read as a corner.",
            )
            self._is_usable &= ~self._is_reversed

    def applied_to(self, parsed: ParsedSource) -> ParsedSource:
        """Drops unusable boxes and zeros, and gives each reversed box no area."""
        rows = np.flatnonzero(self._is_reversed & self._is_usable)
        if len(rows):
            note = (
                f"{counted(len(rows), 'detection')} with reversed corners, read as having no area. "
                f"The first is at {parsed.places.of(rows[0])}."
            )
            parsed = replace(parsed, notes=(*parsed.notes, note))
        parsed = parsed.keep(self._is_usable)
        if len(rows):
            parsed = replace(parsed, boxes=parsed.boxes.with_columns(xyxy=_flat(parsed.boxes.xyxy)))
        return parsed.drop(self._is_nothing[self._is_usable], FOUR_ZEROS)

    def _has_many_reversed(self, places: Places) -> bool:
        """Says whether over a tenth of all boxes are reversed, or most (and ten) in one file."""
        boxes = np.bincount(places.file[~self._is_nothing], minlength=len(places.files))
        wrong = np.bincount(places.file[self._is_reversed], minlength=len(places.files))
        is_wrong_file = (wrong >= _FEWEST_IN_A_WRONG_FILE) & (2 * wrong > boxes)
        return bool(wrong.sum() > _MOST_REVERSED_SHARE * boxes.sum() or is_wrong_file.any())


def _flat(xyxy: Floats) -> Floats:
    """Moves each pair of reversed edges to their middle."""
    low, high = xyxy[:, :2], xyxy[:, 2:]
    return np.where(np.tile(high < low, 2), np.tile((low + high) / 2, 2), xyxy)
