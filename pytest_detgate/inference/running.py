"""Gets each picture's detections, from a cache or from the model, and joins them."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TextIO

import numpy as np
from filelock import FileLock

from pytest_detgate.core.boxes import Boxes, Ints
from pytest_detgate.core.dataset import Images, Places
from pytest_detgate.core.errors import DataError, Place
from pytest_detgate.core.progress import progress_bar
from pytest_detgate.core.wording import counted, listing
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.inference.cache import Results
from pytest_detgate.inference.content import digest_of, file_digest
from pytest_detgate.inference.detector import (
    MODEL_INFO,
    ROW,
    Entry,
    ImageDetections,
    ModelInfo,
    Picture,
    PictureError,
    entries_of,
)
from pytest_detgate.inference.executor import run_on_executor
from pytest_detgate.inference.host import ModelHost
from pytest_detgate.inference.models import Model
from pytest_detgate.spec.sources import PredictionSource

_PER_TASK = 64

_Seen = Sequence[tuple[Picture, ImageDetections]]


def pictures_of(
    source: PredictionSource, images: Images, by_path: bool, terminal: TextIO | None
) -> list[Picture]:
    paths = [path for path in images.picture if path is not None]
    if len(paths) < len(images):
        pairs = zip(images.ids, images.picture, strict=True)
        lacking = [image for image, path in pairs if path is None]
        raise DataError(
            f"{source.at('images')}: the model has no picture to run on for "
            f"{counted(len(lacking), 'image')} of the set: {listing(lacking)}. "
            "Point `images` at the folder that holds them."
        )

    def identify(some: Sequence[Path]) -> list[Picture]:
        digests = map(file_digest, some)
        return [
            Picture(path, digest, digest_of(digest, os.path.abspath(path)) if by_path else digest)
            for path, digest in zip(some, digests, strict=True)
        ]

    pictures = []
    tasks = [paths[start : start + _PER_TASK] for start in range(0, len(paths), _PER_TASK)]
    bar = progress_bar(terminal, "Hashing pictures", len(paths), "image")
    with bar as progress, ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        for some in pool.map(identify, tasks):
            pictures += some
            progress.update(len(some))
    return pictures


def results_of(
    model: Model, executor: str | None, host: ModelHost, pictures: Sequence[Picture]
) -> tuple[list[ImageDetections], ModelInfo]:
    distinct: dict[str, Picture] = {}
    for picture in pictures:
        distinct.setdefault(picture.key, picture)
    setup_key = digest_of(executor, executor and host.fixture_key(executor))
    folder = host.run_dir / "models" / model.run_key
    folder.mkdir(parents=True, exist_ok=True)
    with (
        FileLock(folder / "lock"),
        closing(Results([MODEL_INFO, *distinct], folder, model.lasting_key, host)) as results,
    ):
        missing = [picture for key, picture in distinct.items() if key not in results.entries]
        if missing or MODEL_INFO not in results.entries:
            with (
                _failing_once(folder, setup_key, missing),
                progress_bar(host.progress, "Running the model", len(missing), "image") as bar,
                closing(_detect(model, executor, host, folder, missing or pictures[:1])) as entries,
            ):
                for key, entry in entries:
                    results.add(key, entry)
                    if key != MODEL_INFO:
                        bar.update(1)
    return [results.entries[picture.key] for picture in pictures], results.entries[MODEL_INFO]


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
            yield from run_on_executor(pool, str(folder), load, pictures)
    except PictureError:
        raise
    except DataError as error:
        raise DataError(f"{model.place}: {error}") from None


def assemble(
    images: Images,
    pictures: Sequence[Picture],
    results: Sequence[ImageDetections],
    info: ModelInfo,
) -> ParsedSource:
    seen = [
        (picture, found) for picture, found in zip(pictures, results, strict=True) if found.rows
    ]
    scored = _agreed(seen, lambda found: found.scored, "scores")
    numbered = _agreed(seen, lambda found: found.numbered, "class ids")
    rows = np.frombuffer(b"".join(found.rows for found in results), ROW)
    counts = [len(found.rows) // ROW.itemsize for found in results]
    image = np.repeat(np.arange(len(results), dtype=np.int32), counts)
    classes = rows[:, 5].astype(np.int64)
    class_id: Ints
    if numbered:
        ids, class_id = np.unique(classes, return_inverse=True)
        labels = [str(number) for number in ids]
    else:
        labels, class_id = _shared_labels(results, image, classes)
    return ParsedSource(
        Boxes(rows[:, :4].copy(), image, class_id, rows[:, 4].copy() if scored else None),
        images.ids,
        labels,
        Places([picture.path for picture in pictures], image),
        numbered=numbered,
        names=info.names or (_names_of_ids(seen) if numbered else {}),
        complete=True,
        notes=(*info.notes, *_size_notes(images, pictures, results)),
    )


def _agreed(seen: _Seen, has: Callable[[ImageDetections], bool], what: str) -> bool:
    examples = {has(found): Place(picture.path) for picture, found in reversed(seen)}
    if len(examples) > 1:
        raise DataError(
            f"{examples[False]}: the model gave no {what} here, but did for {examples[True]}. "
            "It must answer in one form for every picture."
        )
    return False not in examples


def _shared_labels(
    results: Sequence[ImageDetections], image: Ints, classes: Ints
) -> tuple[list[str], Ints]:
    """Each picture numbered its own labels from 0."""
    words = [word for found in results for word in found.names.values()]
    labels, label_of_word = np.unique(np.array(words), return_inverse=True)
    first_word = np.cumsum([0, *(len(found.names) for found in results)])
    return labels.tolist(), label_of_word[first_word[image] + classes]


def _names_of_ids(seen: _Seen) -> dict[int, str]:
    names: dict[int, str] = {}
    for picture, found in seen:
        for number, name in found.names.items():
            if names.setdefault(number, name) != name:
                raise DataError(
                    f"{Place(picture.path)}: the model calls class {number} {name!r} here, and "
                    f"{names[number]!r} elsewhere. If its ids vary, return the names alone."
                )
    return dict(sorted(names.items()))


def _size_notes(
    images: Images, pictures: Sequence[Picture], results: Sequence[ImageDetections]
) -> Iterator[str]:
    """Not an error: labelling tools often state a wrong size beside boxes that are right."""
    decoded = np.array([found.size or (np.nan, np.nan) for found in results]).reshape(-1, 2)
    stated = images.size
    differing = np.flatnonzero((np.abs(decoded - stated) >= 1).any(axis=1))
    if len(differing):
        first = differing[0]
        sizes = ["{:g}x{:g}".format(*size[first]) for size in (decoded, stated)]
        yield (
            f"The model saw {counted(len(differing), 'picture')} at another size than the truth "
            f"states: {Place(pictures[first].path)} is {sizes[0]} when upright, not {sizes[1]}."
        )
