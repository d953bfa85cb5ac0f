"""Line-based files as batches of rows. Plain ones are split many at a time."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, chain, groupby, islice, pairwise
from typing import TypeVar

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from pytest_detgate.core.boxes import Ints, Mask
from pytest_detgate.core.errors import Place
from pytest_detgate.formats.parsing.dialect import Expected, find_decimal, find_dialect, split_rows
from pytest_detgate.formats.parsing.files import MAX_LINE_LENGTH
from pytest_detgate.formats.parsing.job import BATCH_BYTES, Contents, Job

_ROWS_IN_BATCH = 5_000
_ODD_SPACE = re.compile(r"[^\S \t\r\n]|[\ufeff\ufffd]")

T = TypeVar("T")
Row = tuple[str, int, int, list[str]]
"""Separator, file, line and cells."""


class Rows(Struct, frozen=True, dict=True):
    paths: Sequence[str]
    separator: str
    cells: list[bytes]
    """Every row's, end to end, and then one empty cell."""
    first: Ints
    width: Ints
    file: Ints
    line: Ints
    decimals: Mapping[int, str]
    """Each file's decimal mark. Empty where every mark in a number is a decimal point."""

    def __len__(self) -> int:
        return len(self.first)

    def __getitem__(self, rows: Mask) -> Rows:
        if rows.all():
            return self
        first, width = self.first[rows], self.width[rows]
        return replace(self, first=first, width=width, file=self.file[rows], line=self.line[rows])

    def place(self, row: int) -> Place:
        return Place(self.paths[self.file[row]], int(self.line[row]))

    def row(self, row: int) -> list[bytes]:
        return self.cells[self.first[row] : self.first[row] + self.width[row]]

    def column(self, position: int | Ints) -> list[bytes]:
        """Empty where a row is too short."""
        if isinstance(position, int) and position < self._even_width:
            start = int(self.first[0]) + position
            return self.cells[start : int(self.first[-1]) + position + 1 : self._even_width]
        cells = np.where(position < self.width, self.first + position, -1)
        return list(map(self.cells.__getitem__, cells.tolist()))

    @cached_property
    def _even_width(self) -> int:
        """0 unless the rows are of one width and follow each other."""
        width = int(self.width[0]) if len(self) else 0
        return width if (self.width == width).all() and (np.diff(self.first) == width).all() else 0


def read_rows_with(
    read: Callable[[Rows], T], job: Job, batch: Contents, expected: Expected
) -> Iterator[T]:
    """What ``read`` makes of some rows at a time."""
    text = b"\n".join(batch.values())
    if b"\r" in text:
        batch = {
            file: data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") for file, data in batch.items()
        }
        text = b"\n".join(batch.values())
    separator = _plain_separator(text)
    cuts = [0]  # Only a batch of one file is large enough to be cut.
    while cuts[-1] < len(text):
        cuts.append(text.find(b"\n", cuts[-1] + BATCH_BYTES) + 1 or len(text))
    spans = list(pairwise(cuts))
    lines = [0, *accumulate(text.count(b"\n", *span) for span in spans)]

    def advance(rows: Rows) -> T:
        job.progress.update(len(batch) * len(rows) / (lines[-1] + 1))
        return read(rows)

    if not separator or any(end - start > MAX_LINE_LENGTH for start, end in spans):
        return map(advance, _split_each(job, batch, expected))
    decimals = {}
    if separator in "\t;" and b"." in text:
        decimals = {file: find_decimal(data, separator) for file, data in batch.items()}

    def read_plain(nth: int) -> Iterator[T]:
        cells, first, width, file, line = _split_plain(batch, text[slice(*spans[nth])], separator)
        places = (first, width, file, line + lines[nth])
        yield advance(Rows(job.files.paths, separator, cells, *places, decimals))

    return chain.from_iterable(map(read_plain, range(len(spans))))


def _plain_separator(text: bytes) -> str | None:
    """The only one in the text, if there are no quotes, empty cells or odd spaces to mind."""
    found = [mark for mark in ' \t,;"\0' if mark.encode() in text] or [" "]
    if len(found) > 1 or found[0] in '"\0':
        return None
    if not text.isascii() and _ODD_SPACE.search(text.decode(errors="replace")):
        return None
    mark = found[0].encode()
    if mark != b" " and any(odd in b"\n" + text for odd in (mark * 2, b"\n" + mark, b"sep=")):
        return None
    return found[0]


def _split_plain(
    batch: Contents, text: bytes, separator: str
) -> tuple[list[bytes], Ints, Ints, Ints, Ints]:
    """The cells, and each row's first cell, width, file and line."""
    lengths = np.fromiter(map(len, batch.values()), np.int64) + 1
    file_starts = lengths.cumsum() - lengths
    text = text.replace(separator.encode(), b" ")
    codes = np.frombuffer(b"\n%b\n" % text, np.uint8)
    is_space = (codes == ord(" ")) | (codes - np.uint8(ord("\t")) < 5)
    line_starts = np.flatnonzero(codes == ord("\n"))
    first = np.flatnonzero(is_space[:-1] > is_space[1:]).searchsorted(line_starts)
    width = np.diff(first)
    lines = np.flatnonzero(width)
    file = file_starts.searchsorted(line_starts[lines], "right") - 1
    line = lines - line_starts.searchsorted(file_starts)[file] + 1
    cells = text.split()
    cells.append(b"")
    return cells, first[lines], width[lines], np.fromiter(batch, np.int32)[file], line


def _split_each(job: Job, batch: Contents, expected: Expected) -> Iterator[Rows]:
    decimals: dict[int, str] = {}

    def each_row() -> Iterator[Row]:
        for file, data in batch.items():
            path = job.files.paths[file]
            with job.problems.noted():
                dialect = find_dialect(data, path, expected)
                decimals[file] = dialect.decimal
                for line, cells in split_rows(data, path, dialect.separator):
                    yield dialect.separator, file, line, cells

    at_once = _ROWS_IN_BATCH if len(batch) == 1 else None  # No cut may part a title and a header.
    for separator, rows in groupby(each_row(), key=lambda row: row[0]):
        while some := list(islice(rows, at_once)):
            _, file, line, texts = zip(*some, strict=True)
            width = np.fromiter(map(len, texts), np.int64)
            cells = list(map(str.encode, chain(*texts, [""])))
            places = (width.cumsum() - width, width, np.array(file), np.array(line))
            yield Rows(job.files.paths, separator, cells, *places, decimals)
