"""One model's outcomes on a `Dataset`, for any class, size and slice."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache, cached_property

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from pytest_detgate.core.boxes import Boxes, Floats, Ints, Mask
from pytest_detgate.core.dataset import Dataset
from pytest_detgate.core.errors import DataError
from pytest_detgate.core.ordering import best_first, order_by
from pytest_detgate.matching import Criteria, Matcher, Matches, Pairs, TooManyPairs, TruthCriteria
from pytest_detgate.matching.matcher import within_cap
from pytest_detgate.matching.pairs import DEFAULT_NWD_SCALE
from pytest_detgate.matching.sizes import in_area_ranges, size_of
from pytest_detgate.metrics.definitions import Counts
from pytest_detgate.spec.root import Spec

_COUNTED_AT_ONCE = 262_144  # Bounds the memory that counting takes.


class Scope(Struct, frozen=True):
    """None pools."""

    class_id: int | None = None
    size: str | None = None
    slice: str | None = None


class Selection(Struct, frozen=True):
    """At the deployed score, in file order: rows of truths, truths and detections."""

    hits: Ints
    misses: Ints
    false_positives: Ints


class Ranking(Struct, frozen=True):
    """The counted detections of a scope at every score, best first."""

    rows: Ints
    is_hit: Mask
    truths: int
    images: int


class RowsByClass:
    """Some rows of boxes, arranged so that those of one class cost no pass over the others."""

    def __init__(self, boxes: Boxes, rows: Ints) -> None:
        rows.flags.writeable = False
        self._boxes, self._rows = boxes, rows

    def of(self, class_id: int | None) -> Ints:
        """In the order given."""
        if class_id is None:
            return self._rows
        rows, starts = self._by_class
        return (
            rows[starts[class_id] : starts[class_id + 1]]
            if class_id + 1 < len(starts)
            else rows[:0]
        )

    @cached_property
    def _by_class(self) -> tuple[Ints, list[int]]:
        classes = self._boxes.class_id[self._rows]
        counts = np.bincount(classes)
        rows = self._rows[order_by(classes)] if len(counts) > 1 else self._rows
        rows.flags.writeable = False
        return rows, [0, *np.cumsum(counts).tolist()]


class Outcomes:
    """Detections are matched once, at every score. A detection's fate never depends on those
    scored below it, so that pass also gives the counts at the deployed score.

    ``min_scores`` has one entry per class, and each slice one per image.
    """

    def __init__(
        self,
        spec: Spec,
        dataset: Dataset,
        detections: Boxes,
        min_scores: Floats,
        slices: Mapping[str, Mask],
    ) -> None:
        if not dataset.in_pixels:
            _refuse_pixel_rules(spec)
        self.spec = spec
        self.dataset = dataset
        self.truths = dataset.truths
        self.detections = detections
        self.min_scores = min_scores
        self.slices = slices
        self.rematches_sizes = spec.match.protocol == "coco"
        self._stated_area = self.truths.stated_area if self.rematches_sizes else None
        self._size_index = {name: index for index, name in enumerate(spec.sizes)}
        self._passes = MatchCache(spec, self.truths, detections, self.criteria)
        self._selections: dict[str | None, tuple[RowsByClass, ...]] = {}
        self._ranked = cache(self._rank)
        self.matches()

    @cached_property
    def deployed(self) -> Mask:
        """Per detection: whether it scores at least its class's ``min_score``."""
        score = self.detections.score
        if score is None:
            return np.ones(len(self.detections), bool)
        if len(distinct := set(self.min_scores.tolist())) == 1:
            return score >= float(distinct.pop())
        return score >= self.min_scores[self.detections.class_id]

    @cached_property
    def truth_size(self) -> Ints:
        return size_of(self.truths, self.spec.sizes, self._stated_area)

    @cached_property
    def detection_size(self) -> Ints:
        """By the detection's own box, although a hit counts in the size of its truth."""
        return size_of(self.detections, self.spec.sizes)

    @cached_property
    def criteria(self) -> TruthCriteria:
        return self.criteria_for(self.truth_size)

    def criteria_for(self, size: Ints) -> TruthCriteria:
        """The criteria in force for truths of these sizes."""
        keys = self.spec.match
        scale = keys.nwd_scale or DEFAULT_NWD_SCALE
        by_size = [
            Criteria(own.iou, own.center_distance, own.nwd, own.nwd_scale or scale)
            for own in [keys.sizes.get(name, keys) for name in self.spec.sizes] or [keys]
        ]
        options = tuple(dict.fromkeys(by_size))
        if len(options) == 1:
            return TruthCriteria.same_for_all(options[0], len(size))
        return TruthCriteria(options, np.array([options.index(own) for own in by_size])[size])

    def matches(self, size: str | None = None, iou: float | None = None) -> Matches:
        """At every score. Only coco matches each size anew. ``iou`` replaces every criterion."""
        with self.naming_images():
            return self._passes.matches(self.matched_size(size), iou)

    def matched_size(self, size: str | None) -> str | None:
        """The size whose matching pass serves this one."""
        return size if self.rematches_sizes else None

    def select(self, scope: Scope) -> Selection:
        hits, misses, false = self._at_deployed_score(self.matched_size(scope.size))
        return Selection(
            self._narrow_truths(hits.of(scope.class_id), scope),
            self._narrow_truths(misses.of(scope.class_id), scope),
            self._narrow_detections(false.of(scope.class_id), scope),
        )

    def ranking(self, scope: Scope, iou: float | None = None) -> Ranking:
        """Best first. Tied and unscored detections keep their order in the file."""
        return self._counted(self._ranked(scope.class_id), scope, iou)

    def unranked(self, scope: Scope) -> Ranking:
        """The same in file order, which spares a sort."""
        return self._counted(self.rows_of_class(scope.class_id), scope, None)

    def _counted(self, rows: Ints, scope: Scope, iou: float | None) -> Ranking:
        """A hit stands in the size of its truth, and a false positive in its own."""
        matches = self.matches(scope.size, iou)
        rows = self._in_slice(rows, self.detections, scope)
        is_hit, is_false = matches.is_hit.take(rows), matches.is_false.take(rows)
        if (size := self._size_to_keep(scope)) is not None:
            is_false &= self.detection_size[rows] == size
            is_hit[is_hit] = self.truth_size[matches.truth_of[rows[is_hit]]] == size
        counted = is_hit | is_false
        found, missed, _ = self._at_deployed_score(self.matched_size(scope.size))
        truths = sum(
            len(self._narrow_truths(some.of(scope.class_id), scope)) for some in (found, missed)
        )
        images = len(self.dataset.images)
        if scope.slice is not None:
            images = int(np.count_nonzero(self.slices[scope.slice]))
        return Ranking(rows.compress(counted), is_hit.compress(counted), truths, images)

    def rows_of_class(self, class_id: int | None) -> Ints:
        """Every detection of a class, in file order."""
        return self._detection_rows.of(class_id)

    def is_found(self, size: str | None = None) -> Mask:
        """Per truth: whether a detection at the deployed score found it."""
        detection_of = self.matches(size).detection_of
        found = detection_of >= 0
        found[found] = self.deployed[detection_of[found]]
        return found

    @contextmanager
    def naming_images(self) -> Iterator[None]:
        """The matcher knows an image by its number; users know it by its id."""
        try:
            yield
        except TooManyPairs as error:
            named = TooManyPairs(self.dataset.images.ids[int(error.image)], error.limit)
            raise DataError(f"{self.spec.at('match')}: {named}") from None

    def _at_deployed_score(self, size: str | None) -> tuple[RowsByClass, ...]:
        if size not in self._selections:
            matches, found = self.matches(size), self.is_found(size)
            counted = matches.is_missed | (matches.detection_of >= 0)
            self._selections[size] = (
                RowsByClass(self.truths, np.flatnonzero(found)),
                RowsByClass(self.truths, np.flatnonzero(counted & ~found)),
                RowsByClass(self.detections, np.flatnonzero(matches.is_false & self.deployed)),
            )
        return self._selections[size]

    @cached_property
    def _detection_rows(self) -> RowsByClass:
        return RowsByClass(self.detections, np.arange(len(self.detections)))

    def _rank(self, class_id: int | None) -> Ints:
        boxes, rows = self.detections, self.rows_of_class(class_id)
        # pycocotools breaks ties by image before the place in the file.
        if self.rematches_sizes and not self._is_by_image:
            rows = rows[order_by(boxes.image[rows])]
        return rows if boxes.score is None else rows.take(best_first(boxes.score.take(rows)))

    @cached_property
    def _is_by_image(self) -> bool:
        return bool((self.detections.image[1:] >= self.detections.image[:-1]).all())

    def _narrow_truths(self, rows: Ints, scope: Scope) -> Ints:
        rows = self._in_slice(rows, self.truths, scope)
        size = self._size_to_keep(scope)
        return rows if size is None else rows.compress(self.truth_size[rows] == size)

    def _narrow_detections(self, rows: Ints, scope: Scope) -> Ints:
        rows = self._in_slice(rows, self.detections, scope)
        size = self._size_to_keep(scope)
        return rows if size is None else rows.compress(self.detection_size[rows] == size)

    def _in_slice(self, rows: Ints, boxes: Boxes, scope: Scope) -> Ints:
        if scope.slice is None:
            return rows
        return rows.compress(self.slices[scope.slice].take(boxes.image[rows]))

    def _size_to_keep(self, scope: Scope) -> int | None:
        """None under coco too, whose pass for a size has left the others out already."""
        return None if scope.size is None or self.rematches_sizes else self._size_index[scope.size]


