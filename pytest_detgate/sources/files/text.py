"""From a file to its text."""

from __future__ import annotations

import codecs
import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pytest_detgate.errors import DataError, Place

MAX_FILE_BYTES = 2_000_000_000
MAX_LINE_LENGTH = 1_000_000
ENCODING_REMEDY = "Save it as UTF-8, or state the source's `encoding`: utf-16, cp1252, gbk..."

_LFS_POINTER = b"version https://git-lfs"
_FIRST_READ = 32_768
_READ_ONLY = os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0)
_NUMBER = re.compile(r"[-+]?(?:\d+(?:[.,]\d+|\.)?|[.,]\d+)(?:[eE][-+]?\d+)?")


class FileError(DataError):
    """One problem at one place, in parts, so that those of a kind can be told together."""

    def __init__(self, place: Place, what: str, remedy: str) -> None:
        super().__init__(f"{place}: {what}. {remedy}")
        self.parts = (place, what, remedy)


def unreadable(path: str | Path, error: OSError) -> FileError:
    return FileError(Place(path), f"cannot be read: {error.strerror}", "Check the path.")


def read_bytes(path: str | Path, most: int = MAX_FILE_BYTES) -> bytes:
    """Few system calls and no file object for a small file, as there may be millions of them."""
    try:
        descriptor = os.open(path, _READ_ONLY)
        try:
            data = os.read(descriptor, _FIRST_READ)
            if data.startswith(_LFS_POINTER):
                what = "is a Git LFS pointer, and not the file itself"
                raise FileError(Place(path), what, "Run `git lfs pull`.")
            if not os.read(descriptor, 1):
                return data
            size = os.fstat(descriptor).st_size
            if size > most:
                over = f"is over the limit of {most:,} bytes for one file"
                raise FileError(
                    Place(path), over, "Check the `path`, or split the file into shards."
                )
            with open(descriptor, "rb", closefd=False) as file:
                file.seek(0)
                return file.read(size)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise unreadable(path, error) from None


def decode(data: bytes, path: str | Path, encoding: str | None) -> str:
    try:
        return data.decode(encoding or "utf-8").removeprefix("\ufeff")
    except UnicodeError as error:
        place = Place(path, data.count(b"\n", 0, getattr(error, "start", 0)) + 1)
        raise FileError(place, f"is not {encoding or 'UTF-8'} text", ENCODING_REMEDY) from None


@contextmanager
def sharing_encoding(encoding: str | None) -> Iterator[None]:
    """For a file beside a source's own: another ``encoding`` would mend it and break them."""
    try:
        yield
    except FileError as error:
        place, what, remedy = error.parts
        if remedy == ENCODING_REMEDY:
            remedy = f"Save this file as {encoding or 'UTF-8'}."
        raise FileError(place, what, remedy) from None


def as_utf8(data: bytes, path: str | Path, encoding: str | None) -> bytes:
    if encoding:
        return decode(data, path, encoding).encode(errors="replace")
    return data.removeprefix(codecs.BOM_UTF8)


def read_lines(path: str | Path, encoding: str | None = None) -> list[tuple[int, str]]:
    """Each line that is not blank, stripped, after its 1-based number."""
    lines = enumerate(each_line(as_utf8(read_bytes(path), path, encoding), path), 1)
    return [(number, text) for number, line in lines if (text := line.strip())]


def each_line(data: bytes, path: str | Path) -> Iterator[str]:
    """UTF-8, decoded piece by piece so that a large file is not held twice."""
    file = io.TextIOWrapper(io.BytesIO(data), "utf-8")
    try:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_LENGTH + 2), ""), 1):
            if len(line) > MAX_LINE_LENGTH + 1:
                what = f"this line is over the limit of {MAX_LINE_LENGTH:,} characters"
                remedy = "Check that the file has one row to a line."
                raise FileError(Place(path, number), what, remedy)
            if "\0" in line:
                raise FileError(Place(path, number), "has NUL bytes, unlike text", ENCODING_REMEDY)
            yield line.removeprefix("\ufeff")
    except UnicodeError:
        decode(data, path, None)  # Fails too, and knows the line.
        raise


def as_text(value: object) -> str | None:
    """A JSON scalar as a spec would write it; None for anything else."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).strip() if isinstance(value, str | int | float) else None


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None
