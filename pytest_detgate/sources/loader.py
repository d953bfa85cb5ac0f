"""Reads each source once, and joins it for every spec that uses it."""

from __future__ import annotations

from typing import TextIO

from pytest_detgate.sources.dataset import Detections, ValidationSet
from pytest_detgate.sources.files.problems import Problems
from pytest_detgate.sources.formats import read_source
from pytest_detgate.sources.join.detections import join_detections
from pytest_detgate.sources.join.truths import Truth, join_truths
from pytest_detgate.sources.reading import Reading
from pytest_detgate.spec import Spec
from pytest_detgate.spec.predictions import PredictionSource
from pytest_detgate.spec.sources import Source, TruthSource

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
        self._readings: dict[str, tuple[Reading, Problems]] = {}
        self._last_truth: tuple[str, Truth] | None = None

    def validation_set(self, spec: Spec) -> ValidationSet:
        return self._truth(spec).validation_set

    def detections(self, spec: Spec, source: PredictionSource) -> Detections:
        """From a source of files."""
        truth, problems = self._truth(spec), Problems()
        reading = self._read(_with_truths_keypoints(source, spec, truth), problems)
        return self._joined(spec, truth, source, reading, problems)

    def join(self, spec: Spec, source: PredictionSource | None, reading: Reading) -> Detections:
        """From a model's reading or, with no source, a stored baseline's."""
        return self._joined(spec, self._truth(spec), source, reading, Problems())

    def reading(self, source: Source) -> Reading:
        """What a source's files say, before any joining."""
        problems = Problems()
        reading = self._read(source, problems)
        if problems or reading is None:
            raise problems.error()
        return reading

    def _joined(
        self,
        spec: Spec,
        truth: Truth,
        source: PredictionSource | None,
        reading: Reading | None,
        problems: Problems,
    ) -> Detections:
        if reading is not None:
            with problems.noted():
                detections = join_detections(spec, truth, source, reading, problems)
        problems.raise_any()
        return detections

    def _truth(self, spec: Spec) -> Truth:
        key = _truth_key(spec)
        if self._last_truth and self._last_truth[0] == key:
            return self._last_truth[1]
        problems, truth = Problems(), None
        reading = self._read(spec.truth, problems)
        if reading and (reading.images or not problems):
            with problems.noted():
                truth = join_truths(spec, reading, problems, self._terminal)
        if problems or truth is None:
            self._note_the_others(spec, truth, problems)
            raise problems.error()
        self._last_truth = (key, truth)
        return truth

    def _note_the_others(self, spec: Spec, truth: Truth | None, problems: Problems) -> None:
        """The run stops at a broken truth, so it tells now what else will need mending."""
        for source in (spec.predictions, spec.baseline):
            if source and not source.is_model:
                reading = self._read(_with_truths_keypoints(source, spec, truth), problems)
                if reading and truth and truth.classes.names:
                    with problems.noted():
                        join_detections(spec, truth, source, reading, problems)

    def _read(self, source: Source, problems: Problems) -> Reading | None:
        key = _reading_key(source)
        if key not in self._readings:
            self._forget_old_readings()
            reading, found = None, Problems()
            with found.noted():
                reading = read_source(source, found, self._terminal)
            if reading is None:  # Its message may hold a line of this very spec.
                problems.include(found)
                return None
            self._readings[key] = (reading, found)
        reading, found = self._readings[key] = self._readings.pop(key)
        problems.include(found)
        return reading

    def _forget_old_readings(self) -> None:
        readings = self._readings
        while (
            len(readings) >= _SOURCES_KEPT
            and sum(len(reading.boxes) for reading, _ in readings.values()) > _BOXES_KEPT
        ):
            del readings[next(iter(readings))]


def _with_truths_keypoints(source: Source, spec: Spec, truth: Truth | None) -> Source:
    """A pose model writes as many as its labels have."""
    keypoints = spec.truth.keypoints
    if keypoints is None and truth:
        keypoints = truth.reading.keypoints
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


def _truth_key(spec: Spec) -> str:
    others = [(s.images, s.image_size, s.is_normalized, s.format) for s in spec.sources[1:]]
    return repr((spec.truth, others, spec.classes, spec.ignore_classes, spec.match.protocol))
