"""The permutation test behind `significance`. It is paired, one-sided and seeded."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import TextIO

import numpy as np

from pytest_detgate.core.boxes import Floats, Ints
from pytest_detgate.core.progress import progress_bar
from pytest_detgate.metrics.bounds import bound

# Sampling stops at this many arrangements as bad as the observed one (Besag and Clifford's
# sequential test), which leaves a p-value near the level uncertain by 7% of itself.
_ENOUGH_AS_BAD = 200
_CERTAIN = 0.999
_ALWAYS_EXACT = 4096
_MANY_DRAWS = 20_000
_BATCH_ROWS = 512
_BATCH_VALUES = 1 << 19


def units_needed(level: float) -> int:
    """Gives the fewest images or videos with which the p-value can be ``level`` or less."""
    return math.ceil(-math.log2(level))


def p_value(
    worsening: Callable[[Floats], Floats],
    units: int,
    level: float,
    is_slow: bool = False,
    terminal: TextIO | None = None,
) -> float:
    """Gives the chance that one of two equally good models looks this much worse.

    ``worsening`` gets rows of 0 and 1, where 1 makes the models change places on that unit. For
    each row it gives how much worse the candidate is, or NaN to leave the row out. If it
    ``is_slow``, or the level is tiny, sampling stops once the side of ``level`` is certain.
    """
    observed = float(worsening(np.zeros((1, units)))[0])
    if math.isnan(observed):
        return 0.0  # A breach that cannot be tested stays a breach.
    as_bad_from = observed - 1e-9 * abs(observed) - 1e-13
    most = math.ceil(_ENOUGH_AS_BAD / level)
    is_exact = 2**units <= max(most, _ALWAYS_EXACT)
    # The opposite of a swap has the opposite result, so a slow test gets half of its results free.
    is_mirrored = is_slow and not is_exact
    rows = 2**units - 1 if is_exact else most // 2 if is_mirrored else most - 1
    stops_early = is_slow or most > _MANY_DRAWS
    as_bad = defined = 1  # The observed arrangement.
    with progress_bar(terminal, "Testing significance", rows, "swap") as progress:
        for swaps in _every_swap(units) if is_exact else _random_swaps(units, rows):
            values = worsening(swaps)
            progress.update(len(swaps))
            values = np.append(values, -values) if is_mirrored else values
            as_bad += int(np.count_nonzero(values >= as_bad_from))
            defined += int(np.count_nonzero(~np.isnan(values)))
            if not is_exact and (
                as_bad > _ENOUGH_AS_BAD or (stops_early and _is_settled(as_bad, defined, level))
            ):
                break
    return as_bad / defined


def _is_settled(as_bad: int, drawn: int, level: float) -> bool:
    counts = np.array([as_bad]), np.array([drawn])
    low, high = (bound(*counts, _CERTAIN, upper, by_video=False) for upper in (False, True))
    return high <= level or low > level


def has_doubled(new: Ints, old: Ints, level: float) -> bool:
    """Says whether counts per image more than doubled in total, and the rise is significant."""
    rises = (new - old)[new != old].astype(np.float64)
    is_over_double = new.sum() > 2 * old.sum()
    return (
        is_over_double
        and p_value(lambda swaps: (1 - 2 * swaps) @ rises, len(rises), level) <= level
    )


def _every_swap(units: int) -> Iterator[Floats]:
    for start in range(1, 2**units, _BATCH_ROWS):
        numbers = np.arange(start, min(start + _BATCH_ROWS, 2**units))
        yield (numbers[:, None] >> np.arange(units) & 1).astype(np.float64)


def _random_swaps(units: int, draws: int) -> Iterator[Floats]:
    random = np.random.RandomState(0)  # Unlike Generator, the same in every NumPy release.
    batch = max(1, min(_BATCH_ROWS, _BATCH_VALUES // units))
    for start in range(0, draws, batch):
        shape = (min(batch, draws - start), (units + 7) // 8)
        bits = np.unpackbits(random.randint(256, size=shape, dtype=np.uint8), axis=1, count=units)
        yield bits.astype(np.float64)
