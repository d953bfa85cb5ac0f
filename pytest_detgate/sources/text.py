"""From a file to its text, and from delimited text to rows of cells."""

from __future__ import annotations

import codecs
import csv
import io
import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from pytest_detgate.errors import DataError, Place

MAX_FILE_BYTES = 2_000_000_000
MAX_LINE_LENGTH = 1_000_000
ENCODING_REMEDY = "Save it as UTF-8, or state the source's `encoding`: utf-16, cp1252, gbk..."

_LFS_POINTER = b"version https://git-lfs"
_FIRST_READ = 32_768
_READ_ONLY = os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0)
_SEPARATORS = (";", "\t", ",", " ")
_NUMBER = re.compile(r"[-+]?(?:\d+(?:[.,]\d+|\.)?|[.,]\d+)(?:[eE][-+]?\d+)?")


class FileError(DataError):
    """One problem at one place, in parts, so that those of a kind can be told together."""

    def __init__(self, place: Place, what: str, remedy: str) -> None:
        super().__init__(f"{place}: {what}. {remedy}")
        self.parts = (place, what, remedy)


def unreadable(path: str | Path, error: OSError) -> FileError:
    return FileError(Place(path), f"cannot be read: {error.strerror}", "Check the path.")


def read_bytes(path: str | Path, most: int = MAX_FILE_BYTES) -> bytes:
    """Few system calls and no file object for a small file, as there may be millions of them."""
    try:
        descriptor = os.open(path, _READ_ONLY)
        try:
            data = os.read(descriptor, _FIRST_READ)
            if data.startswith(_LFS_POINTER):
                what = "is a Git LFS pointer, and not the file itself"
                raise FileError(Place(path), what, "Run `git lfs pull`.")
            if not os.read(descriptor, 1):
                return data
            size = os.fstat(descriptor).st_size
            if size > most:
                over = f"is over the limit of {most:,} bytes for one file"
                raise FileError(
                    Place(path), over, "Check the `path`, or split the file into shards."
                )
            with open(descriptor, "rb", closefd=False) as file:
                file.seek(0)
                return file.read(size)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise unreadable(path, error) from None


def decode(data: bytes, path: str | Path, encoding: str | None) -> str:
    try:
        return data.decode(encoding or "utf-8").removeprefix("\ufeff")
    except UnicodeError as error:
        place = Place(path, data.count(b"\n", 0, getattr(error, "start", 0)) + 1)
        raise FileError(place, f"is not {encoding or 'UTF-8'} text", ENCODING_REMEDY) from None


def as_utf8(data: bytes, path: str | Path, encoding: str | None) -> bytes:
    if encoding:
        return decode(data, path, encoding).encode(errors="replace")
    return data.removeprefix(codecs.BOM_UTF8)


def read_lines(path: str | Path, encoding: str | None = None) -> list[tuple[int, str]]:
    """Each line that is not blank, stripped, after its 1-based number."""
    lines = enumerate(_lines(read_bytes(path), path, encoding), 1)
    return [(number, text) for number, line in lines if (text := line.strip())]


def read_rows(path: str | Path, encoding: str | None = None) -> list[tuple[int, list[str]]]:
    """The rows of a CSV file, whatever its separator. See ``split_rows``."""
    data = read_bytes(path)
    return list(split_rows(data, path, encoding, find_separator(data, path, encoding, 2)))


def find_separator(data: bytes, path: str | Path, encoding: str | None, columns: int) -> str:
    """The one that gives the most of the first lines enough columns, then the most numbers."""
    sample = list(islice(filter(str.strip, _lines(data, path, encoding)), 30))
    candidates = [separator for separator in _SEPARATORS if separator in "".join(sample)]
    if len(candidates) < 2:
        return candidates[0] if candidates else ","

    def fit(separator: str) -> tuple[int, int]:
        rows = [re.sub(r'"[^"]*"', "0", line).strip().split(separator) for line in sample]
        cells = [cell.strip() for row in rows for cell in row[:20]]
        # Two columns are too few to tell by numbers: "a,day 1" has one between spaces.
        numbers = sum(map(is_number, cells)) if columns > 2 else 0
        return sum(len(row) >= columns for row in rows), numbers

    return max(candidates, key=fit)


def split_rows(
    data: bytes, path: str | Path, encoding: str | None, separator: str
) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, after its line. Cells are stripped; empty last ones go."""
    lines: Iterable[str] = _lines(data, path, encoding)
    if separator == " ":
        lines = (" ".join(line.split()) for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            cells = list(map(str.strip, row))
            while cells and not cells[-1]:
                cells.pop()
            if reader.line_num > line and _swallows_a_row(row, separator):
                raise csv.Error("a quote is not closed")
            # Excel's `sep=;` line is no row.
            if cells and not (line == 1 and cells[0][:4] == "sep=" and len(cells[0]) <= 5):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        what = f"is not a row of a table: {error}"
        raise FileError(Place(path, line), what, "Check its quotes.") from None


def _swallows_a_row(row: list[str], separator: str) -> bool:
    """A note may span lines, but a stray quote must not hide the rows after it."""
    return any("\n" in cell and cell.count(separator) >= len(row) - 1 for cell in row)


def as_text(value: object) -> str | None:
    """A JSON scalar as a spec would write it; None for anything else."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).strip() if isinstance(value, str | int | float) else None


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def too_long(place: Place) -> FileError:
    what = f"this line is over the limit of {MAX_LINE_LENGTH:,} characters"
    return FileError(place, what, "Check that the file has one row to a line.")


def _lines(data: bytes, path: str | Path, encoding: str | None) -> Iterator[str]:
    """Decoded piece by piece, so that a large file is not held twice."""
    file = io.TextIOWrapper(io.BytesIO(data), encoding or "utf-8")
    try:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_LENGTH + 2), ""), 1):
            if len(line) > MAX_LINE_LENGTH + 1:
                raise too_long(Place(path, number))
            yield line.removeprefix("\ufeff")
    except UnicodeError:
        decode(data, path, encoding)  # Fails too, and knows the line.
        raise FileError(
            Place(path), "has no byte order mark", "State `encoding: utf-16-le`."
        ) from None
