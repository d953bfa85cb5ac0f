"""Handles a truth whose files say that some images, or some classes in them, were not labelled."""

from __future__ import annotations

import numpy as np

from pytest_detgate.core.errors import Problems
from pytest_detgate.core.federated import FederatedLabels
from pytest_detgate.dataset.images import ImageSet
from pytest_detgate.dataset.labels import DROPPED, Classes, LabelMap
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.spec.sources import TruthSource


def check_all_labelled(
    source: TruthSource, parsed: ParsedSource, images: ImageSet, problems: Problems
) -> None:
    """Refuses an image of the set that nobody labelled, unless the spec calls it background."""
    for unlabelled in () if source.absent == "background" else parsed.unlabelled:
        position = images.positions_of(images.known.find_all(unlabelled.images))
        problems.add_each(np.flatnonzero(position >= 0), unlabelled.tell, unlabelled.remedy)


def federated_labels(
    parsed: ParsedSource, images: ImageSet, label_map: LabelMap, classes: Classes
) -> FederatedLabels | None:
    """Gives the classes that are fully labelled in each image. None means all classes in all."""
    if parsed.federated is None:
        return None
    class_of = [classes.class_of.get(label or "", DROPPED) for label in label_map.labels]
    return parsed.federated.on_the_set(images.position, len(images.ids), class_of)