def _refuse_pixel_rules(spec: Spec) -> None:
    rules = [(spec.at("sizes"), "sizes")] if len(spec.sizes) > 1 else []
    rules += [
        (keys.at(name), name)
        for keys in spec.match.all_criteria
        for name in ("center_distance", "nwd")
        if getattr(keys, name) is not None
    ]
    if rules:
        place, name = rules[0]
        raise DataError(
            f"{place}: `{name}` needs pixels, but the boxes are normalised and nothing states the "
            "image size. Give `truth` an `image_size: [width, height]` or an `images` folder."
        )


class MatchCache:
    def __init__(
        self, spec: Spec, truths: Boxes, detections: Boxes, criteria: TruthCriteria
    ) -> None:
        keys = spec.match
        capped = within_cap(detections, keys.max_detections) if keys.protocol == "coco" else None
        self._spec = spec
        self._own = Matcher(truths, detections, criteria, keys.protocol, capped)
        self._done: dict[tuple[str | None, float | None], Matches] = {}
        ious = [iou for gate in spec.gates for iou in gate.iou]
        self._least_iou = min([criteria.reach.iou or 1, *ious])

    def matches(self, size: str | None, iou: float | None) -> Matches:
        if self._own.criteria.options == (Criteria(iou),):
            iou = None
        if (size, iou) not in self._done:
            self._done[size, iou] = self._match(size, iou)
        return self._done[size, iou]

    def _match(self, size: str | None, iou: float | None) -> Matches:
        matcher = self._own if iou is None else self._at(iou)
        # COCO's full AP takes forty passes, which can share one search.
        least_iou, distance = matcher.criteria.reach
        if len(self._done) > 1 and distance is None and (least_iou or 0) >= self._least_iou:
            matcher = replace(matcher, known_pairs=self._pairs_at_any_iou)
        if size is None:
            return matcher.match()
        return matcher.match(*(ranges[size] for ranges in self._in_area_ranges))

    def _at(self, iou: float) -> Matcher:
        criteria = TruthCriteria.same_for_all(Criteria(iou), len(self._own.truths))
        return replace(self._own, criteria=criteria)

    @cached_property
    def _pairs_at_any_iou(self) -> list[Pairs] | None:
        return self._at(self._least_iou).all_qualifying()

    @cached_property
    def _in_area_ranges(self) -> tuple[dict[str, Mask], dict[str, Mask]]:
        truths, sizes = self._own.truths, self._spec.sizes
        return (
            in_area_ranges(truths, sizes, truths.stated_area),
            in_area_ranges(self._own.detections, sizes),
        )


