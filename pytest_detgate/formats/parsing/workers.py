"""Runs parsing in fresh worker processes. Threads would not help, as parsers hold the GIL."""

from __future__ import annotations

import multiprocessing
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import closing, suppress
from itertools import repeat
from typing import TypeVar

import loky

Task = TypeVar("Task")
Result = TypeVar("Result")

_MOST_WORKERS = 8
_TASKS_IN_MESSAGE = 8


def map_in_workers(
    function: Callable[[Task], Result], tasks: Sequence[Task]
) -> Generator[Result | None, None, None]:
    """Gives the result of a pure function for each task, or None for a task that no worker did.

    The caller does those tasks itself. So a machine that has one core, or that cannot start
    processes, gives the same result. The workers stop when this generator ends or is closed.
    """
    done, workers = 0, min(loky.cpu_count(), _MOST_WORKERS)
    if workers > 1 and not multiprocessing.current_process().daemon:  # It may have no children.
        # The context is named because the user may have made forking loky's default.
        context = loky.backend.get_context("loky")
        with (
            suppress(OSError, NotImplementedError, BrokenExecutor),
            loky.ProcessPoolExecutor(workers, context=context) as executor,
            closing(executor.map(function, tasks, chunksize=_TASKS_IN_MESSAGE)) as results,
        ):
            for result in results:
                yield result
                done += 1
    yield from repeat(None, len(tasks) - done)
