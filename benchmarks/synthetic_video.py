"""Seeded synthetic alarms and outcomes per frame, for the calibration of the video metrics."""

from __future__ import annotations

import numpy as np

ALARMS_PER_HOUR = 10
FPS = 25
FRAMES = 30 * FPS
REALARM = 2 * FPS


def _even(random, videos):
    return np.ones(videos)


def _gamma(shape):
    return lambda random, videos: random.gamma(shape, 1 / shape, videos)


def _few_bad(random, videos):
    return np.where(random.random(videos) < 0.1, 9, 1 / 9)


def _unequal(random, videos):
    return random.lognormal(-0.5, 1, videos)


# Each has the videos' relative rates, their hours, and the mean alarms of one false lock.
SPREADS = {
    "even": (_even, _even, 1),
    "even, unequal lengths": (_even, _unequal, 1),
    "mild": (_gamma(2), _even, 1),
    "strong": (_gamma(0.5), _even, 1),
    "strong, unequal lengths": (_gamma(0.5), _unequal, 1),
    "a few bad videos": (_few_bad, _even, 1),
    "long locks": (_even, _even, 5),
}


def alarms_in_hours(random, videos, spread):
    """Gives each video's alarms and hours, and the alarms of each lock."""
    relative_rates, lengths, per_lock = SPREADS[spread]
    hours = lengths(random, videos)
    locks = random.poisson(ALARMS_PER_HOUR / per_lock * hours * relative_rates(random, videos))
    bursts = random.geometric(1 / per_lock, locks.sum()).astype(float)
    return np.bincount(np.repeat(np.arange(videos), locks), bursts, videos), hours, bursts


# The rest give a row of flags for each video, with one flag for each frame that is wrong.


def _spans(random, expected, median):
    """Flags a Poisson number of spans in each video, whose lengths are log-normal."""
    flags = np.zeros((len(expected), FRAMES), bool)
    videos = np.repeat(np.arange(len(expected)), random.poisson(expected))
    starts = random.integers(FRAMES, size=len(videos))
    lengths = np.ceil(random.lognormal(np.log(median), 1, len(videos))).astype(int)
    for video, start, length in zip(videos, starts, lengths, strict=True):
        flags[video, start : start + length] = True
    return flags


def false_locks(random, videos, times=1, flickers=False):
    """Gives both models' false frames. A flicker raises an alarm at each chance in one video."""
    clutter = random.gamma(0.5, 1, videos)
    new, old = _spans(random, times * clutter, 10), _spans(random, clutter, 10)
    new[0, ::REALARM] |= flickers
    return new, old


def gaps(random, videos, stretch=1, lost=0):
    """Gives both models' missed frames. The candidate loses the first target for `lost` s."""
    difficulty = random.gamma(1, 2, videos)
    new, old = _spans(random, difficulty, 5 * stretch), _spans(random, difficulty, 5)
    new[0, : lost * FPS] = True
    return new, old


def unseen_targets(random, videos, rate=0.1):
    """Gives gaps, where the baseline never sees 10% of the targets, and both the same 5%."""
    hard = random.random(videos) < 0.05
    return tuple(
        missed | (hard | (random.random(videos) < (own - 0.05) / 0.95))[:, None]
        for missed, own in zip(gaps(random, videos), (rate, 0.1), strict=True)
    )


def is_unseen(missed):
    return missed.all(axis=1).astype(int)


def longest_gaps(missed):
    so_far = missed.cumsum(axis=1)
    return (so_far - np.maximum.accumulate(so_far * ~missed, axis=1)).max(axis=1)


def alarms(false):
    counts = np.zeros(len(false), int)
    for video in np.flatnonzero(false.any(axis=1)):
        frames = np.flatnonzero(false[video])
        while len(frames):
            counts[video] += 1
            frames = frames[frames >= frames[0] + REALARM]
    return counts
