"""Some boxes as a reader found them. They stand on their own, so any process can read them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pytest_detgate.boxes import Floats, Ints
from pytest_detgate.sources.files.text import as_text

MAX_COORDINATE = 1e9

DEFAULTS: dict[str, np.generic] = {
    "image": np.int32(0),
    "label": np.int32(0),
    "file": np.int32(0),
    "line": np.int32(0),
    "score": np.float64("nan"),
    "area": np.float64("nan"),
    "ignored": np.bool_(False),
    "crowd": np.bool_(False),
}
"""The columns, each with its value in the batches that do not give it."""


class Codes(defaultdict[Any, int]):
    """Numbers values as they first come."""

    def __init__(self) -> None:
        super().__init__(count().__next__)

    def of(self, values: Collection[Any]) -> Ints:
        return np.fromiter(map(self.__getitem__, values), np.int32, len(values))


class Coded(NamedTuple):
    """A column of ``values[position]``. A value that no box has is declared all the same."""

    values: Sequence[Any]
    position: Ints

    @classmethod
    def of(cls, cells: Collection[Any]) -> Coded:
        codes = Codes()
        position = codes.of(cells)
        return cls(list(codes), position)


class Batch:
    def __init__(
        self,
        xyxy: Floats,
        attributes: Mapping[str, NDArray[Any]] | None = None,
        **columns: ArrayLike | Coded | None,
    ) -> None:
        self.xyxy = xyxy
        self.attributes = attributes or {}
        self.columns = {
            name: values if isinstance(values, Coded) else np.asarray(values, DEFAULTS[name].dtype)
            for name, values in columns.items()
            if values is not None
        }
        self.is_sound = not len(xyxy) or bool(
            max(-xyxy.min(), xyxy.max()) <= MAX_COORDINATE
            and ((xyxy[:, 2] >= xyxy[:, 0]) & (xyxy[:, 3] >= xyxy[:, 1])).all()
        )

    def __len__(self) -> int:
        return len(self.xyxy)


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
