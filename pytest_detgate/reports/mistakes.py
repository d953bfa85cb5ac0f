"""Writes the file for ``--detgate-mistakes``: a CSV table, or COCO JSON for a labelling tool."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import PurePath
from typing import Any

import msgspec

from pytest_detgate.core.cells import as_cell
from pytest_detgate.core.errors import DataError
from pytest_detgate.core.waivers import DECIMALS
from pytest_detgate.formats.pictures import picture_size
from pytest_detgate.result import MistakeImage, MistakeTable, RunResult, SpecResult

COLUMNS = (
    "spec", "candidate", "image", "file", "video", "frame", "class", "size", "mistake",
    "x1", "y1", "x2", "y2", "score", "cause", "new",
)  # fmt: skip
_DESCRIPTION = "The misses and false positives that pytest-detgate found"
_FLAGS = {True: "true", False: "false", None: None}

STARTS = (
    f"{','.join(COLUMNS)}\r\n".encode(),
    f'{{"info":{{"description":"{_DESCRIPTION}"'.encode(),
)
"""A file of ours starts with one of these. No other file is ever overwritten."""


def mistake_rows(spec: SpecResult) -> list[dict[str, Any]]:
    """Gives a spec's mistakes, each as a map from the names of the columns."""
    return [dict(zip(COLUMNS, row, strict=True)) for row in _rows(spec, for_spreadsheet=False)]


def render_csv(run: RunResult) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(COLUMNS)
    for spec in run.specs:
        writer.writerows(_rows(spec, for_spreadsheet=True))
    return text.getvalue()


def _rows(spec: SpecResult, for_spreadsheet: bool) -> Iterator[tuple[Any, ...]]:
    if (table := spec.mistake_table) is None:
        return iter(())

    @cache
    def name(text: str | None) -> str | None:
        return as_cell(text) if text and for_spreadsheet else text

    def each(values: Sequence[Any], indexes: Sequence[int]) -> Iterator[Any]:
        return map(values.__getitem__, indexes)

    images, count = table.images, len(table.image)
    return zip(
        [name(spec.file)] * count,
        [name(spec.candidate)] * count,
        each([name(image.id) for image in images], table.image),
        each([name(image.picture or image.stated_name) for image in images], table.image),
        each([name(image.video) for image in images], table.image),
        each([image.frame for image in images], table.image),
        each(list(map(name, table.classes)), table.class_id),
        map(name, table.size),
        table.mistake,
        table.x1,
        table.y1,
        table.x2,
        table.y2,
        table.score,
        table.cause,
        map(_FLAGS.get, table.is_new) if for_spreadsheet else table.is_new,
        strict=True,
    )


def render_coco(run: RunResult) -> str:
    """Gives the mistakes as boxes of their own classes, on the images that have any."""
    images: dict[MistakeImage, int] = {}
    classes: dict[str, int] = {}
    annotations: list[_Annotation] = []
    for spec in run.specs:
        if table := spec.mistake_table:
            image_ids = [images.setdefault(image, len(images) + 1) for image in table.images]
            class_ids = [classes.setdefault(name, len(classes) + 1) for name in table.classes]
            annotations += _annotations(spec, table, image_ids, class_ids, len(annotations) + 1)
    document = {
        "info": {"description": _DESCRIPTION},
        "licenses": [],
        "categories": [{"id": number, "name": name} for name, number in classes.items()],
        "images": [_coco_image(image, number) for image, number in images.items()],
        "annotations": annotations,
    }
    return msgspec.json.encode(document).decode() + "\n"


class _Attributes(msgspec.Struct, omit_defaults=True, gc=False):
    mistake: str
    spec: str
    cause: str | None = None
    score: float | None = None
    new: bool | None = None
    candidate: str | None = None


class _Annotation(msgspec.Struct, gc=False):
    id: int
    image_id: int
    category_id: int
    bbox: tuple[float, float, float, float]
    area: float
    attributes: _Attributes
    iscrowd: int = 0
    segmentation: tuple[()] = ()


def _annotations(
    spec: SpecResult, table: MistakeTable, image_ids: list[int], class_ids: list[int], first: int
) -> Iterator[_Annotation]:
    file = spec.file
    for row, (x1, y1, x2, y2) in enumerate(
        zip(table.x1, table.y1, table.x2, table.y2, strict=True)
    ):
        width, height = round(x2 - x1, DECIMALS), round(y2 - y1, DECIMALS)
        attributes = _Attributes(
            table.mistake[row],
            file,
            table.cause[row],
            table.score[row],
            table.is_new[row],
            spec.candidate,
        )
        image, category = image_ids[table.image[row]], class_ids[table.class_id[row]]
        yield _Annotation(
            first + row, image, category, (x1, y1, width, height), width * height, attributes
        )


def _coco_image(image: MistakeImage, number: int) -> dict[str, object]:
    """Names a picture from the folder at which the ids start, as a labelling tool's task does."""
    name, size = image.stated_name or image.id, (image.width, image.height)
    if image.picture:
        name = "/".join(PurePath(image.picture).parts[-1 - image.id.count("/") :])
        with suppress(DataError):
            size = size if all(size) else picture_size(image.picture)
    sides = {"width": size[0], "height": size[1]} if all(size) else {}
    return {"id": number, "file_name": name, **sides}
