"""From every mistake of a model to the ones that the gallery shows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import get_args

import numpy as np

from pytest_detgate.boxes import Ints
from pytest_detgate.errors import printable
from pytest_detgate.evidence.sample import choose
from pytest_detgate.evidence.scenes import Scenes, Subject
from pytest_detgate.evidence.scopes import Gated, failures
from pytest_detgate.explain import Explainer
from pytest_detgate.explain.causes import place_text
from pytest_detgate.outcomes import Outcomes, Scope
from pytest_detgate.outcomes.changes import Changes
from pytest_detgate.result.evidence import CauseCount, Exhibit, Gallery, Kind
from pytest_detgate.spec.metrics import METRICS


class _Mistakes:
    """Every miss, or every false positive, as parallel arrays."""

    def __init__(
        self,
        kind: Kind,
        candidate: Outcomes,
        changes: Changes | None,
        explainer: Explainer,
        gated: Gated,
    ) -> None:
        self.kind, self._candidate, self._changes = kind, candidate, changes
        self._of_truths = kind == "miss"
        self.rows = np.sort(self._rows_in(Scope(), only_new=False))
        if self._of_truths:
            self.boxes, self.size = candidate.truths[self.rows], candidate.truth_size[self.rows]
            self.causes = explainer.miss_causes(self.rows)
        else:
            self.boxes = candidate.detections[self.rows]
            self.size = candidate.detection_size[self.rows]
            self.causes = explainer.false_positive_causes(self.rows)
        self.is_new = np.isin(self.rows, self._rows_in(Scope(), only_new=True))
        self.in_failed_gate = np.isin(self.rows, self._behind_failures(gated))

    def _rows_in(self, scope: Scope, only_new: bool) -> Ints:
        if not only_new:
            selection = self._candidate.select(scope)
            return selection.misses if self._of_truths else selection.false_positives
        if self._changes is None:
            return np.empty(0, np.intp)
        if self._of_truths:
            return self._changes.new_misses(scope)
        return self._changes.new_false_positives(scope)

    def _behind_failures(self, gated: Gated) -> Ints:
        failed = {
            (scope, metric.is_new)
            for scope, gates in gated.items()
            for metric in (METRICS[gate.metric] for gate in failures(gates))
            if (metric.about_misses if self._of_truths else metric.about_false_positives)
        }
        return np.concatenate([self.rows[:0], *(self._rows_in(*asked) for asked in failed)])

    def counts(self) -> Iterator[CauseCount]:
        for code, cause in enumerate(self.causes.names):
            has_it = self.causes.code == code
            if total := int(has_it.sum()):
                yield CauseCount(self.kind, cause, total, int(self.is_new[has_it].sum()))

    def subject(self, index: int) -> Subject:
        candidate, other = self._candidate, self.causes.other[index]
        others = candidate.detections if self._of_truths else candidate.truths
        related = others.xyxy[other] if other >= 0 else None
        is_below = self._of_truths and other >= 0 and not candidate.deployed[other]
        return Subject(int(self.boxes.image[index]), self.boxes.xyxy[index], related, is_below)

    def exhibit(self, index: int, subject: Subject, scenes: Scenes) -> Exhibit:
        candidate, names = self._candidate, self._candidate.validation_set
        return Exhibit(
            kind=self.kind,
            is_new=bool(self.is_new[index]),
            in_failed_gate=bool(self.in_failed_gate[index]),
            class_name=names.classes[self.boxes.class_id[index]],
            size=(list(candidate.spec.sizes) or [""])[self.size[index]],
            slices=tuple(name for name, has in candidate.slices.items() if has[subject.image]),
            image=printable(names.images[subject.image]),
            where=place_text(subject.box.tolist(), names.in_pixels),
            cause=self.causes.names[self.causes.code[index]],
            detail=self.causes.detail(index),
            outlines=scenes.outlines[subject],
            crop=scenes.crops[subject],
        )


def gallery(
    candidate: Outcomes, changes: Changes | None, explainer: Explainer, gated: Gated
) -> Gallery:
    misses, false = (_Mistakes(k, candidate, changes, explainer, gated) for k in get_args(Kind))
    chosen = [
        (misses, at) if at < len(misses.rows) else (false, at - len(misses.rows))
        for at in _choose(misses, false, candidate).tolist()
    ]
    subjects = [mistakes.subject(index) for mistakes, index in chosen]
    scenes = Scenes(candidate, changes.baseline if changes else None, subjects)
    exhibits = (
        mistakes.exhibit(index, subject, scenes)
        for (mistakes, index), subject in zip(chosen, subjects, strict=True)
    )
    return Gallery((*misses.counts(), *false.counts()), tuple(exhibits), scenes.notes)


def _choose(misses: _Mistakes, false: _Mistakes, candidate: Outcomes) -> Ints:
    """Positions among the misses followed by the false positives."""
    images = np.append(misses.boxes.image, false.boxes.image)
    failed = np.append(misses.in_failed_gate, false.in_failed_gate)
    cause = np.append(misses.causes.code, false.causes.code + len(misses.causes.names))
    return choose(
        failed,
        is_new=np.append(misses.is_new, false.is_new),
        pictured=np.array([bool(path) for path in candidate.validation_set.pictures])[images],
        class_id=np.append(misses.boxes.class_id, false.boxes.class_id),
        facets=[cause, np.append(misses.size, false.size)],
        subsets=(in_slice[images] for in_slice in candidate.slices.values()),
    )
