"""When little matches: which of the usual mix-ups would fit. None is ever applied."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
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

# Shares of the confident detections that match.
_ALMOST_NOTHING = 0.25
_WORTH_A_LOOK = 0.6
_LEAST_AFTERWARDS = 0.3


@dataclass(frozen=True)
class _Bar:
    """What a guess has to show."""

    evidence_by_gain: Mapping[float, int]
    """The less it multiplies the matches, the more of them it needs."""
    over_a_bias: float
    """Its quality, over that of simply moving every box by one offset."""


_CLEAR = _Bar({4: 3, 1.5: 20}, over_a_bias=0.97)
_CERTAIN = _Bar({8: 7, 3: 60}, over_a_bias=1.02)  # One box, however exact, is never enough.


@dataclass(frozen=True)
class MixUp:
    text: str
    classes: Mask
    """The classes whose counts it spoils."""


def suspect_export(candidate: Outcomes, detections: Detections) -> str | None:
    """The mix-up, where one is so certain that no gate should pass on these detections."""
    if _matching_share(candidate) > _ALMOST_NOTHING:
        return None
    return _name_best(candidate, detections, _GUESSERS, _CERTAIN)


def likely_mix_up(candidate: Outcomes, detections: Detections) -> MixUp | None:
    """For a gate that is red anyway, so it takes less proof, and looks further."""
    share, unmatched = _matching_share(candidate), _unmatched_classes(candidate)
    if share > _ALMOST_NOTHING and np.count_nonzero(unmatched) > 1:
        text = _name_best(candidate, detections, (order_guesses,), _CLEAR, unmatched)
        if text:
            return MixUp(text, unmatched)
    if share > _WORTH_A_LOOK:
        return None
    guessers = _GUESSERS if share > _ALMOST_NOTHING else (*_GUESSERS, image_guesses)
    text = _name_best(candidate, detections, guessers, _CLEAR)
    return MixUp(text, np.ones_like(unmatched)) if text else None


def _matching_share(outcomes: Outcomes) -> float:
    truths, detections = int(np.count_nonzero(outcomes.truths.counted)), outcomes.detections
    hits = int(np.count_nonzero(outcomes.matches().is_hit & confident(detections, truths)))
    return hits / max(min(truths, len(detections)), 1) if truths else 1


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
    if best is None or not _is_proven(*best, as_read, sample, bar):
        return None
    guess, fit = best
    who = "predictions" if source is outcomes.spec.predictions else "baseline's detections"
    return (
        f"The {who} seem to {guess.finding}: read that way, {fit.hits:,} of a sample of "
        f"{fit.possible:,} would match, where {as_read.hits:,} do now. {guess.remedy}"
    )


def _is_proven(guess: Guess, fit: Fit, as_read: Fit, sample: Sample, bar: _Bar) -> bool:
    evidence = guess.weight * (fit.evidence - as_read.evidence)
    return (
        fit.share >= _LEAST_AFTERWARDS
        and any(
            fit.share >= gain * as_read.share and evidence >= needed
            for gain, needed in bar.evidence_by_gain.items()
        )
        and fit.quality >= bar.over_a_bias * sample.fit(sample.without_bias()).quality
    )
