"""Gathers a reader's batches of boxes into one checked Reading."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pytest_detgate.boxes import Boxes, Floats, Ints, Mask
from pytest_detgate.errors import Place
from pytest_detgate.sources.files.text import as_text
from pytest_detgate.sources.formats.job import Job
from pytest_detgate.sources.reading import Places, Reading

MAX_COORDINATE = 1e9

# The value that a column has for the batches that do not give it.
_DEFAULTS: dict[str, np.generic] = {
    "image": np.int32(0),
    "label": np.int32(0),
    "file": np.int32(0),
    "line": np.int32(0),
    "score": np.float64("nan"),
    "area": np.float64("nan"),
    "ignored": np.bool_(False),
    "crowd": np.bool_(False),
}


class Codes(dict[Any, int]):
    """Numbers values as they first come. Values that ``spell`` alike share a number."""

    def __init__(self, spell: Callable[[Any], Any] = str) -> None:
        self.spell = spell
        self.by_spelling: dict[Any, int] = {}

    def __missing__(self, value: Hashable) -> int:
        code = self[value] = self.by_spelling.setdefault(self.spell(value), len(self.by_spelling))
        return code

    def of(self, values: Collection[Any]) -> Ints:
        return np.fromiter(map(self.__getitem__, values), np.int32, len(values))

    def of_spelt(self, spellings: Iterable[Any]) -> list[int]:
        known = self.by_spelling
        return [known.setdefault(spelling, len(known)) for spelling in spellings]

    @property
    def spellings(self) -> list[Any]:
        return list(self.by_spelling)


class Collector:
    """Columns grow in place, so the boxes are never held twice."""

    def __init__(self, job: Job, find_line: Callable[[str, int], int | None] | None = None) -> None:
        self.job = job
        self.rows = 0
        self._find_line = find_line
        self._columns: dict[str, bytearray | memoryview] = {}
        self._attributes: dict[str, list[tuple[int, NDArray[Any]]]] = {}

    def add(
        self,
        xyxy: Floats,
        attributes: Mapping[str, NDArray[Any]] | None = None,
        **columns: ArrayLike | None,
    ) -> None:
        count = len(xyxy)
        self._append("xyxy", np.ascontiguousarray(xyxy, np.float64))
        for name, default in _DEFAULTS.items():
            values = columns.get(name)
            if values is not None and name not in self._columns:
                self._columns[name] = bytearray(default.tobytes()) * self.rows
            if name in self._columns:
                filled = np.asarray(default if values is None else values, default.dtype)
                self._append(name, filled if filled.ndim else np.full(count, filled))
        for name, values in (attributes or {}).items():
            self._attributes.setdefault(name, []).append((self.rows, values))
        self.rows += count

    def _append(self, name: str, values: NDArray[Any]) -> None:
        """A first batch is kept as it is, since it may be a whole large file."""
        added, so_far = values.ravel().view(np.uint8).data, self._columns.get(name)
        if isinstance(so_far, memoryview):
            so_far = bytearray(so_far)
        if so_far:
            so_far += added
        self._columns[name] = so_far or added

    def number_rows(self) -> None:
        """Fills in ``line`` for the rows so far, each of which was its file's nth entry."""
        self._columns["line"] = bytearray(np.arange(self.rows, dtype=np.int32).data)

    def reading(self, images: Sequence[str], labels: Sequence[str], **facts: Any) -> Reading:
        """Boxes with a problem are left out, so that the rest can still be checked."""
        xyxy = np.frombuffer(self._columns.pop("xyxy", bytearray())).reshape(-1, 4)
        column = {
            name: np.frombuffer(data, _DEFAULTS[name].dtype) for name, data in self._columns.items()
        }
        file = column.get("file", np.broadcast_to(np.int32(0), self.rows))
        places = Places(self.job.files.paths, file, column.get("line"), self._find_line)
        sound = self._sound(xyxy, places)
        xyxy[np.flatnonzero(~sound)] = 0
        if self.job.source.is_inclusive:
            xyxy[:, :2] -= 1
        area = column.get("area")
        if area is not None:
            area = np.where(np.isnan(area), np.prod(xyxy[:, 2:] - xyxy[:, :2], axis=1), area)
        boxes = Boxes(
            xyxy,
            column.get("image", 0),
            column.get("label", 0),
            self._scores(column.get("score"), places),
            column.get("ignored", False),
            column.get("crowd", False),
            area,
        )
        attributes = {name: self._attribute(name) for name in self._attributes}
        return Reading(boxes, images, labels, places, attributes=attributes, **facts).keep(sound)

    def _sound(self, xyxy: Floats, places: Places) -> Mask:
        def tell(row: int) -> tuple[Place, str]:
            x1, y1, x2, y2 = xyxy[row]
            return places.of(row), f"the box runs from {x1:g},{y1:g} to {x2:g},{y2:g}"

        sound: Mask = (xyxy[:, 2] >= xyxy[:, 0]) & (xyxy[:, 3] >= xyxy[:, 1])
        if sound.all() and (not len(xyxy) or max(-xyxy.min(), xyxy.max()) <= MAX_COORDINATE):
            return sound
        # NaN marks a cell that the reader has already noted as a problem.
        is_read = ~np.isnan(xyxy).any(axis=1) if self.job.problems else np.True_
        in_range = (np.abs(xyxy) <= MAX_COORDINATE).all(axis=1)
        self.job.problems.add_each(
            np.flatnonzero(is_read & ~in_range),
            tell,
            f"Coordinates must be finite, and within the limit of {MAX_COORDINATE:,.0f}.",
        )
        self.job.problems.add_each(
            np.flatnonzero(in_range & ~sound),
            tell,
            "Its corners are reversed, so its size is negative. Check the column order: a width "
            "and height, or the score, may stand where a corner is expected.",
        )
        return sound & in_range

    def _scores(self, scores: Floats | None, places: Places) -> Floats | None:
        if scores is None or (lacks := np.isnan(scores)).all():
            return None
        if not lacks.any():
            return scores
        scored = places.of(int(lacks.argmin()))
        self.job.problems.add_each(
            np.flatnonzero(lacks),
            lambda row: (places.of(row), f"this box has no score, and {scored} has one"),
            "Give every detection a score, or none. Files of two exports may be mixed.",
        )
        return np.nan_to_num(scores)

    def _attribute(self, name: str) -> NDArray[Any]:
        parts = self._attributes[name]
        is_text = parts[0][1].dtype == object
        values = np.full(self.rows, None if is_text else np.nan)
        for start, part in parts:
            values[start : start + len(part)] = part
        return values


def attribute_columns(per_box: Sequence[Mapping[str, Any]]) -> dict[str, NDArray[Any]]:
    """From each box's own attributes to columns of text."""
    columns: dict[str, NDArray[Any]] = {}
    for row, attributes in enumerate(per_box):
        for name, value in attributes.items():
            if (text := as_text(value)) is not None:
                if name not in columns:
                    columns[name] = np.full(len(per_box), None)
                columns[name][row] = text
    return columns


def stated_sizes(sizes: ArrayLike) -> Floats:
    """Tools write 0x0 for a size that they do not know."""
    pairs = np.array(sizes, np.float64).reshape(-1, 2)
    pairs[~((pairs > 0) & (pairs <= MAX_COORDINATE)).all(axis=1)] = np.nan
    return pairs
