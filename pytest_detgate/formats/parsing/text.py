"""Reads a file as bytes or as lines of text, within the limits on its size."""

from __future__ import annotations

import codecs
import io
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

from pytest_detgate.core.errors import FileError, Place, unreadable

MAX_FILE_BYTES = 2_000_000_000
MAX_LINE_LENGTH = 1_000_000
ENCODING_REMEDY = (
    "Save it as UTF-8, or give the source an `encoding`, such as utf-16, cp1252 or gbk."
)

_LFS_POINTER = b"version https://git-lfs"
_BLOCK_LENGTH = 1 << 14


def read_bytes(path: str | Path, most: int = MAX_FILE_BYTES) -> bytes:
    """Gives a file's contents. It raises FileError for a file of more than ``most`` bytes."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode) and not stat.S_ISDIR(status.st_mode):
            raise not_a_file(path)  # Reading it might never end.
        if status.st_size > most:
            over = f"is over the limit of {most:,} bytes for one file"
            raise FileError(Place(path), over, "Check the `path`, or split the file into shards.")
        with open(path, "rb", buffering=0) as file:
            data = file.read()
    except OSError as error:
        raise unreadable(path, error) from None
    if data.startswith(_LFS_POINTER):
        what = "is a Git LFS pointer, and not the file itself"
        raise FileError(Place(path), what, "Run `git lfs pull`.")
    return data


def not_a_file(path: str | Path) -> FileError:
    return FileError(Place(path), "is a pipe or a device", "Save its contents to a file.")


def as_utf8(data: bytes, path: str | Path, encoding: str | None) -> bytes:
    """Gives the bytes as UTF-8 without a byte order mark. UTF-8 itself is not checked here."""
    if encoding:
        return decode(data, path, encoding).encode(errors="replace")
    return data.removeprefix(codecs.BOM_UTF8)


def decode(data: bytes, path: str | Path, encoding: str | None) -> str:
    """Gives the bytes as text, or raises FileError at the first line that does not fit."""
    try:
        return data.decode(encoding or "utf-8").removeprefix("\ufeff")
    except UnicodeError as error:
        place = Place(path, data.count(b"\n", 0, getattr(error, "start", 0)) + 1)
        raise FileError(place, f"is not {encoding or 'UTF-8'} text", ENCODING_REMEDY) from None


@contextmanager
def sharing_encoding(encoding: str | None) -> Iterator[None]:
    """Changes the advice on a list or a file of names that is not in its source's encoding.

    Another ``encoding`` would fix this file and break the source's own, so the user should save it
    again.
    """
    try:
        yield
    except FileError as error:
        place, what, remedy = error.parts
        if remedy == ENCODING_REMEDY:
            remedy = f"Save this file as {encoding or 'UTF-8'}."
        raise FileError(place, what, remedy) from None


def read_lines(path: str | Path, encoding: str | None = None) -> list[tuple[int, str]]:
    """Gives the 1-based number and the stripped text of each line that is not blank."""
    lines = enumerate(each_line(as_utf8(read_bytes(path), path, encoding), path), 1)
    return [(number, text) for number, line in lines if (text := line.strip())]


def each_line(data: bytes, path: str | Path) -> Iterator[str]:
    """Gives the lines of UTF-8 text. Every kind of line end becomes a line feed."""
    return chain.from_iterable(map(io.StringIO, _line_blocks(data, path)))


def _line_blocks(data: bytes, path: str | Path) -> Iterator[str]:
    """Decodes some whole lines at a time, so that a large file is not held twice."""
    file, first_line = io.TextIOWrapper(io.BytesIO(data), "utf-8"), 1
    try:
        while block := file.read(_BLOCK_LENGTH) + file.readline(MAX_LINE_LENGTH + 2):
            last_line = block.rfind("\n", 0, -1) + 1  # Only the last line can be long.
            if len(block) - last_line > MAX_LINE_LENGTH + 1:
                place = Place(path, first_line + block.count("\n", 0, last_line))
                what = f"this line is over the limit of {MAX_LINE_LENGTH:,} characters"
                raise FileError(place, what, "Check that the file has one row on each line.")
            if "\0" in block:
                place = Place(path, first_line + block.count("\n", 0, block.index("\0")))
                raise FileError(place, "has NUL bytes, so it is not UTF-8 text", ENCODING_REMEDY)
            # Files that were joined keep their byte order marks.
            yield block.removeprefix("\ufeff").replace("\n\ufeff", "\n")
            first_line += block.count("\n")
    except UnicodeError:
        decode(data, path, None)  # This fails too, and it knows the line.
        raise
