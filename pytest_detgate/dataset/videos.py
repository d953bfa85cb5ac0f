"""Gives each image of the set its video and its frame number, and each video its frame rate."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.boxes import Boxes, Ints, Mask
from pytest_detgate.core.dataset import Dataset, Images
from pytest_detgate.core.errors import DataError, FileError, Place, Problems
from pytest_detgate.core.frames import MAX_FRAMES, FrameIds, picked
from pytest_detgate.core.image_ids import ImageIndex
from pytest_detgate.core.wording import counted, first_few, quoted
from pytest_detgate.dataset.images import ImageSet
from pytest_detgate.dataset.labels import differing_in_case
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.parsing.collector import Codes
from pytest_detgate.spec.root import Spec
from pytest_detgate.spec.sources import TruthSource

if TYPE_CHECKING:
    from pytest_detgate.dataset.video_table import VideoTable

_LAST_NUMBER = re.compile(r"(?<![0-9])([0-9]{1,18})[^0-9]*\Z")
_SEVERAL_TRUTHS = 3
_FEWEST_STEPS = 3
_LONGEST_STEP = 60
_FEWEST_IN_A_CLIP = 10
_LONGEST_WAIT = 60  # Seconds.
_NEXT = 1_000  # This many frames after a video's end are looked for among the image files.


def with_own_videos(images: Images, chosen: ImageSet) -> Images:
    """Adds the videos that the truth's files hold, except those with no frame in the set."""
    known = chosen.known.ids
    if not isinstance(known, FrameIds):
        return images
    if chosen.ids is known:
        video, frame = known.columns()
        is_used = np.diff(known.starts) > 0
    else:
        in_set = np.flatnonzero(chosen.position >= 0)
        video, frame = known.locate(in_set[np.argsort(chosen.position[in_set])])
        is_used = np.bincount(video, minlength=len(known.videos)) > 0
    if not is_used.all():
        video = (is_used.cumsum(dtype=np.int32) - 1)[video]
    videos = picked(known.videos, np.flatnonzero(is_used))
    names, rates = [own.name for own in videos], [own.fps for own in videos]
    steps = [own.frames.step for own in videos]
    files = [own.file for own in videos] if any(own.file for own in known.videos) else ()
    return replace(
        images, video=video, video_names=names, frame=frame, fps=rates, step=steps, files=files
    )


def notes_on_lengths(chosen: ImageSet) -> Iterator[str]:
    """Names the videos whose length nothing states, since they may go on after their last row."""
    videos = chosen.ids.videos if isinstance(chosen.ids, FrameIds) else ()
    if names := [video.name for video in videos if not video.has_length]:
        yield (
            f"The length of {counted(len(names), 'video')} is unknown: {first_few(names)}. Each "
            "is taken to end at its last labelled frame. Give its `frames` in `metadata`."
        )


def notes_on_unseen(images: Images, boxes: Boxes, seen: Mask) -> Iterator[str]:
    """Names the videos with no row in a model's results, since it may not have seen them."""
    if images.video is None or seen.all():
        return
    is_shown = np.zeros(len(images.video_names), bool)
    is_shown[images.video[boxes.image]] = is_shown[images.video[seen]] = True
    if names := picked(images.video_names, np.flatnonzero(~is_shown)):
        yield (
            f"The export has no row for {counted(len(names), 'video')}: {first_few(names)}. This "
            "is read as no detections."
        )


def after_a_cut(dataset: Dataset, boxes: Boxes) -> Mask:
    """Flags the frames that the model may not have seen, because its file seems cut off.

    They come after the last row of their video, and have several truths. A model may lose a single
    target for ever, but it does not lose several at once.
    """
    video, frame, truths = dataset.images.video, dataset.images.frame, dataset.truths
    is_after = np.zeros(len(dataset.images), bool)
    if video is not None and frame is not None:
        last = np.full(len(dataset.images.video_names), -1, frame.dtype)
        np.maximum.at(last, video[boxes.image], frame[boxes.image])
        image = truths.image[truths.counted]
        image = image[(last[video[image]] >= 0) & (frame[image] > last[video[image]])]
        image, counts = np.unique(image, return_counts=True)
        is_after[image[counts >= _SEVERAL_TRUTHS]] = True
    return is_after


