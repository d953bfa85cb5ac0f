"""Splits rows that have nothing to clean, as programs write them, with no step for each row."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from pytest_detgate.core.boxes import Floats, Ints
from pytest_detgate.formats.parsing.text import MAX_LINE_LENGTH
from pytest_detgate.formats.parsing.values import json_numbers

ORDINARY_BYTES = bytes({*range(ord("!"), ord("~") + 1)} - set(b'",;'))
"""These are the printable ASCII characters, without quotes and separators."""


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
        return json_numbers(self._text)


def split_plain(lines: bytes, separator: str) -> tuple[PlainCells, Ints] | None:
    """Gives the cells and each line's width, or None if a cell is empty or not ordinary."""
    if len(lines) > MAX_LINE_LENGTH or lines.startswith(b"sep="):
        return None
    text, mark = with_line_feeds(lines).removesuffix(b"\n"), separator.encode()
    marks = np.frombuffer(text.translate(None, ORDINARY_BYTES) + b"\n", np.uint8)
    ends = np.flatnonzero(marks != ord(mark))
    if (marks[ends] != ord("\n")).any():
        return None
    if mark == b",":
        text = text.replace(b"\n", b",")
    else:
        text = text.translate(bytes.maketrans(mark + b"\n", b",,"))
    is_comma = np.frombuffer(b",%b," % text, np.uint8) == ord(",")
    if (is_comma[1:] & is_comma[:-1]).any():
        return None
    return PlainCells(text), np.diff(ends, prepend=-1)


def with_line_feeds(text: bytes) -> bytes:
    """Replaces Windows' line ends. The search for one byte is far quicker than that for two."""
    return text.replace(b"\r\n", b"\n") if b"\r" in text else text
