"""Joins results that number a video's frames to a truth whose videos come from ``sequence``."""

from __future__ import annotations

import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.boxes import Ints
from pytest_detgate.core.errors import DataError, Problems
from pytest_detgate.core.frames import BETWEEN, BETWEEN_REASON, MAX_FRAMES, FrameIds, Video, picked
from pytest_detgate.core.image_ids import REFUSED, UNKNOWN, ImageIndex
from pytest_detgate.core.wording import quoted
from pytest_detgate.dataset.predicted_frames import (
    check_one_name_each,
    paired_videos,
    positions_by_name,
)
from pytest_detgate.dataset.videos import last_numbers, videos_by_id
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.spec.root import Spec
from pytest_detgate.spec.sources import Source

_FEWEST_AT_A_STEP = 3


def by_sequence(
    spec: Spec, known: ImageIndex, source: Source, parsed: ParsedSource, problems: Problems
) -> ParsedSource:
    """Gives each frame of the results the name that it has in the truth.

    Results that are all named as the truth's images, or are of other videos, stay as they are.
    """
    theirs, stated = parsed.images, source.first_frame
    if isinstance(theirs, FrameIds):
        videos = None if theirs.added else _SequenceVideos.of(spec, known)
        joined = videos and videos.join_frames(source, parsed)
    else:
        found = None if any(parsed.coco_ids) else known.find_all(theirs)
        if found is None or (stated is None and (found != UNKNOWN).all()):
            joined = None
        else:
            videos = _SequenceVideos.of(spec, known)
            joined = videos and videos.join_names(source, parsed, found)
        if stated is not None and not joined:
            raise DataError(
                f"{source.at('first_frame')}: `first_frame` needs names that end in a frame "
                "number. Each number must appear only once in each video of `sequence`."
            )
    return _renamed(known, *joined, problems) if joined else parsed


