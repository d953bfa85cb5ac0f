"""One-to-one assignment: each detection in turn takes the best truth that is still free."""

from __future__ import annotations

import numpy as np

from pytest_detgate.core.boxes import Ints, Mask
from pytest_detgate.core.ordering import levels, order_by, run_starts
from pytest_detgate.matching.pairs import NOISE, Pairs

_LEAST_PROGRESS = 0.2  # The share of the open pairs that a round must settle to be worth another.
_FEW_PAIRS = 50  # A plain loop settles so many sooner than a round does.


def by_preference(
    pairs: Pairs, kept: Mask, by_distance: bool, first_wins: bool = False
) -> tuple[Ints, Ints]:
    """The truths and detections of the ``kept`` pairs, with each detection's sorted: the highest
    IoU, the nearest centre, then the last truth."""
    places = np.flatnonzero(kept)
    detection = pairs.detection.take(places)
    starts = run_starts(detection)
    has_choice = ~starts
    has_choice[:-1] |= ~starts[1:]
    if len(slots := np.flatnonzero(has_choice)):
        choices = places.take(slots)
        keys: list[Ints] = [np.cumsum(starts.take(slots))]
        keys.append(levels(-pairs.iou.take(choices), pairs.noise))
        if by_distance:
            keys.append(levels(pairs.distance.take(choices), NOISE))
        step = 1 if first_wins else -1  # A detection's pairs come in the order of their truths.
        places[slots] = choices[::step][order_by(*(key[::step] for key in keys))]
    return pairs.truth.take(places), detection


class Assignment:
    """Grows as it is offered pairs, in order of detection and then of preference."""

    def __init__(self, truths: int, detections: int) -> None:
        self.truth_of = np.full(detections, -1, np.int32)
        self.detection_of = np.full(truths, -1, np.int32)
        self._first_pair = np.empty(truths, np.intp)

    def is_taken(self, truth: Ints) -> Mask:
        return self.detection_of.take(truth) >= 0

    def offer(self, truth: Ints, detection: Ints) -> None:
        """Takes free pairs. Rounds give the same result as going through them one by one."""
        while (offered := len(truth)) > _FEW_PAIRS:
            self._accept_unrivalled(truth, detection)
            free = np.flatnonzero(~self.is_taken(truth) & (self.truth_of.take(detection) < 0))
            truth, detection = truth.take(free), detection.take(free)
            # A chain of overlaps settles one link a round, which would take quadratic time.
            if len(truth) > offered * (1 - _LEAST_PROGRESS):
                break
        self._accept_in_turn(truth, detection)

    def _accept_unrivalled(self, truth: Ints, detection: Ints) -> None:
        """Accepts each pair that comes first for both its detection and its truth."""
        places = np.arange(len(truth))
        self._first_pair[truth] = len(truth)
        np.minimum.at(self._first_pair, truth, places)
        accepted = np.flatnonzero(run_starts(detection) & (self._first_pair.take(truth) == places))
        self.accept(truth.take(accepted), detection.take(accepted))

    def _accept_in_turn(self, truths: Ints, detections: Ints) -> None:
        takers: dict[int, int] = {}
        served = -1
        for truth, detection in zip(truths.tolist(), detections.tolist(), strict=True):
            if detection != served and truth not in takers:
                takers[truth] = served = detection
        self.accept(np.fromiter(takers, np.intp), np.fromiter(takers.values(), np.intp))

    def accept(self, truth: Ints, detection: Ints) -> None:
        self.truth_of[detection] = truth.astype(np.int32)
        self.detection_of[truth] = detection.astype(np.int32)
