"""The bound on false alarms per hour: Poisson's for even alarms, and wider where they bunch."""

import re

import numpy as np
import pytest
from scipy.stats import chi2, gamma

from pytest_detgate.metrics.bounds import hourly_bound, hours_needed
from tests.metrics.video.clips import BOX, false_rows, truth_rows, write_clips


def poisson_bound(alarms, hours, confidence=0.95, upper=True):
    """Garwood's exact bound."""
    if upper:
        return chi2.ppf(confidence, 2 * alarms + 2) / 2 / hours
    return chi2.ppf(1 - confidence, 2 * alarms) / 2 / hours if alarms else 0


def bound(alarms, hours=None, confidence=0.95, upper=True, bursts=()):
    hours = np.ones(len(alarms)) if hours is None else np.array(hours, float)
    return hourly_bound(np.array(alarms, float), hours, confidence, upper, np.array(bursts, float))


@pytest.mark.parametrize("confidence", [0.5, 0.95, 0.999999])
@pytest.mark.parametrize("upper", [True, False])
@pytest.mark.parametrize(
    ("alarms", "hours"),
    [
        ([0], [3]),
        ([0] * 200, [0.015] * 200),
        ([17], [2]),
        ([4, 4, 4], [1, 1, 1]),
        ([3, 2, 3, 2], [1, 1, 1, 1]),
        ([1, 10, 100], [0.1, 1, 10]),
        ([1, 0, 1, 0], [0.01, 9, 0.02, 5]),
        ([40_000] * 2, [200] * 2),
        ([10**6] * 2, [5000] * 2),
    ],
    ids=lambda numbers: str(numbers[:4]),
)
def test_even_alarms_get_the_exact_poisson_bound(alarms, hours, confidence, upper):
    exact = poisson_bound(sum(alarms), sum(hours), confidence, upper)
    found = bound(alarms, hours, confidence, upper, bursts=[1] * min(sum(alarms), 100))
    assert found == pytest.approx(exact, rel=1e-6)


def test_no_bound_is_narrower_than_poissons():
    random = np.random.default_rng(0)
    for videos in random.integers(1, 12, 60):
        hours, confidence = random.lognormal(0, 2, videos), random.choice([0.5, 0.8, 0.95, 0.9999])
        alarms = random.poisson(hours * random.gamma(0.2, 20, videos))
        low, high = (
            bound(alarms, hours, confidence, upper)
            - poisson_bound(alarms.sum(), hours.sum(), confidence, upper)
            for upper in (False, True)
        )
        assert low < 1e-6
        assert high > -1e-6


def test_the_fewer_videos_hold_the_alarms_the_wider_the_bound():
    bounds = [bound([60 // bad] * bad + [0] * (20 - bad)) for bad in (20, 10, 5, 2, 1)]
    assert bounds == sorted(set(bounds))


def test_a_bunch_worked_out_by_hand():
    # The first video has 6 more than the others, which is half of all 12 alarms.
    variance, extra = 4 / 3 * (4.5**2 + 3 * 1.5**2), 1 + 5 * (1 + 7 / 2)
    mean, variance = 12 + extra, variance + extra**2
    expected = gamma.ppf(0.95, mean**2 / variance, scale=variance / mean) / 4
    assert bound([7.5, 1.5, 1.5, 1.5]) == pytest.approx(expected)


def test_a_burst_counts_like_a_video_that_holds_it():
    assert bound([9], [10], bursts=[9]) == pytest.approx(bound([9] + [0] * 9))


@pytest.mark.parametrize("alarms", [[0, 0], [3, 3], [9, 0, 1, 0]])
def test_the_hours_needed_are_about_enough(alarms):
    hours, limit = np.ones(len(alarms)), 0.5 + 1.2 * np.mean(alarms)
    copies = hours_needed(np.array(alarms, float), hours, limit, 0.95) / len(alarms)
    assert bound(alarms * int(0.6 * copies)) > limit >= bound(alarms * int(copies + 1))
    assert hours_needed(np.array(alarms, float), hours, np.mean(alarms), 0.95) is None


def gate_on(project, videos, minutes, false_positives, limit):
    truths = [(f"v{at}", 120 * minutes, *[""] * 6) for at in range(videos)]
    gate = f"max_false_alarms_per_hour: {limit}, confidence: 0.95"
    write_clips(project, truth_rows(".", "v0") + truths, false_positives, gate, "fps: 2")
    return project.evaluate().gates[0]


@pytest.mark.parametrize("videos", [1, 3, 60])
def test_no_alarm_in_three_hours_proves_one_an_hour(project, videos):
    assert gate_on(project, videos, 180 // videos, [], 1).outcome == "passed"
    short = gate_on(project, videos, 179 // videos, [], 1)
    assert short.outcome == "failed"
    assert "the set needs 3 h of video" in short.advice[0]


def test_alarms_in_one_video_or_one_lock_prove_less_than_scattered_ones(project):
    def lone(video, first):
        return false_rows([BOX], f"v{video}", first)

    scattered = [row for video in range(6) for row in lone(video, 1)]
    in_one_video = [row for at in range(6) for row in lone(0, 1 + 100 * at)]
    assert gate_on(project, 6, 30, scattered, 3.95).outcome == "passed"
    assert gate_on(project, 6, 30, scattered, 3.94).outcome == "failed"
    assert gate_on(project, 6, 30, in_one_video, 10).outcome == "failed"
    assert gate_on(project, 1, 180, in_one_video, 3.95).outcome == "passed"
    lock = gate_on(project, 1, 180, false_rows([BOX] * 120, "v0"), 10)
    assert (lock.value, lock.outcome) == (2, "failed")
    assert float(re.search(r"needs ([\d.]+) h", lock.advice[0])[1]) > 3
