"""How often `significance` and `confidence` are wrong, on seeded synthetic misses and alarms.

Each video has a miss rate of its own, drawn from a beta distribution. `correlation` is then that
between two frames of one video: at 0 they are independent, and at 1 a video is all or nothing.
"""

from __future__ import annotations

import math
from functools import cache, partial
from types import SimpleNamespace

import numpy as np

from benchmarks import synthetic_video
from benchmarks.synthetic_video import ALARMS_PER_HOUR, FPS, SPREADS
from benchmarks.tables import table
from pytest_detgate.gates.statistics import one_by_one
from pytest_detgate.metrics.bounds import bound, hourly_bound
from pytest_detgate.metrics.permutation_test import has_doubled, p_value

LEVEL = 0.05
CONFIDENCE = 0.95
RUNS = 2000


def video_lengths(random, videos):
    """One target a frame. The median video has 40 frames, and one in twenty has over 125."""
    return np.ceil(random.lognormal(np.log(40), 0.7, videos)).astype(int)


def few_targets(random, videos):
    return random.integers(1, 8, videos)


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


def upper_bounds(seed, runs, videos, correlation, rate, trials=video_lengths):
    """One row a run: with `sequence`, without it, and had `sequence` used a plain bootstrap."""
    random, bounds = np.random.default_rng(seed), []
    for _ in range(runs):
        lengths = trials(random, videos)
        misses = by_video(video_misses(random, lengths, rate, correlation), lengths)
        cautious, naive = (bound(misses, lengths, CONFIDENCE, True, way) for way in (True, False))
        bounds.append((cautious, naive, max(naive, plain_bootstrap(random, misses, lengths))))
    return np.array(bounds)


@cache
def poisson_bound(alarms):
    """Gives the most alarms to expect, had these all been independent."""
    return hourly_bound(np.array([alarms]), np.ones(1), CONFIDENCE, True)


def hourly_bounds(seed, runs, videos, spread):
    """One row a run: the bound and the plain Poisson bound, as multiples of the true rate."""
    random, bounds = np.random.default_rng(seed), []
    for _ in range(runs):
        alarms, hours, bursts = synthetic_video.alarms_in_hours(random, videos, spread)
        cautious = hourly_bound(alarms, hours, CONFIDENCE, True, bursts)
        bounds.append((cautious, poisson_bound(alarms.sum()) / hours.sum()))
    return np.array(bounds) / ALARMS_PER_HOUR


def count_fails(per_video, new, old):
    """The verdict on a rise of 0 in a count, from each model's wrong frames in each video."""
    new, old = per_video(new), per_video(old)
    return is_significant(new - old) or has_doubled(*one_by_one(new, old)[:2], LEVEL)


def dropout_fails(percentile, new, old):
    """The verdict of `max_dropout_increase: 0s` with the paired test, at any percentile."""
    gaps = np.array([synthetic_video.longest_gaps(missed) for missed in (new, old)])
    differing = np.flatnonzero(gaps[0] != gaps[1])
    rank = math.ceil(len(new) * percentile / 100) - 1

    def rise(swaps):
        is_swapped = np.zeros((len(swaps), 1, len(new)), bool)
        is_swapped[:, 0, differing] = swaps
        ranked = np.partition(np.where(is_swapped, gaps[::-1], gaps), rank)[..., rank]
        return ranked[:, 0] - ranked[:, 1]

    is_breach = rise(np.zeros((1, len(differing))))[0] > 0
    return is_breach and (p_value(rise, len(differing), LEVEL) <= LEVEL or frames_doubled(new, old))


def worst_dropout_fails(new, old):
    """The verdict of `max_dropout_increase: 1s`, which no test softens."""
    return synthetic_video.longest_gaps(new).max() - synthetic_video.longest_gaps(old).max() > FPS


def frames_doubled(new, old):
    return has_doubled(new.ravel().astype(np.int8), old.ravel().astype(np.int8), LEVEL)


