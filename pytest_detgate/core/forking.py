"""Shares work among the cores. Parsers hold the GIL, and numpy between its short steps.

A process pool takes longer to start than most of our work takes, and could not run a closure.
"""

from __future__ import annotations

import gc
import os
import pickle
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import cycle, islice, repeat
from typing import BinaryIO, TypeVar

Part = TypeVar("Part")
Result = TypeVar("Result")

_MOST_PROCESSES = 8
_MOST_SECONDS_A_PART = 3
_CORES = threading.Lock()  # Held while they are shared out, so that no part is shared out again.
_is_child = False


def is_child() -> bool:
    return _is_child


def from_children(
    work: Callable[[Part], Result | None], parts: Sequence[Part], worth_a_child: int = 6
) -> Generator[Result | None, None, None]:
    """For each part in order, what a child process made of it, or None if it is the caller's.

    The children start once the caller has done the first part. The caller also gets its share of
    the rest, and all of a child's from the one at which the child gives None, raises or dies. So
    nothing is lost, and only the caller ever reports a fault. ``worth_a_child`` parts should take
    some 20 ms or more.
    """
    # Only on Linux is a fork both cheap and safe.
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1
    processes = min(cores, _MOST_PROCESSES, len(parts) // worth_a_child)
    if processes < 2 or not _CORES.acquire(blocking=False):
        yield from repeat(None, len(parts))
        return
    with ExitStack() as children:
        children.callback(_CORES.release)
        yield None
        results: list[Iterator[Result]] = [iter(())] * processes
        for turn in range(1, processes):
            with suppress(OSError), _ctrl_c_put_off():
                pipe = children.enter_context(_child(work, parts[1 + turn :: processes]))
                results[turn] = _results(pipe)
        for its_results in islice(cycle(results), len(parts) - 1):
            yield next(its_results, None)


def _results(pipe: BinaryIO) -> Iterator[Result]:
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            yield pickle.load(pipe)


@contextmanager
def _child(work: Callable[[Part], object], parts: Sequence[Part]) -> Iterator[BinaryIO]:
    import fcntl

    parsed, writing = os.pipe()
    with suppress(OSError):  # The default size makes the two take turns too often.
        fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, 1 << 20)
    with open(parsed, "rb") as from_child:
        with open(writing, "wb") as to_parent, warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # Of the locks that _serve minds.
            if (pid := os.fork()) == 0:
                try:
                    from_child.close()
                    _serve(work, parts, to_parent)
                finally:
                    os._exit(0)
        try:
            yield from_child
        finally:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)


def _serve(work: Callable[[Part], object], parts: Sequence[Part], to_parent: BinaryIO) -> None:
    global _is_child
    _is_child = True
    gc.disable()  # The parent's garbage is not ours to finalise.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    for part in parts:
        # A lock that another thread held at the fork is never released here, so a child that is
        # stuck must die.
        signal.alarm(_MOST_SECONDS_A_PART)
        if (result := work(part)) is None:
            return
        signal.alarm(0)
        pickle.dump(result, to_parent, protocol=5)
        to_parent.flush()


@contextmanager
def _ctrl_c_put_off() -> Iterator[None]:
    """Python would swallow one that came during a fork."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
