import math
import random
from fractions import Fraction
from itertools import accumulate

import numpy as np
import pytest

from pytest_detgate.core.ordering import best_first
from pytest_detgate.metrics.curves import (
    average_precision,
    log_average_miss_rate,
    miss_rate_at_fppi,
)
from pytest_detgate.metrics.curves import points as points_of


def random_curves():
    """Hit flags, the number of truths, and (hits, false positives) after each detection."""
    rng = random.Random(0)
    for _ in range(150):
        share = rng.random()
        flags = [rng.random() < share for _ in range(rng.randrange(40))]
        truths = max(1, sum(flags) + rng.randrange(4))
        points = [(hits, rank - hits) for rank, hits in enumerate(accumulate(map(int, flags)), 1)]
        yield np.array(flags, bool), truths, points


def best_precision(points, least_hits):
    return max((hits / (hits + false) for hits, false in points if hits >= least_hits), default=0)


def test_average_precision_follows_its_definition():
    for flags, truths, points in random_curves():
        area = sum(best_precision(points, hits) for hits in range(1, truths + 1)) / truths
        eleven = sum(best_precision(points, Fraction(n * truths, 10)) for n in range(11)) / 11
        assert average_precision(*points_of(flags), truths, "all-points") == pytest.approx(area)
        assert average_precision(*points_of(flags), truths, "11-point") == pytest.approx(eleven)


@pytest.mark.parametrize("images", [1, 10, 100])
def test_miss_rates_follow_their_definition(images):
    references = [10 ** (step / 4 - 2) for step in range(9)]
    for flags, truths, points in random_curves():
        rates = [
            1 - max((hits for hits, false in points if false / images <= fppi), default=0) / truths
            for fppi in references
        ]
        mean = math.exp(sum(math.log(max(rate, 1e-10)) for rate in rates) / 9)
        assert miss_rate_at_fppi(*points_of(flags), truths, images, 0.1) == pytest.approx(rates[4])
        assert log_average_miss_rate(*points_of(flags), truths, images) == pytest.approx(mean)


def test_an_fppi_exactly_at_the_reference_counts():
    assert miss_rate_at_fppi(*points_of(np.array([False] * 29 + [True])), 1, 100, 0.29) == 0


def test_a_flat_curve_gives_its_miss_rate_exactly():
    assert log_average_miss_rate(*points_of(np.ones(46, bool)), 50, 10) == 0.08


@pytest.mark.parametrize("spread", [1, 1e-15, 1e300])
def test_scores_rank_as_a_stable_sort_would_to_their_last_bit(spread):
    rng = np.random.default_rng(0)
    near = 0.5 + rng.integers(-40, 40, 3_000) * spread
    scores = rng.permutation(np.concatenate([near, -near, [0.0, -0.0, 0.0, 5e-324, -5e-324]]))
    assert best_first(scores).tolist() == sorted(range(len(scores)), key=lambda row: -scores[row])
