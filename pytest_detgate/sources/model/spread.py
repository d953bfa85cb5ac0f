"""Runs a detector on an executor's workers: threads, processes or a cluster."""

from __future__ import annotations

import os
import pickle
import threading
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import Executor, Future
from queue import SimpleQueue
from typing import NamedTuple

from pytest_detgate.errors import DataError, Place
from pytest_detgate.sources.model.detector import (
    Card,
    Detector,
    Found,
    Load,
    Picture,
    PictureError,
    describe,
)

MOST_PER_BATCH = 16
FEWEST_BATCHES = 64  # So that a small set still reaches every worker.
MOST_IN_FLIGHT = 256
_FIRST_IN_FLIGHT = 8
_MOST_LOADED = 2  # A candidate and its baseline.

# Both are keyed by process too: a forked worker inherits these, but no model's threads or GPU.
_offered: dict[tuple[int, str], Load] = {}
_loaded: dict[tuple[int, str], Detector] = {}
_loading = threading.Lock()


class _Reply(NamedTuple):
    found: list[Found]
    card: Card | None = None
    error: DataError | None = None


def spread(
    executor: Executor, token: str, load: Load, pictures: Sequence[Picture]
) -> Generator[tuple[Picture, Found, Card]]:
    """Every picture's result, in any order, or else the error of the earliest that fails.

    ``token`` names the model. A worker that already holds it is not sent it again.
    """
    local = (os.getpid(), token)
    _offered[local] = load
    dispatch = _Dispatch(executor, token, load, pictures)
    try:
        yield from dispatch.results()
    finally:
        dispatch.cancel_after(-1)
        _offered.pop(local, None)
        _loaded.pop(local, None)


class _Dispatch:
    def __init__(
        self, executor: Executor, token: str, load: Load, pictures: Sequence[Picture]
    ) -> None:
        self._executor = executor
        self._token = token
        self._load = load
        self._pickled: bytes | None = None
        size = min(MOST_PER_BATCH, max(1, len(pictures) // FEWEST_BATCHES))
        self._batches = [pictures[start : start + size] for start in range(0, len(pictures), size)]
        self._running: dict[Future[_Reply | None], int] = {}
        # Not `wait`, which never returns for a future that a closing executor cancels.
        self._done: SimpleQueue[Future[_Reply | None]] = SimpleQueue()

    def results(self) -> Generator[tuple[Picture, Found, Card]]:
        waiting = deque(range(len(self._batches)))
        errors: dict[int, DataError] = {}
        # The window opens slowly, as the first batches may each have to carry the model.
        window = _FIRST_IN_FLIGHT
        while waiting or self._running:
            while waiting and len(self._running) < window:
                self._submit(waiting.popleft(), None)
            future = self._done.get()
            if (number := self._running.pop(future, None)) is None:
                continue
            reply = self._reply(future, number)
            if reply is None:
                self._submit(number, self._pickled_model())
                continue
            window = min(window + 1, MOST_IN_FLIGHT)
            if reply.card is not None:
                for picture, found in zip(self._batches[number], reply.found, strict=False):
                    yield picture, found, reply.card
            if reply.error:
                errors[number] = reply.error
                waiting.clear()
                self.cancel_after(number)
        if errors:
            raise errors[min(errors)]

    def cancel_after(self, number: int) -> None:
        for future, batch in list(self._running.items()):
            if batch > number and future.cancel():
                del self._running[future]

    def _submit(self, number: int, pickled: bytes | None) -> None:
        future: Future[_Reply | None]
        try:
            future = self._executor.submit(_work, self._token, pickled, self._batches[number])
        except Exception as error:
            future = Future()
            future.set_exception(error)
        self._running[future] = number
        future.add_done_callback(self._done.put)

    def _reply(self, future: Future[_Reply | None], number: int) -> _Reply | None:
        error = RuntimeError("the work was cancelled") if future.cancelled() else future.exception()
        if error is None:
            return future.result()
        if isinstance(error, KeyboardInterrupt):
            raise error
        first = Place(self._batches[number][0].path)
        message = f"the executor failed on the batch that starts at {first}: {describe(error)}"
        return _Reply([], error=DataError(message))

    def _pickled_model(self) -> bytes:
        import cloudpickle

        try:
            self._pickled = self._pickled or cloudpickle.dumps(self._load)
        except Exception as error:
            raise DataError(
                f"the model cannot be sent to the executor's workers ({describe(error)}). "
                "Have the callable load it on first use, or use threads."
            ) from None
        return self._pickled


def _work(token: str, pickled: bytes | None, pictures: Sequence[Picture]) -> _Reply | None:
    """Runs on a worker. None asks for the same batch again, with the model."""
    try:
        detector = _resident(token, pickled)
    except DataError as error:
        return _Reply([], error=error)
    if detector is None:
        return None
    finished: list[Found] = []
    try:
        for found in detector.detect(pictures):
            finished.append(found)
    except PictureError as error:
        return _Reply(finished, detector.card, error)
    return _Reply(finished, detector.card)


def _resident(token: str, pickled: bytes | None) -> Detector | None:
    key = (os.getpid(), token)
    with _loading:
        detector = _loaded.pop(key, None)
        if detector is None:
            load = pickle.loads(pickled) if pickled else _offered.get(key)
            if load is None:
                return None
            for oldest in list(_loaded)[: 1 - _MOST_LOADED]:
                _loaded.pop(oldest, None)
            detector = load()
        _loaded[key] = detector
        return detector
