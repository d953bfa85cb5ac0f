"""Writes the file for ``--detgate-mistakes``: a CSV table, or COCO JSON for a labelling tool."""

from __future__ import annotations

import csv
import math
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, count, islice, repeat
from os.path import splitext
from pathlib import Path, PurePath
from types import SimpleNamespace
from typing import Any, NamedTuple, TextIO

import msgspec
import numpy as np
from numpy.typing import NDArray

from pytest_detgate.core.boxes import Floats, Ints
from pytest_detgate.core.cells import as_cell
from pytest_detgate.core.errors import DataError
from pytest_detgate.core.ordering import chunks
from pytest_detgate.core.progress import Progress, progress_bar
from pytest_detgate.core.waivers import DECIMALS
from pytest_detgate.formats.image_files import read_image_size
from pytest_detgate.result import RunResult, SpecResult
from pytest_detgate.result.mistakes import COLUMNS, MistakeImage, MistakeTable

_DESCRIPTION = "The misses and false positives that pytest-detgate found"
_AT_ONCE = 2_000
_FLAGS = {True: "true", False: "false", None: ""}

_NumberedImage = tuple[int, SpecResult, MistakeImage]

STARTS = (
    f"{','.join(COLUMNS)}\r\n".encode(),
    f'{{"info":{{"description":"{_DESCRIPTION}"'.encode(),
)
"""Our files start with one of these. No other file is ever overwritten."""


def mistake_rows(spec: SpecResult) -> list[dict[str, Any]]:
    """Gives a spec's mistakes, each as a map from the names of the columns."""
    if (table := spec.mistake_table) is None:
        return []
    of_image, rows = [_image_cells(spec, image) for image in table.images], []
    for part in _parts(table, Progress()):
        for image, index, numbers in zip(*(column.tolist() for column in part), strict=True):
            own, score = table.types[index], numbers.pop()
            cells = (
                *of_image[image], table.classes[own.class_id], own.size, own.mistake,
                *numbers, None if math.isnan(score) else score, own.cause, own.is_new,
            )  # fmt: skip
            rows.append(dict(zip(COLUMNS, cells, strict=True)))
    return rows


def write_mistakes(run: RunResult, path: Path, terminal: TextIO | None) -> None:
    """Writes the file part by part, since it can have millions of rows."""
    tables = [(spec, spec.mistake_table) for spec in run.specs if spec.mistake_table]
    total = sum(len(_whole(table).image) for _, table in tables)
    render = _csv if path.suffix.lower() == ".csv" else _coco
    try:
        with (
            progress_bar(terminal, "Writing mistakes", total, "row") as bar,
            path.open("wb") as file,
        ):
            file.writelines(render(tables, bar))
    except BaseException:
        path.write_bytes(b"")  # A part of the list would look like all of it.
        raise


class _Rows(NamedTuple):
    """The arrays of a ``MistakeTable``, or some of their rows."""

    image: Ints
    type: Ints
    numbers: Floats


def _whole(table: MistakeTable) -> _Rows:
    image, types = np.frombuffer(table.image, "<i4"), np.frombuffer(table.type, "<i4")
    return _Rows(image, types, np.frombuffer(table.numbers, "<f8").reshape(-1, 5))


def _parts(table: MistakeTable, progress: Progress) -> Iterator[_Rows]:
    whole = _whole(table)
    for rows in chunks(len(whole.image), _AT_ONCE):
        yield (part := _Rows._make(column[rows] for column in whole))
        progress.update(len(part.image))


def _image_cells(spec: SpecResult, image: MistakeImage) -> tuple[str | int | None, ...]:
    file = image.path or image.stated_name
    return spec.file, spec.candidate, image.id, file, image.video, image.frame


def _csv(tables: Sequence[tuple[SpecResult, MistakeTable]], progress: Progress) -> Iterator[bytes]:
    """Quotes the text of each image and type once, which is far faster than for every row."""
    yield STARTS[0]
    for spec, table in tables:
        starts = _csv_texts((*_image_cells(spec, image), "") for image in table.images)
        names = _csv_texts((table.classes[t.class_id], t.size, t.mistake, "") for t in table.types)
        ends = _csv_texts(("", t.cause, _FLAGS[t.is_new]) for t in table.types) + b"\r\n"
        for part in _parts(table, progress):
            # JSON has the same commas between numbers, and it writes NaN as null.
            encoded = msgspec.json.encode(part.numbers.tolist()).replace(b"null", b"")
            numbers = np.array(encoded[2:-2].split(b"],["), object)
            pieces = starts[part.image], names[part.type], numbers, ends[part.type]
            yield b"".join(np.column_stack(pieces).ravel().tolist())


