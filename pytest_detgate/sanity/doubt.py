"""``Doubt``: what a sanity check gives when it does not trust a model's output or the set."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from msgspec import Struct

from pytest_detgate.model_run import Scope


class GateInput(NamedTuple):
    """The evidence that one limit is judged on."""

    scope: Scope
    uses_baseline: bool
    uses_all_scores: bool


class Doubt(Struct, frozen=True):
    """One finding of one sanity check."""

    message: str
    bears_on: Callable[[GateInput], bool]
    """Says whether a limit rests on the evidence that is in doubt."""
