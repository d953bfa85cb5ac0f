"""Turns parsed sources into one `Dataset`, and into each model's `Detections` on it."""

from __future__ import annotations

from typing import TextIO

import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.boxes import Boxes, Floats
from pytest_detgate.core.dataset import Dataset, Detections, Images, Places
from pytest_detgate.core.errors import Problems
from pytest_detgate.dataset.build import LoadedTruth, TruthSettings, build_truth
from pytest_detgate.dataset.detections import join_detections
from pytest_detgate.dataset.image_files import ImageFolder, agreed_sizes, path_per_image
from pytest_detgate.dataset.renaming import renamed
from pytest_detgate.dataset.videos import check_no_later_image_files
from pytest_detgate.formats.format import ReadOptions
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.reading import find_source, read_source
from pytest_detgate.spec.root import Spec
from pytest_detgate.spec.section import blamed_on
from pytest_detgate.spec.sources import PredictionSource, Source

# Above this many boxes, the cache keeps only one spec's sources: truth, predictions and baseline.
_BOXES_KEPT = 2_000_000
_SOURCES_KEPT = 3


class Loader:
    """Reads sources, and keeps them so that several specs can share them.

    Every method raises DataError, with all the problems that it found.
    """

    def __init__(self, progress: TextIO | None = None) -> None:
        self._terminal = progress
        self._parsed: dict[ReadOptions, tuple[ParsedSource, Problems]] = {}
        self._last_truth: tuple[str, LoadedTruth] | None = None
        self._own_images: dict[tuple[ImageFolder, bool], Images] = {}

    def dataset(self, spec: Spec) -> Dataset:
        """Gives the spec's validation set, without its slices."""
        return self._truth(spec).dataset

    def images(self, spec: Spec, source: PredictionSource | None) -> Images:
        """Gives the set's images, with this model's own image files or else the truth's."""
        truth = self._truth(spec)
        images, folder = truth.dataset.images, source and ImageFolder.of(source)
        if not source or not folder:
            return images
        if (key := (folder, source.is_model)) not in self._own_images:
            problems = Problems()
            own = path_per_image(truth.images, image_files := folder.image_files(), problems)
            if source.is_model:
                check_no_later_image_files(truth.images.ids, image_files)
            if source.is_model and any(images.path) and own != images.path:
                # The model's boxes are in the pixels of its own files, so the sizes must agree.
                agreed_sizes([images.path, own], np.ones(len(own), bool), problems, self._terminal)
            problems.raise_any()
            self._own_images[key] = replace(
                images, path=own, files=() if source.is_model else images.files
            )
        return self._own_images[key]

    def image_sizes(self, spec: Spec) -> Floats:
        """Gives every image size that can be found, which may take opening the image files."""
        return self._truth(spec).all_sizes()

    def detections(self, spec: Spec, source: PredictionSource) -> Detections:
        """Reads a source of files, and joins its detections to the validation set."""
        truth, problems = self._truth(spec), Problems()
        parsed = self._read(source, problems, _keypoints(spec, truth))
        return self._joined(spec, truth, source, parsed, problems)

    def join(self, spec: Spec, source: PredictionSource | None, parsed: ParsedSource) -> Detections:
        """Joins a model run's output to the set. A stored baseline has no source.

        ``parsed.images`` may be a ``FrameIds`` of the videos that the model saw, and then no id is
        made. Its ``positions`` turns each box's video and frame number into the box's image.
        """
        return self._joined(spec, self._truth(spec), source, parsed, Problems())

    def parsed(self, source: Source) -> ParsedSource:
        """Gives what a source's files say, before any joining."""
        problems = Problems()
        parsed = self._read(source, problems)
        if problems or parsed is None:
            raise problems.error()
        return parsed

    def _joined(
        self,
        spec: Spec,
        truth: LoadedTruth,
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

    def _truth(self, spec: Spec) -> LoadedTruth:
        settings = TruthSettings.of(spec)
        key = repr(settings)
        if self._last_truth and self._last_truth[0] == key:
            return self._last_truth[1]
        problems, truth = Problems(), None
        parsed = self._read(spec.truth, problems) if spec.truth.path else _no_labels(spec)
        # Attributes double the time of a read, so they are read only if the first has no track ids.
        if settings.may_have_targets and parsed and not problems and _may_hide_tracks(spec, parsed):
            parsed = self._read(spec.truth, problems, with_attributes=True)
        if parsed and (parsed.images or not problems):
            with problems.noted():
                truth = build_truth(settings, parsed, problems, self._terminal)
        if problems or truth is None:
            self._note_the_others(spec, truth, problems)
            raise problems.error()
        self._last_truth, self._own_images = (key, truth), {}
        return truth

    def _note_the_others(self, spec: Spec, truth: LoadedTruth | None, problems: Problems) -> None:
        """Adds the problems of the other sources, so that a broken truth does not hide them."""
        for source in (spec.predictions, spec.baseline):
            if source and not source.is_model:
                parsed = self._read(source, problems, _keypoints(spec, truth))
                if parsed and truth and truth.classes.names:
                    with problems.noted():
                        join_detections(spec, truth, source, parsed, truth.dataset.images, problems)

    def _read(
        self,
        source: Source,
        problems: Problems,
        truth_keypoints: int | None = None,
        with_attributes: bool = False,
    ) -> ParsedSource | None:
        """Gives the parsed source, or None if it cannot be read, and adds its problems."""
        options = source.read_options(truth_keypoints)
        if with_attributes:
            options = replace(options, wants_attributes=True)
        if options not in self._parsed:
            self._forget_old_sources()
            parsed, found = None, Problems()
            with found.noted():
                with blamed_on(source, "path"):
                    files = find_source(options)
                parsed = read_source(options, files, found, self._terminal)
            if found:
                from pytest_detgate.formats.unread import unread_format

                if unread := unread_format(options.paths, options.format.suffixes):
                    problems.add(*unread.parts)
                    return None
            if parsed is None:  # This is not cached, as its message may name a line of this spec.
                problems.include(found)
                return None
            self._parsed[options] = (parsed, found)
        parsed, found = self._parsed[options] = self._parsed.pop(options)
        problems.include(found)
        with problems.noted():
            return renamed(parsed, source)
        return None

    def _forget_old_sources(self) -> None:
        cache = self._parsed
        while (
            len(cache) >= _SOURCES_KEPT
            and sum(len(parsed.boxes) for parsed, _ in cache.values()) > _BOXES_KEPT
        ):
            del cache[next(iter(cache))]


def _no_labels(spec: Spec) -> ParsedSource:
    """Gives the truth of a set in which there is nothing to find."""
    return ParsedSource(Boxes([]), [], [], Places([spec.path], np.zeros(0, np.int32)))


def _may_hide_tracks(spec: Spec, truth: ParsedSource) -> bool:
    """Says whether the truths have no track ids, and their reader skipped the attributes."""
    is_bare = len(truth.boxes) > 0 and truth.track is None and not truth.attributes
    return is_bare and spec.truth.file_format.has_attributes


def _keypoints(spec: Spec, truth: LoadedTruth | None) -> int | None:
    """Gives how many numbers follow each truth's box, as the spec or the data.yaml says."""
    if spec.truth.keypoints is None and truth:
        return truth.parsed.keypoints
    return spec.truth.keypoints
