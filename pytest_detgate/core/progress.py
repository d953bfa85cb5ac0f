"""A progress bar for slow work on a terminal, and nothing anywhere else."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, TextIO

DELAY_SECONDS = 0.5  # A run has several steps, so this is well under the wait that a person minds.

_FEW_STEPS = 10
_FORMAT = "{l_bar}{bar}| {n:.0f}/{total:.0f} {unit}s [{elapsed}<{remaining}, {rate_noinv_fmt}]"


def watched_terminal() -> TextIO | None:
    """Gives standard error if a person is watching it."""
    return sys.stderr if sys.stderr and sys.stderr.isatty() and not os.environ.get("CI") else None


@contextmanager
def progress_bar(terminal: TextIO | None, label: str, total: int, unit: str) -> Iterator[Progress]:
    """Draws a bar on the terminal, if there is one, once the work has proved slow."""
    with ExitStack() as stack:

        def draw(done: float) -> Any:
            keys = {"desc": label, "unit": unit, "bar_format": _FORMAT, "leave": False}
            # Where the steps are few, a skipped one could leave the bar behind for seconds.
            pace = {"miniters": 0, "mininterval": 0.1 if total > _FEW_STEPS else 0}
            bar = _bar_class()(file=terminal, total=total, initial=done, **keys, **pace)
            return stack.enter_context(bar)

        yield Progress(total, draw if terminal else None)


class Progress:
    """Work reports its steps to this object. Quick work never draws a bar, nor imports tqdm."""

    def __init__(self, total: int = 0, draw: Callable[[float], Any] | None = None) -> None:
        self._total, self._draw, self._done = total, draw, 0.0
        self._bar: Any = None
        self._due = time.monotonic() + DELAY_SECONDS

    def update(self, steps: float = 1) -> None:
        # Fractions can add up to slightly more than the total, and tqdm warns at that.
        self._done = min(self._done + steps, self._total)
        if self._bar is not None:
            self._bar.update(min(steps, self._total - self._bar.n))
        elif self._draw and time.monotonic() >= self._due:
            self._bar = self._draw(self._done)


@cache
def _bar_class() -> Any:
    """Gives a subclass of tqdm that leaves the user's process as it is.

    Plain tqdm starts a monitor thread. It also makes a multiprocessing lock, after which the user
    can no longer choose a start method.
    """
    from tqdm import tqdm

    bar: Any = type("Bar", (tqdm,), {"monitor_interval": 0})
    bar.set_lock(threading.RLock())
    return bar
