"""What running a model needs from its caller: pytest, or ``evaluate``."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TextIO

from msgspec import Struct


class ModelHost(Struct, frozen=True):
    fixture: Callable[[str], Any]
    """A fixture's value. Raises DataError if it is unknown, skips or fails. This may load a
    model, so it is called only on a cache miss."""
    fixture_key: Callable[[str], str]
    """Text that tells apart fixtures of one name, without running them."""
    cache_dir: Path | None
    """Survives runs; None when there is no such folder."""
    run_dir: Path
    """Shared by this run's specs and xdist workers, and removed after it."""
    progress: TextIO | None = None
    """A terminal to draw a progress bar on."""
    depends_on: Callable[[str], Sequence[Path]] = lambda name: ()
    """All that this run's specs list in ``depends_on`` for a fixture."""
    started: float = math.inf
    """When the run began. A file written since then may be newer than the model in memory."""
