"""Runs a detector on an executor's workers: threads, processes or a cluster."""

from __future__ import annotations

import os
import pickle
import threading
import uuid
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Executor, Future
from functools import cache, partial

from pytest_detgate.core.errors import DataError, Place
from pytest_detgate.inference.detector import Detector, Entry, Load, Picture, describe, entries_of

MOST_PER_BATCH = 16
FEWEST_BATCHES = 64  # So that a small set still reaches every worker.
MOST_IN_FLIGHT = 256
_FIRST_IN_FLIGHT = 8  # Few, as the first batches may each have to carry the model.
_MOST_LOADED = 2  # A candidate and its baseline.

# Both are keyed by process too: a forked worker inherits these, but no model's threads or GPU.
_offered: dict[tuple[int, str], Load] = {}
_loaded: dict[tuple[int, str], Detector] = {}
_loading = threading.Lock()

_Reply = tuple[list[Entry], DataError | None] | None
"""What was finished, and what stopped the rest. None asks for the batch again, with the model."""
_Send = Callable[[], Future[_Reply]]


def run_on_executor(
    executor: Executor, token: str, load: Load, pictures: Sequence[Picture]
) -> Generator[Entry]:
    """Every picture's result, in any order, or else the error of the earliest that fails.

    ``token`` names the model. A worker that already holds it is not sent it again.
    """
    size = min(MOST_PER_BATCH, max(1, len(pictures) // FEWEST_BATCHES))
    waiting = deque(range(0, len(pictures), size))
    running: deque[tuple[int, _Send, Future[_Reply]]] = deque()
    errors: dict[int, DataError] = {}
    pickled, window = cache(partial(_pickled, load)), _FIRST_IN_FLIGHT

    def submit(start: int, model: bytes | None) -> None:
        send = partial(_submit, executor, token, model, pictures[start : start + size])
        running.append((start, send, send()))

    def cancel_after(first: int) -> None:
        waiting.clear()
        for start, _, future in running:
            if start > first:
                future.cancel()

    _offered[os.getpid(), token] = load
    try:
        while waiting or running:
            while waiting and len(running) < window:
                submit(waiting.popleft(), None)
            start, send, future = running.popleft()
            if (reply := _reply(future, send, pictures[start])) is None:
                submit(start, pickled())
                continue
            entries, error = reply
            yield from entries
            window = min(window + 1, MOST_IN_FLIGHT)
            if error:
                errors[start] = error
                cancel_after(start)
    finally:
        cancel_after(-1)
        _offered.pop((os.getpid(), token), None)
        _loaded.pop((os.getpid(), token), None)
    if errors:
        raise errors[min(errors)]


def _submit(
    executor: Executor, token: str, pickled: bytes | None, pictures: Sequence[Picture]
) -> Future[_Reply]:
    try:
        return executor.submit(_work, uuid.uuid4().hex, token, pickled, pictures)
    except Exception as error:
        failed: Future[_Reply] = Future()
        failed.set_exception(error)
        return failed


def _reply(future: Future[_Reply], send_again: _Send, first: Picture) -> _Reply:
    try:
        # Dask fails a finished batch if its worker dies just as the result is fetched.
        if isinstance(future.exception(), Exception):
            future = send_again()
        return future.result()
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        batch = f"the batch that starts at {Place(first.path)}"
        return [], DataError(f"the executor failed on {batch}: {describe(error)}")


def _pickled(load: Load) -> bytes:
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(load))
    except Exception as error:
        raise DataError(
            f"the model cannot be sent to the executor's workers ({describe(error)}). "
            "Have the callable load it on first use, or use threads."
        ) from None


def _work(call_id: str, token: str, pickled: bytes | None, pictures: Sequence[Picture]) -> _Reply:
    """This runs on a worker.

    ``call_id`` makes each call unique. Dask answers a repeated call with the first one's failure.
    """
    key, finished = (os.getpid(), token), []
    try:
        with _loading:
            if (detector := _loaded.get(key)) is None:
                if not (load := pickle.loads(pickled) if pickled else _offered.get(key)):
                    return None
                for oldest in list(_loaded)[: 1 - _MOST_LOADED]:
                    _loaded.pop(oldest, None)
                detector = _loaded[key] = load()
        for entry in entries_of(detector, pictures):
            finished.append(entry)
    except DataError as error:
        return finished, error
    return finished, None
