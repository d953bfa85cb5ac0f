"""Runs a model on the pictures of the set."""

from __future__ import annotations

import os
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TextIO

import numpy as np

from pytest_detgate.core.dataset import Images, Places
from pytest_detgate.core.errors import DataError, Place
from pytest_detgate.core.progress import Progress, progress_bar
from pytest_detgate.core.wording import counted, listing
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.pictures import picture_size
from pytest_detgate.inference import ModelHost, Provenance
from pytest_detgate.inference.arrays import identify_with_input
from pytest_detgate.inference.cache import telling_keys
from pytest_detgate.inference.detector import (
    MODEL_INFO_KEY,
    ImageDetections,
    KeyedOutput,
    Picture,
    digest_of,
    file_digest,
    outputs_of,
)
from pytest_detgate.inference.executor import run_on_executor
from pytest_detgate.inference.joining import JoinedDetections, as_parsed
from pytest_detgate.inference.running import CachedRun
from pytest_detgate.spec.sources import PredictionSource

_PICTURES_PER_HASH_TASK = 64


def detect_on_pictures(
    source: PredictionSource, images: Images, host: ModelHost
) -> tuple[ParsedSource, Provenance]:
    pictures = _hash_pictures(source, images, host.progress)
    run = _PictureRun(identify_with_input(source, host), source.executor, host, pictures)
    outputs = run.outputs()
    results = [outputs[picture.key] for picture in pictures]
    _check_sizes(source, images, pictures, results)
    joined = JoinedDetections()
    for number, (picture, found) in enumerate(zip(pictures, results, strict=True)):
        joined.add(number, found, picture.place)
    image = joined.owners
    places = Places([picture.path for picture in pictures], image)
    parsed = as_parsed(joined.as_one(), image, images.ids, places, outputs[MODEL_INFO_KEY])
    return parsed, run.provenance(sum(picture.key in run.reused for picture in pictures))


class _PictureRun(CachedRun[Picture]):
    """A cached run whose check repeats a few telling pictures."""

    unit = "image"

    def _to_check(self, results: Mapping[str, ImageDetections]) -> list[Picture]:
        return [self._items[key] for key in telling_keys(results)]

    def _size(self, item: Picture) -> int:
        return 1

    def _run(
        self, items: Sequence[Picture], executor: Executor | None, progress: Progress
    ) -> Generator[KeyedOutput]:
        key, factory = self._model.worker_key, self._model.make_detector
        if executor is None:
            return self._counted(outputs_of(factory(), items), progress)
        return self._counted(run_on_executor(executor, key, factory, items), progress)


def _hash_pictures(
    source: PredictionSource, images: Images, terminal: TextIO | None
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

    def picture_at(path: Path) -> Picture:
        digest = file_digest(path)
        # A fixture's callable gets the path, and may answer by the picture's name or folder.
        key = (
            digest_of(digest, os.path.abspath(path))
            if source.fixture or source.transform
            else digest
        )
        return Picture(path, digest, key)

    pictures, size = [], _PICTURES_PER_HASH_TASK
    tasks = [paths[start : start + size] for start in range(0, len(paths), size)]
    bar = progress_bar(terminal, "Hashing pictures", len(paths), "image")
    with bar as progress, ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        for some in pool.map(lambda task: list(map(picture_at, task)), tasks):
            pictures += some
            progress.update(len(some))
    return pictures


def _check_sizes(
    source: PredictionSource,
    images: Images,
    pictures: Sequence[Picture],
    results: Sequence[ImageDetections],
) -> None:
    """A model answers in its picture's pixels, so at another size its boxes would miss."""
    seen, stated = np.full_like(images.size, np.nan), images.size
    for image in np.flatnonzero(~np.isnan(stated).any(axis=1)).tolist():
        with suppress(DataError):  # A fixture may read pictures that Pillow cannot.
            seen[image] = results[image].size or picture_size(pictures[image].path)
    differs = (np.abs(seen - stated) >= 1).any(axis=1)
    if source.fixture and not source.takes_arrays:
        # It may not turn a picture by its EXIF tag, just as the labels may not.
        differs &= (np.abs(seen[:, ::-1] - stated) >= 1).any(axis=1)
    if len(differing := np.flatnonzero(differs)):
        first = differing[0]
        sizes = ["{:g}x{:g}".format(*size[first]) for size in (seen, stated)]
        raise DataError(
            f"{source.at('images')}: the model saw {counted(len(differing), 'picture')} at another "
            f"size than the truth states: {Place(pictures[first].path)} is {sizes[0]} when "
            f"upright, not {sizes[1]}. Its boxes cannot be compared with the labels. Point "
            "`images` at the pictures that were labelled, or correct the sizes in the truth."
        )
