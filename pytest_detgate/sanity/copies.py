"""The checks `leak` and `repeats`: an export holds copies of the truths, or of its own rows."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from pytest_detgate.core.boxes import Boxes, Ints
from pytest_detgate.core.duplicates import duplicate_groups, first_copies
from pytest_detgate.model_run import ModelRun
from pytest_detgate.sanity.doubt import Doubt, Subject
from pytest_detgate.sanity.misread import MixUp
from pytest_detgate.spec.root import Spec

_FEWEST_LEAKED = 10
_NEARLY_ALL = 0.9
# Writing a box to a file and reading it back may move an edge by this much.
_ROUNDING_PIXELS = 0.05
_ROUNDING_FRACTION = 1e-4

_SAMPLED_ROWS = 10_000
_LEAST_REPEATED = 0.05  # Coarse scores and boxes repeat now and then by chance.
_RERUN = "This happens if a second run appends to the same files. Delete them and export again."


def leak(subject: Subject) -> Iterator[Doubt]:
    """Is raised when the detections that have score 1, or no score, are the truths themselves."""
    run, matches, score = subject.run, subject.run.matches(), subject.run.detections.score
    if score is not None and np.count_nonzero(score == 1) < _FEWEST_LEAKED:
        return
    is_certain = (matches.is_hit | matches.is_false) & (True if score is None else score == 1)
    certain, hits = np.count_nonzero(is_certain), np.flatnonzero(is_certain & matches.is_hit)
    if len(hits) < _FEWEST_LEAKED:
        return
    offsets = run.detections.xyxy[hits] - run.truths.xyxy[matches.truth_of[hits]]
    rounding = _ROUNDING_PIXELS if run.dataset.in_pixels else _ROUNDING_FRACTION
    copies = np.count_nonzero((np.abs(offsets) <= rounding).all(axis=1))
    truths = np.count_nonzero(run.truths.counted)
    if copies >= max(_FEWEST_LEAKED, _NEARLY_ALL * min(certain, truths)):
        yield Doubt(
            "seems to hold the labels themselves",
            f"{copies:,} of its {certain:,} detections with "
            f"{'no score' if score is None else 'score 1'} are exact copies of truths.",
            "Check that the path leads to the model's output, and not to the labels. If the export "
            "has both, export again without the labels (Ultralytics: save_hybrid=False).",
        )


def repeats(subject: Subject) -> Iterator[Doubt]:
    """Is raised when a baseline, or a model that is being stored, has its rows written twice.

    The repeats count as false positives, and would hide as many new ones. Single rows can repeat by
    chance, so this looks for images with a hit in which every row is repeated.
    """
    run, source = subject.run, subject.source
    if not (subject.is_baseline or subject.is_update) or (source and source.is_model):
        return
    sample = run.output.labelled[_of_some_images(run.output.labelled)]
    group = duplicate_groups(sample, by_score=True)
    has_hit, is_doubled = np.zeros((2, len(run.dataset.images)), bool)
    has_hit[run.truths.image[run.per_truth().is_hit]] = is_doubled[sample.image] = True
    found = np.count_nonzero(has_hit & is_doubled)
    is_doubled[sample.image[np.bincount(group)[group] == 1]] = False
    if len(doubled := np.flatnonzero(has_hit & is_doubled)) > _LEAST_REPEATED * found:
        yield Doubt(
            "has its rows written twice",
            f"In {len(doubled) / found:.0%} of the images with a hit, every row is written more "
            f"than once. One of them is {run.dataset.images.ids[doubled[0]]!r}. The repeats count "
            "as false positives of the baseline, so they would hide new ones.",
            _RERUN,
        )


def repeated_rows(spec: Spec, run: ModelRun) -> MixUp | None:
    """Gives a hint for a failed gate if many of the false positives are repeated rows."""
    labelled, source = run.output.labelled, spec.source_of(run.name)
    if source is None:  # A stored baseline is our own file.
        return None
    rows = _of_some_images(labelled)
    again = rows[first_copies(labelled[rows], by_score=True) < np.arange(len(rows))]
    class_id = run.dataset.classes_of(run.output.labels)[labelled.class_id[again]]
    again, class_id = again[class_id >= 0], class_id[class_id >= 0]
    if len(again) <= _LEAST_REPEATED * len(rows):
        return None
    among = f"{len(rows):,}" if len(rows) == len(labelled) else f"a sample of {len(rows):,}"
    image = run.dataset.images.ids[labelled.image[again[0]]]
    remedy = "Check that the model applies non-maximum suppression." if source.is_model else _RERUN
    return MixUp(
        f"Rows seem to be duplicated: {len(again):,} of {among} detections repeat an earlier one "
        f"exactly. The first is in image {image!r}. {remedy}",
        np.bincount(class_id, minlength=len(run.dataset.classes)) > 0,
    )


def _of_some_images(boxes: Boxes) -> Ints:
    """Gives the rows of some whole images, which are evenly spread over the set."""
    if len(boxes) <= _SAMPLED_ROWS:
        return np.arange(len(boxes))
    has_rows, is_chosen = np.zeros((2, boxes.image.max() + 1), bool)
    has_rows[boxes.image] = True
    is_chosen[np.flatnonzero(has_rows)[:: len(boxes) // _SAMPLED_ROWS]] = True
    return np.flatnonzero(is_chosen.take(boxes.image))[: 10 * _SAMPLED_ROWS]
