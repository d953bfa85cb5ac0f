"""The pictures that a model is to see, each with its key in the cache."""

from __future__ import annotations

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TextIO

from pytest_detgate.errors import DataError, counted, listing
from pytest_detgate.sources.dataset import ValidationSet
from pytest_detgate.sources.files.progress import progress_bar
from pytest_detgate.sources.model.content import digest_of, file_digest
from pytest_detgate.sources.model.detector import Picture
from pytest_detgate.spec.predictions import PredictionSource

_PER_TASK = 64


def pictures_of(
    source: PredictionSource, validation_set: ValidationSet, by_path: bool, terminal: TextIO | None
) -> list[Picture]:
    paths = [path for path in validation_set.pictures if path is not None]
    if len(paths) < len(validation_set.images):
        pairs = zip(validation_set.images, validation_set.pictures, strict=True)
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
