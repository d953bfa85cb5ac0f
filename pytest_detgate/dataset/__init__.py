"""Turns parsed sources into one `Dataset`, and into each model's `Detections` on it."""

from __future__ import annotations

from typing import TextIO

import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.boxes import Floats
from pytest_detgate.core.dataset import Dataset, Detections, Images
from pytest_detgate.core.errors import Problems
from pytest_detgate.dataset.build import Truth, TruthSettings, build_truth
from pytest_detgate.dataset.detections import join_detections
from pytest_detgate.dataset.pictures import PictureFolder, agreed_sizes, picture_per_image
from pytest_detgate.formats import read_source
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.spec.root import Spec
from pytest_detgate.spec.sources import PredictionSource, Source, TruthSource

# Past this many boxes, all but one spec's sources (truth, predictions, baseline) are forgotten.
_BOXES_KEPT = 2_000_000
_SOURCES_KEPT = 3

_KEYS_THAT_READERS_USE = {
    "format", "path", "split", "pixels", "columns", "normalized", "class_name", "keypoints",
    "track_ids", "encoding",
}  # fmt: skip


class Loader:
    """One per run. Every method raises DataError, with all the problems that it found."""

    def __init__(self, progress: TextIO | None = None) -> None:
        self._terminal = progress
        self._readings: dict[str, tuple[ParsedSource, Problems]] = {}
        self._last_truth: tuple[str, Truth] | None = None
        self._own_pictures: dict[tuple[PictureFolder, bool], Images] = {}

    def dataset(self, spec: Spec) -> Dataset:
        return self._truth(spec).dataset

    def images(self, spec: Spec, source: PredictionSource | None) -> Images:
        """Gives the set's images as one model sees them: with its own pictures, or the truth's."""
        truth = self._truth(spec)
        images, folder = truth.dataset.images, source and PictureFolder.of(source)
        if not source or not folder:
            return images
        if (key := (folder, source.is_model)) not in self._own_pictures:
            problems = Problems()
            own = picture_per_image(truth.images, folder.pictures(), problems)
            if source.is_model and any(images.picture) and own != images.picture:
                # A model answers in the pixels of the picture that it sees.
                agreed_sizes(
                    [images.picture, own], np.ones(len(own), bool), problems, self._terminal
                )
            problems.raise_any()
            self._own_pictures[key] = replace(images, picture=own)
        return self._own_pictures[key]

    def image_sizes(self, spec: Spec) -> Floats:
        """Gives every image size that can be found, which may take opening the pictures."""
        return self._truth(spec).all_sizes()

    def detections(self, spec: Spec, source: PredictionSource) -> Detections:
        """From a source of files."""
        truth, problems = self._truth(spec), Problems()
        parsed = self._read(_with_truths_keypoints(source, spec, truth), problems)
        return self._joined(spec, truth, source, parsed, problems)

    def join(self, spec: Spec, source: PredictionSource | None, parsed: ParsedSource) -> Detections:
        """From a model's reading or, with no source, a stored baseline's."""
        return self._joined(spec, self._truth(spec), source, parsed, Problems())

    def parsed(self, source: Source) -> ParsedSource:
        """What a source's files say, before any joining."""
        problems = Problems()
        parsed = self._read(source, problems)
        if problems or parsed is None:
            raise problems.error()
        return parsed

    def _joined(
        self,
        spec: Spec,
        truth: Truth,
        source: PredictionSource | None,
        parsed: ParsedSource | None,
        problems: Problems,
    ) -> Detections:
        if parsed is not None:
            with problems.noted():
                detections = join_detections(
                    spec, truth, source, parsed, self.images(spec, source), problems
                )
        problems.raise_any()
        return detections

    def _truth(self, spec: Spec) -> Truth:
        settings = TruthSettings.of(spec)
        key = repr(settings)
        if self._last_truth and self._last_truth[0] == key:
            return self._last_truth[1]
        problems, truth = Problems(), None
        parsed = self._read(spec.truth, problems)
        if parsed and (parsed.images or not problems):
            with problems.noted():
                truth = build_truth(settings, parsed, problems, self._terminal)
        if problems or truth is None:
            self._note_the_others(spec, truth, problems)
            raise problems.error()
        self._last_truth, self._own_pictures = (key, truth), {}
        return truth

    def _note_the_others(self, spec: Spec, truth: Truth | None, problems: Problems) -> None:
        """The run stops at a broken truth, so it tells now what else will need mending."""
        for source in (spec.predictions, spec.baseline):
            if source and not source.is_model:
                parsed = self._read(_with_truths_keypoints(source, spec, truth), problems)
                if parsed and truth and truth.classes.names:
                    with problems.noted():
                        join_detections(spec, truth, source, parsed, truth.dataset.images, problems)

    def _read(self, source: Source, problems: Problems) -> ParsedSource | None:
        key = _reading_key(source)
        if key not in self._readings:
            self._forget_old_readings()
            parsed, found = None, Problems()
            with found.noted():
                parsed = read_source(source, found, self._terminal)
            if parsed is None:  # Its message may hold a line of this very spec.
                problems.include(found)
                return None
            self._readings[key] = (parsed, found)
        parsed, found = self._readings[key] = self._readings.pop(key)
        problems.include(found)
        return parsed

    def _forget_old_readings(self) -> None:
        readings = self._readings
        while (
            len(readings) >= _SOURCES_KEPT
            and sum(len(parsed.boxes) for parsed, _ in readings.values()) > _BOXES_KEPT
        ):
            del readings[next(iter(readings))]


def _with_truths_keypoints(source: Source, spec: Spec, truth: Truth | None) -> Source:
    """A pose model writes as many as its labels have."""
    keypoints = spec.truth.keypoints
    if keypoints is None and truth:
        keypoints = truth.parsed.keypoints
    if (
        keypoints is None
        or source.format != "yolo"
        or source.columns
        or source.keypoints is not None
    ):
        return source
    return source.model_copy(update={"keypoints": keypoints})


def _reading_key(source: Source) -> str:
    stated = {key: getattr(source, key) for key in sorted(_KEYS_THAT_READERS_USE)}
    wants_attributes = isinstance(source, TruthSource) and source.wants_attributes
    is_truth = isinstance(source, TruthSource)
    reads_class_ids = bool(source.names) and source.format in ("mot", "visdrone")
    absent = isinstance(source, TruthSource) and source.is_data_yaml and source.absent
    return repr((stated, is_truth, wants_attributes, reads_class_ids, absent))
