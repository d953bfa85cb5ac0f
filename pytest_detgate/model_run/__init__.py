"""``ModelRun``: what became of each truth and each detection when one model met a ``Dataset``."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property

import numpy as np
from msgspec.structs import astuple, replace

from pytest_detgate.core.boxes import Boxes, Floats, Ints, Mask
from pytest_detgate.core.dataset import Dataset, Detections
from pytest_detgate.core.errors import DataError
from pytest_detgate.core.ordering import run_starts
from pytest_detgate.core.waivers import Covered
from pytest_detgate.matching import Matches, TooManyPairs, TruthCriteria
from pytest_detgate.matching.passes import Passes, without_waived
from pytest_detgate.matching.rules import MatchRules
from pytest_detgate.model_run.rankings import Rankings
from pytest_detgate.model_run.tables import (
    WHOLE_SET,
    Counts,
    DetectionOutcomes,
    GroupedRows,
    Ranking,
    Scope,
    Selection,
    TruthOutcomes,
)

__all__ = ["WHOLE_SET", "Counts", "ModelRun", "Ranking", "Scope", "Selection"]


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
        passes: Passes | None = None,
    ) -> None:
        self.name, self.dataset, self.output, self.rules = name, dataset, output, rules
        self.truths, self.detections = dataset.truths, output.boxes
        applies = ~np.isnan(min_scores) & (self.detections.score is not None)
        self.min_scores: Floats = np.where(applies, min_scores, -np.inf)
        self.has_all_scores = has_all_scores
        federated = dataset.federated
        self.may_be_false = federated.in_full(self.detections) if federated else None
        self.passes = passes or Passes(
            rules, self.truths, self.detections, self.criteria, self.may_be_false
        )
        self._matches = cache(self._match_all)
        self._outcomes = cache(self._find_outcomes)
        self._rows_by_class = cache(self._group_by_class)
        self._rows_by_video = cache(self._group_by_video)
        self._images_per_unit = cache(self._count_images_per_unit)
        self._per_class = cache(self._count_per_class)
        self.best_scores = cache(self._find_best_scores)
        rankings = Rankings(self)
        self.ranking, self.unranked = rankings.by_score, rankings.in_file_order
        self.outcomes_at, self.points_at_ious = rankings.outcomes_at, rankings.points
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
        return ModelRun(self.name, self.dataset, output, self.rules, min_scores, whole, self.passes)

    @cached_property
    def unwaived(self) -> ModelRun:
        """Gives the run as it would be with no waivers, without matching again."""
        if not self.dataset.waivers:
            return self
        dataset, whole = replace(self.dataset, waivers=None), self.has_all_scores
        return ModelRun(
            self.name, dataset, self.output, self.rules, self.min_scores, whole, self.passes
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

    def matches(self, size: str | None = None) -> Matches:
        """Gives the matching pass that serves ``size``, at every score."""
        return self._matches(self.matched_size(size))

    @cached_property
    def waived_false_positives(self) -> Covered:
        assert self.dataset.waivers
        false = np.flatnonzero(self.unwaived.matches().is_false)
        return self.dataset.waivers.false_positives.best_scored(self.detections, false)

    def _match_all(self, size: str | None) -> Matches:
        with self.naming_images():
            matches = self.passes.matches(size)
        if not (waivers := self.dataset.waivers):
            return matches
        return without_waived(matches, waivers.truths.rows, self.waived_false_positives.rows)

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
        kept = self.passes.within_cap
        return np.zeros(len(self.detections), bool) if kept is None else self.is_deployed & ~kept

    @cached_property
    def has_no_detections(self) -> bool:
        """The set has truths, and no detection reaches ``min_score``."""
        return not self.is_deployed.any() and self.unwaived.total(Scope()).truths > 0

    def _find_best_scores(self, slice_name: str | None, video: int | None = None) -> Floats:
        """Gives each class its best score, which is -inf with no detection and 0 with no scores."""
        boxes, best = self.detections, np.full(len(self.min_scores), -np.inf)
        inside = self.detections_in(Scope(None, None, slice_name, video))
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
        return Selection(
            *(self._narrow(own.of(scope.class_id), own.boxes, scope) for own in groups)
        )

    def rows_of_class(self, class_id: int | None) -> Ints:
        """Gives the rows of every detection of a class, in file order."""
        return self._detection_rows.of(class_id)

    def detections_in(self, scope: Scope) -> Ints:
        """Gives the rows of the detections of a scope's class and images, of any size."""
        return self.in_images(self.rows_of_class(scope.class_id), self.detections, scope)

    @cached_property
    def _detection_rows(self) -> GroupedRows:
        return GroupedRows(self.detections, np.broadcast_to(True, len(self.detections)))

    def _group_by_class(self, size: str | None) -> tuple[GroupedRows, ...]:
        truths, detections = self._outcomes(size)
        return (
            GroupedRows(self.truths, truths.is_hit),
            GroupedRows(self.truths, truths.is_miss),
            GroupedRows(self.detections, detections.is_false_positive),
        )

    def _group_by_video(self, scope: Scope) -> tuple[GroupedRows, ...]:
        groups, video = self._rows_by_class(self.matched_size(scope.size)), self.dataset.images.unit
        selection = astuple(self.select(scope))
        return tuple(
            GroupedRows(own.boxes, rows, video) for own, rows in zip(groups, selection, strict=True)
        )

    def _narrow(self, rows: Ints, boxes: Boxes, scope: Scope) -> Ints:
        rows = self.in_images(rows, boxes, scope)
        if (wanted := self.size_to_keep(scope.size)) is None:
            return rows
        size = self.truth_size if boxes is self.truths else self.detection_size
        return rows.compress(size[rows] == wanted)

    def in_images(self, rows: Ints, boxes: Boxes, scope: Scope) -> Ints:
        """Keeps those rows of ``boxes`` that lie in the scope's slice and video."""
        if scope.video is not None:
            rows = rows.compress(self.dataset.images.unit.take(boxes.image[rows]) == scope.video)
        if scope.slice is None:
            return rows
        return rows.compress(self.dataset.slices[scope.slice].take(boxes.image[rows]))

    def size_to_keep(self, size: str | None) -> int | None:
        """Gives the index of a size, or None if the pass for it holds no other size."""
        if size is None or self.rules.matches_each_size:
            return None
        return list(self.rules.sizes).index(size)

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

    def _select_in_parts(self, scope: Scope) -> Iterator[Iterable[Ints]]:
        """Gives the rows of ``select``, without an array of all false positives of a large set."""
        if scope.class_id is not None or scope.video is not None:
            yield from ([rows] for rows in astuple(self.select(scope)))
            return
        for own in self._rows_by_class(self.matched_size(scope.size)):
            yield (self._narrow(rows, own.boxes, scope) for rows in own.in_parts())

    def _count(self, scope: Scope, of_truth: Ints, of_detection: Ints, bins: int) -> Ints:
        """Gives a row each of hits, misses and false positives, with one column per key."""
        table = np.zeros((3, bins), np.int64)
        for counts, key, parts in zip(
            table, (of_truth, of_truth, of_detection), self._select_in_parts(scope), strict=True
        ):
            for rows in parts:
                np.add.at(counts, key[rows], 1)
        return table
