"""Finds each image's picture and size, and turns normalised boxes into pixels."""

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
from pytest_detgate.dataset.images import ImageSet, find_pictures_in
from pytest_detgate.dataset.renaming import renamed_pictures
from pytest_detgate.formats.format import Format
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.pictures import find_pictures, picture_size
from pytest_detgate.spec.sources import Source

SIZE_REMEDY = "State `image_size: [width, height]`, or give the pictures as `images`."

Pictures = Sequence[Path | None]
"""Each image of the set has its picture's path, or None."""


class PictureFolder(Struct, frozen=True):
    """The ``images`` key of one source."""

    path: Path
    place: Place
    format: Format
    rename: Rename

    @classmethod
    def of(cls, source: Source) -> PictureFolder | None:
        if not source.images:
            return None
        return cls(source.images, source.at("images"), source.file_format, source.renaming)

    def pictures(self, labelled: Sequence[str] = ()) -> Mapping[str, str]:
        """Gives the path of every picture in the folder, by its image id.

        A picture is not renamed if it already has one of the ``labelled`` ids.
        """
        try:
            pictures = find_pictures(self.path)
        except DataError as error:
            raise DataError(f"{self.place}: {error}") from None
        ids = self.format.frame_ids(list(pictures))
        pictures = dict(zip(ids, pictures.values(), strict=True))
        return renamed_pictures(pictures, self.rename, self.place, labelled)


def picture_per_image(
    images: ImageSet, pictures: Mapping[str, str], problems: Problems
) -> Pictures:
    """Joins pictures, given by id, to the images of the set."""
    if not pictures and isinstance(images.ids, FrameIds):
        return LazyList(len(images.ids), dict[int, Path]().get)
    per_image: list[Path | None] = [None] * len(images.ids)
    if pictures:
        found = find_pictures_in(images.known, pictures, problems)
        positions = images.positions_of(found).tolist()
        for position, path in zip(positions, pictures.values(), strict=True):
            if position >= 0:
                per_image[position] = Path(path)
    return per_image


def complete_sizes(
    images: Images,
    chosen: ImageSet,
    folders: Sequence[PictureFolder],
    default: tuple[int, int] | None,
    terminal: TextIO | None,
) -> Floats:
    """Gives each image's size from its labels, else from its picture, else from ``default``.

    The pictures in ``folders`` stand in where the truth has none, and must agree with each other.
    """
    if isinstance(images.picture, LazyList) and not folders:  # There is no picture to open.
        unknown = np.isnan(images.size[:, :1])
        if not default or not unknown.any():
            return images.size
        if unknown.all():
            return np.broadcast_to(np.array(default, float), images.size.shape)
        return np.where(unknown, default, images.size)
    problems, sizes = Problems(), images.size.copy()
    unknown = np.isnan(sizes[:, 0])
    sizes[unknown] = _read_sizes(images.picture, unknown, problems, terminal)[unknown]
    if (unknown := np.isnan(sizes[:, 0])).any():
        others = [picture_per_image(chosen, folder.pictures(), problems) for folder in folders]
        sizes[unknown] = agreed_sizes(others, unknown, problems, terminal)[unknown]
    problems.raise_any()
    if default:
        sizes[np.isnan(sizes[:, 0])] = default
    return sizes


def agreed_sizes(
    folders: Sequence[Pictures], wanted: Mask, problems: Problems, terminal: TextIO | None
) -> Floats:
    """Reads the size of each wanted image. Two pictures of one image must have the same size."""
    agreed = np.full((len(wanted), 2), np.nan)

    def tell(image: int) -> tuple[Place, str]:
        first = next(filter(None, (folder[image] for folder in folders)))
        one, other = ("{:g}x{:g}".format(*size[image]) for size in (sizes, agreed))
        return Place(str(pictures[image])), f"is {one} px, and {Place(first)} is {other} px"

    for pictures in folders:
        sizes = _read_sizes(pictures, wanted, problems, terminal)
        remedy = "Boxes on them cannot be compared. Give every `images` pictures of the same size."
        problems.add_each(np.flatnonzero((np.abs(sizes - agreed) > 0).any(axis=1)), tell, remedy)
        agreed = np.where(np.isnan(agreed), sizes, agreed)
    return agreed


def _read_sizes(
    pictures: Pictures, wanted: Mask, problems: Problems, terminal: TextIO | None
) -> Floats:
    sizes = np.full((len(pictures), 2), np.nan)
    to_open = {at: path for at in np.flatnonzero(wanted).tolist() if (path := pictures[at])}
    with progress_bar(terminal, "reading image sizes", len(to_open), "picture") as progress:
        for image, path in to_open.items():
            with problems.noted():
                sizes[image] = picture_size(path)
            progress.update()
    return sizes


def check_sizes(
    boxes: Boxes, sizes: Floats, truth: ParsedSource, images: ImageSet, problems: Problems
) -> None:
    """Adds a problem for each image that has normalised boxes and no known size."""

    def tell(image: int) -> tuple[Place, str]:
        known = int(np.argmax(images.position == image))
        path = truth.image_files[known] if known < len(truth.image_files) else truth.places.files[0]
        what = f"normalised boxes need the size of the image {quoted(images.ids[image])}"
        return Place(path), f"{what}, and nothing states it"

    if (is_unknown := np.isnan(sizes[:, 0])).any():
        problems.add_each(np.unique(boxes.image[is_unknown[boxes.image]]), tell, SIZE_REMEDY)


def in_pixels(boxes: Boxes, sizes: Floats) -> Boxes:
    """Scales normalised boxes, and rounds to 0.01 px to undo the rounding of their fractions."""
    xyxy = np.tile(np.nan_to_num(sizes[boxes.image], copy=False), 2)
    xyxy *= boxes.xyxy
    return boxes.with_columns(xyxy=xyxy.round(2, out=xyxy))
