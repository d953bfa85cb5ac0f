"""Truths that read well, but are likely to be mistakes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice

import numpy as np

from pytest_detgate.errors import Place, counted
from pytest_detgate.identical import first_copies
from pytest_detgate.sources.dataset import ValidationSet
from pytest_detgate.sources.files.problems import Problems, quoted
from pytest_detgate.sources.join.images import ImageSet
from pytest_detgate.sources.reading import Reading
from pytest_detgate.spec import Spec

_NAMES_TRIED = 100
_COPY = re.compile(r"(?: - Copy(?: \(\d+\))?| copy(?: \d+)?| \(copy\))$", re.MULTILINE)


def check_no_file_repeats_another(reading: Reading, problems: Problems) -> None:
    """Where rows name their images, a copy of a file would count each of its truths twice."""
    places = reading.places
    if len(places.files) > 1 and not reading.image_files:
        first = first_copies(reading.boxes)
        problems.add_each(
            np.flatnonzero(places.file[first] != places.file),
            lambda row: (places.of(row), f"this truth is also at {places.of(first[row])}"),
            "Narrow `path` to one copy of the labels.",
        )


def check_no_image_is_a_copy(reading: Reading, images: ImageSet, problems: Problems) -> None:
    """A file manager's copy of a label file would be one more image, with no predictions."""
    if not reading.image_files or not _COPY.search("\n".join(images.ids)):
        return
    boxes, number = reading.boxes, {name: at for at, name in enumerate(reading.images)}
    for name in islice(filter(_COPY.search, images.ids), _NAMES_TRIED):
        copy, original = number.get(name), number.get(_COPY.sub("", name))
        if copy is not None and original is not None:
            own, theirs = boxes.xyxy[boxes.image == copy], boxes.xyxy[boxes.image == original]
            if np.array_equal(own, theirs):
                what = f"seems to be a copy of {Place(reading.image_files[original])}"
                remedy = "Remove it. If it is another image, give `truth` a `list` or `images`."
                problems.add(Place(reading.image_files[copy]), what, remedy)


def check_no_image_is_called_classes(spec: Spec, images: ImageSet, problems: Problems) -> None:
    """A classes.txt is never read as boxes, so that image's would vanish."""
    formats = {source.format for source in spec.sources if "image" not in (source.columns or ())}
    if formats.isdisjoint(("yolo", "kitti", "visdrone", "table")):
        return
    for image in images.ids:
        if image.rpartition("/")[2].lower() == "classes":
            what = f"the image {quoted(image)} would have its boxes in a classes.txt"
            problems.add(spec.at("truth"), what, "That file is never read as boxes. Rename it.")


def notes_on_truths(spec: Spec, validation_set: ValidationSet) -> Iterator[str]:
    truths = validation_set.truths
    is_flat = truths.counted & (truths.area == 0)
    odd = {"of zero width or height, which no detection can overlap": is_flat}
    if spec.truth.format == "yolo":
        is_copy = first_copies(truths) < np.arange(len(truths))
        odd["written again, which Ultralytics drops and detgate counts"] = is_copy
    for what, is_odd in odd.items():
        if len(rows := np.flatnonzero(is_odd)):
            places = ", ".join(str(validation_set.places.of(row)) for row in rows[:3].tolist())
            end = ", ..." if len(rows) > 3 else "."
            yield f"{counted(len(rows), 'truth')} {what}: {places}{end}"
