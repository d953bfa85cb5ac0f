"""Puts the frames of each video in order, and gives them their duration."""

from __future__ import annotations

from fractions import Fraction
from functools import cached_property

import numpy as np

from pytest_detgate.core.boxes import Floats, Ints, Mask
from pytest_detgate.core.dataset import Dataset
from pytest_detgate.core.frames import MAX_FRAMES, picked
from pytest_detgate.core.ordering import run_starts
from pytest_detgate.core.wording import counted, first_few, quoted
from pytest_detgate.metrics.metric import NO_VIDEOS, NotMeasurable, VideoRules
from pytest_detgate.model_run import ModelRun, Scope


class Timeline:
    """The images of a set in order of video and frame. An image's *position* is its index there.

    Positions count the frames of the set, so frames labelled at a step are neighbours.
    """

    def __init__(self, dataset: Dataset) -> None:
        self.dataset, self._images = dataset, dataset.images

    @property
    def video(self) -> Ints:
        """Gives the video of each image."""
        assert self._images.video is not None
        return self._images.video

    @property
    def frame(self) -> Ints:
        """Gives the frame number of each image."""
        assert self._images.frame is not None
        return self._images.frame

    def position_of(self, images: Ints) -> Ints:
        return images.astype(np.int64) if self._order is None else self._positions[images]

    def image_at(self, positions: Ints) -> Ints:
        return positions if self._order is None else self._order[positions]

    @cached_property
    def starts(self) -> Ints:
        """Gives the position at which each video starts, and then the end of the last."""
        return np.append(np.flatnonzero(run_starts(self._in_order(self.video))), len(self.video))

    @cached_property
    def is_even(self) -> Mask:
        """Flags each video whose frames are numbered and evenly spaced."""
        shortest, longest = self._steps
        is_counted = self.frame[self.image_at(self.starts[1:] - 1)] <= MAX_FRAMES
        return np.asarray(self._is_ordered & is_counted & (shortest == longest))

    @cached_property
    def durations(self) -> list[Fraction | None]:
        """Gives the exact seconds that a frame lasts in each video, or None if that is unknown."""
        videos = zip(self._steps[0].tolist(), self._images.fps, self.is_even, strict=True)
        return [step / fps if fps and is_even else None for step, fps, is_even in videos]

    @cached_property
    def seconds(self) -> Floats:
        """Gives ``durations`` as floats, with NaN for None."""
        return np.array(self.durations, np.float64)

    def hours_of(self, frames: Ints) -> Fraction:
        """Adds up a number of frames of each video. Their durations must be known."""
        seconds = Fraction()
        for video in np.flatnonzero(frames).tolist():
            seconds += int(frames[video]) * (self.durations[video] or Fraction())
        return seconds / 3600

    def check_order(self, run: ModelRun, scope: Scope, rules: VideoRules) -> None:
        """Raises NotMeasurable unless each video in the scope has its frames in a known order."""
        if self._images.video is None:
            raise NotMeasurable(rules, f"a limit on targets or alarms needs video, and {NO_VIDEOS}")
        for video in np.flatnonzero((run.images_per_unit(scope) > 0) & ~self._is_ordered).tolist():
            images, name = self._images_of(video), quoted(self._images.video_names[video])
            if self.frame[images[0]] < 0:
                reason = (
                    f"{self._name(images[0])} is in the video {name}, and has no frame number. "
                    "The frame is the last number in an image's id."
                )
            else:
                first, second = images[np.diff(self.frame[images]).argmin() :][:2]
                reason = (
                    f"{self._name(first)} and {self._name(second)} are both frame "
                    f"{self.frame[first]} of the video {name}. If they are from two videos, "
                    "change `sequence` so that it gives each its own name."
                )
            raise NotMeasurable(rules, reason)

    def check_times(self, run: ModelRun, scope: Scope, rules: VideoRules) -> None:
        """Raises NotMeasurable unless each frame in the scope has a known duration."""
        self.check_order(run, scope, rules)
        in_scope, names = run.images_per_unit(scope) > 0, self._images.video_names
        for video in np.flatnonzero(in_scope & ~self.is_even).tolist():
            raise NotMeasurable(rules, self._why_uneven(video))
        if len(unknown := np.flatnonzero(in_scope & np.isnan(self.seconds))):
            raise NotMeasurable(
                rules,
                f"times need a frame rate, and none is known for "
                f"{counted(len(unknown), 'video')}: {first_few(picked(names, unknown))}. Add "
                "`video: {fps: ...}` to the spec, or an `fps` column to `metadata`.",
            )

    def _why_uneven(self, video: int) -> str:
        images, name = self._images_of(video), quoted(self._images.video_names[video])
        if self.frame[images[-1]] > MAX_FRAMES:
            return (
                f"times need frame numbers, and the last number in {self._name(images[-1])} is too "
                "large to be one. If it is a time stamp, name the images by their frames."
            )
        steps, (shortest, longest) = np.diff(self.frame[images]), self._steps
        first, second = images[steps.argmax() :][:2]
        other = shortest[video] if shortest[video] < steps.max() else longest[video]
        return (
            f"times need evenly spaced frames, and in the video {name} the step is "
            f"{steps.max():,} from {self._name(first)} to {self._name(second)}, and {other:,} "
            "elsewhere. Add the missing frames to the set, even those with no object. Or use "
            "limits that count frames, such as `max_miss_rate`."
        )

    @cached_property
    def _order(self) -> Ints | None:
        """Gives the image at each position, or None if the images are in order already."""
        video, frame = self.video, self.frame
        goes_on = (video[1:] == video[:-1]) & (frame[1:] > frame[:-1])
        return None if (goes_on | (video[1:] > video[:-1])).all() else np.lexsort((frame, video))

    @cached_property
    def _positions(self) -> Ints:
        assert self._order is not None
        return np.argsort(self._order)

    def _in_order(self, column: Ints) -> Ints:
        return column if self._order is None else column[self._order]

    @cached_property
    def _steps(self) -> tuple[Ints, Ints]:
        """Gives the shortest and the longest step in each video.

        Any two frames look evenly spaced. So a video of one or two frames must also fit the step
        that its source states, or else the step that all longer videos share, or else 1.
        """
        frame, firsts, lasts = self._in_order(self.frame), self.starts[:-1], self.starts[1:] - 1
        steps, is_short = np.zeros_like(frame), lasts - firsts < 2
        np.subtract(frame[1:], frame[:-1], out=steps[:-1])
        shared = set(steps[firsts[~is_short]].tolist())
        stated = np.array(self._images.step or [1])
        usual = np.where((stated == 1) & (len(shared) == 1), max([1, *shared]), stated)
        steps[lasts] = np.where(is_short, usual, steps[firsts])
        return np.minimum.reduceat(steps, firsts), np.maximum.reduceat(steps, firsts)

    @cached_property
    def _is_ordered(self) -> Mask:
        is_numbered = self.frame[self.image_at(self.starts[:-1])] >= 0
        return np.asarray((is_numbered & (self._steps[0] > 0)) | (np.diff(self.starts) == 1))

    def _images_of(self, video: int) -> Ints:
        return self.image_at(np.arange(self.starts[video], self.starts[video + 1]))

    def _name(self, image: int) -> str:
        return quoted(self._images.ids[image])
