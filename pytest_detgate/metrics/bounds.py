"""Confidence bounds on a proportion or on a rate per hour, which allow for videos."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable
from functools import lru_cache
from statistics import NormalDist

import numpy as np

from pytest_detgate.core.boxes import Floats, Ints

_MOST_NEEDED = 10**9
_FEWEST_DRAWS = 10_000
_MOST_DRAWS = 200_000
_BATCH_VALUES = 1 << 18
_NEARLY_NORMAL = 100_000
_NO_BURSTS: Floats = np.zeros(0)
_GROWTH = 7  # It was chosen by simulation: see docs/statistics.md.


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


def hourly_bound(
    events: Floats, hours: Floats, confidence: float, upper: bool, bursts: Floats = _NO_BURSTS
) -> float:
    """Gives the one-sided bound on the events per hour. It is Poisson's if they do not bunch.

    ``events`` and ``hours`` have an entry per video. ``bursts`` has the number of events in each
    group that has one cause, such as a long false lock.
    """
    (total, variance, largest), present = _bunching(events, hours, bursts), float(hours.sum())
    if upper:
        return _most_events(total, variance, largest, confidence) / present
    return _gamma_quantile(total, variance, 1 - confidence) / present if total else 0


def hours_needed(
    events: Floats, hours: Floats, limit: float, confidence: float, bursts: Floats = _NO_BURSTS
) -> float | None:
    """Estimates how many hours like these would bring the upper bound within the limit."""
    (total, variance, largest), present = _bunching(events, hours, bursts), float(hours.sum())
    if total >= limit * present:
        return None

    def proves(minutes: int) -> bool:
        times = minutes / 60 / present
        most = _most_events(times * total, times * variance, largest, confidence)
        return most <= limit * minutes / 60

    minutes = _enough(proves, math.ceil(60 * present))
    return None if minutes is None else minutes / 60


def _bunching(events: Floats, hours: Floats, bursts: Floats) -> tuple[float, float, float]:
    """Gives the total, its variance, and the size of the largest bunch of events.

    A bunch is a burst, or what one video has beyond the rate of the others.
    """
    total, bessel = float(events.sum()), len(events) / max(len(events) - 1, 1)
    excess = events - hours * total / hours.sum()
    # The variance is at most that of one bunch in each video, so single events are never bunched.
    between_videos = min(bessel * excess @ excess, events @ events)
    largest = max(np.minimum(bessel * excess, events).max(), bursts.max(initial=1))
    return total, float(max(total, between_videos, bursts @ bursts)), float(largest)


def _most_events(total: float, variance: float, largest: float, confidence: float) -> float:
    """Gives the upper bound on the expected number of events.

    The Poisson bound is a gamma quantile that allows for one more event than was seen, and Fay
    and Feuer's for one more of the largest bunch. But a set whose events are in few bunches often
    lacks the large ones, so the extra bunch grows with the largest one's share of the events.
    """
    extra = 1 + (largest - 1) * (1 + _GROWTH * largest / max(total, largest))
    poisson = _gamma_quantile(total + 1, total + 1, confidence)  # It can be higher near 50%.
    return max(poisson, _gamma_quantile(total + extra, variance + extra**2, confidence))


def _gamma_quantile(mean: float, variance: float, level: float) -> float:
    """Gives a quantile of the gamma distribution that has this mean and this variance."""
    shape = mean**2 / variance
    if shape > _NEARLY_NORMAL:  # Wilson and Hilferty's cube is then right to eight digits.
        spread = 1 / math.sqrt(9 * shape)
        return mean * (1 - spread**2 + spread * NormalDist().inv_cdf(level)) ** 3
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

    A plain bootstrap cannot draw a bad video if a small set has none, so its bound is too
    low. With the extra one this is Gaffke's bound, which for videos of one trial is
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
