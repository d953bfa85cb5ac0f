"""Measures today's counts for `detgate init`, unless a sanity check objects to the export."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import compress
from pathlib import Path

from pytest_detgate.cli.init.draft import TOP, Draft
from pytest_detgate.core.errors import DataError
from pytest_detgate.core.wording import counted, listing
from pytest_detgate.dataset import Loader
from pytest_detgate.diagnose.summary import summarise
from pytest_detgate.inference import ModelHost
from pytest_detgate.metrics.comparison import Comparison
from pytest_detgate.model_run import ModelRun, Scope
from pytest_detgate.pipeline import Request, make_plan, run_plan, run_source
from pytest_detgate.result import SpecResult, Summary
from pytest_detgate.sanity import run_sanity_checks
from pytest_detgate.sanity.doubt import GateInput
from pytest_detgate.sanity.misread import likely_mix_up
from pytest_detgate.spec import load_spec
from pytest_detgate.spec.root import CANDIDATE, Spec

_OVERRULE = 'If the data is right as it is, add --accept {}="YOUR REASON".'
_REMEDIES = {
    "gaps": "Export the whole set again. If the model ran on a part of TRUTH, give those images "
    "with --list FILE. If it ran on all of them and found nothing in these, add --whole-set.",
    "shrunk": "Restore the pictures, or give the images that you mean with --list FILE.",
}
_NO_MODELS = ModelHost(fixture=str, fixture_key=str, cache_dir=None, run_dir=Path())


def measure(draft: Draft) -> Summary:
    spec, loader = draft.spec(), draft.loader
    run = run_source(CANDIDATE, spec, draft.dataset(), loader, _NO_MODELS)
    if not run.truths.counted.any():
        raise DataError("The validation set has no truths to find. Check TRUTH and --list.")
    hits, misses, *_ = run.per_class()
    objections = list(_objections(draft, spec, run))
    # No gate will turn red to show a likely mix-up, since the limits would allow for it.
    if not (objections or spec.accept.misread) and (mix_up := likely_mix_up(spec, run)):
        objections = [f"misread: {mix_up.text}\n{_OVERRULE.format('misread')}"]
    if not objections and not hits.any():
        objections = [
            f"Nothing matches: 0 of {counted(misses.sum(), 'truth')}. Check --min-score, the "
            "images, classes and units. For tiny objects, lower --iou."
        ]
    if objections:
        raise DataError("\n\n".join(["These predictions cannot set the limits.", *objections]))
    if lost := list(compress(run.dataset.classes, misses * (hits == 0))):
        note = f"The model finds nothing of {listing(lost)}. Check that the export has them."
        draft.notes.append(note)
    return summarise(spec, Comparison(run))


def _objections(draft: Draft, spec: Spec, run: ModelRun) -> Iterator[str]:
    """Gives the message of each sanity check that is raised, with flags as its remedy."""
    # Limits at today's values rest on this export as a stored baseline would.
    gates = [GateInput(Scope(), uses_baseline=False, uses_all_scores=False, uses_detections=True)]
    for raised in run_sanity_checks(spec, Comparison(run), gates, is_update=True)[0]:
        if raised.is_accepted:
            continue
        if raised.check == "gaps" and draft.flags.whole_set:
            accept = draft.keys[TOP].setdefault("accept", {})
            accept["gaps"] = "the model ran on the whole set"
            draft.reasons[TOP, "accept"] = "as --whole-set says"
            continue
        lines = raised.message.splitlines()[:-1]  # The last one is about the key `accept`.
        if raised.check in _REMEDIES:
            lines[-1] = _REMEDIES[raised.check]
        yield "\n".join([*lines, _OVERRULE.format(raised.check)])


def run_spec(path: Path, loader: Loader) -> SpecResult:
    """Runs a spec as pytest will, but on the files that the loader has read already."""
    return run_plan(make_plan(load_spec(path), loader, path.name), loader, _NO_MODELS, Request())
