"""The objects that went wrong, and why."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

Kind = Literal["miss", "false positive"]


class Mistake(Struct, frozen=True):
    image: str
    class_name: str
    box: tuple[float, float, float, float]
    where: str
    """The box in words, such as ``6x6 at 100,100``."""
    cause: str
    detail: str
    """The number that shows the cause, such as ``0.38, was 0.80``."""


class MistakeGroup(Struct, frozen=True):
    title: str
    """Such as ``newly missed``."""
    total: int
    causes: dict[str, int]
    """Sums to ``total``."""
    first: tuple[Mistake, ...]
