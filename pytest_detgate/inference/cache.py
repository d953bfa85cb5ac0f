"""Keeps the results of each image or video, and chooses those on which to check them.

A cache only saves time. If it is damaged or cannot be opened, the model runs again.
"""

from __future__ import annotations

import shutil
import uuid
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import diskcache
import msgspec
import numpy as np

from pytest_detgate.inference import ModelHost
from pytest_detgate.inference.detector import MODEL_INFO_KEY, ImageDetections, ModelOutput
from pytest_detgate.inference.identity import ModelIdentity

MOST_BYTES = 1 << 30


class ResultCache:
    """Holds one model's results in two stores: one for this run, and one that lasts.

    A *pass* is the work of one loaded model for one spec. Each result records its pass, because
    a key cannot prove that two passes had the same model.
    """

    def __init__(self, model: ModelIdentity, host: ModelHost, keys: Collection[str]) -> None:
        self._pass_id = uuid.uuid4().hex
        self._stores = [_Store(host.run_dir / "results", model.run_key)]
        self._of_this_run = self._stores[0].read(keys)
        self._of_earlier_runs: dict[str, _Record] = {}
        if model.lasting_key and host.cache_dir:
            self._stores.append(_Store(host.cache_dir / "results", model.lasting_key))
            absent = [key for key in keys if key not in self._of_this_run]
            self._of_earlier_runs = self._stores[1].read(absent)

    @property
    def found(self) -> dict[str, ModelOutput]:
        """Gives the results that either store had when the cache was opened."""
        return {key: record.output for key, record in self._records().items()}

    @property
    def lasting_keys(self) -> Collection[str]:
        """The results under these keys were found in the lasting store."""
        return self._of_earlier_runs.keys()

    def passes(self) -> list[dict[str, ModelOutput]]:
        """Gives the detections of each pass. Each pass must be checked separately."""
        passes: dict[str, dict[str, ModelOutput]] = defaultdict(dict)
        for key, record in self._records().items():
            if key != MODEL_INFO_KEY:
                passes[record.pass_id][key] = record.output
        return list(passes.values())

    def add(self, key: str, output: ModelOutput) -> None:
        """Stores a result at once, so that a run that is killed can resume."""
        for store in self._stores:
            store.write({key: _Record(self._pass_id, output)})

    def keep_shared(self) -> None:
        """Copies the results of this run's other specs to the lasting store."""
        for lasting in self._stores[1:]:
            lasting.write(self._of_this_run)

    def discard(self) -> None:
        """Removes every pass that gave a result here, including its results for other images."""
        passes = {self._pass_id, *(record.pass_id for record in self._records().values())}
        for store in self._stores:
            store.remove(passes)
        self._of_this_run, self._of_earlier_runs = {}, {}

    def close(self) -> None:
        for lasting in self._stores[1:]:
            lasting.shrink()
        for store in self._stores:
            store.close()

    def _records(self) -> dict[str, _Record]:
        return self._of_earlier_runs | self._of_this_run


def keys_to_check(results: Mapping[str, ImageDetections]) -> set[str]:
    """Chooses the images or videos on which a change of the model is most likely to show.

    New weights change any score. A new threshold, cap, size filter or class filter changes only
    some images. So this takes the extreme image for each of these, and one with no detection.
    """
    empty = [key for key, found in results.items() if not found.rows]
    keys = [key for key, found in results.items() if found.rows]
    if not keys:  # Another model would also find nothing in most images, so take them all.
        return set(empty)
    tables = [results[key].table for key in keys]
    counts = list(map(len, tables))
    rows, image_of_row = np.concatenate(tables), np.repeat(np.arange(len(keys)), counts)
    scores, areas = rows[:, 4], (rows[:, 2] - rows[:, 0]) * (rows[:, 3] - rows[:, 1])
    extremes = [scores.argmin(), scores.argmax(), areas.argmin(), areas.argmax()]
    chosen = {keys[number] for number in (*image_of_row[extremes], np.argmax(counts))}

    classes = {key: results[key].classes for key in keys}
    shown = set().union(*(classes[key] for key in chosen))
    for key in sorted(keys, key=lambda key: -len(classes[key])):
        if not classes[key] <= shown:
            chosen.add(key)
            shown |= classes[key]
    return chosen.union(empty[:1])


