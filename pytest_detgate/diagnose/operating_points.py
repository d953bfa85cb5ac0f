"""Counts one model's hits and mistakes at each ``min_score`` that makes a difference."""

from __future__ import annotations

import math
from decimal import ROUND_FLOOR, Decimal

import numpy as np

from pytest_detgate.core.boxes import Floats, Ints
from pytest_detgate.metrics.ratios import reaching
from pytest_detgate.model_run import ModelRun, Scope
from pytest_detgate.result import OperatingPoint, Tally


class OperatingPoints:
    """The counts of a scope at each of some rising scores.

    A ``min_score`` between two of the scores gives the counts of the higher one. So each score
    stands for a range, and an infinite score for the range in which nothing is detected. No
    ``min_score`` below ``lowest`` is suggested.
    """

    def __init__(
        self, run: ModelRun, scope: Scope, scores: Floats, lowest: float = -math.inf
    ) -> None:
        ranking, score = run.unranked(scope), run.detections.score
        assert score is not None
        self.scores, self._lowest, self._truths = scores, lowest, ranking.truths
        self._lowest_seen = float(score.min())
        self.hits = reaching(score[ranking.rows[ranking.is_hit]], scores)
        self.false_positives = reaching(score[ranking.rows[~ranking.is_hit]], scores)
        self.f1 = 2 * self.hits / np.maximum(self._truths + self.hits + self.false_positives, 1)

    def counts(self, at: int) -> Tally:
        hits = int(self.hits[at])
        return Tally(hits, self._truths - hits, int(self.false_positives[at]))

    def best(self, among: Ints, merit: Floats | None = None) -> int:
        """Gives the index with the most merit, which is F1 unless stated. The last wins a tie."""
        merit = self.f1 if merit is None else merit
        return int(among[::-1][merit[among[::-1]].argmax()])

    def point(self, at: int, is_low_end: bool = False) -> OperatingPoint:
        """Gives the counts, with a short min_score from one end of the range that gives them."""
        score, below = float(self.scores[at]), float(self.scores[at - 1]) if at else -math.inf
        if is_low_end and not at:  # The counts below the model's lowest score are not known.
            score = self._lowest_seen
        for digits in range(2, 18):
            if at and (is_low_end or math.isinf(score)):
                short = float(_floor(below, digits) + Decimal(10) ** -digits)
            else:
                short = float(_floor(score, digits))
            if below < short <= score and short >= self._lowest:
                return OperatingPoint(short, self.counts(at))
        exact = math.nextafter(below, math.inf) if math.isinf(score) else score
        return OperatingPoint(exact, self.counts(at))


def _floor(number: float, digits: int) -> Decimal:
    return Decimal(repr(number)).scaleb(digits).to_integral(ROUND_FLOOR).scaleb(-digits)
