"""Joins a model's results to the set where one of the two has video, and finds missing videos."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.boxes import Ints
from pytest_detgate.core.errors import Place, Problems
from pytest_detgate.core.frames import FrameIds, Video, split_number
from pytest_detgate.core.image_ids import find_videos
from pytest_detgate.core.wording import quoted
from pytest_detgate.dataset.build import LoadedTruth
from pytest_detgate.dataset.predicted_frames import on_the_truths_frames
from pytest_detgate.dataset.predicted_images import on_the_images
from pytest_detgate.dataset.sequence_frames import by_sequence
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.spec.root import Spec
from pytest_detgate.spec.sources import Source

_AFTER_THE_VIDEO = re.compile(r"(?:/img1)?(?:(?:^|[/_])frame)?[/_-]?\Z")


def on_the_videos(
    spec: Spec, truth: LoadedTruth, source: Source, parsed: ParsedSource, problems: Problems
) -> tuple[ParsedSource, Ints]:
    """Gives the results, and each of their images' index in the set or a negative number.

    If the results have one file per video, each video of the set must have its file.
    """
    ours, lost = truth.images.known.ids, []
    may_be_videos = source.file_format.first_frame is not None and not source.columns
    if isinstance(ours, FrameIds) and may_be_videos and not len(parsed.boxes):
        parsed = _as_empty_videos(parsed)
    if spec.sequence and not isinstance(ours, FrameIds):
        parsed = by_sequence(spec, truth.images.known, source, parsed, problems)
    theirs = parsed.images
    if isinstance(ours, FrameIds) and isinstance(theirs, FrameIds) and not theirs.added:
        parsed, paired = on_the_truths_frames(spec.truth, ours, source, parsed, problems)
        position, covered = truth.images.position, {ours.videos[at].name for at in paired}
        lost = [name for name in truth.dataset.images.video_names if name not in covered]
    else:
        if isinstance(theirs, FrameIds):
            parsed = _as_still_images(truth.images.ids, source, parsed)
        parsed, position = on_the_images(spec, truth, source, parsed, problems)
        if isinstance(theirs, FrameIds) and theirs.added:  # The file lists its images itself.
            parsed = replace(parsed, video_files=None)
        elif parsed.video_files is not None:
            paths, files = (*spec.truth.path, *source.path), list(parsed.video_files)
            lost = _videos_without_results(truth.images.ids, paths, files, position)
    problems.add_each(
        range(0 if parsed.video_files is None else len(lost)),
        lambda at: (
            Place(source.path[0]),
            f"has no file for the video {quoted(lost[at])}".removesuffix(" ''"),
        ),
        "Export its detections. If the model found nothing in it, write an empty file.",
    )
    return parsed, position


def _as_empty_videos(parsed: ParsedSource) -> ParsedSource:
    """Treats each empty file as a video. Without rows, the reader assumed that it was an image."""
    if isinstance(parsed.images, FrameIds) or len(parsed.images) != len(parsed.places.files):
        return parsed
    files = dict(zip(parsed.images, parsed.box_files, strict=True))
    videos = [Video(name, f"{name}/", path=path) for name, path in files.items()]
    return replace(parsed, images=FrameIds(videos), box_files=(), video_files=files)


def _as_still_images(ids: Sequence[str], source: Source, parsed: ParsedSource) -> ParsedSource:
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


def _videos_without_results(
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
