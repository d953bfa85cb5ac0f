"""``Comparison``: the candidate beside its baseline, and the mistakes that are new."""

from __future__ import annotations

from functools import cache, cached_property
from typing import TYPE_CHECKING, TextIO

import numpy as np

from pytest_detgate.core.boxes import Boxes, Ints, Mask
from pytest_detgate.core.duplicates import duplicate_groups
from pytest_detgate.core.ordering import best_first, order_by, places_in_runs, run_starts
from pytest_detgate.matching import Matcher
from pytest_detgate.matching.search import BoxesByImage
from pytest_detgate.metrics.metric import Measurement, Metric, Options
from pytest_detgate.model_run import ModelRun, Scope

if TYPE_CHECKING:
    from pytest_detgate.metrics.video import Footage

_AT_ONCE = 16_384


class Comparison:
    """The runs that gates are judged on. It caches each measurement.

    ``why_no_baseline`` is the error for the gates that need a baseline, where there is none.
    Slow work draws a progress bar on ``terminal``.
    """

    def __init__(
        self,
        candidate: ModelRun,
        baseline: ModelRun | None = None,
        why_no_baseline: str = "",
        terminal: TextIO | None = None,
    ) -> None:
        self.candidate, self.baseline, self.why_no_baseline = candidate, baseline, why_no_baseline
        self.dataset, self.terminal = candidate.dataset, terminal
        self.measure = cache(self._measure)
        self._is_new_false_positive = cache(self._find_new_false_positives)

    def _measure(self, metric: Metric, scope: Scope, options: Options) -> Measurement:
        return metric.measure(self, scope, options)

    @cached_property
    def footage(self) -> Footage:
        from pytest_detgate.metrics.video import Footage  # Still images do not need this code.

        return Footage(self.dataset, self.terminal)

    @property
    def both(self) -> tuple[ModelRun, ModelRun]:
        """Gives the candidate and the baseline, for code that runs only if there is a baseline."""
        assert self.baseline
        return self.candidate, self.baseline

    @cached_property
    def baseline_alone(self) -> Comparison:
        """Puts the baseline in the candidate's place, so that it can be measured and explained."""
        alone = Comparison(self.both[1])
        if self.dataset.images.video is not None:
            alone.footage = self.footage
        return alone

    @property
    def each(self) -> list[Comparison]:
        """Gives this, and then ``baseline_alone`` if there is a baseline."""
        return [self, self.baseline_alone] if self.baseline else [self]

    @cached_property
    def at_every_score(self) -> Comparison:
        """Counts all of the candidate's detections, as if it had no ``min_score``."""
        return Comparison(self.candidate.counting(self.candidate.detections), self.baseline)

    def new_misses(self, scope: Scope) -> Ints:
        """Gives the rows of the truths that the baseline finds and the candidate misses."""
        candidate, baseline = self.both
        misses = candidate.select(scope).misses
        return misses[baseline.per_truth(scope.size).is_hit[misses]]

    def new_false_positives(self, scope: Scope) -> Ints:
        """Gives the rows of the candidate's false positives that match none of the baseline's."""
        false = self.candidate.select(scope).false_positives
        return false[self._is_new_false_positive(self.candidate.matched_size(scope.size))[false]]

    def _find_new_false_positives(self, size: str | None) -> Mask:
        """Pairs false positives across sizes, so that a box which grew past a boundary is not new.

        Unchanged boxes pair first. By the criteria alone, a box with no area would never pair, and
        a neighbour could take another box's partner.
        """
        candidate, baseline = self.both
        new, old = candidate.detections, baseline.detections
        old_rows, rows = less_identical(old, _false(baseline, size), new, _false(candidate, size))
        matcher = Matcher(old, new, baseline.rules.criteria_for(baseline.detection_size))
        with candidate.naming_images():
            partner = matcher.pair_off(old_rows, rows).truth_of[rows]
        is_new = np.zeros(len(new), bool)
        is_new[rows[partner < 0]] = True
        return is_new


def _false(run: ModelRun, size: str | None) -> Ints:
    in_all, in_size = run.per_detection(), run.per_detection(size)
    return np.flatnonzero(in_all.is_false_positive | in_size.is_false_positive)


def less_identical(one: Boxes, rows: Ints, other: Boxes, other_rows: Ints) -> tuple[Ints, Ints]:
    """Pairs off the boxes that two sets have in common, and gives the rows left in each.

    Where one set has more copies of a box, its lowest-scored copies are left.
    """
    if not len(rows) or not len(other_rows):
        return rows, other_rows
    by_image = BoxesByImage.by_image(one, rows), BoxesByImage.by_image(other, other_rows)
    starts = {image for one_set in by_image for image in one_set.image[_AT_ONCE::_AT_ONCE]}
    cuts = np.array(sorted(starts), np.int64)
    batches = (np.split(np.asarray(one_set.rows), one_set.starts_of(cuts)) for one_set in by_image)
    left, other_left = [], []
    for some, others in zip(*batches, strict=True):
        groups = duplicate_groups(one[some], other[others])
        group, other_group = np.split(groups, [len(some)])
        left.append(_surplus(one, some, group, np.bincount(other_group, minlength=len(groups))))
        other_left.append(
            _surplus(other, others, other_group, np.bincount(group, minlength=len(groups)))
        )
    return np.concatenate(left), np.concatenate(other_left)


def _surplus(boxes: Boxes, rows: Ints, group: Ints, in_other_set: Ints) -> Ints:
    """Gives the rows of each group of copies beyond the number that the other set has."""
    partners = in_other_set[group]
    is_surplus = partners == 0
    shared: Ints = np.flatnonzero(~is_surplus & (np.bincount(group)[group] > partners))
    if boxes.score is not None:
        shared = shared[best_first(boxes.score[rows[shared]])]
    shared = shared[order_by(group[shared])]
    is_surplus[shared] = places_in_runs(run_starts(group[shared])) >= partners[shared]
    return rows.compress(is_surplus)
