"""From the truth's reading to the validation set."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TextIO

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from pytest_detgate.boxes import Boxes, Floats
from pytest_detgate.errors import DataError, Place
from pytest_detgate.sources.dataset import ValidationSet
from pytest_detgate.sources.files.problems import Problems, blamed_on, quoted
from pytest_detgate.sources.images.pictures import find_pictures
from pytest_detgate.sources.join.classes import DROPPED, Classes, choose_classes
from pytest_detgate.sources.join.count_if import with_count_if
from pytest_detgate.sources.join.fields import Fields
from pytest_detgate.sources.join.images import ImageSet, choose_images, find_pictures_in
from pytest_detgate.sources.join.naming import Naming, name_truths
from pytest_detgate.sources.join.odd_truths import (
    check_no_file_repeats_another,
    check_no_image_is_a_copy,
    check_no_image_is_called_classes,
    notes_on_truths,
)
from pytest_detgate.sources.join.pixels import SIZE_REMEDY, complete_sizes, in_pixels
from pytest_detgate.sources.reading import Reading
from pytest_detgate.spec import Spec
from pytest_detgate.spec.sources import Source


class Truth(Struct, frozen=True):
    """The validation set, and what it takes to join detections to it."""

    validation_set: ValidationSet
    reading: Reading
    images: ImageSet
    naming: Naming
    classes: Classes


def stated_size(spec: Spec) -> tuple[int, int] | None:
    return next((source.image_size for source in spec.sources if source.image_size), None)


def join_truths(spec: Spec, whole: Reading, problems: Problems, terminal: TextIO | None) -> Truth:
    source = spec.truth
    if not whole.images and not (source.absent == "background" and whole.places.files):
        empty = f"{Place(source.path[0])}: holds no images of the truth. Check the path."
        raise DataError(f"{source.at('path')}: {empty}")
    own_pictures = _pictures_of(source) or whole.pictures
    images = choose_images(source, whole, own_pictures, problems)
    check_no_image_is_called_classes(spec, images, problems)
    check_no_file_repeats_another(whole, problems)
    if not (source.image_list or own_pictures or whole.coco_ids):
        check_no_image_is_a_copy(whole, images, problems)
    pictures = _pictures(spec, images, own_pictures, problems)
    naming = name_truths(source, whole, problems)
    classes = choose_classes(spec, whole, naming)

    reading = _with_neighbours(whole, naming, classes)
    reading = reading.keep(images.position[reading.boxes.image] >= 0)
    class_id = classes.of(reading, naming, problems)
    reading = reading.keep(class_id != DROPPED)
    boxes = reading.boxes.with_columns(
        image=images.position[reading.boxes.image],
        class_id=class_id[class_id != DROPPED],
        score=None,
        # pycocotools overwrites `ignore` with `iscrowd`.
        ignored=reading.boxes.ignored & ((source.format, spec.match.protocol) != ("coco", "coco")),
    )

    sizes = _stated_sizes(whole, images)
    if any(source.is_normalized for source in spec.sources):
        sizes = complete_sizes(sizes, pictures, stated_size(spec), problems, terminal)
    has_pixels = not whole.normalized or not np.isnan(sizes).all()
    if whole.normalized and has_pixels:
        check_sizes(boxes, sizes, whole, images, problems)
        boxes = in_pixels(boxes, sizes)

    validation_set = ValidationSet(
        images=images.ids,
        classes=classes.names,
        truths=boxes,
        places=reading.places,
        in_pixels=has_pixels,
        image_sizes=sizes,
        pictures=pictures,
        fields=Fields(whole.entries, images.position, len(images.ids)),
        names=naming.names,
        left_out=[
            images.known.ids[image] for image in np.flatnonzero(images.position < 0).tolist()
        ],
        notes=(*whole.notes, *images.notes),
    )
    if not problems:
        validation_set = with_count_if(spec, validation_set, reading)
        notes = (*validation_set.notes, *notes_on_truths(spec, validation_set))
        validation_set = replace(validation_set, notes=notes)
    return Truth(validation_set, whole, images, naming, classes)


def check_sizes(
    boxes: Boxes, sizes: Floats, truth: Reading, images: ImageSet, problems: Problems
) -> None:
    def tell(image: int) -> tuple[Place, str]:
        known = int(np.argmax(images.position == image))
        path = truth.image_files[known] if known < len(truth.image_files) else truth.places.files[0]
        what = f"normalised boxes need the size of the image {quoted(images.ids[image])}"
        return Place(path), f"{what}, and nothing states it"

    if (is_unknown := np.isnan(sizes[:, 0])).any():
        problems.add_each(np.unique(boxes.image[is_unknown[boxes.image]]), tell, SIZE_REMEDY)


def _pictures_of(source: Source) -> Mapping[str, str] | None:
    if not source.images:
        return None
    with blamed_on(source, "images"):
        pictures = find_pictures(source.images)
    if source.format != "mot":
        return pictures
    from pytest_detgate.sources.formats.mot import frame_id

    return {frame_id(image): path for image, path in pictures.items()}


def _pictures(
    spec: Spec, images: ImageSet, own: Mapping[str, str] | None, problems: Problems
) -> list[Path | None]:
    pictures = own or next(filter(None, map(_pictures_of, spec.sources[1:])), None)
    per_image: list[Path | None] = [None] * len(images.ids)
    if pictures:
        found = find_pictures_in(images.known, pictures, Problems() if own else problems)
        positions = np.append(images.position, -1)[found].tolist()
        for position, path in zip(positions, pictures.values(), strict=True):
            if position >= 0:
                per_image[position] = Path(path)
    return per_image


def _stated_sizes(reading: Reading, images: ImageSet) -> Floats:
    sizes = np.full((len(images.ids), 2), np.nan)
    if reading.image_sizes is not None:
        position = images.position[: len(reading.images)]
        sizes[position[position >= 0]] = reading.image_sizes[position >= 0]
    return sizes


def _with_neighbours(reading: Reading, naming: Naming, classes: Classes) -> Reading:
    """In KITTI a van is also an ignored car, unless the spec merges the two."""
    for label, other in reading.forgives.items():
        forgiven = classes.find(other)
        if label not in naming.labels or forgiven in (None, DROPPED, classes.find(label)):
            continue
        if other not in naming.labels:
            naming.labels.append(other)
        boxes = reading.boxes
        rows = np.append(
            np.arange(len(boxes)), np.flatnonzero(boxes.class_id == naming.labels.index(label))
        )
        is_copy = np.arange(len(rows)) >= len(boxes)
        class_id = np.where(is_copy, naming.labels.index(other), boxes.class_id[rows])
        reading = replace(
            reading,
            boxes=boxes[rows].with_columns(
                class_id=class_id, ignored=boxes.ignored[rows] | is_copy
            ),
            places=reading.places[rows],
            attributes={name: values[rows] for name, values in reading.attributes.items()},
        )
    return reading
