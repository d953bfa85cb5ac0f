"""The one way from an image's name, as some file writes it, to its id."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import repeat

import numpy as np

from pytest_detgate.boxes import Ints
from pytest_detgate.errors import listing

UNKNOWN = -1
AMBIGUOUS = -2

PICTURE_SUFFIXES = frozenset(
    (".jpg", ".jpeg", ".jfif", ".jpe", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".avif",
     ".heic", ".heif", ".jp2", ".mpo", ".dng", ".pfm", ".pgm", ".ppm", ".pnm", ".dcm", ".exr")
)  # fmt: skip
_DEEPEST_FOLDER = 32


def tidy(name: str) -> str:
    """One spelling for Windows' slashes and macOS's decomposed accents."""
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./")


def image_id(name: str) -> str:
    """The name less a picture's extension. Any other dot stays, as in ``frame.b``."""
    name = tidy(name)
    dot = name.rfind(".")
    return name[:dot] if dot > 0 and name[dot:].lower() in PICTURE_SUFFIXES else name


def same_image(one: str, other: str) -> bool:
    """Whether two names can be the same path, seen from different folders."""
    shorter, longer = sorted((f"/{image_id(one)}", f"/{image_id(other)}"), key=len)
    return longer.endswith(shorter)


def _tails(name: str) -> Iterator[str]:
    """``a/b/c``, ``b/c``, ``c``."""
    for _ in range(_DEEPEST_FOLDER):
        yield name
        _, slash, name = name.partition("/")
        if not slash:
            return
    yield name.rpartition("/")[2]


class ImageIndex:
    """Finds a name as written, else less a picture's extension, else by the end of its path."""

    def __init__(self, ids: Sequence[str]) -> None:
        self.ids = ids

    def find(self, name: str, *, any_padding: bool = False) -> int:
        """A position in ``ids``, UNKNOWN or AMBIGUOUS. With ``any_padding``, 12 finds 000012."""
        bare = image_id(name)
        if any_padding and name.isdecimal() and (name == "0" or not name.startswith("0")):
            return self._by_number.get(name.lstrip("0"), UNKNOWN)
        for spelling in (name, tidy(name), bare):
            if spelling in self._exact:
                return self._exact[spelling]
        for tail in _tails(bare):
            if (found := self._by_tail.get(tail)) is not None:
                return UNKNOWN if self._in_other_folder(bare, tail, found) else found
        return UNKNOWN

    def find_all(self, names: Sequence[str], *, any_padding: bool = False) -> Ints:
        if any_padding:
            return np.array([self.find(name, any_padding=True) for name in names], np.int32)
        if names == self.ids:
            return np.arange(len(names), dtype=np.int32)
        found = np.fromiter(map(self._exact.get, names, repeat(UNKNOWN)), np.int32, len(names))
        for row in np.flatnonzero(found < 0).tolist():
            found[row] = self.find(names[row])
        return found

    def namesakes(self, name: str) -> str:
        """The ids that an ambiguous name could mean, for a message."""
        stem = _stem(name).lstrip("0")
        return listing((known for known in self.ids if _stem(known).lstrip("0") == stem), 3)

    def _in_other_folder(self, name: str, tail: str, found: int) -> bool:
        """``night/1`` is not ``day/1`` in a set that has both folders."""
        if found >= 0 and ("/" not in self.ids[found] or same_image(name, self.ids[found])):
            return False
        return _stem(name.removesuffix(tail).rstrip("/")) in self._folders

    @cached_property
    def _exact(self) -> dict[str, int]:
        return dict(zip(self.ids, range(len(self.ids)), strict=True))

    @cached_property
    def _by_tail(self) -> dict[str, int]:
        found: dict[str, int] = {}
        for position, known in enumerate(self.ids):
            for tail in _tails(image_id(known)):
                found[tail] = AMBIGUOUS if tail in found else position
        return found

    @cached_property
    def _by_number(self) -> dict[str, int]:
        found: dict[str, int] = {}
        for tail, position in self._by_tail.items():
            if tail.isdecimal():
                number = tail.lstrip("0")
                found[number] = AMBIGUOUS if number in found else position
        return found

    @cached_property
    def _folders(self) -> set[str]:
        return {folder for known in self.ids for folder in known.split("/")[:-1]}


def _stem(name: str) -> str:
    return image_id(name).rpartition("/")[2]
