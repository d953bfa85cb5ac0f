"""Measures today's values for `detgate init`, and runs the sanity checks on the export."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import compress
from pathlib import Path

from pytest_detgate.cli.init.draft import TOP, Draft
from pytest_detgate.cli.init.limits import DraftGate, gates_on_counts
from pytest_detgate.cli.init.video_limits import with_video_limits
from pytest_detgate.core.errors import DataError
from pytest_detgate.core.wording import counted, listing
from pytest_detgate.dataset import Loader
from pytest_detgate.diagnose.summary import summarise
from pytest_detgate.inference import ModelHost
from pytest_detgate.metrics.comparison import Comparison
from pytest_detgate.model_run import ModelRun
from pytest_detgate.pipeline import Request, make_plan, run_plan, run_source
from pytest_detgate.result import RaisedCheck, SpecResult
from pytest_detgate.sanity import run_sanity_checks
from pytest_detgate.sanity.misread import likely_mix_up
from pytest_detgate.spec import load_spec
from pytest_detgate.spec.root import CANDIDATE
from pytest_detgate.spec.section import REASON_PLACEHOLDER

_NO_MODELS = ModelHost(fixture=str, fixture_key=str, cache_dir=None, run_dir=Path())


def run_draft(draft: Draft, **replaced: object) -> ModelRun:
    """Matches the predictions with the truths, under the draft's keys and any ``replaced`` ones."""
    return run_source(CANDIDATE, draft.spec(**replaced), draft.dataset(), draft.loader, _NO_MODELS)


def measure(draft: Draft) -> list[DraftGate]:
    """Gives the gates at today's values. It raises DataError if the export seems wrong."""
    spec = draft.spec()
    run = run_draft(draft)
    hits, misses, *_ = run.per_class()
    if not run.truths.counted.any() and spec.truth.absent != "background":
        raise DataError("The validation set has no truths to find. Check TRUTH and --list.")
    gates = list(gates_on_counts(summarise(spec, Comparison(run)), draft.flags.slack))
    if run.dataset.images.video is not None:
        gates = with_video_limits(draft, run, gates)
    _check_sanity(draft, run, gates)
    if misses.any() and not hits.any():
        raise _cannot_set_limits(
            f"The model finds 0 of {counted(misses.sum(), 'truth')}. Check --min-score, and that "
            "both sources have the same images, classes and units. For tiny objects, lower --iou."
        )
    if lost := list(compress(run.dataset.classes, misses * (hits == 0))):
        note = f"The model has no hits on {listing(lost)}. Check that the export is complete."
        draft.notes.append(note)
    return gates


def _check_sanity(draft: Draft, run: ModelRun, gates: Sequence[DraftGate]) -> None:
    """Runs the sanity checks for these gates. ``accept`` keeps only the checks that are raised."""
    spec = draft.spec(gates=[gate.as_written() for gate in gates if gate.scope])
    inputs = make_plan(spec, draft.loader, "").inputs_in(run.dataset)
    # The limits come from this export, so it is checked as strictly as a new stored baseline.
    raised = run_sanity_checks(spec, Comparison(run), inputs, is_update=True)[0]
    reasons = {"gaps": "the model ran on the whole set"} if draft.flags.whole_set else {}
    reasons |= spec.accept.reasons
    refuse_objections([one for one in raised if one.check not in reasons])
    # A likely mix-up is usually shown when a gate fails, and these gates all pass.
    if "misread" not in reasons and (mix_up := likely_mix_up(spec, run)):
        refuse_objections([RaisedCheck("misread", run.name, f"misread: {mix_up.text}", False)])
    needed = {one.check: reasons[one.check] for one in raised}
    draft.keys[TOP].pop("accept", None)
    draft.set(TOP, "accept", needed or None, "this also applies to later models")


def refuse_objections(raised: Iterable[RaisedCheck]) -> None:
    """Raises DataError with what each check found, and once for each, the flag to overrule it."""
    findings: dict[str, list[str]] = {}
    for one in raised:
        lines = [line for line in one.message.splitlines() if REASON_PLACEHOLDER not in line]
        findings.setdefault(one.check, []).extend(lines)
    if findings:
        told = ([*dict.fromkeys(lines), _overruling(check)] for check, lines in findings.items())
        raise _cannot_set_limits(*map("\n".join, told))


def _overruling(check: str) -> str:
    if check == "gaps":
        return (
            "If the model ran on only a part of TRUTH, give that part with --list FILE. If it ran "
            "on all of TRUTH and found nothing here, add --whole-set."
        )
    return f'If the data is right as it is, add --accept {check}="{REASON_PLACEHOLDER}".'


def _cannot_set_limits(*reasons: str) -> DataError:
    return DataError("\n\n".join(["No limits can be set from these predictions.", *reasons]))


def run_spec(path: Path, loader: Loader) -> SpecResult:
    """Runs a spec as pytest will, but on the files that the loader has read already."""
    return run_plan(make_plan(load_spec(path), loader, path.name), loader, _NO_MODELS, Request())
