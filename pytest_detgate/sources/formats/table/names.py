"""Names of several words, in a table whose cells are parted by spaces."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile

import numpy as np
from msgspec.structs import replace

from pytest_detgate.sources.files.text import is_number
from pytest_detgate.sources.formats.job import Job
from pytest_detgate.sources.formats.table.rows import Rows
from pytest_detgate.sources.formats.values import (
    parse_numbers,
)
from pytest_detgate.sources.images.ids import has_extension


def with_whole_names(job: Job, rows: Rows, columns: Sequence[str], least: int) -> Rows:
    """The spare words of a row belong to its names: ``small uav``."""
    names = [at for at, column in enumerate(columns) if column in ("image", "class")]
    is_long = rows.width > least
    if not names or not is_long.any() or "skip" in columns[: names[-1] + 2]:
        return rows
    has_a_word = np.isnan(parse_numbers(rows.column(names[-1] + 1)))
    width = rows.width.copy()
    for row in np.flatnonzero((is_long & has_a_word) | (width > len(columns))).tolist():
        cells = rows.row(row)
        for at in names:
            words = cells[at : at + 1 + len(cells) - least]
            length = _words_in_name(job, words, columns[at : at + 2])
            if length is None:
                break
            cells[at : at + length] = [b" ".join(words[:length])]
        rows.cells[rows.first[row] : rows.first[row] + len(cells)] = cells
        width[row] = len(cells)
    return replace(rows, width=width)


def _words_in_name(job: Job, words: list[bytes], columns: Sequence[str]) -> int | None:
    """``columns`` are the name's and the next. None where nothing shows the end of the name."""
    column, *following = columns
    if following in (["image"], ["class"]):
        ends = (n for n, word in enumerate(words, 1) if has_extension(word.decode()))
        return next(ends, None) if column == "image" else None
    # `IMG 001` may be a name and a stray column, but a detection's image must be the truth's.
    takes_digits = column == "image" and not job.is_truth

    def belongs(word: bytes) -> bool:
        return (takes_digits and word.isdigit()) or not (_is_numeric(word) or word == b"difficult")

    return 1 + len(list(takewhile(belongs, words[1:])))


def _is_numeric(cell: bytes) -> bool:
    return is_number(cell.decode()) or cell.lower().lstrip(b"+-") in (b"nan", b"inf", b"infinity")
