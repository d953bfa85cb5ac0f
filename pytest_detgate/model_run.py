"""``ModelRun``: what became of each truth and each detection when one model met a ``Dataset``."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple, replace

from pytest_detgate.core.boxes import Boxes, Floats, Ints, Mask
from pytest_detgate.core.dataset import Dataset, Detections
from pytest_detgate.core.errors import DataError
from pytest_detgate.core.ordering import best_first, order_by, run_starts
from pytest_detgate.core.waivers import Covered
from pytest_detgate.matching import Matches, TooManyPairs, TruthCriteria
from pytest_detgate.matching.rules import MatchCache, MatchRules

_COUNTED_AT_ONCE = 262_144  # This bounds the memory that counting takes.


class Scope(Struct, frozen=True):
    """The part of the set that a gate looks at. A field that is None takes all of its kind."""

    class_id: int | None = None
    size: str | None = None
    slice: str | None = None
    video: int | None = None


WHOLE_SET = Scope()


class TruthOutcomes(Struct, frozen=True):
    """A table with one row per truth. A truth that is neither a hit nor a miss is not counted."""

    is_hit: Mask
    """A detection at or above ``min_score`` found it."""
    is_miss: Mask
    found_by: Ints
    """The row of the detection that finds it at any score, or -1."""


class DetectionOutcomes(Struct, frozen=True):
    """A table with one row per detection."""

    is_false_positive: Mask
    """It is at or above ``min_score``, finds no truth, and lies on none that is ignored."""
    finds: Ints
    """The row of the truth that it finds whatever its score is, or -1."""


class Counts(NamedTuple):
    """The numbers that every count and rate is made of. A field is a number or an array."""

    hits: Any
    misses: Any
    false_positives: Any
    images: Any
    empty_images: Any = None
    """These images have no truth of the class. Only ``per_image`` fills in the last two fields."""
    alarmed_images: Any = None
    """These are the empty images that have a false positive."""

    @property
    def truths(self) -> Any:
        return self.hits + self.misses

    @property
    def detections(self) -> Any:
        return self.hits + self.false_positives


class Selection(Struct, frozen=True):
    """The rows of a scope's hits and misses among the truths, and of its false positives."""

    hits: Ints
    misses: Ints
    false_positives: Ints


class Ranking(Struct, frozen=True):
    """The detections of a scope that are hits or false positives, at every score."""

    rows: Ints
    is_hit: Mask
    truths: int
    images: int


