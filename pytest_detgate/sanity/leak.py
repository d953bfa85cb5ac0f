"""Labels that leaked into the export, as Ultralytics' ``save_hybrid`` makes them do."""

from __future__ import annotations

import math

import numpy as np

from pytest_detgate.matching import Criteria, Matcher, TruthCriteria
from pytest_detgate.model_run import ModelRun

# What writing a box out and reading it back may move it by.
_ROUNDING_PIXELS = 0.05
_ROUNDING_FRACTION = 1e-4


def leak_note(candidate: ModelRun) -> str | None:
    """A sentence for the summary, if every counted truth reappears, unscored or at score 1."""
    truths, detections = candidate.truths, candidate.detections
    rows, score = np.flatnonzero(truths.counted), detections.score
    certain = np.arange(len(detections)) if score is None else np.flatnonzero(score == 1)
    if not 0 < len(rows) <= len(certain) or (score is None and candidate.matches().misses):
        return None
    # NWD compares all four edges, and unlike IoU it works on boxes with no area.
    rounding = _ROUNDING_PIXELS if candidate.dataset.in_pixels else _ROUNDING_FRACTION
    exact = TruthCriteria.same_for_all(Criteria(nwd=1 / math.e, nwd_scale=rounding), len(truths))
    matcher = Matcher(truths, detections, exact)
    with candidate.naming_images():
        copies = matcher.pair_off(rows, certain).detection_of[rows]
    if (copies < 0).any():
        return None
    how = "with no score" if score is None else "at score 1"
    return (
        f"The labels seem to have leaked into the export: every truth ({len(rows):,}) reappears "
        f"exactly, {how}. They are counted as hits, so these figures say little about the "
        "model. Export again without the labels (Ultralytics: save_hybrid=False)."
    )
