"""The matcher decides which boxes are hits, misses and false positives, under each protocol."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple, replace

from pytest_detgate.core.boxes import EVERY_CLASS, Boxes, Floats, IgnoreRule, Ints, Mask
from pytest_detgate.core.ordering import best_first, order_by_id, places_in_runs, run_starts
from pytest_detgate.core.regions import half_covered, inside_one
from pytest_detgate.matching.greedy import Assignment, by_preference
from pytest_detgate.matching.pairs import CocoPairs, Pairs, Reach, TruthCriteria
from pytest_detgate.matching.search import candidate_pairs

PROTOCOLS = ("size-split", "voc", "coco", "caltech")

_MOST_KNOWN_PAIRS = 5_000_000


class Matcher(Struct, frozen=True, eq=False):
    """A Matcher matches one set of detections to one set of truths, by criteria and a protocol.

    Its methods take ``truth_rows`` and ``detection_rows`` to work on only some of the boxes. None
    selects every row.
    """

    truths: Boxes
    detections: Boxes
    criteria: TruthCriteria
    protocol: str = "size-split"
    takes_part: Mask | None = None
    """A detection without this flag is dropped, as it is past coco's cap or in a region."""
    known_pairs: Sequence[Pairs] | None = None
    """These pairs replace the search.

    They must come from ``contenders``, under criteria that are no stricter than this matcher's.
    """

    def match(
        self, truths_in_range: Mask | None = None, detections_in_range: Mask | None = None
    ) -> Matches:
        """Match every box, and return the outcomes.

        The two masks give one of COCO's area ranges, and have one value for each box. A truth
        outside the range is ignored, and a detection outside it is never a false positive.
        """
        counted, rivals, ignored, crowd = self._kinds_of_truth(truths_in_range)
        takes_part = self.takes_part
        is_false = np.ones(len(self.detections), bool) if takes_part is None else takes_part.copy()
        if self.protocol == "voc":
            found = self._assign_first_choices(counted, ignored, is_false)
        else:
            found = self.pair_off(_rows(counted | rivals), _rows(is_false))
        is_hit = found.truth_of >= 0
        is_false &= ~is_hit
        if not counted.all():
            is_hit[found.release(np.flatnonzero(rivals))] = False
            self._drop_ignored(crowd, ignored, is_false)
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
        """Let each detection, best score first, take the free truth that it fits best.

        ``fits`` decides which pairs may match, if the criteria should not.
        """
        found, criteria = Assignment(len(self.truths), len(self.detections)), self.criteria
        for pairs in self._candidates(truth_rows, detection_rows, found.is_taken):
            kept = (fits or criteria.qualifies)(pairs) & ~found.is_taken(pairs.truth)
            found.offer(*by_preference(pairs, kept, criteria.by_distance))
        return found

    def qualifying(self, truth_rows: Ints | None, detection_rows: Ints | None) -> Iterator[Pairs]:
        """Yield, in chunks, the pairs of the same class that meet the criteria."""
        for pairs in self._candidates(truth_rows, detection_rows):
            yield pairs[self.criteria.qualifies(pairs)]

    def contenders(self) -> Contenders:
        """Return the detections that take part, and fit a truth or lie in a crowd."""
        rows = None if self.takes_part is None else _rows(self.takes_part)
        is_near, known, count = np.zeros(len(self.detections), bool), [], 0
        for pairs in self.qualifying(None, rows):
            is_near[pairs.detection] = True
            if (count := count + len(pairs)) <= _MOST_KNOWN_PAIRS:
                known.append(pairs)
        # A truth may act as a crowd once it is outside an area range.
        *_, crowd = self._kinds_of_truth(np.zeros(len(self.truths), bool))
        for pairs in self._in_crowds(crowd, rows):
            is_near[pairs.detection] = True
        near, index = np.flatnonzero(is_near), np.full(len(is_near), -1, np.int32)
        index[near] = np.arange(len(near))
        boxes, known_pairs = self.detections[near], None
        if count <= _MOST_KNOWN_PAIRS:
            known_pairs = [pairs.renumbered(boxes, index) for pairs in known]
        matcher = replace(self, detections=boxes, takes_part=None, known_pairs=known_pairs)
        return Contenders(near, index, matcher)

    def _kinds_of_truth(self, in_range: Mask | None) -> tuple[Mask, Mask, Mask, Mask]:
        """Flag the counted truths, their rivals, the other ignored truths and the crowds.

        A rival is an ignored truth that is assigned like a counted one. A truth with none of the
        four flags absorbs nothing.
        """
        truths, rivals = self.truths, np.zeros(len(self.truths), bool)
        crowd = truths.crowd | (truths.class_id == EVERY_CLASS)
        counted = ~(crowd | truths.ignored)
        if self.protocol == "caltech":
            crowd |= truths.ignored
        if in_range is not None:
            counted &= in_range
        ignored = ~(counted | crowd)
        if (rule := truths.ignore_rule) is not None:
            crowd |= ignored & (rule == IgnoreRule.AS_CROWD)
            if self.protocol == "size-split":  # The others are chosen for their own rules.
                rivals = ignored & (rule == IgnoreRule.ONE)
            absorbs = ~np.isin(rule, (IgnoreRule.NONE, IgnoreRule.HALF_COVERED, IgnoreRule.INSIDE))
            ignored &= absorbs & ~(crowd | rivals)
            crowd &= absorbs
        return counted, rivals, ignored, crowd

    def _assign_first_choices(self, counted: Mask, ignored: Mask, is_false: Mask) -> Assignment:
        """Assign as the VOC devkit does: a detection tries only the truth that it fits best.

        If that truth is taken, the detection stays false. If it is ignored, the detection is
        cleared from ``is_false``.
        """
        found, criteria = Assignment(len(self.truths), len(self.detections)), self.criteria
        for pairs in self._candidates(_rows(counted | ignored), _rows(is_false)):
            fits = criteria.qualifies(pairs)
            ranked = by_preference(pairs, fits, criteria.by_distance, first_wins=True)
            truth, detection = (rows[run_starts(ranked[1])] for rows in ranked)
            is_false[detection[ignored[truth]]] = False
            is_free = counted[truth] & ~found.is_taken(truth)
            found.offer(truth[is_free], detection[is_free])
        return found

    def _drop_ignored(self, crowd: Mask, ignored: Mask, is_false: Mask) -> None:
        """Clear from ``is_false`` the detections that lie in a crowd or fit an ignored truth."""
        unmatched, ignored_rows = np.flatnonzero(is_false), np.flatnonzero(ignored)
        if self.protocol == "coco" and ignored.any():
            # An ignored truth absorbs one detection, and not one that fits a crowd better.
            coverage, best_crowd = self._best_crowds(crowd, unmatched)

            def fits_better(pairs: Pairs) -> Mask:
                lead = pairs.iou - coverage[pairs.detection]
                wins_tie = pairs.truth > best_crowd[pairs.detection]
                is_better: Mask = (lead > 0) | ((lead == 0) & wins_tie)
                return is_better & self.criteria.qualifies(pairs)

            found = self.pair_off(ignored_rows, unmatched, fits_better)
            is_false &= (found.truth_of < 0) & (best_crowd < 0)
            return
        if self.protocol != "voc":
            for pairs in self.qualifying(ignored_rows, unmatched):
                is_false[pairs.detection] = False
        for pairs in self._in_crowds(crowd, unmatched):
            is_false[pairs.detection] = False

    def _in_crowds(self, crowd: Mask, rows: Ints | None) -> Iterator[Pairs]:
        """Yield the pairs in which a crowd covers enough of one of the given detections."""
        of_one_class = self.truths.class_id != EVERY_CLASS
        for same_class in (True, False):
            crowds = np.flatnonzero(crowd & (of_one_class == same_class))
            search = self.truths, self.detections, Reach(iou=0), crowds, rows, same_class
            for pairs in map(self._for_protocol, candidate_pairs(*search)):
                yield pairs[self.criteria.covers(pairs)]

    def _best_crowds(self, crowd: Mask, rows: Ints) -> tuple[Floats, Ints]:
        """Return, for each detection, the largest share that one crowd covers and that crowd's row.

        Both arrays have the shape (detections,). The last crowd wins a tie, and -1 means no crowd.
        """
        coverage = np.zeros(len(self.detections))
        best = np.full(len(self.detections), -1, np.int32)
        for pairs in self._in_crowds(crowd, rows):
            best[pairs.detection[pairs.coverage > coverage[pairs.detection]]] = -1
            np.maximum.at(coverage, pairs.detection, pairs.coverage)
            tied = pairs[pairs.coverage >= coverage[pairs.detection]]
            np.maximum.at(best, tied.detection, tied.truth.astype(np.int32))
        return coverage, best

    def _candidates(
        self,
        truth_rows: Ints | None,
        detection_rows: Ints | None,
        is_taken: Callable[[Ints], Mask] | None = None,
    ) -> Iterator[Pairs]:
        """Yield the pairs of one class that may qualify, from ``known_pairs`` or from a search."""
        if self.known_pairs is not None:
            has_truth = _mask(truth_rows, self.truths)
            has_detection = _mask(detection_rows, self.detections)
            return (
                known[
                    self.criteria.qualifies(known)
                    & has_truth.take(known.truth)
                    & has_detection.take(known.detection)
                ]
                for known in self.known_pairs
            )
        search = self.truths, self.detections, self.criteria.reach, truth_rows, detection_rows
        return map(self._for_protocol, candidate_pairs(*search, is_taken=is_taken))

    def _for_protocol(self, pairs: Pairs) -> Pairs:
        """Return the same pairs, set to compute overlaps as the protocol does."""
        return CocoPairs(*astuple(pairs)) if self.protocol == "coco" else pairs


