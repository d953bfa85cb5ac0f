"""Confidence bounds on a proportion or on a rate per hour, which allow for videos."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from pytest_detgate.core.boxes import Floats, Ints

_MOST_NEEDED = 10**9
_FEWEST_DRAWS = 10_000
_MOST_DRAWS = 200_000
_BATCH_VALUES = 1 << 18


def bound(successes: Ints, trials: Ints, confidence: float, upper: bool, by_video: bool) -> float:
    """Gives the one-sided bound on the pooled proportion. The arrays have an entry per video."""
    if not upper:
        return 1 - bound(trials - successes, trials, confidence, True, by_video)
    independent = _upper(int(successes.sum()), int(trials.sum()), 1 - confidence)
    if not by_video or independent == 1:
        return independent
    return max(independent, _upper_over_videos(successes, trials, 1 - confidence))


def trials_needed(successes: int, trials: int, limit: float, confidence: float) -> int | None:
    """Finds how many independent trials at this rate would bring the bound within the limit."""
    if successes >= limit * trials:
        return None

    def proves(total: int) -> bool:
        return _upper(-(-successes * total // trials), total, 1 - confidence) <= limit

    return _enough(proves, trials)


def videos_needed(successes: Ints, trials: Ints, limit: float, confidence: float) -> int | None:
    """Estimates how many videos like these would bring the upper bound within the limit."""
    present = len(trials)

    def proves(total: int) -> bool:
        return _upper_over_videos(successes, trials, 1 - confidence, total / present) <= limit

    return _enough(proves, present)


def hourly_bound(events: Floats, hours: Floats, confidence: float, upper: bool) -> float:
    """Gives the one-sided bound on the events per hour. The arrays have an entry per video.

    It is the exact Poisson bound if the videos differ by no more than chance explains.
    """
    total, variance, bunch = _bunching(events, hours)
    if upper:
        return _gamma_quantile(total + bunch, variance + bunch**2, confidence) / float(hours.sum())
    return _gamma_quantile(total, variance, 1 - confidence) / float(hours.sum()) if total else 0


def hours_needed(events: Floats, hours: Floats, limit: float, confidence: float) -> float | None:
    """Estimates how many hours like these would bring the upper bound within the limit."""
    (total, variance, bunch), present = _bunching(events, hours), float(hours.sum())
    if total >= limit * present:
        return None

    def proves(minutes: int) -> bool:
        times = minutes / 60 / present
        most = _gamma_quantile(times * total + bunch, times * variance + bunch**2, confidence)
        return most <= limit * minutes / 60

    minutes = _enough(proves, math.ceil(60 * present))
    return None if minutes is None else minutes / 60


def _bunching(events: Floats, hours: Floats) -> tuple[float, float, float]:
    """Gives the total, its variance, and the size of the largest bunch of events.

    The Poisson bound is a gamma quantile that allows for one more event than was seen. Fay and
    Feuer's allows for one more of the heaviest, which here is a video's excess over its share.
    """
    total = float(events.sum())
    excess = events - hours * total / hours.sum()
    between_videos = float(excess @ excess) * len(excess) / max(len(excess) - 1, 1)
    return total, max(total, between_videos), max(1, float(excess.max()))


def _gamma_quantile(mean: float, variance: float, level: float) -> float:
    """Gives a quantile of the gamma distribution that has this mean and this variance."""
    shape = mean**2 / variance
    steps = shape + np.arange(1, 200 + 25 * math.sqrt(shape))
    low, high = 0.0, shape + 10 * math.sqrt(shape) + 40
    for _ in range(60):
        middle = (low + high) / 2
        log_first = shape * math.log(middle) - middle - math.lgamma(shape + 1)
        below = math.exp(log_first) * (1 + float(np.cumprod(middle / steps).sum()))
        low, high = (middle, high) if below < level else (low, middle)
    return high * variance / mean


def _enough(proves: Callable[[int], bool], present: int) -> int | None:
    """Finds the smallest number for which the proof holds, searching upwards from ``present``."""
    too_few, enough = 0, present
    while not proves(enough):
        too_few, enough = enough, 2 * enough
        if enough > _MOST_NEEDED:
            return None
    return bisect_left(range(enough), True, lo=too_few + 1, key=proves)


@lru_cache(maxsize=4096)
def _upper(successes: int, trials: int, risk: float) -> float:
    """Finds the rate at which so few successes have the probability ``risk``.

    Every failed rate prints an interval, and importing SciPy for it takes 0.3 s, more than most
    evaluations. The log of the binomial tail is concave in the log odds, so Newton converges.
    """
    failures = trials - successes
    if not failures:
        return 1.0
    log_ways = math.lgamma(trials + 1) - math.lgamma(successes + 1) - math.lgamma(failures + 1)
    # Terms more than ten standard deviations down the tail add nothing.
    fewer = np.arange(min(successes, 50 + 10 * math.isqrt(successes)))
    term_ratios = (successes - fewer) / (failures + 1 + fewer)
    log_odds = math.log((successes + 1) / failures)
    for _ in range(100):
        odds = math.exp(log_odds)
        terms = 1 + float(np.cumprod(term_ratios / odds).sum())
        log_tail = log_ways + successes * log_odds - trials * math.log1p(odds) + math.log(terms)
        step = (log_tail - math.log(risk)) * terms * (1 + odds) / (failures * odds)
        log_odds += step
        if abs(step) < 1e-9:
            break
    return 1 / (1 + math.exp(-log_odds))


def _upper_over_videos(successes: Ints, trials: Ints, risk: float, repeats: float = 1) -> float:
    """Takes a Bayesian bootstrap over the videos, plus one in which every trial is a success.

    A plain bootstrap cannot draw the bad video that a small set happens to lack, and so claims
    too much. With the extra one this is Gaffke's bound, which for videos of one trial is
    Clopper and Pearson's.
    """
    videos = np.column_stack([successes, trials])[trials > 0].astype(np.float64)
    kinds, counts = np.unique(videos, axis=0, return_counts=True)
    # The extra video is as long as the one that the average trial is in.
    length = np.average(videos[:, 1], weights=videos[:, 1])
    kinds, shapes = np.vstack([kinds, [length, length]]), np.append(counts * repeats, 1)
    draws = int(np.clip(100 / risk, _FEWEST_DRAWS, _MOST_DRAWS))
    random = np.random.RandomState(0)  # Unlike Generator, the same in every NumPy release.
    batch = max(1, _BATCH_VALUES // len(kinds))
    sums = np.vstack(
        [
            random.standard_gamma(shapes, (min(batch, draws - start), len(kinds))) @ kinds
            for start in range(0, draws, batch)
        ]
    )
    rates = np.append(np.sort(sums[:, 0] / sums[:, 1]), 1.0)
    return float(rates[min(draws, int((1 - risk) * (draws + 1)))])