def check_no_later_image_files(ids: Sequence[str], image_files: Mapping[str, str]) -> None:
    """Refuses a model's image file after the last row of a video whose length nothing states.

    The model would not be run on it, and its false positives there would not be counted.
    """
    videos = [own for own in ids.videos if not own.has_length] if isinstance(ids, FrameIds) else []
    later = FrameIds(
        [replace(own, frames=range(own.frames.stop, own.frames.stop + _NEXT)) for own in videos]
    )
    found = ImageIndex(later).find_all(list(image_files)) if videos else np.zeros(0, int)
    for row in np.flatnonzero(found >= 0).tolist():
        name, path = list(image_files.items())[row]
        if ImageIndex(ids).find(name) < 0:
            raise FileError(
                Place(path),
                "comes after the last labelled frame of the video "
                f"{quoted(later.video_at(found[row]).name)}, whose length is unknown",
                "If its last frames have no objects, give its `frames` in `metadata`. If they are "
                "not labelled, give `truth` a `list` of the labelled frames.",
            )


def check_video_labels(source: TruthSource, truth: ParsedSource, problems: Problems) -> None:
    """Refuses labels of video that the source's keys would make detgate misread."""
    _check_no_unstated_step(source, truth)
    _check_cvats_first_id(source, truth.images)
    _check_one_spelling(source, truth, problems)


def _check_no_unstated_step(source: TruthSource, truth: ParsedSource) -> None:
    """Refuses labels that are only on every nth frame, unless the source has a ``frame_step``.

    As background, those frames would make each dropout shorter and each rate per image lower.
    """
    ids, may_state = truth.images, "frame_step" in source.file_format.keys
    is_stated = source.states("frame_step") or source.names_its_images
    if not isinstance(ids, FrameIds) or not may_state or is_stated:
        return
    video, frame = ids.locate(np.flatnonzero(np.bincount(truth.boxes.image)))
    gaps = np.diff(frame)[np.diff(video) == 0]
    step = int(gaps.min(initial=MAX_FRAMES))
    is_regular = np.count_nonzero(gaps == step) >= max(_FEWEST_STEPS, len(gaps) / 2)
    if 1 < step <= _LONGEST_STEP and is_regular and not (gaps % step).any():
        raise DataError(
            f"{source.at()}: the labelled frames are all a multiple of {step} apart. If you "
            f"labelled only one frame in {step}, add `frame_step: {step}`. If the frames between "
            "them have no objects, add `frame_step: 1`."
        )


def _check_cvats_first_id(source: TruthSource, ids: Sequence[str]) -> None:
    """Refuses ``names`` that count from 0 for CVAT's MOT export, whose ids count from 1."""
    is_from_cvat = isinstance(ids, FrameIds) and any(video.is_from_cvat for video in ids.videos)
    is_list = source.names and not isinstance(source.names, dict)
    if is_from_cvat and is_list and source.first_id is None:
        raise DataError(
            f"{source.at('names')}: CVAT's MOT export counts its classes from 1. Remove `names`, "
            "so that its labels.txt is read, or add `first_id: 1`."
        )


def _check_one_spelling(source: TruthSource, parsed: ParsedSource, problems: Problems) -> None:
    """Refuses two videos of a table whose names differ only in letter case, as they may be one."""
    ids, is_typed = parsed.images, "video" in (source.columns or ()) and source.rename != {}
    names = [video.name for video in ids.videos] if is_typed and isinstance(ids, FrameIds) else []
    if twins := differing_in_case(names):
        problems.add(
            Place(parsed.places.files[0]),
            "the videos {} and {} differ only in letter case".format(*map(quoted, twins)),
            "Use one spelling. If they are two videos, add `rename: {}`.",
        )


def check_tracks(truth: ParsedSource, problems: Problems) -> None:
    """Refuses one track twice in a frame, which is how two videos look when they are merged."""
    if truth.track is None or truth.coco_ids:  # A COCO file names each image once.
        return
    boxes, track = truth.boxes, truth.track
    rows = np.flatnonzero((track >= 0) & boxes.counted)
    key = (track[rows] * len(truth.labels) + boxes.class_id[rows]) * len(truth.images)
    key += boxes.image[rows]
    if np.diff(np.sort(key)).all():
        return
    _, first, kind = np.unique(key, return_index=True, return_inverse=True)
    earlier = dict(zip(rows.tolist(), rows[first[kind]].tolist(), strict=True))
    problems.add_each(
        rows[rows != rows[first[kind]]],
        lambda row: (
            truth.places.of(row),
            f"the track {track[row]} is in the frame {quoted(truth.images[boxes.image[row]])} "
            f"twice, here and at {truth.places.of(earlier[row])}",
        ),
        "If these are two videos, give each its own file or name. If these numbers are not track "
        "ids, write -1 instead.",
    )


