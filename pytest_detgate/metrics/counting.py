"""Hits, misses and false positives of one model in a scope: in all, by image and by cell."""

from __future__ import annotations

from functools import cache

import numpy as np

from pytest_detgate.boxes import Ints, Mask
from pytest_detgate.outcomes import Outcomes, Scope
from pytest_detgate.spec.metrics import Counts

_AT_ONCE = 262_144  # Bounds the memory that counting takes.


class Counter:
    """Only ``by_image`` fills in the image-level fields of Counts, since they cost a pass."""

    def __init__(self, outcomes: Outcomes) -> None:
        self.outcomes = outcomes
        self.images_in = cache(self._images_in)
        self.image_count = cache(lambda name: int(self.images_in(name).sum()))
        self.by_class = cache(self._by_class)

    def _images_in(self, slice_name: str | None) -> Mask:
        if slice_name is None:
            return np.ones(len(self.outcomes.validation_set.images), dtype=bool)
        return self.outcomes.slices[slice_name]

    def _by_class(self, size: str | None, slice_name: str | None) -> Ints:
        """Rows of hits, misses and false positives, with a column per class."""
        outcomes = self.outcomes
        return self._tally(
            Scope(None, size, slice_name),
            outcomes.truths.class_id,
            outcomes.detections.class_id,
            len(outcomes.validation_set.classes),
        )

    def _tally(self, scope: Scope, of_truth: Ints, of_detection: Ints, bins: int) -> Ints:
        chosen = self.outcomes.select(scope)
        table = np.zeros((3, bins), np.int64)
        sides = (
            (of_truth, chosen.hits),
            (of_truth, chosen.misses),
            (of_detection, chosen.false_positives),
        )
        for counts, (key, rows) in zip(table, sides, strict=True):
            for start in range(0, len(rows), _AT_ONCE):
                counts += np.bincount(key[rows[start : start + _AT_ONCE]], minlength=bins)
        return table

    def total(self, scope: Scope) -> Counts:
        table = self.by_class(scope.size, scope.slice)
        tally = table.sum(axis=1) if scope.class_id is None else table[:, scope.class_id]
        hits, misses, false_positives = tally.tolist()
        return Counts(hits, misses, false_positives, self.image_count(scope.slice), 0, 0)

    def by_image(self, scope: Scope) -> Counts:
        """One entry per image of the set, zero outside the slice."""
        truths, inside = self.outcomes.truths, self.images_in(scope.slice)
        hits, misses, false_positives = self._tally(
            scope, truths.image, self.outcomes.detections.image, len(inside)
        )
        of_any_size = self.outcomes.select(Scope(scope.class_id))
        empty = inside.copy()
        empty[truths.image[of_any_size.hits]] = empty[truths.image[of_any_size.misses]] = False
        return Counts(hits, misses, false_positives, inside, empty, empty & (false_positives > 0))

    def classes_in(self, scope: Scope) -> list[int]:
        every = range(len(self.outcomes.validation_set.classes))
        return list(every) if scope.class_id is None else [scope.class_id]

    def cells_in(self, scope: Scope) -> list[Scope]:
        sizes = [scope.size]
        if scope.size is None:
            sizes = [*self.outcomes.spec.sizes] or sizes
        classes = self.classes_in(scope)
        return [Scope(class_id, size, scope.slice) for class_id in classes for size in sizes]
