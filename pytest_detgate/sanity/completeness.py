"""The checks `gaps`, `weak` and `shrunk`: a part of an export, or of the set, seems to be lost."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from itertools import compress

import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.boxes import Ints, Mask
from pytest_detgate.core.wording import counted, first_few, listing
from pytest_detgate.model_run import ModelRun, Scope
from pytest_detgate.sanity.doubt import Doubt, GateInput, Subject

# In public exports of real models, at most 8.4% of the images with truths were blank, and three in
# a row, or 0.3% in sampled video.
_FEWEST_BLANKS = 5
_MOST_BLANK_SHARE = 0.2
_MOST_SHARE_IN_A_ROW = 0.03
_MOST_SHARDS = 16
_FEWEST_IN_A_SHARD = 8
_ENOUGH_HITS = 10
_FEWEST_HITS_IN_A_POOL = 3


def gaps(subject: Subject) -> Iterator[Doubt]:
    """Is raised when an export seems to lack images, or a whole class or label."""
    run, source = subject.run, subject.spec.source_of(subject.run.name)
    if run.is_blank.any() and (numbers := next(_blank_parts(subject), None)):
        remedy = (
            f"Export the whole set again. If the model did see them, give `{run.name}` a `list` "
            "of the images that it saw."
        )
        if source is None:
            remedy = (
                "Export the released model on the whole set, and run `pytest --detgate-update`."
            )
        yield Doubt("seems to lack images", f"{numbers}\n{remedy}")
    elif source and not source.is_model and (lacking := _lost_labels(subject)):
        yield Doubt("seems to lack a class", f"{lacking}\nExport every class again.")


def _blank_parts(subject: Subject) -> Iterator[str]:
    """Words each way in which the blank images are too many, or too regular, for chance."""
    run, dataset = subject.run, subject.run.dataset
    blank, total = np.flatnonzero(run.is_blank), int(np.count_nonzero(dataset.has_truths))

    def named(images: Ints) -> str:
        return f"have no row at any score: {first_few([dataset.images.ids[at] for at in images])}."

    # A stored baseline has lost its low scores. Its share was checked when it was stored.
    if run.has_all_scores and _FEWEST_BLANKS <= len(blank) > _MOST_BLANK_SHARE * total:
        yield f"{len(blank):,} of the {total:,} images with truths {named(blank)}"
    in_a_row = _longest_run(blank, run.has_rows | run.output.seen)
    if len(in_a_row) >= max(_FEWEST_BLANKS, _MOST_SHARE_IN_A_ROW * total):
        yield f"{len(in_a_row):,} images in a row, of {total:,} with truths, {named(in_a_row)}"
    for shards, images in _blank_shards(blank, dataset.has_truths):
        yield f"One image in every {shards} seems lost, as with a shard. These {named(images)}"
    for name in dict.fromkeys(gate.scope.slice for gate in subject.gates if gate.scope.slice):
        if len(images := _if_all_blank(run, dataset.slices[name])):
            yield f"All images with truths in the slice {name!r} {named(images)}"
    if stored := set(subject.stored_ids):
        is_new = np.array([image not in stored for image in dataset.images.ids], bool)
        if len(images := _if_all_blank(run, is_new)):
            yield f"All images with truths that are new since the stored baseline {named(images)}"


def _longest_run(blank: Ints, was_seen: Mask) -> Ints:
    """Gives the most blank images that follow each other with no image between that was seen."""
    run_of = np.cumsum(was_seen)[blank]
    return blank.compress(run_of == np.bincount(run_of).argmax())


def _blank_shards(blank: Ints, has_truths: Mask) -> Iterator[tuple[int, Ints]]:
    """Finds a wholly blank shard, where the images were dealt out to several in turn."""
    if len(blank) >= _FEWEST_IN_A_SHARD:
        with_truths = np.flatnonzero(has_truths)
        for shards in range(2, _MOST_SHARDS + 1):
            lost, had = (np.bincount(at % shards, minlength=shards) for at in (blank, with_truths))
            for shard in np.flatnonzero((lost == had) & (lost >= _FEWEST_IN_A_SHARD)):
                yield shards, blank[blank % shards == shard]


def _if_all_blank(run: ModelRun, part: Mask) -> Ints:
    """Gives the part's blank images if nothing shows that the model saw any of the part."""
    was_seen = (run.has_rows | run.output.seen)[part].any()
    return np.flatnonzero(run.is_blank & part & ~was_seen)


