"""Why a gate is red: the cause of each mistake, and the mix-ups behind a wholesale failure."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, cached_property

import numpy as np

from pytest_detgate.boxes import Boxes, Floats, Ints
from pytest_detgate.explain.causes import Causes, FalsePositiveCauses, MissCauses, place_text
from pytest_detgate.explain.listing import most_telling
from pytest_detgate.explain.mix_ups import MixUp, likely_mix_up
from pytest_detgate.explain.reasons import Reasons, Strays
from pytest_detgate.explain.repeats import repeated_rows
from pytest_detgate.matching.pairs import edges_of
from pytest_detgate.outcomes import Outcomes, Scope
from pytest_detgate.outcomes.changes import Changes
from pytest_detgate.result.mistakes import Mistake, MistakeGroup
from pytest_detgate.sources.dataset import Detections

__all__ = ["Causes", "Explainer"]

_Groups = tuple[MistakeGroup, ...]


class Explainer:
    """Costs nothing until asked, and works nothing out twice."""

    def __init__(self, candidate: Outcomes, changes: Changes | None, detections: Detections):
        self._candidate, self._changes, self._detections = candidate, changes, detections
        strays = cache(lambda: Strays(candidate))
        self._reasons = cache(lambda size: Reasons(candidate, detections, size, strays()))
        self._groups: dict[tuple[str, Scope, int], _Groups] = {}

    def misses(self, scope: Scope, most: int) -> _Groups:
        """The new ones first, if there is a baseline. Empty groups are left out."""
        if (key := ("misses", scope, most)) not in self._groups:
            rows = self._candidate.select(scope).misses
            new = self._changes.new_misses(scope) if self._changes else None
            titles = "missed", "newly missed", "also missed by the baseline"
            self._groups[key] = tuple(
                self._group(title, self._candidate.truths, some, self.miss_causes, scope, most)
                for title, some in _new_first(titles, rows, new)
            )
        return self._groups[key]

    def false_positives(self, scope: Scope, most: int) -> _Groups:
        if (key := ("false positives", scope, most)) not in self._groups:
            rows = self._candidate.select(scope).false_positives
            new = self._changes.new_false_positives(scope) if self._changes else None
            titles = "false positives", "new false positives", "also false in the baseline"
            boxes, causes = self._candidate.detections, self.false_positive_causes
            self._groups[key] = tuple(
                self._group(title, boxes, some, causes, scope, most)
                for title, some in _new_first(titles, rows, new)
            )
        return self._groups[key]

    def miss_causes(self, rows: Ints, size: str | None = None) -> Causes:
        """``rows`` are missed truths; ``other`` holds rows of detections."""
        reasons = self._reasons(self._candidate.matched_size(size))
        with self._candidate.naming_images():
            return MissCauses(reasons, rows, self._changes.baseline if self._changes else None)

    def false_positive_causes(self, rows: Ints, size: str | None = None) -> Causes:
        """``rows`` are false positives; ``other`` holds rows of truths."""
        with self._candidate.naming_images():
            return FalsePositiveCauses(self._reasons(self._candidate.matched_size(size)), rows)

    def mix_ups(self, scope: Scope | None = None) -> list[str]:
        """Sentences on what seems wrong with the export, where it bears on the scope."""
        class_id = scope.class_id if scope else None
        return [
            found.text for found in self._mix_ups if class_id is None or found.classes[class_id]
        ]

    @cached_property
    def _mix_ups(self) -> list[MixUp]:
        found = (look(self._candidate, self._detections) for look in (likely_mix_up, repeated_rows))
        return list(filter(None, found))

    def _group(
        self,
        title: str,
        boxes: Boxes,
        rows: Ints,
        causes_of: Callable[[Ints, str | None], Causes],
        scope: Scope,
        most: int,
    ) -> MistakeGroup:
        every = causes_of(rows, scope.size)
        counts = np.bincount(every.code, minlength=len(every.names)).tolist()
        by_cause = sorted(zip(every.names, counts, strict=True), key=lambda pair: -pair[1])
        # The boldest false positives and the largest misses are the hardest to excuse.
        weight = _area(boxes, rows) if boxes.score is None else boxes.score[rows]
        shown = rows[most_telling(weight, boxes.image[rows], every.code, most)]
        first = self._mistakes(boxes, shown, causes_of(shown, scope.size))
        return MistakeGroup(title, len(rows), {name: n for name, n in by_cause if n}, first)

    def _mistakes(self, boxes: Boxes, rows: Ints, causes: Causes) -> tuple[Mistake, ...]:
        names = self._candidate.validation_set
        columns = (boxes.image[rows], boxes.class_id[rows], boxes.xyxy[rows], causes.code)
        return tuple(
            Mistake(
                names.images[image],
                names.classes[class_id],
                tuple(box),
                place_text(box, names.in_pixels),
                causes.names[code],
                causes.detail(index),
            )
            for index, (image, class_id, box, code) in enumerate(
                zip(*(column.tolist() for column in columns), strict=True)
            )
        )


def _new_first(
    titles: tuple[str, str, str], rows: Ints, new: Ints | None
) -> list[tuple[str, Ints]]:
    plain, newly, also = titles
    groups = [(plain, rows)]
    if new is not None:
        groups = [(newly, new), (also, np.delete(rows, np.searchsorted(rows, new)))]
    return [(title, some) for title, some in groups if len(some)]


@np.errstate(all="ignore")
def _area(boxes: Boxes, rows: Ints) -> Floats:
    x1, y1, x2, y2 = edges_of(boxes, rows)
    area: Floats = np.nan_to_num((x2 - x1) * (y2 - y1))
    return area
