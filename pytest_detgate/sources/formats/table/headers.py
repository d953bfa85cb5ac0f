"""Finding a table's named columns in each file's header."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from pytest_detgate.boxes import Ints
from pytest_detgate.errors import Place, listing
from pytest_detgate.sources.files.dialect import MOST_TITLE_ROWS, plain_header
from pytest_detgate.sources.formats.job import Job
from pytest_detgate.sources.formats.table.rows import Rows

Positions = dict[str, int | Ints]
"""Where each column is: in every row, or row by row."""


class Headers:
    def __init__(self, job: Job, names: Mapping[str, str]) -> None:
        self.job = job
        self.names = names
        self.wanted = [plain_header(name) for name in names.values()]
        # Per file: where each wanted column is, then the header's width and its line.
        self.found = np.full((len(job.files.paths), len(names) + 2), -1)
        self.searched: set[int] = set()

    def below(self, rows: Rows) -> tuple[Rows, Positions]:
        """The rows of data, and where each column is in them."""
        files, starts, counts = np.unique(rows.file, return_index=True, return_counts=True)
        for file, start, count in zip(files.tolist(), starts, counts, strict=True):
            if file not in self.searched:
                self.searched.add(file)
                self._search(rows, file, range(start, start + min(count, MOST_TITLE_ROWS)))
        width, line = self.found[rows.file, -2:].T
        is_data = (line > 0) & (rows.line > line)
        self.job.problems.add_each(
            np.flatnonzero(is_data & (rows.width > width)),
            lambda row: (
                rows.place(row),
                f"has {rows.width[row]} cells, and the header {width[row]}",
            ),
            "Put double quotes round a cell that holds the separator.",
        )
        data = rows[is_data & (rows.width <= width)]
        positions = self.found[data.file, :-2]
        if len(data) and (positions == positions[0]).all():
            return data, dict(zip(self.names, positions[0].tolist(), strict=True))
        return data, dict(zip(self.names, positions.T, strict=True))

    def _search(self, rows: Rows, file: int, candidates: range) -> None:
        nearest: tuple[int, int, list[str]] = (-1, 0, [])
        for row in candidates:
            cells = [plain_header(cell.decode()) for cell in rows.row(row)]
            fit = sum(name in cells for name in self.wanted)
            if fit > nearest[0]:
                nearest = (fit, row, cells)
            if fit == len(self.wanted):
                break
        _, row, cells = nearest
        if odd := [name for name in self.wanted if cells.count(name) != 1]:
            self._complain(rows.place(row), odd, cells)
        else:
            self.found[file] = [*map(cells.index, self.wanted), len(cells), rows.line[row]]

    def _complain(self, place: Place, odd: list[str], cells: list[str]) -> None:
        what = f"the header has {odd[0]!r} twice"
        if missing := [name for name in odd if name not in cells]:
            what = f"no header has {listing(missing)}; the nearest row has {listing(cells, 20)}"
        self.job.problems.add(place, what, "Check the header names in `columns`.")
