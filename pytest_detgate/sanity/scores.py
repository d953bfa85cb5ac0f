"""The check `cut`: an export lacks its low scores, or has them on another scale."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from pytest_detgate.core.boxes import Floats, Mask
from pytest_detgate.core.ordering import run_starts
from pytest_detgate.core.wording import score_text
from pytest_detgate.sanity.doubt import Doubt, GateInput, Subject

_LEAST_GAP = 0.01
_WIDEST_RANGE = 0.12  # A wider range would include the many high scores of a good model.
_ENOUGH_SCORES = 12
_ENOUGH_VALUES = 5
_SURELY_A_PERCENTAGE = 10


def cut(subject: Subject) -> Iterator[Doubt]:
    """Is raised when the scores start too high, or are percentages."""
    run, scores = subject.run, subject.run.output.labelled.score
    if scores is None or not len(scores) or not (subject.is_baseline or (run.min_scores > 0).any()):
        return
    lowest, min_scores = float(scores.min()), run.min_scores

    def gates_at(classes: Mask) -> list[GateInput]:
        return [gate for gate in subject.gates_on(classes) if not gate.uses_all_scores]

    is_fraction = (min_scores > 0) & (min_scores < 1)
    are_logits = lowest < 0 or run.output.had_negative_scores
    if not are_logits and is_fraction.any() and (highest := scores.max()) > _SURELY_A_PERCENTAGE:
        yield Doubt(
            "has scores that seem to be percentages",
            f"They run from {lowest:g} to {highest:g}, and `min_score` is "
            f"{score_text(min_scores[is_fraction].min())}.",
            "Divide the scores by 100, or multiply `min_score` by 100.",
            frozenset(gates_at(is_fraction)).__contains__,
        )
        return
    if not run.has_all_scores:  # The update checked this stored baseline before it cut it.
        return
    too_low = [s for s in set(min_scores.tolist()) if s > 0 and _starts_well_above(scores, s)]
    # A raw ONNX graph gives every box, so no threshold inside it can have cut the scores.
    source = subject.source
    is_raw = source is not None and source.layout not in (None, "end-to-end")
    if not is_raw and (gates := gates_at(np.isin(min_scores, too_low))):
        floor = score_text(min(too_low))
        yield Doubt(
            f"seems to be cut at a score of {lowest:.2f}, above its `min_score` of {floor}",
            f"None of its {len(scores):,} detections has a lower score. So the hits and false "
            f"positives from {floor} to {lowest:.2f} are missing.",
            f"Export it again with a score threshold of {floor} or lower. If you deploy the model "
            "at the higher score, raise `min_score` to that.",
            frozenset(gates).__contains__,
        )
    elif subject.is_baseline and any(gate.uses_all_scores for gate in subject.gates):
        yield from _cut_above_the_candidate(subject, scores)


def _cut_above_the_candidate(subject: Subject, scores: Floats) -> Iterator[Doubt]:
    theirs = subject.other.output.labelled.score if subject.other else None
    if theirs is None or (below := np.count_nonzero(theirs < scores.min())) < _ENOUGH_SCORES:
        return
    if _starts_well_above(scores, float(theirs.min())):
        yield Doubt(
            "seems to be cut at a higher score than the candidate",
            f"Its scores start at {scores.min():.3g}. The candidate has {below:,} detections below "
            f"that, down to {theirs.min():.3g}. They would make the candidate's curve look better.",
            "Export both models with the same low score threshold, such as 0.001.",
            lambda gate: gate.uses_all_scores,
        )


def _starts_well_above(scores: Floats, floor: float) -> bool:
    """Says whether the scores start well above ``floor``, and are dense where they start."""
    lowest = float(scores.min())
    if (gap := lowest - floor) < _LEAST_GAP:
        return False
    next_range = scores[scores <= lowest + min(gap, _WIDEST_RANGE)]
    values = int(np.count_nonzero(run_starts(np.sort(next_range))))
    return len(next_range) >= _ENOUGH_SCORES and values >= _ENOUGH_VALUES
