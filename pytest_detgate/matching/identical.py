"""Pairs off the boxes that two sets have in common, whatever their area or number."""

from __future__ import annotations

import numpy as np

from pytest_detgate.boxes import Boxes, Ints
from pytest_detgate.identical import kinds_of
from pytest_detgate.matching.ordering import best_first, order_by, places_in_runs, run_starts
from pytest_detgate.matching.side import Side

_AT_ONCE = 16_384


def less_identical(one: Boxes, rows: Ints, other: Boxes, other_rows: Ints) -> tuple[Ints, Ints]:
    """The rows left on each side once boxes of one image, class and place pair off, one to one.

    Where one side has more copies of a box, its lowest-scored are left.
    """
    if not len(rows) or not len(other_rows):
        return rows, other_rows
    sides = Side.by_image(one, rows), Side.by_image(other, other_rows)
    cuts = np.union1d(*(side.image[_AT_ONCE::_AT_ONCE] for side in sides))
    blocks = (np.split(np.asarray(side.rows), side.starts_of(cuts)) for side in sides)
    left, other_left = [], []
    for some, others in zip(*blocks, strict=True):
        kinds = kinds_of(one[some], other[others])
        kind, other_kind = np.split(kinds, [len(some)])
        left.append(_surplus(one, some, kind, np.bincount(other_kind, minlength=len(kinds))))
        other_left.append(
            _surplus(other, others, other_kind, np.bincount(kind, minlength=len(kinds)))
        )
    return np.concatenate(left), np.concatenate(other_left)


def _surplus(boxes: Boxes, rows: Ints, kind: Ints, on_other_side: Ints) -> Ints:
    """The rows of each kind beyond the number that the other side has."""
    partners = on_other_side[kind]
    is_surplus = partners == 0
    shared: Ints = np.flatnonzero(~is_surplus & (np.bincount(kind)[kind] > partners))
    if boxes.score is not None:
        shared = shared[best_first(boxes.score[rows[shared]])]
    shared = shared[order_by(kind[shared])]
    is_surplus[shared] = places_in_runs(run_starts(kind[shared])) >= partners[shared]
    return rows.compress(is_surplus)
