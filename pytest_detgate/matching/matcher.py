"""The one matcher, and the points at which the protocols vary it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from pytest_detgate.core.boxes import EVERY_CLASS, Boxes, Floats, Ints, Mask
from pytest_detgate.core.ordering import best_first, order_by_id, places_in_runs, run_starts
from pytest_detgate.matching.greedy import Assignment, by_preference
from pytest_detgate.matching.pairs import CocoPairs, Pairs, Reach, TruthCriteria
from pytest_detgate.matching.search import (
    ImageBatch,
    TooManyPairs,
    candidate_pairs,
    few_images_at_a_time,
)

PROTOCOLS = ("size-split", "voc", "coco", "caltech")

_MOST_KNOWN_PAIRS = 5_000_000


class Matches(Struct, frozen=True, eq=False):
    """What became of each box. A detection that is neither a hit nor false was dropped."""

    truth_of: Ints
    """Per detection, the row of the counted truth that it found, or -1."""
    detection_of: Ints
    """Per truth, the row of the detection that found it, or -1."""
    is_hit: Mask
    is_false: Mask
    is_missed: Mask

    def __post_init__(self) -> None:
        for array in astuple(self):
            array.flags.writeable = False

    @property
    def true_positives(self) -> int:
        return int(np.count_nonzero(self.is_hit))

    @property
    def false_positives(self) -> int:
        return int(np.count_nonzero(self.is_false))

    @property
    def misses(self) -> int:
        return int(np.count_nonzero(self.is_missed))


class Matcher(Struct, frozen=True, eq=False):
    truths: Boxes
    detections: Boxes
    criteria: TruthCriteria
    protocol: str = "size-split"
    capped: Mask | None = None
    """Under coco, the detections that ``within_cap`` keeps."""
    known_pairs: Sequence[Pairs] | None = None
    """Spares the search: what ``all_qualifying`` gave under criteria no stricter than these."""

    def match(
        self, truths_in_range: Mask | None = None, detections_in_range: Mask | None = None
    ) -> Matches:
        """The ranges are coco's: other truths are ignored, and other detections never false."""
        crowd = self.truths.crowd | (self.truths.class_id == EVERY_CLASS)
        if self.protocol == "caltech":
            crowd |= self.truths.ignored
        counted = ~(crowd | self.truths.ignored)
        if truths_in_range is not None:
            counted &= truths_in_range
        ignored = ~(counted | crowd)

        is_false = (
            np.ones(len(self.detections), bool) if self.capped is None else self.capped.copy()
        )
        if self.protocol == "voc":
            found = self._assign_first_choices(counted, ignored, is_false)
        else:
            found = self.pair_off(_rows(counted), _rows(is_false))
        is_hit = found.truth_of >= 0
        is_false &= ~is_hit
        if not counted.all():
            self._forgive(crowd, ignored, is_false)
        if detections_in_range is not None:
            is_false &= detections_in_range
        is_missed = counted & (found.detection_of < 0)
        return Matches(found.truth_of, found.detection_of, is_hit, is_false, is_missed)

    def pair_off(
        self,
        truth_rows: Ints | None,
        detection_rows: Ints | None,
        fits: Callable[[Pairs], Mask] | None = None,
    ) -> Assignment:
        """Best score first, each detection takes the free truth that it fits best."""
        found, criteria = Assignment(len(self.truths), len(self.detections)), self.criteria

        def offer(chunks: Iterator[Pairs]) -> None:
            for pairs in chunks:
                kept = (fits or criteria.qualifies)(pairs) & ~found.is_taken(pairs.truth)
                found.offer(*by_preference(pairs, kept, criteria.by_distance))

        if self.known_pairs is not None:
            offer(self._candidates(truth_rows, detection_rows))
            return found
        for images in few_images_at_a_time(
            self.truths, self.detections, truth_rows, detection_rows
        ):
            batch = ImageBatch(*images, criteria.reach, same_class=True)
            offer(map(self._measured, batch.pairs(found.is_taken)))
        return found

    def qualifying(self, truth_rows: Ints | None, detection_rows: Ints | None) -> Iterator[Pairs]:
        """The pairs of one class that meet the criteria."""
        for pairs in self._candidates(truth_rows, detection_rows):
            yield pairs[self.criteria.qualifies(pairs)]

    def all_qualifying(self) -> list[Pairs] | None:
        """For ``known_pairs``. None if they are too many to hold."""
        known, count = [], 0
        with suppress(TooManyPairs):  # A pass itself may have fewer, as under coco's cap.
            for pairs in self.qualifying(None, None):
                known.append(pairs)
                if (count := count + len(pairs)) > _MOST_KNOWN_PAIRS:
                    return None
            return known
        return None

    def _assign_first_choices(self, counted: Mask, ignored: Mask, is_false: Mask) -> Assignment:
        """As the VOC devkit: a detection tries only its best truth, even if taken or ignored."""
        found, criteria = Assignment(len(self.truths), len(self.detections)), self.criteria
        for pairs in self._candidates(_rows(counted | ignored), None):
            ranked = by_preference(pairs, criteria.qualifies(pairs), criteria.by_distance, True)
            truth, detection = (rows[run_starts(ranked[1])] for rows in ranked)
            is_false[detection[ignored[truth]]] = False
            is_free = counted[truth] & ~found.is_taken(truth)
            found.offer(truth[is_free], detection[is_free])
        return found

    def _forgive(self, crowd: Mask, ignored: Mask, is_false: Mask) -> None:
        """Drops the detections left over that lie in a crowd or fit an ignored truth."""
        left_over, ignored_rows = np.flatnonzero(is_false), np.flatnonzero(ignored)
        if self.protocol == "coco" and ignored.any():
            # An ignored truth serves once, and not a detection that fits a crowd better.
            coverage, best_crowd = self._best_crowds(crowd, left_over)

            def fits_better(pairs: Pairs) -> Mask:
                lead = pairs.iou - coverage[pairs.detection]
                wins_tie = pairs.truth > best_crowd[pairs.detection]
                is_better: Mask = (lead > 0) | ((lead == 0) & wins_tie)
                return is_better & self.criteria.qualifies(pairs)

            found = self.pair_off(ignored_rows, left_over, fits_better)
            is_false &= (found.truth_of < 0) & (best_crowd < 0)
            return
        if self.protocol != "voc":
            for pairs in self.qualifying(ignored_rows, left_over):
                is_false[pairs.detection] = False
        for pairs in self._in_crowds(crowd, left_over):
            is_false[pairs.detection] = False

    def _in_crowds(self, crowd: Mask, rows: Ints) -> Iterator[Pairs]:
        of_one_class = self.truths.class_id != EVERY_CLASS
        for same_class in (True, False):
            crowds = np.flatnonzero(crowd & (of_one_class == same_class))
            search = self.truths, self.detections, Reach(iou=0), crowds, rows, same_class
            for pairs in map(self._measured, candidate_pairs(*search)):
                yield pairs[self.criteria.covers(pairs)]

    def _candidates(self, truth_rows: Ints | None, detection_rows: Ints | None) -> Iterator[Pairs]:
        if self.known_pairs is not None:
            own, theirs = _mask(truth_rows, self.truths), _mask(detection_rows, self.detections)
            return (known[own[known.truth] & theirs[known.detection]] for known in self.known_pairs)
        search = self.truths, self.detections, self.criteria.reach, truth_rows, detection_rows
        return map(self._measured, candidate_pairs(*search))

    def _measured(self, pairs: Pairs) -> Pairs:
        return CocoPairs(*astuple(pairs)) if self.protocol == "coco" else pairs

    def _best_crowds(self, crowd: Mask, rows: Ints) -> tuple[Floats, Ints]:
        """Per detection, the most of it that one crowd covers, and the last such crowd or -1."""
        coverage = np.zeros(len(self.detections))
        best = np.full(len(self.detections), -1, np.int32)
        for pairs in self._in_crowds(crowd, rows):
            best[pairs.detection[pairs.coverage > coverage[pairs.detection]]] = -1
            np.maximum.at(coverage, pairs.detection, pairs.coverage)
            tied = pairs[pairs.coverage >= coverage[pairs.detection]]
            np.maximum.at(best, tied.detection, tied.truth.astype(np.int32))
        return coverage, best


def _rows(chosen: Mask) -> Ints | None:
    """None stands for all."""
    return None if chosen.all() else np.flatnonzero(chosen)


def _mask(rows: Ints | None, boxes: Boxes) -> Mask:
    chosen = np.full(len(boxes), rows is None)
    if rows is not None:
        chosen[rows] = True
    return chosen


def within_cap(boxes: Boxes, most: int) -> Mask:
    """The ``most`` best-scored of each image and class."""
    kept = np.ones(len(boxes), bool)
    if len(boxes) <= most:
        return kept
    # Groups that share a bucket only make more detections worth a look.
    bucket = np.multiply(boxes.image, 1009, dtype=np.int64)
    bucket += boxes.class_id
    bucket &= (1 << (len(boxes) // 8).bit_length()) - 1
    rows = np.flatnonzero((np.bincount(bucket) > most).take(bucket))
    if boxes.score is not None:
        rows = rows.take(best_first(boxes.score[rows]))
    for ids in (boxes.class_id, boxes.image):
        rows = rows.take(order_by_id(ids[rows]))
    starts = run_starts(boxes.image[rows]) | run_starts(boxes.class_id[rows])
    kept[rows[places_in_runs(starts) >= most]] = False
    return kept
