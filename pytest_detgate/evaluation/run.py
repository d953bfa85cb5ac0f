"""One evaluation: load, match, judge, store if asked, and describe."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import compress

from msgspec import Struct
from msgspec.structs import replace

from pytest_detgate.errors import DataError, listing
from pytest_detgate.evaluation.describing import Describer
from pytest_detgate.evaluation.models import ModelLoader
from pytest_detgate.evaluation.plan import Plan
from pytest_detgate.evaluation.summary import summarise
from pytest_detgate.evaluation.update import nothing_to_store, refusal, update_baseline
from pytest_detgate.explain.leaks import leak_note
from pytest_detgate.gates.checks import Check
from pytest_detgate.gates.comparison import Comparison, Model
from pytest_detgate.gates.guards import Guards
from pytest_detgate.gates.judging import judge
from pytest_detgate.result import SpecResult
from pytest_detgate.sources import Loader
from pytest_detgate.sources.fingerprint import check_fingerprint, fingerprint
from pytest_detgate.sources.model.host import ModelHost
from pytest_detgate.sources.stored import stored_path
from pytest_detgate.sources.subsets.sequences import image_sequences
from pytest_detgate.sources.subsets.slices import image_slices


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
        validation_set = loader.validation_set(spec)
        if spec.ignore_classes and not validation_set.classes:
            raise DataError(f"{spec.at('ignore_classes')}: ignores every class. Keep one to gate.")
        found = fingerprint(validation_set)
        check_fingerprint(spec, found)
        models = ModelLoader(spec, validation_set, image_slices(spec, validation_set), loader, host)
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
    from pytest_detgate.evidence import gather_evidence

    outcomes, explainer = comparison.candidate.meter.outcomes, describer.explainer("candidate")
    return replace(result, evidence=gather_evidence(outcomes, comparison.changes, explainer, gates))


def _compare(plan: Plan, models: ModelLoader, shown: list[Check]) -> Comparison:
    spec = plan.spec
    sequences = image_sequences(spec, models.validation_set)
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
    yield from outcomes.validation_set.notes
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
    names = listing(compress(baseline.meter.outcomes.validation_set.classes, silent))
    return f"The baseline detects nothing of {names}." if silent.any() else None
