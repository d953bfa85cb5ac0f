"""Finds image files, opens them within a limit on their size, and says which way is up."""

from __future__ import annotations

import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_detgate.core.errors import DataError, FileError, Place
from pytest_detgate.core.image_ids import IMAGE_SUFFIXES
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


def find_image_files(*folders: Path) -> dict[str, str]:
    """Gives the path of every image file under the folders, by its image id."""
    files = find_files(folders, IMAGE_SUFFIXES)
    if not files.paths:
        raise DataError(f"{Place(folders[0])}: holds no image file. Check `images`.")
    image_files: dict[str, str] = {}
    for image, path in zip(files.ids, files.paths, strict=True):
        if image_files.setdefault(image, path) != path:
            twice = f"gives the image id {image!r}, and so does {Place(image_files[image])}"
            raise FileError(Place(path), twice, "Rename or remove one of them.")
    return image_files


@contextmanager
def open_image(path: str | Path) -> Iterator[Image]:
    """Opens an image file, and reads only its header until pixels are asked for.

    It raises DataError for an image file that is broken, even if that shows only in the pixels.
    """
    from PIL import Image

    remedy = "Replace it with an image file that Pillow can open."
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with Image.open(path) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise Image.DecompressionBombError
                yield image
    except Image.DecompressionBombError:
        over = f"is over the limit of {MAX_PIXELS:,} pixels for an image"
        raise FileError(Place(path), over, "Cut it into tiles.") from None
    except (OSError, ValueError, TypeError, SyntaxError, EOFError, struct.error):
        raise FileError(Place(path), "cannot be read as an image", remedy) from None


def orientation_of(image: Image) -> int:
    """Gives the EXIF orientation in the header, from 1 to 8. Call it before loading pixels.

    Sizes, crops and models all go by this. Pillow's own reading would also take one that is only in
    XMP, which browsers and OpenCV pass over. In a TIFF, Pillow cannot be kept from that.
    """
    from PIL.Image import Exif

    tags = Exif()
    with suppress(SyntaxError, ValueError, TypeError, struct.error):  # Broken EXIF turns nothing.
        if image.format == "TIFF":
            tags = image.getexif()
        elif "exif" in image.info:
            tags.load(image.info["exif"])
        if (found := tags.get(ORIENTATION)) in _TURNS:
            return int(found)
    return 1


def read_image_size(path: str | Path) -> tuple[int, int]:
    """Gives the width and height of the upright image, which is what labels refer to."""
    with open_image(path) as image:
        width, height = image.size
        if image.format == "TIFF":  # Only some releases of Pillow give its upright size.
            tags = image.getexif()
            width, height = int(tags.get(_WIDTH, width)), int(tags.get(_HEIGHT, height))
        return (height, width) if orientation_of(image) in _ON_ITS_SIDE else (width, height)


def upright(image: Image) -> Image:
    """Loads the pixels of an image file that was just opened, and turns them upright."""
    from PIL.Image import Transpose

    # Pillow turns a TIFF as it loads it.
    turn = None if image.format == "TIFF" else _TURNS.get(orientation_of(image))
    image.load()
    return image.transpose(Transpose[turn]) if turn else image
