"""Columns of cells as numbers, with a decimal point or a decimal comma."""

from __future__ import annotations

import re

from pytest_detgate.boxes import Floats, Ints
from pytest_detgate.errors import Place
from pytest_detgate.sources.formats.job import Job, Locate, parse_numbers
from pytest_detgate.sources.formats.rows import Rows
from pytest_detgate.sources.problems import quoted

_DECIMAL_COMMA = re.compile(rb"[-+]?\d*,\d+(?:[eE][-+]?\d+)?")
_THOUSANDS = {mark: re.compile(rb"-?[1-9]\d{0,2}[%b]\d{3}" % mark) for mark in (b",", b".")}


def numbers_in(
    job: Job, rows: Rows, cells: list[bytes], name: str, row_of: Ints | None = None
) -> Floats:
    """``row_of`` gives each cell's row, where the cells are not one column."""

    def locate(cell: int) -> Place:
        return rows.place(cell if row_of is None else row_of[cell])

    _check_thousands(job, rows, cells, name, locate)
    return job.numbers(with_points(rows, cells), name, locate)


def with_points(rows: Rows, cells: list[bytes]) -> list[bytes]:
    if not rows.has_commas or b"," not in b"".join(cells):
        return cells
    return [cell.replace(b",", b".") if _DECIMAL_COMMA.fullmatch(cell) else cell for cell in cells]


def class_number(cell: bytes) -> str:
    """``0.0`` is class 0. What is no whole number stays as it is, to be refused by name."""
    number = parse_numbers([cell.replace(b",", b".")])[0]
    return str(int(number)) if abs(number) < 2**53 and number.is_integer() else cell.decode()


def _check_thousands(job: Job, rows: Rows, cells: list[bytes], name: str, locate: Locate) -> None:
    """Spreadsheets write 1250 as 1,250, or as 1.250 between semicolons. Another cell with
    that mark, such as 0,5, shows that it is a decimal one."""
    mark = b"." if rows.separator == ";" else b","
    if (mark == b"," and not rows.has_commas) or mark not in b"".join(cells):
        return
    marked = [at for at, cell in enumerate(cells) if mark in cell]
    # A program that writes three decimals writes them in every cell.
    is_fixed_width = mark == b"." and len(marked) == len(cells)
    if not is_fixed_width and all(_THOUSANDS[mark].fullmatch(cells[at]) for at in marked):
        job.problems.add_each(
            marked,
            lambda at: (locate(at), f"{name} is {quoted(cells[at])}"),
            "That may be a fraction or a count of thousands. Save numbers with no thousands mark.",
        )
