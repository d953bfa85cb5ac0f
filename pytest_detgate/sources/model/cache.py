"""Results by picture, in one SQLite file per model.

A cache only saves time. Whatever goes wrong with it costs a recomputation, never an error.
"""

from __future__ import annotations

import sqlite3
import zlib
from collections.abc import Callable, Sequence, Set
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import TypeVar

import msgspec

T = TypeVar("T", bound=msgspec.Struct)

MOST_MODELS = 32
MOST_BYTES = 1 << 30
_WAIT_SECONDS = 20
_KEYS_PER_QUERY = 500
# No waiting for the disk: checksums catch what a power cut leaves.
_SETUP = """
    PRAGMA synchronous = OFF;
    PRAGMA journal_mode = TRUNCATE;
    CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, checksum INTEGER, value BLOB);
"""


class Cache:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._database: sqlite3.Connection | None = None

    def read(self, keys: Sequence[str], kind: type[T]) -> dict[str, T]:
        """Those of the entries that are there and sound."""
        decoder = msgspec.msgpack.Decoder(kind)
        entries = {}

        def select(database: sqlite3.Connection) -> None:
            for start in range(0, len(keys), _KEYS_PER_QUERY):
                some = keys[start : start + _KEYS_PER_QUERY]
                query = f"SELECT * FROM entries WHERE key IN ({','.join('?' * len(some))})"
                for key, checksum, value in database.execute(query, some):
                    if isinstance(value, bytes) and checksum == self._checksum(key, value):
                        entries[key] = decoder.decode(value)

        self._attempt(select)
        return entries

    def write(self, key: str, entry: msgspec.Struct) -> None:
        """Commits at once, so that a killed run resumes."""
        value = msgspec.msgpack.encode(entry)
        row = (key, self._checksum(key, value), value)
        self._attempt(lambda database: database.execute("REPLACE INTO entries VALUES (?,?,?)", row))

    def prune(self, keys_in_use: Set[str], model_in_use: Callable[[str], bool]) -> None:
        """Drops the models used longest ago, then this one's other pictures, down to the limits."""

        def drop_other_pictures(database: sqlite3.Connection) -> None:
            database.create_function("in_use", 1, keys_in_use.__contains__)
            if database.execute("DELETE FROM entries WHERE NOT in_use(key)").rowcount:
                database.execute("VACUUM")

        with suppress(OSError):  # Another run may be pruning too.
            files = [(file.stat(), file) for file in self._path.parent.glob("*.sqlite")]
            files.sort(key=lambda entry: entry[0].st_mtime_ns)
            count, size = len(files), sum(status.st_size for status, _ in files)
            for status, file in files:
                if (count > MOST_MODELS or size > MOST_BYTES) and not model_in_use(file.stem):
                    _remove(file)
                    count, size = count - 1, size - status.st_size
            if self._path.stat().st_size > MOST_BYTES:
                self._attempt(drop_other_pictures)

    def close(self) -> None:
        if self._database:
            self._database.close()
        self._database = None

    def _checksum(self, key: object, value: bytes) -> int:
        return zlib.crc32(value, zlib.crc32(ascii((self._path.stem, key)).encode()))

    def _attempt(self, action: Callable[[sqlite3.Connection], object]) -> None:
        """Reopens the file, in case another run has replaced it, before starting it afresh."""
        for afresh in (False, False, True):
            try:
                if afresh:
                    _remove(self._path)
                action(self._database or self._open())
                return
            except (sqlite3.Error, OSError, ValueError):
                self.close()

    def _open(self) -> sqlite3.Connection:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.touch()  # Its date tells `prune` when it was last used.
        self._database = sqlite3.connect(self._path, _WAIT_SECONDS, isolation_level=None)
        self._database.executescript(_SETUP)
        return self._database


class Caches:
    """Several as one. An entry that only a later one has is copied to those before it."""

    def __init__(self, caches: Sequence[Cache]) -> None:
        self._caches = caches

    def read(self, keys: Sequence[str], kind: type[T]) -> dict[str, T]:
        entries: dict[str, T] = {}
        for position, cache in enumerate(self._caches):
            more = cache.read([key for key in keys if key not in entries], kind)
            for earlier, key in product(self._caches[:position], more):
                earlier.write(key, more[key])
            entries |= more
        return entries

    def write(self, key: str, entry: msgspec.Struct) -> None:
        for cache in self._caches:
            cache.write(key, entry)


def _remove(database: Path) -> None:
    for file in (database, Path(f"{database}-journal")):
        file.unlink(missing_ok=True)
