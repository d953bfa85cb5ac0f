"""A progress bar for slow work on a terminal, and nothing anywhere else."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TextIO

DELAY_SECONDS = 1.5

_FORMAT = "{l_bar}{bar}| {n:.0f}/{total:.0f} {unit}s [{elapsed}<{remaining}, {rate_noinv_fmt}]"


@contextmanager
def progress_bar(terminal: TextIO | None, label: str, total: int, unit: str) -> Iterator[Progress]:
    """Draws a bar on the terminal, if there is one, once the work has proved slow."""
    if terminal is None:
        yield Progress()
        return
    with _bar_class()(
        file=terminal,
        desc=label,
        total=total,
        unit=unit,
        bar_format=_FORMAT,
        delay=DELAY_SECONDS,
        miniters=0,
        leave=False,
    ) as bar:
        yield Progress(bar)


class Progress:
    """Work reports its steps to this object, which passes them to the bar if there is one."""

    def __init__(self, bar: Any = None) -> None:
        self._bar = bar

    def update(self, steps: float = 1) -> None:
        if self._bar is not None:
            # Fractions can add up to slightly more than the total, and tqdm warns at that.
            self._bar.update(min(steps, self._bar.total - self._bar.n))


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
