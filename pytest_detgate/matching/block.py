"""The candidate pairs of a few whole images, in chunks of bounded size."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from pytest_detgate.boxes import Ints, Mask
from pytest_detgate.errors import DataError
from pytest_detgate.matching.criteria import Reach
from pytest_detgate.matching.ordering import best_first
from pytest_detgate.matching.pairs import Pairs
from pytest_detgate.matching.side import Side
from pytest_detgate.matching.sieve import Bits, ClassTable, EdgeTable, Members, set_bits

# The limits on one image: pairs close enough to need scoring, and truths times detections.
MAX_CANDIDATE_PAIRS = 50_000_000
MAX_PAIRS = 50_000_000_000

_WORDS_AT_ONCE = 131_072
_BYTES_AT_ONCE = 32_768
_SCORES_SAMPLED = 512
_MOST_CELLS = 1_024
_LARGEST_TABLE = 2**20


class TooManyPairs(DataError, ValueError):
    def __init__(self, image: int | str, limit: str) -> None:
        super().__init__(image, limit)
        self.image, self.limit = image, limit

    def __str__(self) -> str:
        return (
            f"image {self.image!r} is over the limit of {self.limit} in one image. Check that its "
            "rows are not repeated or meant for other images, and that non-maximum suppression "
            "was applied."
        )


class Block:
    """Some whole images, numbered from 0. A place is a position among their detections."""

    def __init__(
        self, truths: Side, detections: Side, words: int, reach: Reach, same_class: bool
    ) -> None:
        first = int(min(truths.image[0], detections.image[0]))
        truths, detections = truths.numbered_from(first), detections.numbered_from(first)
        self._truths, self._detections, self._same_class = truths, detections, same_class
        images = max(truths.images, detections.images)
        counts = np.bincount(truths.image, minlength=images)
        self._first_truth = np.cumsum(counts) - counts
        self._members = Members(truths.image, self._first_truth, words)
        # Filling a table should cost less than looking it up.
        cells = max(4, min(len(detections) // images // 8, _MOST_CELLS, _LARGEST_TABLE // words))
        self._edges = EdgeTable(self._members, truths.edges(), reach, cells)
        classes = truths.column("class_id"), detections.column("class_id")
        most_keys = 2 * cells if same_class else 0
        self._classes = ClassTable(self._members, *classes, detections.image, most_keys)
        if counts.max() * len(detections) > MAX_CANDIDATE_PAIRS:
            self._check_limits(counts)

    def pairs(self, is_taken: Callable[[Ints], Mask] | None = None) -> Iterator[Pairs]:
        """As ``candidate_pairs`` gives them, less some whose truths are taken by then.

        The best-scored detections take most of the truths, and leave few for all the others.
        """
        truths, detections = self._truths, self._detections
        is_left = np.ones(len(detections), bool)
        if is_taken and detections.boxes.score is not None and len(detections) > 2 * len(truths):
            score, step = detections.column("score"), len(detections) // _SCORES_SAMPLED + 1
            is_left = score <= np.sort(score[::step])[-1 - len(truths) // step]
            yield from self._pairs_of(np.flatnonzero(~is_left))
            self._classes.remove(np.flatnonzero(is_taken(truths.rows_at(np.arange(len(truths))))))
        # Most detections may end here, before their edges are read.
        yield from self._pairs_of(np.flatnonzero(is_left & self._classes.has_truths()))

    def _pairs_of(self, places: Ints) -> Iterator[Pairs]:
        truths, detections = self._truths.boxes, self._detections.boxes
        for some, bits in self._sift(places):
            for which, nth in set_bits(bits, _BYTES_AT_ONCE):
                nth += self._first_truth.take(some.image.take(which))
                pairs = Pairs(truths, detections, self._truths.rows_at(nth), some.rows_at(which))
                if self._same_class and not self._classes.is_exact:
                    its_class = detections.class_id[pairs.detection]
                    pairs = pairs[truths.class_id[pairs.truth] == its_class]
                yield pairs

    def _sift(self, places: Ints) -> Iterator[tuple[Side, Bits]]:
        """A few detections at a time, best first in each image, with the truths they may reach."""
        chosen = self._detections[places]
        if chosen.boxes.score is not None:
            score, image = chosen.column("score"), chosen.image
            if ((score[1:] > score[:-1]) & (image[1:] == image[:-1])).any():
                places = places.take(best_first(score))
                chosen = self._detections[places]
        at_once = max(1, _WORDS_AT_ONCE // self._members.words)
        for start in range(0, len(places), at_once):
            step = slice(start, start + at_once)
            some = chosen.part(step)
            bits = self._edges.within_reach(some.edges(), some.image)
            bits &= self._classes.truths_of(places[step])
            yield some, bits

    def _check_limits(self, truths: Ints) -> None:
        """A pass of its own, so that a refusal comes before the slow work."""
        all_pairs = truths * np.bincount(self._detections.image, minlength=len(truths))
        self._refuse_over(all_pairs, MAX_PAIRS, "truths times detections")
        pairs = np.zeros(len(truths), np.int64)
        is_busy = (all_pairs > MAX_CANDIDATE_PAIRS).take(self._detections.image)
        for some, bits in self._sift(np.flatnonzero(is_busy)):
            for which, _ in set_bits(bits, _BYTES_AT_ONCE):
                pairs += np.bincount(some.image.take(which), minlength=len(pairs))
            self._refuse_over(pairs, MAX_CANDIDATE_PAIRS, "candidate pairs of boxes")

    def _refuse_over(self, pairs: Ints, limit: int, what: str) -> None:
        if pairs.max() > limit:
            image = self._truths.column("image")[self._first_truth[pairs.argmax()]]
            raise TooManyPairs(int(image), f"{limit:,} {what}")
