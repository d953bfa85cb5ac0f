"""Checks that an executor's worker has the code that this run is meant to test.

A pickle names its functions and classes, and a worker looks them up in its own modules. Those may
be another folder's ``conftest.py``, an old copy, or what the worker imported before an edit.
"""

from __future__ import annotations

import inspect
import os
import sys
import sysconfig
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from pytest_detgate.core.errors import DataError
from pytest_detgate.inference.detector import file_digest

_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
_SCRIPTS = ("__main__", "__mp_main__")  # Each process has its own.

# A worker keeps each module's file here, with the hash that it had when it was first seen.
_imported: dict[str, tuple[Path, str] | None] = {}


def module_digests() -> dict[str, str]:
    """Gives the hash of each imported module that is not an installed library."""
    return {name: file_digest(file) for name, file in _module_files() if file}


def note_modules() -> None:
    """Records the modules that this worker has imported since the last call."""
    for name, file in _module_files(known=_imported):
        _imported[name] = (file, file_digest(file)) if file else None


def check_modules(expected: Mapping[str, str]) -> None:
    """Raises DataError if a module of this worker differs from the sender's, or from its file."""
    note_modules()
    for name, (file, digest) in [(name, seen) for name, seen in _imported.copy().items() if seen]:
        if digest != (expected.get(name) or (file_digest(file) if file.is_file() else digest)):
            raise DataError(
                f"a worker of the executor imported {name!r} from {file}, and that is not the "
                "code of this run. Give the workers the same files, and restart them. If two "
                "files have this name, move the model's code to a module with a name of its own."
            )


def _module_files(known: Collection[str] = ()) -> Iterator[tuple[str, Path | None]]:
    """Yields each other module's name, with its source file unless it is a library."""
    standard = sysconfig.get_path("stdlib") + os.sep
    for name, module in sys.modules.copy().items():
        if name in known or name in _SCRIPTS:
            continue
        file = inspect.getattr_static(module, "__file__", None)  # This wakes no lazy module.
        if not isinstance(file, str) or not file.endswith(".py") or file.startswith(standard):
            yield name, None
        else:
            is_own = _LIBRARY_FOLDERS.isdisjoint(file.split(os.sep)) and os.path.isfile(file)
            yield name, Path(file) if is_own else None
