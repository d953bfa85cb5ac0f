"""Reads files that list images."""

from __future__ import annotations

import re
from pathlib import Path

from pytest_detgate.core.errors import DataError, Place
from pytest_detgate.core.image_ids import AMBIGUOUS, UNKNOWN, ImageIndex, has_extension
from pytest_detgate.formats.parsing.text import read_lines, sharing_encoding

_SEPARATOR = re.compile(r'[\s,;"]')
_HEADER = re.compile(r"(?i)(?=..)(?:image|img|frame)?[ _]?(?:file)?[ _]?(?:id|name|path)?s?")
_LABEL_SUFFIX = re.compile(r"(?i)(?<=.)\.(?:txt|xml|json|csv|tsv)$")
_WAYS_TO_NAME = (
    re.compile(r'"([^"]*)"|([^\t,;]*)'),  # The first cell.
    re.compile(r"(\S*)"),  # The first word.
    re.compile(r"(.*)\s\S+|(.*)"),  # All but the last word.
    re.compile(r"(.*)"),
)


def read_image_list(
    path: Path, index: ImageIndex, encoding: str | None = None
) -> list[tuple[int, str]]:
    """Gives the number of each line, and the name on it, ready for ``index.find``.

    A name may hold spaces, and a line may have a second column. So the file is read in the way that
    finds the most images of ``index``, and after that the most names of image files.
    """
    texts = dict(line for line in read_entries(path, encoding) if line[1].strip(',;"\t '))
    lines = list(texts.items())
    if any(map(_SEPARATOR.search, texts.values())):
        lines = max(
            ([(number, _name(way, text)) for number, text in lines] for way in _WAYS_TO_NAME),
            key=lambda named: _fit([name for _, name in named], index),
        )
        _refuse_other_images(path, lines, texts, index)
    lines = [line for line in lines if not _is_comment(texts[line[0]], line[1], index)]
    for position, (number, name) in enumerate(lines[:5]):
        if index.find(name) != UNKNOWN:
            break
        if _HEADER.fullmatch(name):
            lines = lines[position + 1 :]
            break
        if not _SEPARATOR.search(texts[number]):  # One word may be an image, and no title.
            break
    if not lines:
        raise DataError(f"{Place(path)}: lists no image. Write one image id on each line.")
    return [(number, _less_label_suffix(name, index)) for number, name in lines]


def read_entries(path: Path, encoding: str | None) -> list[tuple[int, str]]:
    """Gives the numbered lines of a list or a file of names, in its source's encoding."""
    with sharing_encoding(encoding):
        return read_lines(path, encoding)


def _fit(names: list[str], index: ImageIndex) -> tuple[int, ...]:
    found = index.find_all(names)
    images = len(set(found[found >= 0].tolist())) + int((found == AMBIGUOUS).sum())
    with_devkit_flags = sum(name.endswith(" -1") for name in names)
    return images, sum(map(has_extension, names)), len(set(names)), -with_devkit_flags


def _is_comment(text: str, name: str, index: ImageIndex) -> bool:
    return text[:1] == "#" and not text[1:].isdigit() and index.find(name) == UNKNOWN


def _refuse_other_images(
    path: Path, lines: list[tuple[int, str]], texts: dict[int, str], index: ImageIndex
) -> None:
    """Refuses an image that is named only in a later column, as the list would leave it out."""
    listed = {UNKNOWN, AMBIGUOUS, *index.find_all([name for _, name in lines]).tolist()}
    line_of = {
        cell: number
        for number, name in reversed(lines)
        if name[:1] != "#"
        for cell in _SEPARATOR.split(texts[number].replace(name, "", 1))
        if cell not in ("", "0", "1")  # The devkit's flags.
    }
    for cell, image in zip(line_of, index.find_all(list(line_of)).tolist(), strict=True):
        if image not in listed:
            raise DataError(
                f"{Place(path, line_of[cell])}: names the image {cell!r} after its first cell. "
                "Write one image on each line, in the first column."
            )


def _less_label_suffix(name: str, index: ImageIndex) -> str:
    suffix = _LABEL_SUFFIX.search(name)
    return name[: suffix.start()] if suffix and index.find(name) == UNKNOWN else name


def _name(way: re.Pattern[str], line: str) -> str:
    found = way.match(line)
    return found[found.lastindex or 0].strip() if found else line
