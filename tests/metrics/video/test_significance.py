"""`significance` on video metrics: the p-value over videos, and what is never chance."""

import itertools
import math
import random
import re

import pytest

from tests.metrics.video import plain_loop
from tests.metrics.video.clips import (
    BOX,
    false_rows,
    hit_rows,
    truth_rows,
    write_clips,
    write_patterns,
)

RULES = plain_loop.Rules(needed=2, window=3)


def exact_p_value(new, old, statistic):
    """Lets the two models change places on every subset of the videos."""
    rises = []
    for swaps in itertools.product([1, -1], repeat=len(new)):
        pairs = [(one, other)[::swap] for one, other, swap in zip(new, old, swaps, strict=True)]
        one, other = map(statistic, zip(*pairs, strict=True))
        rises.append(0 if one == other else one - other)
    return sum(rise >= rises[0] for rise in rises) / len(rises)


def p_value_of(gate):
    return float(re.search(r"p = ([\d.]+) over", f"{gate.message} {gate.remark} {gate.advice}")[1])


@pytest.mark.parametrize(
    ("gate", "field", "statistic"),
    [
        ("max_missed_targets_increase: 0", "time_to_detect", lambda t: t.count(math.inf)),
        ("max_missed_target_rate_increase: 0", "time_to_detect", lambda t: t.count(math.inf)),
        ("percentile: 75, max_dropout_increase: 0", "dropout", lambda t: sorted(t)[5]),
        (
            "percentile: 50, max_time_to_detect_increase: 0",
            "time_to_detect",
            lambda t: sorted(t)[3],
        ),
    ],
    ids=["count", "rate", "dropout", "time"],
)
def test_the_p_value_is_that_of_every_exchange_of_videos(project, gate, field, statistic):
    tested = 0
    for rng in map(random.Random, range(5)):
        new, old = (["".join(rng.choices(odds, k=9)) for _ in range(8)] for odds in ("Hmm", "Hm"))
        write_patterns(project, new, f"significance: 0.1, {gate}", "fps: 1, confirm: 2 of 3", old)
        (result,) = project.evaluate().gates
        if 0 < result.value < math.inf and "baseline confirms" not in result.message:
            times = (
                [getattr(plain_loop.target([c == "H" for c in p], 1, RULES), field) for p in model]
                for model in (new, old)
            )
            assert p_value_of(result) == pytest.approx(exact_p_value(*times, statistic), rel=5e-3)
            tested += 1
    assert tested >= 2


@pytest.mark.parametrize("metric", ["false_alarms", "false_alarms_per_hour"])
@pytest.mark.parametrize(
    ("new", "outcome"), [([3, 3, 3, 4, 4, 2], "failed"), ([4, 3, 3, 1, 4, 2], "passed")]
)
def test_false_alarms_are_exchanged_video_by_video(project, metric, new, outcome):
    def rows(alarms):
        return [row for at, n in enumerate(alarms) for row in false_rows([BOX] * n, f"v{at}")]

    truths = [row for at in range(6) for row in truth_rows("." * (4 + at), f"v{at}")]
    gate, old = f"significance: 0.05, max_{metric}_increase: 0", [2] * 6
    write_clips(project, truths, rows(new), gate, "fps: 1, realarm: 1s", rows(old))
    (result,) = project.evaluate().gates
    assert result.outcome == outcome
    assert p_value_of(result) == pytest.approx(exact_p_value(new, old, sum), rel=5e-3)


def test_an_infinite_rise_is_never_chance(project):
    gate = "significance: 0.05, percentile: 95, max_time_to_detect_increase: 1h"
    write_patterns(project, ["mm"] + ["Hm"] * 9, gate, baseline=["Hm"] * 10)
    (result,) = project.evaluate().gates
    assert (result.value, result.outcome) == (math.inf, "failed")


@pytest.mark.parametrize("percentile", ["", "percentile: 100, "])
@pytest.mark.parametrize(("limit", "outcome"), [("1s", "failed"), ("5s", "passed")])
@pytest.mark.parametrize("metric", ["dropout", "time_to_detect"])
def test_the_worst_target_is_never_chance(project, metric, limit, outcome, percentile):
    others, gate = (
        ["Hm" * 20] * 9,
        f"significance: 0.05, {percentile}max_{metric}_increase: {limit}",
    )
    write_patterns(project, ["m" * 50 + "H", *others], gate, baseline=["H" * 51, *others])
    assert project.evaluate().gates[0].outcome == outcome


@pytest.mark.parametrize(
    ("frames", "outcome"),
    [(range(1, 120, 20), "failed"), (range(1, 100, 20), "passed"), (range(1, 20), "passed")],
    ids=["five more alarms", "four more alarms", "one more alarm in many frames"],
)
def test_alarms_that_more_than_double_in_one_video_are_not_chance(project, frames, outcome):
    truths = [(f"v{at}", 120, *[""] * 6) for at in range(6)]
    new, old = [("v3", frame, "uav", *BOX) for frame in frames], false_rows([BOX] * 5, "v3")
    write_clips(
        project, truths, new, "significance: 0.05, max_false_alarms_increase: 0", "fps: 1", old
    )
    (result,) = project.evaluate().gates
    assert result.value > 0
    assert result.outcome == outcome
    assert outcome == "passed" or "from 1 to 6. They rose most in 'v3' (+5)" in result.advice[0]


@pytest.mark.parametrize(("lost", "outcome"), [(5, "failed"), (4, "passed")])
def test_a_swarm_that_is_lost_in_one_video_is_not_chance(project, lost, outcome):
    swarm = [("swarm", 1, at, "uav", 20 * at, 0, 20 * at + 9, 9) for at in range(lost)]
    others = [row for at in range(5) for row in truth_rows("Hmmmm", f"v{at}")]
    found = [row for at in range(5) for row in hit_rows("H", f"v{at}")]
    old = found + [(video, frame, *box) for video, frame, _, *box in swarm]
    gate = "significance: 0.05, max_missed_targets_increase: 0"
    write_clips(project, swarm + others, found, gate, baseline=old)
    assert project.evaluate().gates[0].outcome == outcome
