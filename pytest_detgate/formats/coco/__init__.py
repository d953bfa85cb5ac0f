"""Reads COCO JSON, both whole files with their images and categories, and lists of results."""

from __future__ import annotations

import os
from functools import partial
from typing import TYPE_CHECKING

import msgspec
import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.errors import FileError, Place, unreadable
from pytest_detgate.formats.coco.crowds import check_crowds
from pytest_detgate.formats.coco.declarations import SUPERVISION, CocoFile, Declarations
from pytest_detgate.formats.coco.entries import Entries, id_text
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.parsing.collector import BoxCollector, Codes
from pytest_detgate.formats.parsing.context import ReadContext
from pytest_detgate.formats.parsing.json import JsonList, json_errors
from pytest_detgate.formats.parsing.text import as_utf8, read_bytes
from pytest_detgate.formats.parsing.tracks import TEXT_ID
from pytest_detgate.formats.parsing.values import are_ids_and_names

if TYPE_CHECKING:
    from pytest_detgate.formats.recognition import FileSample

_REMEDY = (
    "A COCO file has 'images', 'categories' and 'annotations'. Detections can also be a list of "
    "results. Check the `format`, and that the truth and the predictions are not swapped."
)


def read(context: ReadContext) -> ParsedSource:
    """Reads the files of a source, which must be all whole files or all lists of results."""
    entries, declarations = Entries(context), Declarations(context)
    results = []
    with context.hashing_in_a_thread():
        for file, path in enumerate(context.files.paths):
            contents = partial(_contents, path, context.options.encoding)
            with context.problems.noted(), json_errors(path, contents, _REMEDY):
                if not context.is_truth and _read_results(context, file, entries):
                    results.append(path)
                else:
                    _read_document(contents(), file, entries, declarations)
    if results and declarations.declared:
        what = "is a list of results, but other files of this source are whole COCO files"
        raise FileError(Place(results[0]), what, "Make `path` include only one kind of file.")
    keys = list(entries.collector.codes["image"])  # A key is a COCO id, or an id and a name.
    ids = [key if isinstance(key, str) else key[0] for key in keys]
    labels = _ids_and_names(entries.collector)
    parsed = entries.collector.parsed(ids, [number for number, _ in labels])
    if parsed.track is not None and TEXT_ID in parsed.track:
        parsed = replace(parsed, track=None)  # All the ids then come from the attributes.
    if context.is_truth and not context.options.crowds:
        tool = "CVAT" if entries.has_crowd_from_cvat else declarations.tool
        check_crowds(parsed, tool, context.problems)
    if context.is_truth or declarations.declared:
        return declarations.look_up(parsed)
    names = [name for _, name in labels]
    parsed = replace(_with_images(parsed, keys), label_names=names if any(names) else ())
    return replace(parsed, numbered=True, is_coco_results=True)


def recognise(sample: FileSample) -> bool:
    """Says whether the file is JSON with COCO's keys, or an empty list of results."""
    return sample.starts_with(
        r'\s*(\[\s*\]|[\[{].*"(images|annotations|categories|category_id)"\s*:)'
    )


def _ids_and_names(collector: BoxCollector) -> list[tuple[str, str]]:
    """Gives each class id as text, with the name that results have beside it or else ""."""

    def parts(label: object) -> tuple[str, str, str]:
        number, name, word = label if isinstance(label, tuple) else (label, "", "")
        return id_text(number), name, word

    words = {(number, word) for number, _, word in map(parts, collector.codes["label"]) if word}
    are_names = are_ids_and_names(words, is_sure=False)

    def id_and_name(label: object) -> tuple[str, str]:
        number, name, word = parts(label)
        return number, name or (word if are_names else "")

    return collector.spelt("label", id_and_name)


def _contents(path: str, encoding: str | None) -> bytes:
    return as_utf8(read_bytes(path), path, encoding)


def _read_results(context: ReadContext, file: int, entries: Entries) -> bool:
    """Reads the file in pieces if it is a list of results, and says whether it was one."""
    path, encoding = context.files.paths[file], context.options.encoding
    if not os.path.isfile(path):
        return False
    try:
        whole = JsonList.of(_contents(path, encoding)) if encoding else JsonList.in_file(path)
        is_list = bytes(whole.read(whole.start, 4096)).lstrip()[:1] == b"["
        if is_list:
            entries.read(whole, file, are_results=True)
        return is_list
    except OSError as error:
        raise unreadable(path, error) from None


def _read_document(data: bytes, file: int, entries: Entries, declarations: Declarations) -> None:
    document = msgspec.json.decode(data, type=CocoFile, strict=False)
    declarations.declare(file, document)
    are_traced = document.tool == SUPERVISION
    entries.read(JsonList.of(document.annotations), file, are_results=False, are_traced=are_traced)


def _with_images(parsed: ParsedSource, keys: list[str | tuple[str, str]]) -> ParsedSource:
    """Names the images of results: by file name if every row of their file has one, else by id."""
    has_name = np.array([not isinstance(key, str) for key in keys], bool)
    if not has_name.any():
        return replace(parsed, coco_ids=parsed.images)
    image, file = parsed.boxes.image, parsed.places.file
    is_named = np.ones(len(parsed.places.files), bool)
    is_named[file[~has_name[image]]] = False
    # Each key gives two entries: its id, and then its file name.
    entry = 2 * image + is_named[file]
    used = np.flatnonzero(np.bincount(entry)).tolist()
    images, code = Codes(), np.zeros(2 * len(keys), np.int32)
    code[used] = images.of(
        [(keys[at // 2][1], "") if at % 2 else (parsed.images[at // 2],) * 2 for at in used]
    )
    return replace(
        parsed,
        boxes=parsed.boxes.with_columns(image=code[entry]),
        images=[name for name, _ in images],
        coco_ids=[coco_id for _, coco_id in images],
    )
