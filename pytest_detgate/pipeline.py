"""Runs the steps from a spec to its result, for pytest, the command and the API."""

from __future__ import annotations

import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from pytest_detgate.baseline.read import read_stored, stored_path
from pytest_detgate.core.boxes import Floats, Mask
from pytest_detgate.core.dataset import Dataset, Detections
from pytest_detgate.core.errors import DataError, Place
from pytest_detgate.core.wording import listing
from pytest_detgate.dataset import Loader
from pytest_detgate.dataset.fingerprint import check_fingerprint, fingerprint
from pytest_detgate.dataset.slices import with_slices_and_videos
from pytest_detgate.diagnose import Describer
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.gates.checks import Check
from pytest_detgate.gates.comparison import Comparison, Model
from pytest_detgate.gates.guards import Guards
from pytest_detgate.gates.judging import judge
from pytest_detgate.gates.plan import Plan, make_plan
from pytest_detgate.gates.summary import summarise
from pytest_detgate.gates.update import nothing_to_store, refusal, update_baseline
from pytest_detgate.inference import run_model
from pytest_detgate.inference.host import ModelHost
from pytest_detgate.metrics.measuring import Meter
from pytest_detgate.model_run import Outcomes
from pytest_detgate.result import SpecResult
from pytest_detgate.sanity.leak import leak_note
from pytest_detgate.sanity.misread import suspect_export
from pytest_detgate.spec import load_spec
from pytest_detgate.spec.root import Spec, unknown_name
from pytest_detgate.spec.sources import PredictionSource

MinScore = float | Mapping[str, float] | None

_UPDATE = "Run `pytest --detgate-update` on the released model."


def evaluate(
    spec: str | Path,
    *,
    predictions: str | Path | None = None,
    fixtures: Mapping[str, Any] | None = None,
    update: bool = False,
) -> SpecResult:
    """Judge every gate of a spec file, reading its data afresh.

    ``predictions`` and ``update`` act like ``--detgate-predictions`` and ``--detgate-update``.
    ``fixtures`` gives the detectors and executors that the spec names. A mistake in the spec
    raises SpecError; a problem with the data gives gates whose outcome is ``error``.
    """

    def fixture(name: str) -> Any:
        if name not in (fixtures or {}):
            raise DataError(f"there is no fixture {name!r}. Pass it to evaluate() in `fixtures`.")
        return (fixtures or {})[name]

    loader = Loader()
    plan = make_plan(load_spec(spec, predictions), loader, name=Path(spec).name)
    with tempfile.TemporaryDirectory(prefix="detgate-") as folder:
        host = ModelHost(fixture, fixture_key=str, cache_dir=None, run_dir=Path(folder))
        return run_plan(plan, loader, host, Request(update=update))


class Request(Struct, frozen=True):
    update: bool = False
    selected: Collection[str] = ()
    """Ids of the checks to describe; all if empty."""
    most_listed: int = 10
    evidence: bool = False


def run_plan(plan: Plan, loader: Loader, host: ModelHost, request: Request) -> SpecResult:
    spec = plan.spec
    shown = [check for check in plan.checks if not request.selected or check.id in request.selected]
    unstored = nothing_to_store(spec) if request.update else None
    stores = request.update and not unstored
    found = None
    try:
        if plan.error:
            raise DataError(plan.error)
        dataset = loader.dataset(spec)
        if spec.ignore_classes and not dataset.classes:
            raise DataError(f"{spec.at('ignore_classes')}: ignores every class. Keep one to gate.")
        found = fingerprint(dataset)
        check_fingerprint(spec, found)
        models = ModelLoader(spec, with_slices_and_videos(spec, dataset), loader, host)
        comparison = replace(_compare(plan, models, shown), selected=request.selected)
        verdicts = judge(guards := Guards(comparison))
        update = update_baseline(spec, comparison, verdicts) if stores else None
        describer = Describer(
            plan, guards, update.verdicts if update else verdicts, request.most_listed
        )
        gates = tuple(map(describer.describe, shown))
        summary = summarise(comparison)
    except DataError as error:
        gates = tuple(plan.result_of(check, "error", str(error)) for check in shown)
        refused = (refusal(spec, "the evaluation has an error."),) if stores else ()
        return SpecResult(plan.name, found, gates, None, refused, "refused" if stores else None)
    notes = (*_notes(comparison, stores), unstored, update.note if update else None)
    status = update.status if update else None
    result = SpecResult(plan.name, found, gates, summary, tuple(filter(None, notes)), status)
    if not request.evidence:
        return result
    from pytest_detgate.diagnose.evidence import gather_evidence

    outcomes, explainer = comparison.candidate.meter.outcomes, describer.explainer("candidate")
    return replace(result, evidence=gather_evidence(outcomes, comparison.changes, explainer, gates))


