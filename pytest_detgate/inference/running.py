"""Gets each picture's detections, from the cache or from the model, and joins them."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from filelock import FileLock

from pytest_detgate.core.boxes import Boxes, Ints
from pytest_detgate.core.dataset import Images, Places
from pytest_detgate.core.errors import DataError, Place, Problems
from pytest_detgate.core.progress import progress_bar
from pytest_detgate.core.wording import counted, listing
from pytest_detgate.formats.odd_boxes import OddBoxes
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.pictures import picture_size
from pytest_detgate.inference import ModelHost, Provenance
from pytest_detgate.inference.cache import ResultCache
from pytest_detgate.inference.detector import (
    MODEL_INFO_KEY,
    ROW_TYPE,
    ImageDetections,
    KeyedOutput,
    ModelInfo,
    Picture,
    PictureError,
    digest_of,
    file_digest,
    outputs_of,
)
from pytest_detgate.inference.executor import run_on_executor
from pytest_detgate.inference.identity import ModelIdentity, identify
from pytest_detgate.spec.sources import PredictionSource

_PICTURES_PER_HASH_TASK = 64
_SHORT_HASH = 12
_ORDER_OF_A_ROW = (
    "A model's boxes are read as x1 y1 x2 y2, and at most a tenth may have their corners reversed. "
    "Check what the fixture returns, or the ONNX model's `layout`."
)

_WithDetections = Sequence[tuple[Picture, ImageDetections]]


def detect_on_images(
    source: PredictionSource, images: Images, host: ModelHost
) -> tuple[ParsedSource, Provenance]:
    pictures = _hash_pictures(source, images, host.progress)
    model = identify(source, host)
    distinct: dict[str, Picture] = {}
    for picture in pictures:
        distinct.setdefault(picture.key, picture)
    host.run_dir.mkdir(parents=True, exist_ok=True)
    # An xdist worker waits here while another runs the same model, and then finds its results.
    with (
        FileLock(host.run_dir / f"{model.lasting_key or model.run_key}.lock"),
        closing(ResultCache(model, host, [MODEL_INFO_KEY, *distinct])) as cache,
    ):
        runner = _CachedRunner(model, source.executor, host, cache, distinct)
        outputs = runner.outputs()
    digest = model.weights_digest
    reused = set(cache.lasting_keys) - runner.fresh.keys()
    provenance = Provenance(
        model.weights,
        digest and digest[:_SHORT_HASH],
        cached_pictures=sum(picture.key in reused for picture in pictures),
    )
    results = [outputs[picture.key] for picture in pictures]
    _check_sizes(source, images, pictures, results)
    return _join(images, pictures, results, outputs[MODEL_INFO_KEY]), provenance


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
        key = digest_of(digest, os.path.abspath(path)) if source.fixture else digest
        return Picture(path, digest, key)

    pictures, size = [], _PICTURES_PER_HASH_TASK
    tasks = [paths[start : start + size] for start in range(0, len(paths), size)]
    bar = progress_bar(terminal, "Hashing pictures", len(paths), "image")
    with bar as progress, ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        for some in pool.map(lambda task: list(map(picture_at, task)), tasks):
            pictures += some
            progress.update(len(some))
    return pictures


class _CachedRunner:
    """Runs a model on the pictures for which the cache has no result to be trusted."""

    def __init__(
        self,
        model: ModelIdentity,
        executor_name: str | None,
        host: ModelHost,
        cache: ResultCache,
        pictures: dict[str, Picture],
    ) -> None:
        self._model, self._executor_name, self._host = model, executor_name, host
        self._cache, self._pictures = cache, pictures
        self.fresh: dict[str, Any] = {}
        """The model gave these outputs just now."""

    def outputs(self) -> dict[str, Any]:
        """Gives the detections under each picture's key, and the model's info."""
        depends_on = self._model.depends_on
        try:
            if depends_on:
                self._check_cache()
            self._cache.keep_shared()
            self._run_the_rest()
        finally:
            # A callable may load its weights on first use, long after they were hashed.
            if depends_on and depends_on.has_changed():
                self._cache.discard()
                raise DataError(
                    f"{self._model.place}: the files of `depends_on` changed while the model ran, "
                    "so nobody can tell which weights gave its results. Run it again, and list "
                    "only files that the run does not write."
                )
        return self._cache.found | self.fresh

    def _check_cache(self) -> None:
        """Any difference between a few fresh results and the cached ones discards them all.

        No key can see an environment variable, an option or an imported module. The output can.
        """
        keys, cached = self._cache.keys_to_check(), self._cache.found
        sample = [picture for key, picture in self._pictures.items() if key in keys]
        self.fresh.update(self._detect(sample, "Checking cached results"))
        if any(self.fresh[key] != cached[key] for key in keys):
            self._cache.discard()
            for key, output in self.fresh.items():
                self._cache.add(key, output)

    def _run_the_rest(self) -> None:
        missing = self._missing()
        if not missing and MODEL_INFO_KEY not in self._cache.found | self.fresh:
            missing = list(self._pictures.values())[:1]
        with closing(self._detect(missing, "Running the model")) as outputs:
            for key, output in outputs:
                self.fresh[key] = output
                self._cache.add(key, output)

    def _missing(self) -> list[Picture]:
        known = self._cache.found | self.fresh
        return [picture for key, picture in self._pictures.items() if key not in known]

    def _detect(self, pictures: Sequence[Picture], label: str) -> Generator[KeyedOutput]:
        if not pictures:
            return
        model, executor = self._model, self._executor()
        try:
            if executor is None:
                outputs = outputs_of(model.make_detector(), pictures)
            else:
                outputs = run_on_executor(executor, model.worker_key, model.make_detector, pictures)
            bar = progress_bar(self._host.progress, label, len(pictures), "image")
            with bar as progress, closing(outputs):
                for key, output in outputs:
                    yield key, output
                    if key != MODEL_INFO_KEY:
                        progress.update(1)
        except PictureError:
            raise
        except DataError as error:
            raise DataError(f"{model.place}: {error}") from None

    def _executor(self) -> Executor | None:
        if (name := self._executor_name) is None:
            return None
        executor = self._host.fixture(name)
        if not isinstance(executor, Executor):
            raise DataError(
                f"{self._model.place}: the fixture {name!r} must give a "
                f"concurrent.futures.Executor, not {type(executor).__name__}. "
                "For Dask, give `client.get_executor()`."
            )
        return executor


def _join(
    images: Images,
    pictures: Sequence[Picture],
    results: Sequence[ImageDetections],
    info: ModelInfo,
) -> ParsedSource:
    """Joins the pictures' detections into one table, like that of a file that was read."""
    seen = [
        (picture, found) for picture, found in zip(pictures, results, strict=True) if found.rows
    ]
    scored = _agreed(seen, lambda found: found.scored, "scores")
    numbered = _agreed(seen, lambda found: found.numbered, "class ids")
    rows = np.frombuffer(b"".join(found.rows for found in results), ROW_TYPE)
    counts = [len(found.rows) // ROW_TYPE.itemsize for found in results]
    image = np.repeat(np.arange(len(results), dtype=np.int32), counts)
    classes = rows[:, 5].astype(np.int64)
    names = _names_of_ids(seen) if numbered else {}
    class_id: Ints
    if numbered:
        ids, class_id = np.unique(classes, return_inverse=True)
        labels = [str(number) for number in ids]
    else:
        labels, class_id = _shared_labels(results, image, classes)
    xyxy = rows[:, :4].astype(np.float64)
    places = Places([picture.path for picture in pictures], image)
    unflagged, problems = np.zeros(len(rows), bool), Problems()
    odd = OddBoxes(xyxy, places, problems, is_truth=False)
    if problems:
        raise DataError(f"{problems.error()}\n{_ORDER_OF_A_ROW}")
    boxes = Boxes.unchecked(
        xyxy=xyxy,
        image=image,
        class_id=class_id,
        score=rows[:, 4].copy() if scored else None,
        ignored=unflagged,
        crowd=unflagged,
        stated_area=None,
    )
    parsed = ParsedSource(
        boxes,
        images.ids,
        labels,
        places,
        numbered=numbered,
        names=info.names,
        label_names=[names.get(int(label), "") for label in labels] if names else (),
        complete=True,
        notes=info.notes,
    )
    return odd.applied_to(parsed)


def _agreed(seen: _WithDetections, has: Callable[[ImageDetections], bool], what: str) -> bool:
    """Says whether the results have something. It raises DataError if only some do."""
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
    """Gives one list of labels, and each detection's index in it, of shape (n,).

    It is needed when the model gave only names, as each picture then numbered its own from 0.
    """
    words = [word for found in results for word in found.names.values()]
    labels, label_of_word = np.unique(np.array(words), return_inverse=True)
    first_word = np.cumsum([0, *(len(found.names) for found in results)])
    return labels.tolist(), label_of_word[first_word[image] + classes]


def _names_of_ids(seen: _WithDetections) -> dict[int, str]:
    names: dict[int, str] = {}
    for picture, found in seen:
        for number, name in found.names.items():
            if names.setdefault(number, name) != name:
                raise DataError(
                    f"{Place(picture.path)}: the model calls class {number} {name!r} here, and "
                    f"{names[number]!r} elsewhere. If its ids vary, return the names alone."
                )
    return dict(sorted(names.items()))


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
    if source.fixture:  # It may not turn a picture by its EXIF tag, just as the labels may not.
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
