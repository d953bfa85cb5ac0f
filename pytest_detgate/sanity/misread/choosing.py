"""Tries each guess on a sample, and names the best one if there is enough proof of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pytest_detgate.model_run import ModelRun
from pytest_detgate.sanity.misread.classes import shift_guesses
from pytest_detgate.sanity.misread.columns import column_guesses
from pytest_detgate.sanity.misread.images import frame_guesses, image_guesses
from pytest_detgate.sanity.misread.remedies import rows_of
from pytest_detgate.sanity.misread.sample import Fit, Guess, Sample
from pytest_detgate.sanity.misread.scales import input_size_guesses, pixel_guesses, scale_guesses
from pytest_detgate.spec.root import Spec
from pytest_detgate.spec.sources import PredictionSource

Guesser = Callable[[Sample], Iterator[Guess]]

# The simplest first: a later guess has to fit clearly better.
_USUAL_GUESSERS: Sequence[Guesser] = (
    column_guesses,
    shift_guesses,
    pixel_guesses,
    frame_guesses,
    scale_guesses,
    input_size_guesses,
)
_CLEARLY_BETTER = 1.1
_LEAST_SHARE_AFTERWARDS = 0.3
_SMALL_SAMPLE, _FULL_SAMPLE = 100, 1_000  # Truths.
_LEAST_GAIN = 1.2  # It is well below what any proof needs, since a small sample varies.


class Proof(NamedTuple):
    """How much a guess has to show before it is named."""

    evidence_by_gain: Mapping[float, int]
    """Maps a factor by which a guess multiplies the matches to the evidence that it needs."""
    over_a_bias: float
    """The guess must fit this many times as well as moving every box by one offset does."""


_CLEAR = Proof({4: 3, 1.5: 20}, over_a_bias=0.97)
_CERTAIN = Proof({8: 7, 1.5: 60}, over_a_bias=1.02)  # One box, however exact, is never enough.


def certain_reading(spec: Spec, run: ModelRun, source: PredictionSource) -> str | None:
    """Names a mix-up that is beyond doubt. A small sample rules most models out quickly."""
    if not _some_guess_gains(Sample(spec, run, source, _SMALL_SAMPLE)):
        return None
    return _name_best(Sample(spec, run, source, _FULL_SAMPLE), _USUAL_GUESSERS, _CERTAIN)


def clear_reading(
    spec: Spec, run: ModelRun, source: PredictionSource, in_any_image: bool
) -> str | None:
    """Names a likely mix-up. With ``in_any_image``, a box may belong to any other image."""
    guessers = (*_USUAL_GUESSERS, image_guesses) if in_any_image else _USUAL_GUESSERS
    return _name_best(Sample(spec, run, source, _FULL_SAMPLE), guessers, _CLEAR)


@np.errstate(all="ignore")
def _some_guess_gains(sample: Sample) -> bool:
    guesses = [guess for guesser in _USUAL_GUESSERS for guess in guesser(sample)]
    as_read, *others = sample.hit_counts([Guess(sample.read(), "", ""), *guesses]).tolist()
    least = _LEAST_SHARE_AFTERWARDS / 2 * min(len(sample.truths), len(sample.read()))
    return any(hits >= max(_LEAST_GAIN * as_read, least) for hits in others)


@np.errstate(all="ignore")
def _name_best(sample: Sample, guessers: Sequence[Guesser], proof: Proof) -> str | None:
    """Gives the sentence for the best guess, if there is enough proof of it."""
    guess, fit = None, Fit(0, 0, 0, 0)
    for other in (other for guesser in guessers for other in guesser(sample)):
        its_fit = sample.fit(other.boxes, other.truths)
        if its_fit.quality > _CLEARLY_BETTER * fit.quality and its_fit.quality > other.to_beat():
            guess, fit = other, its_fit
    if guess is None or fit.share < _LEAST_SHARE_AFTERWARDS:
        return None
    as_read = sample.fit(sample.read())
    evidence = guess.weight * (fit.evidence - as_read.evidence)
    gains_enough = any(
        fit.share >= gain * as_read.share and evidence >= needed
        for gain, needed in proof.evidence_by_gain.items()
    )
    unbiased = sample.fit(sample.without_bias())
    if not gains_enough or fit.quality < proof.over_a_bias * unbiased.quality:
        return None
    return (
        f"{rows_of(sample.run)} seem to {guess.finding}. In a sample of {fit.possible:,} boxes, "
        f"{as_read.hits:,} match now, and {fit.hits:,} would match after the correction. "
        f"{guess.remedy}"
    )
