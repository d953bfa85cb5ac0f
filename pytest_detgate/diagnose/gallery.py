"""Chooses the mistakes that the HTML report shows, when there are too many to show them all."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain, starmap
from typing import NamedTuple

import numpy as np

from pytest_detgate.core.boxes import Floats, Ints, Mask
from pytest_detgate.core.errors import DataError
from pytest_detgate.core.frames import picked
from pytest_detgate.core.wording import printable
from pytest_detgate.diagnose.charts import GatesByScope
from pytest_detgate.diagnose.crops import CropSubject, draw_scenes
from pytest_detgate.diagnose.mistakes import Explainer, count_by_cause
from pytest_detgate.model_run import ModelRun, Scope
from pytest_detgate.result import CauseCount, Exhibit, Gallery, Kind

_KINDS: tuple[Kind, ...] = ("miss", "false positive")

_USUAL = 500
_MOST = 1200
"""This many are shown only when it takes more than the usual number to show every class."""
_FAILURES_BEFORE_CLASSES = 100


def gallery(explainer: Explainer, gated: GatesByScope) -> Gallery:
    """Counts every mistake by its cause, and draws a fair choice of them."""
    candidate, baseline = explainer.runs.candidate, explainer.runs.baseline
    try:
        by_kind = [_mistakes(kind, candidate, explainer, gated) for kind in _KINDS]
    except DataError as error:  # Causes compare more boxes than matching does.
        return Gallery((), (), (f"The causes could not be worked out. {error}",))
    pictured = np.zeros(len(candidate.dataset.images), bool)
    with_mistakes = np.unique(np.concatenate([own.image for own in by_kind]))
    pictured[with_mistakes] = list(
        map(bool, picked(candidate.output.images.picture, with_mistakes))
    )
    shown = _choose(by_kind, pictured, candidate.dataset.slices.values())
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
    sizes, slices = list(candidate.rules.sizes) or [""], candidate.dataset.slices

    def exhibit(index: int, kind: Kind) -> Exhibit:
        mistake, (outlines, crop) = next(in_words[kind]), scenes[index]
        images, image = candidate.dataset.images, shown.image[index]
        return Exhibit(
            kind=kind,
            is_new=bool(shown.is_new[index]),
            in_failed_gate=bool(shown.in_failed_gate[index]),
            class_name=mistake.class_name,
            size=sizes[shown.size[index]],
            slices=tuple(name for name, members in slices.items() if members[image]),
            video="" if images.video is None else images.video_names[images.video[image]],
            image=printable(mistake.image),
            where=mistake.where,
            cause=mistake.cause,
            detail=mistake.detail,
            outlines=outlines,
            crop=crop,
        )

    counts = chain.from_iterable(map(_counts, _KINDS, by_kind))
    return Gallery(tuple(counts), tuple(starmap(exhibit, enumerate(kinds))), notes)


def _mistakes(
    kind: Kind, candidate: ModelRun, explainer: Explainer, gated: GatesByScope
) -> _MistakeTable:
    boxes, rows = explainer.boxes(kind), explainer.rows(kind, Scope())
    is_new, in_failed_gate = np.zeros((2, len(boxes)), bool)
    is_new[explainer.new_rows(kind, Scope())] = True
    for scope, gates in gated.items():
        for metric in (check.key.metric for check in gates if gates[check].outcome == "failed"):
            if metric.about_misses if kind == "miss" else metric.about_false_positives:
                rows_in = explainer.new_rows if metric.needs_baseline else explainer.rows
                in_failed_gate[rows_in(kind, scope)] = True
    size = candidate.truth_size if kind == "miss" else candidate.detection_size
    return _MistakeTable(
        kind=np.full(len(rows), _KINDS.index(kind), np.int8),
        row=rows,
        image=boxes.image[rows],
        class_id=boxes.class_id[rows],
        size=size[rows],
        reason=explainer.causes(kind).reason[rows],
        is_new=is_new[rows],
        in_failed_gate=in_failed_gate[rows],
    )


def _counts(kind: Kind, mistakes: _MistakeTable) -> Iterator[CauseCount]:
    new = count_by_cause(mistakes.reason[mistakes.is_new])
    for cause, total in count_by_cause(mistakes.reason).items():
        yield CauseCount(kind, cause, total, new.get(cause, 0))


def _subject(kind: Kind, row: int, candidate: ModelRun, explainer: Explainer) -> CropSubject:
    boxes, other = explainer.boxes(kind), explainer.causes(kind).shown_by(row)
    image, box = int(boxes.image[row]), boxes.xyxy[row]
    if other < 0:
        return CropSubject(image, box)
    if kind == "miss":
        return CropSubject(
            image, box, candidate.detections.xyxy[other], not candidate.is_deployed[other]
        )
    return CropSubject(image, box, candidate.truths.xyxy[other])


class _MistakeTable(NamedTuple):
    """Parallel arrays, with one entry per mistake."""

    kind: Ints
    """It is 0 for a miss, whose ``row`` is a truth's, and 1 for a false positive."""
    row: Ints
    image: Ints
    class_id: Ints
    size: Ints
    reason: Ints
    is_new: Mask
    in_failed_gate: Mask


def _choose(
    parts: Iterable[_MistakeTable], pictured: Mask, slices: Iterable[Mask]
) -> _MistakeTable:
    """Chooses the mistakes to show, in an order such that the first few are a fair choice too.

    First comes one of each cause, size and slice, then failures, then one of each class. After
    that every combination of these takes turns. Failures, new mistakes and those with a picture
    take more turns. ``pictured`` and each slice have one entry per image.
    """
    every = _MistakeTable._make(map(np.concatenate, zip(*parts, strict=True)))
    cause = 2 * every.reason + every.kind
    favour = np.int8(3) * pictured[every.image] + np.int8(2) * every.in_failed_gate + every.is_new
    columns = favour, every.class_id, every.size, cause
    combination = np.ravel_multi_index(columns, [int(c.max(initial=0)) + 1 for c in columns])
    # Each of a combination's n mistakes draws a turn from 0 to n, which takes no sorting.
    turn = np.random.default_rng(0).random(len(cause))
    turn *= np.bincount(combination)[combination]
    turn /= 1 << favour

    stage = np.full(len(turn), 3, np.int8)
    stage[_first_of_each(every.class_id, turn)] = 2
    stage[_earliest(np.flatnonzero(every.in_failed_gate), turn, _FAILURES_BEFORE_CLASSES)] = 1
    stage[_first_of_each(cause, turn)] = stage[_first_of_each(every.size, turn)] = 0
    for in_slice in slices:
        stage[_earliest(np.flatnonzero(in_slice[every.image]), turn, 1)] = 0
    early = np.flatnonzero(stage < 3)
    rows = np.union1d(early, _earliest(np.arange(len(turn)), turn, _USUAL))
    rows = rows[np.lexsort((turn[rows], stage[rows]))[: np.clip(len(early), _USUAL, _MOST)]]
    return _MistakeTable._make(column[rows] for column in every)


def _earliest(rows: Ints, turn: Floats, count: int) -> Ints:
    return rows[np.argpartition(turn[rows], count)[:count]] if len(rows) > count else rows


def _first_of_each(values: Ints, turn: Floats) -> Mask:
    earliest = np.full(int(values.max(initial=0)) + 1, np.inf)
    np.minimum.at(earliest, values, turn)
    is_first: Mask = turn == earliest[values]
    return is_first