class _Record(msgspec.Struct, frozen=True, array_like=True):
    """One result as it is stored."""

    pass_id: str
    output: ModelOutput


class _Store:
    """The part of a cache folder that holds one model's records."""

    _decode = msgspec.msgpack.Decoder(_Record).decode

    def __init__(self, folder: Path, model_key: str) -> None:
        self._folder = folder
        self._prefix = f"{model_key}/"
        self._cache: diskcache.Cache | None = None
        self._is_usable = True

    def read(self, keys: Collection[str]) -> dict[str, _Record]:
        """Gives those of the records that are present and undamaged."""

        def get_all(cache: diskcache.Cache) -> dict[str, Any]:
            with cache.transact():
                return {key: cache.get(self._prefix + key) for key in keys}

        return {
            key: self._decode(value[4:])
            for key, value in (self._attempt(get_all) or {}).items()
            if isinstance(value, bytes) and value[:4] == self._checksum(key, value[4:])
        }

    def write(self, records: Mapping[str, _Record]) -> None:
        def set_all(cache: diskcache.Cache) -> None:
            with cache.transact():
                for key, record in records.items():
                    value = msgspec.msgpack.encode(record)
                    tag = self._prefix + record.pass_id
                    cache.set(self._prefix + key, self._checksum(key, value) + value, tag=tag)

        self._attempt(set_all)

    def remove(self, passes: Iterable[str]) -> None:
        self._attempt(lambda cache: [cache.evict(self._prefix + pass_id) for pass_id in passes])

    def shrink(self) -> None:
        """Drops the records used longest ago, of any model, down to the size limit."""
        self._attempt(lambda cache: cache.cull())

    def close(self) -> None:
        if self._cache is not None:
            self._cache.close()
        self._cache = None

    def _checksum(self, key: str, value: bytes) -> bytes:
        return zlib.crc32(value, zlib.crc32((self._prefix + key).encode())).to_bytes(4, "big")

    def _attempt(self, action: Callable[[diskcache.Cache], Any]) -> Any:
        """Gives the action's result, or None if the folder cannot be used.

        After a failure it opens the folder again, since another run may have just replaced it.
        After a second failure it empties the folder.
        """
        for empties in (False, False, True) if self._is_usable else ():
            if empties:
                shutil.rmtree(self._folder, ignore_errors=True)
            try:
                if self._cache is None:
                    self._cache = _BytesCache(self._folder)
                return action(self._cache)
            except Exception:  # A damaged database can make diskcache raise anything.
                self.close()
        self._is_usable = False
        return None


class _BytesCache(diskcache.Cache):  # type: ignore[misc]
    """The cache of diskcache, with our settings."""

    def __init__(self, folder: Path) -> None:
        with closing(self):  # A failed start would leave a connection open. Use opens it again.
            super().__init__(
                folder,
                disk=_BytesOnly,
                size_limit=MOST_BYTES,
                eviction_policy="least-recently-used",
                cull_limit=0,
                tag_index=1,
                # Network folders support neither a write-ahead log nor a memory map.
                sqlite_journal_mode="truncate",
                sqlite_mmap_size=0,
                # Nothing waits for the disk, as the checksums catch what a power cut leaves.
                sqlite_synchronous=0,
            )


class _BytesOnly(diskcache.Disk):  # type: ignore[misc]
    """Keeps all data in the database as plain bytes.

    diskcache's own class would unpickle a row, or open or delete any file, if the row said so.
    """

    def store(self, value: bytes, read: bool, key: object = None) -> tuple[object, ...]:
        return 0, diskcache.core.MODE_RAW, None, value

    def fetch(self, mode: object, filename: object, value: object, read: bool) -> object:
        return value

    def get(self, key: object, raw: bool) -> object:
        return key

    def remove(self, file_path: object) -> None:
        pass
