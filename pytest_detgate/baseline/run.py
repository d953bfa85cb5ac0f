"""Matches the detections of a stored baseline with today's truths."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from itertools import compress

import numpy as np
from msgspec.structs import replace

from pytest_detgate.baseline import stored_path
from pytest_detgate.baseline.first_release import as_mot_results
from pytest_detgate.baseline.image_lines import ImageFile
from pytest_detgate.baseline.read import StoredBaseline, first_frame_of, read_stored
from pytest_detgate.baseline.stored import UPDATE
from pytest_detgate.core.boxes import Floats
from pytest_detgate.core.dataset import Dataset, Origin
from pytest_detgate.core.errors import DataError, Place, short_path
from pytest_detgate.core.wording import listing
from pytest_detgate.dataset import Loader
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.model_run import ModelRun
from pytest_detgate.spec.root import STORED_BASELINE, Spec


def open_stored_baseline(spec: Spec, dataset: Dataset, loader: Loader) -> StoredBaseline:
    return read_stored(stored_path(spec), dataset.images.ids, lambda: loader.image_sizes(spec))


def run_stored_baseline(
    spec: Spec, dataset: Dataset, loader: Loader, stored: StoredBaseline
) -> ModelRun:
    """Matches the stored detections with today's truths, at the ``min_score`` stored with them."""
    path, settings = stored_path(spec), stored.settings
    then, now = settings.first_frame, first_frame_of(spec)
    if None not in (then, now) and then != now:
        raise DataError(
            f"{Place(path)}: the truth counted frames from {then} when this was stored, and now "
            f"counts them from {now}, so the detections may be on the wrong frames. {UPDATE}"
        )

    def hits(parsed: ParsedSource) -> int:
        with suppress(DataError):
            output, every_score = loader.join(spec, None, parsed), dataset.per_class(None)
            run = ModelRun(STORED_BASELINE, dataset, output, spec.match_rules, every_score)
            return run.matches().true_positives
        return 0

    is_old_mot = isinstance(settings, ImageFile) and spec.truth.format == "mot"
    if is_old_mot and (moved := as_mot_results(stored.parsed, loader.parsed(spec.truth))):
        # The file does not say which format its detections had. It is likely that of the spec.
        if spec.predictions.format == "mot" and not spec.predictions.pixels:
            stored = replace(stored, parsed=moved)
        elif hits(moved) > hits(stored.parsed):
            raise DataError(
                f"{Place(path)}: an older release stored this, and read CVAT's MOT export one "
                f"pixel off. The stored detections seem to be one pixel off too. {UPDATE}"
            )
    # If the truth's ids were renumbered, the stored names are still right. If its names were
    # corrected, the stored names are wrong, and renaming them finds more truths.
    if (renamed := stored.renamed(dataset.names)) and hits(renamed) > hits(stored.parsed):
        raise DataError(
            f"{Place(path)}: the truth's class ids had other names when this was stored, so the "
            f"stored labels {listing(stored.parsed.labels)} seem to be wrong now. {UPDATE}"
        )
    origin = Origin(short_path(path), stored.parsed.digest)
    output = replace(loader.join(spec, None, stored.parsed), origin=origin, seen=stored.seen)
    output = replace(output, had_negative_scores=settings.has_negative_scores)
    scores = _min_scores(spec, dataset, settings.min_score)
    unknown = np.isnan(scores)
    if (
        spec.needs_min_score
        and output.boxes.score is not None
        and unknown[output.boxes.class_id].any()
    ):
        raise DataError(
            f"{Place(path)}: has no single min_score for "
            f"{listing(compress(dataset.classes, unknown))}, because `classes` has changed. "
            f"{UPDATE}"
        )
    rules = spec.match_rules
    return ModelRun(STORED_BASELINE, dataset, output, rules, scores, settings.all_scores)


def _min_scores(spec: Spec, dataset: Dataset, stored: float | Mapping[str, float] | None) -> Floats:
    """Gives each class its stored score, or NaN if it now merges labels with different ones."""
    if not isinstance(stored, Mapping):
        return dataset.per_class(stored)
    agreed = {}
    for name in dataset.classes:
        if len(scores := {stored[label] for label in stored.keys() & spec.labels_of(name)}) == 1:
            agreed[name] = scores.pop()
    return dataset.per_class(agreed)
