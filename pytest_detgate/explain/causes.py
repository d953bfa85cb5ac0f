"""The cause of each mistake as users read it: a name, and the numbers that show it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pytest_detgate.boxes import Boxes, Ints
from pytest_detgate.explain.nearness import Findings
from pytest_detgate.explain.reasons import Miss, Reasons, Stray
from pytest_detgate.matching import Pairs
from pytest_detgate.outcomes import Outcomes
from pytest_detgate.result.formatting import format_value


def place_text(box: Sequence[float], in_pixels: bool) -> str:
    """Such as ``6x6 at 100,100``: width and height, then the top left corner."""
    x1, y1, x2, y2 = box
    if not in_pixels:
        return f"{x2 - x1:.3g}x{y2 - y1:.3g} at {round(x1, 3) + 0:g},{round(y1, 3) + 0:g}"
    width, height = (round(side, 1 if side < 20 else 0) for side in (x2 - x1, y2 - y1))
    return f"{width:g}x{height:g} at {round(x1):g},{round(y1):g}"


class Causes:
    """For some rows: ``code`` indexes ``names``, and ``other`` is the related box's row or -1."""

    names: tuple[str, ...]
    other: Ints
    _code_of_reason: Ints
    _pairs: Pairs

    def __init__(self, reasons: Reasons, findings: Findings, rows: Ints) -> None:
        self._reasons, self._outcomes = reasons, reasons.outcomes
        self._rows, self._reason = rows, findings.reason[rows]
        self._found = findings.other[rows]
        self.code = self._code_of_reason[self._reason]

    def detail(self, index: int) -> str:
        raise NotImplementedError

    def _fit(self, index: int) -> list[str]:
        """By the criteria in force for the truth, with digits enough to tell it from the limit."""
        pairs = self._pairs
        criteria = self._outcomes.criteria.of(pairs.truth[index])
        measures = []
        if criteria.iou is not None:
            measures.append(f"IoU {format_value(float(pairs.iou[index]), 'number', criteria.iou)}")
        if criteria.nwd is not None:
            nwd = float(np.exp(-pairs.wasserstein[index] / criteria.nwd_scale))
            measures.append(f"NWD {format_value(nwd, 'number', criteria.nwd)}")
        if self._outcomes.validation_set.in_pixels:
            distance, limit = float(pairs.distance[index]), criteria.center_distance
            text = f"{distance:.1f}"
            if limit is not None and text == f"{limit:.1f}":
                text = format_value(distance, "number", limit)
            measures.append(f"centre {text} px away")
        return measures

    def _class_name(self, boxes: Boxes, row: int) -> str:
        return self._outcomes.validation_set.classes[int(boxes.class_id[row])]


class MissCauses(Causes):
    names = ("low score", "wrong class", "taken", "poor fit", "not detected")
    _code_of_reason = np.array([0, 1, 2, 4, 3, 1, 4])

    def __init__(self, reasons: Reasons, rows: Ints, baseline: Outcomes | None) -> None:
        super().__init__(reasons, reasons.misses, rows)
        self._baseline = baseline
        self.other = np.where(self._reason == Miss.IGNORED_CLASS, -1, self._found)
        self._pairs = Pairs(self._outcomes.truths, self._outcomes.detections, rows, self.other)

    def detail(self, index: int) -> str:
        outcomes, truth, row = self._outcomes, int(self._rows[index]), int(self._found[index])
        match int(self._reason[index]):
            case Miss.LOW_SCORE:
                return _joined(_score(outcomes, row), self._was(truth))
            case Miss.WRONG_CLASS:
                name = self._class_name(outcomes.detections, row)
                return f"{name} {_score(outcomes, row)}".rstrip()
            case Miss.TAKEN:
                return _joined(self._fit(index)[0], self._taker(row))
            case Miss.PAST_THE_CAP:
                cap = f"past max_detections ({outcomes.spec.match.max_detections})"
                return f"{_score(outcomes, row) or 'a detection'} fits, but is {cap}"
            case Miss.POOR_FIT:
                return _joined(*self._fit(index))
            case Miss.IGNORED_CLASS:
                boxes, labels = self._reasons.detections.labelled, self._reasons.detections.labels
                score = "" if boxes.score is None else f" {boxes.score[row]:.2f}"
                return f"{labels[boxes.class_id[row]]}{score}, an ignored class"
        return self._was(truth)

    def _was(self, truth: int) -> str:
        if self._baseline is None:
            return ""
        row = int(self._baseline.matches(self._reasons.size).detection_of[truth])
        score = _score(self._baseline, row) if row >= 0 and self._baseline.deployed[row] else ""
        return score and f"was {score}"

    def _taker(self, detection: int) -> str:
        outcomes, neighbour = self._outcomes, self._reasons.matches.truth_of[detection]
        if neighbour < 0:
            return "tried a neighbour, and voc gives no second choice"
        box = outcomes.truths.xyxy[neighbour].tolist()
        return f"went to {place_text(box, outcomes.validation_set.in_pixels)}"


class FalsePositiveCauses(Causes):
    names = ("duplicate", "wrong class", "poor fit", "background")
    _code_of_reason = np.array([0, 1, 2, 3, 3])

    def __init__(self, reasons: Reasons, rows: Ints) -> None:
        super().__init__(reasons, reasons.strays, rows)
        self.other = np.where(self._reason == Stray.NEAR_ANOTHER_CLASS, -1, self._found)
        self._pairs = Pairs(self._outcomes.truths, self._outcomes.detections, self._found, rows)

    def detail(self, index: int) -> str:
        score = _score(self._outcomes, int(self._rows[index]))
        return _joined(score and f"score {score}", *self._about_truth(index))

    def _about_truth(self, index: int) -> list[str]:
        truths, truth = self._outcomes.truths, int(self._found[index])
        match int(self._reason[index]):
            case Stray.DUPLICATE:
                finder = int(self._reasons.matches.detection_of[truth])
                score = _score(self._outcomes, finder) if finder >= 0 else ""
                return [f"already found with {score}" if score else "already found"]
            case Stray.WRONG_CLASS:
                return [f"labelled {self._class_name(truths, truth)}"]
            case Stray.POOR_FIT:
                return [*self._fit(index), "on an ignored truth" if truths.ignored[truth] else ""]
            case Stray.NEAR_ANOTHER_CLASS:
                return [f"near {self._class_name(truths, truth)} ({self._fit(index)[0]})"]
        return []


def _score(outcomes: Outcomes, row: int) -> str:
    """With digits enough to tell it from ``min_score``; empty if detections carry none."""
    boxes = outcomes.detections
    if boxes.score is None:
        return ""
    least = float(outcomes.min_scores[boxes.class_id[row]])
    return format_value(float(boxes.score[row]), "number", least)


def _joined(*parts: str) -> str:
    return ", ".join(filter(None, parts))
