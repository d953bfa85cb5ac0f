"""What the sources hand to the matcher: truths and detections on one set of images and classes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from pytest_detgate.boxes import Boxes, Floats
from pytest_detgate.sources.reading import Places
from pytest_detgate.spec.predictions import PredictionSource


class ValidationSet(Struct, frozen=True):
    images: Sequence[str]
    """Ids, sorted; for COCO truth, in the order of its own ids, as pycocotools ranks ties."""
    classes: Sequence[str]
    truths: Boxes
    """In file order. ``image`` indexes ``images``, and ``class_id`` indexes ``classes``."""
    places: Places
    in_pixels: bool
    """False when the truths are normalised and nothing states the image size."""
    image_sizes: Floats
    """Width and height per image; NaN where unknown or not needed."""
    pictures: Sequence[Path | None]
    """One per image; None where there is no picture."""
    fields: Mapping[str, Sequence[str | None]]
    """Per-image values from the truth's own files, as text, for a slice's ``where``."""
    names: Mapping[int, str] = {}
    """The label that each of the truth's class ids stands for."""
    left_out: Sequence[str] = ()
    """Ids of the truth source's other images."""
    notes: tuple[str, ...] = ()


class Detections(Struct, frozen=True):
    boxes: Boxes
    """At every score, in file order, indexed like the truths and in their units."""
    places: Places
    labelled: Boxes
    """The same before labels are merged or ignored: ``class_id`` indexes ``labels``."""
    labels: Sequence[str]
    saw_every_image: bool
    """A ``list``, a stored baseline or a model run proves that no image was left out."""
    notes: tuple[str, ...] = ()
    names: Mapping[int, str] = {}
    """The label that each class id stood for. Empty where the rows carry names."""
    first_id: int | None = None
    """The one in force. None where the key cannot shift the ids."""
    normalized: bool = False
    """The source wrote fractions of the image size."""
    source: PredictionSource | None = None
    """None for a stored baseline."""
