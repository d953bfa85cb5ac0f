"""Reads CVAT's own XML, for images and for video. Each shape becomes its enclosing box."""

from __future__ import annotations

import copy
import math
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from lxml import etree
from msgspec.structs import replace

from pytest_detgate.core.errors import FileError, Place
from pytest_detgate.core.frames import MAX_FRAMES, FrameIds, Video
from pytest_detgate.core.image_ids import image_id, video_name
from pytest_detgate.core.wording import quoted
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.parsing.collector import (
    BoxCollector,
    Edges,
    Shape,
    around,
    as_batch,
    enclosing,
    stated_sizes,
)
from pytest_detgate.formats.parsing.context import ReadContext
from pytest_detgate.formats.parsing.frames import finished, too_many_frames
from pytest_detgate.formats.parsing.xml import Element, as_xml, line_of, stream_xml

if TYPE_CHECKING:
    from pytest_detgate.formats.recognition import FileSample

_SHAPES_IN_BATCH = 2_000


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
        image_files=[image.path for image in images],
        image_sizes=stated_sizes([image.size for image in images]),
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

    def add(self, shape: Shape) -> None:
        self.waiting.append(shape)
        if len(self.waiting) == _SHAPES_IN_BATCH:
            self.collector.add(as_batch(self.waiting))
            self.waiting = []


def _on_videos(drawings: _Drawings, parsed: ParsedSource) -> ParsedSource:
    """Makes every frame of the videos an image. Still images and stray frames come after them."""
    if drawings.context.problems:  # A file that broke off has frames and no video.
        return replace(parsed.take(np.zeros(0, int)), images=[], image_files=(), image_sizes=None)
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
        image_files=[image.path for image in added],
        image_sizes=stated_sizes([image.size for image in added]),
    )
    ids = FrameIds(drawings.videos, [image.id for image in added], stills)
    return finished(drawings.context, parsed, ids)


class _CvatFile:
    """Reads one file, which holds still images or the tracks of one video."""

    def __init__(self, drawings: _Drawings, file: int) -> None:
        self.drawings = drawings
        self.file = file
        files = drawings.context.files
        self.path = files.paths[file]
        self.prefix = f"{files.ids[file].removesuffix('/annotations')}/" * (len(files.ids) > 1)
        self.image_of_frame: dict[int, int] = {}
        self.meta = etree.Element("meta")

    def read(self, data: bytes) -> list[str]:
        """Reads the images and shapes, and gives the labels that the file declares for shapes."""
        context, has_images = self.drawings.context, False
        tags = ("meta", "image", "track")
        for element, share in stream_xml(data, self.path, "annotations", tags):
            if element.tag == "meta":
                self.meta = copy.deepcopy(element)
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
            if shape.tag != "tag" and not _is_unseen(shape):
                _add(self.drawings, shape, shape.get("label"), len(images) - 1, self.file)

    def _read_track(self, track: Element) -> None:
        written = track.get("id", "")
        track_id = int(written) if written.isdecimal() and len(written) < 10 else -1
        for shape in track:
            if shape.get("outside") != "1" and not _is_unseen(shape):
                image = self._image_of(_frame(self.path, shape, shape.get("frame")))
                _add(self.drawings, shape, track.get("label"), image, self.file, track_id)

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
            raise FileError(Place(path), "holds several videos", "Export each task by itself.")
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


def _joints(skeleton: Element) -> list[str]:
    seen = (joint for joint in skeleton.iterfind("points") if joint.get("outside") != "1")
    return [joint.get("points", "") for joint in seen]


def _is_unseen(shape: Element) -> bool:
    """Says whether the shape is a skeleton whose joints are all outside the picture."""
    return shape.tag == "skeleton" and shape.find("points") is not None and not _joints(shape)


def _frame(path: str, element: Element, text: str | None) -> int:
    text = (text or "").strip()
    if text.isdecimal() and len(text) < 10 and int(text) <= MAX_FRAMES:
        return int(text)
    remedy = f"Frames are whole numbers, up to the limit of {MAX_FRAMES:,}."
    raise FileError(Place(path, line_of(element)), f"the frame is {quoted(text)}", remedy)


def _size(width: str | None, height: str | None) -> tuple[float, float]:
    try:
        return float(width or 0), float(height or 0)
    except ValueError:
        return 0, 0


def _add(
    drawings: _Drawings, element: Element, label: str | None, image: int, file: int, track: int = -1
) -> None:
    """Adds one shape as a box, or a problem if it cannot be read as one."""
    context, line = drawings.context, line_of(element) or 1
    attributes: dict[str, str] = {}
    if len(element):
        attributes = {
            child.get("name", ""): child.text or "" for child in element if child.tag != "points"
        }
    try:
        edges = _edges(element)
        score = math.nan if context.is_truth else _score(element, attributes)
    except (KeyError, ValueError, OverflowError):
        edges = None
    if edges is None or not label:
        context.problems.add(
            Place(context.files.paths[file], line),
            f"this {quoted(element.tag)} cannot be read as a box",
            "A box, polygon, polyline, points, skeleton, ellipse or mask needs a label and "
            "finite numbers, and its `score` and `confidence` must agree.",
        )
        return
    ignored = attributes.get("difficult", "").lower() in ("true", "1")
    kept = (
        {"occluded": element.get("occluded", "0"), **attributes}
        if context.options.wants_attributes
        else {}
    )
    drawings.add(Shape(edges, image, label, file, line, score, ignored, kept, track))


def _score(element: Element, attributes: dict[str, str]) -> float:
    texts = attributes.get("score"), attributes.get("confidence"), element.get("score")
    scores = set(map(float, filter(None, texts)))
    if len(scores) > 1 or not math.isfinite(sum(scores)):
        raise ValueError
    return scores.pop() if scores else math.nan


def _edges(element: Element) -> Edges | None:
    """Gives the box that encloses a shape, or None for a kind of shape that has none."""

    def numbers(*keys: str) -> list[float]:
        values = [float(element.get(key, "")) for key in keys]
        if not math.isfinite(sum(values)):
            raise ValueError
        return values

    kind = element.tag
    if kind == "box":
        x1, y1, x2, y2 = numbers("xtl", "ytl", "xbr", "ybr")
        if not element.get("rotation") or x2 < x1 or y2 < y1:
            return x1, y1, x2, y2
        (cos, sin), w, h = _turn(*numbers("rotation")), (x2 - x1) / 2, (y2 - y1) / 2
        if not sin:
            return x1, y1, x2, y2
        return around(x1 + w, y1 + h, w * cos + h * sin, w * sin + h * cos)
    if kind == "ellipse":
        x, y, rx, ry = numbers("cx", "cy", "rx", "ry")
        cos, sin = _turn(*numbers("rotation")) if element.get("rotation") else (1, 0)
        return around(x, y, math.hypot(rx * cos, ry * sin), math.hypot(rx * sin, ry * cos))
    if kind == "mask":
        x, y, w, h = numbers("left", "top", "width", "height")
        return x, y, x + w, y + h
    if kind in ("polygon", "polyline", "points", "skeleton"):
        points = _joints(element) if kind == "skeleton" else element.get("points", "").split(";")
        return enclosing([list(map(float, point.split(","))) for point in points])
    return None


def _turn(degrees: float) -> tuple[float, float]:
    return abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
