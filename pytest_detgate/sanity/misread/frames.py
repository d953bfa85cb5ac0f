"""Finds the videos whose results fit better one frame earlier or later.

Each truth of a sample is matched in its own frame and in the two beside it. A slow target is found
in all three, so the frame in which the box fits most closely also counts as evidence.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pytest_detgate.core.boxes import Floats, Ints, Mask
from pytest_detgate.core.dataset import Dataset
from pytest_detgate.core.frames import FrameIds, picked
from pytest_detgate.core.wording import counted, first_few
from pytest_detgate.metrics.video.timeline import Timeline
from pytest_detgate.model_run import ModelRun
from pytest_detgate.sanity.misread import FirstLook
from pytest_detgate.sanity.misread.remedies import change_export, rows_of, set_keys
from pytest_detgate.sanity.misread.sample import hits_of, rows_in
from pytest_detgate.spec.sources import PredictionSource

_SMALL_SAMPLE, _FULL_SAMPLE = 5_000, 100_000  # Truths.
_FEWEST_TRUTHS_OF_A_VIDEO = 100
_FEWEST_MISSES = 20
# In 34 public results of real trackers, a move by a frame never helped more than 1.3 times as many
# truths as it harmed.
_LEAST_ODDS = 2
_STANDARD_DEVIATIONS = 4


class _Move(NamedTuple):
    """What becomes of each video's sample if every truth takes the results of another frame."""

    step: int
    """That frame is this many after its own."""
    missed: Ints
    missed_afterwards: Ints
    is_better: Mask
    is_worse: Mask


def shifted_videos(
    run: ModelRun, source: PredictionSource, look: FirstLook, must_be_certain: bool
) -> str | None:
    """Names the videos that fit better. That is certain if it removes half of their misses."""
    if must_be_certain:
        quick = _moves(run, look, _some_frames(run, _SMALL_SAMPLE, _FEWEST_MISSES))
        if not any(map(_explains_the_misses, quick)):
            return None
    moves = _moves(run, look, _some_frames(run, _FULL_SAMPLE, 0))
    move = max(moves, key=lambda move: np.count_nonzero(move.is_better), default=None)
    if move is None or not len(videos := np.flatnonzero(move.is_better)):
        return None
    names = run.dataset.images.video_names
    before, after = move.missed[videos].sum(), move.missed_afterwards[videos].sum()
    way = "earlier" if move.step > 0 else "later"
    remedy = change_export(source, f"put the boxes of these videos one frame {way}")
    if not move.is_worse.any():
        remedy = _set_first_frame(run, source, move.step) or remedy
    effect = "After the correction, most boxes would lie closer to their truths."
    if after < before:
        now = counted(before, "miss", "misses")
        effect = f"A sample has {now} now, and would have {after:,} after the correction."
    return (
        f"{rows_of(run)} seem to fit better one frame {way} in {len(videos):,} of "
        f"{counted(len(names), 'video')} ({first_few(picked(names, videos))}). {effect} {remedy}"
    )


def _explains_the_misses(move: _Move) -> bool:
    ended = move.missed - move.missed_afterwards
    return bool((move.is_better & (ended >= np.maximum(_FEWEST_MISSES, move.missed / 2))).any())


def _some_frames(run: ModelRun, budget: int, fewest_misses: int) -> Ints:
    """Gives frames with about ``budget`` truths, from the videos with the highest miss rates."""
    images, truths, outcomes = run.dataset.images, run.truths, run.per_truth()
    video = images.unit[truths.image]
    total, missed = (
        np.bincount(video[rows], minlength=len(images.video_names))
        for rows in (truths.counted, outcomes.is_miss)
    )
    wanted = np.flatnonzero((total > 0) & (missed >= fewest_misses))
    wanted = wanted[np.argsort(-missed[wanted] / total[wanted], kind="stable")]
    wanted = wanted[: budget // _FEWEST_TRUTHS_OF_A_VIDEO]
    step = np.zeros(len(total), np.int64)
    step[wanted] = -(-total[wanted] * len(wanted) // budget)
    frames = np.flatnonzero(run.dataset.has_truths)
    frames = frames[step[images.unit[frames]] > 0]
    return frames.compress(np.arange(len(frames)) % step[images.unit[frames]] == 0)


def _moves(run: ModelRun, look: FirstLook, frames: Ints) -> list[_Move]:
    images = run.dataset.images
    if not len(frames):
        return []
    around = frames_around(run.dataset, frames)
    around = around[:, (around >= 0).all(axis=0)]
    rows = rows_in(run.truths, around[1], len(images))
    truths = run.truths[rows[run.truths.counted[rows]]]
    boxes = run.detections[rows_in(run.detections, around.ravel(), len(images), look.least_score)]
    column, video = around[1].searchsorted(truths.image), images.unit[truths.image]

    def distances(image: Ints) -> Floats:
        hits = hits_of(run, truths.with_columns(image=image[column]), boxes)
        distance = np.full(len(truths), np.inf)
        distance[hits.truth] = hits.wasserstein
        return distance

    def per_video(flags: Mask) -> Ints:
        return np.bincount(video[flags], minlength=len(images.video_names))

    def move(step: int, own: Floats, other: Floats) -> _Move:
        missed, missed_afterwards = np.isinf(own), np.isinf(other)
        closer, further = per_video(other < own), per_video(other > own)
        gained, lost = (per_video(flags & (own != other)) for flags in (missed, missed_afterwards))
        is_better = _wins(gained, lost) | (_wins(closer, further) & (gained >= lost))
        is_worse = _wins(lost, gained) | _wins(further, closer)
        return _Move(step, per_video(missed), per_video(missed_afterwards), is_better, is_worse)

    before, own, after = map(distances, around)
    return [move(-1, own, before), move(1, own, after)]


def _wins(won: Ints, lost: Ints) -> Mask:
    is_beyond_chance: Mask = won - lost >= _STANDARD_DEVIATIONS * np.sqrt(won + lost)
    return is_beyond_chance & (won > _LEAST_ODDS * lost)


def frames_around(dataset: Dataset, own: Ints) -> Ints:
    """Gives three rows: the frame before each of these in its video, itself, and the next one.

    A frame that the video does not have is -1.
    """
    timeline, steps = Timeline(dataset), np.array([[-1], [0], [1]])
    video = timeline.video
    around = timeline.image_at((timeline.position_of(own) + steps).clip(0, len(video) - 1))
    return np.where((video[around] == video[own]) & ((around != own) | (steps == 0)), around, -1)


def _set_first_frame(run: ModelRun, source: PredictionSource, step: int) -> str | None:
    """Tells the user to set `first_frame`, if the source's rows or files have frame numbers."""
    ids = run.dataset.images.ids
    has_numbers = isinstance(ids, FrameIds) or source.format != "coco"  # COCO may join by its ids.
    if source.is_model or source.file_format.has_a_row_per_frame or not has_numbers:
        return None
    first = source.read_options().first_frame
    if first is None and "frame" in (source.columns or ()) and isinstance(ids, FrameIds):
        first = ids.videos[0].first
    if first is None or first + step < 0:
        place = source.at("first_frame")
        return f"Set `first_frame` at {place} to the number of a video's first frame in the export."
    return set_keys(source, f"first_frame: {first + step}")
