"""From a picture's file to the network's input, and from the network's pixels back."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np

from pytest_detgate.sources.model.content import read_picture
from pytest_detgate.sources.model.detector import Picture, PictureError
from pytest_detgate.sources.model.onnx.layouts import Array, Size
from pytest_detgate.sources.model.onnx.signature import Signature

_PADDING = 114


class Frame(NamedTuple):
    tensor: Array
    """Channels, height and width."""
    size: Size
    """Of the upright picture."""
    offset: tuple[int, int]
    scale: tuple[float, float]

    def to_picture(self, xyxy: Array) -> Array:
        """Clipped, and rounded so that float32's noise cannot move a box to another size bin."""
        corners = (xyxy.reshape(-1, 2, 2) - self.offset) / self.scale
        rounded: Array = corners.clip(0, self.size).round(2)
        return rounded.reshape(-1, 4)


def frame_of(picture: Picture, signature: Signature) -> Frame:
    pixels = _decode(picture, signature.channels)
    height, width = pixels.shape[:2]
    full_width, full_height = signature.size
    ratio = min(full_width / width, full_height / height)
    centred = signature.layout.ultralytics_input
    whole = round if centred else int
    new_width, new_height = max(1, whole(width * ratio)), max(1, whole(height * ratio))
    if (new_width, new_height) != (width, height):
        pixels = cv2.resize(pixels, (new_width, new_height), interpolation=cv2.INTER_LINEAR)
    planes = np.atleast_3d(pixels).transpose(2, 0, 1)
    if centred:
        left, top = (full_width - new_width) // 2, (full_height - new_height) // 2
        scale = (new_width / width, new_height / height)
        planes, white = planes[::-1], np.float32(255)  # As RGB.
    else:
        left, top, scale, white = 0, 0, (ratio, ratio), np.float32(1)
    tensor = np.full((signature.channels, full_height, full_width), _PADDING / white, np.float32)
    inside = tensor[:, top : top + new_height, left : left + new_width]
    np.divide(planes, white, out=inside, dtype=np.float32)
    return Frame(
        tensor.astype(signature.input_type, copy=False), (width, height), (left, top), scale
    )


def _decode(picture: Picture, channels: int) -> Array:
    """Eight-bit BGR or grey, turned upright, as ``cv2.imread`` gave it in training."""
    content = np.frombuffer(read_picture(picture), np.uint8)
    try:
        pixels = cv2.imdecode(content, cv2.IMREAD_COLOR if channels == 3 else cv2.IMREAD_GRAYSCALE)
    except cv2.error:
        pixels = None
    if pixels is None or pixels.dtype != np.uint8:
        raise PictureError(
            picture, "cannot be decoded. It is damaged, or not an 8- or 16-bit picture."
        )
    return pixels
