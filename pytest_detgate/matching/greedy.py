"""One-to-one assignment: each detection in turn takes the best truth that is still free."""

from __future__ import annotations

import numpy as np

from pytest_detgate.boxes import Ints
from pytest_detgate.matching.ordering import levels, order_by, run_starts
from pytest_detgate.matching.pairs import NOISE, Pairs

_LEAST_PROGRESS = 0.2  # The share of the open pairs that a round must settle to be worth another.


def by_preference(pairs: Pairs, by_distance: bool, first_wins: bool = False) -> Pairs:
    """Sorts each detection's pairs: the highest IoU, the nearest centre, then the last truth."""
    starts = run_starts(pairs.detection)
    has_choice = ~starts
    has_choice[:-1] |= ~starts[1:]
    places = np.flatnonzero(has_choice)
    if not len(places):
        return pairs
    choices = pairs[places]
    keys: list[Ints] = [np.cumsum(starts[places]), levels(-choices.iou, pairs.noise)]
    if by_distance:
        keys.append(levels(choices.distance, NOISE))
    keys.append(choices.truth if first_wins else len(pairs.truths) - choices.truth)
    order = np.arange(len(pairs))
    order[places] = places[order_by(*keys)]
    return pairs[order]


class Assignment:
    """Grows as it is offered pairs, in order of detection and then of preference."""

    def __init__(self, truths: int, detections: int) -> None:
        self.truth_of = np.full(detections, -1, np.int32)
        self.detection_of = np.full(truths, -1, np.int32)
        self._first_pair = np.empty(truths, np.intp)

    def free(self, pairs: Pairs) -> Pairs:
        return pairs[(self.detection_of[pairs.truth] < 0) & (self.truth_of[pairs.detection] < 0)]

    def offer(self, pairs: Pairs) -> None:
        """Takes free pairs. Rounds give the same result as going through them one by one."""
        while offered := len(pairs):
            self._accept_unrivalled(pairs)
            pairs = self.free(pairs)
            # A chain of overlaps settles one link a round, which would take quadratic time.
            if len(pairs) > offered * (1 - _LEAST_PROGRESS):
                self._accept_in_turn(pairs)
                return

    def _accept_unrivalled(self, pairs: Pairs) -> None:
        """Accepts each pair that comes first for both its detection and its truth."""
        self._first_pair[pairs.truth] = len(pairs)
        np.minimum.at(self._first_pair, pairs.truth, np.arange(len(pairs)))
        favourites = np.flatnonzero(run_starts(pairs.detection))
        accepted = pairs[favourites[self._first_pair[pairs.truth[favourites]] == favourites]]
        self._accept(accepted.truth, accepted.detection)

    def _accept_in_turn(self, pairs: Pairs) -> None:
        takers: dict[int, int] = {}
        served = -1
        for truth, detection in zip(pairs.truth.tolist(), pairs.detection.tolist(), strict=True):
            if detection != served and truth not in takers:
                takers[truth] = served = detection
        self._accept(np.array(list(takers)), np.array(list(takers.values())))

    def _accept(self, truth: Ints, detection: Ints) -> None:
        self.truth_of[detection] = truth
        self.detection_of[truth] = detection