class _SequenceVideos:
    """The videos that ``sequence`` finds among the truth's images, as ranges of frames.

    They count from 0 if some image is a frame 0, and else from 1. They have a step if all their
    frames are that far apart.
    """

    def __init__(self, names: list[str], video: Ints, frame: Ints, prefix: str) -> None:
        self.order = np.lexsort((frame, video))
        video, frame = video[self.order], frame[self.order]
        gaps = np.diff(frame)[np.diff(video) == 0]
        is_even = np.bincount(video).max() >= _FEWEST_AT_A_STEP and gaps.min() == gaps.max() > 0
        step, self.lowest = int(gaps[0]) if is_even else 1, int(frame.min())
        starts = video.searchsorted(np.arange(len(names) + 1))
        ends = zip(names, frame[starts[:-1]].tolist(), frame[starts[1:] - 1].tolist(), strict=True)
        self.first = min(self.lowest, 1)
        self.ids = FrameIds(
            [
                Video(name, prefix or f"{name}/", range(low, high + step, step), self.first)
                for name, low, high in ends
            ]
        )
        self.is_sound = gaps.all() and len(self.ids) <= MAX_FRAMES
        self.positions = self.ids.positions(video, frame)

    @classmethod
    def of(cls, spec: Spec, known: ImageIndex) -> _SequenceVideos | None:
        """Gives None unless each image has a frame number of its own in its video."""
        video, names = videos_by_id(spec.sequence or "", known.ids)
        frame = last_numbers(known.ids)
        if not len(frame) or frame.min() < 0 or frame.max() > MAX_FRAMES:
            return None
        # CVAT calls the frames of any video `frame_000012`.
        is_unnamed = len(names) == 1 and known.ids[0].rpartition("/")[2].startswith("frame_")
        videos = cls(names, video, frame, "frame_" if is_unnamed else "")
        return videos if videos.is_sound else None

    def join_frames(self, source: Source, parsed: ParsedSource) -> tuple[ParsedSource, Ints] | None:
        """Joins rows that have a video and a frame number."""
        theirs = parsed.images
        assert isinstance(theirs, FrameIds)
        used, image = np.unique(parsed.boxes.image, return_inverse=True)
        own, frame = theirs.locate(used)
        paired = paired_videos(self.ids, [video.folder for video in theirs.videos])
        video = paired[own]
        if not len(used) or (video < 0).any():
            return None
        check_one_name_each(self.ids, parsed, paired)
        their_first = theirs.videos[0].first
        if self.lowest == 1 and their_first == 0 and source.first_frame is None:
            raise DataError(
                f"{source.at()}: this format counts frames from 0, and the labels start at frame "
                "1. If this source's frame 0 is the labels' frame 1, add `first_frame: 0` to it. "
                "If it uses the same numbers as the labels, add `first_frame: 1`."
            )
        # A truth that starts later is assumed to count as the results' format does.
        first = self.first if self.lowest <= 1 else source.file_format.first_frame or 0
        shift = 0 if their_first is None else first - their_first
        boxes = parsed.boxes.with_columns(image=image)
        parsed = replace(parsed, images=list(picked(theirs, used)), boxes=boxes)
        return parsed, self._images_at(self.ids.positions(video, frame + shift))

    def join_names(
        self, source: Source, parsed: ParsedSource, found: Ints
    ) -> tuple[ParsedSource, Ints] | None:
        """Joins names that end in a frame number. ``found`` has the image of each, as written."""
        position, is_clip = positions_by_name(self.ids, parsed.images, source.first_frame)
        if source.first_frame is None and is_clip.any():
            if (found >= 0).any() and not self.first:
                return None  # They are the truth's own names, or a video's frames counted from 1.
            if (found < 0).all() and self.lowest > 1:
                raise DataError(
                    f"{source.at()}: these frames count from 1. The labels have no frame 0 or 1, "
                    "so it is unclear where they start. If they count from 1, add `first_frame: "
                    "1` to this source. If they count from 0, add a frame 0 to the set with "
                    "`list` or `images`."
                )
        image = np.where(position == UNKNOWN, UNKNOWN, self._images_at(position))
        return parsed, image if source.first_frame is not None else np.where(
            found < 0, image, found
        )

    def _images_at(self, positions: Ints) -> Ints:
        """Gives each frame its image in the truth, BETWEEN, or REFUSED if it has none."""
        at = self.positions.searchsorted(positions).clip(max=len(self.positions) - 1)
        image = np.where(self.positions[at] == positions, self.order[at], REFUSED)
        return np.where(positions == BETWEEN, BETWEEN, image)


def _renamed(
    known: ImageIndex, parsed: ParsedSource, image: Ints, problems: Problems
) -> ParsedSource:
    """Gives the results with the names of these images. An UNKNOWN one keeps its own."""
    names, fate = parsed.images, image[parsed.boxes.image]
    problems.add_each(
        np.flatnonzero(fate == REFUSED),
        lambda row: (
            parsed.places.of(row),
            f"`truth` has no image for the frame {quoted(names[parsed.boxes.image[row]])}",
        ),
        "If this source starts at another frame number, give its `first_frame`. If the frame has "
        "no objects, add it with `list` or `images` on `truth`.",
    )
    kept = parsed.drop(fate == BETWEEN, BETWEEN_REASON).keep(fate[fate != BETWEEN] != REFUSED)
    is_kept = (image != BETWEEN) & (image != REFUSED)
    rows = np.flatnonzero(is_kept)
    return replace(
        kept,
        boxes=kept.boxes.with_columns(image=(is_kept.cumsum() - 1)[kept.boxes.image]),
        images=[names[at] if image[at] < 0 else known.ids[image[at]] for at in rows.tolist()],
        box_files=parsed.box_files and picked(parsed.box_files, rows),
        image_sizes=None if parsed.image_sizes is None else parsed.image_sizes[rows],
    )
