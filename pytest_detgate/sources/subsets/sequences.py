"""``sequence``: which video each image is a frame of."""

from __future__ import annotations

import re

import numpy as np

from pytest_detgate.boxes import Ints
from pytest_detgate.errors import DataError, counted, listing
from pytest_detgate.sources.dataset import ValidationSet
from pytest_detgate.spec import Spec


def image_sequences(spec: Spec, validation_set: ValidationSet) -> Ints | None:
    """Each image's sequence, numbered from 0 in the order of their names."""
    if spec.sequence is None:
        return None
    images = validation_set.images
    if spec.sequence == "folder":
        names = [image.rpartition("/")[0] for image in images]
        if not any(names):
            raise DataError(
                f"{spec.at('sequence')}: `sequence: folder` needs a folder for each video, and no "
                f"image id has one: {listing(images, 3)}. Give a regex, such as '(.*)_\\d+'."
            )
    else:
        matches = map(re.compile(spec.sequence).search, images)
        names = [(found and found[1]) or "" for found in matches]
        if strays := [image for image, name in zip(images, names, strict=True) if not name]:
            raise DataError(
                f"{spec.at('sequence')}: `sequence` finds no video name in the id of "
                f"{counted(len(strays), 'image')}: {listing(strays, 3)}. Its first group must "
                "match in every id, and ids have no extension."
            )
    numbers = {name: number for number, name in enumerate(sorted(set(names)))}
    return np.array([numbers[name] for name in names], dtype=np.int64)
