"""Counts the false alarms: the times that an operator would be called for nothing."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TextIO

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple, replace

from pytest_detgate.core.boxes import Boxes, Floats, Ints, Mask
from pytest_detgate.core.ordering import indexes_in, order_by, run_starts
from pytest_detgate.core.progress import Progress, progress_bar
from pytest_detgate.matching import Reach, candidate_pairs
from pytest_detgate.matching.pairs import NOISE
from pytest_detgate.metrics.metric import NotMeasurable, VideoRules
from pytest_detgate.metrics.video.timeline import Timeline
from pytest_detgate.model_run import ModelRun

_FARTHEST = 1e12  # No arithmetic on such a coordinate overflows.


class Alarms(Struct, frozen=True):
    """The confirmed false positives of a scope, by class and then in time order."""

    rows: Ints
    """If a class's first false positive in a frame is confirmed, its others may be left out."""
    video: Ints
    raises_alarm: Mask
    follows_a_pause: Mask
    """No false positive of its class was confirmed in its video for `realarm` before it."""

    def __len__(self) -> int:
        return int(np.count_nonzero(self.raises_alarm))

    @property
    def bursts(self) -> Floats:
        """Counts the alarms from each pause to the next. One lasting false box may raise all."""
        return np.bincount(self.follows_a_pause.cumsum(), self.raises_alarm).astype(np.float64)

    def in_video(self, video: int) -> Alarms:
        own = np.flatnonzero(self.video == video)
        return Alarms(*(column[own] for column in astuple(self)))

    def per_video(self, videos: int) -> Ints:
        return np.bincount(self.video[self.raises_alarm], minlength=videos)


def away_from_truths(run: ModelRun, rows: Ints, rules: VideoRules) -> Ints:
    """Keeps the false positives that are not near a truth of their class in their frame."""
    if not run.dataset.in_pixels:
        raise NotMeasurable(
            rules,
            "false alarms need pixels, but the boxes are normalised and the image size is not "
            "known. Give `truth` an `image_size: [width, height]` or an `images` folder.",
        )
    false, truths = _Spots.of(run.detections, rows), run.truths
    has_false = np.isin(truths.image, false.image, kind="table")
    beside = np.flatnonzero(has_false & (truths.class_id >= 0))
    with run.naming_images():
        return rows[~_is_near_any(false, _Spots.of(truths, beside), 1, rules.radius)]


def find_alarms(
    timeline: Timeline, run: ModelRun, rows: Ints, rules: VideoRules, terminal: TextIO | None
) -> Alarms:
    """Confirms some false positives that are away from truths, and finds which raise an alarm."""
    boxes = run.detections
    rows = rows[order_by(boxes.class_id[rows], timeline.position_of(boxes.image[rows]))]
    if rules.hits > 1 and len(rows):
        with run.naming_images():
            rows = rows[_Confirmation(timeline, _Spots.of(boxes, rows), rules).flags(terminal)]
    image, class_id = boxes.image[rows], boxes.class_id[rows].astype(np.int64)
    video, position = timeline.video[image], timeline.position_of(image)

    quiet = np.zeros(len(timeline.durations), np.int64)
    for number in np.flatnonzero(np.bincount(video)).tolist():
        frames = math.ceil(rules.realarm / (timeline.durations[number] or 1))
        quiet[number] = min(frames, len(timeline.video))
    # Time runs through each class in turn, and the quiet after an alarm ends with its video.
    offset = class_id * len(timeline.video)
    time = offset + position
    quiet_until = offset + np.minimum(position + quiet[video], timeline.starts[video + 1])
    following = np.maximum(time.searchsorted(quiet_until), np.arange(len(rows)) + 1)
    raises_alarm, index = np.zeros(len(rows), bool), 0
    while index < len(rows):
        raises_alarm[index] = True
        index = following[index]
    return Alarms(rows, video, raises_alarm, time >= np.append(0, quiet_until)[:-1])


class _Spots(Struct, frozen=True):
    """Some boxes, each as its centre and its longer side."""

    x: Floats
    y: Floats
    side: Floats
    image: Ints
    class_id: Ints

    @classmethod
    def of(cls, boxes: Boxes, rows: Ints) -> _Spots:
        x1, y1, x2, y2 = boxes.xyxy.take(rows, axis=0).clip(-_FARTHEST, _FARTHEST).T
        side = np.maximum(x2 - x1, y2 - y1)
        return cls((x1 + x2) / 2, (y1 + y2) / 2, side, boxes.image[rows], boxes.class_id[rows])

    def some(self, indexes: Ints) -> _Spots:
        return _Spots(*(column[indexes] for column in astuple(self)))

    def squares(self, half_side: Floats | float) -> Boxes:
        x, y = self.x, self.y
        edges = np.column_stack([x - half_side, y - half_side, x + half_side, y + half_side])
        return Boxes(edges, self.image, self.class_id)


