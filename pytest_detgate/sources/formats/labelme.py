"""LabelMe's JSON: one file per image."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import msgspec

from pytest_detgate.errors import Place
from pytest_detgate.sources.files.text import FileError
from pytest_detgate.sources.formats.job import Job
from pytest_detgate.sources.formats.json import json_errors, line_finder
from pytest_detgate.sources.formats.shapes import Drawings, Edges, Shape, around, enclosing
from pytest_detgate.sources.reading import Reading

_REMEDY = "A LabelMe file has `shapes`, each with a `label` and `points`. Check the `format`."


class _Shape(msgspec.Struct, gc=False):
    label: str
    points: list[tuple[float, float]]
    shape_type: str | None = None
    score: float | None = None
    difficult: bool | None = None
    group_id: int | str | None = None
    flags: dict[str, Any] | None = None
    attributes: dict[str, Any] | None = None


class _File(msgspec.Struct, gc=False, rename="camel"):
    shapes: list[_Shape]
    image_width: float | None = None
    image_height: float | None = None


def read_labelme(job: Job) -> Reading:
    find_line = line_finder("shapes", job.source.encoding)
    drawings = Drawings(job, find_line)
    drawings.images = [(*file, 0, 0) for file in zip(job.files.ids, job.files.paths, strict=True)]
    decode = msgspec.json.Decoder(_File, strict=False).decode
    for batch in job.batches():
        job.progress.update(len(batch))
        for file, data in batch.items():
            path = job.files.paths[file]
            with job.problems.noted(), json_errors(path, partial(bytes, data), _REMEDY):
                document = decode(data)
                size = (document.image_width or 0, document.image_height or 0)
                drawings.images[file] = (job.files.ids[file], path, *size)
                for nth, shape in enumerate(document.shapes):
                    try:
                        drawings.add(_read_shape(drawings, shape, file, nth))
                    except ValueError:
                        what = "this shape lacks its label, a point, or finite numbers"
                        raise FileError(Place(path, find_line(path, nth)), what, _REMEDY) from None
    return drawings.reading()


def _read_shape(drawings: Drawings, shape: _Shape, file: int, nth: int) -> Shape:
    job, flags = drawings.job, shape.flags or {}
    if not shape.label or not math.isfinite(shape.score or 0):
        raise ValueError
    attributes = {}
    if job.wants_attributes:
        own = {"shape_type": shape.shape_type, "group_id": shape.group_id}
        attributes = {**own, **flags, **(shape.attributes or {})}
    score = math.nan if job.is_truth or shape.score is None else shape.score
    ignored = bool(shape.difficult or flags.get("difficult") is True)
    label = drawings.labels[shape.label]
    return Shape(_edges(shape), file, label, file, nth, score, ignored, attributes)


def _edges(shape: _Shape) -> Edges:
    edges = enclosing(shape.points)
    if len(shape.points) == 1 and shape.shape_type in ("rectangle", "polygon"):
        raise ValueError
    if shape.shape_type == "circle":
        centre, rim = shape.points
        return around(*centre, math.dist(centre, rim), math.dist(centre, rim))
    return edges
