"""Fills arrays on several cores. Decoders hold the GIL, so threads would not help."""

from __future__ import annotations

import os
import signal
import sys
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from io import BufferedReader
from typing import TypeVar

from pytest_detgate.boxes import Floats

Part = TypeVar("Part")

_MOST_PROCESSES = 8


def usable_cores() -> int:
    """Only on Linux is a fork both cheap and safe."""
    return min(len(os.sched_getaffinity(0)), _MOST_PROCESSES) if sys.platform == "linux" else 1


def fill_in_parallel(
    fill: Callable[[Part], int | None], parts: Sequence[Part], columns: Collection[Floats]
) -> int | None:
    """How many rows the parts hold, now in order in ``columns``; None if any part failed.

    ``fill`` writes one part from row 0 and gives its number of rows. Every part but the first
    goes to a child process, which fills its own copy of the columns and sends the rows back.
    """
    with ExitStack() as children:
        try:
            pipes = [children.enter_context(_child(fill, part, columns)) for part in parts[1:]]
        except OSError:
            return None
        rows = fill(parts[0])
        for pipe in pipes:
            if rows is None or len(header := pipe.read(8)) < 8:
                return None
            start, rows = rows, rows + int.from_bytes(header, "little")
            for column in columns:
                if pipe.readinto(column[start:rows].data) < column[start:rows].nbytes:
                    return None
        return rows


@contextmanager
def _child(
    fill: Callable[[Part], int | None], part: Part, columns: Collection[Floats]
) -> Iterator[BufferedReader]:
    import fcntl

    reading, writing = os.pipe()
    with suppress(OSError):  # The default size makes the two take turns too often.
        fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, 1 << 20)
    with open(reading, "rb") as from_child:
        # Python warns of forking beside threads, but this child takes no lock of theirs.
        with open(writing, "wb") as to_parent, warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            if (pid := os.fork()) == 0:
                try:
                    from_child.close()
                    if (rows := fill(part)) is not None:
                        to_parent.write(rows.to_bytes(8, "little"))
                        to_parent.writelines(column[:rows].data for column in columns)
                        to_parent.flush()
                finally:
                    os._exit(0)
        try:
            yield from_child
        finally:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
