"""Results by picture, in one SQLite file per model.

A cache only saves time. Whatever goes wrong with it costs a recomputation, never an error.
"""

from __future__ import annotations

import json
import sqlite3
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from pytest_detgate.inference.detector import ImageDetections, ModelInfo
from pytest_detgate.inference.host import ModelHost

MOST_MODELS = 32
MOST_BYTES = 1 << 30
_WAIT_SECONDS = 20
_DECODER = msgspec.msgpack.Decoder(ImageDetections | ModelInfo)
_AMONG = "IN (SELECT value FROM json_each(?))"
# No waiting for the disk: checksums catch what a power cut leaves.
_SETUP = """
    PRAGMA synchronous = OFF;
    PRAGMA journal_mode = TRUNCATE;
    CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, checksum INTEGER, value BLOB);
"""


class Results:
    """This run's specs share one file. Each also has a lasting one, if it has a key for it."""

    def __init__(self, keys: list[str], folder: Path, key: str | None, host: ModelHost) -> None:
        self._keys, self._started = keys, host.started
        self._this_run, self._lasting = _File(folder / "results.sqlite"), None
        if key and host.cache_dir:
            self._lasting = _File(host.cache_dir / "models" / f"{key}.sqlite")
        self.entries = self._lasting.read(keys) if self._lasting else {}
        shared = self._this_run.read([key for key in keys if key not in self.entries])
        self.entries |= shared
        if self._lasting:
            for pair in shared.items():
                self._lasting.write(*pair)

    def add(self, key: str, entry: ImageDetections | ModelInfo) -> None:
        self.entries[key] = entry
        self._this_run.write(key, entry)
        if self._lasting:
            self._lasting.write(key, entry)

    def close(self) -> None:
        self._this_run.close()
        if self._lasting:
            with suppress(OSError):  # Another run may be pruning too.
                self._lasting.prune(self._keys, self._started)
            self._lasting.close()


class _File:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._database: sqlite3.Connection | None = None

    def read(self, keys: Sequence[str]) -> dict[str, Any]:
        """Those of the entries that are there and sound."""
        rows = self._execute(f"SELECT * FROM entries WHERE key {_AMONG}", json.dumps(keys))
        return {
            key: _DECODER.decode(value)
            for key, checksum, value in rows
            if isinstance(value, bytes) and checksum == self._checksum(key, value)
        }

    def write(self, key: str, entry: ImageDetections | ModelInfo) -> None:
        """Commits at once, so that a killed run resumes."""
        value = msgspec.msgpack.encode(entry)
        self._execute("REPLACE INTO entries VALUES (?,?,?)", key, self._checksum(key, value), value)

    def prune(self, keys_in_use: Sequence[str], started: float) -> None:
        """Drops the models used longest ago, then this one's other pictures, down to the limits."""
        files = [(file.stat(), file) for file in self._path.parent.glob("*.sqlite")]
        count, size = len(files), sum(status.st_size for status, _ in files)
        for status, file in sorted(files, key=lambda entry: entry[0].st_mtime_ns):
            is_in_use = file == self._path or status.st_mtime >= started
            if (count > MOST_MODELS or size > MOST_BYTES) and not is_in_use:
                _remove(file)
                count, size = count - 1, size - status.st_size
        if self._path.stat().st_size > MOST_BYTES:
            self._execute(f"DELETE FROM entries WHERE key NOT {_AMONG}", json.dumps(keys_in_use))
            if self._execute("SELECT changes()") != [(0,)]:
                self._execute("VACUUM")

    def close(self) -> None:
        if self._database:
            self._database.close()
        self._database = None

    def _checksum(self, key: object, value: bytes) -> int:
        return zlib.crc32(value, zlib.crc32(ascii((self._path.stem, key)).encode()))

    def _execute(self, statement: str, *values: object) -> list[Any]:
        """Reopens the file, in case another run has replaced it, before starting it afresh."""
        for afresh in (False, False, True):
            try:
                if afresh:
                    _remove(self._path)
                return (self._database or self._open()).execute(statement, values).fetchall()
            except (sqlite3.Error, OSError, ValueError):
                self.close()
        return []

    def _open(self) -> sqlite3.Connection:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.touch()  # Its date tells `prune` when it was last used.
        self._database = sqlite3.connect(self._path, timeout=_WAIT_SECONDS, isolation_level=None)
        self._database.executescript(_SETUP)
        return self._database


def _remove(database: Path) -> None:
    for file in (database, Path(f"{database}-journal")):
        file.unlink(missing_ok=True)