def with_sequences(spec: Spec, dataset: Dataset) -> Dataset:
    """Gives each image the video that ``sequence`` names, which overrules the truth's own."""
    if spec.sequence is None:
        return dataset
    old, (video, names) = dataset.images, videos_by_id(spec.sequence, dataset.images.ids)
    _check_all_named(spec, old.ids, video, names)
    if old.video is None or old.frame is None:
        frame, rates = last_numbers(old.ids), [None] * len(names)
        return replace(
            dataset, images=replace(old, video=video, video_names=names, frame=frame, fps=rates)
        )
    parts = np.unique(video * len(old.video_names) + old.video)
    found: list[set[Fraction | None]] = [set() for _ in names]
    for new, own in zip(*np.divmod(parts, len(old.video_names)), strict=True):
        found[new].add(old.fps[own])
    agreed = [own.pop() if len(own) == 1 else None for own in found]
    track = dataset.track
    if track is not None and len(parts) > len(names):  # Each merged video has its own track 1.
        pairs = np.stack([old.video[dataset.truths.image], track], axis=1)
        track = np.where(track < 0, -1, np.unique(pairs, axis=0, return_inverse=True)[1].ravel())
    images = replace(old, video=video, video_names=names, fps=agreed, step=(), files=())
    return replace(dataset, images=images, track=track)


def with_rates(spec: Spec, images: Images, table: VideoTable | None) -> Images:
    """Gives each video the rate in its files, or else in ``metadata``, or else under ``video``."""
    stated = table.rates(images.video_names) if table else [None] * len(images.fps)
    rates = [own or row or spec.video.fps for own, row in zip(images.fps, stated, strict=True)]
    if isinstance(images.ids, FrameIds) and not spec.truth.states("first_frame"):
        _check_no_late_start(spec, images.ids, dict(zip(images.video_names, rates, strict=True)))
    return replace(images, fps=rates)


def _check_no_late_start(spec: Spec, ids: FrameIds, rates: Mapping[str, Fraction | None]) -> None:
    """Refuses a video that ends at its last box, and whose first box comes after most of it.

    It may be a clip that keeps the frame numbers of longer footage. The frames before it would
    then add hours in which no alarm can be raised.
    """
    for video in ids.videos:
        boxed, fps = video.boxed, rates.get(video.name)
        if not fps or video.has_length or len(boxed) < _FEWEST_IN_A_CLIP:
            continue
        before = boxed.start - (video.first or 0)
        if video.frames[-1] == boxed[-1] and before > max(len(boxed), int(_LONGEST_WAIT * fps)):
            raise DataError(
                f"{spec.truth.at()}: the first box of the video {quoted(video.name)} is in frame "
                f"{boxed.start}, and its length is unknown. If the video has all the earlier "
                "frames, give its `frames` in `metadata`. If it is a clip that starts later, add "
                "`first_frame`, or give `truth` a `list` of its frames."
            )


def last_numbers(ids: Sequence[str]) -> Ints:
    """Gives the last number in each id, or -1."""
    numbers = (int(found[1]) if found else -1 for found in map(_LAST_NUMBER.search, ids))
    return np.fromiter(numbers, np.int64, len(ids))


def videos_by_id(rule: str, ids: Sequence[str]) -> tuple[Ints, list[str]]:
    """Gives each image the number of its video by ``sequence``, and the sorted names of those."""
    if rule == "folder":
        names = (image.rpartition("/")[0] for image in ids)
    else:
        names = ((found and found[1]) or "" for found in map(re.compile(rule).search, ids))
    codes = Codes()
    video = np.fromiter(map(codes.__getitem__, names), np.int64, len(ids))
    rank = {name: number for number, name in enumerate(sorted(codes))}
    return np.array([rank[name] for name in codes], np.int64)[video], list(rank)


def _check_all_named(spec: Spec, ids: Sequence[str], video: Ints, names: list[str]) -> None:
    if spec.sequence == "folder" and not any(names):
        raise DataError(
            f"{spec.at('sequence')}: `sequence: folder` needs a folder for each video, but no "
            f"image id has one: {first_few(ids)}. Give a regular expression instead, such as "
            "'(.*)_\\d+'."
        )
    if spec.sequence != "folder" and "" in names:
        strays = picked(ids, np.flatnonzero(video == names.index("")))
        raise DataError(
            f"{spec.at('sequence')}: `sequence` finds no video name in the id of "
            f"{counted(len(strays), 'image')}: {first_few(strays)}. The first group of the "
            "regular expression must match in every id. Ids have no extension."
        )