class Counter:
    """Only ``by_image`` fills in the image-level fields of Counts, since they cost a pass."""

    def __init__(self, outcomes: Outcomes) -> None:
        self.outcomes = outcomes
        self.images_in = cache(self._images_in)
        self.image_count = cache(lambda name: int(self.images_in(name).sum()))
        self.by_class = cache(self._by_class)

    def _images_in(self, slice_name: str | None) -> Mask:
        if slice_name is None:
            return np.ones(len(self.outcomes.dataset.images), dtype=bool)
        return self.outcomes.slices[slice_name]

    def _by_class(self, size: str | None, slice_name: str | None) -> Ints:
        """Rows of hits, misses and false positives, with a column per class."""
        outcomes = self.outcomes
        return self._tally(
            Scope(None, size, slice_name),
            outcomes.truths.class_id,
            outcomes.detections.class_id,
            len(outcomes.dataset.classes),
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
            for start in range(0, len(rows), _COUNTED_AT_ONCE):
                counts += np.bincount(key[rows[start : start + _COUNTED_AT_ONCE]], minlength=bins)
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
        every = range(len(self.outcomes.dataset.classes))
        return list(every) if scope.class_id is None else [scope.class_id]

    def cells_in(self, scope: Scope) -> list[Scope]:
        sizes = [scope.size]
        if scope.size is None:
            sizes = [*self.outcomes.spec.sizes] or sizes
        classes = self.classes_in(scope)
        return [Scope(class_id, size, scope.slice) for class_id in classes for size in sizes]
