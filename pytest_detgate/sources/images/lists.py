"""Files that list images, one to a line."""

from __future__ import annotations

import re
from pathlib import Path

from pytest_detgate.errors import DataError, Place
from pytest_detgate.sources.files.text import ENCODING_REMEDY, FileError, read_lines
from pytest_detgate.sources.images.ids import UNKNOWN, ImageIndex, has_extension

_HEADER = re.compile(r"(?i)(?:image|img|frame)?[ _]?(?:file)?[ _]?(?:id|name|path)?s?")
_LABEL_SUFFIX = re.compile(r"(?i)(?<=.)\.(?:txt|xml|json|csv|tsv)$")
_WAYS_TO_NAME = (
    re.compile(r'"([^"]*)"|([^\t,;]*)'),  # The first cell.
    re.compile(r"(\S*)"),  # The first word.
    re.compile(r"(.*)\s\S+|(.*)"),  # All but the last word.
    re.compile(r"(.*)"),
)


def read_entries(path: Path, encoding: str | None) -> list[tuple[int, str]]:
    """The lines of a file beside a source's own, which shares their ``encoding``."""
    try:
        return read_lines(path, encoding)
    except FileError as error:
        place, what, remedy = error.parts
        if remedy == ENCODING_REMEDY:
            remedy = f"Save this file as {encoding or 'UTF-8'}."
        raise FileError(place, what, remedy) from None


def read_image_list(
    path: Path, index: ImageIndex, encoding: str | None = None
) -> list[tuple[int, str]]:
    """Each line's number and the name on it, for ``index.find``.

    Names may hold spaces and lines a second column, so the file is read in whichever way finds
    the most of ``index``'s images, and then the most names of pictures.
    """
    lines = [line for line in read_entries(path, encoding) if line[1].strip(',;"\t ')]
    if any(re.search(r'[\s,;"]', text) for _, text in lines):
        lines = max(
            ([(number, _name(way, text)) for number, text in lines] for way in _WAYS_TO_NAME),
            key=lambda named: _fit([name for _, name in named], index),
        )
    lines = [line for line in lines if line[1][:1] != "#" or index.find(line[1]) != UNKNOWN]
    for position, (_, name) in enumerate(lines[:5]):
        if index.find(name) != UNKNOWN:
            break
        if _HEADER.fullmatch(name):
            lines = lines[position + 1 :]
            break
    if not lines:
        raise DataError(f"{Place(path)}: lists no image. Give one image id to a line.")
    return [(number, _less_label_suffix(name, index)) for number, name in lines]


def _fit(names: list[str], index: ImageIndex) -> tuple[int, int]:
    return int((index.find_all(names) != UNKNOWN).sum()), sum(map(has_extension, names))


def _less_label_suffix(name: str, index: ImageIndex) -> str:
    suffix = _LABEL_SUFFIX.search(name)
    return name[: suffix.start()] if suffix and index.find(name) == UNKNOWN else name


def _name(way: re.Pattern[str], line: str) -> str:
    found = way.match(line)
    return found[found.lastindex or 0].strip() if found else line