def _compare(plan: Plan, models: ModelLoader, shown: list[Check]) -> Comparison:
    spec = plan.spec
    sequences = models.dataset.images.video
    comparison = Comparison(plan.checks, models.candidate(), sequences)
    if spec.baseline:
        # Running a model only to fill a column of the summary is not worth the wait.
        needed = not spec.baseline.is_model or any(check.key.needs_baseline for check in shown)
        return replace(comparison, baseline=models.live_baseline()) if needed else comparison
    if not spec.compares_with_baseline and not stored_path(spec).exists():
        return comparison
    try:
        return replace(comparison, baseline=models.stored_baseline())
    except DataError as error:
        # The absolute gates still give verdicts, which an update needs in order to replace it.
        return replace(comparison, why_no_baseline=str(error))


def _notes(comparison: Comparison, stores: bool) -> Iterator[str | None]:
    candidate, baseline = comparison.candidate, comparison.baseline
    outcomes = candidate.meter.outcomes
    yield from outcomes.dataset.notes
    yield from candidate.detections.notes
    yield leak_note(outcomes)
    if outcomes.spec.match.protocol == "coco" and outcomes.spec.sizes:
        yield "The coco protocol matches again for each size, so sizes do not add up to the total."
    if baseline:
        notes = (*baseline.detections.notes, leak_note(baseline.meter.outcomes))
        yield from (f"Baseline: {note}" for note in notes if note)
        yield _unknown_to_baseline(baseline)
        source = baseline.detections.source
        if source and source.path and source.path == outcomes.spec.predictions.path:
            yield f"{source.at('path')}: `baseline` and `predictions` are the same files."
    elif not stores and not outcomes.spec.compares_with_baseline:
        yield comparison.why_no_baseline


def _unknown_to_baseline(baseline: Model) -> str | None:
    hits, misses, false_positives = baseline.meter.by_class(None, None)
    silent = (misses > 0) & (hits + false_positives == 0)
    names = listing(compress(baseline.meter.outcomes.dataset.classes, silent))
    return f"The baseline detects nothing of {names}." if silent.any() else None


class ModelLoader(Struct, frozen=True):
    """Every method raises DataError."""

    spec: Spec
    dataset: Dataset
    loader: Loader
    host: ModelHost

    def candidate(self) -> Model:
        spec = self.spec
        place = spec.at("min_score" if spec.min_score is not None else "predictions")
        return self._live(spec.predictions, spec.min_score, place, "`min_score`")

    def live_baseline(self) -> Model:
        from pytest_detgate.sanity.repeats import doubled_export

        source = self.spec.baseline
        assert source
        min_score = self.spec.min_score if source.min_score is None else source.min_score
        model = self._live(source, min_score, source.at("min_score"), "`min_score` in `baseline`")
        mix_up = model.mix_up or doubled_export(model.meter.outcomes, model.detections)
        return replace(model, mix_up=mix_up)

    def stored_baseline(self) -> Model:
        path = stored_path(self.spec)
        stored = read_stored(
            path, self.dataset.images.ids, lambda: self.loader.image_sizes(self.spec)
        )
        renamed = stored.renamed(self.dataset.names)
        # Either the labels were exported again under new ids, or their names were corrected.
        # Only in the first case do the stored names still hold, and find no fewer truths.
        if renamed and self._hits(renamed) > self._hits(stored.parsed):
            raise DataError(
                f"{Place(path)}: the truth's class ids had other names when this was stored, and "
                f"its labels {listing(stored.parsed.labels)} no longer fit. {_UPDATE}"
            )
        detections = self.loader.join(self.spec, None, stored.parsed)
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
        for name in self.dataset.classes:
            labels = min_score.keys() & self.spec.labels_of(name)
            if len(scores := {min_score[label] for label in labels}) == 1:
                agreed[name] = scores.pop()
        return self._per_class(agreed)

    def _hits(self, parsed: ParsedSource) -> int:
        """At any score; none if it does not join."""
        with suppress(DataError):
            detections = self.loader.join(self.spec, None, parsed)
            return self._outcomes(detections, self._per_class(None)).matches().true_positives
        return 0

    def _live(self, source: PredictionSource, min_score: MinScore, at: Place, key: str) -> Model:
        for name in min_score if isinstance(min_score, Mapping) else ():
            if name not in self.dataset.classes:
                raise DataError(f"{at}: {unknown_name('class', name, self.dataset.classes)}")
        if source.is_model:
            parsed = run_model(source, self.loader.images(self.spec, source), self.host)
            detections = self.loader.join(self.spec, source, parsed)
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
        classes = self.dataset.classes
        by_name = min_score if isinstance(min_score, Mapping) else dict.fromkeys(classes, min_score)
        return np.array([by_name.get(name) for name in classes], dtype=np.float64)

    def _names(self, chosen: Mask) -> str:
        return listing(compress(self.dataset.classes, chosen))

    def _outcomes(self, detections: Detections, scores: Floats) -> Outcomes:
        applies = ~np.isnan(scores) & (detections.boxes.score is not None)
        scores = np.where(applies, scores, -np.inf)
        return Outcomes(self.spec, self.dataset, detections.boxes, scores, self.dataset.slices)

    def _model(self, detections: Detections, scores: Floats, has_all_scores: bool) -> Model:
        outcomes = self._outcomes(detections, scores)
        mix_up = suspect_export(outcomes, detections)
        return Model(detections, Meter(outcomes), has_all_scores, mix_up)
