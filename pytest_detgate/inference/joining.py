"""Joins a model's results for many images or frames into one table."""

from __future__ import annotations

from array import array
from collections.abc import Sequence

import numpy as np

from pytest_detgate.core.boxes import Boxes, Ints
from pytest_detgate.core.dataset import Places
from pytest_detgate.core.errors import DataError, Problems
from pytest_detgate.formats.odd_boxes import OddBoxes
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.inference.detector import ImageDetections, ModelInfo

_ORDER_OF_A_ROW = (
    "A model's boxes are read as x1 y1 x2 y2. At most a tenth of them may have their corners "
    "reversed. Check what the fixture returns, or the ONNX model's `layout`."
)


class JoinedDetections:
    """Collects results one after another, and keeps no object for any of them."""

    def __init__(self) -> None:
        self._rows = bytearray()
        self._owners = array("i")
        self._form = ImageDetections(b"")
        self._first_place = ""
        self._names: dict[int, str] = {}
        self._ids: dict[str, int] = {}

    @property
    def owners(self) -> Ints:
        """Gives each row the number with which its result was added."""
        return np.array(self._owners, np.int32)

    def add(self, number: int, found: ImageDetections, place: str) -> None:
        """Adds one result. It raises DataError if its form or its names differ from the others'."""
        if not found.rows:
            return
        if not self._rows:
            self._form, self._first_place = found, place
        self._check_form(found, place)
        self._rows += found.rows if found.numbered else self._renumbered(found)
        self._owners.extend([number] * len(found.table))
        for class_id, name in found.names.items() if found.numbered else ():
            if self._names.setdefault(class_id, name) != name:
                raise DataError(
                    f"{place}: the model calls class {class_id} {name!r} here, and "
                    f"{self._names[class_id]!r} elsewhere. If its ids vary, return the names alone."
                )

    def as_one(self) -> ImageDetections:
        names = self._names if self._form.numbered else dict(enumerate(self._ids))
        return ImageDetections(bytes(self._rows), self._form.scored, names, self._form.numbered)

    def _check_form(self, found: ImageDetections, place: str) -> None:
        for what, has, had in (
            ("scores", found.scored, self._form.scored),
            ("class ids", found.numbered, self._form.numbered),
        ):
            if has != had:
                without, with_ = (place, self._first_place)[:: 1 if had else -1]
                raise DataError(
                    f"{without}: the model gave no {what} here, but did for {with_}. "
                    "It must return the same form of result for every image."
                )

    def _renumbered(self, found: ImageDetections) -> bytes:
        """Gives the rows with shared class ids. A result with only names numbers them from 0."""
        ids = [self._ids.setdefault(name, len(self._ids)) for name in found.names.values()]
        table = found.table.copy()
        table[:, 5] = np.take(ids, table[:, 5].astype(int))
        return table.tobytes()


def as_parsed(
    found: ImageDetections, image: Ints, ids: Sequence[str], places: Places, info: ModelInfo
) -> ParsedSource:
    """Gives all of a model's detections as a table like that of a file that was read.

    ``image`` has each row's index in ``ids``.
    """
    rows = found.table
    classes = rows[:, 5].astype(np.int64)
    if found.numbered:
        numbers, class_id = np.unique(classes, return_inverse=True)
        labels = [str(number) for number in numbers]
    else:
        words, rank = np.unique(list(found.names.values()), return_inverse=True)
        labels, class_id = words.tolist(), rank[classes]
    has_both = found.numbered and found.names
    label_names = [found.names.get(int(label), "") for label in labels] if has_both else []
    xyxy = rows[:, :4].astype(np.float64)
    unflagged, problems = np.zeros(len(rows), bool), Problems()
    odd = OddBoxes(xyxy, places, problems, is_truth=False)
    if problems:
        raise DataError(f"{problems.error()}\n{_ORDER_OF_A_ROW}")
    boxes = Boxes.unchecked(
        xyxy=xyxy,
        image=image,
        class_id=class_id,
        score=rows[:, 4].copy() if found.scored else None,
        ignored=unflagged,
        crowd=unflagged,
        stated_area=None,
    )
    parsed = ParsedSource(
        boxes,
        ids,
        labels,
        places,
        numbered=found.numbered,
        names=info.names,
        label_names=label_names,
        complete=True,
        notes=info.notes,
    )
    return odd.applied_to(parsed)
