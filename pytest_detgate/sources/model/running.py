"""Gets each picture's result: from the cache, or else from the model, once in a run."""

from __future__ import annotations

import os
import uuid
from collections.abc import Generator, Sequence
from concurrent.futures import Executor
from contextlib import closing

from filelock import FileLock

from pytest_detgate.errors import DataError
from pytest_detgate.sources.model.cache import Cache
from pytest_detgate.sources.model.content import digest_of
from pytest_detgate.sources.model.detector import Card, Found, Picture, PictureError
from pytest_detgate.sources.model.host import ModelHost
from pytest_detgate.sources.model.models import Model
from pytest_detgate.sources.model.spread import spread
from pytest_detgate.sources.progress import progress_bar

_CARD = "card"


class ModelRun:
    def __init__(self, model: Model, executor: str | None, host: ModelHost) -> None:
        self._model = model
        self._executor = executor
        self._host = host
        self._runs = host.run_dir / "models"
        self._folder = self._runs / model.key
        """What this run's specs and workers tell each other of the model."""
        self._failed_start = digest_of(executor, executor and host.fixture_key(executor))
        """Names the file that tells why the model or its executor failed, if either did."""

    def results(self, pictures: Sequence[Picture]) -> tuple[list[Found], Card]:
        self._folder.mkdir(parents=True, exist_ok=True)
        distinct: dict[str, Picture] = {}
        for picture in pictures:
            distinct.setdefault(picture.key, picture)
        cache_dir = self._host.cache_dir
        lasting = [cache_dir / "models"] if cache_dir and self._model.lasting else []
        cache = Cache(self._model.key, [*lasting, self._folder])
        with FileLock(self._folder / "lock"), closing(cache):
            found = cache.read(list(distinct), Found)
            card = cache.read([_CARD], Card).get(_CARD)
            missing = [picture for key, picture in distinct.items() if key not in found]
            if missing or card is None:
                try:
                    card = self._compute(missing or pictures[:1], found, cache)
                finally:
                    if lasting:
                        cache.prune({_CARD, *distinct}, self._is_in_this_run)
        return [found[picture.key] for picture in pictures], card

    def _is_in_this_run(self, model_key: str) -> bool:
        return (self._runs / model_key).exists()

    def _compute(self, pictures: Sequence[Picture], found: dict[str, Found], cache: Cache) -> Card:
        failures = set(os.listdir(self._folder))
        if self._failed_start in failures:
            raise DataError(self._recall(self._failed_start))
        for picture in pictures:
            if picture.key in failures:
                raise PictureError(picture, self._recall(picture.key))
        try:
            return self._store(pictures, found, cache)
        except PictureError as error:
            self._remember(error.picture.key, error.problem)
            raise
        except DataError as error:
            self._remember(self._failed_start, str(error))
            raise

    def _store(self, pictures: Sequence[Picture], found: dict[str, Found], cache: Cache) -> Card:
        stored = None
        bar = progress_bar(self._host.progress, "Running the model", len(pictures), "image")
        with bar as progress, closing(self._detect(pictures)) as results:
            for picture, result, card in results:
                if stored is None:
                    cache.write(_CARD, stored := card)
                cache.write(picture.key, result)
                found[picture.key] = result
                progress.update(1)
        return stored or Card()

    def _detect(self, pictures: Sequence[Picture]) -> Generator[tuple[Picture, Found, Card]]:
        executor = self._host.fixture(self._executor) if self._executor else None
        if self._executor and not isinstance(executor, Executor):
            raise DataError(
                f"{self._model.place}: the fixture {self._executor!r} must give a "
                f"concurrent.futures.Executor, not {type(executor).__name__}. "
                "For Dask, give `client.get_executor()`."
            )
        load = self._model.loader()
        try:
            if executor is not None:
                yield from spread(executor, self._token(), load, pictures)
                return
            detector = load()
            for picture, found in zip(pictures, detector.detect(pictures), strict=True):
                yield picture, found, detector.card
        except PictureError:
            raise
        except DataError as error:
            raise DataError(f"{self._model.place}: {error}") from None

    def _token(self) -> str:
        """New in each run: a cluster outlives it, and the fixture may then give another model."""
        if not (self._folder / "token").exists():
            self._remember("token", uuid.uuid4().hex)
        return self._recall("token")

    def _remember(self, name: str, text: str) -> None:
        (self._folder / name).write_text(text, "utf-8", "backslashreplace")

    def _recall(self, name: str) -> str:
        return (self._folder / name).read_text("utf-8")
