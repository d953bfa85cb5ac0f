"""The objects that went wrong since the baseline."""

from __future__ import annotations

import numpy as np

from pytest_detgate.boxes import Ints, Mask
from pytest_detgate.matching import Matcher
from pytest_detgate.matching.identical import less_identical
from pytest_detgate.outcomes.model import Outcomes
from pytest_detgate.outcomes.scopes import Scope


class Changes:
    """Each result is a subset of ``candidate.select(scope)``."""

    def __init__(self, candidate: Outcomes, baseline: Outcomes) -> None:
        self.candidate = candidate
        self.baseline = baseline
        self._was_found: dict[str | None, Mask] = {}
        self._is_new: dict[str | None, Mask] = {}

    def new_misses(self, scope: Scope) -> Ints:
        """Rows of the truths that the baseline found and the candidate misses."""
        size = self.candidate.matched_size(scope.size)
        if size not in self._was_found:
            self._was_found[size] = self.baseline.is_found(size)
        misses = self.candidate.select(scope).misses
        return misses[self._was_found[size][misses]]

    def new_false_positives(self, scope: Scope) -> Ints:
        """Rows of the candidate's false positives with no counterpart among the baseline's."""
        size = self.candidate.matched_size(scope.size)
        if size not in self._is_new:
            self._is_new[size] = _without_counterpart(self.candidate, self.baseline, size)
        false = self.candidate.select(scope).false_positives
        return false[self._is_new[size][false]]


def _without_counterpart(candidate: Outcomes, baseline: Outcomes, size: str | None) -> Mask:
    """Pairs false positives across sizes, so that a box which grew past a boundary is not new.

    Unchanged boxes pair first: by the criteria alone, one with no area would never pair, and a
    neighbour could take another's counterpart.
    """
    old, new = baseline.detections, candidate.detections
    old_rows, rows = less_identical(old, _false(baseline, size), new, _false(candidate, size))
    matcher = Matcher(old, new, baseline.criteria_for(baseline.detection_size))
    with candidate.naming_images():
        counterpart = matcher.pair_off(old_rows, rows).truth_of[rows]
    is_new = np.zeros(len(new), bool)
    is_new[rows[counterpart < 0]] = True
    return is_new


def _false(model: Outcomes, size: str | None) -> Ints:
    is_false = model.matches().is_false | model.matches(size).is_false
    return np.flatnonzero(is_false & model.deployed)
