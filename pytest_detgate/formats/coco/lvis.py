"""Reads which categories each image labels in full, from the lists that LVIS gives an image."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pytest_detgate.core.boxes import Boxes
from pytest_detgate.core.errors import FileError, Place
from pytest_detgate.core.federated import FederatedLabels
from pytest_detgate.core.wording import quoted
from pytest_detgate.formats.coco.entries import id_text

_ABSENT, _PARTLY = "neg_category_ids", "not_exhaustive_category_ids"


def is_federated(image: Mapping[str, Any]) -> bool:
    return _ABSENT in image or _PARTLY in image


def federated_labels(
    images: Sequence[Mapping[str, Any]],
    files: Sequence[str],
    label_of: Mapping[str, Mapping[str, int]],
    truths: Boxes,
) -> FederatedLabels | None:
    """Gives None if no image has the lists. ``label_of`` maps each file's category ids to labels.

    A category is labelled in full if it is listed as absent, or has a truth and is not listed as
    partly labelled. If an image has no list of absent categories, all that are not partly labelled
    are in full.
    """
    if not any(map(is_federated, images)):
        return None

    def listed(key: str) -> set[tuple[int, int]]:
        pairs: set[tuple[int, int]] = set()
        for at, (image, file) in enumerate(zip(images, files, strict=True)):
            if not isinstance(ids := image.get(key) or [], list):
                what = f"{key!r} of the image {quoted(id_text(image.get('id')))} is not a list"
                raise FileError(Place(file), what, "Write it as a list of category ids.")
            # A file that was cut down to some categories still lists the others.
            labels = map(label_of[file].get, map(id_text, ids))
            pairs.update((at, label) for label in labels if label is not None)
        return pairs

    lists_the_full = np.array([image.get(_ABSENT) is not None for image in images])
    present = set(zip(truths.image.tolist(), truths.class_id.tolist(), strict=True))
    partly = listed(_PARTLY)
    pairs = [pair for pair in (present | listed(_ABSENT)) - partly if lists_the_full[pair[0]]]
    pairs += [pair for pair in partly if not lists_the_full[pair[0]]]
    return FederatedLabels(lists_the_full, *np.array(pairs, np.int64).reshape(-1, 2).T)