class _Confirmation:
    """Finds the false positives that have one near them in enough of the last frames.

    The spots must be sorted by class and time. A *group* is the spots of one class in one frame.
    """

    def __init__(self, timeline: Timeline, false: _Spots, rules: VideoRules) -> None:
        self._false, self._rules = false, rules
        time = false.class_id * np.int64(len(timeline.video)) + timeline.position_of(false.image)
        self._firsts = np.flatnonzero(run_starts(time))
        self._lengths = np.diff(self._firsts, append=len(time))
        self._time, image = time[self._firsts], false.image[self._firsts]
        self._age = timeline.position_of(image) - timeline.starts[timeline.video[image]]

    def flags(self, terminal: TextIO | None) -> Mask:
        """Flags the confirmed spots. One is enough for a group, unless `realarm` is 0."""
        is_confirmed = np.zeros(len(self._false.side), bool)
        steps = 2 * (self._rules.window - 1)
        with progress_bar(terminal, "Confirming false alarms", steps, "step") as progress:
            groups = np.arange(len(self._firsts))
            is_confirmed[self._firsts] = self._confirm(groups, self._is_first_near, progress)
            if self._rules.realarm:
                groups = groups[~is_confirmed[self._firsts]]
            others = indexes_in(self._firsts[groups] + 1, self._lengths[groups] - 1)
            is_confirmed[others] = self._confirm(others, self._is_near, progress)
        return is_confirmed

    def _confirm(
        self, asked: Ints, is_near: Callable[[Ints, int], Mask], progress: Progress
    ) -> Mask:
        """Asks ``is_near`` about each earlier frame, for as long as the answer can matter."""
        needed, window = np.full(len(asked), self._rules.hits - 1), self._rules.window
        for back in range(1, window):
            if len(undecided := np.flatnonzero((needed > 0) & (needed <= window - back))):
                needed[undecided] -= is_near(asked[undecided], back)
            progress.update()
        return needed <= 0

    def _earlier(self, groups: Ints, back: int) -> tuple[Mask, Ints]:
        """Flags the groups that have a group ``back`` frames before them, and gives those."""
        wanted = self._time[groups] - back
        earlier = self._time.searchsorted(wanted)
        exists = (self._time[earlier] == wanted) & (self._age[groups] >= back)
        return exists, earlier[exists]

    def _is_first_near(self, groups: Ints, back: int) -> Mask:
        """Compares the first spot of each group with a whole earlier group. It needs no search."""
        is_near, earlier = self._earlier(groups, back)
        lengths, false = self._lengths[earlier], self._false
        own = np.repeat(self._firsts[groups[is_near]], lengths)
        other = indexes_in(self._firsts[earlier], lengths)
        pairs = _are_near(false, own, false, other, back, self._rules.radius)
        is_near[is_near] = np.logical_or.reduceat(pairs, lengths.cumsum() - lengths)
        return is_near

    def _is_near(self, spots: Ints, back: int) -> Mask:
        """Flags each of these spots that is near a spot ``back`` frames before it."""
        groups = self._firsts.searchsorted(spots, "right") - 1
        groups = groups[run_starts(groups)]
        exists, earlier = self._earlier(groups, back)
        lengths, false = self._lengths[earlier], self._false
        image = np.repeat(false.image[self._firsts[groups[exists]]], lengths)
        others = replace(false.some(indexes_in(self._firsts[earlier], lengths)), image=image)
        return _is_near_any(false.some(spots), others, back, self._rules.radius)


def _is_near_any(spots: _Spots, others: _Spots, reaches: int, radius: float) -> Mask:
    """Flags each spot that has another of its class and image within so many reaches."""
    is_near = np.zeros(len(spots.side), bool)
    farthest = reaches * np.maximum(spots.side, radius)
    for pairs in candidate_pairs(others.squares(1), spots.squares(farthest + 1), Reach(iou=0)):
        own = pairs.detection
        is_near[own[_are_near(spots, own, others, pairs.truth, reaches, radius)]] = True
    return is_near


def _are_near(
    spots: _Spots, own: Ints, others: _Spots, other: Ints, reaches: int, radius: float
) -> Mask:
    """Flags each pair of an index in ``own`` and one in ``other`` that is within the reaches."""
    reach = np.maximum(np.minimum(spots.side.take(own), others.side.take(other)), radius)
    across, down = (
        spots.x.take(own) - others.x.take(other),
        spots.y.take(own) - others.y.take(other),
    )
    is_near: Mask = across**2 + down**2 <= (reaches * reach + NOISE) ** 2
    return is_near
