"""Finds the usual mix-up, such as swapped columns, that explains why little matches.

A guess is only reported, and never applied. This file takes the first look, and imports the
guessing only if that look finds a reason.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pytest_detgate.core.boxes import Boxes, Mask
from pytest_detgate.model_run import ModelRun
from pytest_detgate.spec.root import Spec

# Shares of the confident detections that match.
_ALMOST_NOTHING = 0.25
_WORTH_A_LOOK = 0.6

_SPARE = 20  # In a small set, a few false positives with high scores must not hide the hits.
_MANY, _STEP = 20_000, 37  # In a large set, a sample of the scores is enough.


class MixUp(NamedTuple):
    """A sentence on what seems wrong with an export."""

    text: str
    classes: Mask
    """It flags the classes whose counts are spoilt."""


def suspect_export(spec: Spec, run: ModelRun) -> str | None:
    """The mix-up, where one is so certain that no gate should pass on these detections."""
    if _matching_share(run) > _ALMOST_NOTHING:
        return None
    from pytest_detgate.sanity.misread.choosing import CERTAIN, USUAL_GUESSERS, name_best

    return name_best(spec, run, USUAL_GUESSERS, CERTAIN)


def likely_mix_up(spec: Spec, run: ModelRun) -> MixUp | None:
    """For a gate that is red anyway, so it takes less proof, and looks further."""
    share, unmatched = _matching_share(run), _unmatched_classes(run)
    some_classes_fail = share > _ALMOST_NOTHING and np.count_nonzero(unmatched) > 1
    if share > _WORTH_A_LOOK and not some_classes_fail:
        return None
    from pytest_detgate.sanity.misread.choosing import CLEAR, USUAL_GUESSERS, name_best
    from pytest_detgate.sanity.misread.classes import order_guesses
    from pytest_detgate.sanity.misread.images import image_guesses

    if some_classes_fail:
        text = name_best(spec, run, [order_guesses], CLEAR, unmatched)
        if text:
            return MixUp(text, unmatched)
    if share > _WORTH_A_LOOK:
        return None
    guessers = USUAL_GUESSERS if share > _ALMOST_NOTHING else (*USUAL_GUESSERS, image_guesses)
    text = name_best(spec, run, guessers, CLEAR)
    return MixUp(text, np.ones_like(unmatched)) if text else None


def confident(detections: Boxes, truths: int) -> Mask:
    """Flags about as many of the best detections as there are truths.

    The rest would prove nothing, since a flood of low scores matches something by chance.
    """
    most = truths + _SPARE
    if detections.score is None or len(detections) <= most:
        return np.ones(len(detections), bool)
    step = 1 if most < _MANY else _STEP
    rank = -(most // step)
    kept: Mask = detections.score >= np.partition(detections.score[::step], rank)[rank]
    return kept


def _matching_share(run: ModelRun) -> float:
    truths, detections = int(np.count_nonzero(run.truths.counted)), run.detections
    hits = int(np.count_nonzero(run.matches().is_hit & confident(detections, truths)))
    return hits / max(min(truths, len(detections)), 1) if truths else 1


def _unmatched_classes(run: ModelRun) -> Mask:
    hits, misses, false, *_ = run.per_class()
    unmatched: Mask = hits < _ALMOST_NOTHING * (hits + np.minimum(misses, false))
    return unmatched
