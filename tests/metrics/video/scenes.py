"""Random synthetic videos, the files that hold them, and their metrics by the plain loops."""

import math
import random
from collections import defaultdict
from fractions import Fraction
from functools import cache
from typing import NamedTuple

from tests import oracle
from tests.metrics.video import plain_loop
from tests.metrics.video.plain_loop import Rules
from tests.oracle import Box

CLASSES = ["uav", "bird"]
LAYOUTS = ["table", "sequence", "yolo"]
PROTOCOLS = ["size-split", "voc", "coco", "caltech"]
SCORES = [step / 10 for step in range(1, 10)]
SMALL_AREA = 50
WIDTH, HEIGHT = 700, 900

_SHAPES = [(4, 4), (4, 4), (2, 10), (10, 10), (20, 4)]
# A reach is 5, 10 or 20 px, so many of these moves are exactly one or two reaches.
_MOVES = [(0, 0), (0, 0), (3, 4), (5, 0), (4, 4), (6, 8), (0, 11), (12, 16), (21, 0), (0, 30)]
_ACCEPT = ", ".join(
    f"{check}: the scene is random" for check in ("gaps", "cut", "misread", "weak", "repeats")
)


class Video(NamedTuple):
    """A box's `image` is the place of its frame, from 0. `tracks` has an id for each truth."""

    name: str
    frames: int
    fps: Fraction
    step: int
    weather: str
    truths: list
    tracks: list

    @property
    def frame_time(self):
        return self.step / self.fps

    def number(self, place):
        return 1 + place * self.step

    def is_in(self, slice_name, place):
        is_patchy = self.number(place) % 10 not in (3, 6, 7)
        return {"all": True, "fog": self.weather == "fog", "patchy": is_patchy}[slice_name]


class Scope(NamedTuple):
    class_name: str = "all"
    size: str = "all"
    slice: str = "all"
    video: str = "all"

    @classmethod
    def of(cls, gate):
        return cls(gate.class_name, gate.size, gate.slice, gate.video)


