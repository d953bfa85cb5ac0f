"""The check `misread`: finds a mix-up, such as swapped columns, that explains many misses.

A guess is only reported, and never applied. This module measures how well the export matches as it
is. It imports the code that guesses only if the export matches badly.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from pytest_detgate.core.boxes import Boxes, Ints, Mask
from pytest_detgate.model_run import ModelRun
from pytest_detgate.sanity.doubt import Doubt, Subject
from pytest_detgate.spec.root import Spec

# Shares of the confident detections that match.
_ALMOST_NOTHING = 0.25
_WORTH_A_LOOK = 0.6
_ENOUGH_TRUTHS = 10

_SPARE = 20  # In a small set, a few false positives with high scores must not hide the hits.
_MANY, _STEP = 20_000, 37  # In a large set, a sample of the scores is enough.


class MixUp(Struct, frozen=True):
    """A sentence on what seems wrong with an export."""

    text: str
    classes: Mask
    """It flags the classes whose counts are wrong because of it."""


class FirstLook(Struct, frozen=True):
    """How well the confident detections match as they are read."""

    least_score: float
    """A detection with this score or more is confident."""
    truths: Ints
    """The number of counted truths in each class."""
    hits: Ints
    """The number of confident hits in each class."""
    share: float
    """The confident hits, as a share of the most that there could be."""

    @property
    def is_lost(self) -> Mask:
        """Flags each class in which the model finds almost nothing."""
        return self.hits < _ALMOST_NOTHING * self.truths

    @property
    def is_found(self) -> Mask:
        """Flags each class in which the model finds most truths."""
        return 2 * self.hits > self.truths


def misread(subject: Subject) -> Iterator[Doubt]:
    """Is raised when a known mix-up explains the misses beyond doubt."""
    for mix_up in _mix_ups(subject.spec, subject.run, must_be_certain=True):
        if gates := subject.gates_on(mix_up.classes):
            yield Doubt("seems to be misread", mix_up.text, "", frozenset(gates).__contains__)
            return


def likely_mix_up(spec: Spec, run: ModelRun) -> MixUp | None:
    """Gives a hint for a failed gate. It tries more guesses than `misread`, with less proof."""
    return next(_mix_ups(spec, run, must_be_certain=False), None)


def _mix_ups(spec: Spec, run: ModelRun, must_be_certain: bool) -> Iterator[MixUp]:
    """Gives the mix-ups that explain the misses, with the likeliest first."""
    look, kinds = _first_look(run), [_of_every_row, _of_some_labels]
    if (look.is_found & (look.truths >= _ENOUGH_TRUTHS)).any():  # Then some rows are read rightly.
        kinds.reverse()
    return filter(None, (kind(spec, run, look, must_be_certain) for kind in kinds))


def _of_every_row(
    spec: Spec, run: ModelRun, look: FirstLook, must_be_certain: bool
) -> MixUp | None:
    source, text = spec.source_of(run.name), None
    if source is None or not len(run.output.labelled):  # A stored baseline is our own file.
        return None
    if run.dataset.images.video is not None:
        from pytest_detgate.sanity.misread.frames import shifted_videos

        text = shifted_videos(run, source, look, must_be_certain)
    if not text and look.share <= _WORTH_A_LOOK:
        from pytest_detgate.sanity.misread.choosing import certain_reading, clear_reading

        if must_be_certain:
            text = certain_reading(spec, run, source)
        else:
            text = clear_reading(spec, run, source, look.share <= _ALMOST_NOTHING)
    return MixUp(text, np.ones(len(look.hits), bool)) if text else None


def _of_some_labels(
    spec: Spec, run: ModelRun, look: FirstLook, must_be_certain: bool
) -> MixUp | None:
    if not look.is_lost.any():
        return None
    from pytest_detgate.sanity.misread.labels import wrong_labels

    return wrong_labels(spec, run, look, must_be_certain)


def _first_look(run: ModelRun) -> FirstLook:
    truths, detections, found_by = run.truths, run.detections, run.per_truth().found_by
    per_class = run.per_class().truths
    total = int(per_class.sum())
    least = _least_confident(detections, total)
    is_found = found_by >= 0
    if detections.score is not None and least > -math.inf:
        is_found &= detections.score.take(found_by) >= least
    hits = np.bincount(truths.class_id.compress(is_found), minlength=len(per_class))
    share = int(hits.sum()) / max(min(total, len(detections)), 1) if total else 1
    return FirstLook(least, per_class, hits, share)


def confident(detections: Boxes, truths: int) -> Mask:
    """Flags about as many of the best detections as there are truths.

    The others prove nothing, because some of many low-scored boxes match by chance.
    """
    if detections.score is None:
        return np.ones(len(detections), bool)
    return detections.score >= _least_confident(detections, truths)


def _least_confident(detections: Boxes, truths: int) -> float:
    most = truths + _SPARE
    if detections.score is None or len(detections) <= most:
        return -math.inf
    step = 1 if most < _MANY else _STEP
    rank = -(most // step)
    return float(np.partition(detections.score[::step], rank)[rank])
