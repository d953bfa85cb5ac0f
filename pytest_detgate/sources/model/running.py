"""Gets each picture's result: from an earlier run, from this one, or else from the model."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import closing, contextmanager
from pathlib import Path

from filelock import FileLock

from pytest_detgate.errors import DataError
from pytest_detgate.sources.files.progress import progress_bar
from pytest_detgate.sources.model.cache import Results
from pytest_detgate.sources.model.content import digest_of
from pytest_detgate.sources.model.detector import (
    CARD,
    Card,
    Entry,
    Found,
    Picture,
    PictureError,
    entries_of,
)
from pytest_detgate.sources.model.host import ModelHost
from pytest_detgate.sources.model.models import Model
from pytest_detgate.sources.model.spread import spread


def results_of(
    model: Model, executor: str | None, host: ModelHost, pictures: Sequence[Picture]
) -> tuple[list[Found], Card]:
    distinct: dict[str, Picture] = {}
    for picture in pictures:
        distinct.setdefault(picture.key, picture)
    setup_key = digest_of(executor, executor and host.fixture_key(executor))
    folder = host.run_dir / "models" / model.run_key
    folder.mkdir(parents=True, exist_ok=True)
    with (
        FileLock(folder / "lock"),
        closing(Results([CARD, *distinct], folder, model.lasting_key, host)) as results,
    ):
        missing = [picture for key, picture in distinct.items() if key not in results.entries]
        if missing or CARD not in results.entries:
            with (
                _failing_once(folder, setup_key, missing),
                progress_bar(host.progress, "Running the model", len(missing), "image") as bar,
                closing(_detect(model, executor, host, folder, missing or pictures[:1])) as entries,
            ):
                for key, entry in entries:
                    results.add(key, entry)
                    if key != CARD:
                        bar.update(1)
    return [results.entries[picture.key] for picture in pictures], results.entries[CARD]


@contextmanager
def _failing_once(folder: Path, setup_key: str, pictures: Sequence[Picture]) -> Iterator[None]:
    """Repeats the error that another spec met with this set-up or these pictures."""
    failed = set(os.listdir(folder))
    if setup_key in failed:
        raise DataError((folder / setup_key).read_text("utf-8"))
    for picture in pictures:
        if picture.key in failed:
            raise PictureError(picture, (folder / picture.key).read_text("utf-8"))
    try:
        yield
    except PictureError as error:
        (folder / error.picture.key).write_text(error.problem, "utf-8", "backslashreplace")
        raise
    except DataError as error:
        (folder / setup_key).write_text(str(error), "utf-8", "backslashreplace")
        raise


def _detect(
    model: Model, executor: str | None, host: ModelHost, folder: Path, pictures: Sequence[Picture]
) -> Generator[Entry]:
    pool = host.fixture(executor) if executor else None
    if executor and not isinstance(pool, Executor):
        raise DataError(
            f"{model.place}: the fixture {executor!r} must give a concurrent.futures.Executor, "
            f"not {type(pool).__name__}. For Dask, give `client.get_executor()`."
        )
    load = model.loader()
    try:
        if pool is None:
            yield from entries_of(load(), pictures)
        else:  # The folder is new in each run, so a cluster does not reuse the last run's model.
            yield from spread(pool, str(folder), load, pictures)
    except PictureError:
        raise
    except DataError as error:
        raise DataError(f"{model.place}: {error}") from None
