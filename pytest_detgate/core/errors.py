"""These are the errors that users see. ``Problems`` collects many, to report them at once."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from pytest_detgate.core.wording import printable

if TYPE_CHECKING:  # `detgate --help` imports this module, and numpy is slow to load.
    from pytest_detgate.core.boxes import Ints

SHOWN = 5
_MOST_KINDS = 20


class DetgateError(Exception):
    """A DetgateError is a problem that the user can fix. It is shown without a traceback."""


class SpecError(DetgateError):
    """A SpecError says that the spec itself is wrong."""


class DataError(DetgateError):
    """A DataError says that data is missing, unreadable or inconsistent."""


class Place(Struct, frozen=True):
    """A Place is a file and, if known, a line counted from 1. It prints as ``path:line``."""

    path: str | Path
    line: int | None = None

    def __str__(self) -> str:
        path = printable(short_path(self.path))
        return path if self.line is None else f"{path}:{self.line}"


def short_path(path: str | Path) -> str:
    """Return the path relative to the working directory, if it lies below that directory."""
    return os.path.normpath(path).removeprefix(os.getcwd() + os.sep)


class FileError(DataError):
    """A FileError is one problem at one place in a file.

    It keeps its place, description and remedy in ``parts``, so that ``Problems`` can group it with
    others that have the same remedy.
    """

    def __init__(self, place: Place, what: str, remedy: str) -> None:
        super().__init__(f"{place}: {what}. {remedy}")
        self.parts = (place, what, remedy)


def unreadable(path: str | Path, error: OSError) -> FileError:
    """Return the error for a file that the operating system could not read."""
    return FileError(Place(path), f"cannot be read: {error.strerror}", "Check the path.")


class Problems:
    """A Problems collects errors in the data, so that one message can report them all.

    Problems with the same remedy are of one kind. All are counted, but only the first few of each
    kind are shown.
    """

    def __init__(self) -> None:
        self._shown: dict[str, list[str]] = {}
        self._counts: Counter[str] = Counter()

    def __bool__(self) -> bool:
        return bool(self._counts)

    def add(self, place: Place, what: str, remedy: str) -> None:
        """Record one problem: where it is, what is wrong, and how to fix it."""
        self.add_each([0], lambda _: (place, what), remedy)

    def add_each(
        self, rows: Ints | Sequence[int], tell: Callable[[int], tuple[Place, str]], remedy: str
    ) -> None:
        """Record one problem for each of the rows.

        ``tell`` returns a row's place and what is wrong there. It is called only for the rows that
        will be shown.
        """
        if len(rows):
            shown = self._shown.setdefault(remedy, [])
            for row in rows[: SHOWN - len(shown)]:
                place, what = tell(int(row))
                shown.append(f"{place}: {what}.")
            self._counts[remedy] += len(rows)

    def include(self, other: Problems) -> None:
        """Add the problems that another collection holds."""
        for remedy, lines in other._shown.items():
            self._shown[remedy] = [*self._shown.get(remedy, []), *lines][:SHOWN]
        self._counts.update(other._counts)

    @contextmanager
    def noted(self) -> Iterator[None]:
        """Record a DataError raised inside the ``with`` statement, so that the work can go on."""
        try:
            yield
        except FileError as error:
            self.add(*error.parts)
        except DataError as error:
            self._shown.setdefault(str(error), [])
            self._counts[str(error)] = 1

    def raise_any(self) -> None:
        """Raise one DataError for all the problems, if there are any."""
        if self:
            raise self.error()

    def error(self) -> DataError:
        """Return one DataError that lists the problems by kind."""
        kinds = [self._describe(remedy) for remedy in list(self._shown)[:_MOST_KINDS]]
        if len(self._shown) > _MOST_KINDS:
            kinds.append(f"... and {len(self._shown) - _MOST_KINDS:,} more kinds of problem.")
        return DataError("\n".join(kinds))

    def _describe(self, remedy: str) -> str:
        shown = self._shown[remedy]
        if not shown:
            return remedy
        first, *others = dict.fromkeys(shown)
        lines = [f"{first} {remedy}", *others]
        if more := self._counts[remedy] - len(lines):
            lines.append(f"... and {more:,} more like these.")
        return "\n  ".join(lines)
