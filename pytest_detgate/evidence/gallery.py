"""From every mistake of a model to the ones that the gallery shows."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from pytest_detgate.boxes import Boxes, Mask
from pytest_detgate.errors import DataError, printable
from pytest_detgate.evidence.sample import choose
from pytest_detgate.evidence.scenes import Scene, Subject, draw_scenes
from pytest_detgate.evidence.scopes import Gated, failures
from pytest_detgate.explain.explainer import Explainer
from pytest_detgate.outcomes import Outcomes, Scope
from pytest_detgate.result.evidence import CauseCount, Exhibit, Gallery
from pytest_detgate.result.mistakes import Kind
from pytest_detgate.spec.metrics import METRICS


def gallery(
    candidate: Outcomes, baseline: Outcomes | None, explainer: Explainer, gated: Gated
) -> Gallery:
    try:
        misses = _Mistakes("miss", candidate, explainer, gated)
        false = _Mistakes("false positive", candidate, explainer, gated)
    except DataError as error:  # Causes compare more boxes than matching does.
        return Gallery((), (), (f"The causes could not be worked out. {error}",))
    chosen = _choose(misses, false, candidate)
    subjects = [mistakes.subject(index) for mistakes, index in chosen]
    scenes, notes = draw_scenes(candidate, baseline, subjects)
    exhibits = (
        mistakes.exhibit(index, scene)
        for (mistakes, index), scene in zip(chosen, scenes, strict=True)
    )
    return Gallery((*misses.counts(), *false.counts()), tuple(exhibits), notes)


class _Mistakes:
    """Every miss, or every false positive, as parallel arrays."""

    def __init__(self, kind: Kind, candidate: Outcomes, explainer: Explainer, gated: Gated) -> None:
        self._kind, self._candidate = kind, candidate
        rows = explainer.rows(kind, Scope())
        self.causes = explainer.causes(kind, rows)
        self.boxes = self.causes.boxes[rows]
        self.size = (candidate.truth_size if kind == "miss" else candidate.detection_size)[rows]
        self.is_new = np.isin(rows, explainer.new_rows(kind, Scope()))
        self.in_failed_gate = _behind_failures(kind, self.causes.boxes, explainer, gated)[rows]

    def counts(self) -> Iterator[CauseCount]:
        new = self.causes.counts(among=self.is_new)
        for cause, total in self.causes.counts().items():
            yield CauseCount(self._kind, cause, total, new[cause])

    def subject(self, index: int) -> Subject:
        candidate, other = self._candidate, self.causes.other[index]
        image, box = int(self.boxes.image[index]), self.boxes.xyxy[index]
        if other < 0:
            return Subject(image, box)
        if self._kind == "miss":
            is_below = not candidate.deployed[other]
            return Subject(image, box, candidate.detections.xyxy[other], is_below)
        return Subject(image, box, candidate.truths.xyxy[other])

    def exhibit(self, index: int, scene: Scene) -> Exhibit:
        mistake, image = self.causes.mistake(index), self.boxes.image[index]
        sizes, slices = list(self._candidate.spec.sizes), self._candidate.slices
        return Exhibit(
            kind=self._kind,
            is_new=bool(self.is_new[index]),
            in_failed_gate=bool(self.in_failed_gate[index]),
            class_name=mistake.class_name,
            size=sizes[self.size[index]] if sizes else "",
            slices=tuple(name for name, in_slice in slices.items() if in_slice[image]),
            image=printable(mistake.image),
            where=mistake.where,
            cause=mistake.cause,
            detail=mistake.detail,
            outlines=scene.outlines,
            crop=scene.crop,
        )


def _behind_failures(kind: Kind, boxes: Boxes, explainer: Explainer, gated: Gated) -> Mask:
    """Per box: whether a failed gate counts it."""
    counted = np.zeros(len(boxes), bool)
    for scope, gates in gated.items():
        for metric in (METRICS[gate.metric] for gate in failures(gates)):
            if metric.about_misses if kind == "miss" else metric.about_false_positives:
                rows_in = explainer.new_rows if metric.is_new else explainer.rows
                counted[rows_in(kind, scope)] = True
    return counted


def _choose(
    misses: _Mistakes, false: _Mistakes, candidate: Outcomes
) -> list[tuple[_Mistakes, int]]:
    """Both kinds compete for the same places."""
    images = np.append(misses.boxes.image, false.boxes.image)
    cause = np.append(misses.causes.code, false.causes.code + len(misses.causes.names))
    chosen = choose(
        failed=np.append(misses.in_failed_gate, false.in_failed_gate),
        is_new=np.append(misses.is_new, false.is_new),
        pictured=np.array([bool(path) for path in candidate.validation_set.pictures])[images],
        class_id=np.append(misses.boxes.class_id, false.boxes.class_id),
        facets=[cause, np.append(misses.size, false.size)],
        subsets=(in_slice[images] for in_slice in candidate.slices.values()),
    )
    split = len(misses.boxes)
    return [(misses, at) if at < split else (false, at - split) for at in chosen.tolist()]
