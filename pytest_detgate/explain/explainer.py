"""Answers what a failure or a report asks about one model's mistakes."""

from __future__ import annotations

from functools import cache, cached_property

import numpy as np

from pytest_detgate.boxes import Ints
from pytest_detgate.explain.causes import Causes, FalsePositiveCauses, MissCauses
from pytest_detgate.explain.listing import most_telling
from pytest_detgate.explain.mix_ups import MixUp, likely_mix_up
from pytest_detgate.explain.reasons import Reasons, stray_findings
from pytest_detgate.explain.repeats import repeated_rows
from pytest_detgate.outcomes import Outcomes, Scope
from pytest_detgate.outcomes.changes import Changes
from pytest_detgate.result.mistakes import Kind, MistakeGroup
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
        strays = cache(lambda: stray_findings(candidate))
        self._reasons = cache(lambda size: Reasons(candidate, detections, size, strays))
        self._groups = cache(self._make_groups)

    def misses(self, scope: Scope, most: int) -> tuple[MistakeGroup, ...]:
        """The new ones first, if there is a baseline. Empty groups are left out."""
        return self._groups("miss", scope, most)

    def false_positives(self, scope: Scope, most: int) -> tuple[MistakeGroup, ...]:
        return self._groups("false positive", scope, most)

    def mix_ups(self, scope: Scope) -> list[str]:
        """Sentences on what seems wrong with the export, where it bears on the scope."""
        class_id = scope.class_id
        return [
            found.text for found in self._mix_ups if class_id is None or found.classes[class_id]
        ]

    def rows(self, kind: Kind, scope: Scope) -> Ints:
        """Of truths for misses, and of detections for false positives."""
        selection = self._candidate.select(scope)
        return selection.misses if kind == "miss" else selection.false_positives

    def new_rows(self, kind: Kind, scope: Scope) -> Ints:
        """Those of ``rows`` that went wrong since the baseline; none if there is no baseline."""
        if self._changes is None:
            return np.empty(0, np.intp)
        if kind == "miss":
            return self._changes.new_misses(scope)
        return self._changes.new_false_positives(scope)

    def causes(self, kind: Kind, rows: Ints, size: str | None = None) -> Causes:
        reasons = self._reasons(self._candidate.matched_size(size))
        with self._candidate.naming_images():
            if kind == "miss":
                return MissCauses(reasons, rows, self._changes.baseline if self._changes else None)
            return FalsePositiveCauses(reasons, rows)

    @cached_property
    def _mix_ups(self) -> list[MixUp]:
        found = (look(self._candidate, self._detections) for look in (likely_mix_up, repeated_rows))
        return list(filter(None, found))

    def _make_groups(self, kind: Kind, scope: Scope, most: int) -> tuple[MistakeGroup, ...]:
        plain, newly, also = _TITLES[kind]
        rows = self.rows(kind, scope)
        groups = {plain: rows}
        if self._changes:
            new = self.new_rows(kind, scope)
            groups = {newly: new, also: np.delete(rows, np.searchsorted(rows, new))}
        return tuple(
            self._group(title, kind, some, scope.size, most)
            for title, some in groups.items()
            if len(some)
        )

    def _group(
        self, title: str, kind: Kind, rows: Ints, size: str | None, most: int
    ) -> MistakeGroup:
        every = self.causes(kind, rows, size)
        shown = most_telling(every.boxes, rows, every.code, most)
        # Details measure every pair of a Causes at once, so the few that are shown get their own.
        few = self.causes(kind, shown, size)
        first = tuple(map(few.mistake, range(len(shown))))
        return MistakeGroup(title, len(rows), dict(every.counts().most_common()), first)
