"""From the truth's reading to the validation set."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TextIO

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from pytest_detgate.boxes import Boxes, Floats, Ints
from pytest_detgate.errors import DataError, Place, counted
from pytest_detgate.sources.dataset import ValidationSet
from pytest_detgate.sources.files.problems import Problems, blamed_on, quoted
from pytest_detgate.sources.images.pictures import find_pictures
from pytest_detgate.sources.join.classes import DROPPED, Classes, choose_classes
from pytest_detgate.sources.join.count_if import fits_attributes, fits_bounds
from pytest_detgate.sources.join.fields import Fields
from pytest_detgate.sources.join.images import ImageSet, choose_images, find_pictures_in
from pytest_detgate.sources.join.naming import Naming, name_truths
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


def sources_of(spec: Spec) -> list[Source]:
    return [source for source in (spec.truth, spec.predictions, spec.baseline) if source]


def stated_size(spec: Spec) -> tuple[int, int] | None:
    return next((source.image_size for source in sources_of(spec) if source.image_size), None)


def join_truths(spec: Spec, whole: Reading, problems: Problems, terminal: TextIO | None) -> Truth:
    source = spec.truth
    if not whole.images and not (source.absent == "background" and whole.places.files):
        empty = f"{Place(source.path[0])}: holds no images of the truth. Check the path."
        raise DataError(f"{source.at('path')}: {empty}")
    own_pictures = _pictures_of(source) or whole.pictures
    images = choose_images(source, whole, own_pictures, problems)
    _check_no_image_is_called_classes(spec, images, problems)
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
    if any(source.is_normalized for source in sources_of(spec)):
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
        validation_set = _with_notes(spec, _with_count_if(spec, validation_set, reading))
    return Truth(validation_set, whole, images, naming, classes)


def _check_no_image_is_called_classes(spec: Spec, images: ImageSet, problems: Problems) -> None:
    """A classes.txt is never read as boxes, so that image's would vanish."""
    formats = {
        source.format for source in sources_of(spec) if "image" not in (source.columns or ())
    }
    if formats.isdisjoint(("yolo", "kitti", "visdrone", "table")):
        return
    for image in images.ids:
        if image.rpartition("/")[2].lower() == "classes":
            what = f"the image {quoted(image)} would have its boxes in a classes.txt"
            problems.add(spec.at("truth"), what, "That file is never read as boxes. Rename it.")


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
    pictures = own or next(filter(None, map(_pictures_of, sources_of(spec)[1:])), None)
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


def _with_count_if(spec: Spec, validation_set: ValidationSet, reading: Reading) -> ValidationSet:
    rule, truths = spec.truth.count_if, validation_set.truths
    if rule is None or not len(truths):
        return validation_set
    fits, notes = fits_attributes(rule, reading.attributes, truths.counted)
    fits &= fits_bounds(rule, truths, validation_set.in_pixels)
    before, after = int(truths.counted.sum()), int((truths.counted & fits).sum())
    if before and not after:
        raise DataError(f"{rule.at()}: `count_if` ignores every truth. Check its bounds.")
    if after < before:
        notes.insert(0, f"`count_if` ignores {before - after:,} of {counted(before, 'truth')}.")
    truths = truths.with_columns(ignored=truths.ignored | ~(fits | truths.crowd))
    return replace(validation_set, truths=truths, notes=(*validation_set.notes, *notes))


def _with_notes(spec: Spec, validation_set: ValidationSet) -> ValidationSet:
    truths, notes = validation_set.truths, list(validation_set.notes)
    is_flat = truths.counted & (truths.area == 0)
    odd: dict[str, Ints] = {
        "of zero width or height, which no detection can overlap": np.flatnonzero(is_flat)
    }
    if spec.truth.format == "yolo":
        odd["written again, which Ultralytics drops and detgate counts"] = _repeated(truths)
    for what, rows in odd.items():
        if len(rows):
            places = ", ".join(str(validation_set.places.of(row)) for row in rows[:3].tolist())
            end = ", ..." if len(rows) > 3 else "."
            notes.append(f"{counted(len(rows), 'truth')} {what}: {places}{end}")
    return replace(validation_set, notes=tuple(notes))


def _repeated(truths: Boxes) -> Ints:
    """The rows that equal an earlier one. One number per row rules out nearly all the others."""
    digest = truths.image + sum(truths.xyxy[:, at] * (at + 2) ** -0.5 for at in range(4))
    ordered = np.sort(digest)
    rows = np.flatnonzero(np.isin(digest, ordered[1:][ordered[1:] == ordered[:-1]]))
    table = np.column_stack((truths.image[rows], truths.class_id[rows], truths.xyxy[rows]))
    return np.delete(rows, np.unique(table, axis=0, return_index=True)[1])
