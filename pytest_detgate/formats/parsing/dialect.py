"""Finds how a file of rows is written: its separator and its decimal mark."""

from __future__ import annotations

import re
import sys
from collections.abc import Collection, Sequence
from functools import cache
from itertools import islice
from pathlib import Path

from msgspec import Struct

from pytest_detgate.formats.parsing.text import each_line
from pytest_detgate.formats.parsing.values import is_number

MOST_TITLE_ROWS = 50
MAY_BE_THOUSANDS = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
UNSETTLED = ""

# Where two fit a file equally well, the first is taken. A space stands for any run of white space.
SEPARATORS = ";\t, "
_HAS_SEPARATOR = re.compile(r"[;,\s]")
_WHITE_SPACE = re.compile(r"\s")
_QUOTED = re.compile(r'"[^"]*"')
_NUMBERS_IN_A_BOX = 4


class ExpectedTable(Struct, frozen=True):
    """What is known of a table before it is read. It helps to choose the separator."""

    least: int
    """A row has at least this many cells, and at most ``most``."""
    most: int = sys.maxsize
    headers: Collection[str] = ()
    has_boxes: bool = True


class Dialect(Struct, frozen=True):
    """The separator and the decimal mark of one file."""

    separator: str
    decimal: str
    """This is a point, a comma, or UNSETTLED if the file does not show which."""


def find_dialect(data: bytes, path: str | Path, expected: ExpectedTable) -> Dialect:
    """Chooses the separator that fits the first rows best, and then finds the decimal mark."""
    lines = filter(_HAS_SEPARATOR.search, map(str.strip, each_line(data, path)))
    sample = list(islice(lines, MOST_TITLE_ROWS))
    text = "".join(sample)
    if _WHITE_SPACE.search(text):
        text += " "
    separator, *others = [mark for mark in SEPARATORS if mark in text] or [" "]
    if others:
        separator = max(separator, *others, key=lambda mark: _fit(mark, sample, expected))
    return Dialect(separator, find_decimal(data, separator))


def find_decimal(data: bytes, separator: str) -> str:
    """Gives the mark in the numbers that can only be fractions, such as ``0,9`` and ``12.25``."""
    # The separator can be within a number only between quotes.
    marks = [mark for mark in ".," if (b'"' if mark == separator else mark.encode()) in data]
    shown = [mark for mark in marks if _sure_fraction(mark, separator).search(data)]
    if len(shown) == 1:
        return shown[0]
    # Only spreadsheets write 1250 as 1.250, and they put tabs or semicolons between such cells.
    return "." if not shown and separator in (",", " ") else UNSETTLED


def plain_header(name: str) -> str:
    """Gives a column's name without the letter case and padding, which make no difference."""
    return " ".join(name.split()).casefold()


def by_bare_name(names: Sequence[str]) -> dict[str, str]:
    """Gives each name as it is written, under a key such as ``trackid`` for ``Track ID``."""
    return {re.sub(r"[\W_]", "", name.casefold()): name for name in names}


def _fit(separator: str, sample: Sequence[str], expected: ExpectedTable) -> tuple[int, ...]:
    """Rates a separator. The header counts first and then the boxes, so a title cannot decide."""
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
    """Gives a pattern for a whole cell, after a separator, that can only be a fraction."""
    between = r" \t" if separator == " " else separator
    quote = '"' if mark == separator else '"?'
    number = rf"(?!{MAY_BE_THOUSANDS}(?![\deE]))[-+]?\d*[{mark}]\d+(?:[eE][-+]?\d+)?"
    return re.compile(rf"[{between}] ?{quote}{number}{quote} ?(?![^{between}\r\n])".encode())