_DROPOUTS = {
    "equal": synthetic_video.gaps,
    "gaps twice as long": partial(synthetic_video.gaps, stretch=2),
    "one target lost for 10 s": partial(synthetic_video.gaps, lost=10),
}
# Each gate has its verdict, and the candidates that it is tried on.
VIDEO_GATES = {
    "`max_missed_targets_increase: 0`": (
        partial(count_fails, synthetic_video.is_unseen),
        {
            "equal": synthetic_video.unseen_targets,
            "misses 30%, not 10%": partial(synthetic_video.unseen_targets, rate=0.3),
        },
    ),
    "`max_false_alarms_increase: 0`": (
        partial(count_fails, synthetic_video.alarms),
        {
            "equal": synthetic_video.false_locks,
            "twice the false locks": partial(synthetic_video.false_locks, times=2),
            "flickers in one video": partial(synthetic_video.false_locks, flickers=True),
        },
    ),
    "`percentile: 90, max_dropout_increase: 0s`": (partial(dropout_fails, 90), _DROPOUTS),
    "`max_dropout_increase: 1s`": (worst_dropout_fails, _DROPOUTS),
    "`max_dropout_increase: 0s`, if it were tested": (partial(dropout_fails, 100), _DROPOUTS),
}


def _failure_rows(seed, runs, candidate_rate):
    columns = ("with `sequence`", "without `sequence`", "without `significance`")
    for correlation in (0, 0.1, 0.5):
        for videos in (10, 30, 100):
            rates = failure_rates(seed, runs, videos, correlation, candidate_rate)
            shares = {name: f"{rate:.1%}" for name, rate in zip(columns, rates, strict=True)}
            yield {"correlation": str(correlation), "videos": str(videos), **shares}


def _video_failure_rows(seed, runs):
    for gate, (fails, candidates) in VIDEO_GATES.items():
        for candidate, models in candidates.items():
            row = {"gate": gate, "candidate": candidate}
            for videos in (10, 30, 100):
                random = np.random.default_rng(seed)
                failed = [fails(*models(random, videos)) for _ in range(runs)]
                row[f"{videos} videos"] = f"{np.mean(failed):.1%}"
            yield row


def _coverage_rows(seed, runs, rate, correlations, trials):
    columns = ("with `sequence`", "without `sequence`", "a plain bootstrap")
    for correlation in correlations:
        for videos in (5, 20, 100):
            bounds = upper_bounds(seed, runs, videos, correlation, rate, trials)
            shares = {
                name: f"{np.mean(column >= rate):.1%} ({np.median(column):.1%})"
                for name, column in zip(columns, bounds.T, strict=True)
            }
            yield {"correlation": str(correlation), "videos": str(videos), **shares}


def _target_rows(seed, runs):
    for row in _coverage_rows(seed, runs, 0.05, (0, 0.5), few_targets):
        correlation, videos, cautious, naive, _ = row.values()
        yield {
            "correlation": correlation,
            "videos": videos,
            "the bound": cautious,
            "Clopper-Pearson": naive,
        }


def _hourly_rows(seed, runs):
    for spread in SPREADS:
        row = {"alarms": spread}
        for videos in (3, 10, 30, 200):
            cautious, naive = hourly_bounds(seed, runs, videos, spread).T
            covered = f"{np.mean(cautious >= 1):.1%} / {np.mean(naive >= 1):.1%}"
            row[f"{videos} videos"] = f"{covered} ({np.median(cautious / naive):.1f}x)"
        yield row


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
        _coverage_rows(bench.seed, runs, 0.05, (0, 0.1, 0.5, 1), video_lengths),
    )
    yield from video_calibration(bench.seed, runs)


def video_calibration(seed, runs):
    yield table(
        f"A model that misses 5% of the targets: how often the bound covers that, of {runs:,} runs",
        _target_rows(seed, runs),
    )
    yield table(
        f"Ten false alarms an hour: how often the bound covers that, of {runs:,} runs",
        _hourly_rows(seed, runs),
    )
    runs = -(-runs // 2)
    yield table(
        f"Video gates with `significance`: how often they fail, of {runs:,} runs",
        _video_failure_rows(seed, runs),
    )


if __name__ == "__main__":
    for text in calibration(SimpleNamespace(seed=0, scale=1)):
        print(text, flush=True)
