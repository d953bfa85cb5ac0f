"""Reads long JSON lists one piece at a time, and finds the line of an entry for a message."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache, partial
from itertools import chain, pairwise, repeat
from typing import TypeVar

import msgspec
from msgspec import Struct

from pytest_detgate.core.errors import DataError, FileError, Place
from pytest_detgate.core.wording import printable
from pytest_detgate.formats.parsing.text import as_utf8, decode, read_bytes

T = TypeVar("T")

_PIECE_BYTES = 500_000
_BYTES_SEARCHED = 8_000
_BYTES_WORTH_WORKERS = 200_000_000  # These take over a second, and workers half of one to start.
_BETWEEN_OBJECTS = re.compile(rb"\}\s*,(?=\s*\{)")


class JsonList(Struct, frozen=True):
    """A JSON list of objects that may be too large to decode at once.

    It is cut between entries. A cut that falls within a string or an entry leaves a piece that is
    not valid JSON, so a false cut is always noticed.
    """

    read: Callable[[int, int], bytes | memoryview]
    """This function gives the bytes from one offset to another."""
    start: int
    end: int
    is_in_file: bool = False

    @classmethod
    def of(cls, data: bytes | msgspec.Raw) -> JsonList:
        view = memoryview(data)
        return cls(lambda start, end: view[start:end], 0, len(view))

    @classmethod
    def in_file(cls, path: str) -> JsonList:
        """Gives the list that a file holds. It can be pickled, and reads only what is asked for."""
        read = partial(_read_range, path)
        has_mark = read(0, len(codecs.BOM_UTF8)) == codecs.BOM_UTF8
        return cls(read, len(codecs.BOM_UTF8) if has_mark else 0, os.path.getsize(path), True)

    def _cuts(self) -> list[int]:
        """Gives the offsets of the start, of some likely commas between entries, and of the end."""
        commas = [
            near + gap.end() - 1
            for near in range(self.start + _PIECE_BYTES, self.end, _PIECE_BYTES)
            if (gap := _BETWEEN_OBJECTS.search(self.read(near, near + _BYTES_SEARCHED)))
        ]
        return [self.start, *commas, self.end]

    def _between(self, start: int, end: int) -> bytes:
        """Gives the entries from one cut to another as a JSON list of their own."""
        opening, closing = b"[" * (start > self.start), b"]" * (end < self.end)
        return b"".join((opening, self.read(start + len(opening), end), closing))

    def pieces(
        self, decode: Callable[[bytes], T], pure_decode: Callable[[bytes], T] | None = None
    ) -> Generator[tuple[T, float], None, None]:
        """Gives what ``decode`` makes of each piece, and the piece's share of the whole list.

        For a very large file, worker processes call ``pure_decode`` in its place. That must give
        the same result for a sound piece, and raise the decoder's error for any other.
        """
        spans = list(pairwise(self._cuts()))
        done = tried = self.start
        with closing(self._decoded_ahead(spans, pure_decode)) as decoded:
            for piece, (start, end) in zip(decoded, spans, strict=True):
                if piece is None or start != done:
                    if end < self.end and end - done < 2 * (tried - done):
                        continue  # After a false cut, twice as much is tried.
                    try:
                        piece = decode(self._between(done, tried := end))
                    except msgspec.DecodeError as error:
                        if isinstance(error, msgspec.ValidationError) or end == self.end:
                            raise
                        continue
                yield piece, (end - done) / (self.end - self.start)
                done = tried = end

    def _decoded_ahead(
        self, spans: list[tuple[int, int]], pure_decode: Callable[[bytes], T] | None
    ) -> Generator[T | None, None, None]:
        """Gives what a worker made of each span, or None if it is still to be decoded."""
        if pure_decode and self.is_in_file and self.end > _BYTES_WORTH_WORKERS:
            from pytest_detgate.formats.parsing.workers import map_in_workers

            yield from map_in_workers(partial(_try_piece, self, pure_decode), spans)
        else:
            yield from repeat(None, len(spans))


def _read_range(path: str, start: int, end: int) -> bytes:
    with open(path, "rb") as file:
        file.seek(start)
        return file.read(end - start)


def _try_piece(entries: JsonList, decode: Callable[[bytes], T], span: tuple[int, int]) -> T | None:
    """Decodes one piece, or gives None if it has a fault. The caller then finds and tells it."""
    try:
        return decode(entries._between(*span))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None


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
    """Gives the error for text that is not JSON at all, or None if it is JSON."""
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
    """Gives the error for JSON that has other keys or types than the format has."""
    entry = re.search(r"at `\$\.(\w+)\[(\d+)\]", str(error))
    lines = _entry_lines(data, entry[1]) if entry else []
    line = lines[int(entry[2])] if entry and lines else 1
    return FileError(Place(path, line), in_our_words(error), remedy)


def in_our_words(error: Exception) -> str:
    """Rewords an error of the decoder so that it can follow a file name in a message."""
    text = printable(str(error)[:200]).replace("`$.", "`").replace(" - at ", ", at ")
    return text[:1].lower() + text[1:]


def line_finder(key: str, encoding: str | None) -> Callable[[str, int], int | None]:
    """Gives a function that finds the line of a file's nth entry.

    The entries are those of the list under ``key``, or of the whole file if that is a list.
    """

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
        entry_end = at
        pieces = JsonList.of(entries).pieces(msgspec.json.Decoder(list[msgspec.Raw]).decode)
        for entry in chain.from_iterable(piece for piece, _ in pieces):
            start = data.find(entry, entry_end)
            line += _line_breaks(data, at, start)
            at, entry_end = start, start + len(entry)
            lines.append(line)
    return lines


def _line_breaks(data: bytes, start: int, end: int) -> int:
    return data.count(b"\n", start, end) or data.count(b"\r", start, end)
