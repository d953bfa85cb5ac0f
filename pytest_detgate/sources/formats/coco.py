"""COCO JSON: whole documents, and lists of results."""

from __future__ import annotations

import codecs
import io
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, BinaryIO

import msgspec
import numpy as np

from pytest_detgate.errors import Place
from pytest_detgate.sources.formats.coco_entries import Entries, id_text
from pytest_detgate.sources.formats.collector import Codes, as_text, stated_sizes
from pytest_detgate.sources.formats.job import Job, parse_numbers
from pytest_detgate.sources.formats.json import json_errors, line_finder
from pytest_detgate.sources.ids import image_id
from pytest_detgate.sources.problems import quoted
from pytest_detgate.sources.reading import Reading, with_columns
from pytest_detgate.sources.text import FileError, as_utf8, read_bytes, unreadable

_REMEDY = (
    "A COCO file has `images`, `categories` and `annotations`, or for predictions is a list of "
    "results. Check the `format`."
)


class _Category(msgspec.Struct):
    id: int
    name: str | int
    supercategory: Any = None


class _Document(msgspec.Struct):
    images: list[dict[str, Any]]
    categories: list[_Category]
    annotations: msgspec.Raw


@dataclass
class _Documents:
    """What the shards declare. Each numbers its images and categories in its own way."""

    ids: list[str] = field(default_factory=list)
    images: list[str] = field(default_factory=list)
    entries: list[dict[str, Any]] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    image_of: dict[tuple[int, str | None], int] = field(default_factory=dict)
    name_of: dict[tuple[int, str], str] = field(default_factory=dict)
    parents: set[tuple[int, str]] = field(default_factory=set)


def read_coco(job: Job) -> Reading:
    entries, documents = Entries(job), _Documents()
    is_document = {}
    for file, path in enumerate(job.files.paths):
        contents = partial(_contents, path, job.source.encoding)
        with job.problems.noted(), json_errors(path, contents, _REMEDY):
            is_document[path] = _read_file(job, file, entries, documents)
        job.progress.update()
    if len(set(is_document.values())) > 1:
        results = next(path for path in is_document if not is_document[path])
        what = "is a list of results, among whole COCO documents"
        raise FileError(Place(results), what, "Narrow `path` to files of one kind.")
    keys = entries.images.spellings
    reading = entries.collector.reading([key[0] or "" for key in keys], entries.labels.spellings)
    if job.is_truth or documents.files or any(is_document.values()):
        return _in_documents(job, reading, documents)
    return _as_results(reading, keys)


def _contents(path: str, encoding: str | None) -> bytes:
    return as_utf8(read_bytes(path), path, encoding)


def _read_file(job: Job, file: int, entries: Entries, documents: _Documents) -> bool:
    """Whether it was a whole document. A list of results is streamed."""
    path, encoding = job.files.paths[file], job.source.encoding
    try:
        with io.BytesIO(_contents(path, encoding)) if encoding else open(path, "rb") as stream:
            if _starts_a_list(stream) and not job.is_truth:
                entries.read(stream, file)
                return False
    except OSError as error:
        raise unreadable(path, error) from None
    document = msgspec.json.decode(_contents(path, encoding), type=_Document, strict=False)
    _declare_categories(job, file, document.categories, documents)
    _declare_images(job, file, document.images, documents)
    entries.read(_Window(memoryview(document.annotations)), file)  # type: ignore[arg-type]
    return True


class _Window:
    """Reads a part of a document without copying all of it."""

    def __init__(self, data: memoryview) -> None:
        self.rest = data

    def read(self, size: int) -> bytes:
        piece, self.rest = self.rest[:size], self.rest[size:]
        return bytes(piece)


def _starts_a_list(stream: BinaryIO) -> bool:
    """Leaves the stream after its byte order mark."""
    start = stream.read(4096)
    text = start.removeprefix(codecs.BOM_UTF8)
    stream.seek(len(start) - len(text))
    return text.lstrip()[:1] == b"["


def _declare_categories(
    job: Job, file: int, categories: list[_Category], documents: _Documents
) -> None:
    path = job.files.paths[file]
    for nth, category in sorted(enumerate(categories), key=lambda entry: entry[1].id):
        key, name = (file, str(category.id)), str(category.name).strip()
        if documents.name_of.setdefault(key, name) != name:
            place = Place(path, line_finder("categories", job.source.encoding)(path, nth))
            twice = f"the category id {category.id} is both {documents.name_of[key]!r} and {name!r}"
            raise FileError(place, twice, "Give each category an id of its own.")
        # Roboflow adds one, and its real classes name it as their supercategory.
        is_parent = category.id == 0 and category.supercategory == "none"
        if is_parent and name != "none" and any(c.supercategory == name for c in categories):
            documents.parents.add(key)


