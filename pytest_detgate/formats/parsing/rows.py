"""Splits line-based files into batches of rows. What is not plain goes to the ``csv`` module."""

from __future__ import annotations

import csv
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby, islice
from pathlib import Path

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from pytest_detgate.core.boxes import Floats, Ints, Mask
from pytest_detgate.core.errors import FileError, Place
from pytest_detgate.formats.parsing.context import FileBatch, ReadContext
from pytest_detgate.formats.parsing.dialect import (
    SEPARATORS,
    Dialect,
    ExpectedTable,
    find_decimal,
    find_dialect,
)
from pytest_detgate.formats.parsing.plain import (
    ORDINARY_BYTES,
    PlainCells,
    split_plain,
    with_line_feeds,
)
from pytest_detgate.formats.parsing.text import as_utf8, each_line, read_bytes

_ROWS_IN_BATCH = 5_000
_USUAL_ROW_LENGTH = 50


class RowBatch(Struct, frozen=True, dict=True):
    """Some rows of text, from one file or several. Each array has one entry per row."""

    paths: Sequence[str]
    separator: str
    contents: list[str] | PlainCells
    first: Ints
    """The row starts at this index of ``cells``."""
    width: Ints
    """The row has this many cells."""
    file: Ints
    """The row is from this index of ``paths``."""
    line: Ints
    decimals: Mapping[int, str]
    """Each file has this decimal mark. It is empty if a number can hold no mark but a point."""

    def __len__(self) -> int:
        return len(self.first)

    def __getitem__(self, rows: Mask) -> RowBatch:
        if rows.all():
            return self
        first, width = self.first[rows], self.width[rows]
        return replace(self, first=first, width=width, file=self.file[rows], line=self.line[rows])

    @property
    def cells(self) -> list[str]:
        """Gives the cells of all rows end to end, and then one empty cell."""
        return self.contents.strings if isinstance(self.contents, PlainCells) else self.contents

    @property
    def cells_as_numbers(self) -> Floats | None:
        """Gives the cells of all rows as numbers, or None if they must be read as text."""
        return None if self.decimals or isinstance(self.contents, list) else self.contents.numbers

    def numbers(self, position: int | Ints) -> Floats | None:
        """Gives each row's number at a position, or None if the cells must be read as text."""
        cells, numbers = self._even_cells(position), self.cells_as_numbers
        if numbers is None or (cells is None and (position >= self.width).any()):
            return None
        return numbers[cells or self.first + position].copy()

    def are_filled(self, position: int | Ints) -> Mask:
        """Flags the rows whose cell at a position is not empty."""
        if isinstance(self.contents, PlainCells):
            return position < self.width
        return np.fromiter(self.column(position), bool, len(self))

    def place(self, row: int) -> Place:
        return Place(self.paths[self.file[row]], int(self.line[row]))

    def row(self, row: int) -> list[str]:
        return self.cells[self.first[row] : self.first[row] + self.width[row]]

    def column(self, position: int | Ints) -> list[str]:
        """Gives each row's cell at a position, which is empty where the row is too short."""
        if even := self._even_cells(position):
            return self.cells[even]
        cells = np.where(position < self.width, self.first + position, -1)
        return list(map(self.cells.__getitem__, cells.tolist()))

    def _even_cells(self, position: int | Ints) -> slice | None:
        """Gives a column as a slice of the cells, if all rows have it and are equally wide."""
        if not isinstance(position, int) or position >= self._even_width:
            return None
        return slice(self.first[0] + position, self.first[-1] + position + 1, self._even_width)

    @cached_property
    def _even_width(self) -> int:
        """Gives the width if all rows have the same and follow each other, and otherwise 0."""
        width = int(self.width[0]) if len(self) else 0
        return width if (self.width == width).all() and (np.diff(self.first) == width).all() else 0


class _SplitRows(Struct, frozen=True):
    """Some rows of one text: all their cells end to end, and each row's width and line."""

    cells: list[str]
    width: list[int]
    line: list[int]


def row_batches(context: ReadContext, expected: ExpectedTable) -> Iterator[RowBatch]:
    """Gives the rows of all of a source's files, in order."""
    for files in context.file_batches():
        if (joined := _read_joined(context, files)) is not None:
            yield from joined
        elif len(files) > 1:
            yield from _read_small_files(context, files, expected)
        else:
            ((file, data),) = files.items()
            yield from _read_one_file(context, file, data, expected)
            continue
        context.progress.update(len(files))


def read_rows(
    path: str | Path, encoding: str | None, expected: ExpectedTable
) -> Iterator[tuple[int, list[str]]]:
    """Gives the line and the cells of each row of one file."""
    data = as_utf8(read_bytes(path), path, encoding)
    separator = find_dialect(data, path, expected).separator
    for rows in _split(data, path, separator, at_once=1):
        yield rows.line[0], rows.cells


def _read_one_file(
    context: ReadContext, file: int, data: bytes, expected: ExpectedTable
) -> Iterator[RowBatch]:
    path, lines = context.files.paths[file], data.count(b"\n") + 1
    with context.problems.noted():
        dialect = find_dialect(data, path, expected)
        needs_care = dialect.decimal != "." or (b'"' if dialect.separator == "," else b",") in data
        decimals = {file: dialect.decimal} if needs_care else {}
        for rows in _batches(context, file, data, dialect.separator, decimals):
            context.progress.update(len(rows) / max(lines, rows.line[-1]))
            yield rows


