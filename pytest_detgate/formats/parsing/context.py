"""The one argument of every reader, which also loads the source's files in batches."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeAlias

from msgspec import Struct

from pytest_detgate.core.errors import FileError, Problems
from pytest_detgate.core.progress import Progress
from pytest_detgate.formats.format import ReadOptions
from pytest_detgate.formats.parsing.files import SourceFiles
from pytest_detgate.formats.parsing.text import MAX_FILE_BYTES, as_utf8, read_bytes

BATCH_BYTES = 100_000

FileBatch: TypeAlias = dict[int, bytes]
"""The contents of some files, by their index in ``SourceFiles``, without a byte order mark."""


class ReadContext(Struct, frozen=True):
    """One source that is being read.

    A reader adds each fault to ``problems``, leaves that row or file out, and goes on. So the user
    hears of all faults at once.
    """

    options: ReadOptions
    files: SourceFiles
    problems: Problems
    progress: Progress

    @property
    def is_truth(self) -> bool:
        return self.options.is_truth

    def file_batches(
        self,
        most: int = MAX_FILE_BYTES,
        convert: Callable[[bytes, str, str | None], bytes] = as_utf8,
    ) -> Iterator[FileBatch]:
        """Gives many small files at a time, or one large file.

        A file may have ``most`` bytes. ``convert`` is given its bytes, its path and the encoding.
        """
        batch: FileBatch = {}
        size = 0
        for number, path in enumerate(self.files.paths):
            try:
                data = convert(read_bytes(path, most), path, self.options.encoding)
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
