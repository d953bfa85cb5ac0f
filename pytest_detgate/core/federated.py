"""Says where a detection can be false in a set that labels only some classes in each image."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from pytest_detgate.core.boxes import Boxes, Ints, Mask


class FederatedLabels(Struct, frozen=True):
    """The classes that each image has labelled in full, as LVIS states them."""

    lists_the_full: Mask
    """A flagged image lists the classes that it labels in full. Any other lists the rest."""
    image: Ints
    class_id: Ints
    """The lists are pairs of an image and a class, and no pair is given twice."""

    def in_full(self, boxes: Boxes) -> Mask:
        """Flags each box whose class is labelled in full in its image."""
        is_listed = np.isin(_cells(boxes.image, boxes.class_id), _cells(self.image, self.class_id))
        flags: Mask = is_listed == self.lists_the_full[boxes.image]
        return flags

    def on_the_set(self, position: Ints, images: int, class_of: Sequence[int]) -> FederatedLabels:
        """Renumbers the images and the labels. A negative new number leaves one out.

        A class of several labels is labelled in full only where all of them are.
        """
        position, classes = position[: len(self.lists_the_full)], np.array(class_of, np.int64)
        lists_the_full = np.zeros(images, bool)
        lists_the_full[position[position >= 0]] = self.lists_the_full[position >= 0]
        image, class_id = position[self.image], classes[self.class_id]
        cells = _cells(image, class_id)[(image >= 0) & (class_id >= 0)]
        cells, listed = np.unique(cells, return_counts=True)
        image, class_id = np.divmod(cells, 2**32)
        kept = ~lists_the_full[image] | (listed == np.bincount(classes[classes >= 0])[class_id])
        return FederatedLabels(lists_the_full, image[kept], class_id[kept])


def _cells(image: Ints, class_id: Ints) -> Ints:
    return image.astype(np.int64) * 2**32 + class_id
