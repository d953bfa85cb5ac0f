"""Counts the times that false positives would call an operator."""

from __future__ import annotations

import math

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple, replace

from pytest_detgate.core.boxes import Boxes, Floats, Ints, Mask
from pytest_detgate.core.ordering import order_by
from pytest_detgate.matching import Reach, candidate_pairs
from pytest_detgate.matching.pairs import NOISE
from pytest_detgate.metrics.metric import NotMeasurable, VideoRules
from pytest_detgate.metrics.video.timeline import Timeline
from pytest_detgate.model_run import ModelRun

_FARTHEST = 1e12  # No arithmetic on such a coordinate overflows.


class Alarms(Struct, frozen=True):
    """The confirmed false positives of a scope, by class and then in time order."""

    rows: Ints
    video: Ints
    raises_alarm: Mask
    follows_a_pause: Mask
    """No false positive of its class was confirmed in its video for `realarm` before it."""

    def __len__(self) -> int:
        return int(np.count_nonzero(self.raises_alarm))

    @property
    def bursts(self) -> Floats:
        """Counts the alarms from each pause to the next, which one false lock may have raised."""
        return np.bincount(self.follows_a_pause.cumsum(), self.raises_alarm).astype(np.float64)

    def in_video(self, video: int) -> Alarms:
        own = np.flatnonzero(self.video == video)
        return Alarms(*(column[own] for column in astuple(self)))

    def per_video(self, videos: int) -> Ints:
        return np.bincount(self.video[self.raises_alarm], minlength=videos)


def away_from_truths(timeline: Timeline, run: ModelRun, rows: Ints, rules: VideoRules) -> Ints:
    """Gives those of some false positives that are near no truth of their class in their frame."""
    if not run.dataset.in_pixels:
        raise NotMeasurable(
            rules,
            "false alarms need pixels, but the boxes are normalised and nothing states the image "
            "size. Give `truth` an `image_size: [width, height]` or an `images` folder.",
        )
    false, truths = _Spots.of(run.detections, rows), run.truths
    has_false = np.isin(truths.image, false.image, kind="table")
    beside = np.flatnonzero(has_false & (truths.class_id >= 0))
    with run.naming_images():
        return rows[~_is_near_any(false, _Spots.of(truths, beside), 1, rules.radius)]


def find_alarms(timeline: Timeline, run: ModelRun, rows: Ints, rules: VideoRules) -> Alarms:
    """Confirms some false positives that are away from truths, and finds which raise an alarm."""
    boxes = run.detections
    rows = rows[order_by(boxes.class_id[rows], timeline.position_of(boxes.image[rows]))]
    with run.naming_images():
        rows = rows[_is_confirmed(timeline, _Spots.of(boxes, rows), rules)]
    image, class_id = boxes.image[rows], boxes.class_id[rows].astype(np.int64)
    video, position = timeline.video[image], timeline.position_of(image)

    quiet = np.zeros(len(timeline.durations), np.int64)
    for number in np.unique(video).tolist():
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


def _is_confirmed(timeline: Timeline, false: _Spots, rules: VideoRules) -> Mask:
    """Flags each false positive that has one near it in enough of the last frames."""
    position = timeline.position_of(false.image)
    frames_left = timeline.starts[timeline.video[false.image] + 1] - position
    needed = np.full(len(position), rules.hits - 1)
    for back in range(1, rules.window):
        undecided = np.flatnonzero((needed > 0) & (needed <= rules.window - back))
        if not len(undecided):
            break
        is_wanted = np.isin(position + back, position[undecided], kind="table")
        kept = np.flatnonzero(is_wanted & (back < frames_left))
        earlier = replace(false.some(kept), image=timeline.image_at(position[kept] + back))
        needed[undecided] -= _is_near_any(false.some(undecided), earlier, back, rules.radius)
    return needed <= 0


def _is_near_any(spots: _Spots, others: _Spots, reaches: int, radius: float) -> Mask:
    """Flags each spot that has another of its class and image within so many reaches."""
    is_near = np.zeros(len(spots.side), bool)
    farthest = reaches * np.maximum(spots.side, radius)
    for pairs in candidate_pairs(others.squares(1), spots.squares(farthest + 1), Reach(iou=0)):
        own, other = pairs.detection, pairs.truth
        reach = np.maximum(np.minimum(spots.side[own], others.side[other]), radius)
        squared = (spots.x[own] - others.x[other]) ** 2 + (spots.y[own] - others.y[other]) ** 2
        is_near[own[squared <= (reaches * reach + NOISE) ** 2]] = True
    return is_near
