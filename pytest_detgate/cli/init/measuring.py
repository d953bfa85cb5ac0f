"""Measures today's counts for `detgate init`, unless they look like a broken export's."""

from __future__ import annotations

from itertools import compress
from pathlib import Path

import numpy as np

from pytest_detgate.cli.init.draft import Draft
from pytest_detgate.core.errors import DataError
from pytest_detgate.core.wording import counted, listing
from pytest_detgate.dataset import Loader
from pytest_detgate.diagnose.summary import summarise
from pytest_detgate.inference import ModelHost
from pytest_detgate.metrics.comparison import Comparison
from pytest_detgate.model_run import ModelRun
from pytest_detgate.pipeline import Request, make_plan, run_plan, run_source
from pytest_detgate.result import SpecResult, Summary
from pytest_detgate.sanity.copies import repeated_rows
from pytest_detgate.sanity.misread import confident, likely_mix_up
from pytest_detgate.spec import load_spec
from pytest_detgate.spec.root import CANDIDATE, Spec

_LEAST_RECALL = 0.1
_NO_MODELS = ModelHost(fixture=str, fixture_key=str, cache_dir=None, run_dir=Path())


def measure(draft: Draft) -> Summary:
    spec, loader = draft.spec(), draft.loader
    run = run_source(CANDIDATE, spec, loader.dataset(spec), loader, _NO_MODELS)
    if not run.truths.counted.any():
        raise DataError("The validation set has no truths to find. Check TRUTH and --list.")
    if doubt := _doubt(spec, run):
        raise DataError(f"These predictions cannot set the limits. {doubt}")
    hits, misses, *_ = run.per_class()
    if lost := list(compress(run.dataset.classes, misses * (hits == 0))):
        note = f"The model finds nothing of {listing(lost)}. Check that the export has them."
        draft.notes.append(note)
    return summarise(spec, Comparison(run))


def _doubt(spec: Spec, run: ModelRun) -> str | None:
    for look in (likely_mix_up, repeated_rows):
        if mix_up := look(spec, run):
            return mix_up.text
    truths = int(np.count_nonzero(run.truths.counted))
    is_hit = run.matches().is_hit & confident(run.detections, truths)
    hits = int(np.count_nonzero(is_hit & run.is_deployed))
    if hits > _LEAST_RECALL * truths:
        return None
    remedy = "Check the images, classes and units of both. For tiny objects, lower --iou."
    if np.count_nonzero(is_hit) > _LEAST_RECALL * truths:
        remedy = "Many more match at lower scores, so check --min-score."
    return f"Almost nothing matches: {hits:,} of {counted(truths, 'truth')}. {remedy}"


def run_spec(path: Path, loader: Loader) -> SpecResult:
    """Runs a spec as pytest will, but on the files that the loader has read already."""
    return run_plan(make_plan(load_spec(path), loader, path.name), loader, _NO_MODELS, Request())
