"""Turns what drawing tools write, which is one shape at a time with attributes, into columns."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pytest_detgate.formats.parsing.collector import BoxBatch, Categorical
from pytest_detgate.formats.parsing.geometry import Edges
from pytest_detgate.formats.parsing.values import as_text, parse_numbers

SHAPES_IN_BATCH = 2_000


class Shape(NamedTuple):
    """One box from a drawing tool's file, where boxes have to be read one at a time."""

    edges: Edges
    image: int
    label: str
    file: int
    line: int
    score: float
    ignored: bool
    attributes: Mapping[str, Any]
    track: int = -1
    group: int = -1
    rotation: float = 0


def as_batch(shapes: Sequence[Shape]) -> BoxBatch:
    columns: dict[str, Any] = dict.fromkeys(Shape._fields, ())
    columns.update(zip(Shape._fields, zip(*shapes, strict=True), strict=False))
    xyxy = np.array(columns.pop("edges"), np.float64).reshape(-1, 4)
    label = Categorical.of(columns.pop("label"))
    return BoxBatch(xyxy, attribute_columns(columns.pop("attributes")), label=label, **columns)


def attribute_columns(per_box: Sequence[Mapping[str, Any]]) -> dict[str, NDArray[Any]]:
    """Turns the attributes of each box into one column of text per attribute."""
    columns: dict[str, NDArray[Any]] = {}
    for row, attributes in enumerate(per_box):
        for name, value in attributes.items():
            if (text := as_text(value)) is not None:
                if name not in columns:
                    columns[name] = np.full(len(per_box), None)
                columns[name][row] = text
    return columns


def degrees(rotation: object) -> float:
    """Gives the angle in a ``rotation`` attribute, which is NaN if that is no number."""
    return float(parse_numbers([as_text(rotation) or ""])[0])


def is_set(flag: str) -> bool:
    """Says whether an attribute's text means yes."""
    return flag.lower() in ("true", "1")


def apply_cvat_attributes(batch: BoxBatch, attribute: Callable[[str], Sequence[str]]) -> None:
    """Adds what CVAT says in attributes where a format has no place of its own for it.

    ``attribute`` gives the text that each box has under a name, or "". One text serves all boxes.
    """

    def flags(name: str, test: Callable[[str], bool] = is_set) -> NDArray[np.bool_]:
        return np.broadcast_to(np.fromiter(map(test, attribute(name)), bool), len(batch))

    def numbers(name: str) -> NDArray[np.float64]:
        texts, position = Categorical.of(attribute(name))
        return np.broadcast_to(parse_numbers(texts)[position], len(batch))

    batch.columns["rotation"] = numbers("rotation")
    batch.columns["ignored"] = flags("difficult") | batch.columns.get("ignored", False)
    # Only a track's boxes have `keyframe`. On others, these two attributes are a user's own.
    if (is_tracked := flags("keyframe", bool)).any():
        track = numbers("track_id")
        is_id, others = is_tracked & (abs(track) < 2**31), batch.columns.get("track", -1)
        batch.columns["track"] = np.where(is_id, track, others).astype(int)
        batch.columns["outside"] = is_tracked & flags("outside")
