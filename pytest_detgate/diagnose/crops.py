"""Encodes an image, or the part of it around a mistake, small enough for the HTML report."""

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
from pytest_detgate.formats.image_files import open_image, upright
from pytest_detgate.result.evidence import Crop, Rectangle

_LARGEST = 192
_LARGEST_PNG, _SMALLEST = 96, 48
_LARGEST_WHOLE, _SMALLEST_WHOLE = 1280, 64
_SAMPLES_ALONG_A_SIDE = 64
_JPEG_HEADER = 850  # This many bytes of a URL do not shrink with the image.
_LEAST_8_BIT_RANGE = 24
"""A crop with a smaller range is not stretched fully, as that would show only noise."""


class Window:
    """The square that a crop shows, centred on its box. It may reach outside the image."""

    def __init__(self, box: Floats, related: Floats | None, margin: float) -> None:
        """Makes the window up to twice as wide, so that it also shows the related box."""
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
    """Opens an image file, turned by its EXIF tag and at its full bit depth."""
    with open_image(path) as stored:
        image = upright(stored)
        keeps_depth = image.mode in ("L", "RGB", "I", "F") or image.mode.startswith("I;16")
        return image if keeps_depth else image.convert("RGB")


def cut(image: Image.Image, window: Window, most_bytes: int) -> Crop | None:
    """Cuts out the pixels inside a window. Gives None if the window lies outside the image."""
    left, top, right, bottom = _whole_pixels(window.edges, image.width, image.height)
    if left == right or top == bottom:
        return None
    pixels = np.asarray(image.crop((left, top, right, bottom)))
    x1, y1, x2, y2 = _whole_pixels(window.box - [left, top, left, top], right - left, bottom - top)
    shown = Image.fromarray(_stretched(pixels, pixels[y1:y2, x1:x2]))
    edges = np.array([left, top, right, bottom], dtype=float)
    return Crop(_data_url(shown, most_bytes), window.locate(edges))


def reduced(image: Image.Image, most_bytes: int) -> str:
    """Encodes a whole image, as large as fits. It stretches the contrast only above 8 bits."""
    if image.mode not in ("L", "RGB"):
        step = max(image.size) // _LARGEST_WHOLE + 1
        pixels = np.asarray(image)[::step, ::step]
        image = Image.fromarray(_stretched(pixels, pixels[:0]))
    return _jpeg_url(image, most_bytes, _LARGEST_WHOLE, _SMALLEST_WHOLE, quality=70)


def _whole_pixels(edges: Floats, width: int, height: int) -> tuple[int, int, int, int]:
    left, top, right, bottom = edges.clip(0, [width, height, width, height])
    return math.floor(left), math.floor(top), math.ceil(right), math.ceil(bottom)


def _stretched(pixels: NDArray[Any], subject: NDArray[Any]) -> NDArray[np.uint8]:
    """Spreads the values over 0 to 255.

    The range comes from percentiles, so that one hot or dead pixel does not set it. They would also
    cut off a tiny target, so the range is widened to include every value in ``subject``.
    """
    step = max(pixels.shape) // (2 * _LARGEST) + 1
    pixels, subject = pixels[::step, ::step], subject[::step, ::step]
    step = max(pixels.shape) // _SAMPLES_ALONG_A_SIDE + 1
    values, inside = _finite(pixels[::step, ::step]), _finite(subject)
    low, high = np.percentile(values, [1, 99]) if values.size else (0.0, 0.0)
    if inside.size:
        low, high = min(low, float(inside.min())), max(high, float(inside.max()))
    spread = max(high - low, _LEAST_8_BIT_RANGE if pixels.dtype == np.uint8 else 0) or 1.0

    def levels(values: NDArray[Any]) -> NDArray[np.uint8]:
        shares = np.nan_to_num((values.astype(np.float64) - (low + high) / 2) / spread + 0.5)
        return np.asarray((shares.clip(0, 1) * 255).round(), np.uint8)

    return levels(np.arange(256)).take(pixels) if pixels.dtype == np.uint8 else levels(pixels)


def _finite(pixels: NDArray[Any]) -> NDArray[Any]:
    return pixels[np.isfinite(pixels)] if pixels.dtype.kind == "f" else pixels


def _data_url(crop: Image.Image, most_bytes: int) -> str:
    """Encodes a crop. A small one keeps every pixel, and a large one shrinks until it fits."""
    if max(crop.size) <= _LARGEST_PNG and len(url := _encoded(crop, "png")) <= most_bytes:
        return url
    return _jpeg_url(crop, most_bytes, _LARGEST, _SMALLEST, quality=80)


def _jpeg_url(image: Image.Image, most_bytes: int, largest: int, least: int, quality: int) -> str:
    """Encodes an image as a JPEG. Its longer side shrinks from ``largest`` until it fits."""
    # A JPEG takes at least a byte for twenty pixels, so a larger first try would be wasted.
    side = min(max(image.size), largest, max(math.isqrt(20 * most_bytes), least))
    while True:
        scale = side / max(image.size)
        size = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
        image = image.resize(size, Image.Resampling.BILINEAR, reducing_gap=1)
        url = _encoded(image, "jpeg", quality=quality)
        if len(url) <= most_bytes or side <= least:
            return url
        share = max(most_bytes - _JPEG_HEADER, 0) / max(len(url) - _JPEG_HEADER, 1)
        side = max(int(0.9 * side * math.sqrt(share)), least)


def _encoded(image: Image.Image, kind: str, **options: Any) -> str:
    stream = io.BytesIO()
    image.save(stream, kind, **options)
    return f"data:image/{kind};base64,{base64.b64encode(stream.getvalue()).decode()}"
