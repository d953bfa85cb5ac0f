"""What the HTML report draws beyond the verdicts."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Evidence:
    pass
