"""Finds a table's columns, by the names in its header or else by their order."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from pytest_detgate.core.boxes import Floats, Ints, Mask
from pytest_detgate.core.errors import Place
from pytest_detgate.core.image_ids import has_extension
from pytest_detgate.core.ordering import run_starts
from pytest_detgate.core.wording import counted, listing
from pytest_detgate.formats.format import BOX_COLUMNS
from pytest_detgate.formats.parsing.context import ReadContext
from pytest_detgate.formats.parsing.dialect import MOST_TITLE_ROWS, ExpectedTable, plain_header
from pytest_detgate.formats.parsing.rows import RowBatch
from pytest_detgate.formats.parsing.tracks import track_names
from pytest_detgate.formats.parsing.values import is_number, parse_numbers

Numbers = dict[str, Floats]
"""Each column's name maps to an array with one number per row."""

Positions = dict[str, int | Ints]
"""Each column's name maps to its position. That is one number for all rows, or one per row."""

FLAG_COLUMNS = ("difficult", "crowd")
CLASS_NAME = "class name"
"""This column has the class name beside a class id. It is found only by its header."""
TRACK_ID = "track id"
"""This column has track ids that ``columns`` does not list. It is found only by its header."""

NOT_OF_A_BOX = ("image", "video", "frame", CLASS_NAME, TRACK_ID)
"""A row that fills in only these columns states an image without objects."""

_LATEST_HEADER = 100
_NO_COLUMN = 2**30
_SURE_NAME_HEADERS = ("classname", "categoryname", "labelname", "clsname")
_NAME_HEADERS = (*_SURE_NAME_HEADERS, "name", "label", "class", "category")


class ColumnLayout(Struct, frozen=True):
    """The columns of a line-based format, and what their values mean."""

    columns: Sequence[str]
    """These are names as in the key ``columns``. Any other name is an attribute with numbers."""
    optional: int = 0
    """A row may lack this many of the last columns."""
    headers: Mapping[str, str] = {}
    """Each column has this name in the header. It is empty for columns in a fixed order."""
    normalized: bool = False
    numbered: bool = False
    file_labels: Sequence[str] = ()
    """Each file has the label of all its rows. It is needed if no column holds the class."""
    numbers: Callable[[RowBatch], Numbers] | None = None
    """This function reads the numbers of a format whose rows may be longer than ``columns``."""
    takes_short_rows: Callable[[], bool] = bool
    """This function says whether ``numbers`` reads shorter rows too. It is asked if one is met."""
    remedy: str = "Check the `format`, and that `path` has only files of that format."

    @property
    def least(self) -> int:
        """Gives how many cells every row must have."""
        return len(self.columns) - self.optional

    @property
    def expected(self) -> ExpectedTable:
        if self.headers or self.numbers:
            return ExpectedTable(self.least, headers=self.headers.values())
        return ExpectedTable(self.least, len(self.columns))


def stated_layout(context: ReadContext, **facts: Any) -> ColumnLayout:
    """Gives the layout that the source's ``columns`` state. ``facts`` sets further fields."""
    options = context.options
    columns = list(options.columns)
    needed = max(
        n for n, name in enumerate(columns, 1) if name not in (*FLAG_COLUMNS, "track", "skip")
    )
    return ColumnLayout(
        columns,
        optional=len(columns) - needed,
        headers=dict(zip(options.columns, options.headers, strict=False)),
        file_labels=[options.class_name] * len(context.files.paths) if options.class_name else (),
        remedy=(
            "List every column in `columns`, with `skip` for those that you do not need. Put "
            "double quotes around a name that contains the separator."
        ),
        **{"normalized": options.normalized, **facts},
    )


def by_position(
    context: ReadContext, layout: ColumnLayout, rows: RowBatch
) -> tuple[RowBatch, Positions]:
    """Gives the rows that fit a layout without a header, and the position of each column."""
    columns, is_table = layout.columns, context.options.format.needs_columns
    at: Positions = {name: n for n, name in enumerate(columns) if name != "skip"}
    if is_table:
        rows = _without_headers(context, layout, rows)
    if rows.separator == " " and not layout.numbered:
        rows = _with_whole_names(context, rows, columns, layout.least)
    fits = rows.width >= layout.least
    if "image" in at and not fits.all() and (is_table or rows.separator != " "):
        fits |= (rows.width > at["image"]) & ~have_boxes(rows, at)
    elif "frame" in at and not fits.all() and is_table:
        fits |= ~have_boxes(rows, at)
    elif not fits.all():
        fits |= layout.takes_short_rows()
    if not layout.numbers:
        fits &= rows.width <= len(columns)
    expected = f"{counted(layout.least, 'cell')}: {' '.join(columns[: layout.least])}"
    context.problems.add_each(
        np.flatnonzero(~fits),
        lambda row: (rows.place(row), f"expected {expected}, but found {rows.width[row]}"),
        layout.remedy,
    )
    return rows[fits], at


