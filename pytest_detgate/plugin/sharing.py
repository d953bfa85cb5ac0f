"""Evaluates a spec once for all of its items, whichever xdist worker asks first."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from pathlib import Path

import msgspec

from pytest_detgate.result import SpecResult


def once_across_workers(folder: Path, spec: Path, run: Callable[[], SpecResult]) -> SpecResult:
    from filelock import FileLock

    shared = folder / f"{hashlib.sha256(bytes(spec)).hexdigest()}.json"
    with FileLock(shared.with_suffix(".lock")):
        if shared.exists():
            return msgspec.json.decode(shared.read_bytes(), type=SpecResult)
        result = run()
        # A worker that dies while writing must not leave half a result.
        partial = shared.with_suffix(".part")
        partial.write_bytes(msgspec.json.encode(result))
        partial.replace(shared)
        return result
