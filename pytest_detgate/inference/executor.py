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

from pytest_detgate.core.errors import DataError
from pytest_detgate.inference.detector import (
    AnyClip,
    Detector,
    DetectorFactory,
    HashedImage,
    InputError,
    KeyedOutput,
    describe_error,
    outputs_of,
)
from pytest_detgate.inference.modules import check_modules, module_digests, note_modules

MOST_PER_BATCH = 16
FEWEST_BATCHES = 64  # A small set must still reach every worker.
MOST_IN_FLIGHT = 256
_FIRST_IN_FLIGHT = 8  # The first batches may each have to carry the model.
_MOST_LOADED = 2  # A worker keeps a candidate and its baseline.

# The keys include the process id, as a forked worker inherits these maps but no model's threads.
_offered: dict[tuple[int, str], DetectorFactory] = {}
_loaded: dict[tuple[int, str], Detector] = {}
_loading = threading.Lock()

_Reply = tuple[list[KeyedOutput], DataError | None] | None
"""A reply holds the finished results, and the error that stopped the rest.

It is None if the worker lacks the model, and needs the batch again together with it.
"""
_Send = Callable[[], Future[_Reply]]


def run_on_executor(
    executor: Executor,
    model_key: str,
    factory: DetectorFactory,
    items: Sequence[HashedImage | AnyClip],
    are_long: bool = False,
) -> Generator[KeyedOutput]:
    """Yields every image's result in any order, or raises the earliest image's error.

    A worker that already holds the model under ``model_key`` is not sent it again. Items that
    ``are_long``, such as videos, go out one to a batch, and to all workers from the start.
    """
    size = 1 if are_long else min(MOST_PER_BATCH, max(1, len(items) // FEWEST_BATCHES))
    waiting = deque(range(0, len(items), size))
    running: deque[tuple[int, _Send, Future[_Reply]]] = deque()
    errors: dict[int, DataError] = {}
    pickled = cache(partial(_pickled, factory))
    window = MOST_IN_FLIGHT if are_long else _FIRST_IN_FLIGHT

    def submit(start: int, model: bytes | None) -> None:
        send = partial(_submit, executor, model_key, model, items[start : start + size])
        running.append((start, send, send()))

    def cancel_after(first: int) -> None:
        waiting.clear()
        for start, _, future in running:
            if start > first:
                future.cancel()

    _offered[os.getpid(), model_key] = factory
    try:
        while waiting or running:
            while waiting and len(running) < window:
                submit(waiting.popleft(), None)
            start, send, future = running.popleft()
            if (reply := _reply(future, send, items[start])) is None:
                submit(start, pickled())
                continue
            outputs, error = reply
            yield from outputs
            window = min(window + 1, MOST_IN_FLIGHT)
            if error:
                errors[start] = error
                cancel_after(start)
    finally:
        cancel_after(-1)
        _offered.pop((os.getpid(), model_key), None)
        _loaded.pop((os.getpid(), model_key), None)
    if errors:
        raise errors[min(errors)]


def _submit(
    executor: Executor,
    model_key: str,
    pickled: bytes | None,
    items: Sequence[HashedImage | AnyClip],
) -> Future[_Reply]:
    """Submits a batch. If the executor refuses it, this gives a failed future."""
    try:
        return executor.submit(_run_batch, uuid.uuid4().hex, model_key, pickled, items)
    except Exception as error:
        failed: Future[_Reply] = Future()
        failed.set_exception(error)
        return failed


def _reply(future: Future[_Reply], send_again: _Send, first: HashedImage | AnyClip) -> _Reply:
    """Waits for a batch, and sends it once more if the executor failed it."""
    try:
        # Dask fails a finished batch if its worker dies just as the result is fetched.
        if isinstance(future.exception(), Exception):
            future = send_again()
        return future.result()
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        batch = f"the batch that starts at {first.place}"
        return [], DataError(f"the executor failed on {batch}: {describe_error(error)}")


def _pickled(factory: DetectorFactory) -> bytes:
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps((factory, module_digests())))
    except Exception as error:
        raise DataError(
            f"the model cannot be sent to the executor's workers ({describe_error(error)}). "
            "Make the callable load the model when it is first called, or use threads."
        ) from None


def _unpickled(pickled: bytes) -> DetectorFactory:
    sent: tuple[DetectorFactory, dict[str, str]] = pickle.loads(pickled)
    factory, digests = sent
    check_modules(digests)
    return factory


def _run_batch(
    call_id: str, model_key: str, pickled: bytes | None, items: Sequence[HashedImage | AnyClip]
) -> _Reply:
    """Runs one batch on a worker.

    ``call_id`` makes each call unique. Dask answers a repeated call with the first one's failure.
    """
    key, finished = (os.getpid(), model_key), []
    try:
        with _loading:
            if (detector := _loaded.get(key)) is None:
                if not (factory := _unpickled(pickled) if pickled else _offered.get(key)):
                    return None
                for oldest in list(_loaded)[: 1 - _MOST_LOADED]:
                    _loaded.pop(oldest, None)
                detector = _loaded[key] = factory()
        for output in outputs_of(detector, items):
            finished.append(output)
    except DataError as error:
        # A FileError cannot be unpickled.
        return finished, error if isinstance(error, InputError) else DataError(str(error))
    finally:
        if key not in _offered:  # A model may import more modules as it runs.
            note_modules()
    return finished, None
