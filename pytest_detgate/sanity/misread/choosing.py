"""Tries each guess on a sample, and names the best one if there is enough proof of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pytest_detgate.core.boxes import Mask
from pytest_detgate.model_run import ModelRun
from pytest_detgate.sanity.misread.classes import order_guesses, shift_guesses
from pytest_detgate.sanity.misread.columns import column_guesses
from pytest_detgate.sanity.misread.images import frame_guesses
from pytest_detgate.sanity.misread.sample import Fit, Guess, Sample
from pytest_detgate.sanity.misread.scales import input_size_guesses, pixel_guesses, scale_guesses
from pytest_detgate.spec.root import Spec

Guesser = Callable[[Sample], Iterator[Guess]]

# The simplest first: a later guess has to fit clearly better.
USUAL_GUESSERS: Sequence[Guesser] = (
    column_guesses,
    shift_guesses,
    order_guesses,
    pixel_guesses,
    frame_guesses,
    scale_guesses,
    input_size_guesses,
)
_CLEARLY_BETTER = 1.1
_LEAST_SHARE_AFTERWARDS = 0.3


class Proof(NamedTuple):
    """How much a guess has to show before it is named."""

    evidence_by_gain: Mapping[float, int]
    """Each factor by which a guess may multiply the matches has the evidence that it then needs."""
    over_a_bias: float
    """The guess must fit this many times as well as moving every box by one offset does."""


CLEAR = Proof({4: 3, 1.5: 20}, over_a_bias=0.97)
CERTAIN = Proof({8: 7, 1.5: 60}, over_a_bias=1.02)  # One box, however exact, is never enough.


@np.errstate(all="ignore")
def name_best(
    spec: Spec,
    run: ModelRun,
    guessers: Sequence[Guesser],
    proof: Proof,
    classes: Mask | None = None,
) -> str | None:
    """Gives the sentence for the best guess. With ``classes``, it looks only at those."""
    source = spec.source_of(run.name)
    if source is None or not len(run.output.labelled):  # A stored baseline is our own file.
        return None
    sample = Sample(spec, run, source, classes)
    guess, fit = None, Fit(0, 0, 0, 0)
    for other in (other for guesser in guessers for other in guesser(sample)):
        its_fit = sample.fit(other.boxes, other.truths)
        if its_fit.quality > max(other.to_beat, _CLEARLY_BETTER * fit.quality):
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
    who = "predictions" if source is spec.predictions else "baseline's detections"
    return (
        f"The {who} seem to {guess.finding}: read that way, {fit.hits:,} of a sample of "
        f"{fit.possible:,} would match, where {as_read.hits:,} do now. {guess.remedy}"
    )
