"""Takes a sample of the detections, and measures how well each guess makes it match."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from pytest_detgate.core.boxes import Boxes, Floats, Ints
from pytest_detgate.core.ordering import best_first
from pytest_detgate.matching import Matcher, Pairs, Reach, candidate_pairs
from pytest_detgate.model_run import ModelRun
from pytest_detgate.sanity.misread import confident
from pytest_detgate.spec.root import Spec
from pytest_detgate.spec.sources import PredictionSource

T = TypeVar("T")

PROBES = 300
"""This many of the best detections are enough to estimate an offset or a scale."""

_IMAGES = 200
_MOST_TRUTHS = 2_000
_DETECTIONS_PER_TRUTH = 10
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_EXACT_IOU = 0.9
_MOST_BIAS = 16  # Pixels.


class Guess(NamedTuple):
    """Another way to read the sample, with the words that explain it."""

    boxes: Boxes
    finding: str
    """It completes the sentence "The predictions seem to ..."."""
    remedy: str
    weight: float = 1
    """Each match counts this much as evidence: less for a fitted guess, more for a common one."""
    truths: Boxes | None = None
    """If the guess moves the boxes to other images, these are the truths of those images."""
    to_beat: Callable[[], float] = lambda: 0
    """It gives a quality that a weak model reaches too. The guess must do better than that."""


def by_vote(votes: Iterable[tuple[T, T]]) -> tuple[dict[T, T], int]:
    """Maps each old value to the new one with the most votes, and counts the votes that agree.

    No two old values map to the same new one.
    """
    counts, chosen = Counter(votes), dict[T, T]()
    for (old, new), _ in counts.most_common():
        if old not in chosen and new not in chosen.values():
            chosen[old] = new
    return chosen, sum(counts[pair] for pair in chosen.items())


def median(values: Floats) -> Floats:
    """Gives the median of each column. ``np.median`` would spend 10 ms on an import."""
    ordered = np.sort(values, axis=0)
    middle: Floats = (ordered[(len(values) - 1) // 2] + ordered[len(values) // 2]) / 2
    return middle


def rows_in(boxes: Boxes, some: Ints, images: int, least_score: float = -math.inf) -> Ints:
    """Gives the rows of the boxes in ``some`` images. The set has ``images``; -1 is no image."""
    is_wanted = np.zeros(images + 1, bool)
    is_wanted[some] = True
    if boxes.score is None or least_score == -math.inf:
        return np.flatnonzero(is_wanted.take(boxes.image))
    rows = np.flatnonzero(boxes.score >= least_score)
    return rows[is_wanted[boxes.image[rows]]]


def in_one_class(boxes: Boxes) -> Boxes:
    return boxes.with_columns(class_id=0)


def hits_of(run: ModelRun, truths: Boxes, boxes: Boxes, rows: Ints | None = None) -> Pairs:
    """Matches some rows of the boxes, or all, under the spec's criteria, and gives the hits."""
    matcher = Matcher(truths, boxes, run.rules.criteria_for(run.rules.size_of(truths)))
    truth_of = matcher.pair_off(None, rows).truth_of
    found = np.flatnonzero(truth_of >= 0)
    return Pairs(truths, boxes, truth_of[found], found)


class Fit(NamedTuple):
    """How well one way to read the sample matches its truths."""

    hits: int
    possible: int
    quality: float
    """It grows with the share that matches, and with how tightly the boxes fit."""
    evidence: int
    """It counts the matches of distinct boxes, and an exact match as three."""

    @property
    def share(self) -> float:
        return self.hits / max(self.possible, 1)