def _read_small_files(
    context: ReadContext, files: FileBatch, expected: ExpectedTable
) -> Iterator[RowBatch]:
    """Finds each file's own dialect, and gives one batch for each run of files that agree."""
    found: list[tuple[int, Dialect, _SplitRows]] = []
    for file, data in files.items():
        path = context.files.paths[file]
        with context.problems.noted():
            dialect = find_dialect(data, path, expected)
            found += [(file, dialect, rows) for rows in _split(data, path, dialect.separator)]
    decimals = {file: dialect.decimal for file, dialect, _ in found}
    for separator, run in groupby(found, key=lambda entry: entry[1].separator):
        all_rows, file_of_row = _SplitRows([], [], []), []
        for file, _, rows in run:
            all_rows.cells.extend(rows.cells)
            all_rows.width.extend(rows.width)
            all_rows.line.extend(rows.line)
            file_of_row += [file] * len(rows.line)
        yield _as_batch(context, all_rows, np.array(file_of_row), separator, decimals)


def _read_joined(context: ReadContext, files: FileBatch) -> list[RowBatch] | None:
    """Reads small files as one text, which is far quicker than finding the dialect of each.

    It gives None unless they are ordinary text with one separator. Splitting that cannot fail,
    and no row of it can run on into the next file.
    """
    if len(files) == 1:
        return None
    texts = [with_line_feeds(data).rstrip(b"\n") for data in files.values()]
    joined = b"\n".join(filter(None, texts))
    marks = joined.translate(None, ORDINARY_BYTES + b"\n").decode("latin-1") or " "
    separator = marks[0]
    if marks.strip(separator) or separator not in SEPARATORS or b"sep=" in joined:
        return None
    if b"\t\t" in joined or b"\n\t" in b"\n" + joined:  # Tabs may only be aligning the cells.
        return None
    decimals = {}
    if separator in "\t;":
        decimals = {file: find_decimal(data, separator) for file, data in files.items()}
    line_counts = np.array([text.count(b"\n") + bool(text) for text in texts])
    lines_before = line_counts.cumsum() - line_counts
    batches = []
    for rows in _batches(context, min(files), joined, separator, decimals):
        nth = lines_before.searchsorted(rows.line) - 1
        file = np.fromiter(files, np.int32)[nth]
        batches.append(replace(rows, file=file, line=rows.line - lines_before[nth]))
    return batches


def _batches(
    context: ReadContext, file: int, data: bytes, separator: str, decimals: Mapping[int, str]
) -> Iterator[RowBatch]:
    """Splits a text the quick way for as long as it is plain, and the rest with ``csv``."""
    paths, done, start = context.files.paths, 0, 0
    while start < len(data):
        end = data.find(b"\n", start + _ROWS_IN_BATCH * _USUAL_ROW_LENGTH) + 1 or len(data)
        if not (plain := split_plain(data[start:end], separator)):
            for rows in _split(data, paths[file], separator, _ROWS_IN_BATCH, after=done):
                yield _as_batch(context, rows, np.full(len(rows.line), file), separator, decimals)
            return
        cells, width = plain
        first, line = width.cumsum() - width, done + 1 + np.arange(len(width))
        yield RowBatch(
            paths, separator, cells, first, width, np.full(len(line), file), line, decimals
        )
        done, start = done + len(line), end


def _as_batch(
    context: ReadContext, rows: _SplitRows, file: Ints, separator: str, decimals: Mapping[int, str]
) -> RowBatch:
    width, line = (np.fromiter(column, np.int64, len(file)) for column in (rows.width, rows.line))
    rows.cells.append("")
    first = width.cumsum() - width
    return RowBatch(context.files.paths, separator, rows.cells, first, width, file, line, decimals)


def _split(
    data: bytes, path: str | Path, separator: str, at_once: int | None = None, after: int = 0
) -> Iterator[_SplitRows]:
    """Splits a text into rows of stripped cells, and gives up to ``at_once`` rows at a time.

    The first ``after`` lines are left out, and so are empty rows and empty cells at a row's end.
    """
    lines: Iterable[str] = islice(each_line(data, path), after, None)
    # Most files have nothing to clean, and cleaning would cost as much as splitting.
    is_clean = not data.translate(None, ORDINARY_BYTES + separator.encode() + b"\r\n")
    is_clean &= not data.startswith(b"sep=")
    if separator == " " and not is_clean:
        lines = (" ".join(line.split()) for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line, first_line = after + 1, 0
    while line > first_line:
        first_line = line
        cells, widths, line_numbers = list[str](), [], []
        try:
            for row in islice(reader, at_once):
                if not is_clean:
                    row = _cleaned(row, separator, line, after + reader.line_num)
                while row and not row[-1]:
                    row.pop()
                if row:
                    cells += row
                    widths.append(len(row))
                    line_numbers.append(line)
                line = after + reader.line_num + 1
        except csv.Error as error:
            what = f"is not a row of a table: {error}"
            raise FileError(Place(path, line), what, "Check its quotes.") from None
        if cells:
            yield _SplitRows(cells, widths, line_numbers)


def _cleaned(row: list[str], separator: str, first_line: int, last_line: int) -> list[str]:
    """Strips each cell, and drops the last cells if they hold nothing but separators."""
    # A quoted note may span lines, but a stray quote must not hide the rows after it.
    if last_line > first_line and any(
        "\n" in cell and cell.count(separator) >= len(row) - 1 for cell in row
    ):
        raise csv.Error("a quote is not closed")
    row = list(map(str.strip, row))
    while row and not row[-1].strip(SEPARATORS):
        row.pop()
    is_excels_hint = first_line == 1 and row and row[0][:4] == "sep=" and len(row[0]) <= 5
    return [] if is_excels_hint else row
