"""The video metrics as plain loops over exact fractions, to hold the array code against."""

import math
from collections import defaultdict
from fractions import Fraction
from itertools import groupby
from typing import NamedTuple

from tests.oracle import squared_distance


class Rules(NamedTuple):
    """The keys of the spec's `video`: `confirm` is `needed` of `window`."""

    needed: int = 1
    window: int = 1
    realarm: Fraction = Fraction(10)
    radius: Fraction = Fraction(16)


class Target(NamedTuple):
    hits: int
    time_to_detect: Fraction
    dropout: Fraction


def target(is_hit, frame_time, rules):
    """Measures one target from its frames in order. None if they are too few to confirm it."""
    if len(is_hit) < rules.needed:
        return None
    time_to_detect = math.inf
    for before in range(len(is_hit)):
        if sum(is_hit[: before + 1][-rules.window :]) >= rules.needed:
            time_to_detect = before * frame_time
            break
    longest = max((len(list(run)) for hit, run in groupby(is_hit) if not hit), default=0)
    return Target(sum(is_hit), time_to_detect, longest * frame_time)


def nearest_rank(values, percentile=100):
    return sorted(values)[math.ceil(len(values) * Fraction(str(percentile)) / 100) - 1]


def is_near(one, other, rules):
    """A box's `image` is the place of its frame in the video."""
    reach = max(rules.radius, min(max(box.width, box.height) for box in (one, other)))
    reaches = max(abs(one.image - other.image), 1)
    return squared_distance(one, other) <= (reaches * reach) ** 2


def alarms(false_positives, truths, frame_time, rules):
    """The frames at which the false positives of one class in one video raise an alarm."""
    truths_at, lone_at = defaultdict(list), defaultdict(list)
    for truth in truths:
        truths_at[truth.image].append(truth)
    for box in false_positives:
        if not any(is_near(box, truth, rules) for truth in truths_at[box.image]):
            lone_at[box.image].append(box)
    raised = []
    for frame in sorted(lone_at):
        for box in lone_at[frame]:
            support = sum(
                any(is_near(box, other, rules) for other in lone_at.get(frame - back, []))
                for back in range(rules.window)
            )
            is_armed = not raised or (frame - raised[-1]) * frame_time >= rules.realarm
            if support >= rules.needed and is_armed:
                raised.append(frame)
    return raised
