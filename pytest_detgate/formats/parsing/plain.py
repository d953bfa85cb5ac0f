"""Splits rows that have nothing to clean, as programs write them, with no step for each row."""

from __future__ import annotations

from functools import cached_property

import msgspec
import numpy as np

from pytest_detgate.core.boxes import Floats, Ints

ORDINARY_BYTES = bytes({*range(ord("!"), ord("~") + 1)} - set(b'",;'))
"""These are the printable ASCII characters, without quotes and separators."""

_decode_numbers = msgspec.json.Decoder(list[float]).decode
_PACKED_FLOAT = np.dtype([("tag", "u1"), ("value", ">f8")])


class PlainCells:
    """The cells of some rows, end to end. They become strings or numbers when first asked for."""

    def __init__(self, between_commas: bytes) -> None:
        self._text = between_commas

    @cached_property
    def strings(self) -> list[str]:
        """Gives the cells, and then an empty one."""
        return (self._text + b",").decode().split(",")

    @cached_property
    def numbers(self) -> Floats | None:
        """Gives the cells as numbers, or None unless each is one as JSON writes them."""
        try:
            numbers = _decode_numbers(b"[%b]" % self._text)
        except msgspec.DecodeError:
            return None
        # NumPy reads MessagePack's floats in one step, and a list's one by one.
        packed = msgspec.msgpack.encode(numbers)
        start = len(packed) - len(numbers) * _PACKED_FLOAT.itemsize
        return np.frombuffer(packed, _PACKED_FLOAT, offset=start)["value"].astype(np.float64)


def split_plain(lines: str, separator: str) -> tuple[PlainCells, Ints] | None:
    """Gives the cells and each line's width, or None if a cell is empty or not ordinary."""
    text, between = lines.removesuffix("\n").encode(), separator.encode() + b"\n"
    marks = text.translate(None, ORDINARY_BYTES)
    if marks.translate(None, between) or text.startswith(b"sep="):
        return None
    text = text.translate(bytes.maketrans(between, b",,"))
    is_comma = np.frombuffer(b",%b," % text, np.uint8) == ord(",")
    if (is_comma[1:] & is_comma[:-1]).any():
        return None
    ends = np.flatnonzero(np.frombuffer(marks + b"\n", np.uint8) == ord("\n"))
    return PlainCells(text), np.diff(ends, prepend=-1)
