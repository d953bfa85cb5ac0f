"""Finds each image's image file and size, and turns normalised boxes into pixels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TextIO

import numpy as np
from msgspec import Struct

from pytest_detgate.core.boxes import Boxes, Floats, Mask
from pytest_detgate.core.dataset import Images
from pytest_detgate.core.errors import DataError, Place, Problems
from pytest_detgate.core.frames import FrameIds, LazyList
from pytest_detgate.core.image_ids import Rename
from pytest_detgate.core.progress import progress_bar
from pytest_detgate.core.wording import quoted
from pytest_detgate.dataset.images import ImageSet, join_image_files
from pytest_detgate.dataset.renaming import renamed_image_files
from pytest_detgate.formats.format import Format
from pytest_detgate.formats.image_files import find_image_files, read_image_size
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.spec.sources import Source

SIZE_REMEDY = "Add `image_size: [width, height]`, or give the image files as `images`."

ImagePaths = Sequence[Path | None]
"""Each image of the set has its image file's path, or None."""


class ImageFolder(Struct, frozen=True):
    """The ``images`` key of one source."""

    path: Path
    place: Place
    format: Format
    rename: Rename

    @classmethod
    def of(cls, source: Source) -> ImageFolder | None:
        if not source.images:
            return None
        return cls(source.images, source.at("images"), source.file_format, source.renaming)

    def image_files(self, labelled: Sequence[str] = ()) -> Mapping[str, str]:
        """Gives the path of every image file in the folder, by its image id.

        An image file is not renamed if it already has one of the ``labelled`` ids.
        """
        try:
            image_files = find_image_files(self.path)
        except DataError as error:
            raise DataError(f"{self.place}: {error}") from None
        ids = self.format.frame_ids(list(image_files))
        image_files = dict(zip(ids, image_files.values(), strict=True))
        return renamed_image_files(image_files, self.rename, self.place, labelled)


def path_per_image(
    images: ImageSet, image_files: Mapping[str, str], problems: Problems
) -> ImagePaths:
    """Joins image files, given by id, to the images of the set."""
    if not image_files and isinstance(images.ids, FrameIds):
        return LazyList(len(images.ids), dict[int, Path]().get)
    per_image: list[Path | None] = [None] * len(images.ids)
    if image_files:
        found = join_image_files(images.known, image_files, problems)
        positions = images.positions_of(found).tolist()
        for position, path in zip(positions, image_files.values(), strict=True):
            if position >= 0:
                per_image[position] = Path(path)
    return per_image


def complete_sizes(
    images: Images,
    chosen: ImageSet,
    folders: Sequence[ImageFolder],
    default: tuple[int, int] | None,
    terminal: TextIO | None,
) -> Floats:
    """Gives each image's size from its labels, else from its image file, else from ``default``.

    Where the truth has no image file, it uses those in ``folders``, which must have equal sizes.
    """
    if isinstance(images.path, LazyList) and not folders:  # There is no image file to open.
        unknown = np.isnan(images.size[:, :1])
        if not default or not unknown.any():
            return images.size
        if unknown.all():
            return np.broadcast_to(np.array(default, float), images.size.shape)
        return np.where(unknown, default, images.size)
    problems, sizes = Problems(), images.size.copy()
    unknown = np.isnan(sizes[:, 0])
    sizes[unknown] = _read_sizes(images.path, unknown, problems, terminal)[unknown]
    if (unknown := np.isnan(sizes[:, 0])).any():
        others = [path_per_image(chosen, folder.image_files(), problems) for folder in folders]
        sizes[unknown] = agreed_sizes(others, unknown, problems, terminal)[unknown]
    problems.raise_any()
    if default:
        sizes[np.isnan(sizes[:, 0])] = default
    return sizes


def agreed_sizes(
    folders: Sequence[ImagePaths], wanted: Mask, problems: Problems, terminal: TextIO | None
) -> Floats:
    """Reads the size of each wanted image. Two image files of one image must have the same size."""
    agreed = np.full((len(wanted), 2), np.nan)

    def tell(image: int) -> tuple[Place, str]:
        first = next(filter(None, (folder[image] for folder in folders)))
        one, other = ("{:g}x{:g}".format(*size[image]) for size in (sizes, agreed))
        return Place(str(image_files[image])), f"is {one} px, but {Place(first)} is {other} px"

    for image_files in folders:
        sizes = _read_sizes(image_files, wanted, problems, terminal)
        remedy = (
            "Boxes on them cannot be compared. Each image must have the same size in every "
            "`images` folder."
        )
        problems.add_each(np.flatnonzero((np.abs(sizes - agreed) > 0).any(axis=1)), tell, remedy)
        agreed = np.where(np.isnan(agreed), sizes, agreed)
    return agreed


def _read_sizes(
    image_files: ImagePaths, wanted: Mask, problems: Problems, terminal: TextIO | None
) -> Floats:
    sizes = np.full((len(image_files), 2), np.nan)
    to_open = {at: path for at in np.flatnonzero(wanted).tolist() if (path := image_files[at])}
    with progress_bar(terminal, "reading image sizes", len(to_open), "image file") as progress:
        for image, path in to_open.items():
            with problems.noted():
                sizes[image] = read_image_size(path)
            progress.update()
    return sizes


def check_sizes(
    boxes: Boxes, sizes: Floats, truth: ParsedSource, images: ImageSet, problems: Problems
) -> None:
    """Adds a problem for each image that has normalised boxes and no known size."""

    def tell(image: int) -> tuple[Place, str]:
        known = int(np.argmax(images.position == image))
        path = truth.box_files[known] if known < len(truth.box_files) else truth.places.files[0]
        what = f"normalised boxes need the size of the image {quoted(images.ids[image])}"
        return Place(path), f"{what}, but it is unknown"

    if (is_unknown := np.isnan(sizes[:, 0])).any():
        problems.add_each(np.unique(boxes.image[is_unknown[boxes.image]]), tell, SIZE_REMEDY)


def in_pixels(boxes: Boxes, sizes: Floats) -> Boxes:
    """Scales normalised boxes, and rounds to 0.01 px to undo the rounding of their fractions."""
    xyxy = np.tile(np.nan_to_num(sizes[boxes.image], copy=False), 2)
    xyxy *= boxes.xyxy
    return boxes.with_columns(xyxy=xyxy.round(2, out=xyxy))
