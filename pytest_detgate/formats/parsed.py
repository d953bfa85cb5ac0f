"""The plain data that a reader gives for one source."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from pytest_detgate.core.boxes import Boxes, Floats, Ints, Mask
from pytest_detgate.core.dataset import Places
from pytest_detgate.core.errors import Place
from pytest_detgate.core.federated import FederatedLabels


class Unlabelled(Struct, frozen=True):
    """Images that are in a truth's file, but that nobody has labelled."""

    images: Sequence[str]
    tell: Callable[[int], tuple[Place, str]]
    """This function gives the place and the evidence for the nth of them."""
    remedy: str


class ParsedSource(Struct, frozen=True):
    """What one source says, in its own names and units, before it is joined to the set."""

    boxes: Boxes
    """They are in file order. ``image`` indexes ``images``, and ``class_id`` ``labels``."""
    images: Sequence[str]
    """They are a ``FrameIds`` if the files hold video."""
    labels: Sequence[str]
    places: Places
    numbered: bool = False
    """The labels are class ids in decimal, still to be named."""
    names: Mapping[int, str] = {}
    """The files or the model declare these names for their class ids."""
    label_names: Sequence[str] = ()
    """If rows have a class name beside the class id, this has that name or "" for each label.
    The same id may then be in ``labels`` more than once.
    """
    normalized: bool = False
    """Coordinates are fractions of the image size."""
    complete: bool = False
    """``images`` are ids of the set and say exactly which images the model processed."""
    notes: tuple[str, ...] = ()
    digest: str | None = None
    """It is the SHA-256 of a model's files, in hexadecimal."""
    dropped: Mapping[str, int] = {}
    """It counts the rows that were read and are not in ``boxes``, by their reason."""
    video_files: Mapping[str, str] | None = None
    """Results with a file per video map the name of each video to its file, even an empty one."""
    last_empty_frames: Mapping[int, int] = {}
    """For ``on_frames``, this maps a video's index to its last frame with a row and no box."""
    bare_names: Mapping[str, Place] = {}
    """A truth's table names these images with no box and no extension, each at this place."""
    box_files: Sequence[str] = ()
    """Each image has the file that describes it. It is empty where only rows name images."""
    image_sizes: Floats | None = None
    """The shape is (images, 2). Each row is a width and a height, or NaN if no file states them."""
    track: Ints | None = None
    """Each box has its track id within its video, or -1. It is None if the files hold no track."""
    coco_ids: Sequence[str] = ()
    """Each image has its id in a COCO file. The id is empty if results give only a file name."""
    is_coco_results: bool = False
    """The source is a list of COCO results, whose ids refer to another file."""
    image_files: Mapping[str, str] | None = None
    """A data.yaml gives the path of each image file, by image id."""
    keypoints: int | None = None
    """A data.yaml says that this many numbers follow each box."""
    skipped: Mapping[str, str] = {}
    """These files are under the source's path and were not read. Each path maps to its id."""
    entries: Sequence[Mapping[str, Any]] = ()
    """Each image has its entry in a COCO file."""
    attributes: Mapping[str, NDArray[Any]] = {}
    """Each array has a number or a text per box, or None where a box has no value."""
    other_labels: Sequence[str] = ()
    """The format itself declares these labels. They become classes only if some box has them."""
    forgives: Mapping[str, str] = {}
    """A truth whose label is a key here is also an ignored truth of the label that it maps to."""
    unlabelled: Sequence[Unlabelled] = ()
    federated: FederatedLabels | None = None
    """It is None if every image is labelled for every label."""
    is_apart_from_labels: bool = False
    """The files hold detections separately from the labels, so one file may be both sources."""
    follows_size: bool = False
    """The files give fractions, and ``image_sizes`` turned them into these pixels."""
    has_exact_sizes: bool = False
    """The boxes come from masks of ``image_sizes``, so the truth's images must have those sizes."""

    def labels_in_use(self, labels: Sequence[str | None]) -> list[str]:
        """Gives the labels that some box has. The argument is parallel to ``self.labels``."""
        used = np.flatnonzero(np.bincount(self.boxes.class_id + 1)[1:]).tolist()
        return [label for code in used if (label := labels[code])]

    def keep(self, rows: Mask) -> ParsedSource:
        """Gives the same source with only the boxes whose flag is set."""
        return self if rows.all() else self.take(rows)

    def drop(self, rows: Mask, reason: str) -> ParsedSource:
        """Gives the same source without the flagged boxes, which it counts in ``dropped``."""
        if not (count := int(np.count_nonzero(rows))):
            return self
        count += self.dropped.get(reason, 0)
        return replace(self.take(~rows), dropped={**self.dropped, reason: count})

    def take(self, rows: Mask | Ints) -> ParsedSource:
        """Gives the same source with these rows of every column that has one entry per box."""
        return replace(
            self,
            boxes=self.boxes[rows],
            places=self.places[rows],
            track=None if self.track is None else self.track[rows],
            attributes={name: values[rows] for name, values in self.attributes.items()},
        )
