"""Turns a picture, or the part of it round a mistake, into a small image for the HTML report."""

from __future__ import annotations

import base64
import io
import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pytest_detgate.core.boxes import Floats
from pytest_detgate.formats.pictures import open_picture, upright
from pytest_detgate.result.evidence import Crop, Rectangle

_LARGEST = 192
_ENCODINGS = [("png", _LARGEST // 2), *(("jpeg", side) for side in (_LARGEST, 128, 96, 64, 48))]
"""The best encoding comes first. Each has the longest side that it stores."""
_LARGEST_WHOLE, _SMALLEST_WHOLE = 1280, 64
_LEAST_8_BIT_RANGE = 24
"""Stretching a flatter crop to black and white would show only rounding and compression."""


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


def reduced(picture: Image.Image, most_bytes: int) -> str:
    """Encodes a whole picture, as large as fits. Only one of over 8 bits has its contrast set."""
    if picture.mode not in ("L", "RGB"):
        step = max(picture.size) // _LARGEST_WHOLE + 1
        pixels = np.asarray(picture)[::step, ::step]
        picture = Image.fromarray(_stretched(pixels, pixels[:0]))
    # A JPEG takes at least a byte for twenty pixels, so a larger first try would be wasted.
    side = min(max(picture.size), _LARGEST_WHOLE, math.isqrt(20 * most_bytes))
    while True:
        scale = side / max(picture.size)
        size = max(round(picture.width * scale), 1), max(round(picture.height * scale), 1)
        url = _encoded(picture.resize(size, Image.Resampling.BILINEAR, reducing_gap=2), "jpeg", 70)
        if len(url) <= most_bytes or side <= _SMALLEST_WHOLE:
            return url
        side = max(int(0.9 * side * math.sqrt(most_bytes / len(url))), _SMALLEST_WHOLE)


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
        if len(url := _encoded(crop, kind, 80)) <= most_bytes:
            break
    return url


def _encoded(picture: Image.Image, kind: str, quality: int) -> str:
    stream = io.BytesIO()
    picture.save(stream, kind, quality=quality)
    return f"data:image/{kind};base64,{base64.b64encode(stream.getvalue()).decode()}"
