"""The per-image values of COCO image entries, for a slice's ``where``."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from pytest_detgate.boxes import Ints
from pytest_detgate.sources.files.text import as_text


class Fields(Mapping[str, Sequence[str | None]]):
    """Most specs ask for none, so a field becomes text only when it is looked up."""

    def __init__(self, entries: Sequence[Mapping[str, Any]], position: Ints, images: int) -> None:
        self._entries = entries
        self._position = position
        self._images = images

    @cached_property
    def _names(self) -> dict[str, None]:
        return dict.fromkeys(name for entry in self._entries for name in entry)

    def __getitem__(self, name: str) -> Sequence[str | None]:
        if name not in self._names:
            raise KeyError(name)
        values: list[str | None] = [None] * self._images
        for position, entry in zip(self._position.tolist(), self._entries, strict=False):
            if position >= 0:
                values[position] = as_text(entry.get(name))
        return values

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
