"""Seeded synthetic video, with the tracks of a middling model, as MOTChallenge's files."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from benchmarks.scenes import IOU, iou_of

FPS = 25
FRAME_SIZE = (1920, 1080)
FEWEST_VIDEOS = 2
FRAME, TRACK, BOX, SCORE = 0, 1, slice(2, 6), 6
"""These are the columns of a row. Its box is x1, y1, x2 and y2."""


@dataclass(frozen=True)
class Footage:
    """The counts after the first are those of each video."""

    videos: int
    frames: int
    targets: int
    truths: int
    false_tracks: int
    false_boxes: int
    side: float
    """The median box side, in pixels."""

    def scaled(self, scale):
        return replace(self, videos=max(FEWEST_VIDEOS, round(self.videos * scale)))

    @property
    def names(self):
        return [f"video{number:04}" for number in range(self.videos)]


HALF_AN_HOUR = Footage(30, 1_500, 100, 15_000, 400, 2_000, side=60)
HUNDRED_HOURS = Footage(1_000, 9_000, 2, 450, 40, 200, side=16)


def truths_of(footage, seed, video):
    random = np.random.default_rng([seed, video, 0])
    return _tracks(footage, footage.targets, footage.truths, random)


def detections_of(footage, seed, video, model):
    """Each `model` gives other, equally good detections of the same truths."""
    truths, random = truths_of(footage, seed, video), np.random.default_rng([seed, video, 1, model])
    # A track is lost for 8 frames on average, about a tenth of the time.
    is_seen = np.ones(len(truths), bool)
    for start in np.flatnonzero(random.random(len(truths)) < 0.1 / 8):
        is_seen[start : start + random.geometric(1 / 8)] = False
    found = truths[is_seen]
    size = np.tile(found[:, 4:6] - found[:, 2:4], 2)
    found[:, BOX] += random.normal(0, 0.06, size.shape) * size
    found[:, SCORE] = random.beta(4, 2, len(found))
    false = _tracks(footage, footage.false_tracks, footage.false_boxes, random)
    false[:, TRACK] += footage.targets
    false[:, SCORE] = random.beta(1, 5, len(false))
    rows = np.vstack([found, false])
    rows[:, BOX] = rows[:, BOX].round(2)
    rows = rows[_is_unambiguous(rows, truths)]
    return rows[np.argsort(rows[:, FRAME], kind="stable")]


def _tracks(footage, tracks, boxes, random):
    """Gives the rows of objects that each move in a straight line, track by track."""
    lengths = 1 + random.multinomial(boxes - tracks, random.dirichlet(np.full(tracks, 4)))
    track = np.repeat(np.arange(tracks), lengths)
    age = np.arange(boxes) - (lengths.cumsum() - lengths)[track]
    frame = random.integers(1, footage.frames - lengths + 2)[track] + age
    size = footage.side * random.lognormal(0, 0.4, (tracks, 1)) * [0.8, 1.25]
    start = random.random((tracks, 2)) * (FRAME_SIZE - size)
    corner = start[track] + random.normal(0, 1.5, (tracks, 2))[track] * age[:, None]
    corner = corner.clip(0, FRAME_SIZE - size[track])
    xyxy = np.hstack([corner, corner + size[track]]).round(2)
    return np.column_stack([frame, track + 1, xyxy, np.ones(boxes)])


def _is_unambiguous(detections, truths):
    """Flags the detections that fit at most one truth, and lie on no threshold.

    Detectors are matched by score and trackers by their history, so the rest could count otherwise.
    """
    truths = truths[np.argsort(truths[:, FRAME])]
    frames = truths[:, FRAME], detections[:, FRAME]
    first, end = np.searchsorted(*frames, "left"), np.searchsorted(*frames, "right")
    own = np.repeat(np.arange(len(detections)), end - first)
    other = np.arange(len(own)) + (end - (end - first).cumsum())[own]
    iou = iou_of(detections[own, BOX], truths[other, BOX])
    fits, borderline = (
        np.bincount(own, flag, len(detections)) for flag in (iou > IOU, abs(iou - IOU) < 0.002)
    )
    return (fits <= 1) & (borderline == 0)


def write_truths(footage, seed, folder):
    for video, name in enumerate(footage.names):
        (folder / name / "gt").mkdir(parents=True, exist_ok=True)
        info = f"[Sequence]\nname={name}\nframeRate={FPS}\nseqLength={footage.frames}\n"
        (folder / name / "seqinfo.ini").write_text(info)
        _write(folder / name / "gt" / "gt.txt", truths_of(footage, seed, video), "%d,1,1")


def write_detections(footage, seed, model, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for video, name in enumerate(footage.names):
        _write(folder / f"{name}.txt", detections_of(footage, seed, video, model), "%.5f,-1,-1,-1")


def _write(path, rows, ending):
    rows[:, 4:6] -= rows[:, 2:4]
    rows[:, 2:4] += 1  # MOT counts pixels from 1.
    np.savetxt(path, rows, "%d,%d,%.2f,%.2f,%.2f,%.2f," + ending)
