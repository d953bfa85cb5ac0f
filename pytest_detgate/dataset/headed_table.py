"""A table whose columns are found by their names. Metadata and waivers are such tables."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from pytest_detgate.core.errors import DataError, Place
from pytest_detgate.formats.parsing.dialect import plain_header

Row = tuple[int, list[str]]
"""A row is its line number and its cells."""


def cells_at(rows: Sequence[Row], column: int) -> list[str]:
    """Gives each row's cell in a column. It is empty where the row is too short."""
    return [cells[column] if column < len(cells) else "" for _, cells in rows]


class HeadedTable:
    """The header of a CSV file, and some of the rows below it."""

    def __init__(self, path: Path, header: Row, rows: Sequence[Row]) -> None:
        self.path, (self.header_line, self.header), self.rows = path, header, rows

    def place(self, row: int) -> Place:
        return Place(self.path, self.rows[row][0])

    def position(self, name: str) -> int | None:
        """Gives the position of a column, or None. It raises DataError if two have the name."""
        titles, title = list(map(plain_header, self.header)), plain_header(name)
        if titles.count(title) > 1:
            place = Place(self.path, self.header_line)
            raise DataError(f"{place}: the header has {name!r} twice. Rename one.")
        return titles.index(title) if title in titles else None

    def cells(self, name: str) -> list[str] | None:
        """Gives a column's cell in each row, or None if the header does not have it."""
        return None if (at := self.position(name)) is None else cells_at(self.rows, at)

    def check_width(self, row: int) -> None:
        """Refuses a row that is longer than the header, since its cells may have shifted."""
        if (width := len(self.rows[row][1])) > len(self.header):
            raise DataError(
                f"{self.place(row)}: has {width} cells, but the header on line {self.header_line} "
                f"has {len(self.header)}. Name every column, and put quotes around a value that "
                "contains the separator."
            )
