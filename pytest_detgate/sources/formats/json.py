"""JSON: long lists a piece at a time, and the line of an entry when one is needed."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import TypeVar

import msgspec

from pytest_detgate.errors import DataError, Place, printable
from pytest_detgate.sources.files.text import FileError, as_utf8, decode, read_bytes

T = TypeVar("T")

_PIECE_BYTES = 60_000  # Small enough for the allocator to reuse its memory.
_CUT_ATTEMPTS = 3
_BETWEEN_OBJECTS = re.compile(rb"\}\s*,(?=\s*\{)")


@dataclass(frozen=True)
class JsonList:
    """A list of objects, or a run of its entries, that may be too large to hold.

    It is cut between entries. A cut that falls within a string or an entry leaves a piece that
    is not JSON, so none goes unnoticed.
    """

    read: Callable[[int, int], bytes | memoryview]
    """The bytes from one offset to another."""
    start: int
    end: int
    opening: bytes = b""
    closing: bytes = b""

    @classmethod
    def of(cls, data: bytes | msgspec.Raw) -> JsonList:
        view = memoryview(data)
        return cls(lambda start, end: view[start:end], 0, len(view))

    @classmethod
    def in_file(cls, path: str) -> JsonList:
        def read(start: int, end: int) -> bytes:
            # Opened each time, since processes would share an open file's position.
            with open(path, "rb", buffering=0) as file:
                file.seek(start)
                return file.read(end - start)

        has_mark = read(0, len(codecs.BOM_UTF8)) == codecs.BOM_UTF8
        return cls(read, len(codecs.BOM_UTF8) if has_mark else 0, os.path.getsize(path))

    @property
    def size(self) -> int:
        return self.end - self.start

    def pieces(
        self, decode: Callable[[bytes], T], advance: Callable[[float], None] | None = None
    ) -> Iterator[T]:
        """What ``decode`` makes of each piece. ``advance`` is told the share that each is."""
        waiting, start = self.opening, self.start
        while start < self.end:
            end = min(start + max(_PIECE_BYTES, len(waiting)), self.end)
            waiting += self.read(start, end)
            if advance:
                advance((end - start) / self.size)
            start = end
            for cut in _last_cuts(waiting):
                try:
                    piece = decode(waiting[: cut - 1] + b"]")
                except msgspec.ValidationError:
                    raise
                except msgspec.DecodeError:
                    continue
                waiting = b"[" + waiting[cut:]
                yield piece
                break
        yield decode(waiting + self.closing)

    def split(self, most: int) -> list[JsonList]:
        """Runs of about one size."""
        near = self.start + self.size // max(most, 1)
        gap = _BETWEEN_OBJECTS.search(self.read(near, min(near + _PIECE_BYTES, self.end)))
        if gap is None:
            return [self]
        rest = replace(self, start=near + gap.end(), opening=b"[")
        return [replace(self, end=rest.start - 1, closing=b"]"), *rest.split(most - 1)]


def _last_cuts(data: bytes) -> Iterator[int]:
    end = len(data)
    for _ in range(_CUT_ATTEMPTS):
        while (end := data.rfind(b"}", 0, end)) >= 0:
            if found := _BETWEEN_OBJECTS.match(data, end):
                yield found.end()
                break
        else:
            return


@contextmanager
def json_errors(path: str, contents: Callable[[], bytes], remedy: str) -> Iterator[None]:
    """Turns the decoder's errors into ours. ``remedy`` is for JSON of another shape."""
    try:
        yield
    except RecursionError:
        over = "is nested deeper than the limit for JSON, which is Python's recursion limit"
        raise FileError(Place(path), over, "Check that its brackets are closed.") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        data = contents()
        raise _syntax_error(path, data) or _shape_error(path, data, error, remedy) from None


def _syntax_error(path: str, data: bytes) -> FileError | None:
    if not data.isascii():
        decode(data, path, None)
    try:
        msgspec.json.decode(data, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError) as error:
        byte = re.search(r"\(byte (\d+)\)", str(error))
        at = int(byte[1]) if byte else len(data.rstrip())
        place = Place(path, _line_breaks(data, 0, at) + 1)
        if re.search(rb"NaN|Infinity", data[max(at - 1, 0) : at + 9]):
            return FileError(
                place, f"has NaN or infinity, at byte {at:,}", "Numbers must be finite."
            )
        what = f"is not valid JSON: {str(error).removeprefix('JSON is malformed: ')}"
        return FileError(place, what, "Repair the file, or export it again.")
    return None


def _shape_error(path: str, data: bytes, error: Exception, remedy: str) -> FileError:
    entry = re.search(r"at `\$\.(\w+)\[(\d+)\]", str(error))
    lines = _entry_lines(data, entry[1]) if entry else []
    line = lines[int(entry[2])] if entry and lines else 1
    return FileError(Place(path, line), in_our_words(error), remedy)


def in_our_words(error: Exception) -> str:
    text = printable(str(error)[:200]).replace("`$.", "`").replace(" - at ", ", at ")
    return text[:1].lower() + text[1:]


def line_finder(key: str, encoding: str | None) -> Callable[[str, int], int | None]:
    """Finds the line of a file's nth entry in the list under ``key``, or in its only list."""

    @cache
    def lines(path: str) -> list[int]:
        with suppress(DataError):
            return _entry_lines(as_utf8(read_bytes(path), path, encoding), key)
        return []

    return lambda path, nth: next(iter(lines(path)[nth : nth + 1]), None)


def _entry_lines(data: bytes, key: str) -> list[int]:
    lines: list[int] = []
    with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError, KeyError):
        entries = data
        if data[:4096].lstrip()[:1] != b"[":
            entries = bytes(msgspec.json.decode(data, type=dict[str, msgspec.Raw])[key])
        at = data.find(entries) if entries is not data else 0
        line = 1 + _line_breaks(data, 0, at)
        split = msgspec.json.Decoder(list[msgspec.Raw]).decode
        entry_end = at
        for piece in JsonList.of(entries).pieces(split):
            for entry in piece:
                start = data.find(entry, entry_end)
                if breaks := _line_breaks(data, at, start):
                    line += breaks
                at, entry_end = start, start + len(entry)
                lines.append(line)
    return lines


def _line_breaks(data: bytes, start: int, end: int) -> int:
    return data.count(b"\n", start, end) or data.count(b"\r", start, end)