class Contenders(Struct, frozen=True, eq=False):
    """Contenders are the detections that are near enough to a truth for a match to affect them."""

    rows: Ints
    index: Ints
    """For each detection, this is its index in ``rows``, or -1."""
    matcher: Matcher
    """It holds only these detections. It knows their pairs, unless there are too many."""


class Matches(Struct, frozen=True, eq=False):
    """A Matches holds the outcome of each truth and each detection.

    A detection that is neither a hit nor false was dropped, for example because it lies in a crowd.
    """

    truth_of: Ints
    """For each detection, this is the row of the counted truth that it found, or -1."""
    detection_of: Ints
    """For each truth, this is the row of the detection that found it, or -1."""
    is_hit: Mask
    """For each detection, this says whether it is a true positive."""
    is_false: Mask
    """For each detection, this says whether it is a false positive."""
    is_missed: Mask
    """For each truth, this says whether it is counted and was not found."""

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


def within_cap(boxes: Boxes, most: int) -> Mask:
    """Return a mask of the ``most`` best-scored boxes of each image and class (COCO's maxDets)."""
    kept = np.ones(len(boxes), bool)
    if len(boxes) <= most:
        return kept
    # Only detections in an overfull hash bucket need sorting. A collision costs only time.
    bucket = np.multiply(boxes.image, 1009, dtype=np.int64)
    bucket += boxes.class_id
    bucket &= (1 << (len(boxes) // 8).bit_length()) - 1
    rows = np.flatnonzero((np.bincount(bucket) > most).take(bucket))
    if boxes.score is not None:
        rows = rows.take(best_first(boxes.score[rows]))
    for ids in (boxes.class_id, boxes.image):
        rows = rows.take(order_by_id(ids[rows]))
    starts = run_starts(boxes.image[rows], boxes.class_id[rows])
    kept[rows[places_in_runs(starts) >= most]] = False
    return kept


def in_regions(truths: Boxes, detections: Boxes) -> Mask:
    """Return a mask of the detections that lie in a benchmark's ignored regions."""
    dropped = np.zeros(len(detections), bool)
    for rule, lie_in in ((IgnoreRule.HALF_COVERED, half_covered), (IgnoreRule.INSIDE, inside_one)):
        if truths.ignore_rule is not None and (is_region := truths.ignore_rule == rule).any():
            dropped |= lie_in(detections, truths[is_region])
    return dropped


def _rows(chosen: Mask) -> Ints | None:
    """Return the rows that a mask selects, or None if it selects every row."""
    return None if chosen.all() else np.flatnonzero(chosen)


def _mask(rows: Ints | None, boxes: Boxes) -> Mask:
    """Return a mask of the given rows of the boxes. It is the inverse of ``_rows``."""
    chosen = np.full(len(boxes), rows is None)
    if rows is not None:
        chosen[rows] = True
    return chosen
