"""The validation set, and one model's detections on it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction
from functools import cached_property
from pathlib import Path

import numpy as np
from msgspec import Struct

from pytest_detgate.core.boxes import Boxes, Floats, Ints, Mask
from pytest_detgate.core.errors import Place
from pytest_detgate.core.federated import FederatedLabels
from pytest_detgate.core.frames import VideoFile
from pytest_detgate.core.waivers import Waivers

FindLine = Callable[[str, int], int | None]
"""Gives the line on which the nth entry of an XML or JSON file starts."""


class Places(Struct, frozen=True):
    """Says where each box was read, so that a message can point at its file and line."""

    files: Sequence[str | Path]
    file: Ints
    line: Ints | None = None
    find_line: FindLine | None = None
    """XML and JSON find a line only on request. ``line`` then holds each box's position among the
    entries of its file, or is None where that is the row itself.
    """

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
    """The ids are sorted. COCO truth keeps the order of its own ids, as pycocotools ranks ties.
    The ids of whole videos are a ``FrameIds``, and reading all of those is slow.
    """
    size: Floats
    """Each row is a width and a height, which are NaN where the truth does not give them."""
    path: Sequence[Path | None]
    """The file with each image's pixels, or None where the truth names none."""
    video: Ints | None = None
    """The number of the video that each image is a frame of. It is None for still images."""
    video_names: Sequence[str] = ()
    """It gives the name of each video, by its number."""
    frame: Ints | None = None
    """Each image's frame number in its video, or -1 if it has none. It comes with ``video``."""
    fps: Sequence[Fraction | None] = ()
    """It gives each video's frame rate, by its number, or None where nothing states one."""
    step: Sequence[int] = ()
    """It gives the step at which each video's source labels frames. It is empty if none says."""
    files: Sequence[VideoFile | None] = ()
    """It gives each video's file, by its number. It is empty unless the pixels come from those."""

    def __len__(self) -> int:
        return len(self.ids)

    def has_pixels(self, image: int) -> bool:
        return bool(self.path[image] or self.file_of(image))

    def file_of(self, image: int) -> VideoFile | None:
        """Gives the video file that an image's pixels come from, if any."""
        return self.files[self.video[image]] if self.files and self.video is not None else None

    def index_in_file(self, image: int) -> int:
        """Says how many frames of its video file come before an image."""
        file = self.file_of(image)
        return int(self.frame[image]) - file.first if file and self.frame is not None else 0

    @property
    def unit(self) -> Ints:
        """Numbers the independent units of the statistics: each video, or else each image."""
        return np.arange(len(self)) if self.video is None else self.video


class Dataset(Struct, frozen=True, dict=True):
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
    find_class: Callable[[str | None], int | None] = lambda label: None
    """Gives a label's class. That is negative if the label is ignored, and None if unknown."""
    names: Mapping[int, str] = {}
    """The label that each of the truth's class ids stands for."""
    left_out: Sequence[str] = ()
    """The ids of the images that the truth has and the set leaves out."""
    not_counted: Mapping[str, int] = {}
    """It counts the truths that were read and that no model has to find, by their reason."""
    notes: tuple[str, ...] = ()
    federated: FederatedLabels | None = None
    """It is None if every image is labelled for every class, as in any set but LVIS's kind."""
    waivers: Waivers | None = None

    @cached_property
    def class_ids(self) -> dict[str, int]:
        return {name: class_id for class_id, name in enumerate(self.classes)}

    @cached_property
    def has_truths(self) -> Mask:
        """Flags each image that has a counted truth."""
        return np.bincount(self.truths.image[self.truths.counted], minlength=len(self.images)) > 0

    def classes_of(self, labels: Iterable[str | None]) -> Ints:
        """Gives the class that each label counts as, or -1 if it counts as none."""
        found = [-1 if at is None else at for at in map(self.find_class, labels)]
        return np.array(found, np.int64).clip(-1)

    def per_class(self, value: float | Mapping[str, float] | None) -> Floats:
        """Spreads one number, or a map by class name, over the classes. NaN stands for none."""
        by_name = value if isinstance(value, Mapping) else dict.fromkeys(self.classes, value)
        return np.array([by_name.get(name) for name in self.classes], dtype=np.float64)

    def images_in(self, slice_name: str | None) -> Mask:
        """Flags the images of a slice, or all of them for None."""
        return np.ones(len(self.images), bool) if slice_name is None else self.slices[slice_name]


class Origin(Struct, frozen=True):
    """Says which files or which weights a model's detections came from."""

    description: str
    digest: str | None = None
    """It is the SHA-256 of their content in hexadecimal, or None if they are not known."""
    from_cache: int | None = None
    """A model that was run had the results of this many image files in its cache."""


class Detections(Struct, frozen=True):
    """One model's detections on a ``Dataset``, and where they came from."""

    boxes: Boxes
    """They are in file order and at every score, with the truths' indexes and units."""
    places: Places
    labelled: Boxes
    """The boxes before labels are merged or ignored, whose ``class_id`` indexes ``labels``."""
    labels: Sequence[str]
    images: Images
    """The set's images, with this model's own files and the sizes that scaled its boxes."""
    seen: Mask
    """It flags each image that the model surely saw, as a run, a ``list`` or a file shows."""
    origin: Origin = Origin("")
    outside: Sequence[str] = ()
    """These images are not in the set, but the model has rows or stored results for them."""
    dropped: Mapping[str, int] = {}
    """It counts the rows that were read and are not in ``boxes``, by their reason."""
    notes: tuple[str, ...] = ()
    names: Mapping[int, str] = {}
    """The label that each class id stood for. It is empty where the rows carry names."""
    first_id: int | None = None
    """The id of the first name, or None where the key ``first_id`` cannot shift the ids."""
    normalized: bool = False
    """The source wrote fractions of the image size."""
    had_negative_scores: bool = False
    """A stored baseline had negative scores before its low scores were left out."""
