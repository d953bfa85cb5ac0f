"""The frames of videos. A video is a range of numbers, and a frame's id is made only on request."""

from __future__ import annotations

import operator
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import cached_property
from itertools import accumulate, chain
from pathlib import Path
from posixpath import dirname
from typing import Any, TypeVar, overload

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from pytest_detgate.core.boxes import Ints

T = TypeVar("T")
Pixels = NDArray[Any]

MAX_FRAMES = 25_000_000

NO_FRAME = -1
BETWEEN = -4
"""This stands for a frame that lies between two labelled frames, as with ``frame_step``."""
BETWEEN_REASON = "on a frame between the labelled ones"

_LAST_DIGITS = re.compile(r"(?<![0-9])[0-9]{1,9}\Z")


class LazyList(Sequence[T]):
    """A list that makes each item when it is asked for, and keeps none."""

    def __init__(self, length: int, item: Callable[[int], T]) -> None:
        self._indexes = range(length)
        self._item = item

    def __len__(self) -> int:
        return len(self._indexes)

    @overload
    def __getitem__(self, at: int) -> T: ...
    @overload
    def __getitem__(self, at: slice) -> list[T]: ...
    def __getitem__(self, at: int | slice) -> T | list[T]:
        if isinstance(at, slice):
            return list(map(self._item, self._indexes[at]))
        return self._item(self._indexes[at])

    def __iter__(self) -> Iterator[T]:
        return map(self._item, self._indexes)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Sequence) or len(self) != len(other):
            return False
        return self is other or all(map(operator.eq, self, other))

    __hash__ = None  # type: ignore[assignment]


def picked(items: Sequence[T], positions: Ints) -> Sequence[T]:
    """Gives the items at some positions. They stay unmade if ``items`` makes them on request."""
    if isinstance(items, LazyList) and len(positions):
        return LazyList(len(positions), lambda nth: items[int(positions[nth])])
    return [items[at] for at in positions.tolist()]


class VideoFile(Struct, frozen=True):
    """The file that holds a video's pixels."""

    path: Path
    length: int
    fps: Fraction | None
    """It is None only for a single frame whose file states no rate."""
    size: tuple[int, int]
    """The width and the height of an upright frame."""
    first: int = 0
    """The truth gives this number to the first frame."""


class Video(Struct, frozen=True):
    """One video of a source."""

    name: str
    prefix: str
    """A frame's id is this text, and then its number with at least six digits."""
    frames: range = range(0)
    """These are the numbers of its frames, as the source writes them."""
    first: int | None = 1
    """The source gives this number to the first frame of the footage, labelled or not. It is None
    for detections that count frames as the truth does.
    """
    path: str = ""
    """This file holds the video's boxes and no others. It is empty if there is no such file."""
    has_length: bool = False
    """Something states where the video ends. Otherwise it ends at its last row."""
    boxed: range = range(0)
    """These frames run from its first box to its last, where rows have frame numbers."""
    is_later_part: bool = False
    """It is a later part of a video. Its frames are renumbered, and the image files are not."""
    fps: Fraction | None = None
    size: tuple[float, float] = (0, 0)
    is_from_cvat: bool = False
    """It is CVAT's MOT export, whose name is only that of the folder that it was unpacked in."""
    first_pixel: int | None = None
    """A MOT file gives this number to the first pixel. It is None where nothing says which."""
    only_class: str | None = None
    """A file beside the video's MOT rows names this one class."""
    file: VideoFile | None = None
    """The truth's ``videos`` gives this file."""

    @property
    def folder(self) -> str:
        """Gives the folder in its frames' ids. It is empty for a lone video that has no name."""
        return dirname(self.prefix)

    @property
    def is_unnamed(self) -> bool:
        """Says whether results for it may have any name, if it is the only video."""
        return self.is_from_cvat or not self.folder

    def frame_id(self, number: int) -> str:
        return f"{self.prefix}{number:06d}"


def split_number(name: str) -> tuple[str, str]:
    """Splits a name before the digits at its end. They are empty if it ends in no frame number."""
    found = _LAST_DIGITS.search(name)
    return (name[: found.start()], found[0]) if found else (name, "")


