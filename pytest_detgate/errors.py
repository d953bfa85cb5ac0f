"""The errors that users see, and the wording they share."""

from __future__ import annotations

import difflib
import os
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct


class DetgateError(Exception):
    """A problem that the user can fix. Its message is shown without a traceback."""


class SpecError(DetgateError):
    """The spec itself is wrong."""


class DataError(DetgateError):
    """Data is missing, unreadable or inconsistent."""


class Place(Struct, frozen=True):
    """A file and, where it has one, a 1-based line. Prints as ``path:line``."""

    path: str | Path
    line: int | None = None

    def __str__(self) -> str:
        path = printable(short_path(self.path))
        return path if self.line is None else f"{path}:{self.line}"


def short_path(path: str | Path) -> str:
    """The path as seen from the working directory, when it lies below it."""
    return os.path.normpath(path).removeprefix(os.getcwd() + os.sep)


def printable(text: str) -> str:
    """Users' text with line breaks, terminal escapes and other unseen characters spelt out."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def listing(names: Iterable[object], most: int = 8) -> str:
    """The first few names, quoted, and how many were left out."""
    quoted = [repr(str(name)) for name in names]
    more = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more if quoted else "none"


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence, with a leading space, that names the nearest choice; empty if none is near."""
    by_folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.casefold()[:200], by_folded, n=1)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""


def counted(number: int, singular: str, plural: str = "") -> str:
    return f"{number:,} {singular if number == 1 else plural or singular + 's'}"
