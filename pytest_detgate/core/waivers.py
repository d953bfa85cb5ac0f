"""Waivers: reviewed mistakes that no model is blamed for, and the objects that each one covers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from pytest_detgate.core.boxes import Boxes, Floats, Ints, Mask
from pytest_detgate.core.ordering import indexes_in, run_starts

DECIMALS = 6
"""The file of mistakes writes coordinates with this many."""
_ROUNDING = 10.0**-DECIMALS


class Covered(NamedTuple):
    """Some truths or detections, each with the line of the waiver that covers it."""

    rows: Ints
    lines: Ints


class WaiverBoxes(Struct, frozen=True):
    """Some waivers of one kind of mistake, with an entry for each image of each waiver."""

    boxes: Boxes
    line: Ints
    is_repeat: Mask
    """An earlier entry is the same. This one covers only an exact copy, and never a neighbour."""

    def nearest_truths(self, truths: Boxes, rows: Ints) -> Covered:
        """Gives each waiver the truth nearest its centre. Of exact copies, it takes the first."""
        entry, at, apart, unlike = self._pairs(truths, rows)
        order = np.lexsort((at, unlike, apart, entry))
        entry, at = entry[order], at[order]
        is_chosen = run_starts(entry) & ~self.is_repeat[entry]
        repeats = np.flatnonzero(self.is_repeat[entry] & ~np.isin(at, at[is_chosen]))
        is_chosen[repeats[_first_come(entry[repeats], at[repeats])]] = True
        return Covered(rows[at[is_chosen]], self.line[entry[is_chosen]])

    def best_scored(self, detections: Boxes, rows: Ints) -> Covered:
        """Lets each detection take the nearest waiver that is left, from the best score down."""
        entry, at, apart, unlike = self._pairs(detections, rows)
        score = np.zeros(len(at)) if detections.score is None else detections.score[rows[at]]
        # Among equal scores the nearest pairs go first, so that each row covers its own box.
        order = np.lexsort((entry, at, unlike, apart, -score))
        chosen = order[_first_come(entry[order], at[order])]
        return Covered(rows[at[chosen]], self.line[entry[chosen]])

    def _pairs(self, objects: Boxes, rows: Ints) -> tuple[Ints, Ints, Floats, Floats]:
        """Pairs each entry with the objects of its image and class whose centre lies in its box.

        It gives the entry, the index in ``rows``, and how far apart the centres and the edges are.
        """
        own = self.boxes
        near = np.flatnonzero(np.isin(objects.image[rows], own.image))
        keys, wanted = _keys(objects, rows[near]), _keys(own, np.arange(len(own)))
        order = np.argsort(keys, kind="stable")
        starts, ends = (keys[order].searchsorted(wanted, side) for side in ("left", "right"))
        entry = np.repeat(np.arange(len(own)), ends - starts)
        at = near[order[indexes_in(starts, ends - starts)]]
        box, edges = own.xyxy[entry], objects.xyxy[rows[at]]
        with np.errstate(all="ignore"):
            offset = np.abs(_centre(edges) - _centre(box))
            is_inside = (offset <= (box[:, 2:] - box[:, :2]) / 2 + _ROUNDING).all(axis=1)
            unlike = np.abs(edges - box).max(axis=1, initial=0)
            kept = is_inside & (~self.is_repeat[entry] | (unlike <= _ROUNDING))
            apart = np.hypot(*offset[kept].T).round(DECIMALS - 1)
        return entry[kept], at[kept], apart, unlike[kept]


class Waivers(Struct, frozen=True):
    """The waivers of a set. They are the same for every model."""

    path: str
    digest: str
    lines: Sequence[int]
    """These lines of the file hold the waivers that apply today."""
    expired: Sequence[int]
    truths: Covered
    false_positives: WaiverBoxes


def _keys(boxes: Boxes, rows: Ints) -> Ints:
    return (boxes.image[rows].astype(np.int64) << 31) + boxes.class_id[rows]


def _centre(edges: Floats) -> Floats:
    return (edges[:, :2] + edges[:, 2:]) / 2


def _first_come(entries: Ints, objects: Ints) -> list[int]:
    """Goes through some pairs in order, and gives those whose entry and object are still free."""
    used, taken, chosen = set(), set(), []
    for pair, (entry, one) in enumerate(zip(entries.tolist(), objects.tolist(), strict=True)):
        if entry not in used and one not in taken:
            used.add(entry)
            taken.add(one)
            chosen.append(pair)
    return chosen
