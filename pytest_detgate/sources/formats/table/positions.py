"""Finding a table's columns by their order, where no header names them."""

from __future__ import annotations

import numpy as np

from pytest_detgate.boxes import Mask
from pytest_detgate.errors import counted
from pytest_detgate.sources.files.text import is_number
from pytest_detgate.sources.formats.job import Job
from pytest_detgate.sources.formats.table.headers import Positions
from pytest_detgate.sources.formats.table.layout import Layout
from pytest_detgate.sources.formats.table.names import with_whole_names
from pytest_detgate.sources.formats.table.rows import Rows

_LATEST_HEADER = 100


def by_position(job: Job, layout: Layout, rows: Rows) -> tuple[Rows, Positions]:
    columns, is_table = layout.columns, job.source.format == "table"
    at: Positions = {name: n for n, name in enumerate(columns) if name != "skip"}
    if is_table:
        rows = _without_headers(job, layout, rows)
    if rows.separator == " " and not layout.numbered:
        rows = with_whole_names(job, rows, columns, layout.least)
    fits = rows.width >= layout.least
    if "image" in at and not fits.all() and (is_table or rows.separator != " "):
        fits |= (rows.width > at["image"]) & ~have_boxes(rows, at)
    if not layout.numbers:
        fits &= rows.width <= len(columns)
    expected = f"{counted(layout.least, 'cell')}: {' '.join(columns[: layout.least])}"
    job.problems.add_each(
        np.flatnonzero(~fits),
        lambda row: (rows.place(row), f"expected {expected}, and found {rows.width[row]}"),
        layout.remedy,
    )
    return rows[fits], at


def _without_headers(job: Job, layout: Layout, rows: Rows) -> Rows:
    """A header may give another order than ``columns`` does, so only their echo passes."""
    is_data = np.ones(len(rows), bool)
    starts_a_file = (np.diff(rows.file, prepend=-1) != 0) & (rows.line <= _LATEST_HEADER)
    for row in np.flatnonzero(starts_a_file).tolist():
        cells = rows.row(row)
        if len(cells) >= layout.least and not any(is_number(cell.decode()) for cell in cells):
            is_data[row] = False
            if [cell.decode().lower() for cell in cells] != layout.columns:
                remedy = "Give `columns` as a map to its names, such as {x1: xmin, y1: ymin}."
                job.problems.add(rows.place(row), "this looks like a header", remedy)
    return rows[is_data]


def have_boxes(rows: Rows, at: Positions) -> Mask:
    has_box = np.zeros(len(rows), bool)
    for position in (position for name, position in at.items() if name != "image"):
        has_box |= np.fromiter(rows.column(position), bool, len(rows))
        if has_box.all():
            break
    return has_box
