"""Reads a column of numbers that may have decimal commas, and refuses thousands marks."""

from __future__ import annotations

import re
from collections.abc import Mapping

import numpy as np

from pytest_detgate.core.boxes import Floats
from pytest_detgate.core.errors import Place
from pytest_detgate.core.wording import quoted
from pytest_detgate.formats.format import BOX_COLUMNS
from pytest_detgate.formats.parsing.context import ReadContext
from pytest_detgate.formats.parsing.dialect import MAY_BE_THOUSANDS, UNSETTLED
from pytest_detgate.formats.parsing.rows import RowBatch
from pytest_detgate.formats.parsing.values import read_numbers

_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+(?:[eE][-+]?\d+)?")
_MAY_BE_THOUSANDS = re.compile(MAY_BE_THOUSANDS)


def read_column(context: ReadContext, rows: RowBatch, cells: list[str], name: str) -> Floats:
    """Gives one number per cell of a column, which may have decimal commas."""
    return read_numbers(context.problems, with_points(rows, cells), name, rows.place)


def with_points(rows: RowBatch, cells: list[str]) -> list[str]:
    """Gives the cells with a point for each decimal comma."""
    if not rows.decimals or "," not in "".join(cells):
        return cells
    return [cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell for cell in cells]


def refuse_thousands(
    context: ReadContext,
    rows: RowBatch,
    columns: Mapping[str, list[str]],
    numbers: Mapping[str, Floats],
) -> None:
    """Refuses ``1,250`` and ``1.250`` unless that mark is the file's decimal mark.

    Each such cell becomes a problem, and NaN in ``numbers``.
    """
    decimals = _decimal_per_row(rows, columns)
    suspects = [mark for mark in ".," if set(decimals) != {mark}]
    doubtful = sorted(
        (row, name)
        for name, cells in columns.items()
        if any(map("".join(cells).count, suspects))
        for row, cell in enumerate(cells)
        if _MAY_BE_THOUSANDS.fullmatch(cell) and cell[-4] != decimals[row]
    )
    for row, name in doubtful:
        numbers[name][row] = np.nan

    def tell(at: int) -> tuple[Place, str]:
        row, name = doubtful[at]
        return rows.place(row), f"{name} is {quoted(columns[name][row])}"

    remedy = (
        "The mark may be a decimal mark or a thousands mark. Save numbers with no thousands mark."
    )
    context.problems.add_each(range(len(doubtful)), tell, remedy)


def _decimal_per_row(rows: RowBatch, columns: Mapping[str, list[str]]) -> list[str]:
    decimals = list(map(rows.decimals.__getitem__, rows.file.tolist()))
    if UNSETTLED not in decimals:
        return decimals
    cells_of: dict[int, list[str]] = {}
    for row, file in enumerate(rows.file.tolist()):
        if decimals[row] == UNSETTLED:
            cells_of.setdefault(file, []).extend(
                columns[name][row] for name in BOX_COLUMNS & columns.keys()
            )
    # A file of whole numbers says nothing about the marks in the others.
    marked = (cells for cells in cells_of.values() if not "".join(cells).isdecimal())
    common = _mark_of_three_decimals([cell for cells in marked for cell in cells] or [""])
    own = {file: _mark_of_three_decimals(cells) or common for file, cells in cells_of.items()}
    return [own.get(file, rows.decimals[file]) for file in rows.file.tolist()]


def _mark_of_three_decimals(coordinates: list[str]) -> str:
    """Gives the decimal mark if every cell has three digits after it, and else UNSETTLED.

    That mark is unlikely to separate thousands: every coordinate would then be over 1,000 pixels,
    and some over 10,000.
    """
    mark, *others = {cell[-4:-3] for cell in coordinates}
    is_fixed = mark in (".", ",") and not others and max(map(len, coordinates)) > len("9.999")
    return mark if is_fixed else UNSETTLED
