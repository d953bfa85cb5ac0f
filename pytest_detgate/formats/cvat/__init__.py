"""Reads CVAT's own XML, for images and for video. Each object becomes its enclosing box."""

from __future__ import annotations

import copy
import math
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from lxml import etree
from msgspec.structs import replace

from pytest_detgate.core.boxes import Boxes, Ints
from pytest_detgate.core.errors import FileError, Place
from pytest_detgate.core.frames import MAX_FRAMES, FrameIds, Video
from pytest_detgate.core.image_ids import image_id, video_name
from pytest_detgate.core.wording import quoted
from pytest_detgate.formats.cvat.elements import (
    attributes_of,
    edges_of,
    is_visible,
    rotation_of,
    score_of,
)
from pytest_detgate.formats.cvat.unlabelled import TrackGaps
from pytest_detgate.formats.parsed import ParsedSource, Unlabelled
from pytest_detgate.formats.parsing.collector import BoxCollector, Codes, stated_sizes
from pytest_detgate.formats.parsing.context import ReadContext
from pytest_detgate.formats.parsing.frames import FRAME_REMEDY, finished, too_many_frames
from pytest_detgate.formats.parsing.shapes import SHAPES_IN_BATCH, Shape, as_batch, degrees, is_set
from pytest_detgate.formats.parsing.xml import Element, as_xml, line_of, stream_xml

if TYPE_CHECKING:
    from pytest_detgate.formats.recognition import FileSample

_SHAPES_IN_A_ROW = 5


def read(context: ReadContext) -> ParsedSource:
    drawings = _Drawings(context)
    declared: dict[str, None] = {}
    for contents in context.file_batches(convert=as_xml):
        for file, data in contents.items():
            with context.problems.noted():
                declared.update(dict.fromkeys(_CvatFile(drawings, file).read(data)))
    collector, images = drawings.collector, drawings.images
    collector.add(as_batch(drawings.waiting))
    parsed = collector.parsed(
        [image.id for image in images],
        collector.spelt("label", str.strip),
        names=dict(enumerate(filter(None, declared))),
        box_files=[image.path for image in images],
        image_sizes=stated_sizes([image.size for image in images]),
        unlabelled=drawings.unlabelled,
    )
    return _on_videos(drawings, parsed) if drawings.videos else parsed


def recognise(sample: FileSample) -> bool:
    """Says whether the file's root element is <annotations>."""
    return sample.starts_with(r"\s*(<[?!][^>]*>\s*)*<annotations[\s>]")


class _Image(NamedTuple):
    """One still image, or one frame that has a shape."""

    id: str
    path: str
    size: tuple[float, float]
    video: int = -1
    """A frame has the index of its video."""
    frame: int = -1


class _Drawings:
    """Gathers the images and the shapes of all files of a source."""

    def __init__(self, context: ReadContext) -> None:
        self.context = context
        self.collector = BoxCollector(context)
        self.waiting: list[Shape] = []
        self.images: list[_Image] = []
        self.videos: list[Video] = []
        self.groups = Codes()
        self.unlabelled: list[Unlabelled] = []

    def add(self, shape: Shape) -> None:
        self.waiting.append(shape)
        if len(self.waiting) == SHAPES_IN_BATCH:
            self.collector.add(as_batch(self.waiting))
            self.waiting = []


def _on_videos(drawings: _Drawings, parsed: ParsedSource) -> ParsedSource:
    """Makes each frame an image. Still images and frames outside their task's range come last."""
    if drawings.context.problems:  # A file that broke off has frames and no video.
        return replace(parsed.take(np.zeros(0, int)), images=[], box_files=(), image_sizes=None)
    images, frames = drawings.images, FrameIds(drawings.videos)
    video, frame = np.array([image[-2:] for image in images], np.int64).reshape(-1, 2).T
    position = np.where(video < 0, -1, frames.positions(video, frame))
    others = np.flatnonzero(position < 0)
    position[others] = len(frames) + np.arange(len(others))
    added = [images[at] for at in others.tolist()]
    stills = frozenset(image.id for image in added if image.video < 0)
    parsed = replace(
        parsed,
        boxes=parsed.boxes.with_columns(image=position[parsed.boxes.image]),
        box_files=[image.path for image in added],
        image_sizes=stated_sizes([image.size for image in added]),
    )
    ids = FrameIds(drawings.videos, [image.id for image in added], stills)
    if parsed.track is not None:
        track = _real_tracks(parsed.boxes, ids.locate(parsed.boxes.image)[0], parsed.track)
        parsed = replace(parsed, track=track if (track >= 0).any() else None)
    return finished(drawings.context, parsed, ids)


