"""What every reader is given, and the steps that all of them share."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import TypeAlias, TypeVar

from msgspec import Struct

from pytest_detgate.core.errors import FileError, Problems
from pytest_detgate.core.forking import from_children
from pytest_detgate.core.progress import Progress
from pytest_detgate.formats.parsing.files import MAX_FILE_BYTES, Files, as_utf8, read_bytes
from pytest_detgate.spec.sources import Source, TruthSource

BATCH_BYTES = 1 << 18
_PART_BYTES = 200_000
_BYTES_PER_OPENING = 300  # Opening a file costs about as much as parsing these.

T = TypeVar("T")
Part = TypeVar("Part")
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
        """What ``read`` makes of the files, in order. It runs as ``shared`` says."""

        def read_part(files: range) -> Iterator[T]:
            return chain.from_iterable(map(read, self.contents(files, most, convert)))

        return self.shared(read_part, self._parts())

    def shared(self, read: Callable[[Part], Iterable[T]], parts: Sequence[Part]) -> Iterator[T]:
        """What ``read`` makes of each part, in order. After the first part it may run in another
        process, where nothing that it changes is kept."""

        def in_child(part: Part) -> tuple[list[T], float] | None:
            before = self.progress.done
            found = list(read(part))
            return None if self.problems else (found, self.progress.done - before)

        for result, part in zip(from_children(in_child, parts), parts, strict=True):
            found, steps = result or (read(part), 0)
            self.progress.update(steps)
            yield from found

    def _parts(self) -> list[range]:
        """Runs of files that each take a few milliseconds, going by a sample."""
        paths, sizes = self.files.paths, [0]
        with suppress(OSError):
            sizes = list(map(os.path.getsize, paths[:: len(paths) // 16 + 1])) or sizes
        length = _PART_BYTES // (sum(sizes) // len(sizes) + _BYTES_PER_OPENING) + 1
        return [range(len(paths))[at : at + length] for at in range(0, len(paths), length)]

    def contents(
        self, files: range | None = None, most: int = MAX_FILE_BYTES, convert: Convert = as_utf8
    ) -> Iterator[Contents]:
        """Many small files at a time, or one large."""
        batch: Contents = {}
        size = 0
        paths, encoding = self.files.paths, self.source.encoding
        for number in files or range(len(paths)):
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
