"""Digests of whatever decides a model's results. A date can only cast doubt, never vouch."""

from __future__ import annotations

import functools
import glob
import hashlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

from pytest_detgate.core.errors import DataError, Place
from pytest_detgate.inference.detector import Picture, PictureError

_BLOCK = 1 << 20


def digest_of(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def file_digest(path: Path) -> str:
    digest = hashlib.sha256()
    try:
        with open(path, "rb", buffering=0) as file:
            while block := file.read(_BLOCK):
                digest.update(block)
    except OSError as error:
        raise unreadable(path, error) from None
    return digest.hexdigest()


def unreadable(path: str | Path, error: OSError) -> DataError:
    return DataError(f"{Place(path)}: cannot be read: {error.strerror}.")


def read_picture(picture: Picture) -> bytes:
    """The picture's bytes, provided that they are those its results will be cached under."""
    try:
        content = picture.path.read_bytes()
    except OSError as error:
        raise PictureError(
            picture,
            f"cannot be read where the model runs: {error.strerror}. "
            "An executor's workers need the pictures at this same path.",
        ) from None
    if hashlib.sha256(content).hexdigest() != picture.digest:
        raise PictureError(
            picture, "this picture changed during the run, or a worker has another at this path."
        )
    return content


@functools.cache
def code_digest() -> str:
    """Of this package, whose preprocessing and decoding shape every cached result."""
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return digest_of(*(file.read_text("utf-8") for file in files))


def files_matching(pattern: Path) -> list[tuple[str, Path]]:
    """The files at a file, folder or glob, each with a name that survives moving the project."""
    matches = [str(pattern)] if os.path.exists(pattern) else glob.glob(str(pattern), recursive=True)
    return [
        (file.relative_to(match.parent).as_posix(), file)
        for match in sorted(map(Path, matches))
        if "__pycache__" not in match.parts
        for file in _files_at(match, frozenset())
    ]


def written_since(file: Path, moment: float) -> bool:
    """A date in the future is another machine's clock, not a write."""
    try:
        statuses = file.stat(), file.lstat()
    except OSError:
        return True
    dates = [date for status in statuses for date in (status.st_mtime, status.st_ctime)]
    return any(moment < date <= time.time() for date in dates)


def _files_at(path: Path, above: frozenset[Path]) -> Iterator[Path]:
    """Follows links, since hubs and DVC keep weights behind them. Leaves out tools' caches."""
    if not os.path.isdir(path):
        if os.path.isfile(path):
            yield path
        return
    if path.resolve() in above:
        return
    try:
        children = sorted(path.iterdir())
    except OSError as error:
        raise unreadable(path, error) from None
    for child in children:
        if child.name not in ("__pycache__", ".git", ".pytest_cache"):
            yield from _files_at(child, above | {path.resolve()})
