"""Gets the results of each image or video, from the cache or from the model."""

from __future__ import annotations

from collections.abc import Collection, Generator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import closing
from typing import Any, ClassVar, Generic, TypeVar

from filelock import FileLock

from pytest_detgate.core.dataset import Origin
from pytest_detgate.core.errors import DataError
from pytest_detgate.core.progress import Progress, progress_bar
from pytest_detgate.inference import ModelHost
from pytest_detgate.inference.cache import ResultCache
from pytest_detgate.inference.detector import (
    MODEL_INFO_KEY,
    AnyClip,
    HashedImage,
    InputError,
    KeyedOutput,
)
from pytest_detgate.inference.identity import ModelIdentity

Item = TypeVar("Item", HashedImage, AnyClip)


class CachedRun(Generic[Item]):
    """Runs a model on the images or videos that have no valid result in the cache."""

    unit: ClassVar[str]
    """What the progress bar counts."""

    def __init__(
        self,
        model: ModelIdentity,
        executor_name: str | None,
        host: ModelHost,
        items: Sequence[Item],
    ) -> None:
        self._model, self._executor_name, self._host = model, executor_name, host
        self._items: dict[str, Item] = {}
        for item in items:
            self._items.setdefault(item.key, item)
        self._fresh: dict[str, Any] = {}
        self.reused: Collection[str] = ()
        """The keys of the results that came from an earlier run."""

    def outputs(self) -> dict[str, Any]:
        """Gives the detections under each item's key, and the model's info."""
        model, host = self._model, self._host
        host.run_dir.mkdir(parents=True, exist_ok=True)
        # An xdist worker waits here while another runs the same model, and then finds its results.
        with (
            FileLock(host.run_dir / f"{model.lasting_key or model.run_key}.lock"),
            closing(ResultCache(model, host, [MODEL_INFO_KEY, *self._items])) as cache,
        ):
            try:
                if model.depends_on:
                    self._check(cache)
                cache.keep_shared()
                self._run_the_rest(cache)
            finally:
                # A callable may load its weights on first use, long after they were hashed.
                if model.depends_on and model.depends_on.has_changed():
                    cache.discard()
                    raise DataError(
                        f"{model.place}: the files of `depends_on` changed while the model ran, "
                        "so it is not known which weights gave the results. Run it again. In "
                        "`depends_on`, list only files that the run does not write."
                    )
        self.reused = set(cache.lasting_keys) - self._fresh.keys()
        return cache.found | self._fresh

    def origin(self, cached_images: int) -> Origin:
        return Origin(self._model.weights, self._model.weights_digest, cached_images)

    def _to_check(self, results: Mapping[str, Any]) -> list[Item]:
        """Chooses the items on which to check the cached results of one pass."""
        raise NotImplementedError

    def _size(self, item: Item) -> int:
        """Says how many units of work an item is."""
        raise NotImplementedError

    def _run(
        self, items: Sequence[Item], executor: Executor | None, progress: Progress
    ) -> Generator[KeyedOutput]:
        raise NotImplementedError

    def _check(self, cache: ResultCache) -> None:
        """Runs the model again on a few items, and discards the cache if any result differs.

        An environment variable, an option or an imported module can change a model but not its key.
        """
        cached, is_stale = cache.found, False
        chosen = {item.key: item for own in cache.passes() for item in self._to_check(own)}
        sample = [chosen[key] for key in self._items if key in chosen]
        with closing(self._detect(sample, "Checking cached results")) as outputs:
            for key, output in outputs:
                self._fresh[key] = output
                if is_stale:
                    cache.add(key, output)
                elif is_stale := key in chosen and output != cached[key]:
                    cache.discard()
                    for earlier in self._fresh.items():
                        cache.add(*earlier)

    def _run_the_rest(self, cache: ResultCache) -> None:
        known = cache.found | self._fresh
        missing = [item for key, item in self._items.items() if key not in known]
        if not missing and MODEL_INFO_KEY not in known:
            missing = [min(self._items.values(), key=self._size)]
        with closing(self._detect(missing, "Running the model")) as outputs:
            for key, output in outputs:
                self._fresh[key] = output
                cache.add(key, output)

    def _detect(self, items: Sequence[Item], label: str) -> Generator[KeyedOutput]:
        if not items:
            return
        executor, total = self._executor(), sum(map(self._size, items))
        try:
            with progress_bar(self._host.progress, label, total, self.unit) as progress:
                yield from self._run(items, executor, progress)
        except InputError:
            raise
        except DataError as error:
            raise DataError(f"{self._model.place}: {error}") from None

    def _counted(
        self, outputs: Generator[KeyedOutput], progress: Progress
    ) -> Generator[KeyedOutput]:
        with closing(outputs):
            for key, output in outputs:
                yield key, output
                if key != MODEL_INFO_KEY:
                    progress.update(self._size(self._items[key]))

    def _executor(self) -> Executor | None:
        if (name := self._executor_name) is None:
            return None
        executor = self._host.fixture(name)
        if not isinstance(executor, Executor):
            raise DataError(
                f"{self._model.place}: the fixture {name!r} must return a "
                f"concurrent.futures.Executor, not {type(executor).__name__}. "
                "For Dask, return `client.get_executor()`."
            )
        return executor
