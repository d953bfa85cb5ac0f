"""Files that list images, one to a line."""

from __future__ import annotations

import re
from pathlib import Path

from pytest_detgate.errors import DataError, Place
from pytest_detgate.sources.ids import UNKNOWN, ImageIndex, image_id, tidy
from pytest_detgate.sources.problems import quoted
from pytest_detgate.sources.text import FileError, read_lines

_HEADER = re.compile(r"(?:image|img|file|frame)?[ _]?(?:id|name|path)?s?", re.IGNORECASE)
_WAYS_TO_NAME = (
    re.compile(r'"([^"]*)"|([^\t,;]*)'),  # The first cell.
    re.compile(r"(\S*)"),  # The first word.
    re.compile(r"(.*)\s\S+|(.*)"),  # All but the last word.
    re.compile(r"(.*)"),
)


def read_image_list(
    path: Path, index: ImageIndex, encoding: str | None = None
) -> list[tuple[int, str]]:
    """Each line's number and the name on it, for ``index.find``.

    Names may hold spaces and lines a second column, so the file is read in whichever way finds
    the most of ``index``'s images.
    """
    lines = [(number, text) for number, text in read_lines(path, encoding) if text.strip(',;"\t ')]
    if any(re.search(r'[\s,;"]', text) for _, text in lines):
        lines = max(
            ([(number, _name(way, text)) for number, text in lines] for way in _WAYS_TO_NAME),
            key=lambda named: (index.find_all([name for _, name in named]) != UNKNOWN).sum(),
        )
    lines = [line for line in lines if line[1][:1] != "#" or index.find(line[1]) != UNKNOWN]
    for position, (_, name) in enumerate(lines[:5]):
        if index.find(name) != UNKNOWN:
            break
        if _HEADER.fullmatch(name):
            lines = lines[position + 1 :]
            break
    _check_no_remarks(path, lines, index)
    if not lines:
        raise DataError(f"{Place(path)}: lists no image. Give one image id to a line.")
    return lines


def _check_no_remarks(path: Path, lines: list[tuple[int, str]], index: ImageIndex) -> None:
    """A title or a footnote must not become a background image."""
    spaced = [line for line in lines if " " in line[1] and image_id(line[1]) == tidy(line[1])]
    if spaced and not any(" " in image for image in index.ids):
        for number, name in spaced:
            if index.find(name) == UNKNOWN:
                remedy = "Remove the line. If it is an image, write its name with its extension."
                raise FileError(Place(path, number), f"{quoted(name)} is no image's id", remedy)


def _name(way: re.Pattern[str], line: str) -> str:
    found = way.match(line)
    return found[found.lastindex or 0].strip() if found else line
