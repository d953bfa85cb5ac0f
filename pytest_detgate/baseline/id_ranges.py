"""Writes the ids of a video's frames as a few ranges, and turns those back into ids."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Annotated

import msgspec
import numpy as np

from pytest_detgate.core.boxes import Ints
from pytest_detgate.core.dataset import Images
from pytest_detgate.core.frames import MAX_FRAMES, FrameIds, LazyList, Video

_Count = Annotated[int, msgspec.Meta(ge=1, le=10**18)]
_PARTS = re.compile(r"(.*[^0-9]|)([0-9]{1,18})([^0-9]*)", re.DOTALL)


class IdRange(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """Some image ids that differ only in their last number, which goes up in equal steps."""

    first: str
    count: _Count = 1
    step: _Count = 1


def ranges_by_video(images: Images) -> tuple[list[list[IdRange]], Ints]:
    """Gives each video's ranges, and the position in the set of each of their ids in turn."""
    ids, video = images.ids, images.video
    assert video is not None
    ranges: list[list[IdRange]] = [[] for _ in images.video_names]
    if isinstance(ids, FrameIds) and not ids.added:
        # `sequence` may have cut a video of the truth's files in parts.
        cuts = np.union1d(ids.starts, np.flatnonzero(video[1:] != video[:-1]) + 1).tolist()
        for start, stop in pairwise(cuts):
            step = ids.video_at(start).frames.step
            ranges[video[start]].append(IdRange(ids[start], stop - start, step))
        return ranges, np.argsort(video, kind="stable")
    rows = []
    for position, (own, image) in enumerate(zip(video.tolist(), ids, strict=True)):
        before, digits, after = _split(image)
        rows.append((own, before, after, int(digits or -1), digits, position))
    rows.sort()
    kind, first, width = None, 0, 0
    for own, before, after, number, digits, position in rows:
        if kind == (own, before, after) and number > first >= 0 and digits == f"{number:0{width}}":
            last = ranges[own][-1]
            if last.count == 1 or number == first + last.count * last.step:
                last.count, last.step = last.count + 1, (number - first) // last.count
                continue
        ranges[own].append(IdRange(ids[position]))
        kind, first, width = (own, before, after), number, len(digits)
    return ranges, np.array([row[-1] for row in rows], np.int64)


def ids_in(ranges: Sequence[IdRange]) -> Sequence[str]:
    """Gives the ids of all ranges in turn, as a list that makes each id only on request."""
    parts = [_split(own.first) for own in ranges]
    videos = [_as_video(own, *split) for own, split in zip(ranges, parts, strict=True)]
    if all(videos):
        return FrameIds(list(filter(None, videos)))
    starts = [0, *accumulate(own.count for own in ranges)]

    def image(position: int) -> str:
        at = bisect_right(starts, position) - 1
        (before, digits, after), rise = parts[at], (position - starts[at]) * ranges[at].step
        return f"{before}{int(digits) + rise:0{len(digits)}}{after}" if digits else before

    return LazyList(starts[-1], image)


def _split(image: str) -> tuple[str, str, str]:
    """Splits an id before and after its last number. Without one, the first part is all of it."""
    found = _PARTS.fullmatch(image)
    return (found[1], found[2], found[3]) if found else (image, "", "")


def _as_video(ids: IdRange, before: str, digits: str, after: str) -> Video | None:
    """Gives the range as a video, if its ids are spelt as those of a video's frames are."""
    first = int(digits or 0)
    frames = range(first, first + ids.count * ids.step, ids.step)
    if after or digits != f"{first:06}" or frames.stop > 2 * MAX_FRAMES:
        return None
    return Video(before, before, frames)
