"""From every mistake of a model to the ones that the gallery shows."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, starmap

import numpy as np

from pytest_detgate.errors import DataError, printable
from pytest_detgate.evidence.sample import Mistakes, choose
from pytest_detgate.evidence.scenes import Subject, draw_scenes
from pytest_detgate.evidence.scopes import Gated, failures
from pytest_detgate.explain.explainer import Explainer, count_by_cause
from pytest_detgate.outcomes import Outcomes, Scope
from pytest_detgate.result.evidence import CauseCount, Exhibit, Gallery
from pytest_detgate.result.mistakes import Kind
from pytest_detgate.spec.metrics import METRICS

_KINDS: tuple[Kind, ...] = ("miss", "false positive")


def gallery(
    candidate: Outcomes, baseline: Outcomes | None, explainer: Explainer, gated: Gated
) -> Gallery:
    try:
        by_kind = [_mistakes(kind, candidate, explainer, gated) for kind in _KINDS]
    except DataError as error:  # Causes compare more boxes than matching does.
        return Gallery((), (), (f"The causes could not be worked out. {error}",))
    pictured = np.array([bool(path) for path in candidate.validation_set.pictures])
    shown = choose(by_kind, pictured, candidate.slices.values())
    kinds = [_KINDS[number] for number in shown.kind]
    subjects = [
        _subject(kind, row, candidate, explainer)
        for kind, row in zip(kinds, shown.row, strict=True)
    ]
    scenes, notes = draw_scenes(candidate, baseline, subjects)
    in_words = {
        kind: iter(explainer.describe(kind, shown.row[shown.kind == number]))
        for number, kind in enumerate(_KINDS)
    }
    sizes, slices = list(candidate.spec.sizes) or [""], candidate.slices

    def exhibit(index: int, kind: Kind) -> Exhibit:
        mistake, (outlines, crop) = next(in_words[kind]), scenes[index]
        return Exhibit(
            kind=kind,
            is_new=bool(shown.is_new[index]),
            in_failed_gate=bool(shown.in_failed_gate[index]),
            class_name=mistake.class_name,
            size=sizes[shown.size[index]],
            slices=tuple(name for name, images in slices.items() if images[shown.image[index]]),
            image=printable(mistake.image),
            where=mistake.where,
            cause=mistake.cause,
            detail=mistake.detail,
            outlines=outlines,
            crop=crop,
        )

    counts = chain.from_iterable(map(_counts, _KINDS, by_kind))
    return Gallery(tuple(counts), tuple(starmap(exhibit, enumerate(kinds))), notes)


def _mistakes(kind: Kind, candidate: Outcomes, explainer: Explainer, gated: Gated) -> Mistakes:
    boxes, rows = explainer.boxes(kind), explainer.rows(kind, Scope())
    is_new, in_failed_gate = np.zeros((2, len(boxes)), bool)
    is_new[explainer.new_rows(kind, Scope())] = True
    for scope, gates in gated.items():
        for metric in (METRICS[gate.metric] for gate in failures(gates)):
            if metric.about_misses if kind == "miss" else metric.about_false_positives:
                rows_in = explainer.new_rows if metric.is_new else explainer.rows
                in_failed_gate[rows_in(kind, scope)] = True
    size = candidate.truth_size if kind == "miss" else candidate.detection_size
    return Mistakes(
        kind=np.full(len(rows), _KINDS.index(kind), np.int8),
        row=rows,
        image=boxes.image[rows],
        class_id=boxes.class_id[rows],
        size=size[rows],
        reason=explainer.causes(kind).reason[rows],
        is_new=is_new[rows],
        in_failed_gate=in_failed_gate[rows],
    )


def _counts(kind: Kind, mistakes: Mistakes) -> Iterator[CauseCount]:
    new = count_by_cause(mistakes.reason[mistakes.is_new])
    for cause, total in count_by_cause(mistakes.reason).items():
        yield CauseCount(kind, cause, total, new.get(cause, 0))


def _subject(kind: Kind, row: int, candidate: Outcomes, explainer: Explainer) -> Subject:
    boxes, other = explainer.boxes(kind), explainer.causes(kind).shown_by(row)
    image, box = int(boxes.image[row]), boxes.xyxy[row]
    if other < 0:
        return Subject(image, box)
    if kind == "miss":
        return Subject(image, box, candidate.detections.xyxy[other], not candidate.deployed[other])
    return Subject(image, box, candidate.truths.xyxy[other])
