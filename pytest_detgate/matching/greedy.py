"""Greedy assignment lets each detection in turn take the best truth that is still free."""

from __future__ import annotations

import numpy as np

from pytest_detgate.core.boxes import Ints, Mask
from pytest_detgate.core.ordering import levels, order_by, run_starts
from pytest_detgate.matching.pairs import NOISE, Pairs

_LEAST_PROGRESS = 0.2  # Rounds go on only while each settles this share of the open pairs.
_FEW_PAIRS = 50  # Up to this number of pairs, a plain loop is faster than a round.


class Assignment:
    """An Assignment is a one-to-one matching that grows as pairs are offered to it.

    ``truth_of`` has the shape (detections,) and holds a truth's row. ``detection_of`` has the shape
    (truths,) and holds a detection's row. In both, -1 means that the box is free.
    """

    def __init__(self, truths: int, detections: int) -> None:
        self.truth_of = np.full(detections, -1, np.int32)
        self.detection_of = np.full(truths, -1, np.int32)
        self._first_pair = np.empty(truths, np.intp)

    def is_taken(self, truth: Ints) -> Mask:
        """Return, for each of the given truth rows, whether a detection has taken it."""
        return self.detection_of.take(truth) >= 0

    def offer(self, truth: Ints, detection: Ints) -> None:
        """Accept each pair whose truth and detection are both still free when its turn comes.

        The pairs must join free boxes, and be ordered by detection and then by preference. They are
        settled in rounds of array operations, with the same result as a loop over them.
        """
        while (offered := len(truth)) > _FEW_PAIRS:
            self._accept_unrivalled(truth, detection)
            free = np.flatnonzero(~self.is_taken(truth) & (self.truth_of.take(detection) < 0))
            truth, detection = truth.take(free), detection.take(free)
            # A chain of overlaps settles one link a round, which would take quadratic time.
            if len(truth) > offered * (1 - _LEAST_PROGRESS):
                break
        self._accept_in_turn(truth, detection)

    def release(self, truths: Ints) -> Ints:
        """Free the given truth rows, and return the rows of the detections that had taken them."""
        detections = self.detection_of[truths[self.is_taken(truths)]]
        self.truth_of[detections] = self.detection_of[truths] = -1
        return detections

    def _accept_unrivalled(self, truth: Ints, detection: Ints) -> None:
        """Run one round: accept each pair that comes first for both its detection and its truth."""
        index = np.arange(len(truth))
        self._first_pair[truth] = len(truth)
        np.minimum.at(self._first_pair, truth, index)
        accepted = np.flatnonzero(run_starts(detection) & (self._first_pair.take(truth) == index))
        self._accept(truth.take(accepted), detection.take(accepted))

    def _accept_in_turn(self, truths: Ints, detections: Ints) -> None:
        """Settle the pairs one by one in a plain loop."""
        takers: dict[int, int] = {}
        served = -1
        for truth, detection in zip(truths.tolist(), detections.tolist(), strict=True):
            if detection != served and truth not in takers:
                takers[truth] = served = detection
        self._accept(np.fromiter(takers, np.intp), np.fromiter(takers.values(), np.intp))

    def _accept(self, truth: Ints, detection: Ints) -> None:
        self.truth_of[detection] = truth.astype(np.int32)
        self.detection_of[truth] = detection.astype(np.int32)


def by_preference(
    pairs: Pairs, kept: Mask, by_distance: bool, first_wins: bool = False
) -> tuple[Ints, Ints]:
    """Return the truth rows and detection rows of the ``kept`` pairs, in order of preference.

    The detections stay in their order. Each prefers the highest IoU, then the nearest centre if
    ``by_distance``, then the last truth, or the first if ``first_wins``.
    """
    order = np.flatnonzero(kept)
    detection = pairs.detection.take(order)
    starts = run_starts(detection)
    has_choice = ~starts
    has_choice[:-1] |= ~starts[1:]
    if len(slots := np.flatnonzero(has_choice)):
        choices = order.take(slots)
        keys: list[Ints] = [np.cumsum(starts.take(slots))]
        keys.append(levels(-pairs.iou.take(choices), pairs.noise))
        if by_distance:
            keys.append(levels(pairs.distance.take(choices), NOISE))
        step = 1 if first_wins else -1  # A detection's pairs come in the order of their truths.
        order[slots] = choices[::step][order_by(*(key[::step] for key in keys))]
    return pairs.truth.take(order), detection
