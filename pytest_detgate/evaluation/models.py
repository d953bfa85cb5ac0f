"""Loads the candidate and the baseline, and matches each at its own deployed score."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from itertools import compress

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from pytest_detgate.boxes import Floats, Mask
from pytest_detgate.errors import DataError, Place, listing
from pytest_detgate.explain.mix_ups import suspect_export
from pytest_detgate.gates.comparison import Model
from pytest_detgate.metrics.measuring import Meter
from pytest_detgate.outcomes import Outcomes
from pytest_detgate.sources import Loader
from pytest_detgate.sources.dataset import Detections, ValidationSet
from pytest_detgate.sources.model import run_model
from pytest_detgate.sources.model.host import ModelHost
from pytest_detgate.sources.reading import Reading
from pytest_detgate.sources.stored import read_stored, stored_path
from pytest_detgate.spec import Spec
from pytest_detgate.spec.predictions import PredictionSource
from pytest_detgate.spec.root import unknown_name

MinScore = float | Mapping[str, float] | None

_UPDATE = "Run `pytest --detgate-update` on the released model."


class ModelLoader(Struct, frozen=True):
    """Every method raises DataError."""

    spec: Spec
    validation_set: ValidationSet
    slices: Mapping[str, Mask]
    loader: Loader
    host: ModelHost

    def candidate(self) -> Model:
        spec = self.spec
        place = spec.at("min_score" if spec.min_score is not None else "predictions")
        return self._live(spec.predictions, spec.min_score, place, "`min_score`")

    def live_baseline(self) -> Model:
        from pytest_detgate.explain.repeats import doubled_export  # Most runs need none.

        source = self.spec.baseline
        assert source
        min_score = self.spec.min_score if source.min_score is None else source.min_score
        model = self._live(source, min_score, source.at("min_score"), "`min_score` in `baseline`")
        mix_up = model.mix_up or doubled_export(model.meter.outcomes, model.detections)
        return replace(model, mix_up=mix_up)

    def stored_baseline(self) -> Model:
        path = stored_path(self.spec)
        stored = read_stored(path, self.validation_set)
        renamed = stored.renamed(self.validation_set.names)
        # Either the labels were exported again under new ids, or their names were corrected.
        # Only in the first case do the stored names still hold, and find no fewer truths.
        if renamed and self._hits(renamed) > self._hits(stored.reading):
            raise DataError(
                f"{Place(path)}: the truth's class ids had other names when this was stored, and "
                f"its labels {listing(stored.reading.labels)} no longer fit. {_UPDATE}"
            )
        detections = self.loader.join(self.spec, None, stored.reading)
        detections = replace(detections, saw_every_image=stored.saw_every_image)
        scores = self._as_stored(stored.min_score)
        unknown = np.isnan(scores)
        if detections.boxes.score is not None and unknown[detections.boxes.class_id].any():
            raise DataError(
                f"{Place(path)}: has no single min_score for {self._names(unknown)}, "
                f"as the classes have changed since. {_UPDATE}"
            )
        return self._model(detections, scores, stored.has_all_scores)

    def _as_stored(self, min_score: MinScore) -> Floats:
        """NaN for a class that now merges labels which were deployed at different scores."""
        if not isinstance(min_score, Mapping):
            return self._per_class(min_score)
        agreed = {}
        for name in self.validation_set.classes:
            labels = min_score.keys() & self.spec.labels_of(name)
            if len(scores := {min_score[label] for label in labels}) == 1:
                agreed[name] = scores.pop()
        return self._per_class(agreed)

    def _hits(self, reading: Reading) -> int:
        """At any score; none if it does not join."""
        with suppress(DataError):
            detections = self.loader.join(self.spec, None, reading)
            return self._outcomes(detections, self._per_class(None)).matches().true_positives
        return 0

    def _live(self, source: PredictionSource, min_score: MinScore, at: Place, key: str) -> Model:
        for name in min_score if isinstance(min_score, Mapping) else ():
            if name not in self.validation_set.classes:
                raise DataError(f"{at}: {unknown_name('class', name, self.validation_set.classes)}")
        if source.is_model:
            reading = run_model(source, self.validation_set, self.host)
            detections = self.loader.join(self.spec, source, reading)
        else:
            detections = self.loader.detections(self.spec, source)
        scores, boxes = self._per_class(min_score), detections.boxes
        if len(boxes) and boxes.score is None and (scores > 0).any():
            raise DataError(
                f"{at}: min_score is above 0, but the detections carry no scores "
                f"({detections.places.of(0)}). Export them with scores (Ultralytics: "
                f"save_conf=True), or set {key} to 0 if they are already filtered."
            )
        if len(boxes) and boxes.score is not None and np.isnan(scores).any():
            which = "" if min_score is None else f" for {self._names(np.isnan(scores))}"
            raise DataError(
                f"{at}: the detections carry scores, so {key} is needed{which}. Set it to the "
                "confidence that you deploy, or to 0 to count them all."
            )
        return self._model(detections, scores, has_all_scores=True)

    def _per_class(self, min_score: MinScore) -> Floats:
        """NaN where none is stated."""
        classes = self.validation_set.classes
        by_name = min_score if isinstance(min_score, Mapping) else dict.fromkeys(classes, min_score)
        return np.array([by_name.get(name) for name in classes], dtype=np.float64)

    def _names(self, chosen: Mask) -> str:
        return listing(compress(self.validation_set.classes, chosen))

    def _outcomes(self, detections: Detections, scores: Floats) -> Outcomes:
        applies = ~np.isnan(scores) & (detections.boxes.score is not None)
        scores = np.where(applies, scores, -np.inf)
        return Outcomes(self.spec, self.validation_set, detections.boxes, scores, self.slices)

    def _model(self, detections: Detections, scores: Floats, has_all_scores: bool) -> Model:
        outcomes = self._outcomes(detections, scores)
        mix_up = suspect_export(outcomes, detections)
        return Model(detections, Meter(outcomes), has_all_scores, mix_up)
