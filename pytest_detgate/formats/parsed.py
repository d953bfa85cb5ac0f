"""What one source says in its own words, before it is joined to the validation set."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from pytest_detgate.core.boxes import Boxes, Floats, Ints, Mask
from pytest_detgate.core.dataset import Places


class ParsedSource(Struct, frozen=True):
    boxes: Boxes
    """In file order. ``image`` indexes ``images``, and ``class_id`` indexes ``labels``."""
    images: Sequence[str]
    labels: Sequence[str]
    places: Places
    numbered: bool = False
    """The labels are class ids in decimal, still to be named."""
    names: Mapping[int, str] = {}
    """The class ids and names that the files or the model declare."""
    normalized: bool = False
    """Coordinates are fractions of the image size."""
    complete: bool = False
    """``images`` are ids of the set and say exactly which images the model processed."""
    notes: tuple[str, ...] = ()
    image_files: Sequence[str] = ()
    """Per image, the file that describes it. Empty where only rows name images."""
    image_sizes: Floats | None = None
    """Width and height per image, as the files state them; NaN where they do not."""
    video: Ints | None = None
    """Each image has the number of its video, or -1. It is None if the files hold no video."""
    frame: Ints | None = None
    """Each image has its frame number as the files write it, or -1. It comes with ``video``."""
    track: Ints | None = None
    """Each box has its track id within its video, or -1. It is None if the files hold no track."""
    coco_ids: Sequence[str] = ()
    """Per image, its id in a COCO file; empty for one that results give by its file name."""
    is_coco_results: bool = False
    """The class ids, and the images where ``coco_ids`` repeats them, are another file's."""
    pictures: Mapping[str, str] | None = None
    """The pictures of a data.yaml, by id."""
    keypoints: int | None = None
    """How many numbers a data.yaml says follow each box."""
    skipped: Mapping[str, str] = {}
    """Files under the source's path that are not of its kind: the id of each, by path."""
    entries: Sequence[Mapping[str, Any]] = ()
    """Per image, its entry in a COCO file."""
    attributes: Mapping[str, NDArray[Any]] = {}
    """Per box: numbers, or text with None where a box lacks the attribute."""
    other_labels: Sequence[str] = ()
    """Labels that the format itself declares. They are classes only where they occur."""
    forgives: Mapping[str, str] = {}
    """A truth of the first label is also an ignored truth of the second."""

    def labels_in_use(self, labels: Sequence[str | None]) -> list[str]:
        """Those that some box has. ``labels`` stand in the order of the reading's own."""
        used = np.flatnonzero(np.bincount(self.boxes.class_id + 1)[1:]).tolist()
        return [label for code in used if (label := labels[code])]

    def keep(self, rows: Mask) -> ParsedSource:
        """Gives the same source with only the boxes whose flag is set."""
        return self if rows.all() else self.take(rows)

    def take(self, rows: Mask | Ints) -> ParsedSource:
        """Gives the same source with these rows of every column that has one entry per box."""
        return replace(
            self,
            boxes=self.boxes[rows],
            places=self.places[rows],
            track=None if self.track is None else self.track[rows],
            attributes={name: values[rows] for name, values in self.attributes.items()},
        )
