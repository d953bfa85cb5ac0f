"""A progress bar for slow work on a terminal, and nothing anywhere else."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from pytest_detgate.core.forking import is_child

DELAY_SECONDS = 1.5

_FORMAT = "{l_bar}{bar}| {n:.0f}/{total:.0f} {unit}s [{elapsed}<{remaining}, {rate_noinv_fmt}]"


class Progress:
    """Draws only once the work has proved slow, so a quick run never imports tqdm."""

    def __init__(self, terminal: TextIO | None, **options: Any) -> None:
        self._terminal = terminal
        self._options = options
        self._due = time.monotonic() + DELAY_SECONDS
        self.done: float = 0
        self._bar: Any = None

    def update(self, steps: float = 1) -> None:
        self.done += steps
        if is_child():  # A child's work is drawn when it arrives.
            return
        if self._bar is not None:
            self._bar.update(steps)
        elif self._terminal is not None and time.monotonic() >= self._due:
            from tqdm import tqdm

            self._bar = tqdm(file=self._terminal, initial=self.done, leave=False, **self._options)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


@contextmanager
def progress_bar(terminal: TextIO | None, label: str, total: int, unit: str) -> Iterator[Progress]:
    progress = Progress(terminal, desc=label, total=total, unit=unit, bar_format=_FORMAT)
    try:
        yield progress
    finally:
        progress.close()
