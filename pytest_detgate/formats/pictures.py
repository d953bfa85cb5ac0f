"""Finds pictures, and opens them within a limit on their size."""

from __future__ import annotations

import struct
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pytest_detgate.core.errors import DataError, FileError, Place
from pytest_detgate.core.image_ids import PICTURE_SUFFIXES
from pytest_detgate.formats.parsing.files import find_files

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PIXELS = 175_000_000

_WIDTH, _HEIGHT, _ORIENTATION = 0x0100, 0x0101, 0x0112  # EXIF tags.
_ON_ITS_SIDE = (5, 6, 7, 8)


def find_pictures(*folders: Path) -> dict[str, str]:
    """Gives the path of every picture under the folders, by its image id."""
    files = find_files(folders, PICTURE_SUFFIXES)
    if not files.paths:
        raise DataError(f"{Place(folders[0])}: holds no picture. Check `images`.")
    pictures: dict[str, str] = {}
    for image, path in zip(files.ids, files.paths, strict=True):
        if pictures.setdefault(image, path) != path:
            twice = f"gives the image id {image!r}, as {Place(pictures[image])} does"
            raise FileError(Place(path), twice, "Rename or remove one of them.")
    return pictures


@contextmanager
def open_picture(path: str | Path) -> Iterator[Image]:
    """Opens a picture, and reads only its header until pixels are asked for.

    It raises DataError for a picture that is broken, even if that shows only in the pixels.
    """
    from PIL import Image

    remedy = "Replace it with a picture that Pillow can open."
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with Image.open(path) as picture:
                if picture.width * picture.height > MAX_PIXELS:
                    raise Image.DecompressionBombError
                yield picture
    except Image.DecompressionBombError:
        over = f"is over the limit of {MAX_PIXELS:,} pixels for a picture"
        raise FileError(Place(path), over, "Cut it into tiles.") from None
    except (OSError, ValueError, TypeError, SyntaxError, EOFError, struct.error):
        raise FileError(Place(path), "cannot be read as a picture", remedy) from None


def picture_size(path: str | Path) -> tuple[int, int]:
    """Gives the width and height of the upright picture, which is what labels refer to."""
    with open_picture(path) as picture:
        # Pillow would decode a whole PNG to look for EXIF that its header does not have.
        is_tiff = picture.format == "TIFF"
        tags: Mapping[int, Any] = picture.getexif() if is_tiff or "exif" in picture.info else {}
        width, height = picture.size
        if is_tiff:  # Only some releases of Pillow turn it by themselves.
            width, height = int(tags.get(_WIDTH, width)), int(tags.get(_HEIGHT, height))
        return (height, width) if tags.get(_ORIENTATION) in _ON_ITS_SIDE else (width, height)