def _declare_images(
    job: Job, file: int, images: list[dict[str, Any]], documents: _Documents
) -> None:
    path = job.files.paths[file]
    find_line = line_finder("images", job.source.encoding)
    first: dict[str, str] = {}
    faults: dict[int, str] = {}
    for nth, entry in sorted(enumerate(images), key=lambda image: _rank(image[1].get("id"))):
        coco_id = id_text(entry.get("id"))
        name = image_id(as_text(entry.get("file_name")) or as_text(entry.get("im_name")) or coco_id)
        if as_text(entry.get("id")) is None:
            faults[nth] = "this image has no id"
        elif (file, coco_id) in documents.image_of:
            faults[nth] = f"the image id {quoted(coco_id)} is given twice"
        else:
            if first.setdefault(name, coco_id) != coco_id:
                faults[nth] = f"this entry and that with id {first[name]} are both {quoted(name)}"
            documents.image_of[file, coco_id] = len(documents.ids)
            documents.ids.append(coco_id)
            documents.images.append(name)
            documents.entries.append(entry)
            documents.files.append(path)
    job.problems.add_each(
        sorted(faults),
        lambda nth: (Place(path, find_line(path, nth)), faults[nth]),
        "Give each image an id and a file name of its own.",
    )


def _rank(coco_id: Any) -> tuple[float, str]:
    return (coco_id, "") if isinstance(coco_id, int | float) else (np.inf, str(coco_id))


def _in_documents(job: Job, reading: Reading, documents: _Documents) -> Reading:
    """Looks each box's image and category up in its own file."""
    boxes, places = reading.boxes, reading.places
    labels = Codes()
    label_of = {key: labels[name] for key, name in documents.name_of.items()}
    columns = {}
    for column, key, written, found in (
        ("image", "images", reading.images, documents.image_of),
        ("class_id", "categories", reading.labels, label_of),
    ):
        codes = getattr(boxes, column)
        pairs, row_pair = np.unique(
            places.file * np.int64(len(written)) + codes, return_inverse=True
        )
        keys = (divmod(pair, len(written)) for pair in pairs.tolist())
        table = np.array([found.get((file, written[code]), -1) for file, code in keys], np.int32)
        columns[column] = table[row_pair]
        job.problems.add_each(
            np.flatnonzero(columns[column] < 0),
            lambda row: (places.of(row), f"the id {quoted(written[codes[row]])} is not in `{key}`"),  # noqa: B023
            f"Add it to the file's `{key}`, or remove the annotation.",
        )
    is_known = (columns["image"] >= 0) & (columns["class_id"] >= 0)
    unused = {key for key in documents.parents if not _occurs(reading, *key)}
    reading = reading.keep(is_known)
    sides = [as_text(e.get(side)) or "" for e in documents.entries for side in ("width", "height")]
    return replace(
        reading,
        boxes=with_columns(reading.boxes, **{name: c[is_known] for name, c in columns.items()}),
        images=documents.images,
        labels=labels.spellings,
        names=_names((k[1], name) for k, name in documents.name_of.items() if k not in unused),
        image_files=documents.files,
        image_sizes=stated_sizes(parse_numbers(sides)),
        coco_ids=documents.ids,
        fields=_fields(documents.entries) if job.is_truth else {},
    )


def _occurs(reading: Reading, file: int, label: str) -> bool:
    if label not in reading.labels:
        return False
    rows = reading.boxes.class_id == reading.labels.index(label)
    return bool((reading.places.file[rows] == file).any())


def _names(declared: Iterable[tuple[str, str]]) -> dict[int, str]:
    """Shards that disagree on an id leave no ids to go by."""
    names: dict[int, str] = {}
    agree = all([names.setdefault(int(number), name) == name for number, name in declared])  # noqa: C419
    return dict(sorted(names.items())) if agree else {}


def _fields(entries: list[dict[str, Any]]) -> dict[str, list[str | None]]:
    keys = dict.fromkeys(key for entry in entries for key in entry)
    return {key: [as_text(entry.get(key)) for entry in entries] for key in list(keys)[:100]}


def _as_results(reading: Reading, keys: list[tuple[str | None, str | None]]) -> Reading:
    """One rule serves the whole file: file names if every row has one, else ids."""
    by_name = all(name for _, name in keys)
    images = Codes()
    image = images.of([(name if by_name else coco_id) or "" for coco_id, name in keys])
    if len(images) < len(keys):
        reading = replace(
            reading, boxes=with_columns(reading.boxes, image=image[reading.boxes.image])
        )
    return replace(
        reading,
        images=images.spellings,
        coco_ids=() if by_name else images.spellings,
        numbered=True,
        is_coco_results=True,
    )