class Scene:
    """Videos of different lengths and rates, under random keys of `video`."""

    def __init__(self, seed, layout="table", protocol="size-split"):
        self.random = rng = random.Random(seed)
        self.layout, self.protocol = layout, protocol
        window = rng.choice([1, 2, 3, 5, 8])
        realarm = Fraction(rng.choice([0, 100, 200, 250, 400, 1000, 10_000]), 1000)
        self.rules = Rules(rng.randint(1, min(window, 4)), window, realarm, rng.choice([0, 5, 10]))
        self.step = rng.choice([1, 1, 2, 5])
        weathers = {"cam9": "fog", "cam10": "clear", "a": rng.choice(["fog", "clear"])}
        self.videos = [self._video(name, weather) for name, weather in weathers.items()]

    def _video(self, name, weather):
        rng, frames, truths = self.random, self.random.randint(3, 24), []
        for class_id in range(len(CLASSES)):
            for track in rng.sample([0, 1, 2, 70], rng.randint(name == "cam9", 3)):
                start = rng.randrange(frames - 2)
                for box in self._wanderer(range(start, rng.randint(start + 3, frames)), class_id):
                    is_ignored = self.layout != "yolo" and rng.random() < 0.1
                    truths.append((box._replace(ignored=is_ignored), track))
        rng.shuffle(truths)
        fps = rng.choice([Fraction(10), Fraction(25), Fraction(25, 2), Fraction(30000, 1001)])
        step = self.step if self.layout == "table" else rng.choice([1, 2, 5])
        boxes, tracks = ([truth[part] for truth in truths] for part in (0, 1))
        return Video(name, frames, fps, step, weather, boxes, tracks)

    def _wanderer(self, places, class_id):
        """One object's boxes. It moves, changes its shape, and is now and then out of sight."""
        rng, shape = self.random, self.random.choice(_SHAPES)
        x, y = (300 + 10 * rng.randrange(6) for _ in "xy")
        for place in places:
            dx, dy = rng.choice(_MOVES)
            x, y = x + dx * (1 if x < 330 else -1), y + dy * (1 if y < 330 else -1)
            shape = rng.choice(_SHAPES) if rng.random() < 0.2 else shape
            if place == places[0] or rng.random() < 0.85:
                yield centred(x, y, *shape)._replace(image=place, class_id=class_id)

    def model(self, min_score=0.3):
        return Model(
            self, {video.name: self._detections(video) for video in self.videos}, min_score
        )

    def _detections(self, video):
        rng, boxes = self.random, []
        recall = {track: rng.choice([0.3, 0.7, 0.9, 1]) for track in sorted(set(video.tracks))}
        for truth, track in zip(video.truths, video.tracks, strict=True):
            if rng.random() < recall[track]:
                boxes.append(truth._replace(ignored=False, score=rng.choice(SCORES[1:])))
            if rng.random() < 0.2:
                boxes.append(moved(truth, *rng.choice(_MOVES))._replace(score=rng.choice(SCORES)))
        for _ in range(rng.randint(0, 4)):
            places = range(rng.randrange(video.frames), video.frames)[: rng.randint(1, 15)]
            lock = self._wanderer(places, rng.randrange(len(CLASSES)))
            boxes += [box._replace(score=rng.choice(SCORES[:7])) for box in lock]
        rng.shuffle(boxes)
        return boxes

    def write(self, project, gates, candidate, baseline=None):
        """Writes the files and the spec. `gates` are the insides of YAML maps."""
        rules = self.rules
        rows = [f"{v.name},{v.fps},{v.weather}" for v in self.videos]
        project.write("videos.csv", "\n".join(["video,fps,weather", *rows]))
        lines = [
            "truth: " + self._source(project, "truth", {v.name: v.truths for v in self.videos}),
            "predictions: " + self._source(project, "candidate", candidate.detections),
            f"min_score: {candidate.min_score}",
            f"classes: {CLASSES}",
            "metadata: videos.csv",
            f"sizes: {{small: {{max_area: {SMALL_AREA}}}, large: rest}}",
            "slices: {fog: {where: {weather: fog}}, patchy: {images: '*[0124589]'}}",
            f"match: {{protocol: {self.protocol}}}",
            f"video: {{confirm: {rules.needed} of {rules.window}, radius: {rules.radius},",
            f"  realarm: {rules.realarm * 1000}ms}}",
            f"accept: {{{_ACCEPT}}}",
            "gates:",
            *(f"  - {{{gate}}}" for gate in gates),
        ]
        if self.layout != "table":
            lines.append(r"sequence: '(.*)_\d+'")
        if baseline:
            source = self._source(project, "baseline", baseline.detections)
            lines.append(f"baseline: {source[:-1]}, min_score: {baseline.min_score}}}")
        return project.spec("\n".join(lines))

    def _source(self, project, name, boxes_by_video):
        """Without leading zeros, the ids of `sequence` sort out of frame order."""
        is_truth, rows = name == "truth", defaultdict(list)
        for video in self.videos:
            for place in range(video.frames if is_truth else 0):
                rows[video.name, video.number(place)] = []
            for row, box in enumerate(boxes_by_video[video.name]):
                rest = [video.tracks[row], int(box.ignored)] if is_truth else [box.score]
                rows[video.name, video.number(box.image)].append((box, rest))
        if self.layout == "yolo":
            return _yolo(project, name, rows)
        separator, key = (",", "video, frame") if self.layout == "table" else ("_", "image")
        lines = []
        for (video, number), boxes in rows.items():
            cells = [[CLASSES[box.class_id], *box.edges, *rest] for box, rest in boxes]
            for row in cells or [[""] * 7]:
                lines.append(",".join(map(str, [f"{video}{separator}{number}", *row])))
        project.write(f"{name}.csv", "\n".join(lines))
        columns = f"{key}, class, x1, y1, x2, y2, {'track, difficult' if is_truth else 'score'}"
        more = f", frame_step: {self.step}" if self.layout == "table" else ", absent: background"
        return f"{{format: table, path: {name}.csv, columns: [{columns}]{more * is_truth}}}"


def _yolo(project, name, rows):
    def line(box, rest):
        x, y = box.edges[0] + box.width / 2, box.edges[1] + box.height / 2
        numbers = x / WIDTH, y / HEIGHT, box.width / WIDTH, box.height / HEIGHT
        return " ".join(map(str, [box.class_id, *numbers, rest[0]]))

    for old in project.path.glob(f"{name}/*"):
        old.unlink()
    project.tables(name, {f"{v}_{n}": [line(*row) for row in rows[v, n]] for v, n in rows})
    more = f", track_ids: true, image_size: [{WIDTH}, {HEIGHT}]" if name == "truth" else ""
    return f"{{format: yolo, path: {name}, names: {CLASSES}{more}}}"


