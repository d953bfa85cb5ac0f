"""COCO JSON: whole documents, and lists of results."""

from __future__ import annotations

import os
from functools import partial

import msgspec
import numpy as np
from msgspec.structs import replace

from pytest_detgate.errors import Place
from pytest_detgate.sources.files.text import FileError, as_utf8, read_bytes, unreadable
from pytest_detgate.sources.formats.batch import Codes
from pytest_detgate.sources.formats.coco.documents import Document, Documents
from pytest_detgate.sources.formats.coco.entries import Entries, id_text
from pytest_detgate.sources.formats.job import Job
from pytest_detgate.sources.formats.json import JsonList, json_errors
from pytest_detgate.sources.reading import Reading

_REMEDY = (
    "A COCO file has `images`, `categories` and `annotations`, or for predictions is a list of "
    "results. Check the `format`, and that the truth and the predictions are not swapped."
)


def read_coco(job: Job) -> Reading:
    entries, documents = Entries(job), Documents(job)
    results = []
    for file, path in enumerate(job.files.paths):
        contents = partial(_contents, path, job.source.encoding)
        with job.problems.noted(), json_errors(path, contents, _REMEDY):
            if not job.is_truth and _read_results(job, file, entries):
                results.append(path)
            else:
                _read_document(contents(), file, entries, documents)
    if results and documents.declared:
        what = "is a list of results, among whole COCO documents"
        raise FileError(Place(results[0]), what, "Narrow `path` to files of one kind.")
    keys = list(entries.collector.codes["image"])  # Each a COCO id, or that and a file name.
    ids = [key if isinstance(key, str) else key[0] for key in keys]
    reading = entries.collector.reading(ids, entries.collector.spelt("label", id_text))
    if job.is_truth or documents.declared:
        return documents.look_up(reading)
    reading = _with_images(reading, keys)
    return replace(reading, numbered=True, is_coco_results=True)


def _contents(path: str, encoding: str | None) -> bytes:
    return as_utf8(read_bytes(path), path, encoding)


def _read_results(job: Job, file: int, entries: Entries) -> bool:
    """Streams the file if it is a list, which may be too large to hold."""
    path, encoding = job.files.paths[file], job.source.encoding
    if not os.path.isfile(path):
        return False
    try:
        whole = JsonList.of(_contents(path, encoding)) if encoding else JsonList.in_file(path)
        is_list = bytes(whole.read(whole.start, 4096)).lstrip()[:1] == b"["
        if is_list:
            entries.read(whole, file)
        return is_list
    except OSError as error:
        raise unreadable(path, error) from None


def _read_document(data: bytes, file: int, entries: Entries, documents: Documents) -> None:
    document = msgspec.json.decode(data, type=Document, strict=False)
    documents.declare(file, document)
    entries.read(JsonList.of(document.annotations), file)


def _with_images(reading: Reading, keys: list[str | tuple[str, str]]) -> Reading:
    """One rule serves a whole file: file names if its every row has one, else ids."""
    has_name = np.array([not isinstance(key, str) for key in keys], bool)
    if not has_name.any():
        return replace(reading, coco_ids=reading.images)
    image, file = reading.boxes.image, reading.places.file
    is_named = np.ones(len(reading.places.files), bool)
    is_named[file[~has_name[image]]] = False
    # Each key gives two entries: its id, and then its file name.
    entry = 2 * image + is_named[file]
    used = np.flatnonzero(np.bincount(entry)).tolist()
    images, code = Codes(), np.zeros(2 * len(keys), np.int32)
    code[used] = images.of(
        [(keys[at // 2][1], "") if at % 2 else (reading.images[at // 2],) * 2 for at in used]
    )
    return replace(
        reading,
        boxes=reading.boxes.with_columns(image=code[entry]),
        images=[name for name, _ in images],
        coco_ids=[coco_id for _, coco_id in images],
    )
