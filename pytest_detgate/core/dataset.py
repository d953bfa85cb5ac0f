"""The validation set, and one model's detections on it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from msgspec import Struct

from pytest_detgate.core.boxes import Boxes, Floats, Ints, Mask
from pytest_detgate.core.errors import Place

if TYPE_CHECKING:
    from pytest_detgate.spec.sources import PredictionSource

FindLine = Callable[[str, int], int | None]
"""Gives the line on which the nth entry of an XML or JSON file starts."""


class Places(Struct, frozen=True):
    """Where each box was read, so that a message can point at it."""

    files: Sequence[str | Path]
    file: Ints
    line: Ints | None = None
    find_line: FindLine | None = None
    """For XML and JSON, whose lines are costly: the line of a file's nth entry. ``line`` then
    holds n, or is None where n is the row itself."""

    def of(self, row: int) -> Place:
        path = self.files[self.file[row]]
        line = None if self.line is None else int(self.line[row])
        if self.find_line:
            line = self.find_line(str(path), int(row) if line is None else line)
        return Place(path, line)

    def __getitem__(self, rows: Mask | Ints) -> Places:
        line = self.line
        if line is None and self.find_line:
            line = np.arange(len(self.file), dtype=np.int32)
        return Places(
            self.files, self.file[rows], None if line is None else line[rows], self.find_line
        )


class Images(Struct, frozen=True):
    """The images of a validation set, as a table whose columns have one entry per image."""

    ids: Sequence[str]
    """The ids are sorted. COCO truth keeps the order of its own ids, as pycocotools ranks ties."""
    size: Floats
    """Each row is a width and a height, which are NaN where the truth does not give them."""
    picture: Sequence[Path | None]
    """The file with each image's pixels, or None where the truth names none."""
    video: Ints | None = None
    """The number of the video that each image is a frame of. It is None for still images."""
    frame: Ints | None = None
    """Each image's frame number in its video, where the truth's files give one."""

    def __len__(self) -> int:
        return len(self.ids)


class Dataset(Struct, frozen=True):
    """A validation set: its images, its classes and its truths. No model changes it."""

    images: Images
    classes: Sequence[str]
    truths: Boxes
    """They are in file order. ``image`` indexes ``images`` and ``class_id`` indexes ``classes``."""
    places: Places
    in_pixels: bool
    """It is False when the truths are normalised and nothing states the image size."""
    track: Ints | None = None
    """Each truth's track id within its video, where the files give one, and -1 for none."""
    fields: Mapping[str, Sequence[str | None]] = {}
    """The truth's files give these values for each image, and a slice's ``where`` reads them."""
    slices: Mapping[str, Mask] = {}
    """Each slice has one flag per image."""
    names: Mapping[int, str] = {}
    """The label that each of the truth's class ids stands for."""
    left_out: Sequence[str] = ()
    """The ids of the images that the truth has and the set leaves out."""
    notes: tuple[str, ...] = ()


class Detections(Struct, frozen=True):
    """One model's detections on a ``Dataset``, and where they came from."""

    boxes: Boxes
    """They are in file order and at every score, with the truths' indexes and units."""
    places: Places
    labelled: Boxes
    """The boxes before labels are merged or ignored, whose ``class_id`` indexes ``labels``."""
    labels: Sequence[str]
    images: Images
    """The set's images, with this model's own pictures and the sizes that scaled its boxes."""
    saw_every_image: bool = False
    """A ``list``, a stored baseline or a model run proves that no image was left out."""
    notes: tuple[str, ...] = ()
    names: Mapping[int, str] = {}
    """The label that each class id stood for. It is empty where the rows carry names."""
    first_id: int | None = None
    """The id of the first name, or None where the key ``first_id`` cannot shift the ids."""
    normalized: bool = False
    """The source wrote fractions of the image size."""
    source: PredictionSource | None = None
