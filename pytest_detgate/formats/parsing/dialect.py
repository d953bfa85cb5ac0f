"""How a table is written, settled once for each file, and its rows of cells."""

from __future__ import annotations

import csv
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from itertools import islice
from pathlib import Path

from msgspec import Struct

from pytest_detgate.core.errors import FileError, Place
from pytest_detgate.formats.parsing.files import as_utf8, each_line, is_number, read_bytes

MOST_TITLE_ROWS = 50
MAY_BE_THOUSANDS = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
UNSETTLED = ""

# Where two fit a file equally well, the first is taken. A space stands for any run of white space.
_SEPARATORS = ";\t, "
_HAS_SEPARATOR = re.compile(r"[;,\s]")
_WHITE_SPACE = re.compile(r"\s")
_QUOTED = re.compile(r'"[^"]*"')
_NUMBERS_IN_A_BOX = 4


class Expected(Struct, frozen=True):
    """What is known of a table before it is read."""

    least: int
    most: int = sys.maxsize
    """The fewest and the most cells in a row."""
    headers: Collection[str] = ()
    has_boxes: bool = True


class Dialect(Struct, frozen=True):
    separator: str
    decimal: str
    """A point, a comma or UNSETTLED."""


def read_rows(
    path: str | Path, encoding: str | None, expected: Expected
) -> Iterator[tuple[int, list[str]]]:
    data = as_utf8(read_bytes(path), path, encoding)
    return split_rows(data, path, find_dialect(data, path, expected).separator)


def find_dialect(data: bytes, path: str | Path, expected: Expected) -> Dialect:
    lines = filter(_HAS_SEPARATOR.search, map(str.strip, each_line(data, path)))
    sample = list(islice(lines, MOST_TITLE_ROWS))
    text = "".join(sample)
    if _WHITE_SPACE.search(text):
        text += " "
    separator, *others = [mark for mark in _SEPARATORS if mark in text] or [","]
    if others:
        separator = max(separator, *others, key=lambda mark: _fit(mark, sample, expected))
    return Dialect(separator, find_decimal(data, separator))


def find_decimal(data: bytes, separator: str) -> str:
    """The mark of the numbers that can only be fractions, such as ``0,9`` and ``12.25``."""
    marks = [mark for mark in ".," if mark.encode() in data]
    shown = [mark for mark in marks if _sure_fraction(mark, separator).search(data)]
    if len(shown) == 1:
        return shown[0]
    # Only spreadsheets write 1250 as 1.250, and they put tabs or semicolons between such cells.
    return "." if not shown and separator in (",", " ") else UNSETTLED


def split_rows(data: bytes, path: str | Path, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, after its line. Cells are stripped; empty last ones go."""
    lines: Iterable[str] = each_line(data, path)
    if separator == " ":
        lines = (" ".join(line.split()) for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            if reader.line_num > line and _swallows_a_row(row, separator):
                raise csv.Error("a quote is not closed")
            cells = list(map(str.strip, row))
            while cells and not cells[-1].strip(_SEPARATORS):
                cells.pop()
            # Excel's `sep=;` line is no row.
            if cells and not (line == 1 and cells[0][:4] == "sep=" and len(cells[0]) <= 5):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        what = f"is not a row of a table: {error}"
        raise FileError(Place(path, line), what, "Check its quotes.") from None


def plain_header(name: str) -> str:
    """Letter case and padding make no difference to a column's name."""
    return " ".join(name.split()).casefold()


def _fit(separator: str, sample: Sequence[str], expected: Expected) -> tuple[int, ...]:
    """The header counts first, then the rows of boxes, so that a title cannot outvote them."""
    at = None if separator == " " else separator
    names = 0
    if headers := set(map(plain_header, expected.headers)):
        titles = (map(plain_header, line.replace('"', "").split(at)) for line in sample)
        names = max(map(len, map(headers.intersection, titles)))
    rows = (_QUOTED.sub("0", line).split(at) for line in sample)
    wide = [row for row in rows if len(row) >= expected.least]
    boxes = [row for row in wide if expected.has_boxes and _holds_a_box(row)]
    exact = sum(len(row) <= expected.most for row in boxes)
    return names, len(boxes), exact, 0 if names else len(wide)


def _holds_a_box(row: list[str]) -> bool:
    numbers = filter(is_number, map(str.strip, row))
    return len(list(islice(numbers, _NUMBERS_IN_A_BOX))) == _NUMBERS_IN_A_BOX


@cache
def _sure_fraction(mark: str, separator: str) -> re.Pattern[bytes]:
    """A whole cell, after a separator."""
    between = r" \t" if separator == " " else separator
    quote = '"' if mark == separator else '"?'
    number = rf"(?!{MAY_BE_THOUSANDS}(?![\deE]))[-+]?\d*[{mark}]\d+(?:[eE][-+]?\d+)?"
    return re.compile(rf"[{between}] ?{quote}{number}{quote} ?(?![^{between}\r\n])".encode())


def _swallows_a_row(row: list[str], separator: str) -> bool:
    """A note may span lines, but a stray quote must not hide the rows after it."""
    return any("\n" in cell and cell.count(separator) >= len(row) - 1 for cell in row)
