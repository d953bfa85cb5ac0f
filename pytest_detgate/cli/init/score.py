"""Asks for the deployed score, and shows what each score would give."""

from __future__ import annotations

import math

import numpy as np

from pytest_detgate.cli.init.draft import Draft
from pytest_detgate.cli.init.measuring import run_draft
from pytest_detgate.core.boxes import Floats
from pytest_detgate.diagnose.operating_points import OperatingPoints
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.model_run import ModelRun, Scope
from pytest_detgate.reports.text import aligned
from pytest_detgate.reports.tuning import POINT_HEADER, point_cells
from pytest_detgate.result import OperatingPoint

_MOST_STEPS = 10


def settle_score(draft: Draft, predictions: ParsedSource) -> None:
    """Asks for ``min_score``. It is never inferred, because an export usually goes far below it."""
    scores = predictions.boxes.score
    if scores is None or not len(scores) or draft.flags.min_score is not None:
        return
    question = (
        "The score threshold that you deploy, or 0 to count every detection. "
        f"The scores run from {scores.min():.3g} to {scores.max():.3g}."
    )
    if draft.questions:
        later = "Add the other flags first to see the counts at each score."
        draft.ask("--min-score SCORE", f"{question} {later}")
    else:
        draft.ask("--min-score SCORE", question, *_table(run_draft(draft, min_score=scores.min())))


def _table(run: ModelRun) -> list[str]:
    """Gives the counts at some round scores, and at the one with the best F1."""
    if (scores := run.detections.score) is None or not len(scores):
        return []
    points = OperatingPoints(run, Scope(), np.unique(scores))
    best = points.point(points.best(np.arange(len(points.scores))))
    shown = {points.point(0).min_score, best.min_score, *_round_scores(points.scores)}
    rows = [[*POINT_HEADER, ""]]
    for score in sorted(shown):
        point = OperatingPoint(score, points.counts(int(points.scores.searchsorted(score))))
        is_best = point == best and best.counts.true_positives
        rows.append([*point_cells(point), "best F1" if is_best else ""])
    return aligned(rows, left=0)


def _round_scores(scores: Floats) -> list[float]:
    """Gives the multiples of 1, 2 or 5 times a power of ten within the sorted scores."""
    low, high = float(scores[0]), float(scores[-1])
    if not 1e-9 < high - low < 1e12:
        return []
    power = math.floor(math.log10((high - low) / _MOST_STEPS))
    step = next(
        s for n in (1, 2, 5, 10, 20) if (high - low) / (s := n * 10.0**power) <= _MOST_STEPS
    )
    steps = range(math.ceil(low / step), math.floor(high / step) + 1)
    return [score for nth in steps if low <= (score := round(nth * step, -power)) <= high]
