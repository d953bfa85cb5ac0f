"""The checks `weak` and `shrunk`: the baseline finds too little, or the set has lost images."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.wording import counted, first_few
from pytest_detgate.model_run import ModelRun, Scope
from pytest_detgate.sanity.doubt import Doubt, GateInput, Subject

_ENOUGH_HITS = 10
_FEWEST_HITS_IN_A_POOL = 3
_OTHER_SCOPES = "other class or slice", "other classes or slices"


def weak(subject: Subject) -> Iterator[Doubt]:
    """Is raised when the baseline is too poor to compare with, in a gated class and slice.

    It counts all sizes and videos together, because a good model can fail in one of them.
    """
    if not subject.is_baseline or subject.other is None:
        return
    baseline, candidate = subject.run, subject.other
    gated = dict.fromkeys(replace(gate.scope, size=None, video=None) for gate in subject.gates)
    in_pools = [
        replace(scope, class_id=index)
        for scope in gated
        if scope.class_id is None
        for index in baseline.classes_with_truths(scope)
    ]
    findings = {
        scope: finding
        for scope in dict.fromkeys([*in_pools, *gated])
        if (finding := _weakness(baseline, candidate, scope, is_gated=scope in gated))
    }
    if not findings:
        return

    def bears_on(gate: GateInput) -> bool:
        own = gate.scope
        return any(s.slice == own.slice and own.class_id in (None, s.class_id) for s in findings)

    # A pool is not a further finding if one of its classes is named already.
    pools = {replace(scope, class_id=None) for scope in findings if scope.class_id is not None}
    first, *others = (finding for scope, finding in findings.items() if scope not in pools)
    more = f" The same is true of {counted(len(others), *_OTHER_SCOPES)}." if others else ""
    renew = (
        "run `pytest --detgate-update` with" if subject.source is None else "point `baseline` at"
    )
    yield Doubt(
        "is too poor to compare with",
        f"{first}{more} Such a baseline can hide a regression.",
        "Check that the baseline's export is complete and has the right class names. If it is an "
        f"old model, {renew} the model that is released now.",
        bears_on,
    )


def _weakness(baseline: ModelRun, candidate: ModelRun, scope: Scope, is_gated: bool) -> str | None:
    old, new = baseline.total(scope), candidate.total(scope)
    where = "" if scope.class_id is None else f" of {baseline.dataset.classes[scope.class_id]!r}"
    where += "" if scope.slice is None else f" in the slice {scope.slice!r}"
    # Among many classes, two good models often differ by chance on a rare one.
    is_beyond_chance = new.hits - old.hits > 3 * math.sqrt(new.hits + old.hits)
    if new.hits >= _ENOUGH_HITS and 2 * old.hits < new.hits and (is_gated or is_beyond_chance):
        return (
            f"It finds {old.hits:,} of the {old.truths:,} truths{where}. The candidate finds "
            f"{new.hits:,}, which is more than twice as many."
        )
    has_some = new.detections if is_gated else new.hits >= _FEWEST_HITS_IN_A_POOL
    if old.truths and has_some and not old.detections:
        best = baseline.best_scores(scope.slice)
        if not np.isfinite(best.max() if scope.class_id is None else best[scope.class_id]):
            return f"It has no detection{where}, and the candidate has {new.detections:,}."
    return None


def shrunk(subject: Subject) -> Iterator[Doubt]:
    """Is raised when the set has lost images, unless the truth has a `list`."""
    dataset, outside = subject.run.dataset, subject.run.output.outside
    if subject.spec.truth.image_list or not outside:
        return
    # A stored baseline can name images that are no longer labelled. An export cannot.
    lack_files = outside
    if subject.source is None:
        lack_files = sorted(set(dataset.left_out).intersection(outside)) if dataset.left_out else ()
    if lack_files:
        yield Doubt(
            "saw labelled images that the set leaves out",
            f"The set has {counted(len(dataset.images), 'image')}. It leaves out "
            f"{len(lack_files):,} more, whose image files are missing: {first_few(lack_files)}.",
            "Restore those files. To use only some images, give `truth` a `list` of them.",
            is_about_the_set=True,
        )
    elif len(outside) > len(dataset.images):
        yield Doubt(
            "saw far more images than the set has now",
            f"{len(outside):,} of its {len(outside) + len(dataset.images):,} images are no longer "
            f"in the set: {first_few(outside)}.",
            "Restore their labels. If you removed them on purpose, give `truth` a `list` of the "
            "other images, or run `pytest --detgate-update` with the released model.",
            is_about_the_set=not subject.is_update,
        )
