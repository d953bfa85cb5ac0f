"""Writes the file for ``--detgate-mistakes``: a CSV table, or COCO JSON for a labelling tool."""

from __future__ import annotations

import csv
import io
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, repeat
from os.path import splitext
from pathlib import PurePath
from typing import Any

import msgspec
import numpy as np

from pytest_detgate.core.cells import as_cell
from pytest_detgate.core.errors import DataError
from pytest_detgate.core.waivers import DECIMALS
from pytest_detgate.formats.pictures import picture_size
from pytest_detgate.result import RunResult, SpecResult
from pytest_detgate.result.mistakes import MistakeImage, MistakeTable

COLUMNS = (
    "spec", "candidate", "image", "file", "video", "frame", "class", "size", "mistake",
    "x1", "y1", "x2", "y2", "score", "cause", "new",
)  # fmt: skip
_DESCRIPTION = "The misses and false positives that pytest-detgate found"
_AT_ONCE = 10_000

_Writer = Callable[[Sequence[Any]], Iterator[Any]]
"""This function gives the cells of a column."""
_NumberedImage = tuple[int, SpecResult, MistakeImage]

STARTS = (
    f"{','.join(COLUMNS)}\r\n".encode(),
    f'{{"info":{{"description":"{_DESCRIPTION}"'.encode(),
)
"""A file of ours starts with one of these. No other file is ever overwritten."""


def mistake_rows(spec: SpecResult) -> list[dict[str, Any]]:
    """Gives a spec's mistakes, each as a map from the names of the columns."""
    return [dict(zip(COLUMNS, row, strict=True)) for row in _rows(spec, iter, iter)]


def render_csv(run: RunResult) -> str:
    rows = chain([COLUMNS], *(_rows(spec, _text_cells, _number_cells) for spec in run.specs))
    return "\r\n".join([*map(",".join, rows), ""])


def _rows(spec: SpecResult, texts: _Writer, numbers: _Writer) -> Iterator[tuple[Any, ...]]:
    if (table := spec.mistake_table) is None:
        return iter(())

    def each(values: Iterable[Any], indexes: Sequence[int]) -> Iterator[Any]:
        return map(list(values).__getitem__, indexes)

    images, count = table.images, len(table.image)
    return zip(
        *(repeat(cell, count) for cell in texts([spec.file, spec.candidate])),
        each(texts([image.id for image in images]), table.image),
        each(texts([image.picture or image.stated_name for image in images]), table.image),
        each(texts([image.video for image in images]), table.image),
        each(numbers([image.frame for image in images]), table.image),
        each(texts(table.classes), table.class_id),
        texts(table.size),
        texts(table.mistake),
        *map(numbers, (table.x1, table.y1, table.x2, table.y2)),
        numbers(table.score),
        texts(table.cause),
        numbers(table.is_new),
        strict=True,
    )


def _text_cells(texts: Sequence[str | None]) -> Iterator[str]:
    """Quotes each distinct text once, which is far quicker than a ``csv`` writer for every row."""

    def cell(text: str) -> str:
        csv.writer(line := io.StringIO()).writerow([as_cell(text)])
        return line.getvalue().removesuffix("\r\n")

    return map({text: cell(text) if text else "" for text in set(texts)}.__getitem__, texts)


def _number_cells(values: Sequence[float | bool | None]) -> Iterator[str]:
    """Writes numbers and flags as JSON does, and None as an empty cell."""
    parts = (values[at : at + _AT_ONCE] for at in range(0, len(values), _AT_ONCE))
    lists = (msgspec.json.encode(part).decode().replace("null", "") for part in parts)
    return chain.from_iterable(text[1:-1].split(",") for text in lists)


def render_coco(run: RunResult) -> str:
    """Gives the mistakes as boxes of their own classes, on the images that have any."""
    images: dict[Hashable, _NumberedImage] = {}
    classes: dict[str, int] = {}
    annotations: list[_Annotation] = []
    for spec in run.specs:
        if table := spec.mistake_table:
            image_ids = [
                images.setdefault(_identity(spec, image), (len(images) + 1, spec, image))[0]
                for image in table.images
            ]
            class_ids = [classes.setdefault(name, len(classes) + 1) for name in table.classes]
            annotations += _annotations(spec, table, image_ids, class_ids, len(annotations) + 1)
    document = {
        "info": {"description": _DESCRIPTION},
        "licenses": [],
        "categories": [{"id": number, "name": name} for name, number in classes.items()],
        "images": list(_coco_images(images.values())),
        "annotations": annotations,
    }
    return msgspec.json.Encoder().encode_lines([document]).decode()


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
    width, height = np.subtract([table.x2, table.y2], [table.x1, table.y1]).round(DECIMALS)
    about = table.mistake, repeat(spec.file), table.cause, table.score, table.is_new
    return map(
        _Annotation,
        range(first, first + len(width)),
        map(image_ids.__getitem__, table.image),
        map(class_ids.__getitem__, table.class_id),
        zip(table.x1, table.y1, width.tolist(), height.tolist(), strict=True),
        (width * height).tolist(),
        map(_Attributes, *about, repeat(spec.candidate)),
    )


def _identity(spec: SpecResult, image: MistakeImage) -> Hashable:
    """Two specs mean the same image if it has one picture, or one id in one set."""
    return image.picture or ((spec.fingerprint or "").partition("-")[0], image.id)


def _coco_images(images: Collection[_NumberedImage]) -> Iterator[dict[str, object]]:
    """Labelling tools know an image by its name less the extension, so no two may share that."""
    names = [_file_name(image) for _, _, image in images]
    stems = Counter(splitext(name)[0] for name in names)
    for (number, spec, image), name in zip(images, names, strict=True):
        if stems[splitext(name)[0]] > 1:
            name = PurePath(image.picture or f"{spec.file}/{name}").as_posix()
        size = image.width, image.height
        if image.picture and not all(size):
            with suppress(DataError):
                size = picture_size(image.picture)
        sides = {"width": size[0], "height": size[1]} if all(size) else {}
        yield {"id": number, "file_name": name, **sides}


def _file_name(image: MistakeImage) -> str:
    """Names a picture from the folder at which the ids start, as a labelling tool's task does."""
    if image.picture:
        return "/".join(PurePath(image.picture).parts[-1 - image.id.count("/") :])
    # A tool would take the end of an id such as `a_jpg.rf.9f3c` for its extension.
    return image.stated_name or (f"{image.id}.jpg" if splitext(image.id)[1] else image.id)
