"""A reader gives boxes in batches, and a `BoxCollector` joins them into one `ParsedSource`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike, NDArray

from pytest_detgate.core.boxes import Boxes, Floats, Ints, Mask
from pytest_detgate.core.dataset import FindLine, Places
from pytest_detgate.formats.odd_boxes import MAX_COORDINATE, OddBoxes, are_ordinary, are_zeros
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.parsing.context import ReadContext
from pytest_detgate.formats.parsing.geometry import merge_parts, rotate

DEFAULTS: dict[str, np.generic] = {
    "image": np.int32(0),
    "label": np.int32(0),
    "file": np.int32(0),
    "line": np.int32(0),
    "track": np.int64(-1),
    "score": np.float64("nan"),
    "area": np.float64("nan"),
    "ignored": np.bool_(False),
    "crowd": np.bool_(False),
    "outside": np.bool_(False),
    "group": np.int32(-1),
    "rotation": np.float64(0),
}
"""A batch may give these columns. Each has this type, and this value as its default."""

Sizes = tuple[list[int], Floats]
"""This holds the indexes of some files, and an array of shape (files, 2) with their image sizes."""

_GROWTH = 4  # This can be large, because room that is never written takes no memory.


class BoxCollector:
    """Joins batches of boxes into whole columns, and checks every box."""

    def __init__(self, context: ReadContext, find_line: FindLine | None = None) -> None:
        self.context = context
        self.rows = 0
        self.codes = {"image": Codes(), "label": Codes()}
        """These number the images and the labels that batches give as ``Categorical``."""
        self._find_line = find_line
        self._columns: dict[str, NDArray[Any]] = {"xyxy": np.empty((0, 4))}
        self._attributes: dict[str, list[tuple[int, NDArray[Any]]]] = {}
        self._is_sound = True

    def add(self, batch: BoxBatch) -> None:
        self.make_room(len(batch))
        for name in batch.columns.keys() - self._columns.keys():
            self.start_column(name, DEFAULTS[name])
        for name, column in self._columns.items():
            values = batch.xyxy if name == "xyxy" else batch.columns.get(name, DEFAULTS[name])
            if isinstance(values, Categorical):
                values = self.codes[name].of(values.values).take(values.position)
            column[self.rows : self.rows + len(batch)] = values
        for name, values in batch.attributes.items():
            self._attributes.setdefault(name, []).append((self.rows, values))
        self._is_sound &= batch.is_sound
        self.rows += len(batch)

    def make_room(self, more: int) -> None:
        """Grows the columns so that ``more`` further boxes fit."""
        if self.rows + more > len(self._columns["xyxy"]):
            room = max(self.rows + more, self.rows * _GROWTH)
            for name, column in self._columns.items():
                self._columns[name] = np.empty((room, *column.shape[1:]), column.dtype)
                self._columns[name][: self.rows] = column[: self.rows]

    def start_column(self, name: str, so_far: ArrayLike) -> None:
        """Adds a column, whose value for the boxes that are already here is ``so_far``."""
        self._columns[name] = np.empty(len(self._columns["xyxy"]), DEFAULTS[name].dtype)
        self._columns[name][: self.rows] = so_far

    def spelt(self, name: str, spell: Callable[[Any], Any]) -> list[Any]:
        """Gives the images or the labels, once all batches are added.

        Each value is passed through ``spell``, and values that come out equal become one.
        """
        spellings = list(map(spell, self.codes[name]))
        if len(set(spellings)) == len(spellings):
            return spellings
        merged = Categorical.of(spellings)
        if name in self._columns:
            self._columns[name] = merged.position.take(self._columns[name][: self.rows])
        return list(merged.values)

    def parsed(self, images: Sequence[str], labels: Sequence[str], **facts: Any) -> ParsedSource:
        """Gives all that was collected. ``facts`` sets further fields of the ``ParsedSource``.

        Boxes with a problem are left out, so that the others can still be checked.
        """
        given = {name: column[: self.rows] for name, column in self._columns.items()}
        column = {name: np.broadcast_to(value, self.rows) for name, value in DEFAULTS.items()}
        column |= given
        xyxy, area = given["xyxy"], given.get("area")
        places = Places(
            self.context.files.paths, column["file"], given.get("line"), self._find_line
        )
        problems, is_truth = self.context.problems, self.context.is_truth
        odd = None if self._is_sound else OddBoxes(xyxy, places, problems, is_truth)
        score = self._scores(given.get("score"), xyxy, places)
        if self.context.options.inclusive:
            xyxy[:, :2] -= 1
        left_out = self._shapes_to_objects(given, score)
        if area is not None and (lacks := np.isnan(area)).any():
            area[lacks] = np.prod(xyxy[lacks, 2:] - xyxy[lacks, :2], axis=1)
        boxes = Boxes.unchecked(
            xyxy=xyxy,
            image=column["image"],
            class_id=column["label"],
            score=score,
            ignored=column["ignored"],
            crowd=column["crowd"],
            stated_area=area,
        )
        attributes = {name: self._attribute(name) for name in list(self._attributes)}
        track = given["track"] if "track" in given and (given["track"] >= 0).any() else None
        # As attributes, the flags stay with their boxes while others are left out.
        parsed = ParsedSource(
            boxes, images, labels, places, track=track, attributes=attributes | left_out, **facts
        )
        parsed = odd.applied_to(parsed) if odd else parsed
        for reason in left_out:
            parsed = parsed.drop(parsed.attributes[reason], reason)
        return replace(parsed, attributes={name: parsed.attributes[name] for name in attributes})

    def _shapes_to_objects(
        self, given: Mapping[str, NDArray[Any]], score: Floats | None
    ) -> dict[str, Mask]:
        """Rotates and merges boxes in place, and flags those to leave out, by their reason."""
        xyxy, left_out = given["xyxy"], {}
        if "rotation" in given:
            rotate(xyxy, given["rotation"])
        if "outside" in given:
            left_out["marked as outside the frame"] = given["outside"]
        if "group" in given:
            keys = given["group"], given["image"], given["label"]
            left_out["merged into another shape"] = merge_parts(xyxy, score, *keys)
        return left_out

    def _scores(self, scores: Floats | None, xyxy: Floats, places: Places) -> Floats | None:
        """Gives None if no box has a score. It is a problem if only some have one."""
        if scores is None or (lacks := np.isnan(scores)).all():
            return None
        if not lacks.any():
            return scores
        is_box = ~are_zeros(xyxy)
        if not (has_score := is_box & ~lacks).any():
            return None
        scored = places.of(int(has_score.argmax()))
        self.context.problems.add_each(
            np.flatnonzero(is_box & lacks),
            lambda row: (places.of(row), f"this box has no score, but {scored} has one"),
            "Either all detections or none must have a score. Check that the files are all from "
            "one export.",
        )
        return np.nan_to_num(scores)

    def _attribute(self, name: str) -> NDArray[Any]:
        """Joins the parts of an attribute, and frees them."""
        parts = self._attributes.pop(name)
        if sum(len(part) for _, part in parts) == self.rows:
            return np.concatenate([part for _, part in parts])
        is_text = parts[0][1].dtype == object
        values = np.full(self.rows, None if is_text else np.nan)
        for start, part in parts:
            values[start : start + len(part)] = part
        return values


def collect_image_files(
    context: ReadContext, found: Iterable[tuple[BoxBatch, Sizes]], find_line: FindLine
) -> ParsedSource:
    """Joins the batches of a format in which each file is one image and states its size."""
    collector, sizes = BoxCollector(context, find_line), np.zeros((len(context.files.paths), 2))
    for batch, (numbers, their_sizes) in found:
        collector.add(batch)
        sizes[numbers] = their_sizes
    labels, files = collector.spelt("label", str.strip), context.files
    return collector.parsed(
        files.ids, labels, box_files=files.paths, image_sizes=stated_sizes(sizes)
    )


def stated_sizes(sizes: ArrayLike) -> Floats:
    """Gives sizes of shape (images, 2), with NaN for 0x0, which means an unknown size."""
    pairs = np.array(sizes, np.float64).reshape(-1, 2)
    pairs[~((pairs > 0) & (pairs <= MAX_COORDINATE)).all(axis=1)] = np.nan
    return pairs


class BoxBatch:
    """Some boxes as columns. ``xyxy`` has the shape (boxes, 4). ``DEFAULTS`` names the rest."""

    def __init__(
        self,
        xyxy: Floats,
        attributes: Mapping[str, NDArray[Any]] | None = None,
        **columns: ArrayLike | Categorical | None,
    ) -> None:
        self.xyxy = xyxy
        self.attributes = attributes or {}
        self.columns = {
            name: values
            if isinstance(values, Categorical)
            else np.asarray(values, DEFAULTS[name].dtype)
            for name, values in columns.items()
            if values is not None
        }
        self.is_sound = are_ordinary(xyxy)

    def __len__(self) -> int:
        return len(self.xyxy)


class Codes(defaultdict[Any, int]):
    """Gives each new value the next number, starting at 0."""

    def __init__(self) -> None:
        super().__init__(count().__next__)

    def of(self, values: Collection[Any]) -> Ints:
        return np.fromiter(map(self.__getitem__, values), np.int32, len(values))


class Categorical(NamedTuple):
    """A column in which row ``i`` has the value ``values[position[i]]``.

    A value that no row has still counts as declared. That is how a table states an image without
    boxes.
    """

    values: Sequence[Any]
    position: Ints

    @classmethod
    def of(cls, cells: Collection[Any]) -> Categorical:
        codes = Codes()
        position = codes.of(cells)
        return cls(list(codes), position)
