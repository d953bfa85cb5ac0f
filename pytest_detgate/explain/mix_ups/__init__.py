"""When almost nothing matches: which of the usual mix-ups would fit. None is ever applied."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pytest_detgate.boxes import Mask
from pytest_detgate.explain.mix_ups.classes import order_guesses, shift_guesses
from pytest_detgate.explain.mix_ups.columns import column_guesses, pixel_guesses
from pytest_detgate.explain.mix_ups.images import frame_guesses, image_guesses
from pytest_detgate.explain.mix_ups.sample import Fit, Guess, Sample, confident
from pytest_detgate.explain.mix_ups.scales import input_size_guesses, scale_guesses
from pytest_detgate.outcomes import Outcomes, Scope
from pytest_detgate.sources.dataset import Detections

_Guesser = Callable[[Sample], Iterator[Guess]]

# The simplest first: a later guess has to fit clearly better.
_GUESSERS = (
    column_guesses,
    shift_guesses,
    order_guesses,
    pixel_guesses,
    frame_guesses,
    scale_guesses,
    input_size_guesses,
)
_CLEARLY_BETTER = 1.1
_ALMOST_NOTHING = 0.25
_LEAST_SHARE = 0.3


@dataclass(frozen=True)
class _Bar:
    gain: int
    """Times the share that matches as read."""
    evidence: int


_CLEAR = _Bar(gain=4, evidence=3)
_CERTAIN = _Bar(gain=8, evidence=6)


@dataclass(frozen=True)
class MixUp:
    text: str
    classes: Mask
    """The classes whose counts it spoils."""


def suspect_export(candidate: Outcomes, detections: Detections) -> str | None:
    """The mix-up, where one is so certain that no gate should pass on these detections."""
    if not _almost_nothing_matches(candidate):
        return None
    return _name_best(candidate, detections, _GUESSERS, _CERTAIN)


def likely_mix_up(candidate: Outcomes, detections: Detections) -> MixUp | None:
    """For a gate that is red anyway, so it takes less proof, and looks further."""
    if _almost_nothing_matches(candidate):
        classes = np.ones(len(candidate.validation_set.classes), bool)
        text = _name_best(candidate, detections, (*_GUESSERS, image_guesses), _CLEAR)
    else:
        classes = _unmatched_classes(candidate)
        if np.count_nonzero(classes) < 2:
            return None
        text = _name_best(candidate, detections, (order_guesses,), _CLEAR, classes)
    return MixUp(text, classes) if text else None


def _almost_nothing_matches(outcomes: Outcomes) -> bool:
    truths, detections = int(np.count_nonzero(outcomes.truths.counted)), outcomes.detections
    hits = int(np.count_nonzero(outcomes.matches().is_hit & confident(detections, truths)))
    return truths > 0 and hits <= _ALMOST_NOTHING * min(truths, len(detections))


def _unmatched_classes(outcomes: Outcomes) -> Mask:
    selection, classes = outcomes.select(Scope()), len(outcomes.validation_set.classes)
    hits = np.bincount(outcomes.truths.class_id[selection.hits], minlength=classes)
    misses = np.bincount(outcomes.truths.class_id[selection.misses], minlength=classes)
    false = np.bincount(outcomes.detections.class_id[selection.false_positives], minlength=classes)
    return hits < _ALMOST_NOTHING * (hits + np.minimum(misses, false))


@np.errstate(all="ignore")
def _name_best(
    outcomes: Outcomes,
    detections: Detections,
    guessers: Sequence[_Guesser],
    bar: _Bar,
    classes: Mask | None = None,
) -> str | None:
    source = detections.source
    if source is None or not len(detections.labelled):  # A stored baseline is our own file.
        return None
    sample = Sample(outcomes, detections, source, classes)
    as_read = sample.fit(sample.read())
    best: tuple[Guess, Fit] | None = None
    for guess in (guess for guesser in guessers for guess in guesser(sample)):
        fit = sample.fit(guess.boxes, guess.truths)
        if fit.quality > max(guess.to_beat, _CLEARLY_BETTER * best[1].quality if best else 0):
            best = guess, fit
    if best is None:
        return None
    guess, fit = best
    if fit.share < max(_LEAST_SHARE, bar.gain * as_read.share):
        return None
    if fit.evidence * guess.weight < bar.evidence:
        return None
    who = "predictions" if source is outcomes.spec.predictions else "baseline's detections"
    return (
        f"The {who} seem to {guess.finding}: read that way, {fit.hits:,} of a sample of "
        f"{fit.possible:,} would match, where {as_read.hits:,} do now. {guess.remedy}"
    )
