"""This module sorts arrays stably, and finds runs of equal values.

The sorts pack each key with its index and use NumPy's unstable sort, which is several times faster
than its stable one. All arrays here have one dimension.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_detgate.core.boxes import Floats, Ints, Mask

_INDEX_BITS = 32


def order_by(*keys: Ints) -> Ints:
    """Return the indices that sort stably by the keys, of which the first matters most.

    Each key holds whole numbers from 0 to below 2**31.
    """
    *firsts, last = keys
    if not firsts:
        return _order_by_one(last)
    size = int(last.max(initial=0)) + 1
    if (int(firsts[-1].max(initial=0)) + 1) * size < 2**31:  # Two small keys fit in one sort.
        return order_by(*firsts[:-1], firsts[-1] * size + last)
    order = order_by(last)
    return order.take(order_by(*(key.take(order) for key in firsts)))


def order_by_id(ids: Ints) -> Ints:
    """Return the indices that sort stably by ids, which may be of any size from 0 up."""
    return order_by(ids if ids.max(initial=0) < 2**31 else levels(ids, 0))


def best_first(score: Floats) -> Ints:
    """Return the indices that sort by descending score. Equal scores keep their order."""
    # A float's bits sort in the same order as the float, once negative ones are flipped. The index
    # replaces the lowest bits. That rarely changes the order, and the last step corrects it if so.
    packed = (0.0 - score).view(np.int64)
    packed ^= packed >> 63 & np.iinfo(np.int64).max
    room = (1 << len(score).bit_length()) - 1
    packed &= ~room
    packed |= np.arange(len(score))
    packed.sort()
    packed &= room
    ranked = score.take(packed)
    if (ranked[1:] <= ranked[:-1]).all():
        return packed
    return packed.take(np.argsort(-ranked, kind="stable"))  # It is fast when nearly sorted.


def flagged_last_in_ties(ranked: Floats, flags: Mask) -> Ints:
    """Return the indices that move each flagged value behind its equals, in sorted values."""
    return order_by(run_starts(ranked).cumsum(), flags.astype(np.int32))


def levels(values: Floats | Ints, tolerance: float) -> Ints:
    """Return the dense rank of each value, counted from 0.

    Two values within the tolerance always get the same rank, which rounding would not ensure.
    """
    order = np.argsort(values)
    ranks = np.zeros(len(values), np.int64)
    ranks[order[1:]] = np.cumsum(np.diff(values[order]) > tolerance)
    return ranks


def renumbered(values: Ints) -> tuple[Ints, Ints]:
    """Return the distinct values in order, and the index of each value among them.

    The values must be small, and not negative. They index a table, which is quicker than sorting.
    """
    table = np.zeros(values.max(initial=0) + 1, np.int32)
    table[values] = 1
    distinct = np.flatnonzero(table)
    table[distinct] = np.arange(len(distinct))
    return distinct, table.take(values)


def run_starts(first: NDArray[Any], *others: NDArray[Any]) -> Mask:
    """Return a mask of the first row, and of each row that differs from the one before it."""
    starts = np.ones(len(first), bool)
    starts[1:] = first[1:] != first[:-1]
    for column in others:
        starts[1:] |= column[1:] != column[:-1]
    return starts


def places_in_runs(starts: Mask) -> Ints:
    """Return each element's index within its run, given the mask from ``run_starts``."""
    index = np.arange(len(starts))
    return index - np.maximum.accumulate(index * starts)


def consecutive_runs(numbers: Ints) -> list[Ints]:
    """Return some rising whole numbers, split wherever one is missing."""
    return np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)


def indexes_in(starts: Ints, lengths: Ints) -> Ints:
    """Return every index of some runs, each given by its start and its length."""
    shifts: Ints = np.repeat(starts + lengths - np.cumsum(lengths), lengths)
    return shifts + np.arange(len(shifts))


def chunks(length: int, most: int) -> Iterator[slice]:
    """Yield the slices that cut an array into parts of at most ``most`` elements."""
    return (slice(start, start + most) for start in range(0, length, most))


def slices_from(starts: Ints, end: int) -> Iterator[slice]:
    """Yield a slice from each distinct start to the next one. The last slice stops at ``end``."""
    return (slice(*ends) for ends in pairwise([*starts[run_starts(starts)].tolist(), end]))


def _order_by_one(key: Ints) -> Ints:
    packed = key.astype(np.int64)
    packed <<= _INDEX_BITS
    packed |= np.arange(len(key))
    packed.sort()
    packed &= (1 << _INDEX_BITS) - 1
    return packed