def _real_tracks(boxes: Boxes, video: Ints, track: Ints) -> Ints:
    """Gives the track ids, with -1 for plain shapes, which CVAT exports as tracks of one frame.

    As targets, those could never have a dropout of more than one frame.
    """
    group = video.astype(np.int64) * (boxes.class_id.max(initial=0) + 1) + boxes.class_id
    key = group * (track.max(initial=0) + 2) + track + 1
    _, kind, lengths = np.unique(key, return_inverse=True, return_counts=True)
    is_single = (lengths[kind] == 1) & (track >= 0)
    stride = boxes.image.max(initial=0) + _SHAPES_IN_A_ROW
    frames, steps = np.unique((group * stride + boxes.image)[is_single]), _SHAPES_IN_A_ROW - 1
    with_shapes = frames[steps:][frames[steps:] - frames[:-steps] == steps] // stride
    return np.where(is_single & np.isin(group, with_shapes), -1, track)


class _CvatFile:
    """Reads one file, which holds still images or the tracks of one video."""

    def __init__(self, drawings: _Drawings, file: int) -> None:
        self.drawings = drawings
        self.file = file
        files = drawings.context.files
        self.path = files.paths[file]
        self.prefix = f"{files.ids[file].removesuffix('/annotations')}/" * (len(files.ids) > 1)
        self.image_of_frame: dict[int, int] = {}
        self.grouped_tracks: dict[tuple[str | None, int], dict[int, int]] = {}
        """This maps a label and a group to the track id in each frame."""
        self.gaps = TrackGaps()
        self.meta = etree.Element("meta")
        self.is_cvats_own = False

    def read(self, data: bytes) -> list[str]:
        """Reads the images and shapes, and gives the labels that the file declares for shapes."""
        context, has_images = self.drawings.context, False
        tags = ("meta", "image", "track")
        for element, share in stream_xml(data, self.path, "annotations", tags):
            if element.tag == "meta":
                self.meta = copy.deepcopy(element)
                self.is_cvats_own = element.find("dumped") is not None
            elif element.tag == "image":
                has_images = True
                self._read_image(element)
            else:
                self._read_track(element)
            context.progress.update(share)
        if self.image_of_frame or not has_images:
            self._add_video()
        return [
            (label.findtext("name") or "").strip()
            for label in self.meta.iterfind("*/labels/label")
            if label.findtext("type") != "tag" and label.find("parent") is None
        ]

    def _read_image(self, image: Element) -> None:
        if not (name := image.get("name")):
            raise FileError(
                Place(self.path, line_of(image)), "this image has no name", "Give it one."
            )
        images = self.drawings.images
        images.append(
            _Image(image_id(name), self.path, _size(image.get("width"), image.get("height")))
        )
        for shape in image:
            if shape.tag != "tag" and is_visible(shape):
                self._add(shape, shape, len(images) - 1)

    def _read_track(self, track: Element) -> None:
        frames = [_frame(self.path, shape, shape.get("frame")) for shape in track]
        are_visible = list(map(is_visible, track))
        # Only CVAT ends a track before a gap. Datumaro does not, and it always writes this mode.
        marks_gaps = self.is_cvats_own or self.meta.findtext("*/mode") != "annotation"
        if marks_gaps and track.find("*[@keyframe]") is not None:
            self.gaps.add(frames, are_visible)
        track_id = self._track_id(track, list(compress(frames, are_visible)))
        for shape, frame in compress(zip(track, frames, strict=True), are_visible):
            self._add(shape, track, self._image_of(frame), track_id)

    def _track_id(self, track: Element, frames: list[int]) -> int:
        """Gives a track its own id, or that of an earlier one which is part of the same object."""
        written = track.get("id", "")
        own = int(written) if written.isdecimal() and len(written) < 10 else -1
        if (group := self._group(track)) < 0:
            return own
        id_in_frame = self.grouped_tracks.setdefault((track.get("label"), group), {})
        own = next((id_in_frame[frame] for frame in frames if frame in id_in_frame), own)
        id_in_frame.update(dict.fromkeys(frames, own))
        return own

    def _group(self, element: Element) -> int:
        written = element.get("group_id")
        return self.drawings.groups[written] if written and written != "0" else -1

    def _add(self, shape: Element, owner: Element, image: int, track: int = -1) -> None:
        """Adds a shape as a box, or else a problem. ``owner`` has its label and its group."""
        context, line, label = self.drawings.context, line_of(shape) or 1, owner.get("label")
        attributes = attributes_of(shape) if len(shape) else {}
        try:
            if not label:
                raise ValueError
            edges, rotation = edges_of(shape), rotation_of(shape) if shape.tag == "box" else 0
            score = math.nan if context.is_truth else score_of(shape, attributes)
        except (ValueError, OverflowError):
            context.problems.add(
                Place(self.path, line),
                f"this {quoted(shape.tag)} cannot be read as a box",
                "It must be a box, polygon, polyline, points, skeleton, ellipse or mask, with a "
                "label and finite numbers. If it has both `score` and `confidence`, they must be "
                "equal.",
            )
            return
        # Datumaro puts the angle among the attributes. In CVAT's own files those are the user's.
        if "rotation" in attributes and shape.tag == "box" and not self.is_cvats_own:
            rotation = rotation or degrees(attributes["rotation"])
        ignored, group = is_set(attributes.get("difficult", "")), self._group(owner)
        if group < 0 and owner is not shape:
            group = self._group(shape)
        kept = {}
        if context.options.wants_attributes:
            kept = {"occluded": shape.get("occluded", "0"), **attributes}
        self.drawings.add(
            Shape(
                edges, image, label, self.file, line, score, ignored, kept, track, group, rotation
            )
        )

    def _image_of(self, frame: int) -> int:
        """Gives the index of a frame's image, which it adds under CVAT's name if it is new."""
        if frame not in self.image_of_frame:
            self.image_of_frame[frame] = len(self.drawings.images)
            self.drawings.images.append(
                _Image(
                    f"{self.prefix}frame_{frame:06d}",
                    self.path,
                    self._frame_size,
                    len(self.drawings.videos),
                    frame,
                )
            )
        return self.image_of_frame[frame]

    @cached_property
    def _frame_size(self) -> tuple[float, float]:
        return _size(
            *(self.meta.findtext(f".//original_size/{tag}") for tag in ("width", "height"))
        )

    def _add_video(self) -> None:
        """Adds every frame of the task, because a frame without shapes is part of the set too."""
        path, sizes, frames = self.path, self.meta.findall(".//size"), range(0)
        if len(sizes) > 1:
            raise FileError(
                Place(path), "holds several videos", "Export each task to its own file."
            )
        for size in sizes:
            start = _frame(path, size, size.findtext("../start_frame") or "0")
            every = (size.findtext("../frame_filter") or "1").removeprefix("step=")
            step, count = _frame(path, size, every) or 1, _frame(path, size, size.text)
            frames = range(start, start + step * count, step)
        videos, first = self.drawings.videos, self.drawings.context.options.first_frame
        if frames.stop + sum(len(video.frames) for video in videos) > MAX_FRAMES:
            raise too_many_frames(Place(path))
        if frames or self.image_of_frame:
            name = self.prefix[:-1] or video_name(self.meta.findtext(".//source") or "")
            video = Video(name or Path(path).stem, f"{self.prefix}frame_", frames, first, path)
            videos.append(replace(video, has_length=True, size=self._frame_size))
            is_job = self.meta.find("job") is not None
            self.drawings.unlabelled.append(
                self.gaps.unlabelled(video, self.image_of_frame, is_job, self.is_cvats_own)
            )


def _frame(path: str, element: Element, text: str | None) -> int:
    text = (text or "").strip()
    if text.isdecimal() and len(text) < 10 and int(text) <= MAX_FRAMES:
        return int(text)
    raise FileError(Place(path, line_of(element)), f"the frame is {quoted(text)}", FRAME_REMEDY)


def _size(width: str | None, height: str | None) -> tuple[float, float]:
    try:
        return float(width or 0), float(height or 0)
    except ValueError:
        return 0, 0
