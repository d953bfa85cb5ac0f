"""The objects that went wrong since the baseline."""

from __future__ import annotations

from functools import cached_property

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
        self._pairings: dict[str | None, _Pairing] = {}

    def new_misses(self, scope: Scope) -> Ints:
        """Rows of the truths that the baseline found and the candidate misses."""
        size = self.candidate.matched_size(scope.size)
        if size not in self._was_found:
            self._was_found[size] = self.baseline.is_found(size)
        misses = self.candidate.select(scope).misses
        return misses[self._was_found[size][misses]]

    def new_false_positives(self, scope: Scope) -> Ints:
        """Rows of the candidate's false positives with no counterpart among the baseline's."""
        false = self.candidate.select(scope).false_positives
        return false[self._pairing(scope).is_new[false]]

    def new_false_positives_at_any_score(self, scope: Scope) -> Ints:
        """Those that score at least t are the new false positives if ``min_score`` were t.

        That is exact at the deployed score. Elsewhere it errs towards too many, where a box
        competes with an unchanged one for its counterpart.
        """
        rows = self.candidate.narrow_detections(self.candidate.rows_of_class(scope.class_id), scope)
        false = rows[self.candidate.matches(scope.size).is_false[rows]]
        return false[self._pairing(scope).is_new_at_any_score[false]]

    def _pairing(self, scope: Scope) -> _Pairing:
        size = self.candidate.matched_size(scope.size)
        if size not in self._pairings:
            self._pairings[size] = _Pairing(self.candidate, self.baseline, size)
        return self._pairings[size]


class _Pairing:
    """Pairs false positives across sizes, so that a box which grew past a boundary is not new.

    Unchanged boxes pair first: by the criteria alone, one with no area would never pair, and a
    neighbour could take another's counterpart.
    """

    def __init__(self, candidate: Outcomes, baseline: Outcomes, size: str | None) -> None:
        self._candidate = candidate
        self._old, self._new = baseline.detections, candidate.detections
        criteria = baseline.criteria_for(baseline.detection_size)
        self._matcher = Matcher(self._old, self._new, criteria)
        self._is_false = _is_false(candidate, size)
        self._old_changed, changed = self._less_unchanged(
            np.flatnonzero(_is_false(baseline, size) & baseline.deployed),
            np.flatnonzero(self._is_false & candidate.deployed),
        )
        self._old_free, unpaired = self._less_similar(self._old_changed, changed)
        self.is_new = np.zeros(len(self._new), bool)
        self.is_new[unpaired] = True

    @cached_property
    def is_new_at_any_score(self) -> Mask:
        """Goes on below the deployed score, with the counterparts that are left."""
        lower = np.flatnonzero(self._is_false & ~self._candidate.deployed)
        old_free, without_free_twin = self._less_unchanged(self._old_free, lower)
        _, without_twin = self._less_unchanged(self._old_changed, lower)
        is_new = self.is_new.copy()
        is_new[without_free_twin] = True
        is_new[without_twin] = False
        is_new[self._less_similar(old_free, without_twin)[1]] = True
        return is_new

    def _less_unchanged(self, old_rows: Ints, new_rows: Ints) -> tuple[Ints, Ints]:
        return less_identical(self._old, old_rows, self._new, new_rows)

    def _less_similar(self, old_rows: Ints, new_rows: Ints) -> tuple[Ints, Ints]:
        """The rows left on each side once the matcher has paired them by the spec's criteria."""
        with self._candidate.naming_images():
            paired = self._matcher.pair_off(old_rows, new_rows)
        return old_rows[paired.detection_of[old_rows] < 0], new_rows[paired.truth_of[new_rows] < 0]


def _is_false(outcomes: Outcomes, size: str | None) -> Mask:
    return outcomes.matches().is_false | outcomes.matches(size).is_false
