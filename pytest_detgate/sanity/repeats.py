"""Rows that an export holds more than once, as when a rerun appends to the same files."""

from __future__ import annotations

import numpy as np

from pytest_detgate.core.boxes import Boxes, Ints
from pytest_detgate.core.duplicates import duplicate_groups, first_copies
from pytest_detgate.model_run import ModelRun, Scope
from pytest_detgate.sanity.misread import MixUp
from pytest_detgate.spec.root import Spec

_SAMPLED_ROWS = 10_000
_LEAST_SHARE = 0.05  # Coarse scores and boxes repeat now and then by chance.
_RERUN = "A rerun that appends to the same files does that: clear them and export again."


def repeated_rows(spec: Spec, run: ModelRun) -> MixUp | None:
    labelled, source = run.output.labelled, spec.source_of(run.name)
    if source is None:  # A stored baseline is our own file.
        return None
    rows = _of_some_images(labelled)
    repeats = rows[first_copies(labelled[rows], by_score=True) < np.arange(len(rows))]
    spoilt = run.dataset.classes_of(run.output.labels)[labelled.class_id[repeats]]
    repeats, spoilt = repeats[spoilt >= 0], spoilt[spoilt >= 0]
    if len(repeats) <= _LEAST_SHARE * len(rows):
        return None
    among = f"{len(rows):,}" if len(rows) == len(labelled) else f"a sample of {len(rows):,}"
    image = run.dataset.images.ids[labelled.image[repeats[0]]]
    remedy = "Check that the model applies non-maximum suppression." if source.is_model else _RERUN
    return MixUp(
        f"Rows seem to be duplicated: {len(repeats):,} of {among} detections repeat an earlier one "
        f"exactly, the first in image {image!r}. {remedy}",
        np.bincount(spoilt, minlength=len(run.dataset.classes)) > 0,
    )


def doubled_export(spec: Spec, run: ModelRun) -> str | None:
    """Certain enough to refuse a baseline, whose repeats would excuse as many new false positives.

    Chance repeats a row here and there, but not every row of an image in which truths were found.
    """
    labelled, images = run.output.labelled, run.dataset.images.ids
    if not (source := spec.source_of(run.name)) or source.is_model:
        return None
    sample = labelled[_of_some_images(labelled)]
    kind = duplicate_groups(sample, by_score=True)
    found = np.intersect1d(sample.image, run.truths.image[run.select(Scope()).hits])
    doubled = np.setdiff1d(found, sample.image[np.bincount(kind)[kind] == 1])
    if len(doubled) <= _LEAST_SHARE * len(found):
        return None
    return (
        f"Every row of the image {images[doubled[0]]!r} is written more than once, as in "
        f"{len(doubled) / len(found):.0%} of the images with a hit. {_RERUN}"
    )


def _of_some_images(boxes: Boxes) -> Ints:
    """Rows of whole images, evenly spread over the set."""
    if len(boxes) <= _SAMPLED_ROWS:
        return np.arange(len(boxes))
    images = np.flatnonzero(np.bincount(boxes.image))[:: len(boxes) // _SAMPLED_ROWS]
    return np.flatnonzero(np.isin(boxes.image, images))[: 10 * _SAMPLED_ROWS]
