"""Converts columns of text to numbers, scores and flags."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from typing import TypeAlias

import msgspec
import numpy as np

from pytest_detgate.core.boxes import Floats, Mask
from pytest_detgate.core.errors import Place, Problems
from pytest_detgate.core.image_ids import has_extension
from pytest_detgate.core.wording import quoted

Locate: TypeAlias = Callable[[int], Place]
"""This function gives the file and line of a row."""

_NUMBER = re.compile(r"[-+]?(?:\d+(?:[.,]\d+|\.)?|[.,]\d+)(?:[eE][-+]?\d+)?")
_decode_numbers = msgspec.json.Decoder(list[float]).decode
_PACKED_FLOAT = np.dtype([("tag", "u1"), ("value", ">f8")])
_FLAGS = {
    **dict.fromkeys(("", "0", "0.0", "-1", "false", "no", "none", "unspecified"), False),
    **dict.fromkeys(("1", "1.0", "true", "yes", "difficult"), True),
}


def read_numbers(problems: Problems, cells: Sequence[str], name: str, locate: Locate) -> Floats:
    """Gives one number per cell. A cell that is no finite number becomes NaN and a problem."""
    numbers = parse_numbers(cells)

    def tell(row: int) -> tuple[Place, str]:
        found = f"is {quoted(cells[row])}" if cells[row] else "is missing"
        return locate(row), f"{name} {found}"

    remedy = "It must be a finite number, such as 0.5 or 1250, with no thousands mark."
    problems.add_each(np.flatnonzero(np.isnan(numbers)), tell, remedy)
    return numbers


def read_scores(problems: Problems, cells: Sequence[str], locate: Locate) -> Floats:
    """Gives one score per cell. An empty cell means that the box has no score, and becomes NaN."""
    if all(cells):
        return np.nan_to_num(read_numbers(problems, cells, "the score", locate))
    scores = np.full(len(cells), np.nan)
    rows = [row for row, cell in enumerate(cells) if cell]
    given = list(filter(None, cells))
    scores[rows] = read_scores(problems, given, lambda row: locate(rows[row]))
    return scores


def read_flags(problems: Problems, cells: Sequence[str], name: str, locate: Locate) -> Mask:
    """Gives one flag per cell. A cell that means neither yes nor no becomes a problem."""
    meaning = {cell: _FLAGS.get(cell.strip().lower()) for cell in set(cells)}
    if None in meaning.values():
        problems.add_each(
            [row for row, cell in enumerate(cells) if meaning[cell] is None],
            lambda row: (locate(row), f"{name} is {quoted(cells[row])}"),
            "It must be 0 or 1.",
        )
    return np.fromiter(map(meaning.get, cells), bool, len(cells))


def parse_numbers(cells: Sequence[str]) -> Floats:
    """Gives one number per cell, which is NaN where the cell is no finite number."""
    numbers = json_numbers(",".join(cells).encode(errors="replace"))
    if numbers is not None and len(numbers) == len(cells):
        return numbers
    return np.fromiter(map(_number, cells), np.float64, len(cells))


def json_numbers(between_commas: bytes) -> Floats | None:
    """Reads numbers far quicker than ``float`` does. It gives None unless all are valid JSON."""
    try:
        numbers = _decode_numbers(b"[%b]" % between_commas)
    except msgspec.DecodeError:
        return None
    # NumPy reads MessagePack's floats in one step, and a list's one by one.
    packed = msgspec.msgpack.encode(numbers)
    start = len(packed) - len(numbers) * _PACKED_FLOAT.itemsize
    return np.frombuffer(packed, _PACKED_FLOAT, offset=start)["value"].astype(np.float64)


def _number(cell: str) -> float:
    try:
        number = float(cell)
    except ValueError:
        return math.nan
    # `float` also reads 1_0 as ten.
    return number if math.isfinite(number) and "_" not in cell else math.nan


def as_text(value: object) -> str | None:
    """Gives a JSON scalar as a spec would write it, and None for anything else."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).strip() if isinstance(value, str | int | float) else None


def is_number(cell: str) -> bool:
    """Says whether the cell is a number with a decimal point, a decimal comma or neither."""
    return _NUMBER.fullmatch(cell) is not None


def is_whole(number: float, least: float, most: float = math.inf) -> bool:
    """Says whether a number is whole and lies within the bounds."""
    return least <= number <= most and number.is_integer()


def are_ids_and_names(pairs: set[tuple[str, str]], is_sure: bool) -> bool:
    """Says whether these are class ids and their names. Unless sure, they must be one to one."""
    ids, names = {number for number, _ in pairs}, {name for _, name in pairs}
    if not pairs or not all(map(is_number, ids)) or all(map(is_number, names)):
        return False
    return is_sure or (len(ids) == len(names) == len(pairs) and not any(map(has_extension, names)))
