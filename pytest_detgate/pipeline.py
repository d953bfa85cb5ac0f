"""Runs the steps from a spec to its result, for pytest, the ``detgate`` command and the API.

Start reading the package at ``_judge``. Code that few runs need is imported where it is chosen,
since imports are a large part of a short run.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import compress

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from pytest_detgate.baseline import stored_path
from pytest_detgate.core.boxes import Mask
from pytest_detgate.core.dataset import Dataset
from pytest_detgate.core.errors import DataError, Place
from pytest_detgate.core.progress import Progress, progress_bar
from pytest_detgate.core.wording import as_id, listing
from pytest_detgate.dataset import Loader
from pytest_detgate.dataset.fingerprint import check_fingerprint, fingerprint
from pytest_detgate.dataset.slices import with_slices_and_videos
from pytest_detgate.dataset.videos import with_sequences
from pytest_detgate.diagnose import Diagnosis
from pytest_detgate.diagnose.record import record_of
from pytest_detgate.diagnose.summary import summarise
from pytest_detgate.gates.checks import Check, Plan, expand_gates
from pytest_detgate.gates.judge import judge_all, withhold_passes
from pytest_detgate.inference import ModelHost, run_inference
from pytest_detgate.metrics.comparison import Comparison
from pytest_detgate.metrics.metric import NO_VIDEOS
from pytest_detgate.model_run import ModelRun
from pytest_detgate.result import SpecResult
from pytest_detgate.sanity import run_sanity_checks
from pytest_detgate.spec.root import BASELINE, CANDIDATE, Spec, unknown_name
from pytest_detgate.spec.section import EACH

_STEPS = 5  # They are the candidate, the baseline, the verdicts, the update and the descriptions.


class Request(Struct, frozen=True):
    """What the caller wants from a run, beyond the verdicts."""

    update: bool = False
    selected: Collection[str] = ()
    """The ids of the checks to describe. If it is empty, all are described."""
    most_listed: int = 10
    evidence: bool = False
    """It asks for the charts and crops of the HTML report."""
    tune: bool = False


class Judged(Struct, frozen=True):
    """The result of one plan, with its diagnosis unless the data could not be read."""

    result: SpecResult
    diagnosis: Diagnosis | None = None

    def with_mistakes(self) -> SpecResult:
        table = self.diagnosis.mistake_table() if self.diagnosis else None
        return replace(self.result, mistake_table=table)


def make_plans(specs: Mapping[str | None, Spec], loader: Loader, name: str) -> list[Plan]:
    """Gives a plan for each candidate. They have the same checks. Raises SpecError."""
    plan = make_plan(next(iter(specs.values())), loader, name)
    return [
        replace(plan, name=f"{name}::{as_id(own)}" if own else name, spec=spec, candidate=own)
        for own, spec in specs.items()
    ]


def make_plan(spec: Spec, loader: Loader, name: str) -> Plan:
    """Lists the checks. It reads the truth only if an `each` needs its names. Raises SpecError."""
    classes: Sequence[str] = list(spec.classes)
    videos: Sequence[str] = ()
    error = None
    try:
        for gate in spec.gates:
            if EACH in gate.classes and not (classes := classes or loader.dataset(spec).classes):
                raise DataError(f"{gate.at('class')}: the truth has no classes. List `classes`.")
            if EACH in gate.videos and not videos:
                videos = with_sequences(spec, loader.dataset(spec)).images.video_names
                if not videos:
                    raise DataError(f"{gate.at('video')}: {NO_VIDEOS}")
    except DataError as problem:
        error = str(problem)
    checks = expand_gates(spec, classes or [EACH], videos or [EACH])
    return Plan(name, spec, checks, error, classes=classes, videos=videos)


def run_plan(plan: Plan, loader: Loader, host: ModelHost, request: Request) -> SpecResult:
    return next(run_plans([(plan, host, request)], loader)).result


def run_plans(jobs: Sequence[tuple[Plan, ModelHost, Request]], loader: Loader) -> Iterator[Judged]:
    """Runs the candidates of one spec, which share its set and its baseline."""
    reference = _Reference(loader)
    for plan, host, request in jobs:
        if request.update and jobs[1:]:
            plan = _with_too_many_to_store(plan, [other for other, _, _ in jobs])
        with progress_bar(host.progress, "Evaluating the spec", _STEPS, "step") as progress:
            judged = _judge(plan, reference, host, request, progress)
        yield judged


def _with_too_many_to_store(plan: Plan, plans: Sequence[Plan]) -> Plan:
    """Gives the plan an error if an update would have to store several candidates."""
    from pytest_detgate.gates.update import nothing_to_store

    if nothing_to_store(plan.spec):
        return plan
    place, names = Place(plan.spec.path), listing(other.candidate for other in plans)
    return replace(
        plan,
        error=f"{place}: an update stores one model, and this run has {names}. Select one of "
        f"them, as in `pytest {place}::NAME --detgate-update`, or give only one "
        "--detgate-predictions.",
    )


def _judge(
    plan: Plan, reference: _Reference, host: ModelHost, request: Request, progress: Progress
) -> Judged:
    """Loads, matches, judges and describes. A problem with the data is an error in every gate."""
    spec = plan.spec
    shown = [check for check in plan.checks if not request.selected or check.id in request.selected]
    left_out = (
        check for check in plan.checks if request.selected and check.id not in request.selected
    )
    deselected = tuple(f"{plan.name}::{check.id}" for check in left_out)
    result = SpecResult(
        plan.name,
        fingerprint=None,
        gates=(),
        accept=spec.accept.reasons,
        deselected=deselected,
        candidate=plan.candidate,
    )
    if request.update:
        from pytest_detgate.gates.update import nothing_to_store, refusal, update_baseline
    if request.tune:
        from pytest_detgate.diagnose.tuning import tune
    unstored = nothing_to_store(spec) if request.update else None
    stores = request.update and not unstored
    try:
        if plan.error:
            raise DataError(plan.error)
        dataset, found = reference.dataset(spec)
        result = replace(result, fingerprint=found)
        check_fingerprint(spec, found)
        _check_fits(plan, dataset)
        candidate = run_source(CANDIDATE, spec, dataset, reference.loader, host)
        progress.update()
        baseline = reference.baseline(spec, host, plan.checks if request.tune else shown)
        progress.update()
        runs = Comparison(candidate, baseline.run, baseline.why_none, host.progress)

        inputs = plan.inputs_in(dataset)
        raised, objections = run_sanity_checks(spec, runs, inputs, baseline.is_new, stores)
        verdicts = withhold_passes(judge_all(plan.checks, runs, request.selected), runs, objections)
        progress.update()
        update = update_baseline(spec, runs.candidate, verdicts, objections) if stores else None
        progress.update()

        verdicts = update.verdicts if update else verdicts
        diagnosis = Diagnosis(plan, runs, verdicts, request.selected, request.most_listed)
        gates = {check: diagnosis.describe(check) for check in shown}
        summary = summarise(spec, runs)
    except DataError as error:
        errors = tuple(plan.result_of(check, "error", str(error)) for check in shown)
        refused = (refusal(spec, "the evaluation has an error."),) if stores else ()
        return Judged(
            replace(result, gates=errors, notes=refused, update="refused" if stores else None)
        )
    notes = (*_notes(spec, runs, stores), unstored, update.note if update else None)
    result = replace(
        result,
        gates=tuple(gates.values()),
        summary=summary,
        notes=tuple(filter(None, notes)),
        update=update.status if update else None,
        record=record_of(runs),
        sanity=tuple(raised),
        evidence=diagnosis.evidence(gates) if request.evidence else None,
        tuning=tune(plan, runs, baseline.is_new) if request.tune else None,
    )
    return Judged(result, diagnosis)


def _check_fits(plan: Plan, dataset: Dataset) -> None:
    """Refuses the keys that cannot work on this data."""
    spec = plan.spec
    for then, now in (plan.classes, dataset.classes), (plan.videos, dataset.images.video_names):
        if then and (new := sorted(set(now).difference(then))):
            raise DataError(
                f"{spec.at('truth')}: the truth gained {listing(new)} after pytest collected the "
                "tests, so `each` made none for that. Write the labels before pytest starts."
            )
    if spec.ignore_classes and not dataset.classes:
        raise DataError(f"{spec.at('ignore_classes')}: ignores every class. Keep one to gate.")
    for place, key in () if dataset.in_pixels else spec.keys_in_pixels:
        raise DataError(
            f"{place}: `{key}` needs pixels, but the boxes are normalised and nothing states the "
            "image size. Give `truth` an `image_size: [width, height]` or an `images` folder."
        )


class _Baseline(Struct, frozen=True):
    run: ModelRun | None = None
    why_none: str = ""
    """It is the error for the gates that need a baseline."""
    is_new: Mask | None = None
    """It flags each image that a stored baseline lacks."""


class _Reference:
    """What the candidates of a spec are judged against: the set and the baseline, made once."""

    def __init__(self, loader: Loader) -> None:
        self.loader = loader
        self._loaded: Dataset | None = None
        self._baseline: _Baseline | None = None

    def dataset(self, spec: Spec) -> tuple[Dataset, str]:
        """Gives the set and its fingerprint."""
        # A candidate that states the size or the folder of the images may give another set.
        if (loaded := self.loader.dataset(spec)) is not self._loaded:
            dataset = with_slices_and_videos(spec, loaded)
            if spec.waivers:
                from pytest_detgate.dataset.waivers import with_waivers

                dataset = with_waivers(spec, dataset)
            self._dataset = dataset
            self._fingerprint = fingerprint(dataset, spec.has_video_metrics)
            self._loaded, self._baseline = loaded, None
        return self._dataset, self._fingerprint

    def baseline(self, spec: Spec, host: ModelHost, shown: Sequence[Check]) -> _Baseline:
        # Running a model only to fill a column of the summary is not worth the wait.
        is_needed = any(check.key.needs_baseline for check in shown)
        if spec.baseline and spec.baseline.is_model and not is_needed:
            return _Baseline()
        self._baseline = self._baseline or self._run_baseline(spec, host)
        return self._baseline

    def _run_baseline(self, spec: Spec, host: ModelHost) -> _Baseline:
        dataset, loader, is_new = self._dataset, self.loader, None
        if spec.baseline:
            return _Baseline(run_source(BASELINE, spec, dataset, loader, host))
        if not spec.compares_with_baseline and not stored_path(spec).exists():
            return _Baseline()
        from pytest_detgate.baseline.run import open_stored_baseline, run_stored_baseline

        try:
            stored = open_stored_baseline(spec, dataset, loader)
            is_new = ~stored.has_image
            return _Baseline(run_stored_baseline(spec, dataset, loader, stored), is_new=is_new)
        except DataError as error:
            # The other gates still give verdicts, which an update needs to replace the file.
            return _Baseline(None, str(error), is_new)


def run_source(
    name: str, spec: Spec, dataset: Dataset, loader: Loader, host: ModelHost
) -> ModelRun:
    """Reads a model's files, or runs the model, and matches its detections with the truths."""
    source = spec.source_of(name)
    assert source
    min_score, at, key = spec.min_score_of(source)
    min_score = spec.min_score_by_class(min_score, dataset.classes)
    for class_name in min_score if isinstance(min_score, Mapping) else ():
        if class_name not in dataset.class_ids:
            raise DataError(f"{at}: {unknown_name('class', class_name, dataset.classes)}")
    if source.is_model:
        images = loader.images(spec, source)
        if not images.files:  # A model that keeps state needs the videos that `sequence` names.
            images = replace(dataset.images, path=images.path, files=())
        parsed, origin = run_inference(source, images, host)
        output = replace(loader.join(spec, source, parsed), origin=origin)
    else:
        output = loader.detections(spec, source)
    scores, boxes = dataset.per_class(min_score), output.boxes
    if len(boxes) and boxes.score is None and (scores > 0).any():
        raise DataError(
            f"{at}: `min_score` is above 0, but the detections carry no scores "
            f"({output.places.of(0)}). Export them with scores (Ultralytics: "
            f"save_conf=True), or set {key} to 0 if they are already filtered."
        )
    if spec.needs_min_score and len(boxes) and boxes.score is not None and np.isnan(scores).any():
        lacking = listing(compress(dataset.classes, np.isnan(scores)))
        raise DataError(
            f"{at}: the detections carry scores, so {key} is needed"
            f"{'' if min_score is None else f' for {lacking}'}. Set it to the confidence that you "
            "deploy, or to 0 to count them all."
        )
    return ModelRun(name, dataset, output, spec.match_rules, scores)


def _notes(spec: Spec, runs: Comparison, stores: bool) -> Iterator[str | None]:
    yield from runs.dataset.notes
    yield from runs.candidate.output.notes
    if spec.match.protocol == "coco" and spec.sizes:
        yield "The coco protocol matches again for each size, so sizes do not add up to the total."
    if runs.baseline:
        yield from (f"Baseline: {note}" for note in runs.baseline.output.notes)
        if spec.baseline and spec.baseline.path and spec.baseline.path == spec.predictions.path:
            yield f"{spec.baseline.at('path')}: `baseline` and `predictions` are the same files."
    elif not stores and not spec.compares_with_baseline:
        yield runs.why_no_baseline
