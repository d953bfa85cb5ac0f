"""Lists a model's mistakes as users read them: where each is, and what caused it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
from msgspec import Struct

from pytest_detgate.core.boxes import Boxes, Ints
from pytest_detgate.core.wording import format_value
from pytest_detgate.diagnose.causes import (
    CAUSE_OF,
    Causes,
    Reason,
    causes_of_false_positives,
    causes_of_misses,
)
from pytest_detgate.matching import Pairs
from pytest_detgate.metrics.comparison import Comparison
from pytest_detgate.model_run import ModelRun, Scope
from pytest_detgate.result.mistakes import Kind, Mistake, MistakeGroup, Span

KINDS: tuple[Kind, ...] = ("miss", "false positive")

_LISTED_IN_REPORTS = 10

# With no baseline; new since the baseline; the baseline's too.
_TITLES = {
    "miss": ("missed", "newly missed", "also missed by the baseline"),
    "false positive": ("false positives", "new false positives", "also false in the baseline"),
}


class Explainer:
    """Finds and describes the candidate's mistakes. It computes each answer once, on request."""

    def __init__(self, runs: Comparison) -> None:
        self.runs, self._candidate = runs, runs.candidate
        self._of_false = cache(lambda: causes_of_false_positives(self._candidate))
        self._of_misses = cache(
            lambda size: causes_of_misses(runs.candidate, size, self._of_false())
        )
        self.groups = cache(self._make_groups)
        self.described: dict[Kind, list[int]] = {"miss": [], "false positive": []}
        """The rows that were listed. The HTML report tries to show each of them."""
        self.strips: dict[Span, tuple[Kind, Ints]] = {}
        """The rows of a few mistakes of each span that was listed."""

    def boxes(self, kind: Kind) -> Boxes:
        """Gives the boxes that the rows of this kind of mistake refer to."""
        return self._candidate.truths if kind == "miss" else self._candidate.detections

    def sizes(self, kind: Kind) -> Ints:
        """Gives each of ``boxes`` the index of its size."""
        return self._candidate.truth_size if kind == "miss" else self._candidate.detection_size

    def rows(self, kind: Kind, scope: Scope) -> Ints:
        selection = self._candidate.select(scope)
        return selection.misses if kind == "miss" else selection.false_positives

    def new_rows(self, kind: Kind, scope: Scope) -> Ints:
        """Gives the ``rows`` that the baseline gets right. With no baseline, there are none."""
        if self.runs.baseline is None:
            return np.empty(0, np.intp)
        if kind == "miss":
            return self.runs.new_misses(scope)
        return self.runs.new_false_positives(scope)

    def causes(self, kind: Kind, size: str | None = None) -> Causes:
        with self._candidate.naming_images():
            if kind == "miss":
                return self._of_misses(self._candidate.matched_size(size))
            return self._of_false()

    def describe(self, kind: Kind, rows: Ints, size: str | None = None) -> tuple[Mistake, ...]:
        self.described[kind] += rows[:_LISTED_IN_REPORTS].tolist()
        details = _MistakeWording(self._candidate, self.runs.baseline, size)
        of_kind = details.of_misses if kind == "miss" else details.of_false_positives
        return tuple(of_kind(self.causes(kind, size), rows))

    def parts(self, kind: Kind, scope: Scope) -> dict[str, Ints]:
        """Gives the ``rows`` under each title that has any, with the new ones first."""
        plain, newly, also = _TITLES[kind]
        rows = self.rows(kind, scope)
        parts = {plain: rows}
        if self.runs.baseline:
            new = self.new_rows(kind, scope)
            parts = {newly: new, also: np.delete(rows, np.searchsorted(rows, new))}
        return {title: some for title, some in parts.items() if len(some)}

    def _make_groups(self, kind: Kind, scope: Scope, most: int) -> tuple[MistakeGroup, ...]:
        """Gives a group for each of ``parts``, which lists ``most`` of its mistakes."""
        groups = []
        for title, rows in self.parts(kind, scope).items():
            reasons = self.causes(kind, scope.size).reason[rows]
            shown = _worst(self.boxes(kind), rows, reasons, most)
            first = self.describe(kind, shown, scope.size)
            groups.append(MistakeGroup(title, len(rows), count_by_cause(reasons), first))
        return tuple(groups)


