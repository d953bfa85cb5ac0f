"""Turns an image into the tensor that a model was trained on, and moves its boxes back."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from pytest_detgate.core.errors import DataError
from pytest_detgate.formats.image_files import ORIENTATION, open_image, orientation_of
from pytest_detgate.inference.detector import Frame, HashedImage, InputError
from pytest_detgate.inference.onnx.detr import natural_size
from pytest_detgate.inference.onnx.layouts import Array, ImageSize, Preprocessing
from pytest_detgate.inference.onnx.signature import ModelSignature

_PADDING = 114


class ModelInput(NamedTuple):
    """An image that is scaled, and perhaps padded, to the size of the model's input."""

    tensor: Array
    """The tensor has shape (channels, height, width)."""
    image_size: ImageSize
    """The size of the upright image before it was scaled."""
    offset: tuple[int, int]
    scale: tuple[float, float]

    @property
    def size(self) -> ImageSize:
        return self.tensor.shape[2], self.tensor.shape[1]

    def to_image(self, xyxy: Array) -> Array:
        """Moves boxes of shape (n, 4) from the input's pixels to the image's.

        They are clipped, and rounded so that float32's noise cannot move a box to another size.
        """
        corners = (xyxy.reshape(-1, 2, 2) - self.offset) / self.scale
        is_reversed = corners[:, 1:] < corners[:, :1]  # Clipping could hide that.
        rounded: Array = np.where(is_reversed, corners, corners.clip(0, self.image_size)).round(2)
        return rounded.reshape(-1, 4)


def prepare(pixels: Array, signature: ModelSignature) -> ModelInput:
    """Takes upright 8-bit pixels, of shape (height, width, 3) in RGB order or (height, width)."""
    how = signature.layout.preprocessing
    height, width = pixels.shape[:2]
    full_width, full_height = signature.size or natural_size(width, height)
    new_width, new_height = full_width, full_height
    ratio = min(full_width / width, full_height / height)
    if how.fit != "stretched":
        whole = round if how.fit == "centred" else int
        new_width, new_height = max(1, whole(width * ratio)), max(1, whole(height * ratio))
    if how.fit == "top-left":
        left, top, scale = 0, 0, (ratio, ratio)
    else:
        left, top = (full_width - new_width) // 2, (full_height - new_height) // 2
        scale = (new_width / width, new_height / height)

    if pixels.ndim == 3 and signature.channels == 1:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    if (new_width, new_height) != (width, height):
        pixels = _resized(pixels, (new_width, new_height), how)
    margins = top, full_height - new_height - top, left, full_width - new_width - left
    pixels = cv2.copyMakeBorder(pixels, *margins, cv2.BORDER_CONSTANT, value=[_PADDING] * 3)
    tensor = _normalized(pixels, how).astype(signature.input_type, copy=False)
    return ModelInput(tensor, (width, height), (left, top), scale)


def _resized(pixels: Array, size: ImageSize, how: Preprocessing) -> Array:
    if how.resizing == "antialiased":
        return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR))
    exact = pixels.astype(np.float32) if how.resizing == "unrounded" else pixels
    return cv2.resize(exact, size, interpolation=cv2.INTER_LINEAR)


def _normalized(pixels: Array, how: Preprocessing) -> Array:
    """Gives a tensor of shape (channels, height, width)."""
    planes = cv2.split(pixels)
    tensor = np.array(planes[::-1] if how.is_bgr else planes, np.float32)
    tensor /= np.float32(how.white)
    for plane, mean, deviation in zip(tensor, how.means, how.deviations, strict=False):
        plane -= mean
        plane /= deviation
    return tensor


def pixels_later(image: HashedImage | Frame, channels: int) -> Callable[[], Array]:
    """Gives a function that any thread may call, for upright 8-bit pixels."""
    if isinstance(image, HashedImage):
        # Reading a header changes the warning filters, so it stays on the caller's thread.
        return partial(_decode, image, _turn_needed(image), channels)
    # Both are copies, as whoever made a frame may write the next one into the same buffer.
    pixels = image.pixels
    eight_bits = (pixels >> 8).astype(np.uint8) if pixels.dtype == np.uint16 else pixels.copy()
    return lambda: eight_bits


def _turn_needed(image: HashedImage) -> int:
    """Gives the orientation that is left to undo once OpenCV has decoded an image as stored."""
    with suppress(DataError), open_image(image.path) as header:  # OpenCV reads more kinds.
        # OpenCV always turns a TIFF by its own tag.
        return 1 if ORIENTATION in getattr(header, "tag_v2", ()) else orientation_of(header)
    return 1


def _decode(image: HashedImage, orientation: int, channels: int) -> Array:
    """Gives upright 8-bit pixels, as ``cv2.imread`` gave them in training.

    Their shape is (height, width, 3) in RGB order, or (height, width) for a grey model.
    """
    content = np.frombuffer(image.read(), np.uint8)
    colours = cv2.IMREAD_COLOR if channels == 3 else cv2.IMREAD_GRAYSCALE
    try:
        pixels = cv2.imdecode(content, colours | cv2.IMREAD_IGNORE_ORIENTATION)
    except cv2.error:
        pixels = None
    if pixels is None or pixels.dtype != np.uint8:
        raise InputError(image, "cannot be decoded. It is damaged, or not an 8- or 16-bit image.")
    pixels = _turned(pixels, orientation)
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB) if channels == 3 else pixels


def _turned(pixels: Array, orientation: int) -> Array:
    """Turns pixels upright. EXIF's 5 to 8 are its 1 to 4 after rows and columns change places."""
    if orientation > 4:
        pixels = cv2.transpose(pixels)
    flip = (None, 1, -1, 0)[(orientation - 1) % 4]
    return pixels if flip is None else cv2.flip(pixels, flip)
