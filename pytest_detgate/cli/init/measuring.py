"""Today's counts, unless they look like those of a broken export."""

from __future__ import annotations

from itertools import compress
from pathlib import Path

import numpy as np

from pytest_detgate.cli.init.draft import Draft
from pytest_detgate.core.errors import DataError
from pytest_detgate.core.wording import counted, listing
from pytest_detgate.dataset import Loader
from pytest_detgate.gates.comparison import Comparison, Model
from pytest_detgate.gates.plan import make_plan
from pytest_detgate.gates.summary import summarise
from pytest_detgate.inference.host import ModelHost
from pytest_detgate.pipeline import ModelLoader, Request, run_plan
from pytest_detgate.result import SpecResult, Summary
from pytest_detgate.sanity.confident import confident
from pytest_detgate.sanity.leak import leak_note
from pytest_detgate.sanity.misread import likely_mix_up
from pytest_detgate.sanity.repeats import repeated_rows
from pytest_detgate.spec import load_spec

_LEAST_RECALL = 0.1
_NO_MODELS = ModelHost(fixture=str, fixture_key=str, cache_dir=None, run_dir=Path())


def measure(draft: Draft) -> Summary:
    spec, loader = draft.spec(), draft.loader
    model = ModelLoader(spec, loader.dataset(spec), loader, _NO_MODELS).candidate()
    if not model.meter.outcomes.truths.counted.any():
        raise DataError("The validation set has no truths to find. Check TRUTH and --list.")
    if doubt := _doubt(model):
        raise DataError(f"These predictions cannot set the limits. {doubt}")
    hits, misses, _ = model.meter.by_class(None, None)
    if lost := list(compress(model.meter.outcomes.dataset.classes, misses * (hits == 0))):
        note = f"The model finds nothing of {listing(lost)}. Check that the export has them."
        draft.notes.append(note)
    return summarise(Comparison((), model, None))


def _doubt(model: Model) -> str | None:
    outcomes = model.meter.outcomes
    for look in (likely_mix_up, repeated_rows):
        if mix_up := look(outcomes, model.detections):
            return mix_up.text
    truths = int(np.count_nonzero(outcomes.truths.counted))
    is_hit = outcomes.matches().is_hit & confident(outcomes.detections, truths)
    hits = int(np.count_nonzero(is_hit & outcomes.deployed))
    if hits > _LEAST_RECALL * truths:
        return leak_note(outcomes)
    remedy = "Check the images, classes and units of both. For tiny objects, lower --iou."
    if np.count_nonzero(is_hit) > _LEAST_RECALL * truths:
        remedy = "Many more match at lower scores, so check --min-score."
    return f"Almost nothing matches: {hits:,} of {counted(truths, 'truth')}. {remedy}"


def run_spec(path: Path, loader: Loader) -> SpecResult:
    """As pytest will, but on what the loader has read already."""
    return run_plan(make_plan(load_spec(path), loader, path.name), loader, _NO_MODELS, Request())