def count_by_cause(reasons: Ints) -> dict[str, int]:
    """Counts the mistakes of each cause, with the most common cause first."""
    counts: Counter[str] = Counter()
    for reason, count in enumerate(np.bincount(reasons).tolist()):
        if count:
            counts[CAUSE_OF[reason]] += count
    return dict(counts.most_common())


@np.errstate(all="ignore")
def _worst(boxes: Boxes, rows: Ints, reasons: Ints, most: int) -> Ints:
    """Chooses the worst mistake of each reason, and then the worst of the rest.

    The worst false positives have the highest scores, and the worst misses are the largest.
    """
    if boxes.score is None:
        x1, y1, x2, y2 = boxes.xyxy[rows].T
        weight = np.nan_to_num((x2 - x1) * (y2 - y1))
    else:
        weight = boxes.score[rows]
    # Only the rows that can be chosen are sorted.
    heaviest = np.full(len(Reason), -np.inf)
    np.maximum.at(heaviest, reasons, weight)
    least = np.partition(weight, -most)[-most] if len(rows) > most else -np.inf
    order = np.flatnonzero(weight >= np.minimum(heaviest, least).take(reasons))
    order = order[np.lexsort((boxes.image[rows[order]], -weight[order]))]
    leads = np.sort(np.unique(reasons[order], return_index=True)[1])
    return rows[np.append(order[leads], np.delete(order, leads))[:most]]


