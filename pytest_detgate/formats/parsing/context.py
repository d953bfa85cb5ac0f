"""The one argument of every reader, which also loads the source's files in batches."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from hashlib import sha256
from typing import TypeAlias

from msgspec import Struct

from pytest_detgate.core.errors import FileError, Problems
from pytest_detgate.core.progress import Progress
from pytest_detgate.formats.format import ReadOptions
from pytest_detgate.formats.parsing.files import SourceFiles
from pytest_detgate.formats.parsing.text import MAX_FILE_BYTES, as_utf8, read_bytes

BATCH_BYTES = 100_000
_BYTES_HASHED_AT_ONCE = 8_000_000  # After each block, the thread waits for the GIL.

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
    digests: dict[str, str] = {}
    """Each of a model's files gets the SHA-256 of its content here when it is read."""

    @property
    def is_truth(self) -> bool:
        return self.options.is_truth

    @contextmanager
    def hashing_in_a_thread(self) -> Iterator[None]:
        """Fills ``digests`` beside a reader that does not use ``file_batches``."""

        def hash_files() -> None:
            for path in filter(os.path.isfile, () if self.is_truth else self.files.paths):
                with suppress(OSError), open(path, "rb") as file:  # The reader reports it.
                    digest = sha256()
                    while block := file.read(_BYTES_HASHED_AT_ONCE):
                        digest.update(block)
                    self.digests[path] = digest.hexdigest()

        with ThreadPoolExecutor(1) as pool:
            hashed = pool.submit(hash_files)
            yield
            hashed.result()

    def digest(self) -> str:
        """Gives the SHA-256 of the one file that was read, or of the ids and content of several."""
        if len(self.digests) == 1:
            return next(iter(self.digests.values()))
        files = zip(self.files.paths, self.files.ids, strict=True)
        lines = [f"{self.digests[path]} {name}\n" for path, name in files if path in self.digests]
        return sha256("".join(sorted(lines)).encode()).hexdigest()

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
                data = read_bytes(path, most)
                if not self.is_truth:
                    self.digests[path] = sha256(data).hexdigest()
                data = convert(data, path, self.options.encoding)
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