def centred(x, y, width, height):
    return Box((x - width // 2, y - height // 2, x + width // 2, y + height // 2))


def moved(box, dx, dy):
    x1, y1, x2, y2 = box.edges
    return box._replace(edges=(x1 + dx, y1 + dy, x2 + dx, y2 + dy), ignored=False)


def has_size(box, size):
    return size in ("all", "small" if box.area <= SMALL_AREA else "large")


class Model:
    """One model's detections in each video of a scene, and its metrics by the plain loops."""

    def __init__(self, scene, detections, min_score):
        self.scene, self.detections, self.min_score = scene, detections, min_score
        self.targets, self.false_alarms = cache(self._targets), cache(self._false_alarms)
        self.hours, self._outcomes = cache(self._hours), cache(self._match)

    def at(self, min_score):
        return Model(self.scene, self.detections, min_score)

    def _match(self, name, size):
        """The rows of a video's truths that are hit, and its false positives of this size."""
        (video,) = (video for video in self.scene.videos if video.name == name)
        truths, hits, false_positives = video.truths, set(), []
        if self.scene.protocol == "coco":
            truths = [box if has_size(box, size) else box._replace(ignored=True) for box in truths]
        boxes = [box for box in self.detections[video.name] if box.score >= self.min_score]
        fates = oracle.match(truths, boxes, protocol=self.scene.protocol)
        for box, fate in zip(boxes, fates, strict=True):
            if fate == "false" and has_size(box, size):
                false_positives.append(box)
            elif fate not in ("false", "dropped"):
                hits.add(fate)
        return hits, false_positives

    def _cells(self, scope):
        for video in self.scene.videos:
            for class_id, name in enumerate(CLASSES):
                if scope.video in ("all", video.name) and scope.class_name in ("all", name):
                    yield video, class_id

    def _targets(self, scope):
        """Each target that is long enough, by its video, class and track."""
        found = {}
        for video, class_id in self._cells(scope):
            hits, frames = self._outcomes(video.name, scope.size)[0], defaultdict(dict)
            for row, box in enumerate(video.truths):
                is_inside = has_size(box, scope.size) and video.is_in(scope.slice, box.image)
                if is_inside and box.class_id == class_id and not box.ignored:
                    frames[video.tracks[row]][box.image] = row in hits
            for track, by_place in frames.items():
                is_hit = [by_place[place] for place in sorted(by_place)]
                if target := plain_loop.target(is_hit, video.frame_time, self.scene.rules):
                    found[video.name, class_id, track] = target
        return found

    def _false_alarms(self, scope):
        count = 0
        for video, class_id in self._cells(scope):
            false_positives = [
                box
                for box in self._outcomes(video.name, scope.size)[1]
                if box.class_id == class_id and video.is_in(scope.slice, box.image)
            ]
            truths = [box for box in video.truths if box.class_id == class_id]
            count += len(
                plain_loop.alarms(false_positives, truths, video.frame_time, self.scene.rules)
            )
        return count

    def _hours(self, scope):
        return sum(
            video.frame_time / 3600
            for video in self.scene.videos
            for place in range(video.frames)
            if scope.video in ("all", video.name) and video.is_in(scope.slice, place)
        )

    def value(self, metric, scope, percentile=None, baseline=None, among=None):
        """The metric, or None if the scope has nothing to measure. `among` picks the targets."""
        if not (hours := self.hours(scope)):
            return None
        if metric.startswith("false_alarms"):
            return self.false_alarms(scope) / (hours if metric.endswith("hour") else 1)
        targets = self.targets(scope)
        if metric == "targets":
            return len(targets)
        if not targets:
            return None
        if metric in ("time_to_detect", "dropout"):
            times = [getattr(targets[key], metric) for key in (targets if among is None else among)]
            return plain_loop.nearest_rank(times, percentile or 100) if times else 0
        missed = targets.keys() - self.confirmed(scope)
        if metric == "new_missed_targets":
            return len(missed & baseline.confirmed(scope))
        return Fraction(len(missed), len(targets) if metric == "missed_target_rate" else 1)

    def confirmed(self, scope):
        return {key for key, one in self.targets(scope).items() if one.time_to_detect < math.inf}

    def rise(self, metric, scope, percentile, baseline):
        """An infinite baseline would excuse anything, so then only its confirmed targets count."""
        old, among = baseline.value(metric, scope, percentile), None
        if old == math.inf:
            among = baseline.confirmed(scope)
            old = baseline.value(metric, scope, percentile, among=among)
        return None if old is None else self.value(metric, scope, percentile, among=among) - old

    def gated(self, gate, baseline=None):
        """The value that a gate's limit is held against."""
        measure = self.rise if gate.key.endswith("_increase") else self.value
        return measure(gate.metric, Scope.of(gate), gate.percentile, baseline)
