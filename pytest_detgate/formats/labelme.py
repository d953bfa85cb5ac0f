"""Reads LabelMe's JSON, which has one file per image. Each object becomes its enclosing box."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from pytest_detgate.core.errors import FileError, Place
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.parsing.collector import BoxBatch, Codes, Sizes, collect_image_files
from pytest_detgate.formats.parsing.context import FileBatch, ReadContext
from pytest_detgate.formats.parsing.geometry import Edges, around, enclosing
from pytest_detgate.formats.parsing.json import json_errors, line_finder
from pytest_detgate.formats.parsing.shapes import Shape, as_batch, degrees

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
    find_line, groups = line_finder("shapes", context.options.encoding), Codes()

    def read_batch(contents: FileBatch) -> tuple[BoxBatch, Sizes]:
        shapes, sizes = [], {}
        for file, data in contents.items():
            path = context.files.paths[file]
            with context.problems.noted(), json_errors(path, partial(bytes, data), _REMEDY):
                document = _decode(data)
                sizes[file] = (document.image_width or 0, document.image_height or 0)
                for nth, shape in enumerate(document.shapes):
                    try:
                        shapes.append(_read_shape(context, shape, file, nth, groups))
                    except ValueError:
                        what = "this shape needs a label, enough points, and finite numbers"
                        raise FileError(Place(path, find_line(path, nth)), what, _REMEDY) from None
        context.progress.update(len(contents))
        return as_batch(shapes), (list(sizes), np.reshape(list(sizes.values()), (-1, 2)))

    return collect_image_files(context, map(read_batch, context.file_batches()), find_line)


def recognise(sample: FileSample) -> bool:
    """Says whether the file is a JSON object with LabelMe's keys."""
    return sample.starts_with(r'\s*\{.*"(shapes|imagePath)"\s*:')


def _read_shape(context: ReadContext, shape: _Shape, file: int, nth: int, groups: Codes) -> Shape:
    flags = shape.flags or {}
    if not shape.label or not math.isfinite(shape.score or 0):
        raise ValueError
    attributes = {}
    if context.options.wants_attributes:
        own = {"shape_type": shape.shape_type, "group_id": shape.group_id}
        attributes = {**own, **flags, **(shape.attributes or {})}
    score = math.nan if context.is_truth or shape.score is None else shape.score
    ignored = bool(shape.difficult or flags.get("difficult") is True)
    group = -1 if shape.group_id in (None, "", -1) else groups[str(shape.group_id)]
    rotation = 0.0
    if shape.attributes and shape.shape_type == "rectangle" and len(shape.points) == 2:
        rotation = degrees(shape.attributes.get("rotation"))
    edges = _edges(shape, context.options.inclusive)
    return Shape(
        edges, file, shape.label, file, nth, score, ignored, attributes, -1, group, rotation
    )


def _edges(shape: _Shape, is_inclusive: bool) -> Edges:
    edges = enclosing(shape.points)
    if len(shape.points) == 1 and shape.shape_type in ("rectangle", "polygon"):
        raise ValueError
    if shape.shape_type == "circle":
        centre, rim = shape.points
        return around(*centre, math.dist(centre, rim), math.dist(centre, rim))
    if shape.shape_type == "mask" and not is_inclusive:  # Its points are its first and last pixel.
        x1, y1, x2, y2 = map(math.floor, edges)
        return x1, y1, x2 + 1, y2 + 1
    return edges
