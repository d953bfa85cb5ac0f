"""Chooses the mistakes that the gallery shows, when there are too many to show them all."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from pytest_detgate.boxes import Floats, Ints, Mask

_USUAL = 500
_MOST = 1200
"""Reached only when it takes more than the usual number to show every class."""
_FAILURES_BEFORE_CLASSES = 100


class Mistakes(NamedTuple):
    """Parallel arrays."""

    kind: Ints
    """0 for a miss, whose ``row`` is a truth's, and 1 for a false positive."""
    row: Ints
    image: Ints
    class_id: Ints
    size: Ints
    reason: Ints
    is_new: Mask
    in_failed_gate: Mask


def choose(parts: Iterable[Mistakes], pictured: Mask, slices: Iterable[Mask]) -> Mistakes:
    """Those to show, ordered so that any number taken from the front is a fair choice.

    First comes one of each cause, size and slice, then failures, then one of each class. After
    that every combination of these takes turns. Failures, new mistakes and those with a picture
    take more turns. ``pictured`` and each slice have one entry per image.
    """
    every = Mistakes._make(map(np.concatenate, zip(*parts, strict=True)))
    cause = 2 * every.reason + every.kind
    favour = np.int8(3) * pictured[every.image] + np.int8(2) * every.in_failed_gate + every.is_new
    columns = favour, every.class_id, every.size, cause
    combination = np.ravel_multi_index(columns, [int(c.max(initial=0)) + 1 for c in columns])
    # Each of a combination's n mistakes draws a turn from 0 to n, which takes no sorting.
    turn = np.random.default_rng(0).random(len(cause))
    turn *= np.bincount(combination)[combination]
    turn /= 1 << favour

    stage = np.full(len(turn), 3, np.int8)
    stage[_first_of_each(every.class_id, turn)] = 2
    stage[_first(np.flatnonzero(every.in_failed_gate), turn, _FAILURES_BEFORE_CLASSES)] = 1
    stage[_first_of_each(cause, turn)] = stage[_first_of_each(every.size, turn)] = 0
    for in_slice in slices:
        stage[_first(np.flatnonzero(in_slice[every.image]), turn, 1)] = 0
    early = np.flatnonzero(stage < 3)
    rows = np.union1d(early, _first(np.arange(len(turn)), turn, _USUAL))
    rows = rows[np.lexsort((turn[rows], stage[rows]))[: np.clip(len(early), _USUAL, _MOST)]]
    return Mistakes._make(column[rows] for column in every)


def _first(rows: Ints, turn: Floats, count: int) -> Ints:
    return rows[np.argpartition(turn[rows], count)[:count]] if len(rows) > count else rows


def _first_of_each(values: Ints, turn: Floats) -> Mask:
    earliest = np.full(int(values.max(initial=0)) + 1, np.inf)
    np.minimum.at(earliest, values, turn)
    is_first: Mask = turn == earliest[values]
    return is_first
