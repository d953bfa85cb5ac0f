"""From a source's ``path`` to its files, each with the id that its name gives."""

from __future__ import annotations

import glob
import os
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_detgate.errors import DataError, Place, listing
from pytest_detgate.sources.text import unreadable

_HIDDEN_STARTS = (".", "~$", "__MACOSX")
# What desktops and labelling tools leave among the data.
_NOT_DATA = frozenset(("Thumbs.db", "desktop.ini", "Icon\r", "classes.txt"))


@dataclass(frozen=True)
class Files:
    paths: Sequence[str]
    ids: Sequence[str]
    """Each path below its root, less the extension. Sorted within each entry of ``path``."""


def find_files(paths: Sequence[Path], suffixes: Collection[str]) -> Files:
    """Raises DataError for a path that is missing, or holds only files of other kinds."""
    found: dict[str, str] = {}
    for path in paths:
        ids, others = _search(path, suffixes)
        if others and not ids:
            kinds = " or ".join(sorted(suffix for suffix in suffixes if suffix)[:6])
            raise DataError(
                f"{Place(path)}: holds no {kinds} file, only {listing(sorted(others), 3)}. "
                "Check the path and the `format`."
            )
        # Shards may overlap, and a file is read once.
        found.update((file, ids[file]) for file in sorted(sorted(ids), key=ids.__getitem__))
    return Files(list(found), list(found.values()))


def shared_file(ours: Sequence[str | Path], theirs: Sequence[str | Path]) -> str | None:
    """A file that two sources both read, by whatever way they came to its folder."""
    folders: dict[str, str] = {}

    def real(path: str | Path) -> tuple[str, str]:
        folder, _, name = str(path).rpartition(os.sep)
        if folder not in folders:
            folders[folder] = os.path.realpath(folder)
        return folders[folder], name

    # A link to a single file is likely only where a source has few.
    resolve = os.path.realpath if len(ours) + len(theirs) < 100 else real
    shared = set(map(resolve, theirs))
    return next((str(path) for path in ours if resolve(path) in shared), None)


def _search(path: Path, suffixes: Collection[str]) -> tuple[dict[str, str], list[str]]:
    """The id of each data file, and the names of the other files."""
    ids: dict[str, str] = {}
    others: list[str] = []
    for file, below, is_named in _candidates(path):
        stem, dot, suffix = below.rpartition(".")
        if not dot or "/" in suffix:
            stem, dot, suffix = below, "", ""
        if is_named or (dot + suffix).lower() in suffixes:
            ids[file] = stem if stem.isascii() else unicodedata.normalize("NFC", stem)
        else:
            others.append(below)
    return ids, others


def _candidates(path: Path) -> Iterator[tuple[str, str, bool]]:
    """Each file, its path below the root, and whether the spec asked for its very kind."""
    if os.path.isdir(path):
        yield from _walk(str(path), "")
    elif os.path.exists(path):
        yield str(path), path.name, True
    else:
        root = next(folder for folder in path.parents if os.path.isdir(folder))
        pattern = path.relative_to(root).as_posix()
        matches = glob.glob(pattern, root_dir=root, recursive=True)
        if not matches:
            verb = "matches no file" if glob.has_magic(pattern) else "does not exist"
            nearby = listing(sorted(glob.glob("*", root_dir=root)), 6)
            raise DataError(f"{Place(path)}: {verb}. Beside it are: {nearby}.")
        names_a_kind = bool(path.suffix) and not glob.has_magic(path.suffix)
        for match in matches:
            file, below = os.path.join(root, match), match.replace(os.sep, "/")
            if os.path.isdir(file):
                yield from _walk(os.path.normpath(file), below.rstrip("/") + "/")
            elif all(map(_is_data, below.split("/"))):
                yield os.path.normpath(file), below, names_a_kind


def _walk(root: str, prefix: str) -> Iterator[tuple[str, str, bool]]:
    waiting = [(root, prefix)]
    visited = set()
    while waiting:
        folder, prefix = waiting.pop()
        if (real := os.path.realpath(folder)) in visited:
            continue
        visited.add(real)
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if not _is_data(name := entry.name):
                        continue
                    if entry.is_dir():
                        waiting.append((entry.path, f"{prefix}{name}/"))
                    else:
                        yield entry.path, prefix + name, False
        except OSError as error:
            raise unreadable(folder, error) from None
        waiting.sort(reverse=True)


def _is_data(name: str) -> bool:
    return not (name.startswith(_HIDDEN_STARTS) or name in _NOT_DATA)
