"""When little matches: which of the usual mix-ups would fit. None is ever applied.

Only the first look is here. The guessing, which few runs reach, is imported when one does.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pytest_detgate.core.boxes import Mask
from pytest_detgate.core.dataset import Detections
from pytest_detgate.model_run import Counter, Outcomes
from pytest_detgate.sanity.confident import confident

# Shares of the confident detections that match.
_ALMOST_NOTHING = 0.25
_WORTH_A_LOOK = 0.6


class MixUp(NamedTuple):
    text: str
    classes: Mask
    """The classes whose counts it spoils."""


def suspect_export(candidate: Outcomes, detections: Detections) -> str | None:
    """The mix-up, where one is so certain that no gate should pass on these detections."""
    if _matching_share(candidate) > _ALMOST_NOTHING:
        return None
    from pytest_detgate.sanity.misread.choosing import CERTAIN, USUAL_GUESSERS, name_best

    return name_best(candidate, detections, USUAL_GUESSERS, CERTAIN)


def likely_mix_up(candidate: Outcomes, detections: Detections) -> MixUp | None:
    """For a gate that is red anyway, so it takes less proof, and looks further."""
    share, unmatched = _matching_share(candidate), _unmatched_classes(candidate)
    some_classes_fail = share > _ALMOST_NOTHING and np.count_nonzero(unmatched) > 1
    if share > _WORTH_A_LOOK and not some_classes_fail:
        return None
    from pytest_detgate.sanity.misread.choosing import CLEAR, USUAL_GUESSERS, name_best
    from pytest_detgate.sanity.misread.classes import order_guesses
    from pytest_detgate.sanity.misread.images import image_guesses

    if some_classes_fail:
        text = name_best(candidate, detections, [order_guesses], CLEAR, unmatched)
        if text:
            return MixUp(text, unmatched)
    if share > _WORTH_A_LOOK:
        return None
    guessers = USUAL_GUESSERS if share > _ALMOST_NOTHING else (*USUAL_GUESSERS, image_guesses)
    text = name_best(candidate, detections, guessers, CLEAR)
    return MixUp(text, np.ones_like(unmatched)) if text else None


def _matching_share(outcomes: Outcomes) -> float:
    truths, detections = int(np.count_nonzero(outcomes.truths.counted)), outcomes.detections
    hits = int(np.count_nonzero(outcomes.matches().is_hit & confident(detections, truths)))
    return hits / max(min(truths, len(detections)), 1) if truths else 1


def _unmatched_classes(outcomes: Outcomes) -> Mask:
    hits, misses, false = Counter(outcomes).by_class(None, None)
    unmatched: Mask = hits < _ALMOST_NOTHING * (hits + np.minimum(misses, false))
    return unmatched
