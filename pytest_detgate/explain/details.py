"""Mistakes as users read them: where each is, its cause, and the numbers that show it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct

from pytest_detgate.boxes import Boxes, Ints
from pytest_detgate.explain.causes import CAUSE_OF, Causes, Reason
from pytest_detgate.matching import Pairs
from pytest_detgate.outcomes import Outcomes
from pytest_detgate.result.formatting import format_value
from pytest_detgate.result.mistakes import Mistake
from pytest_detgate.sources.dataset import Detections


class Details(Struct, frozen=True):
    outcomes: Outcomes
    detections: Detections
    baseline: Outcomes | None
    size: str | None
    """Whose matching pass the causes come from."""

    def of_misses(self, causes: Causes, rows: Ints) -> Iterator[Mistake]:
        outcomes = self.outcomes
        pairs = Pairs(outcomes.truths, outcomes.detections, rows, causes.shown_by(rows))
        for index, (truth, reason, row) in enumerate(_each(causes, rows)):
            match reason:
                case Reason.LOW_SCORE:
                    parts = [_score(outcomes, row), self._was(truth)]
                case Reason.WRONG_CLASS:
                    name = self._class_name(outcomes.detections, row)
                    parts = [f"{name} {_score(outcomes, row)}".rstrip()]
                case Reason.TAKEN:
                    parts = [self._fit(pairs, index)[0], self._taker(row)]
                case Reason.PAST_THE_CAP:
                    cap = f"but is past max_detections ({outcomes.spec.match.max_detections})"
                    parts = [f"{_score(outcomes, row) or 'a detection'} fits", cap]
                case Reason.POOR_FIT:
                    parts = self._fit(pairs, index)
                case Reason.IGNORED_CLASS:
                    boxes, labels = self.detections.labelled, self.detections.labels
                    score = "" if boxes.score is None else f" {boxes.score[row]:.2f}"
                    parts = [f"{labels[boxes.class_id[row]]}{score}", "an ignored class"]
                case _:
                    parts = [self._was(truth)]
            yield self._mistake(outcomes.truths, truth, reason, parts)

    def of_false_positives(self, causes: Causes, rows: Ints) -> Iterator[Mistake]:
        outcomes, truths = self.outcomes, self.outcomes.truths
        pairs = Pairs(truths, outcomes.detections, causes.shown_by(rows), rows)
        finders = outcomes.matches(self.size).detection_of
        for index, (row, reason, truth) in enumerate(_each(causes, rows)):
            score = _score(outcomes, row)
            parts = [score and f"score {score}"]
            match reason:
                case Reason.DUPLICATE:
                    score = _score(outcomes, finders[truth]) if finders[truth] >= 0 else ""
                    parts.append(f"already found with {score}" if score else "already found")
                case Reason.WRONG_CLASS:
                    parts.append(f"labelled {self._class_name(truths, truth)}")
                case Reason.POOR_FIT:
                    parts += self._fit(pairs, index)
                    parts.append("on an ignored truth" if truths.ignored[truth] else "")
            yield self._mistake(outcomes.detections, row, reason, parts)

    def _mistake(self, boxes: Boxes, row: int, reason: int, parts: list[str]) -> Mistake:
        box = tuple(boxes.xyxy[row].tolist())
        return Mistake(
            image=self.outcomes.validation_set.images[boxes.image[row]],
            class_name=self._class_name(boxes, row),
            box=box,
            where=self._place(box),
            cause=CAUSE_OF[reason],
            detail=", ".join(filter(None, parts)),
        )

    def _fit(self, pairs: Pairs, index: int) -> list[str]:
        """By the criteria in force for the truth, with digits enough to tell it from the limit."""
        criteria = self.outcomes.criteria.of(pairs.truth[index])
        measures = []
        if criteria.iou is not None:
            measures.append(f"IoU {format_value(float(pairs.iou[index]), 'number', criteria.iou)}")
        if criteria.nwd is not None:
            nwd = float(np.exp(-pairs.wasserstein[index] / criteria.nwd_scale))
            measures.append(f"NWD {format_value(nwd, 'number', criteria.nwd)}")
        if self.outcomes.validation_set.in_pixels:
            distance, limit = float(pairs.distance[index]), criteria.center_distance
            text = f"{distance:.1f}"
            if limit is not None and text == f"{limit:.1f}":
                text = format_value(distance, "number", limit)
            measures.append(f"centre {text} px away")
        return measures

    def _was(self, truth: int) -> str:
        if self.baseline is None:
            return ""
        row = int(self.baseline.matches(self.size).detection_of[truth])
        score = _score(self.baseline, row) if row >= 0 and self.baseline.deployed[row] else ""
        return score and f"was {score}"

    def _taker(self, detection: int) -> str:
        neighbour = self.outcomes.matches(self.size).truth_of[detection]
        if neighbour < 0:
            return "tried a neighbour, and voc gives no second choice"
        return f"went to {self._place(self.outcomes.truths.xyxy[neighbour].tolist())}"

    def _class_name(self, boxes: Boxes, row: int) -> str:
        return self.outcomes.validation_set.classes[int(boxes.class_id[row])]

    def _place(self, box: Sequence[float]) -> str:
        """Such as ``6x6 at 100,100``: width and height, then the top left corner."""
        x1, y1, x2, y2 = box
        if not self.outcomes.validation_set.in_pixels:
            return f"{x2 - x1:.3g}x{y2 - y1:.3g} at {round(x1, 3) + 0:g},{round(y1, 3) + 0:g}"
        width, height = (round(side, 1 if side < 20 else 0) for side in (x2 - x1, y2 - y1))
        return f"{width:g}x{height:g} at {round(x1):g},{round(y1):g}"


def _each(causes: Causes, rows: Ints) -> Iterator[tuple[int, int, int]]:
    """The row, its reason, and the row of the other box."""
    reasons, others = causes.reason[rows].tolist(), causes.other[rows].tolist()
    return zip(rows.tolist(), reasons, others, strict=True)


def _score(outcomes: Outcomes, row: int) -> str:
    """With digits enough to tell it from ``min_score``; empty if detections carry none."""
    boxes = outcomes.detections
    if boxes.score is None:
        return ""
    least = float(outcomes.min_scores[boxes.class_id[row]])
    return format_value(float(boxes.score[row]), "number", least)
