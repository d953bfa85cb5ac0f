"""Names the well-known formats that no reader reads, and says how to bring their boxes in."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

from pytest_detgate.core.errors import DataError, FileError, Place, unreadable
from pytest_detgate.formats.parsing.files import find_files
from pytest_detgate.formats.parsing.text import not_a_file

UNREAD_SUFFIXES = frozenset((".txt", ".log", ".json", ".jsonl"))
HEADS_TRIED = 5
"""Only this many files of each extension are looked at."""

_HEAD_BYTES = 100_000
_AS_A_TABLE = "write a CSV with a row for each box, and read it with `format: table`"
_FROM_DARKNET = (
    "Run `darknet detector valid` on the set, and read its files, one for each class, with "
    "`format: voc-results`."
)


class _Unread(NamedTuple):
    what: str
    pattern: str
    """It is found near the start of such a file."""
    way_in: str


_UNREAD = (
    _Unread("darknet's log", r": Predicted in [\d.]+ (milli-)?seconds|\(left_x: ", _FROM_DARKNET),
    _Unread("darknet's JSON", r'"relative_coordinates"\s*:', _FROM_DARKNET),
    _Unread(
        "BDD100K's JSON",
        r'"box2d"\s*:\s*\{',
        "Convert labels with `python -m bdd100k.label.to_coco`, and read them with "
        f"`format: coco`. Or {_AS_A_TABLE}.",
    ),
    _Unread(
        "DOTA's text",
        r"\A\s*(imagesource:|gsd:|(-?[\d.]+ +){8}[A-Za-z][\w-]*( +[012])? *(\r|\n|\Z))",
        "Convert it with Ultralytics' `convert_dota_to_yolo_obb`, and read that with "
        "`format: yolo`. Each oriented box then counts as its enclosing box.",
    ),
    _Unread(
        "Hugging Face's metadata.jsonl",
        r'\A\s*\{(?=[^\n]*"file_name"\s*:)(?=[^\n]*"objects"\s*:)(?![^\n]*"annotations"\s*:\s*\[)',
        f"Its boxes are usually x, y, w and h. From its 'file_name' and 'objects', {_AS_A_TABLE}.",
    ),
)


def unread_format(paths: Sequence[Path], suffixes: Collection[str] = ()) -> FileError | None:
    """Gives the error that names the format of a source's files, if it is one of these.

    If some files have the ``suffixes`` of the source's reader, the others are not looked at.
    """
    with suppress(DataError):  # The reader reports it.
        files = find_files(paths, suffixes, needed=False).paths
        files = files or find_files(paths, UNREAD_SUFFIXES, needed=False).paths
        for _, alike in groupby(sorted(files, key=_suffix), _suffix):
            for path in islice(alike, HEADS_TRIED):
                if known := _find(read_head(path)):
                    what = f"is {known.what}, which detgate does not read"
                    return FileError(Place(path), what, known.way_in)
    return None


def is_unread(head: str) -> bool:
    """Says whether a file that starts with this text is in one of these formats."""
    return _find(head) is not None


def read_head(path: str) -> str:
    """Gives the ASCII at the start of a file, which tells the formats apart in any encoding."""
    if os.path.exists(path) and not os.path.isfile(path):  # Reading a pipe might never end.
        raise not_a_file(path)
    try:
        with open(path, "rb") as file:
            return file.read(_HEAD_BYTES).replace(b"\0", b"").decode("ascii", "ignore")
    except OSError as error:
        raise unreadable(path, error) from None


def _find(head: str) -> _Unread | None:
    return next((known for known in _UNREAD if re.search(known.pattern, head)), None)


def _suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()
