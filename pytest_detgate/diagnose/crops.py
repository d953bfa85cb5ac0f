"""Draws a mistake: a crop of its picture, and the truths and detections around it."""

from __future__ import annotations

import base64
import io
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from PIL import Image

from pytest_detgate.core.boxes import Boxes, Floats, Mask
from pytest_detgate.core.dataset import Images
from pytest_detgate.core.errors import DataError
from pytest_detgate.core.wording import counted
from pytest_detgate.formats.pictures import open_picture, upright
from pytest_detgate.formats.video_files import read_some_frames
from pytest_detgate.model_run import ModelRun
from pytest_detgate.result import Crop, Outline, Rectangle, Role

_MARGIN = 8
_MARGIN_WITHOUT_PIXELS = 0.01
_MOST_OUTLINES_PER_ROLE = 6
_PICTURES_AT_ONCE = 4
_BYTES_OF_ALL_CROPS = 6_000_000

_LARGEST = 192
_ENCODINGS = [("png", _LARGEST // 2), *(("jpeg", side) for side in (_LARGEST, 128, 96, 64, 48))]
"""The best encoding comes first. Each has the longest side that it stores."""
_LEAST_8_BIT_RANGE = 24
"""Stretching a flatter crop to black and white would show only rounding and compression."""


class CropSubject(Struct, frozen=True, eq=False):
    """The mistake that a crop is about."""

    image: int
    box: Floats
    related: Floats | None = None
    """This box shows the cause. It is a detection for a miss, and a truth for a false positive."""
    related_is_below: bool = False
    """The related box is a detection under ``min_score``. No other such detection is drawn."""


Scene = tuple[tuple[Outline, ...], Crop | None]


def draw_scenes(
    candidate: ModelRun, baseline: ModelRun | None, subjects: Sequence[CropSubject]
) -> tuple[list[Scene], tuple[str, ...]]:
    """Gives each subject its outlines and its crop, and notes on why some have no picture."""
    images, in_pixels = candidate.output.images, candidate.dataset.in_pixels
    on_image: dict[int, list[CropSubject]] = {}
    for subject in subjects:
        on_image.setdefault(subject.image, []).append(subject)
    layers = _layers(candidate, baseline, list(on_image))
    most_bytes = _BYTES_OF_ALL_CROPS // max(len(subjects), 1)
    scenes: dict[CropSubject, Scene] = {}

    def draw(image: int, picture: Image.Image | None) -> None:
        scale, margin = _units(in_pixels, images.size[image], picture)
        boxes = {role: layer.xyxy[layer.image == image] * scale for role, layer in layers.items()}
        for subject in on_image[image]:
            related = None if subject.related is None else subject.related * scale
            window = Window(subject.box * scale, related, margin)
            outlines = [
                outline
                for role, edges in boxes.items()
                for outline in _outlines(role, edges, window, related)
            ]
            if related is not None and subject.related_is_below:
                outlines.append(Outline("below", window.locate(related)))
            crop = cut(picture, window, most_bytes) if picture else None
            scenes[subject] = tuple(outlines), crop

    def draw_all(together: list[int]) -> list[str]:
        """Gives why each picture that is left could not be read. That never changes a verdict."""
        done = 0
        try:
            for picture in _pictures(images, together):
                draw(together[done], picture)
                done += 1
        except DataError as error:
            for image in together[done:]:
                draw(image, None)
            return [str(error)] * (len(together) - done)
        return []

    # Each thread saves and restores the warning filters; this puts them right afterwards.
    with warnings.catch_warnings(), ThreadPoolExecutor(_PICTURES_AT_ONCE) as pool:
        warnings.simplefilter("ignore")
        problems = list(chain.from_iterable(pool.map(draw_all, _by_file(images, on_image))))
    notes = tuple(_notes(images, list(on_image), problems))
    return [scenes[subject] for subject in subjects], notes


def _by_file(images: Images, chosen: Iterable[int]) -> list[list[int]]:
    """Groups the frames that one video file holds, in their order. Any other image is alone."""
    groups: dict[object, list[int]] = {}
    for image in chosen:
        groups.setdefault(images.file_of(image) or image, []).append(image)
    return [sorted(group, key=images.index_in_file) for group in groups.values()]


def _pictures(images: Images, together: list[int]) -> Iterator[Image.Image | None]:
    if file := images.file_of(together[0]):
        for pixels in read_some_frames(file, list(map(images.index_in_file, together))):
            yield Image.fromarray(pixels if pixels.dtype == np.uint8 else pixels[..., 0].copy())
    else:
        path = images.picture[together[0]]
        yield open_upright(path) if path else None


def _layers(candidate: ModelRun, baseline: ModelRun | None, images: list[int]) -> dict[Role, Boxes]:
    """Gives the boxes on these images, in the order in which they are drawn."""

    def on_images(boxes: Boxes, kept: Mask) -> Boxes:
        return boxes[kept & np.isin(boxes.image, images)]

    layers: dict[Role, Boxes] = {
        "ignored": on_images(candidate.truths, ~candidate.truths.counted),
        "truth": on_images(candidate.truths, candidate.truths.counted),
        "candidate": on_images(candidate.detections, candidate.is_deployed),
    }
    if baseline:
        layers["baseline"] = on_images(baseline.detections, baseline.is_deployed)
    return {role: layer for role, layer in layers.items() if len(layer)}


def _outlines(
    role: Role, boxes: Floats, window: Window, related: Floats | None
) -> Iterator[Outline]:
    """Gives the boxes in view that are most like the mistake, or like the box related to it."""
    seen = boxes[_touch(boxes, window.edges)]
    focus = np.array([window.box] if related is None else [window.box, related])
    unlikeness = np.abs(seen[:, None] - focus).sum(axis=2).min(axis=1)
    for rank, row in enumerate(np.argsort(unlikeness)[:_MOST_OUTLINES_PER_ROLE].tolist()):
        is_counterpart = role == "baseline" and rank == 0 and _touch(seen[row], window.box)
        is_bystander = bool(unlikeness[row] and not is_counterpart)
        yield Outline(role, window.locate(seen[row]), is_bystander)


def _touch(boxes: Floats, box: Floats) -> Mask:
    x1, y1, x2, y2 = boxes.T
    touching: Mask = (x2 >= box[0]) & (y2 >= box[1]) & (x1 <= box[2]) & (y1 <= box[3])
    return touching


def _units(in_pixels: bool, size: Floats, picture: Image.Image | None) -> tuple[Floats, float]:
    """Gives the factors from a box's edges to the picture's pixels, and a window's margin."""
    if picture is None:
        return np.ones(4), _MARGIN if in_pixels else _MARGIN_WITHOUT_PIXELS
    if not in_pixels:
        return np.array(picture.size * 2, dtype=float), _MARGIN
    # A picture of the stated shape but another size is a resized copy of the labelled one.
    across, down = np.array(picture.size) / size.clip(1)
    is_resized = np.isclose(across, down, rtol=0.01)
    return np.array([across, down] * 2) if is_resized else np.ones(4), _MARGIN


def _notes(images: Images, chosen: list[int], problems: list[str]) -> Iterator[str]:
    alone = "Boxes are drawn alone"
    if chosen and not (images.files or any(images.picture)):
        yield f"{alone}. To see the pictures, name their folder as `images` in `truth`."
    elif absent := sum(not images.has_pixels(image) for image in chosen):
        yield f"{alone} on {counted(absent, 'image')} whose picture was not found."
    if problems:
        unreadable = counted(len(problems), "image")
        yield f"{alone} on {unreadable} whose picture is unusable. {problems[0]}"


class Window:
    """The square that a crop shows, centred on its box. It may reach outside the picture."""

    def __init__(self, box: Floats, related: Floats | None, margin: float) -> None:
        """Widens to take in the related box too, but never so far that this one is lost."""
        x1, y1, x2, y2 = box.tolist()
        x, y, side = (x1 + x2) / 2, (y1 + y2) / 2, 1.5 * max(x2 - x1, y2 - y1) + 2 * margin
        if related is not None:
            reach = float(np.abs(related - (x, y, x, y)).max())
            side = min(max(2.1 * reach, side), 2 * side)
        self.box, self._scale = box, 100 / side
        self.edges: Floats = np.array([x - side / 2, y - side / 2, x + side / 2, y + side / 2])

    def locate(self, box: Floats) -> Rectangle:
        left, top, right, bottom = (
            min(max((edge - origin) * self._scale, -50), 150)
            for edge, origin in zip(box.tolist(), self.edges[:2].tolist() * 2, strict=True)
        )
        return round(left, 1), round(top, 1), round(right - left, 1), round(bottom - top, 1)


def open_upright(path: Path) -> Image.Image:
    """Opens a picture as its labels see it: turned by its EXIF tag, and at its full bit depth."""
    with open_picture(path) as stored:
        picture = upright(stored)
        keeps_depth = picture.mode in ("L", "RGB", "I", "F") or picture.mode.startswith("I;16")
        return picture if keeps_depth else picture.convert("RGB")


def cut(picture: Image.Image, window: Window, most_bytes: int) -> Crop | None:
    """Cuts out the pixels inside a window. Gives None if the window lies outside the picture."""
    left, top, right, bottom = _whole_pixels(window.edges, picture.width, picture.height)
    if left == right or top == bottom:
        return None
    pixels = np.asarray(picture.crop((left, top, right, bottom)))
    x1, y1, x2, y2 = _whole_pixels(window.box - [left, top, left, top], right - left, bottom - top)
    shown = Image.fromarray(_stretched(pixels, pixels[y1:y2, x1:x2]))
    edges = np.array([left, top, right, bottom], dtype=float)
    return Crop(_data_url(shown, most_bytes), window.locate(edges))


def _whole_pixels(edges: Floats, width: int, height: int) -> tuple[int, int, int, int]:
    left, top, right, bottom = edges.clip(0, [width, height, width, height])
    return math.floor(left), math.floor(top), math.ceil(right), math.ceil(bottom)


def _stretched(pixels: NDArray[Any], subject: NDArray[Any]) -> NDArray[np.uint8]:
    """Spreads the values over 0 to 255.

    Percentiles keep a hot or dead pixel from setting the range. A tiny target is just as rare,
    so the range is widened to hold all that lies inside its box.
    """
    step = max(pixels.shape) // (2 * _LARGEST) + 1
    pixels, subject = pixels[::step, ::step], subject[::step, ::step]
    values, inside = pixels[np.isfinite(pixels)], subject[np.isfinite(subject)]
    low, high = np.percentile(values, [1, 99]) if values.size else (0.0, 0.0)
    if inside.size:
        low, high = min(low, float(inside.min())), max(high, float(inside.max()))
    spread = max(high - low, _LEAST_8_BIT_RANGE if pixels.dtype == np.uint8 else 0) or 1.0
    shares = np.nan_to_num((pixels.astype(np.float64) - (low + high) / 2) / spread + 0.5)
    levels: NDArray[np.uint8] = (shares.clip(0, 1) * 255).round().astype(np.uint8)
    return levels


def _data_url(crop: Image.Image, most_bytes: int) -> str:
    """Encodes a crop. A small one keeps every pixel, and a large one shrinks until it fits."""
    for kind, side in _ENCODINGS:
        if kind == "png" and max(crop.size) > side:
            continue
        crop.thumbnail((side, side))
        stream = io.BytesIO()
        crop.save(stream, kind, quality=80)
        url = f"data:image/{kind};base64,{base64.b64encode(stream.getvalue()).decode()}"
        if len(url) <= most_bytes:
            break
    return url
