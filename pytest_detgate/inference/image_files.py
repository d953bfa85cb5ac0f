"""Runs a model on the image files of the set."""

from __future__ import annotations

import os
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TextIO

import numpy as np

from pytest_detgate.core.dataset import Images, Origin, Places
from pytest_detgate.core.errors import DataError, Place
from pytest_detgate.core.ordering import chunks
from pytest_detgate.core.progress import Progress, progress_bar
from pytest_detgate.core.wording import counted, listing
from pytest_detgate.formats.image_files import read_image_size
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.inference import ModelHost
from pytest_detgate.inference.arrays import identify_with_input
from pytest_detgate.inference.cache import keys_to_check
from pytest_detgate.inference.detector import (
    MODEL_INFO_KEY,
    HashedImage,
    ImageClip,
    ImageDetections,
    KeyedOutput,
    digest_of,
    file_digest,
    outputs_of,
)
from pytest_detgate.inference.executor import run_on_executor
from pytest_detgate.inference.identity import ModelIdentity
from pytest_detgate.inference.joining import JoinedDetections, as_parsed
from pytest_detgate.inference.running import CachedRun
from pytest_detgate.inference.videos import VideoRun, user_functions
from pytest_detgate.spec.sources import PredictionSource

_FILES_PER_HASH_TASK = 64


def detect_on_image_files(
    source: PredictionSource, images: Images, host: ModelHost
) -> tuple[ParsedSource, Origin]:
    files = _hash_files(source, images, host.progress)
    model = identify_with_input(source, host)
    if images.video is not None and any(each.keeps_state for each in user_functions(source, host)):
        return _detect_in_order(model, source, images, files, host)
    run = _ImageRun(model, source.executor, host, files)
    outputs = run.outputs()
    results = [outputs[file.key] for file in files]
    _check_sizes(source, images, files, [found.size for found in results])
    joined = JoinedDetections()
    for number, (file, found) in enumerate(zip(files, results, strict=True)):
        joined.add(number, found, file.place)
    image = joined.owners
    places = Places([file.path for file in files], image)
    parsed = as_parsed(joined.as_one(), image, images.ids, places, outputs[MODEL_INFO_KEY])
    return parsed, run.origin(sum(file.key in run.reused for file in files))


def _detect_in_order(
    model: ModelIdentity,
    source: PredictionSource,
    images: Images,
    files: Sequence[HashedImage],
    host: ModelHost,
) -> tuple[ParsedSource, Origin]:
    """Runs a model that keeps state on whole videos, as if they were video files."""
    assert images.video is not None
    assert images.frame is not None
    _check_sizes(source, images, files, [None] * len(files))
    order = np.lexsort((images.frame, images.video)).astype(np.int32)
    videos, clips = np.split(order, np.flatnonzero(np.diff(images.video[order])) + 1), []
    for video in videos:
        frames = [files[image] for image in video.tolist()]
        clips.append(ImageClip(frames, digest_of([frame.key for frame in frames])))
    run = VideoRun(model, source, host, clips)
    outputs = run.outputs()
    joined, owners = JoinedDetections(), []
    for number, (clip, video) in enumerate(zip(clips, videos, strict=True)):
        joined.add(number, outputs[clip.key].found, clip.place)
        owners.append(video[np.frombuffer(outputs[clip.key].indexes, "<i4")])
    image = np.concatenate(owners)
    places = Places([file.path for file in files], image)
    parsed = as_parsed(joined.as_one(), image, images.ids, places, outputs[MODEL_INFO_KEY])
    return parsed, run.origin(sum(clip.length for clip in clips if clip.key in run.reused))


class _ImageRun(CachedRun[HashedImage]):
    """A run on image files. It checks the cache by running the model on a few of them again."""

    unit = "image"

    def _to_check(self, results: Mapping[str, ImageDetections]) -> list[HashedImage]:
        return [self._items[key] for key in keys_to_check(results)]

    def _size(self, item: HashedImage) -> int:
        return 1

    def _run(
        self, items: Sequence[HashedImage], executor: Executor | None, progress: Progress
    ) -> Generator[KeyedOutput]:
        key, factory = self._model.worker_key, self._model.make_detector
        if executor is None:
            return self._counted(outputs_of(factory(), items), progress)
        return self._counted(run_on_executor(executor, key, factory, items), progress)


def _hash_files(
    source: PredictionSource, images: Images, terminal: TextIO | None
) -> list[HashedImage]:
    paths = [path for path in images.path if path is not None]
    if len(paths) < len(images):
        pairs = zip(images.ids, images.path, strict=True)
        lacking = [image for image, path in pairs if path is None]
        raise DataError(
            f"{source.at('images')}: the model needs a file for every image, and there is none for "
            f"{counted(len(lacking), 'image')} of the set: {listing(lacking)}. "
            "Set `images` to the folder that has them."
        )

    def file_at(path: Path) -> HashedImage:
        digest = file_digest(path)
        # A fixture's callable gets the path, so its result may depend on the name or the folder.
        key = (
            digest_of(digest, os.path.abspath(path))
            if source.fixture or source.transform
            else digest
        )
        return HashedImage(path, digest, key)

    files, tasks = [], [paths[part] for part in chunks(len(paths), _FILES_PER_HASH_TASK)]
    bar = progress_bar(terminal, "Hashing images", len(paths), "image")
    with bar as progress, ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        for some in pool.map(lambda task: list(map(file_at, task)), tasks):
            files += some
            progress.update(len(some))
    return files


def _check_sizes(
    source: PredictionSource,
    images: Images,
    files: Sequence[HashedImage],
    decoded_sizes: Sequence[tuple[int, int] | None],
) -> None:
    """Refuses an image file of another size than the truth states, as no box would match there."""
    seen, stated = np.full_like(images.size, np.nan), images.size
    for image in np.flatnonzero(~np.isnan(stated).any(axis=1)).tolist():
        with suppress(DataError):  # A fixture may read files that Pillow cannot.
            seen[image] = decoded_sizes[image] or read_image_size(files[image].path)
    differs = (np.abs(seen - stated) >= 1).any(axis=1)
    if source.fixture and not source.takes_arrays:
        # The callable and the labels may both ignore the EXIF orientation.
        differs &= (np.abs(seen[:, ::-1] - stated) >= 1).any(axis=1)
    if len(differing := np.flatnonzero(differs)):
        first = differing[0]
        sizes = ["{:g}x{:g}".format(*size[first]) for size in (seen, stated)]
        raise DataError(
            f"{source.at('images')}: the model saw {counted(len(differing), 'image')} at another "
            f"size than the truth states: {Place(files[first].path)} is {sizes[0]} when "
            f"upright, not {sizes[1]}. So the detections cannot be compared with the truths. "
            "Set `images` to the files that were labelled, or correct the sizes in the truth."
        )
