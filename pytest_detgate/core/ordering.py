"""Stable sorts built on numpy's unstable ones, which are several times faster; and runs."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_detgate.core.boxes import Floats, Ints, Mask

_PLACE_BITS = 32


def order_by(*keys: Ints) -> Ints:
    """The stable order by whole numbers from 0 to 2**31, the first key deciding first."""
    *firsts, last = keys
    if not firsts:
        return _sorted_places(last, np.arange(len(last)))
    size = int(last.max(initial=0)) + 1
    if (int(firsts[-1].max(initial=0)) + 1) * size < 2**31:  # Two small keys make one.
        return order_by(*firsts[:-1], firsts[-1] * size + last)
    order = order_by(last)
    return order.take(order_by(*(key.take(order) for key in firsts)))


def order_by_id(ids: Ints) -> Ints:
    """The stable order by ids of any size."""
    return order_by(ids if ids.max(initial=0) < 2**31 else levels(ids, 0))


def best_first(score: Floats) -> Ints:
    """The order of descending score, with ties left as they came."""
    # A float's bits sort as it does, once its sign is dealt with. The last of them make room for
    # its place, which nearly always loses nothing.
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
    return packed.take(np.argsort(-ranked, kind="stable"))  # Quick on what is nearly sorted.


def levels(values: Floats | Ints, tolerance: float) -> Ints:
    """Ranks from 0. Unlike rounding, this never parts two values that are within the tolerance."""
    order = np.argsort(values)
    ranks = np.zeros(len(values), np.int64)
    ranks[order[1:]] = np.cumsum(np.diff(values[order]) > tolerance)
    return ranks


def run_starts(values: NDArray[Any]) -> Mask:
    """Where a value differs from the one before it."""
    starts = np.ones(len(values), bool)
    starts[1:] = values[1:] != values[:-1]
    return starts


def places_in_runs(starts: Mask) -> Ints:
    """0 at the start of each run, then 1, 2 and so on."""
    places = np.arange(len(starts))
    return places - np.maximum.accumulate(places * starts)


def slices_from(starts: Ints, end: int) -> Iterator[slice]:
    """From each distinct start to the next."""
    return (slice(*ends) for ends in pairwise([*starts[run_starts(starts)].tolist(), end]))


def _sorted_places(key: Ints, places: Ints) -> Ints:
    packed = key.astype(np.int64)
    packed <<= _PLACE_BITS
    packed |= places
    packed.sort()
    packed &= (1 << _PLACE_BITS) - 1
    return packed
