"""How often `significance` and `confidence` are wrong, on seeded synthetic misses.

Each video has a miss rate of its own, drawn from a beta distribution. `correlation` is then that
between two frames of one video: at 0 they are independent, and at 1 a video is all or nothing.
"""

from __future__ import annotations

from types import SimpleNamespace

import numpy as np

from benchmarks.tables import table
from pytest_detgate.metrics.bounds import bound
from pytest_detgate.metrics.permutation_test import has_doubled, p_value

LEVEL = 0.05
CONFIDENCE = 0.95
RUNS = 2000


def video_lengths(random, videos):
    """One target a frame. The median video has 40 frames, and one in twenty has over 125."""
    return np.ceil(random.lognormal(np.log(40), 0.7, videos)).astype(int)


def video_misses(random, lengths, rate, correlation):
    """Whether each frame is missed, video after video."""
    if correlation == 0:
        rates = np.full(len(lengths), rate)
    elif correlation == 1:
        rates = random.random(len(lengths)) < rate
    else:
        weight = 1 / correlation - 1
        rates = random.beta(weight * rate, weight * (1 - rate), len(lengths))
    return random.random(lengths.sum()) < np.repeat(rates, lengths)


def by_video(values, lengths):
    return np.add.reduceat(values.astype(int), np.cumsum(lengths) - lengths)


def is_significant(extra_misses):
    """The verdict of `max_misses_increase: 0`, from the change in each image or video."""
    changes = extra_misses[extra_misses != 0].astype(float)
    total = changes.sum()
    return (
        total > 0
        and p_value(lambda swaps: total - 2 * swaps @ changes, len(changes), LEVEL) <= LEVEL
    )


def failure_rates(seed, runs, videos, correlation, candidate_rate):
    """With `sequence`, without it, and without `significance`. The baseline misses 10%."""
    random, failed = np.random.default_rng(seed), []
    for _ in range(runs):
        lengths = video_lengths(random, videos)
        # Some frames are too hard for both models. The other misses are each model's own.
        hard = video_misses(random, lengths, 0.05, correlation)
        old, new = (
            hard | video_misses(random, lengths, (rate - 0.05) / 0.95, correlation)
            for rate in (0.1, candidate_rate)
        )
        extra = new.astype(int) - old
        over_videos = is_significant(by_video(extra, lengths))
        over_videos = over_videos or has_doubled(new.astype(int), old.astype(int), LEVEL)
        failed.append((over_videos, is_significant(extra), extra.sum() > 0))
    return np.mean(failed, axis=0)


def plain_bootstrap(random, misses, lengths):
    drawn = random.integers(len(lengths), size=(1000, len(lengths)))
    return np.quantile(misses[drawn].sum(axis=1) / lengths[drawn].sum(axis=1), CONFIDENCE)


def upper_bounds(seed, runs, videos, correlation, rate):
    """One row a run: with `sequence`, without it, and had `sequence` used a plain bootstrap."""
    random, bounds = np.random.default_rng(seed), []
    for _ in range(runs):
        lengths = video_lengths(random, videos)
        misses = by_video(video_misses(random, lengths, rate, correlation), lengths)
        cautious, naive = (bound(misses, lengths, CONFIDENCE, True, way) for way in (True, False))
        bounds.append((cautious, naive, max(naive, plain_bootstrap(random, misses, lengths))))
    return np.array(bounds)


def _failure_rows(seed, runs, candidate_rate):
    columns = ("with `sequence`", "without `sequence`", "without `significance`")
    for correlation in (0, 0.1, 0.5):
        for videos in (10, 30, 100):
            rates = failure_rates(seed, runs, videos, correlation, candidate_rate)
            shares = {name: f"{rate:.1%}" for name, rate in zip(columns, rates, strict=True)}
            yield {"correlation": str(correlation), "videos": str(videos), **shares}


def _coverage_rows(seed, runs, rate):
    columns = ("with `sequence`", "without `sequence`", "a plain bootstrap")
    for correlation in (0, 0.1, 0.5, 1):
        for videos in (5, 20, 100):
            bounds = upper_bounds(seed, runs, videos, correlation, rate)
            shares = {
                name: f"{np.mean(column >= rate):.1%} ({np.median(column):.1%})"
                for name, column in zip(columns, bounds.T, strict=True)
            }
            yield {"correlation": str(correlation), "videos": str(videos), **shares}


def calibration(bench):
    runs = max(1, round(RUNS * bench.scale))
    yield table(
        f"Two models that both miss 10%: how often the gate fails, of {runs:,} runs",
        _failure_rows(bench.seed, runs, 0.1),
    )
    yield table(
        f"From 10% missed to 15%: how often the gate fails, of {runs:,} runs",
        _failure_rows(bench.seed, runs, 0.15),
    )
    yield table(
        f"A model that misses 5%: how often the bound covers that, of {runs:,} runs (its median)",
        _coverage_rows(bench.seed, runs, 0.05),
    )


if __name__ == "__main__":
    for text in calibration(SimpleNamespace(seed=0, scale=1)):
        print(text, flush=True)