class ModelRun:
    """One named model on a ``Dataset``. The candidate and the baseline are each one of these.

    The detections are matched once, at every score. What becomes of a detection never depends on
    those scored below it, so that one pass also gives the outcomes at ``min_score``.

    ``min_scores`` has one entry per class, which is NaN where none is stated. ``has_all_scores``
    is False for a stored baseline that was cut at its ``min_score``.
    """

    def __init__(
        self,
        name: str,
        dataset: Dataset,
        output: Detections,
        rules: MatchRules,
        min_scores: Floats,
        has_all_scores: bool = True,
        passes: MatchCache | None = None,
    ) -> None:
        self.name, self.dataset, self.output, self.rules = name, dataset, output, rules
        self.truths, self.detections = dataset.truths, output.boxes
        applies = ~np.isnan(min_scores) & (self.detections.score is not None)
        self.min_scores: Floats = np.where(applies, min_scores, -np.inf)
        self.has_all_scores = has_all_scores
        federated = dataset.federated
        self.may_be_false = federated.in_full(self.detections) if federated else None
        self._passes = passes or MatchCache(
            rules, self.truths, self.detections, self.criteria, self.may_be_false
        )
        self._waived = cache(self._apply_waivers)
        self._outcomes = cache(self._find_outcomes)
        self._rows_by_class = cache(self._group_by_class)
        self._rows_by_video = cache(self._group_by_video)
        self._ranked = cache(self._rank)
        self._images_per_unit = cache(self._count_images_per_unit)
        self._per_class = cache(self._count_per_class)
        self.best_scores = cache(self._find_best_scores)
        self.matches()  # Matching happens here, and later calls reuse it.

    def counting(self, detections: Boxes) -> ModelRun:
        """Gives a run in which exactly these detections count, whatever their scores are."""
        output, none = replace(self.output, boxes=detections), self.dataset.per_class(None)
        return ModelRun(self.name, self.dataset, output, self.rules, none)

    def at(self, min_scores: Floats, score: Floats | None = None) -> ModelRun:
        """Gives the run at other ``min_scores``, without matching again.

        ``score`` replaces the scores, and must keep their order within each class.
        """
        boxes = self.detections if score is None else self.detections.with_columns(score=score)
        output, whole = replace(self.output, boxes=boxes), self.has_all_scores
        return ModelRun(
            self.name, self.dataset, output, self.rules, min_scores, whole, self._passes
        )

    @cached_property
    def unwaived(self) -> ModelRun:
        """Gives the run as it would be with no waivers, without matching again."""
        if not self.dataset.waivers:
            return self
        dataset, whole = replace(self.dataset, waivers=None), self.has_all_scores
        return ModelRun(
            self.name, dataset, self.output, self.rules, self.min_scores, whole, self._passes
        )

    # The outcome of each box

    def per_truth(self, size: str | None = None) -> TruthOutcomes:
        """Gives the outcome of every truth, in the matching pass that serves ``size``."""
        return self._outcomes(self.matched_size(size))[0]

    def per_detection(self, size: str | None = None) -> DetectionOutcomes:
        """Gives the outcome of every detection, in the matching pass that serves ``size``."""
        return self._outcomes(self.matched_size(size))[1]

    def _find_outcomes(self, size: str | None) -> tuple[TruthOutcomes, DetectionOutcomes]:
        matches = self.matches(size)
        is_found = matches.detection_of >= 0
        is_hit = is_found.copy()
        is_hit[is_found] = self.is_deployed[matches.detection_of[is_found]]
        return (
            TruthOutcomes(is_hit, (matches.is_missed | is_found) & ~is_hit, matches.detection_of),
            DetectionOutcomes(matches.is_false & self.is_deployed, matches.truth_of),
        )

    def matches(self, size: str | None = None, iou: float | None = None) -> Matches:
        """Gives a matching pass at every score. ``iou`` replaces the spec's criteria."""
        if self.dataset.waivers:
            return self._waived(self.matched_size(size), iou)
        with self.naming_images():
            return self._passes.matches(self.matched_size(size), iou)

    @cached_property
    def waived_false_positives(self) -> Covered:
        assert self.dataset.waivers
        false = np.flatnonzero(self.unwaived.matches().is_false)
        return self.dataset.waivers.false_positives.best_scored(self.detections, false)

    def _apply_waivers(self, size: str | None, iou: float | None) -> Matches:
        """Takes the waived objects out after matching, so that no neighbour's outcome changes."""
        assert self.dataset.waivers
        truth_of, detection_of, is_hit, is_false, is_missed = map(
            np.array, astuple(self.unwaived.matches(size, iou))
        )
        truths = self.dataset.waivers.truths.rows
        finders = detection_of[truths][detection_of[truths] >= 0]
        truth_of[finders], detection_of[truths] = -1, -1
        is_hit[finders] = is_missed[truths] = is_false[self.waived_false_positives.rows] = False
        return Matches(truth_of, detection_of, is_hit, is_false, is_missed)

    def matched_size(self, size: str | None) -> str | None:
        """Names the pass that serves a size. None is the one pass over all sizes."""
        return size if self.rules.matches_each_size else None

    @cached_property
    def is_deployed(self) -> Mask:
        """Flags each detection that scores at least the ``min_score`` of its class."""
        score = self.detections.score
        if score is None:
            return np.ones(len(self.detections), bool)
        if len(distinct := set(self.min_scores.tolist())) == 1:
            return score >= float(distinct.pop())
        return score >= self.min_scores[self.detections.class_id]

    @cached_property
    def has_rows(self) -> Mask:
        """Flags each image with a row in the model's output, at any score and of any label."""
        has_rows = np.zeros(len(self.dataset.images), bool)
        has_rows[self.output.labelled.image] = True
        return has_rows

    @cached_property
    def is_blank(self) -> Mask:
        """Flags each image that has counted truths, no row, and no proof that the model saw it."""
        return self.dataset.has_truths & ~(self.has_rows | self.output.seen)

    @cached_property
    def past_the_cap(self) -> Mask:
        """Flags each detection at or above ``min_score`` that COCO's ``max_detections`` drops."""
        kept = self._passes.within_cap
        return np.zeros(len(self.detections), bool) if kept is None else self.is_deployed & ~kept

    @cached_property
    def has_no_detections(self) -> bool:
        """The set has truths, and no detection reaches ``min_score``."""
        return not self.is_deployed.any() and self.unwaived.total(Scope()).truths > 0

    def _find_best_scores(self, slice_name: str | None, video: int | None = None) -> Floats:
        """Gives each class its best score, which is -inf with no detection and 0 with no scores."""
        boxes, best = self.detections, np.full(len(self.min_scores), -np.inf)
        inside = self._detections_in(Scope(None, None, slice_name, video))
        if self.dataset.waivers:
            inside = inside[~np.isin(inside, self.waived_false_positives.rows)]
        np.maximum.at(
            best, boxes.class_id[inside], 0 if boxes.score is None else boxes.score[inside]
        )
        return best

    @cached_property
    def truth_size(self) -> Ints:
        """Gives each truth the index of its size."""
        stated_area = self.truths.stated_area if self.rules.protocol == "coco" else None
        return self.rules.size_of(self.truths, stated_area)

    @cached_property
    def detection_size(self) -> Ints:
        """Gives each detection the size of its own box. A hit counts in the size of its truth."""
        return self.rules.size_of(self.detections)

    @cached_property
    def criteria(self) -> TruthCriteria:
        return self.rules.criteria_for(self.truth_size)

    @contextmanager
    def naming_images(self) -> Iterator[None]:
        """Puts an image's id into the matcher's errors, which know only its number."""
        try:
            yield
        except TooManyPairs as error:
            named = TooManyPairs(self.dataset.images.ids[int(error.image)], error.limit)
            raise DataError(f"{self.rules.place}: {named}") from None

    # The boxes of a scope

    def select(self, scope: Scope) -> Selection:
        """Gives the scope's outcomes at ``min_score``, in file order."""
        if scope.video is not None:
            groups = self._rows_by_video(replace(scope, video=None))
            return Selection(*(group.of(scope.video) for group in groups))
        groups = self._rows_by_class(self.matched_size(scope.size))
        return Selection(*(self._narrow(group, scope) for group in groups))

    def ranking(self, scope: Scope, iou: float | None = None) -> Ranking:
        """Gives the scope's detections with the best first. Ties keep their order in the file."""
        rows = self._in_images(self._ranked(scope.class_id), self.detections, scope)
        return self._counted(rows, scope, iou)

    def unranked(self, scope: Scope) -> Ranking:
        """Gives the same detections as ``ranking`` in file order, which spares a sort."""
        return self._counted(self._detections_in(scope), scope, None)

    def rows_of_class(self, class_id: int | None) -> Ints:
        """Gives the rows of every detection of a class, in file order."""
        return self._detection_rows.of(class_id)

    def _detections_in(self, scope: Scope) -> Ints:
        return self._in_images(self.rows_of_class(scope.class_id), self.detections, scope)

    @cached_property
    def _detection_rows(self) -> _GroupedRows:
        return _GroupedRows(self.detections, np.arange(len(self.detections)))

    def _group_by_class(self, size: str | None) -> tuple[_GroupedRows, ...]:
        truths, detections = self._outcomes(size)
        return (
            _GroupedRows(self.truths, np.flatnonzero(truths.is_hit)),
            _GroupedRows(self.truths, np.flatnonzero(truths.is_miss)),
            _GroupedRows(self.detections, np.flatnonzero(detections.is_false_positive)),
        )

    def _group_by_video(self, scope: Scope) -> tuple[_GroupedRows, ...]:
        groups, video = self._rows_by_class(self.matched_size(scope.size)), self.dataset.images.unit
        return tuple(_GroupedRows(own.boxes, self._narrow(own, scope), video) for own in groups)

    def _narrow(self, group: _GroupedRows, scope: Scope) -> Ints:
        rows = self._in_images(group.of(scope.class_id), group.boxes, scope)
        if (wanted := self._size_to_keep(scope)) is None:
            return rows
        size = self.truth_size if group.boxes is self.truths else self.detection_size
        return rows.compress(size[rows] == wanted)

    def _in_images(self, rows: Ints, boxes: Boxes, scope: Scope) -> Ints:
        if scope.video is not None:
            rows = rows.compress(self.dataset.images.unit.take(boxes.image[rows]) == scope.video)
        if scope.slice is None:
            return rows
        return rows.compress(self.dataset.slices[scope.slice].take(boxes.image[rows]))

    def _size_to_keep(self, scope: Scope) -> int | None:
        # COCO's pass for one size has left the other sizes out already.
        if scope.size is None or self.rules.matches_each_size:
            return None
        return list(self.rules.sizes).index(scope.size)

    def _counted(self, rows: Ints, scope: Scope, iou: float | None) -> Ranking:
        matches = self.matches(scope.size, iou)
        is_hit, is_false = matches.is_hit.take(rows), matches.is_false.take(rows)
        if (size := self._size_to_keep(scope)) is not None:
            is_false &= self.detection_size[rows] == size
            is_hit[is_hit] = self.truth_size[matches.truth_of[rows[is_hit]]] == size
        counted, total = is_hit | is_false, self.total(scope)
        return Ranking(rows.compress(counted), is_hit.compress(counted), total.truths, total.images)

    def _rank(self, class_id: int | None) -> Ints:
        boxes, rows = self.detections, self.rows_of_class(class_id)
        # pycocotools breaks a tie by the image first, and then by the order in the file.
        if self.rules.protocol == "coco" and not self._is_in_image_order:
            rows = rows[order_by(boxes.image[rows])]
        return rows if boxes.score is None else rows.take(best_first(boxes.score.take(rows)))

    @cached_property
    def _is_in_image_order(self) -> bool:
        return bool((self.detections.image[1:] >= self.detections.image[:-1]).all())

    # Counts

    def total(self, scope: Scope) -> Counts:
        """Counts the scope's hits, misses, false positives and images."""
        table, images = self._per_class(scope.size, scope.slice, scope.video)
        column = table.sum(axis=1) if scope.class_id is None else table[:, scope.class_id]
        hits, misses, false_positives = column.tolist()
        return Counts(hits, misses, false_positives, images)

    def per_class(self, scope: Scope = WHOLE_SET) -> Counts:
        """Gives counts whose fields have one entry for every class, whatever the scope's is."""
        (hits, misses, false), images = self._per_class(scope.size, scope.slice, scope.video)
        return Counts(hits, misses, false, images)

    def per_unit(self, scope: Scope) -> Counts:
        """Gives counts whose fields have one entry per video, or per image if there are none."""
        images = self.images_per_unit(scope)
        hits, misses, false_positives = self._count(scope, *self._units, len(images))
        return Counts(hits, misses, false_positives, images)

    @cached_property
    def _units(self) -> tuple[Ints, Ints]:
        """Gives the unit of each truth, and of each detection."""
        unit = self.dataset.images.unit
        return unit.take(self.truths.image), unit.take(self.detections.image)

    def images_per_unit(self, scope: Scope) -> Ints:
        """Counts the scope's frames in each video. A still image has a count of 1 or 0."""
        counts = self._images_per_unit(scope.slice)
        return counts if scope.video is None else counts * (np.arange(len(counts)) == scope.video)

    def images_in(self, scope: Scope) -> Mask:
        """Flags each image of the scope's slice and video."""
        inside = self.dataset.images_in(scope.slice)
        return inside if scope.video is None else inside & (self.dataset.images.unit == scope.video)

    def per_image(self, scope: Scope) -> Counts:
        """Gives counts whose fields have one entry per image, which is 0 outside the scope."""
        image, inside = self.truths.image, self.images_in(scope)
        hits, misses, false = self._count(scope, image, self.detections.image, len(inside))
        of_any_size, empty = self.select(Scope(scope.class_id)), inside.copy()
        empty[image[of_any_size.hits]] = empty[image[of_any_size.misses]] = False
        return Counts(hits, misses, false, inside, empty, empty & (false > 0))

    def classes_with_truths(self, scope: Scope) -> list[int]:
        if scope.class_id is not None:
            return [scope.class_id] if self.total(scope).truths else []
        return list(map(int, np.flatnonzero(self.per_class(scope).truths)))

    def cells_in(self, scope: Scope) -> list[Scope]:
        """Divides a scope into cells, each of one class and one size."""
        every_class = range(len(self.dataset.classes))
        classes = every_class if scope.class_id is None else [scope.class_id]
        sizes = self.rules.sizes if scope.size is None and self.rules.sizes else [scope.size]
        return [replace(scope, class_id=index, size=size) for index in classes for size in sizes]

    def _count_per_class(
        self, size: str | None, slice_name: str | None, video: int | None
    ) -> tuple[Ints, int]:
        keys, classes = (self.truths.class_id, self.detections.class_id), self.dataset.classes
        table = self._count(Scope(None, size, slice_name, video), *keys, len(classes))
        if video is None:
            return table, int(np.count_nonzero(self.dataset.images_in(slice_name)))
        return table, int(self._images_per_unit(slice_name)[video])

    def _count_images_per_unit(self, slice_name: str | None) -> Ints:
        # Frames come video by video, so adding up runs is much quicker than counting each.
        unit = self.dataset.images.unit
        starts = np.flatnonzero(run_starts(unit))
        inside = np.add.reduceat(self.dataset.images_in(slice_name), starts, dtype=np.int32)
        return np.bincount(unit[starts], inside).astype(np.int64)

    def _count(self, scope: Scope, of_truth: Ints, of_detection: Ints, bins: int) -> Ints:
        """Gives a row each of hits, misses and false positives, with one column per key."""
        chosen, table = self.select(scope), np.zeros((3, bins), np.int64)
        kinds = (
            (of_truth, chosen.hits),
            (of_truth, chosen.misses),
            (of_detection, chosen.false_positives),
        )
        for counts, (key, rows) in zip(table, kinds, strict=True):
            for start in range(0, len(rows), _COUNTED_AT_ONCE):
                np.add.at(counts, key[rows[start : start + _COUNTED_AT_ONCE]], 1)
        return table


class _GroupedRows:
    """Holds some rows of boxes, so that those of one group cost no pass over the others.

    The groups are the classes, unless ``video`` gives the video of each image.
    """

    def __init__(self, boxes: Boxes, rows: Ints, video: Ints | None = None) -> None:
        rows.flags.writeable = False
        self.boxes, self._rows, self._video = boxes, rows, video

    def of(self, group: int | None) -> Ints:
        if group is None:
            return self._rows
        rows, starts = self._sorted
        return rows[starts[group] : starts[group + 1]] if group + 1 < len(starts) else rows[:0]

    @cached_property
    def _sorted(self) -> tuple[Ints, list[int]]:
        boxes, rows = self.boxes, self._rows
        groups = boxes.class_id[rows] if self._video is None else self._video[boxes.image[rows]]
        counts = np.bincount(groups)
        rows = rows[order_by(groups)] if len(counts) > 1 else rows
        rows.flags.writeable = False
        return rows, [0, *np.cumsum(counts).tolist()]
