"""The objects that went wrong, and why."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Kind = Literal["miss", "false positive"]


@dataclass(frozen=True)
class Mistake:
    image: str
    class_name: str
    box: tuple[float, float, float, float]
    where: str
    """The box in words, such as ``6x6 at 100,100``."""
    cause: str
    detail: str
    """The number that shows the cause, such as ``0.38, was 0.80``."""


@dataclass(frozen=True)
class MistakeGroup:
    title: str
    """Such as ``newly missed``."""
    total: int
    causes: dict[str, int]
    """Sums to ``total``."""
    first: tuple[Mistake, ...]