class FrameIds(LazyList[str]):
    """The ids of all frames of some videos, in order, and then those of any ``added`` images.

    An added image belongs to the video of its folder, and its frame is the number at the end of its
    id. One that is also in ``stills`` is a video by itself.
    """

    def __init__(
        self,
        videos: Sequence[Video],
        added: Sequence[str] = (),
        stills: frozenset[str] = frozenset(),
    ) -> None:
        self.videos, self.added, self.stills = list(videos), added, stills
        self._added_frames = list(self._frames_of_added())
        self.starts = [0, *accumulate(len(video.frames) for video in self.videos)]
        """Each video's frames start at this position. The last entry is where they all end."""
        super().__init__(self.starts[-1] + len(added), self._id)

    def __iter__(self) -> Iterator[str]:
        frames = (map(video.frame_id, video.frames) for video in self.videos)
        return chain(chain.from_iterable(frames), self.added)

    def video_at(self, position: int) -> Video:
        """Gives the video of the image at a position."""
        if position >= self.starts[-1]:
            return self.videos[self._added_frames[position - self.starts[-1]][0]]
        return self.videos[bisect_right(self.starts, position) - 1]

    def columns(self) -> tuple[Ints, Ints]:
        """Gives every image its index in ``videos``, and its frame number or -1."""
        video, frame = (np.empty(len(self), np.int32) for _ in range(2))
        for number, (own, start) in enumerate(zip(self.videos, self.starts, strict=False)):
            rows = slice(start, start + len(own.frames))
            video[rows], frame[rows] = number, numbers_in(own.frames)
        if self.added:
            video[self.starts[-1] :], frame[self.starts[-1] :] = np.transpose(self._added_frames)
        return video, frame

    def locate(self, positions: Ints) -> tuple[Ints, Ints]:
        """Gives what ``columns`` gives, for the images at some positions only."""
        first, _, step, start, _ = self._ranges
        video = start.searchsorted(positions, "right") - 1
        frame = first[video] + (positions - start[video]) * step[video]
        if (is_added := positions >= self.starts[-1]).any():
            rows = positions[is_added] - self.starts[-1]
            video[is_added], frame[is_added] = np.array(self._added_frames)[rows].T
        return video, frame

    def positions(self, video: Ints, frame: Ints) -> Ints:
        """Gives the position of each frame of these videos, or else BETWEEN or NO_FRAME."""
        first, stop, step, start, lowest = self._ranges
        if (step == 1).all():  # Division is slow, and most videos have every frame labelled.
            found: Ints = (frame + (start - first).take(video)).astype(np.int32)
        else:
            nth, rest = np.divmod(frame - first.take(video), step.take(video))
            found = np.where(rest == 0, start.take(video) + nth, BETWEEN).astype(np.int32)
        found[frame < lowest.take(video)] = NO_FRAME
        found[frame >= stop.take(video)] = NO_FRAME
        if self.added:
            added = {key: at for at, key in enumerate(self._added_frames, self.starts[-1])}
            for row in np.flatnonzero((found < 0) & (frame >= 0)).tolist():
                found[row] = added.get((video[row], frame[row]), found[row])
        return found

    def _id(self, position: int) -> str:
        if position >= self.starts[-1]:
            return self.added[position - self.starts[-1]]
        number = bisect_right(self.starts, position) - 1
        video = self.videos[number]
        return video.frame_id(video.frames[position - self.starts[number]])

    @cached_property
    def _ranges(self) -> Ints:
        """Gives five rows with an entry per video: its range's three numbers, its position, and the
        lowest frame that is less than a step before the range.
        """
        rows = []
        for video, position in zip(self.videos, self.starts, strict=False):
            own = video.frames
            lowest = max(own.start - own.step + 1, min(video.first or 0, own.start))
            rows.append((own.start, own.stop, own.step, position, lowest))
        return np.array(rows, np.int64).reshape(-1, 5).T

    def _frames_of_added(self) -> Iterator[tuple[int, int]]:
        """Gives the video and the frame of each added image, and adds the videos that are new."""
        numbers = {video.folder: number for number, video in enumerate(self.videos)}
        first = self.videos[0].first if self.videos else 1
        for name in self.added:
            is_still = name in self.stills
            folder = name if is_still else dirname(name)
            if numbers.setdefault(folder, len(self.videos)) == len(self.videos):
                self.videos.append(Video(folder or name, f"{folder}/".lstrip("/"), first=first))
            yield numbers[folder], -1 if is_still else int(split_number(name)[1] or -1)


def numbers_in(frames: range) -> Ints:
    return np.arange(frames.start, frames.stop, frames.step, dtype=np.int32)
