"""Finds the frames of a CVAT video that were deleted, or that a ground-truth job did not sample.

The task's size includes them, and the XML does not list them. Only gaps in the tracks show them.
"""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from pytest_detgate.core.boxes import Mask
from pytest_detgate.core.errors import Place
from pytest_detgate.core.frames import LazyList, Video, numbers_in
from pytest_detgate.core.wording import quoted
from pytest_detgate.formats.parsed import Unlabelled

_REMEDY = (
    "CVAT's video format does not say which frames were deleted or not sampled. Export as 'CVAT "
    "for images', or give the labelled frames as `list`. If the frames without shapes really have "
    "no objects, add `absent: background`."
)


class TrackGaps:
    """Gathers the frames that tracks skip. CVAT writes every frame until the track is outside."""

    def __init__(self) -> None:
        self._gaps: list[tuple[int, int]] = []
        self._open_ends: list[int] = []
        self._has_long_track = False

    def add(self, frames: list[int], is_visible: list[bool]) -> None:
        """Takes the frames of one track, in the order of the file."""
        steps = zip(frames, frames[1:], is_visible, strict=False)
        self._gaps += [(one, other) for one, other, seen in steps if seen and other - one > 1]
        self._has_long_track |= sum(is_visible) > 1
        if frames and is_visible[-1]:
            self._open_ends.append(frames[-1])

    def unlabelled(
        self, video: Video, written: Collection[int], is_job: bool, is_cvats_own: bool
    ) -> Unlabelled:
        """Gives the frames without labels. ``written`` are those that have any shape."""
        frames, step = numbers_in(video.frames), video.frames.step
        is_blank = ~np.isin(frames, list(written))
        if is_job and self._is_sample(is_blank):
            why = "has no shape, and this job seems to label only a sample of its frames"
        else:
            why = "has no shape, although a track continues through it"
            # CVAT does not end the track of a single shape in the second-last frame.
            ends = [end for end in self._open_ends if end + 2 * step < video.frames.stop]
            gaps = self._gaps + [(end, video.frames.stop) for end in ends if is_cvats_own]
            first, last = np.array(gaps, np.int64).reshape(-1, 2).T
            opened = np.sort(first).searchsorted(frames, "left")
            is_blank &= opened > np.sort(last).searchsorted(frames, "right")
        missing = frames[is_blank]
        ids = LazyList(len(missing), lambda nth: video.frame_id(missing[nth]))
        return Unlabelled(
            ids, lambda nth: (Place(video.path), f"the frame {quoted(ids[nth])} {why}"), _REMEDY
        )

    def _is_sample(self, is_blank: Mask) -> bool:
        return not self._has_long_track and len(is_blank) / 2 < is_blank.sum() < len(is_blank)
