"""The objects that went wrong since the baseline."""

from __future__ import annotations

import numpy as np

from pytest_detgate.core.boxes import Boxes, Ints, Mask
from pytest_detgate.core.duplicates import duplicate_groups
from pytest_detgate.core.ordering import best_first, order_by, places_in_runs, run_starts
from pytest_detgate.matching import Matcher
from pytest_detgate.matching.search import BoxesByImage
from pytest_detgate.model_run import Outcomes, Scope

_AT_ONCE = 16_384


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


def less_identical(one: Boxes, rows: Ints, other: Boxes, other_rows: Ints) -> tuple[Ints, Ints]:
    """The rows left on each side once boxes of one image, class and place pair off, one to one.

    Where one side has more copies of a box, its lowest-scored are left.
    """
    if not len(rows) or not len(other_rows):
        return rows, other_rows
    sides = BoxesByImage.by_image(one, rows), BoxesByImage.by_image(other, other_rows)
    cuts = np.union1d(*(side.image[_AT_ONCE::_AT_ONCE] for side in sides))
    blocks = (np.split(np.asarray(side.rows), side.starts_of(cuts)) for side in sides)
    left, other_left = [], []
    for some, others in zip(*blocks, strict=True):
        kinds = duplicate_groups(one[some], other[others])
        kind, other_kind = np.split(kinds, [len(some)])
        left.append(_surplus(one, some, kind, np.bincount(other_kind, minlength=len(kinds))))
        other_left.append(
            _surplus(other, others, other_kind, np.bincount(kind, minlength=len(kinds)))
        )
    return np.concatenate(left), np.concatenate(other_left)


def _surplus(boxes: Boxes, rows: Ints, kind: Ints, on_other_side: Ints) -> Ints:
    """The rows of each kind beyond the number that the other side has."""
    partners = on_other_side[kind]
    is_surplus = partners == 0
    shared: Ints = np.flatnonzero(~is_surplus & (np.bincount(kind)[kind] > partners))
    if boxes.score is not None:
        shared = shared[best_first(boxes.score[rows[shared]])]
    shared = shared[order_by(kind[shared])]
    is_surplus[shared] = places_in_runs(run_starts(kind[shared])) >= partners[shared]
    return rows.compress(is_surplus)
