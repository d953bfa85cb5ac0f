"""Everything that is wrong with a data set, told at once and grouped by kind."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from pytest_detgate.boxes import Ints
from pytest_detgate.errors import DataError, Place
from pytest_detgate.sources.files.text import FileError
from pytest_detgate.spec.section import Section

SHOWN = 5
_MOST_KINDS = 20


def quoted(text: str | bytes) -> str:
    """Users' text in a message: quoted, and cut if it is long."""
    shown = text[:80].decode(errors="replace") if isinstance(text, bytes) else text[:80]
    return repr(shown) + ("..." if len(text) > 80 else "")


@contextmanager
def blamed_on(section: Section, key: str) -> Iterator[None]:
    """Starts an error about a whole file or folder with the line of the spec that names it."""
    try:
        yield
    except DataError as error:
        if isinstance(error, FileError) and error.parts[0].line:
            raise
        raise DataError(f"{section.at(key)}: {error}") from None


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
