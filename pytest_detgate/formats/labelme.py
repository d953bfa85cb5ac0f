"""Reads LabelMe's JSON, which has one file per image. Each shape becomes its enclosing box."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from pytest_detgate.core.errors import FileError, Place
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.parsing.collector import (
    BoxBatch,
    Edges,
    Shape,
    Sizes,
    around,
    as_batch,
    collect_image_files,
    enclosing,
)
from pytest_detgate.formats.parsing.context import FileBatch, ReadContext
from pytest_detgate.formats.parsing.json import json_errors, line_finder

if TYPE_CHECKING:
    from pytest_detgate.formats.recognition import FileSample

_REMEDY = "A LabelMe file has `shapes`, each with a `label` and `points`. Check the `format`."


class _Shape(msgspec.Struct, gc=False):
    """One entry of a file's ``shapes``."""

    label: str
    points: list[tuple[float, float]]
    shape_type: str | None = None
    score: float | None = None
    difficult: bool | None = None
    group_id: int | str | None = None
    flags: dict[str, Any] | None = None
    attributes: dict[str, Any] | None = None


class _File(msgspec.Struct, gc=False, rename="camel"):
    """The keys of a LabelMe file that matter here."""

    shapes: list[_Shape]
    image_width: float | None = None
    image_height: float | None = None


_decode = msgspec.json.Decoder(_File, strict=False).decode


def read(context: ReadContext) -> ParsedSource:
    find_line = line_finder("shapes", context.options.encoding)

    def read_batch(contents: FileBatch) -> tuple[BoxBatch, Sizes]:
        shapes, sizes = [], {}
        for file, data in contents.items():
            path = context.files.paths[file]
            with context.problems.noted(), json_errors(path, partial(bytes, data), _REMEDY):
                document = _decode(data)
                sizes[file] = (document.image_width or 0, document.image_height or 0)
                for nth, shape in enumerate(document.shapes):
                    try:
                        shapes.append(_read_shape(context, shape, file, nth))
                    except ValueError:
                        what = "this shape lacks its label, a point, or finite numbers"
                        raise FileError(Place(path, find_line(path, nth)), what, _REMEDY) from None
        context.progress.update(len(contents))
        return as_batch(shapes), (list(sizes), np.reshape(list(sizes.values()), (-1, 2)))

    return collect_image_files(context, map(read_batch, context.file_batches()), find_line)


def recognise(sample: FileSample) -> bool:
    """Says whether the file is a JSON object with LabelMe's keys."""
    return sample.starts_with(r'\s*\{.*"(shapes|imagePath)"\s*:')


def _read_shape(context: ReadContext, shape: _Shape, file: int, nth: int) -> Shape:
    flags = shape.flags or {}
    if not shape.label or not math.isfinite(shape.score or 0):
        raise ValueError
    attributes = {}
    if context.options.wants_attributes:
        own = {"shape_type": shape.shape_type, "group_id": shape.group_id}
        attributes = {**own, **flags, **(shape.attributes or {})}
    score = math.nan if context.is_truth or shape.score is None else shape.score
    ignored = bool(shape.difficult or flags.get("difficult") is True)
    return Shape(_edges(shape), file, shape.label, file, nth, score, ignored, attributes)


def _edges(shape: _Shape) -> Edges:
    edges = enclosing(shape.points)
    if len(shape.points) == 1 and shape.shape_type in ("rectangle", "polygon"):
        raise ValueError
    if shape.shape_type == "circle":
        centre, rim = shape.points
        return around(*centre, math.dist(centre, rim), math.dist(centre, rim))
    return edges
