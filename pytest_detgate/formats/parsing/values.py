"""Columns of text as numbers, scores and flags."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import AnyStr, TypeAlias

import msgspec
import numpy as np

from pytest_detgate.core.boxes import Floats, Mask
from pytest_detgate.core.errors import Place, Problems
from pytest_detgate.core.wording import quoted

Locate: TypeAlias = Callable[[int], Place]

_decode_numbers = msgspec.json.Decoder(list[float]).decode
_FLAGS = {
    **dict.fromkeys(("", "0", "0.0", "false", "no", "none", "unspecified"), False),
    **dict.fromkeys(("1", "1.0", "true", "yes", "difficult"), True),
}


def read_numbers(problems: Problems, cells: Sequence[AnyStr], name: str, locate: Locate) -> Floats:
    """NaN stands where a cell is no finite number, which is noted as a problem."""
    numbers = parse_numbers(cells)

    def tell(row: int) -> tuple[Place, str]:
        found = f"is {quoted(cells[row])}" if cells[row] else "is missing"
        return locate(row), f"{name} {found}"

    remedy = "It must be a finite number, such as 12 or 0.5."
    problems.add_each(np.flatnonzero(np.isnan(numbers)), tell, remedy)
    return numbers


def read_scores(problems: Problems, cells: Sequence[AnyStr], locate: Locate) -> Floats:
    """NaN stands for an empty cell: a box with no score."""
    if all(cells):
        return np.nan_to_num(read_numbers(problems, cells, "the score", locate))
    scores = np.full(len(cells), np.nan)
    rows = [row for row, cell in enumerate(cells) if cell]
    given = list(filter(None, cells))
    scores[rows] = read_scores(problems, given, lambda row: locate(rows[row]))
    return scores


def read_flags(problems: Problems, cells: Sequence[str], name: str, locate: Locate) -> Mask:
    meaning = {cell: _FLAGS.get(cell.strip().lower()) for cell in set(cells)}
    if None in meaning.values():
        problems.add_each(
            [row for row, cell in enumerate(cells) if meaning[cell] is None],
            lambda row: (locate(row), f"{name} is {quoted(cells[row])}"),
            "It must be 0 or 1.",
        )
    return np.fromiter(map(meaning.get, cells), bool, len(cells))


def parse_numbers(cells: Sequence[str] | Sequence[bytes]) -> Floats:
    """NaN where a cell is no finite number."""
    is_bytes = bool(cells) and isinstance(cells[0], bytes)
    joined = b",".join(cells) if is_bytes else ",".join(cells).encode()  # type: ignore[arg-type]
    # Most numbers are also JSON, whose decoder is much quicker than `float`.
    with suppress(msgspec.DecodeError):
        if len(numbers := _decode_numbers(b"[%b]" % joined)) == len(cells):
            return np.fromiter(numbers, np.float64, len(numbers))
    return np.fromiter(map(_number, cells), np.float64, len(cells))


def _number(cell: str | bytes) -> float:
    text = cell.decode(errors="replace") if isinstance(cell, bytes) else cell
    try:
        number = float(text)
    except ValueError:
        return math.nan
    # `float` reads 1_0 as ten.
    return number if math.isfinite(number) and "_" not in text else math.nan