def _without_headers(context: ReadContext, layout: ColumnLayout, rows: RowBatch) -> RowBatch:
    """Drops a header that repeats ``columns``, and refuses one that may give another order."""
    is_data = np.ones(len(rows), bool)
    starts_a_file = run_starts(rows.file) & (rows.line <= _LATEST_HEADER)
    for row in np.flatnonzero(starts_a_file).tolist():
        cells = rows.row(row)
        if len(cells) >= layout.least and not any(map(is_number, cells)):
            is_data[row] = False
            if [cell.lower() for cell in cells] != layout.columns:
                remedy = (
                    "Give `columns` as a map to the names in the header, such as {x1: xmin, y1: "
                    "ymin}."
                )
                context.problems.add(rows.place(row), "this looks like a header", remedy)
    return rows[is_data]


def have_boxes(rows: RowBatch, at: Positions) -> Mask:
    """Gives one flag per row, which is set if any column that describes a box has a value.

    A row of four zeros that lacks its class or its score has no box.
    """
    has_box = np.zeros(len(rows), bool)
    for position in (position for name, position in at.items() if name not in NOT_OF_A_BOX):
        has_box |= rows.are_filled(position)
        if has_box.all():
            break
    for is_filled in (rows.are_filled(at[name]) for name in ("class", "score") if name in at):
        if not is_filled.all():
            edges = [parse_numbers(rows.column(at[name])) for name in BOX_COLUMNS & at.keys()]
            has_box &= is_filled | np.any(edges, axis=0)
    return has_box


def _with_whole_names(
    context: ReadContext, rows: RowBatch, columns: Sequence[str], least: int
) -> RowBatch:
    """Joins the words of a name such as ``small uav`` in rows that spaces have split too often."""
    names = [at for at, column in enumerate(columns) if column in ("image", "video", "class")]
    is_long = rows.width > least
    if not names or not is_long.any() or "skip" in columns[: names[-1] + 2]:
        return rows
    has_a_word = np.isnan(parse_numbers(rows.column(names[-1] + 1)))
    width = rows.width.copy()
    for row in np.flatnonzero((is_long & has_a_word) | (width > len(columns))).tolist():
        cells = rows.row(row)
        for at in names:
            words = cells[at : at + 1 + len(cells) - least]
            length = _words_in_name(context, words, columns[at : at + 2])
            if length is None:
                break
            cells[at : at + length] = [" ".join(words[:length])]
        rows.cells[rows.first[row] : rows.first[row] + len(cells)] = cells
        width[row] = len(cells)
    return replace(rows, contents=rows.cells, width=width)


def _words_in_name(context: ReadContext, words: list[str], columns: Sequence[str]) -> int | None:
    """Counts how many of the words make the name, or gives None if nothing shows where it ends.

    ``columns`` holds the name's own column and the next one.
    """
    column, *following = columns
    if following in (["image"], ["video"], ["class"]):
        ends = (n for n, word in enumerate(words, 1) if has_extension(word))
        return next(ends, None) if column == "image" else None
    # `IMG 001` may be a name and a stray column, but a detection's image must be the truth's.
    takes_digits = column == "image" and not context.is_truth

    def belongs(word: str) -> bool:
        return (takes_digits and word.isascii() and word.isdigit()) or not (
            _is_numeric(word) or word == "difficult"
        )

    return 1 + len(list(takewhile(belongs, words[1:])))


def _is_numeric(cell: str) -> bool:
    return is_number(cell) or cell.lower().lstrip("+-") in ("nan", "inf", "infinity")