class _MistakeWording(Struct, frozen=True):
    """Describes each mistake: where it is, its cause, and the numbers that show the cause."""

    run: ModelRun
    baseline: ModelRun | None
    size: str | None
    """The causes come from the matching pass that serves this size."""

    def of_misses(self, causes: Causes, rows: Ints) -> Iterator[Mistake]:
        run = self.run
        pairs = Pairs(run.truths, run.detections, rows, causes.shown_by(rows))
        for index, (truth, reason, row) in enumerate(_each(causes, rows)):
            match reason:
                case Reason.LOW_SCORE:
                    parts = [_score(run, row), self._was(truth)]
                case Reason.WRONG_CLASS:
                    name = self._class_name(run.detections, row)
                    parts = [f"{name} {_score(run, row)}".rstrip()]
                case Reason.TAKEN:
                    parts = [self._fit(pairs, index)[0], self._taker(row)]
                case Reason.PAST_THE_CAP:
                    cap = f"but is past max_detections ({run.rules.max_detections})"
                    parts = [f"{_score(run, row) or 'a detection'} fits", cap]
                case Reason.POOR_FIT:
                    parts = self._fit(pairs, index)
                case Reason.IGNORED_CLASS:
                    boxes, labels = run.output.labelled, run.output.labels
                    score = "" if boxes.score is None else f" {boxes.score[row]:.2f}"
                    parts = [f"{labels[boxes.class_id[row]]}{score}", "an ignored class"]
                case _:
                    parts = [self._was(truth)]
            yield self._mistake(run.truths, truth, reason, parts)

    def of_false_positives(self, causes: Causes, rows: Ints) -> Iterator[Mistake]:
        run, truths = self.run, self.run.truths
        pairs = Pairs(truths, run.detections, causes.shown_by(rows), rows)
        finders = run.unwaived.per_truth(self.size).found_by
        for index, (row, reason, truth) in enumerate(_each(causes, rows)):
            score = _score(run, row)
            parts = [score and f"score {score}"]
            match reason:
                case Reason.DUPLICATE if truths.ignored[truth]:
                    parts.append("a second detection on an ignored truth")
                case Reason.DUPLICATE:
                    score = _score(run, finders[truth]) if finders[truth] >= 0 else ""
                    parts.append(f"already found with {score}" if score else "already found")
                case Reason.WRONG_CLASS:
                    parts.append(f"labelled {self._class_name(truths, truth)}")
                case Reason.POOR_FIT:
                    parts += self._fit(pairs, index)
                    parts.append("on an ignored truth" if truths.ignored[truth] else "")
            yield self._mistake(run.detections, row, reason, parts)

    def _mistake(self, boxes: Boxes, row: int, reason: int, parts: list[str]) -> Mistake:
        box = tuple(boxes.xyxy[row].tolist())
        return Mistake(
            image=self.run.dataset.images.ids[boxes.image[row]],
            class_name=self._class_name(boxes, row),
            box=box,
            where=self._where(box),
            cause=CAUSE_OF[reason],
            detail=", ".join(filter(None, parts)),
        )

    def _fit(self, pairs: Pairs, index: int) -> list[str]:
        """Prints each criterion's measure, with enough digits to tell it from the limit."""
        criteria = self.run.criteria.of(pairs.truth[index])
        measures = []
        if criteria.iou is not None:
            measures.append(f"IoU {format_value(float(pairs.iou[index]), 'number', criteria.iou)}")
        if criteria.nwd is not None:
            nwd = float(np.exp(-pairs.wasserstein[index] / criteria.nwd_scale))
            measures.append(f"NWD {format_value(nwd, 'number', criteria.nwd)}")
        if self.run.dataset.in_pixels:
            distance, limit = float(pairs.distance[index]), criteria.center_distance
            text = f"{distance:.1f}"
            if limit is not None and text == f"{limit:.1f}":
                text = format_value(distance, "number", limit)
            measures.append(f"centre {text} px away")
        return measures

    def _was(self, truth: int) -> str:
        if self.baseline is None:
            return ""
        row = int(self.baseline.per_truth(self.size).found_by[truth])
        score = _score(self.baseline, row) if row >= 0 and self.baseline.is_deployed[row] else ""
        return score and f"was {score}"

    def _taker(self, detection: int) -> str:
        neighbour = self.run.unwaived.per_detection(self.size).finds[detection]
        if neighbour < 0 and self.run.matches(self.size).is_false[detection]:
            return "fits a neighbour better, and voc tries only the best truth"
        if neighbour < 0:
            return "went to an ignored truth or region"
        return f"went to {self._where(self.run.truths.xyxy[neighbour].tolist())}"

    def _class_name(self, boxes: Boxes, row: int) -> str:
        return self.run.dataset.classes[int(boxes.class_id[row])]

    def _where(self, box: Sequence[float]) -> str:
        """Prints a box as ``6x6 at 100,100``: its width and height, then its top left corner."""
        x1, y1, x2, y2 = box
        if not self.run.dataset.in_pixels:
            return f"{x2 - x1:.3g}x{y2 - y1:.3g} at {round(x1, 3) + 0:g},{round(y1, 3) + 0:g}"
        width, height = (round(side, 1 if side < 20 else 0) for side in (x2 - x1, y2 - y1))
        return f"{width:g}x{height:g} at {round(x1):g},{round(y1):g}"


def _each(causes: Causes, rows: Ints) -> Iterator[tuple[int, int, int]]:
    """Gives each row with its reason, and the row of the box that shows the reason."""
    reasons, others = causes.reason[rows].tolist(), causes.other[rows].tolist()
    return zip(rows.tolist(), reasons, others, strict=True)


def _score(run: ModelRun, row: int) -> str:
    """Prints a score, if there is one, with enough digits to tell it from ``min_score``."""
    boxes = run.detections
    if boxes.score is None:
        return ""
    least = float(run.min_scores[boxes.class_id[row]])
    return format_value(float(boxes.score[row]), "number", least)
