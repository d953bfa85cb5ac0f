"""A bounded sample of the detections, and how well a guess at their meaning matches."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

import numpy as np

from pytest_detgate.core.boxes import Boxes, Floats, Ints, Mask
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
_TRUTHS = 1_000
_DETECTIONS = 10_000
_EXACT_IOU = 0.9
_MOST_BIAS = 16  # Pixels.


class Guess(NamedTuple):
    """Another way to read the sample, with the words that explain it."""

    boxes: Boxes
    finding: str
    """It completes the sentence "The predictions seem to ..."."""
    remedy: str
    weight: float = 1
    """One match proves this much: less if the guess was fitted to the data, more if it is common.
    """
    truths: Boxes | None = None
    """A guess that moves the boxes to other images has the truths of those images here."""
    to_beat: float = 0
    """The guess must exceed this quality, or a weakness of the model would explain as much."""


def by_vote(
    votes: Iterable[tuple[T, T]], room: Callable[[T], int] = lambda _: 1
) -> tuple[dict[T, T], int]:
    """Maps each old value to the new one with the most votes, and counts the votes that agree.

    ``room`` says how many old values may map to one new value.
    """
    counts, chosen = Counter(votes), dict[T, T]()
    for (old, new), _ in counts.most_common():
        if old not in chosen and list(chosen.values()).count(new) < room(new):
            chosen[old] = new
    return chosen, sum(counts[pair] for pair in chosen.items())


def set_keys(source: PredictionSource, *lines: str) -> str:
    """Tells the user to write these lines in the source."""
    quoted = " and ".join(f"`{line}`" for line in lines)
    first_key = lines[0].partition(":")[0]
    return f"Set {quoted} at {source.at(first_key)}."


def flow_map(entries: Iterable[tuple[object, str]]) -> str:
    """Prints a YAML map on one line."""
    return "{" + ", ".join(f"{key}: {value!r}" for key, value in entries) + "}"


def change_export(source: PredictionSource, change: str) -> str:
    """Words the remedy for a mix-up that no key can correct."""
    if source.onnx:
        return f"Check the model's export, and `layout` at {source.at('layout')}."
    what = f"the fixture {source.fixture!r}" if source.fixture else "the export"
    return f"No key mends that, so change {what}: {change}."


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
    """Some whole images from all over the set. With ``classes``, it has only those boxes."""

    def __init__(
        self,
        spec: Spec,
        run: ModelRun,
        source: PredictionSource,
        classes: Mask | None = None,
    ) -> None:
        self.spec, self.run, self.source = spec, run, source
        self.class_of_label = run.dataset.classes_of(run.output.labels)
        truths, labelled = run.truths, run.output.labelled
        self._eligible, rows = truths.counted, np.arange(len(labelled))
        if classes is not None:
            self._eligible = truths.counted & classes[truths.class_id]
            is_wanted = (self.class_of_label >= 0) & classes[self.class_of_label]
            rows = rows[is_wanted[labelled.class_id]]
        image = labelled.image[rows]
        rows = rows[np.isin(image, self._some_images(image))]
        if labelled.score is not None:
            rows = rows[best_first(labelled.score[rows])]
        self.labelled = labelled[rows[:_DETECTIONS]]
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
        """Gives the sample with some columns replaced, less the rows that then are no box."""
        rows = self.labelled
        xyxy = rows.xyxy if xyxy is None else xyxy
        score = rows.score if score is None else score
        image = rows.image if image is None else image
        class_of_label = self.class_of_label if class_of_label is None else class_of_label
        class_id = class_of_label[rows.class_id]
        sound = np.isfinite(xyxy).all(axis=1) & (xyxy[:, 2:] >= xyxy[:, :2]).all(axis=1)
        sound &= (class_id >= 0) & (image >= 0) & np.isfinite(0 if score is None else score)
        score = None if score is None else score[sound]
        return Boxes(xyxy[sound], image[sound], class_id[sound], score)

    def without_bias(self) -> Boxes:
        """Gives the sample less the usual offset of a detection from its nearest truth."""
        boxes, offsets = self.read()[:PROBES], [np.empty((0, 4))]
        reach = _MOST_BIAS if self.run.dataset.in_pixels else 0
        for pairs in candidate_pairs(self.truths, boxes, Reach(0, reach)):
            pairs = pairs[(pairs.iou > 0) | (pairs.distance <= reach)]
            pairs = pairs[np.argsort(pairs.wasserstein)]
            pairs = pairs[np.unique(pairs.detection, return_index=True)[1]]
            offsets.append(boxes.xyxy[pairs.detection] - self.truths.xyxy[pairs.truth])
        edges = np.concatenate(offsets)
        bias = np.median(edges[:, :2] + edges[:, 2:], axis=0) / 2 if len(edges) else np.zeros(2)
        return self.read(self.labelled.xyxy - np.tile(bias, 2))

    def fit(self, boxes: Boxes, truths: Boxes | None = None) -> Fit:
        truths = self.truths if truths is None else truths
        hits = self.hits(truths, boxes)
        # Rows that a reading makes nonsense of count against it.
        rows = int(np.count_nonzero(self.class_of_label[self.labelled.class_id] >= 0))
        possible = min(len(truths), max(len(boxes), rows))
        distinct = np.unique(truths.xyxy[hits.truth], axis=0, return_index=True)[1]
        evidence = len(distinct) + 2 * int(np.count_nonzero(hits.iou[distinct] >= _EXACT_IOU))
        return Fit(len(hits), possible, float((1 + hits.iou).sum()) / max(possible, 1), evidence)

    def hits(self, truths: Boxes, boxes: Boxes) -> Pairs:
        """Matches the confident detections under the spec's criteria, and gives the hits."""
        rows = np.flatnonzero(confident(boxes, len(truths)))
        criteria = self.run.rules.criteria_for(self.run.rules.size_of(truths))
        matcher = Matcher(truths, boxes, criteria)
        truth_of = matcher.pair_off(np.arange(len(truths)), rows).truth_of
        found = np.flatnonzero(truth_of >= 0)
        return Pairs(truths, boxes, truth_of[found], found)

    def truths_of(self, images: Ints) -> Boxes:
        truths = self.run.truths
        rows = np.flatnonzero(self._eligible & np.isin(truths.image, images))
        return truths[rows[: 2 * _TRUTHS]]

    def _some_images(self, image_of_row: Ints) -> Ints:
        images = len(self.run.dataset.images)
        detections = np.bincount(image_of_row, minlength=images)
        truths = np.bincount(self.run.truths.image[self._eligible], minlength=images)
        some = np.random.default_rng(0).permutation(np.flatnonzero(detections))
        # Images with truths come first, as a set may be nearly all background.
        some = some[np.argsort(truths[some] == 0, kind="stable")][:_IMAGES]
        fits = (np.cumsum(truths[some]) <= _TRUTHS) & (np.cumsum(detections[some]) <= _DETECTIONS)
        return some[: max(1, int(np.count_nonzero(fits)))]
