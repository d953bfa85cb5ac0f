"""Gets each picture's result: from an earlier run, from this one, or else from the model."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence, Set
from concurrent.futures import Executor
from contextlib import closing, contextmanager
from pathlib import Path

from filelock import FileLock

from pytest_detgate.errors import DataError
from pytest_detgate.sources.files.progress import progress_bar
from pytest_detgate.sources.model.cache import Cache, Caches
from pytest_detgate.sources.model.content import digest_of
from pytest_detgate.sources.model.detector import Card, Found, Picture, PictureError
from pytest_detgate.sources.model.host import ModelHost
from pytest_detgate.sources.model.models import Model
from pytest_detgate.sources.model.notebook import Notebook
from pytest_detgate.sources.model.spread import spread

_CARD = "card"


class ModelRun:
    def __init__(self, model: Model, executor: str | None, host: ModelHost) -> None:
        self._model = model
        self._executor = executor
        self._host = host
        self._setup_key = digest_of(executor, executor and host.fixture_key(executor))
        self._folder = self._run_folder(model.run_key)
        self._notebook = Notebook(self._folder)

    def results(self, pictures: Sequence[Picture]) -> tuple[list[Found], Card]:
        distinct: dict[str, Picture] = {}
        for picture in pictures:
            distinct.setdefault(picture.key, picture)
        self._folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self._folder / "lock"), self._caches({_CARD, *distinct}) as caches:
            found = caches.read(list(distinct), Found)
            card = caches.read([_CARD], Card).get(_CARD)
            missing = [picture for key, picture in distinct.items() if key not in found]
            if missing or card is None:
                computed, card = self._compute(missing or pictures[:1], caches)
                found |= computed
        return [found[picture.key] for picture in pictures], card

    def _run_folder(self, model_key: str) -> Path:
        return self._host.run_dir / "models" / model_key

    @contextmanager
    def _caches(self, keys_in_use: Set[str]) -> Iterator[Caches]:
        key, cache_dir = self._model.lasting_key, self._host.cache_dir
        with closing(Cache(self._folder / "results.sqlite")) as this_run:
            if key is None or cache_dir is None:
                yield Caches([this_run])
                return
            self._run_folder(key).mkdir(exist_ok=True)  # Spares it from every spec's pruning.
            with closing(Cache(cache_dir / "models" / f"{key}.sqlite")) as lasting:
                try:
                    yield Caches([lasting, this_run])
                finally:
                    lasting.prune(keys_in_use, lambda other: self._run_folder(other).exists())

    def _compute(
        self, pictures: Sequence[Picture], caches: Caches
    ) -> tuple[dict[str, Found], Card]:
        computed: dict[str, Found] = {}
        card = Card()
        with (
            self._notebook.failing_once(self._setup_key, pictures),
            progress_bar(self._host.progress, "Running the model", len(pictures), "image") as bar,
            closing(self._detect(pictures)) as results,
        ):
            for picture, found, card in results:
                if not computed:
                    caches.write(_CARD, card)
                caches.write(picture.key, found)
                computed[picture.key] = found
                bar.update(1)
        return computed, card

    def _detect(self, pictures: Sequence[Picture]) -> Generator[tuple[Picture, Found, Card]]:
        executor = self._start_executor(self._executor) if self._executor else None
        load = self._model.loader()
        try:
            if executor is not None:
                yield from spread(executor, self._notebook.token(), load, pictures)
                return
            detector = load()
            for picture, found in zip(pictures, detector.detect(pictures), strict=True):
                yield picture, found, detector.card
        except PictureError:
            raise
        except DataError as error:
            raise DataError(f"{self._model.place}: {error}") from None

    def _start_executor(self, name: str) -> Executor:
        executor = self._host.fixture(name)
        if not isinstance(executor, Executor):
            raise DataError(
                f"{self._model.place}: the fixture {name!r} must give a "
                f"concurrent.futures.Executor, not {type(executor).__name__}. "
                "For Dask, give `client.get_executor()`."
            )
        return executor
