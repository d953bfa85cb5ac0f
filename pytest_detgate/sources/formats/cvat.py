"""CVAT's own XML, for images and for video."""

from __future__ import annotations

import math

from pytest_detgate.errors import Place
from pytest_detgate.sources.formats.job import Job
from pytest_detgate.sources.formats.mot import MAX_FRAMES
from pytest_detgate.sources.formats.shapes import Drawings, Edges, Shape, around, enclosing
from pytest_detgate.sources.formats.xml import MAX_XML_BYTES, Element, line_of, parse_xml
from pytest_detgate.sources.ids import image_id
from pytest_detgate.sources.problems import quoted
from pytest_detgate.sources.reading import Reading
from pytest_detgate.sources.text import FileError


def read_cvat(job: Job) -> Reading:
    drawings = Drawings(job)
    declared: dict[str, None] = {}
    for batch in job.batches(MAX_XML_BYTES):
        job.progress.update(len(batch))
        for file, data in batch.items():
            with job.problems.noted():
                path = job.files.paths[file]
                root = parse_xml(data, path, bool(job.source.encoding), "annotations")
                for label in root.iterfind("meta/*/labels/label"):
                    if label.findtext("type") != "tag" and label.find("parent") is None:
                        declared[(label.findtext("name") or "").strip()] = None
                _read_images(drawings, root, file)
                if root.find("image") is None or root.find("track") is not None:
                    _read_tracks(drawings, root, file)
    return drawings.reading(names=dict(enumerate(filter(None, declared))))


def _read_images(drawings: Drawings, root: Element, file: int) -> None:
    path = drawings.job.files.paths[file]
    for image in root.iterchildren("image"):
        if not (name := image.get("name")):
            raise FileError(Place(path, line_of(image)), "this image has no name", "Give it one.")
        size = _size(image.get("width"), image.get("height"))
        drawings.images.append((image_id(name), path, *size))
        for element in image:
            if element.tag != "tag":
                _add(drawings, element, element.get("label"), len(drawings.images) - 1, file)


def _read_tracks(drawings: Drawings, root: Element, file: int) -> None:
    """Every frame is an image, named as CVAT names it, whether or not a track crosses it."""
    files = drawings.job.files
    path = files.paths[file]
    if root.find("meta/project/tasks/task[2]") is not None:
        raise FileError(Place(path), "holds several videos", "Export each task by itself.")
    shapes = [
        (_frame(path, element, element.get("frame")), element, track.get("label"))
        for track in root.iterchildren("track")
        for element in track
        if element.get("outside") != "1"
    ]
    frames = sorted({*_stated_frames(path, root), *(frame for frame, _, _ in shapes)})
    size = _size(*(root.findtext(f"meta//original_size/{side}") for side in ("width", "height")))
    video = files.ids[file].removesuffix("/annotations") + "/" if len(files.ids) > 1 else ""
    image_of = {frame: image for image, frame in enumerate(frames, len(drawings.images))}
    drawings.images += [(f"{video}frame_{frame:06d}", path, *size) for frame in frames]
    for frame, element, label in shapes:
        _add(drawings, element, label, image_of[frame], file)


def _stated_frames(path: str, root: Element) -> range:
    size = root.find("meta//size")
    if size is None or (task := size.getparent()) is None:
        return range(0)
    start = _frame(path, task, task.findtext("start_frame") or "0")
    step = _frame(path, task, (task.findtext("frame_filter") or "1").removeprefix("step=")) or 1
    return range(start, start + step * _frame(path, size, size.text), step)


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


def _add(drawings: Drawings, element: Element, label: str | None, image: int, file: int) -> None:
    job, line = drawings.job, line_of(element) or 1
    attributes: dict[str, str] = {}
    if len(element):
        attributes = {child.get("name", ""): child.text or "" for child in element}
    try:
        edges = _edges(element)
        score = math.nan if job.is_truth else _score(element, attributes)
    except (KeyError, ValueError, OverflowError):
        edges = None
    if edges is None or not label:
        job.problems.add(
            Place(job.files.paths[file], line),
            f"this {quoted(element.tag)} cannot be read as a box",
            "A box, polygon, polyline, points, ellipse or mask needs a label and finite numbers.",
        )
        return
    ignored = attributes.get("difficult", "").lower() in ("true", "1")
    kept = {"occluded": element.get("occluded", "0"), **attributes} if job.wants_attributes else {}
    drawings.add(Shape(edges, image, drawings.labels[label], file, line, score, ignored, kept))


def _score(element: Element, attributes: dict[str, str]) -> float:
    text = attributes.get("score") or attributes.get("confidence") or element.get("score")
    if text and not math.isfinite(float(text)):
        raise ValueError
    return float(text or "nan")


def _edges(element: Element) -> Edges | None:
    def numbers(*keys: str) -> list[float]:
        values = [float(element.get(key, "")) for key in keys]
        if not math.isfinite(sum(values)):
            raise ValueError
        return values

    kind = element.tag
    angle = math.radians(numbers("rotation")[0]) if element.get("rotation") else 0
    cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
    if kind == "box":
        x1, y1, x2, y2 = numbers("xtl", "ytl", "xbr", "ybr")
        if not angle or x2 < x1 or y2 < y1:
            return x1, y1, x2, y2
        w, h = (x2 - x1) / 2, (y2 - y1) / 2
        return around(x1 + w, y1 + h, w * cos + h * sin, w * sin + h * cos)
    if kind == "ellipse":
        x, y, rx, ry = numbers("cx", "cy", "rx", "ry")
        return around(x, y, math.hypot(rx * cos, ry * sin), math.hypot(rx * sin, ry * cos))
    if kind == "mask":
        x, y, w, h = numbers("left", "top", "width", "height")
        return x, y, x + w, y + h
    if kind in ("polygon", "polyline", "points"):
        points = element.get("points", "").split(";")
        return enclosing([list(map(float, point.split(","))) for point in points])
    return None
