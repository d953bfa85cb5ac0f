"""The objects that went wrong since the baseline."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from pytest_detgate.boxes import Boxes, Ints, Mask
from pytest_detgate.matching import Matcher
from pytest_detgate.matching.ordering import best_first, order_by, places_in_runs, run_starts
from pytest_detgate.matching.pairs import edges_of
from pytest_detgate.outcomes.model import Outcomes
from pytest_detgate.outcomes.scopes import Scope

_GRID = 2**20  # Edges are the same if they round to the same millionth or so.
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)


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
        """The rows left on each side once identical boxes have paired off, one to one."""
        if not len(old_rows) or not len(new_rows):
            return old_rows, new_rows
        kind = _kinds(np.hstack([_describe(self._old, old_rows), _describe(self._new, new_rows)]))
        old_kind, new_kind = kind[: len(old_rows)], kind[len(old_rows) :]
        return (
            _surplus(self._old, old_rows, old_kind, np.bincount(new_kind, minlength=len(kind))),
            _surplus(self._new, new_rows, new_kind, np.bincount(old_kind, minlength=len(kind))),
        )

    def _less_similar(self, old_rows: Ints, new_rows: Ints) -> tuple[Ints, Ints]:
        """The rows left on each side once the matcher has paired them by the spec's criteria."""
        with self._candidate.naming_images():
            paired = self._matcher.assign(self._matcher.qualifying(old_rows, new_rows))
        return old_rows[paired.detection_of[old_rows] < 0], new_rows[paired.truth_of[new_rows] < 0]


def _is_false(outcomes: Outcomes, size: str | None) -> Mask:
    return outcomes.matches().is_false | outcomes.matches(size).is_false


@np.errstate(all="ignore")
def _describe(boxes: Boxes, rows: Ints) -> Ints:
    """A column of six whole numbers per box, equal for identical boxes."""
    edges = np.rint(edges_of(boxes, rows) * _GRID) + 0.0  # Adding 0 turns -0.0 into 0.0.
    return np.vstack([boxes.image[rows], boxes.class_id[rows], edges.view(np.int64)])


def _kinds(described: Ints) -> Ints:
    """Numbers the distinct columns. A hash brings equal ones together; it never decides."""
    digest = np.zeros(described.shape[1], np.uint64)
    for numbers in described:
        digest = (digest ^ numbers.view(np.uint64)) * _SCRAMBLE
        digest ^= digest >> np.uint64(32)
    order = np.argsort(digest)
    starts = np.logical_or.reduce([run_starts(numbers[order]) for numbers in described])
    kind = np.empty(len(order), np.int64)
    kind[order] = np.cumsum(starts) - 1
    return kind


def _surplus(boxes: Boxes, rows: Ints, kind: Ints, on_other_side: Ints) -> Ints:
    """The rows of each kind beyond the number that the other side has, lowest scores first out."""
    partners = on_other_side[kind]
    is_surplus = partners == 0
    shared: Ints = np.flatnonzero(~is_surplus & (np.bincount(kind)[kind] > partners))
    if boxes.score is not None:
        shared = shared[best_first(boxes.score[rows[shared]])]
    shared = shared[order_by(kind[shared])]
    is_surplus[shared] = places_in_runs(run_starts(kind[shared])) >= partners[shared]
    return rows.compress(is_surplus)
