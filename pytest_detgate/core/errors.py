"""The errors that users see. A `Problems` gathers many, so that they are all told at once."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from pytest_detgate.core.wording import printable

if TYPE_CHECKING:  # The plugin imports this module in every pytest run, and numpy is slow to load.
    from pytest_detgate.core.boxes import Ints

SHOWN = 5
_MOST_KINDS = 20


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


class FileError(DataError):
    """One problem at one place, in parts, so that those of a kind can be told together."""

    def __init__(self, place: Place, what: str, remedy: str) -> None:
        super().__init__(f"{place}: {what}. {remedy}")
        self.parts = (place, what, remedy)


def unreadable(path: str | Path, error: OSError) -> FileError:
    return FileError(Place(path), f"cannot be read: {error.strerror}", "Check the path.")


class Problems:
    """Problems with one remedy are of one kind. Only the first few of a kind are kept."""

    def __init__(self) -> None:
        self._shown: dict[str, list[str]] = {}
        self._counts: Counter[str] = Counter()

    def __bool__(self) -> bool:
        return bool(self._counts)

    def add(self, place: Place, what: str, remedy: str) -> None:
        self.add_each([0], lambda _: (place, what), remedy)

    def add_each(
        self, rows: Ints | Sequence[int], tell: Callable[[int], tuple[Place, str]], remedy: str
    ) -> None:
        """``tell`` gives a row's place and what is wrong there. It runs only for those shown."""
        if len(rows):
            shown = self._shown.setdefault(remedy, [])
            for row in rows[: SHOWN - len(shown)]:
                place, what = tell(int(row))
                shown.append(f"{place}: {what}.")
            self._counts[remedy] += len(rows)

    def include(self, other: Problems) -> None:
        for remedy, lines in other._shown.items():
            self._shown[remedy] = [*self._shown.get(remedy, []), *lines][:SHOWN]
        self._counts.update(other._counts)

    @contextmanager
    def noted(self) -> Iterator[None]:
        """Keeps the error that ends the block, so that the work can go on."""
        try:
            yield
        except FileError as error:
            self.add(*error.parts)
        except DataError as error:
            self._shown.setdefault(str(error), [])
            self._counts[str(error)] = 1

    def raise_any(self) -> None:
        if self:
            raise self.error()

    def error(self) -> DataError:
        kinds = [self._kind(remedy) for remedy in list(self._shown)[:_MOST_KINDS]]
        if len(self._shown) > _MOST_KINDS:
            kinds.append(f"... and {len(self._shown) - _MOST_KINDS:,} more kinds of problem.")
        return DataError("\n".join(kinds))

    def _kind(self, remedy: str) -> str:
        shown = self._shown[remedy]
        if not shown:
            return remedy
        first, *others = dict.fromkeys(shown)
        lines = [f"{first} {remedy}", *others]
        if more := self._counts[remedy] - len(lines):
            lines.append(f"... and {more:,} more like these.")
        return "\n  ".join(lines)