class Sample:
    """Some whole images from all over the set. It has about ``size`` truths, or fewer."""

    def __init__(self, spec: Spec, run: ModelRun, source: PredictionSource, size: int) -> None:
        self.spec, self.run, self.source, self._size = spec, run, source, size
        self.class_of_label = run.dataset.classes_of(run.output.labels)
        labelled = self._some_detections()
        if labelled.score is not None:
            labelled = labelled[best_first(labelled.score)]
        self.labelled = labelled[: _DETECTIONS_PER_TRUTH * size]
        self.truths = self.truths_of(self.labelled.image)
        self.image_sizes = run.output.images.size[self.labelled.image]
        """Each row has the width and height of its image, or NaN."""

    def read(
        self,
        xyxy: Floats | None = None,
        score: Floats | None = None,
        class_of_label: Ints | None = None,
        image: Ints | None = None,
    ) -> Boxes:
        """Gives the sample with some columns replaced. It drops the rows that become invalid."""
        rows = self.labelled
        xyxy = rows.xyxy if xyxy is None else xyxy
        score = rows.score if score is None else score
        image = rows.image if image is None else image
        class_of_label = self.class_of_label if class_of_label is None else class_of_label
        class_id = class_of_label[rows.class_id]
        x1, y1, x2, y2 = xyxy.T
        sound = (x2 >= x1) & (y2 >= y1) & np.isfinite(x1 + y1 + x2 + y2)
        sound &= (class_id >= 0) & (image >= 0) & np.isfinite(0 if score is None else score)
        score = None if score is None else score[sound]
        return Boxes(xyxy[sound], image[sound], class_id[sound], score)

    def without_bias(self) -> Boxes:
        """Gives the sample after subtracting the median offset from the nearest truth."""
        boxes, offsets = self.read()[:PROBES], [np.empty((0, 4))]
        reach = _MOST_BIAS if self.run.dataset.in_pixels else 0
        for pairs in candidate_pairs(self.truths, boxes, Reach(0, reach)):
            pairs = pairs[(pairs.iou > 0) | (pairs.distance <= reach)]
            pairs = pairs[np.argsort(pairs.wasserstein)]
            pairs = pairs[np.unique(pairs.detection, return_index=True)[1]]
            offsets.append(boxes.xyxy[pairs.detection] - self.truths.xyxy[pairs.truth])
        edges = np.concatenate(offsets)
        bias = median(edges[:, :2] + edges[:, 2:]) / 2 if len(edges) else np.zeros(2)
        return self.read(self.labelled.xyxy - np.tile(bias, 2))

    def fit(self, boxes: Boxes, truths: Boxes | None = None) -> Fit:
        truths = self.truths if truths is None else truths
        hits = hits_of(self.run, truths, boxes, np.flatnonzero(confident(boxes, len(truths))))
        # The rows that a guess makes invalid count against it.
        rows = int(np.count_nonzero(self.class_of_label[self.labelled.class_id] >= 0))
        possible = min(len(truths), max(len(boxes), rows))
        distinct = np.unique(truths.xyxy[hits.truth], axis=0, return_index=True)[1]
        evidence = len(distinct) + 2 * int(np.count_nonzero(hits.iou[distinct] >= _EXACT_IOU))
        return Fit(len(hits), possible, float((1 + hits.iou).sum()) / max(possible, 1), evidence)

    def hit_counts(self, guesses: Sequence[Guess]) -> Ints:
        """Gives the number of hits of each guess. One pass matches them all, to save time."""
        truths = [self.truths if guess.truths is None else guess.truths for guess in guesses]
        boxes = [
            guess.boxes[confident(guess.boxes, len(own))]
            for guess, own in zip(guesses, truths, strict=True)
        ]
        hits = hits_of(self.run, _side_by_side(truths), _side_by_side(boxes))
        return np.bincount(hits.truths.image[hits.truth] % len(guesses), minlength=len(guesses))

    def truths_of(self, images: Ints) -> Boxes:
        truths = self.run.truths[rows_in(self.run.truths, images, len(self.run.dataset.images))]
        return truths[truths.counted][:_MOST_TRUTHS]

    def _some_detections(self) -> Boxes:
        run, has_truths = self.run, self.run.dataset.has_truths
        # Images with truths come first, as a set may be nearly all background.
        kinds = (np.flatnonzero(run.has_rows & flags) for flags in (has_truths, ~has_truths))
        some = np.concatenate([_spread(images, _IMAGES) for images in kinds])[:_IMAGES]
        labelled = run.output.labelled[rows_in(run.output.labelled, some, len(has_truths))]
        truths = run.truths.image[rows_in(run.truths, some, len(has_truths))]
        fits = _running_count(truths, some) <= self._size
        fits &= _running_count(labelled.image, some) <= _DETECTIONS_PER_TRUTH * self._size
        some = some[: max(1, int(np.count_nonzero(fits)))]
        return labelled[rows_in(labelled, some, len(has_truths))]


def _spread(items: Ints, most: int) -> Ints:
    """Picks evenly spread items, in an order in which the first few are spread too."""
    items = items[:: -(-len(items) // most) or 1]
    return items[np.argsort(np.arange(len(items)) * _GOLDEN_RATIO % 1)]


def _running_count(image_of_box: Ints, images: Ints) -> Ints:
    """Counts the boxes in the first of these images, in the first two, and so on."""
    ordered = np.sort(image_of_box)
    return np.cumsum(ordered.searchsorted(images, "right") - ordered.searchsorted(images))


def _side_by_side(parts: Sequence[Boxes]) -> Boxes:
    """Joins the parts, and gives each its own images."""
    scores = [part.score for part in parts if part.score is not None]
    images = [part.image.astype(np.int64) * len(parts) + nth for nth, part in enumerate(parts)]
    return Boxes(
        np.vstack([part.xyxy for part in parts]),
        np.concatenate(images),
        np.concatenate([part.class_id for part in parts]),
        np.concatenate(scores) if scores else None,
    )
