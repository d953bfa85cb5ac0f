"""Columns of cells as numbers, with a decimal point or a decimal comma."""

from __future__ import annotations

import re
from collections.abc import Mapping

import numpy as np

from pytest_detgate.boxes import Floats
from pytest_detgate.errors import Place
from pytest_detgate.sources.files.dialect import MAY_BE_THOUSANDS, UNSETTLED
from pytest_detgate.sources.files.problems import quoted
from pytest_detgate.sources.formats.job import Job
from pytest_detgate.sources.formats.table.rows import Rows
from pytest_detgate.sources.formats.values import (
    parse_numbers,
    read_numbers,
)

_BOX = frozenset(("x1", "y1", "x2", "y2", "x", "y", "cx", "cy", "w", "h"))
_DECIMAL_COMMA = re.compile(rb"[-+]?\d*,\d+(?:[eE][-+]?\d+)?")
_MAY_BE_THOUSANDS = re.compile(MAY_BE_THOUSANDS.encode())


def numbers_in(job: Job, rows: Rows, cells: list[bytes], name: str) -> Floats:
    return read_numbers(job.problems, with_points(rows, cells), name, rows.place)


def with_points(rows: Rows, cells: list[bytes]) -> list[bytes]:
    if not rows.decimals or b"," not in b"".join(cells):
        return cells
    return [cell.replace(b",", b".") if _DECIMAL_COMMA.fullmatch(cell) else cell for cell in cells]


def class_number(cell: bytes) -> str:
    """``0.0`` is class 0. What is no whole number stays as it is, to be refused by name."""
    number = parse_numbers([cell.replace(b",", b".")])[0]
    return str(int(number)) if abs(number) < 2**53 and number.is_integer() else cell.decode()


def refuse_thousands(
    job: Job, rows: Rows, columns: Mapping[str, list[bytes]], numbers: Mapping[str, Floats]
) -> None:
    """``1,250`` and ``1.250`` are fractions only where that is the file's decimal mark.
    Elsewhere they are a problem, and become NaN in ``numbers``."""
    decimals = _decimal_per_row(rows, columns)
    suspects = [mark.encode() for mark in ".," if set(decimals) != {mark}]
    doubtful = sorted(
        (row, name)
        for name, cells in columns.items()
        if any(map(b"".join(cells).count, suspects))
        for row, cell in enumerate(cells)
        if _MAY_BE_THOUSANDS.fullmatch(cell) and chr(cell[-4]) != decimals[row]
    )
    for row, name in doubtful:
        numbers[name][row] = np.nan

    def tell(at: int) -> tuple[Place, str]:
        row, name = doubtful[at]
        return rows.place(row), f"{name} is {quoted(columns[name][row])}"

    remedy = "That may be a fraction or a count of thousands. Save numbers with no thousands mark."
    job.problems.add_each(range(len(doubtful)), tell, remedy)


def _decimal_per_row(rows: Rows, columns: Mapping[str, list[bytes]]) -> list[str]:
    decimals = list(map(rows.decimals.__getitem__, rows.file.tolist()))
    if UNSETTLED not in decimals:
        return decimals
    unsettled = [row for row, mark in enumerate(decimals) if mark == UNSETTLED]
    coordinates = [columns[name][row] for name in _BOX & columns.keys() for row in unsettled]
    fixed = _mark_of_three_decimals(coordinates)
    return [fixed if mark == UNSETTLED else mark for mark in decimals]


def _mark_of_three_decimals(coordinates: list[bytes]) -> str:
    """A program that writes three decimals writes them in every cell. As thousands, these would
    all be over 1,000 pixels, and some over 10,000."""
    mark, *others = {cell[-4:-3] for cell in coordinates}
    is_fixed = mark in (b".", b",") and not others and max(map(len, coordinates)) > len("9.999")
    return mark.decode() if is_fixed else UNSETTLED
