"""Answers what a failure or a report asks about one model's mistakes."""

from __future__ import annotations

from collections import Counter
from functools import cache, cached_property

import numpy as np

from pytest_detgate.boxes import Boxes, Ints
from pytest_detgate.explain.causes import (
    CAUSE_OF,
    Causes,
    Reason,
    causes_of_false_positives,
    causes_of_misses,
)
from pytest_detgate.explain.details import Details
from pytest_detgate.explain.mix_ups import MixUp, likely_mix_up
from pytest_detgate.explain.repeats import repeated_rows
from pytest_detgate.outcomes import Outcomes, Scope
from pytest_detgate.outcomes.changes import Changes
from pytest_detgate.result.mistakes import Kind, Mistake, MistakeGroup
from pytest_detgate.sources.dataset import Detections

# With no baseline; new since the baseline; the baseline's too.
_TITLES = {
    "miss": ("missed", "newly missed", "also missed by the baseline"),
    "false positive": ("false positives", "new false positives", "also false in the baseline"),
}


class Explainer:
    """Costs nothing until asked, and works nothing out twice."""

    def __init__(self, candidate: Outcomes, changes: Changes | None, detections: Detections):
        self._candidate, self._changes, self._detections = candidate, changes, detections
        self._of_false = cache(lambda: causes_of_false_positives(candidate))
        self._of_misses = cache(
            lambda size: causes_of_misses(candidate, detections, size, self._of_false())
        )
        self._groups = cache(self._make_groups)

    def misses(self, scope: Scope, most: int) -> tuple[MistakeGroup, ...]:
        """The new ones first, if there is a baseline. Empty groups are left out."""
        return self._groups("miss", scope, most)

    def false_positives(self, scope: Scope, most: int) -> tuple[MistakeGroup, ...]:
        return self._groups("false positive", scope, most)

    def mix_ups(self, scope: Scope) -> list[str]:
        """Sentences on what seems wrong with the export, where it bears on the scope."""
        class_id = scope.class_id
        return [one.text for one in self._mix_ups if class_id is None or one.classes[class_id]]

    def boxes(self, kind: Kind) -> Boxes:
        """What the rows of that kind of mistake index."""
        return self._candidate.truths if kind == "miss" else self._candidate.detections

    def rows(self, kind: Kind, scope: Scope) -> Ints:
        selection = self._candidate.select(scope)
        return selection.misses if kind == "miss" else selection.false_positives

    def new_rows(self, kind: Kind, scope: Scope) -> Ints:
        """Those of ``rows`` that went wrong since the baseline; none if there is no baseline."""
        if self._changes is None:
            return np.empty(0, np.intp)
        if kind == "miss":
            return self._changes.new_misses(scope)
        return self._changes.new_false_positives(scope)

    def causes(self, kind: Kind, size: str | None = None) -> Causes:
        with self._candidate.naming_images():
            if kind == "miss":
                return self._of_misses(self._candidate.matched_size(size))
            return self._of_false()

    def describe(self, kind: Kind, rows: Ints, size: str | None = None) -> tuple[Mistake, ...]:
        baseline = self._changes.baseline if self._changes else None
        details = Details(self._candidate, self._detections, baseline, size)
        of_kind = details.of_misses if kind == "miss" else details.of_false_positives
        return tuple(of_kind(self.causes(kind, size), rows))

    @cached_property
    def _mix_ups(self) -> list[MixUp]:
        found = (look(self._candidate, self._detections) for look in (likely_mix_up, repeated_rows))
        return list(filter(None, found))

    def _make_groups(self, kind: Kind, scope: Scope, most: int) -> tuple[MistakeGroup, ...]:
        plain, newly, also = _TITLES[kind]
        rows = self.rows(kind, scope)
        parts = {plain: rows}
        if self._changes:
            new = self.new_rows(kind, scope)
            parts = {newly: new, also: np.delete(rows, np.searchsorted(rows, new))}
        groups = []
        for title, some in parts.items():
            if len(some):
                reasons = self.causes(kind, scope.size).reason[some]
                shown = _most_telling(self.boxes(kind), some, reasons, most)
                first = self.describe(kind, shown, scope.size)
                groups.append(MistakeGroup(title, len(some), count_by_cause(reasons), first))
        return tuple(groups)


def count_by_cause(reasons: Ints) -> dict[str, int]:
    """The most common first."""
    counts: Counter[str] = Counter()
    for reason, count in enumerate(np.bincount(reasons).tolist()):
        if count:
            counts[CAUSE_OF[reason]] += count
    return dict(counts.most_common())


@np.errstate(all="ignore")
def _most_telling(boxes: Boxes, rows: Ints, reasons: Ints, most: int) -> Ints:
    """The heaviest row for each reason, then the other rows, heaviest first. Ties go by image.

    The boldest false positives and the largest misses are the hardest to excuse.
    """
    if boxes.score is None:
        x1, y1, x2, y2 = boxes.xyxy[rows].T
        weight = np.nan_to_num((x2 - x1) * (y2 - y1))
    else:
        weight = boxes.score[rows]
    # Only those that can make the list are sorted.
    heaviest = np.full(len(Reason), -np.inf)
    np.maximum.at(heaviest, reasons, weight)
    least = np.partition(weight, -most)[-most] if len(rows) > most else -np.inf
    order = np.flatnonzero(weight >= np.minimum(heaviest, least).take(reasons))
    order = order[np.lexsort((boxes.image[rows[order]], -weight[order]))]
    leads = np.sort(np.unique(reasons[order], return_index=True)[1])
    return rows[np.append(order[leads], np.delete(order, leads))[:most]]
