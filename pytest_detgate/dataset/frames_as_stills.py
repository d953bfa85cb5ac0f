"""Joins results whose images are frames to a truth that has a name for each image."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.boxes import Ints
from pytest_detgate.core.frames import FrameIds, split_number
from pytest_detgate.core.image_ids import find_videos
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.spec.sources import Source

_AFTER_THE_VIDEO = re.compile(r"(?:/img1)?(?:(?:^|[/_])frame)?[/_-]?\Z")


def as_still_images(ids: Sequence[str], source: Source, parsed: ParsedSource) -> ParsedSource:
    """Gives the frames that have boxes as a plain list of names.

    A frame takes the name of the id that spells its video and its number, such as ``clip_0012``.
    """
    frames = parsed.images
    assert isinstance(frames, FrameIds)
    used, image = np.unique(parsed.boxes.image, return_inverse=True)
    names = [frames[at] for at in used.tolist()]
    if not frames.added:
        stated, usual = source.first_frame, source.file_format.first_frame or 0
        shift = 0 if stated is None else usual - stated
        spelt = {_video_and_frame(name): name for name in ids}
        video, frame = frames.locate(used)
        pairs = zip(map(frames.videos.__getitem__, video), (frame + shift).tolist(), strict=True)
        names = [spelt.get((own.folder, number), own.frame_id(number)) for own, number in pairs]
    return replace(parsed, images=names, boxes=parsed.boxes.with_columns(image=image))


def videos_without_results(
    ids: Sequence[str], paths: Sequence[os.PathLike[str]], files: Sequence[str], position: Ints
) -> list[str]:
    """Gives the videos, as the ids spell them, that have no rows and no file named after them.

    ``paths`` are those of both sources, and ``files`` are the names of the results' videos.
    """
    videos = [_video_and_frame(name)[0] for name in ids]
    names = sorted(set(videos))
    if len(names) == 1 and files and ("" in (*names, *files) or all(map(os.path.isfile, paths))):
        return []
    covered = {videos[at] for at in position.tolist() if at >= 0}
    covered.update(names[at] for at in find_videos(names, files).tolist() if at >= 0)
    return [name for name in names if name not in covered]


def _video_and_frame(name: str) -> tuple[str, int]:
    before, digits = split_number(name)
    if not digits:
        return name.rpartition("/")[0], -1
    return _AFTER_THE_VIDEO.sub("", before, count=1), int(digits)
