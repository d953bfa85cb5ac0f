"""Checks that a model's output can be trusted."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator

import numpy as np

from pytest_detgate.core.wording import listing
from pytest_detgate.dataset.labels import one_spelling
from pytest_detgate.model_run import ModelRun, Scope
from pytest_detgate.sanity.doubt import Doubt, GateInput
from pytest_detgate.sanity.misread import suspect_export
from pytest_detgate.sanity.repeats import doubled_export
from pytest_detgate.spec.root import Spec
from pytest_detgate.spec.sources import Source


def doubts_about_candidate(spec: Spec, run: ModelRun) -> Iterator[Doubt]:
    if mix_up := suspect_export(spec, run):
        yield Doubt(f"the model's detections cannot be judged as read. {mix_up}", lambda _: True)


def doubts_about_baseline(
    spec: Spec, candidate: ModelRun, run: ModelRun, inputs: Collection[GateInput]
) -> Iterator[Doubt]:
    if mix_up := suspect_export(spec, run) or doubled_export(spec, run):
        message = f"the baseline's detections cannot be judged as read. {mix_up}"
        yield Doubt(message, lambda gate: gate.uses_baseline)
    for gate in inputs:
        if gate.uses_baseline and (gap := _gap(spec, candidate, run, gate.scope)):
            remedy = f"Check the export. If it is whole, give `{run.name}` a `list` of its images."
            message = f"`{run.name}` has no detection {gap}. {remedy}"
            if spec.source_of(run.name) is None:
                remedy = "Update it with the released model, and a `list` on `predictions`."
                message = f"the stored baseline has no detection {gap}. {remedy}"
            yield Doubt(message, gate.__eq__)


def _gap(spec: Spec, candidate: ModelRun, run: ModelRun, scope: Scope) -> str | None:
    old, source, dataset = run.output, spec.source_of(run.name), run.dataset
    if old.saw_every_image:
        return None
    has_rows = np.bincount(old.labelled.image, minlength=len(dataset.images)) > 0
    if (
        scope.slice
        and run.total(Scope(slice=scope.slice)).truths
        and not (dataset.slices[scope.slice] & has_rows).any()
    ):
        return f"in the slice {scope.slice!r}, which has truths, so it may never have seen it"
    if not (source and _may_have_a_file_per_class(source)):
        return None
    for index in run.classes_with_truths(Scope(scope.class_id, None, scope.slice)):
        name = dataset.classes[index]
        labels = set(map(one_spelling, spec.labels_of(name)))
        filed = labels.intersection(old.labels)
        expected = labels.intersection(candidate.output.labels)
        if not filed or filed < expected:
            lacking = listing(sorted(expected - filed)) if filed else repr(name)
            return f"of {lacking}, whose class has truths, so a file may be missing"
    return None


def _may_have_a_file_per_class(source: Source) -> bool:
    """Its rows name their images, and it is not one named file."""
    names_images = source.format == "coco" or "image" in (source.columns or ())
    is_sharded = len(source.path) > 1 or not os.path.isfile(source.path[0])
    return source.format == "voc-results" or (names_images and is_sharded)
