"""What every reader is given, and the steps that all of them share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import TypeAlias, TypeVar

from msgspec import Struct

from pytest_detgate.core.errors import FileError, Problems
from pytest_detgate.core.progress import Progress
from pytest_detgate.formats.parsing.files import MAX_FILE_BYTES, Files, as_utf8, read_bytes
from pytest_detgate.spec.sources import Source, TruthSource

BATCH_BYTES = 1 << 18

T = TypeVar("T")
Convert: TypeAlias = Callable[[bytes, str, str | None], bytes]
Contents: TypeAlias = dict[int, bytes]
"""By file number, less any byte order mark."""


class Job(Struct, frozen=True):
    """One source to read. A reader notes each problem, leaves the row or file out, and goes on."""

    source: Source
    files: Files
    problems: Problems
    progress: Progress

    @property
    def is_truth(self) -> bool:
        return isinstance(self.source, TruthSource)

    @property
    def wants_attributes(self) -> bool:
        return isinstance(self.source, TruthSource) and self.source.wants_attributes

    def read_with(
        self,
        read: Callable[[Contents], Iterable[T]],
        most: int = MAX_FILE_BYTES,
        convert: Convert = as_utf8,
    ) -> Iterator[T]:
        """What ``read`` makes of the files, in order."""
        return chain.from_iterable(map(read, self.contents(most, convert)))

    def contents(
        self, most: int = MAX_FILE_BYTES, convert: Convert = as_utf8
    ) -> Iterator[Contents]:
        """Many small files at a time, or one large."""
        batch: Contents = {}
        size = 0
        paths, encoding = self.files.paths, self.source.encoding
        for number in range(len(paths)):
            try:
                data = convert(read_bytes(paths[number], most), paths[number], encoding)
            except FileError as error:
                self.problems.add(*error.parts)
                continue
            size += len(data) + 1
            if size > BATCH_BYTES and batch:
                yield batch
                batch, size = {}, len(data)
            batch[number] = data
        if batch:
            yield batch