def _lost_labels(subject: Subject) -> str | None:
    """Compares the labels in an export with those that the other model shows to be needed."""
    run, other, dataset = subject.run, subject.other, subject.run.dataset
    if other is None:
        return None
    gated = {index for gate in subject.gates for index in run.classes_with_truths(gate.scope)}
    if not subject.is_baseline:
        hits = other.per_class().hits
        for index in sorted(gated):
            if hits[index] >= _ENOUGH_HITS and not np.isfinite(run.best_scores(None)[index]):
                name, found = dataset.classes[index], counted(hits[index], "object")
                return f"It has no row of {name!r} at any score, and the baseline finds {found}."
        return None
    source = subject.spec.source_of(run.name)
    is_one_file = source and len(source.path) == 1 and os.path.isfile(source.path[0])
    if is_one_file or run.output.seen.any():
        return None
    # Each label may have had a file of its own. With other labels, it was trained on those.
    for index in sorted(gated):
        own, theirs = (
            set(compress(labels, dataset.classes_of(labels) == index))
            for labels in (run.output.labels, other.output.labels)
        )
        if own and own < theirs:
            name, lacking = dataset.classes[index], listing(sorted(theirs - own))
            return f"Of the labels that the candidate has for {name!r}, it has no row of {lacking}."
    return None


def weak(subject: Subject) -> Iterator[Doubt]:
    """Is raised when the baseline is too poor to compare with, in a gated class and slice."""
    if not subject.is_baseline or subject.other is None:
        return
    baseline, candidate = subject.run, subject.other
    gated = dict.fromkeys(replace(gate.scope, size=None) for gate in subject.gates)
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

    first, *others = findings.values()
    more = f" The same holds in {counted(len(others), 'more scope')}." if others else ""
    remedy = "Check that its export is whole, and its class names. If it is only old, "
    if subject.spec.baseline:
        remedy += "point `baseline` at the model that is released now."
    else:
        remedy += "run `pytest --detgate-update` with the model that is released now."
    yield Doubt("is too poor to compare with", f"{first}{more}\n{remedy}", bears_on)


def _weakness(baseline: ModelRun, candidate: ModelRun, scope: Scope, is_gated: bool) -> str | None:
    old, new = baseline.total(scope), candidate.total(scope)
    where = "" if scope.class_id is None else f" of {baseline.dataset.classes[scope.class_id]!r}"
    where += "" if scope.slice is None else f" in the slice {scope.slice!r}"
    # In a pool of many classes, two good models often differ by chance on some rare one.
    is_beyond_chance = new.hits - old.hits > 3 * math.sqrt(new.hits + old.hits)
    if new.hits >= _ENOUGH_HITS and 2 * old.hits < new.hits and (is_gated or is_beyond_chance):
        return (
            f"It finds {old.hits:,} of the {old.truths:,} truths{where}, which is under half of "
            f"the candidate's {new.hits:,}."
        )
    has_some = new.detections if is_gated else new.hits >= _FEWEST_HITS_IN_A_POOL
    if old.truths and has_some and not old.detections:
        best = baseline.best_scores(scope.slice)
        if not np.isfinite(best.max() if scope.class_id is None else best[scope.class_id]):
            return f"It has no detection{where}, and the candidate has {new.detections:,}."
    return None


def shrunk(subject: Subject) -> Iterator[Doubt]:
    """Is raised when images have left the set, and no `list` on the truth says so."""
    dataset, outside = subject.run.dataset, subject.run.output.outside
    if subject.spec.truth.image_list or not outside:
        return
    is_stored = subject.spec.source_of(subject.run.name) is None
    # Stored images may have left the truth altogether. Other outputs can only name labelled ones.
    unpictured = sorted(set(outside) & set(dataset.left_out)) if is_stored else outside
    if unpictured:
        yield Doubt(
            "saw labelled images that the set leaves out",
            f"The set has {counted(len(dataset.images), 'image')}. It leaves out "
            f"{len(unpictured):,} more because their pictures are missing: {first_few(unpictured)}."
            "\nRestore the pictures, or give `truth` a `list` of the images that you mean.",
            is_about_the_set=True,
        )
    elif len(outside) > len(dataset.images):
        yield Doubt(
            "saw far more images than the set has now",
            f"{len(outside):,} of its {len(outside) + len(dataset.images):,} images have left the "
            f"set: {first_few(outside)}.\nRestore their labels. If the smaller set is right, give "
            "`truth` a `list` of it, or run `pytest --detgate-update` with the released model.",
            is_about_the_set=not subject.will_be_stored,
        )
