"""Finds pictures, opens them within a limit on their size, and says which way is up."""

from __future__ import annotations

import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_detgate.core.errors import DataError, FileError, Place
from pytest_detgate.core.image_ids import PICTURE_SUFFIXES
from pytest_detgate.formats.parsing.files import find_files

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PIXELS = 175_000_000

_WIDTH, _HEIGHT, ORIENTATION = 0x0100, 0x0101, 0x0112  # EXIF tags.
_ON_ITS_SIDE = (5, 6, 7, 8)
_TURNS = {
    2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE", 6: "ROTATE_270",
    7: "TRANSVERSE", 8: "ROTATE_90",
}  # fmt: skip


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


def orientation_of(picture: Image) -> int:
    """Gives the EXIF orientation in a picture's header, from 1 to 8. Call it before loading pixels.

    Sizes, crops and models all go by this. Pillow's own reading would also take one that is only in
    XMP, which browsers and OpenCV pass over. In a TIFF, Pillow cannot be kept from that.
    """
    from PIL.Image import Exif

    tags = Exif()
    with suppress(SyntaxError, ValueError, TypeError, struct.error):  # Broken EXIF turns nothing.
        if picture.format == "TIFF":
            tags = picture.getexif()
        elif "exif" in picture.info:
            tags.load(picture.info["exif"])
        if (found := tags.get(ORIENTATION)) in _TURNS:
            return int(found)
    return 1


def picture_size(path: str | Path) -> tuple[int, int]:
    """Gives the width and height of the upright picture, which is what labels refer to."""
    with open_picture(path) as picture:
        width, height = picture.size
        if picture.format == "TIFF":  # Only some releases of Pillow give its upright size.
            tags = picture.getexif()
            width, height = int(tags.get(_WIDTH, width)), int(tags.get(_HEIGHT, height))
        return (height, width) if orientation_of(picture) in _ON_ITS_SIDE else (width, height)


def upright(picture: Image) -> Image:
    """Loads the pixels of a picture that was just opened, and turns them upright."""
    from PIL.Image import Transpose

    # Pillow turns a TIFF as it loads it.
    turn = None if picture.format == "TIFF" else _TURNS.get(orientation_of(picture))
    picture.load()
    return picture.transpose(Transpose[turn]) if turn else picture