class Headers:
    """Finds each file's header, and remembers it for the later batches of that file."""

    def __init__(self, context: ReadContext, names: Mapping[str, str]) -> None:
        self.context = context
        self.names = names
        self.wanted = [plain_header(name) for name in names.values()]
        # Each file has the position of each wanted column and of CLASS_NAME and TRACK_ID, and then
        # its header's width and line.
        self.found = np.full((len(context.files.paths), len(names) + 4), -1)
        self.surely_names_classes = False
        """A header such as ``class_name`` was found. One such as ``name`` may mean anything."""
        self.track_header = ""
        """The first file that has a TRACK_ID column gives it this name."""
        self.searched: set[int] = set()
        self.video_column: int | None = None
        """The latest header has a name that starts with ``video`` at this position."""

    def below(self, rows: RowBatch) -> tuple[RowBatch, Positions]:
        """Gives the rows that are below their file's header, and the position of each column."""
        files, starts, counts = np.unique(rows.file, return_index=True, return_counts=True)
        for file, start, count in zip(files.tolist(), starts, counts, strict=True):
            if file not in self.searched:
                self.searched.add(file)
                self._search(rows, file, range(start, start + min(count, MOST_TITLE_ROWS)))
        width, line = self.found[rows.file, -2:].T
        is_data = (line > 0) & (rows.line > line)
        self.context.problems.add_each(
            np.flatnonzero(is_data & (rows.width > width)),
            lambda row: (
                rows.place(row),
                f"has {rows.width[row]} cells, but the header has {width[row]}",
            ),
            "Put double quotes around a cell that contains the separator.",
        )
        data = rows[is_data & (rows.width <= width)]
        positions = self.found[data.file, :-2]
        is_uniform = len(data) and (positions == positions[0]).all()
        names = [*self.names, CLASS_NAME, TRACK_ID]
        at = zip(names, positions[0].tolist() if is_uniform else positions.T, strict=True)
        return data, {name: n for name, n in at if name in self.names or np.any(n < _NO_COLUMN)}

    def _search(self, rows: RowBatch, file: int, candidates: range) -> None:
        nearest: tuple[int, int, list[str]] = (-1, 0, [])
        for row in candidates:
            cells = [plain_header(cell) for cell in rows.row(row)]
            fit = sum(name in cells for name in self.wanted)
            if fit > nearest[0]:
                nearest = (fit, row, cells)
            if fit == len(self.wanted):
                break
        _, row, cells = nearest
        if odd := [name for name in self.wanted if cells.count(name) != 1]:
            self._complain(rows.place(row), odd, cells)
        else:
            others = ["" if cell in self.wanted else cell for cell in cells]
            unlisted = self._class_name_column(others), self._track_column(others)
            columns = *map(cells.index, self.wanted), *unlisted
            self.found[file] = [*columns, len(cells), rows.line[row]]
            videos = (at for at, cell in enumerate(cells) if cell.startswith("video"))
            self.video_column = next(videos, None)
            self._refuse_boxes(rows, range(candidates.start, row), columns)

    def _refuse_boxes(self, rows: RowBatch, titles: range, columns: Sequence[int]) -> None:
        """Refuses a row above the header that has a number in each column of the box."""
        edges = [at for name, at in zip(self.names, columns, strict=False) if name in BOX_COLUMNS]
        for row in titles:
            cells = rows.row(row)
            if all(at < len(cells) and is_number(cells[at]) for at in edges):
                what = "looks like a box, but is above the header"
                self.context.problems.add(rows.place(row), what, "Move the header above it.")

    def _class_name_column(self, cells: list[str]) -> int:
        titles = [re.sub("[ _-]", "", cell) for cell in cells]
        found = next((title for title in _NAME_HEADERS if title in titles), None)
        if found is None or "class" not in self.names:
            return _NO_COLUMN
        self.surely_names_classes |= found in _SURE_NAME_HEADERS
        return titles.index(found)

    def _track_column(self, cells: list[str]) -> int:
        is_wanted = self.context.is_truth and "track" not in self.names
        found = track_names(cells) if is_wanted else ()
        if not found:
            return _NO_COLUMN
        self.track_header = self.track_header or found[0]
        return cells.index(found[0])

    def _complain(self, place: Place, odd: list[str], cells: list[str]) -> None:
        what = f"the header has {odd[0]!r} twice"
        if missing := [name for name in odd if name not in cells]:
            what = (
                f"no header has {listing(missing)}. The most similar row has {listing(cells, 20)}"
            )
        self.context.problems.add(place, what, "Check the header names in `columns`.")
