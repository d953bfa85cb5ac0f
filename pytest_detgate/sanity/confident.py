"""The detections by which to judge whether an export is read rightly."""

from __future__ import annotations

import numpy as np

from pytest_detgate.core.boxes import Boxes, Mask

_SPARE = 20  # In a small set, a few bold strays must not hide the hits behind them.
_MANY, _STEP = 20_000, 37  # In a large one, a sample of the scores will do.


def confident(detections: Boxes, truths: int) -> Mask:
    """About as many as there are truths: a flood of low scores matches something by chance."""
    most = truths + _SPARE
    if detections.score is None or len(detections) <= most:
        return np.ones(len(detections), bool)
    step = 1 if most < _MANY else _STEP
    place = -(most // step)
    kept: Mask = detections.score >= np.partition(detections.score[::step], place)[place]
    return kept
