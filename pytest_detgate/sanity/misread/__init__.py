"""Finds the usual mix-up, such as swapped columns, that explains why little matches.

A guess is only reported, and never applied. This file takes the first look, and imports the
guessing only if that look finds a reason.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pytest_detgate.core.boxes import Boxes, Mask
from pytest_detgate.model_run import ModelRun
from pytest_detgate.sanity.doubt import Doubt, Subject
from pytest_detgate.spec.root import Spec

# Shares of the confident detections that match.
_ALMOST_NOTHING = 0.25
_WORTH_A_LOOK = 0.6
_FEWEST_AT_STAKE = 3

_SPARE = 20  # In a small set, a few false positives with high scores must not hide the hits.
_MANY, _STEP = 20_000, 37  # In a large set, a sample of the scores is enough.


class MixUp(NamedTuple):
    """A sentence on what seems wrong with an export."""

    text: str
    classes: Mask
    """It flags the classes whose counts are spoilt."""


def misread(subject: Subject) -> Iterator[Doubt]:
    """Is raised when a known mix-up explains the misses beyond doubt."""
    spec, run = subject.spec, subject.run
    share, lost = _matching_share(run), _lost_classes(run)
    if share > _WORTH_A_LOOK and not lost.any():
        return
    from pytest_detgate.sanity.misread.choosing import CERTAIN, USUAL_GUESSERS, name_best
    from pytest_detgate.sanity.misread.classes import partial_shift_guesses

    text = name_best(spec, run, USUAL_GUESSERS, CERTAIN) if share <= _WORTH_A_LOOK else None
    if not text and lost.any():
        text = name_best(spec, run, [partial_shift_guesses], CERTAIN, lost)
    if text:
        yield Doubt("seems to be misread", text)


def likely_mix_up(spec: Spec, run: ModelRun) -> MixUp | None:
    """Gives a hint for a gate that is red anyway, so it needs less proof and looks further."""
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


def _lost_classes(run: ModelRun) -> Mask:
    """Flags the classes in which little matches, if their boxes could be each other's."""
    counts = run.per_class()
    is_lost: Mask = counts.hits < _ALMOST_NOTHING * np.maximum(counts.truths, counts.detections)
    at_stake = min(counts.misses[is_lost].sum(), counts.false_positives[is_lost].sum())
    return is_lost & (np.count_nonzero(is_lost) > 1 and at_stake >= _FEWEST_AT_STAKE)