def _csv_texts(rows: Iterable[Sequence[str | int | None]]) -> NDArray[Any]:
    """Gives an array with each row as CSV text, without the end of the line."""
    lines: list[str] = []
    csv.writer(SimpleNamespace(write=lines.append)).writerows(
        [as_cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    texts = [line.removesuffix("\r\n").encode(errors="backslashreplace") for line in lines]
    return np.array(texts, object)


def _coco(tables: Sequence[tuple[SpecResult, MistakeTable]], progress: Progress) -> Iterator[bytes]:
    """Gives the mistakes as boxes of their own classes, on the images that have any."""
    images: dict[Hashable, _NumberedImage] = {}
    classes: dict[str, int] = {}
    ids, parts = count(1), []
    for spec, table in tables:
        image_ids = [
            images.setdefault(_identity(spec, image), (len(images) + 1, spec, image))[0]
            for image in table.images
        ]
        class_ids = [classes.setdefault(name, len(classes) + 1) for name in table.classes]
        parts.append(_annotations(spec, table, image_ids, class_ids, ids, progress))
    document = {
        "info": {"description": _DESCRIPTION},
        "licenses": [],
        "categories": [{"id": number, "name": name} for name, number in classes.items()],
        "images": list(_coco_images(images.values())),
        "annotations": [],
    }
    yield msgspec.json.encode(document).removesuffix(b"]}")
    for number, part in enumerate(chain(*parts)):
        yield b"," if number else b""
        yield msgspec.json.encode(part)[1:-1]
    yield b"]}\n"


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
    spec: SpecResult,
    table: MistakeTable,
    image_ids: list[int],
    class_ids: list[int],
    ids: Iterator[int],
    progress: Progress,
) -> Iterator[list[_Annotation]]:
    """Yields the table's rows as COCO annotations, one part at a time."""
    of_type = [(class_ids[t.class_id], t.mistake, t.cause, t.is_new) for t in table.types]
    types, image_id = np.array(of_type, object), np.array(image_ids)
    for part in _parts(table, progress):
        class_id, mistake, cause, is_new = types[part.type].T.tolist()
        x1, y1, x2, y2, score = part.numbers.T
        width, height = (x2 - x1).round(DECIMALS), (y2 - y1).round(DECIMALS)
        boxes = zip(x1.tolist(), y1.tolist(), width.tolist(), height.tolist(), strict=True)
        scores = np.where(np.isnan(score), np.array(None), score).tolist()
        about = mistake, repeat(spec.file), cause, scores, is_new, repeat(spec.candidate)
        columns = image_id[part.image].tolist(), class_id, boxes, (width * height).tolist()
        yield list(map(_Annotation, islice(ids, len(x1)), *columns, map(_Attributes, *about)))


def _identity(spec: SpecResult, image: MistakeImage) -> Hashable:
    """Two specs mean the same image if it has the same file, or the same id in the same set."""
    return image.path or ((spec.fingerprint or "").partition("-")[0], image.id)


def _coco_images(images: Collection[_NumberedImage]) -> Iterator[dict[str, object]]:
    """Lists the images. Their names must differ without the extension, which tools ignore."""
    names = [_file_name(image) for _, _, image in images]
    stems = Counter(splitext(name)[0] for name in names)
    for (number, spec, image), name in zip(images, names, strict=True):
        if stems[splitext(name)[0]] > 1:
            name = PurePath(image.path or f"{spec.file}/{name}").as_posix()
        size = image.width, image.height
        if image.path and not all(size):
            with suppress(DataError):
                size = read_image_size(image.path)
        sides = {"width": size[0], "height": size[1]} if all(size) else {}
        yield {"id": number, "file_name": name, **sides}


def _file_name(image: MistakeImage) -> str:
    """Gives the file's path from the folder at which the ids start, as a labelling tool expects."""
    if image.path:
        return "/".join(PurePath(image.path).parts[-1 - image.id.count("/") :])
    # A tool would take the end of an id such as `a_jpg.rf.9f3c` for its extension.
    return image.stated_name or (f"{image.id}.jpg" if splitext(image.id)[1] else image.id)
