"""When little matches: which of the usual mix-ups would fit. None is ever applied.

Only the first look is here. The guessing, which few runs reach, is imported when one does.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pytest_detgate.core.boxes import Mask
from pytest_detgate.model_run import ModelRun
from pytest_detgate.sanity.confident import confident
from pytest_detgate.spec.root import Spec

# Shares of the confident detections that match.
_ALMOST_NOTHING = 0.25
_WORTH_A_LOOK = 0.6


class MixUp(NamedTuple):
    text: str
    classes: Mask
    """The classes whose counts it spoils."""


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


def _matching_share(run: ModelRun) -> float:
    truths, detections = int(np.count_nonzero(run.truths.counted)), run.detections
    hits = int(np.count_nonzero(run.matches().is_hit & confident(detections, truths)))
    return hits / max(min(truths, len(detections)), 1) if truths else 1


def _unmatched_classes(run: ModelRun) -> Mask:
    hits, misses, false, *_ = run.per_class()
    unmatched: Mask = hits < _ALMOST_NOTHING * (hits + np.minimum(misses, false))
    return unmatched
