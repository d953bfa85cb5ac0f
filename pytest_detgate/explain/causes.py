"""The cause of each mistake as users read it: a name, and the numbers that show it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from pytest_detgate.boxes import Boxes, Ints, Mask
from pytest_detgate.explain.nearness import Findings
from pytest_detgate.explain.reasons import Miss, Reasons, Stray
from pytest_detgate.matching import Pairs
from pytest_detgate.outcomes import Outcomes
from pytest_detgate.result.formatting import format_value
from pytest_detgate.result.mistakes import Mistake

_MISS_CAUSES: Mapping[int, str] = {
    Miss.LOW_SCORE: "low score",
    Miss.WRONG_CLASS: "wrong class",
    Miss.TAKEN: "taken",
    Miss.PAST_THE_CAP: "not detected",
    Miss.POOR_FIT: "poor fit",
    Miss.IGNORED_CLASS: "wrong class",
    Miss.NOTHING_NEAR: "not detected",
}
_STRAY_CAUSES: Mapping[int, str] = {
    Stray.DUPLICATE: "duplicate",
    Stray.WRONG_CLASS: "wrong class",
    Stray.POOR_FIT: "poor fit",
    Stray.NEAR_ANOTHER_CLASS: "background",
    Stray.NOTHING_NEAR: "background",
}


class Causes(ABC):
    """Why some ``rows`` of ``boxes`` went wrong. Each array and ``index`` runs along the rows."""

    names: tuple[str, ...]
    other: Ints
    """The row of the box on the other side that shows the cause, or -1."""
    _cause_of: Mapping[int, str]
    _pairs: Pairs

    def __init__(self, reasons: Reasons, findings: Findings, boxes: Boxes, rows: Ints) -> None:
        self.boxes, self.rows = boxes, rows
        self._reasons, self._outcomes = reasons, reasons.outcomes
        self._reason, self._found = findings.reason[rows], findings.other[rows]
        codes = [self.names.index(cause) for _, cause in sorted(self._cause_of.items())]
        self.code: Ints = np.array(codes)[self._reason]
        """Indexes ``names``."""

    def counts(self, among: Mask | slice = slice(None)) -> Counter[str]:
        """Of the causes that occur, in the order of ``names``."""
        counts = np.bincount(self.code[among]).tolist()
        return Counter({self.names[code]: count for code, count in enumerate(counts) if count})

    def mistake(self, index: int) -> Mistake:
        row, validation_set = int(self.rows[index]), self._outcomes.validation_set
        box = tuple(self.boxes.xyxy[row].tolist())
        return Mistake(
            image=validation_set.images[self.boxes.image[row]],
            class_name=self._class_name(self.boxes, row),
            box=box,
            where=_place(box, validation_set.in_pixels),
            cause=self.names[self.code[index]],
            detail=self._detail(index),
        )

    @abstractmethod
    def _detail(self, index: int) -> str:
        """The numbers that show the cause."""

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
    _cause_of = _MISS_CAUSES

    def __init__(self, reasons: Reasons, rows: Ints, baseline: Outcomes | None) -> None:
        super().__init__(reasons, reasons.misses, reasons.outcomes.truths, rows)
        self._baseline = baseline
        self.other = np.where(self._reason == Miss.IGNORED_CLASS, -1, self._found)
        self._pairs = Pairs(self._outcomes.truths, self._outcomes.detections, rows, self.other)

    def _detail(self, index: int) -> str:
        outcomes, truth, row = self._outcomes, int(self.rows[index]), int(self._found[index])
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
        if row < 0 or not self._baseline.deployed[row]:
            return ""
        score = _score(self._baseline, row)
        return score and f"was {score}"

    def _taker(self, detection: int) -> str:
        outcomes, neighbour = self._outcomes, self._reasons.matches.truth_of[detection]
        if neighbour < 0:
            return "tried a neighbour, and voc gives no second choice"
        box = outcomes.truths.xyxy[neighbour].tolist()
        return f"went to {_place(box, outcomes.validation_set.in_pixels)}"


class FalsePositiveCauses(Causes):
    names = ("duplicate", "wrong class", "poor fit", "background")
    _cause_of = _STRAY_CAUSES

    def __init__(self, reasons: Reasons, rows: Ints) -> None:
        super().__init__(reasons, reasons.strays(), reasons.outcomes.detections, rows)
        self.other = np.where(self._reason == Stray.NEAR_ANOTHER_CLASS, -1, self._found)
        self._pairs = Pairs(self._outcomes.truths, self._outcomes.detections, self._found, rows)

    def _detail(self, index: int) -> str:
        score = _score(self._outcomes, int(self.rows[index]))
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


def _place(box: Sequence[float], in_pixels: bool) -> str:
    """Such as ``6x6 at 100,100``: width and height, then the top left corner."""
    x1, y1, x2, y2 = box
    if not in_pixels:
        return f"{x2 - x1:.3g}x{y2 - y1:.3g} at {round(x1, 3) + 0:g},{round(y1, 3) + 0:g}"
    width, height = (round(side, 1 if side < 20 else 0) for side in (x2 - x1, y2 - y1))
    return f"{width:g}x{height:g} at {round(x1):g},{round(y1):g}"


def _score(outcomes: Outcomes, row: int) -> str:
    """With digits enough to tell it from ``min_score``; empty if detections carry none."""
    boxes = outcomes.detections
    if boxes.score is None:
        return ""
    least = float(outcomes.min_scores[boxes.class_id[row]])
    return format_value(float(boxes.score[row]), "number", least)


def _joined(*parts: str) -> str:
    return ", ".join(filter(None, parts))
