"""Chooses the mistakes that the HTML report shows, when there are too many to show them all."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from pytest_detgate.core.boxes import Floats, Ints, Mask
from pytest_detgate.core.errors import DataError
from pytest_detgate.core.ordering import levels
from pytest_detgate.diagnose.causes import CAUSE_OF, NO_CAUSES
from pytest_detgate.diagnose.charts import GatesByScope
from pytest_detgate.diagnose.mistakes import KINDS, Explainer, count_by_cause
from pytest_detgate.diagnose.scenes import CropSubject, draw_scenes
from pytest_detgate.model_run import ModelRun, Scope
from pytest_detgate.result.evidence import CauseCount, Exhibit, Gallery, Strip, TraitCount
from pytest_detgate.result.mistakes import Kind

_OF_MISTAKE = ("image", "box", "where", "detail")

_USUAL = 500
_MOST = 1200
"""The gallery grows up to this size if more than the usual number of mistakes have priority."""
_MOST_LISTED = 300
_MOST_IN_STRIPS = 400
_FAILURES_BEFORE_CLASSES = 100
_MOST_COMBINATIONS = 5000


def gallery(explainer: Explainer, gated: GatesByScope) -> Gallery:
    """Counts every mistake by its cause, and draws a varied choice of them."""
    candidate = explainer.runs.candidate
    try:
        by_kind = [_mistakes(kind, explainer, gated) for kind in KINDS]
    except DataError as error:
        return Gallery((), (), (f"{NO_CAUSES} {error}",))
    every = _Mistakes._make(map(np.concatenate, zip(*by_kind, strict=True)))
    shown = every.some(_choose(every, candidate))
    mistakes = list(zip(map(KINDS.__getitem__, shown.kind), shown.row.tolist(), strict=True))
    drawing = draw_scenes(explainer.runs, [_subject(*own, explainer) for own in mistakes])
    in_words = {
        kind: iter(explainer.describe(kind, shown.row[shown.kind == number]))
        for number, kind in enumerate(KINDS)
    }
    exhibits = []
    for traits, scene in zip(_traits(shown, candidate), drawing.scenes, strict=True):
        one = next(in_words[traits["kind"]])
        words: dict[str, Any] = {name: getattr(one, name) for name in _OF_MISTAKE}
        exhibits.append(Exhibit(**traits, **words, **scene._asdict()))
    return Gallery(
        causes=tuple(chain.from_iterable(map(_counts, KINDS, by_kind))),
        exhibits=tuple(exhibits),
        notes=drawing.notes,
        images=drawing.images,
        strips=tuple(_strips(explainer, mistakes)),
        counts=tuple(_trait_counts(every, candidate)),
    )


def _traits(mistakes: _Mistakes, run: ModelRun) -> Iterator[dict[str, Any]]:
    """Gives each mistake the fields of ``Traits``."""
    dataset, images, sizes = run.dataset, run.dataset.images, list(run.rules.sizes) or [""]
    for one in map(_Mistakes._make, zip(*mistakes, strict=True)):
        video = None if images.video is None else int(images.video[one.image])
        yield {
            "kind": KINDS[int(one.kind)],
            "is_new": bool(one.is_new),
            "in_failed_gate": bool(one.in_failed_gate),
            "class_name": dataset.classes[int(one.class_id)],
            "size": sizes[int(one.size)],
            "slices": tuple(name for name, members in dataset.slices.items() if members[one.image]),
            "video": "" if video is None else images.video_names[video],
            "cause": CAUSE_OF[int(one.reason)],
        }


def _trait_counts(every: _Mistakes, run: ModelRun) -> Iterator[TraitCount]:
    video = run.dataset.images.video
    of_images = [*run.dataset.slices.values(), *([] if video is None else [video])]
    columns = [every.kind, every.is_new, every.in_failed_gate, every.class_id, every.size]
    combination: Ints = every.reason.astype(np.int64)
    for column in (*columns, *(own[every.image] for own in of_images)):
        combination = combination * (int(column.max(initial=0)) + 1) + column.astype(np.int64)
        if combination.max(initial=0) > 2**31:
            combination = levels(combination, 0)
    _, firsts, totals = np.unique(combination, return_index=True, return_counts=True)
    if len(firsts) <= _MOST_COMBINATIONS:
        for traits, total in zip(_traits(every.some(firsts), run), totals.tolist(), strict=True):
            yield TraitCount(**traits, total=total)


def _strips(explainer: Explainer, shown: Sequence[tuple[Kind, int]]) -> Iterator[Strip]:
    index = {mistake: at for at, mistake in enumerate(shown)}
    for span, (kind, rows) in explainer.strips.items():
        if own := [index[kind, row] for row in rows.tolist() if (kind, row) in index]:
            yield Strip(span, tuple(own))


def _mistakes(kind: Kind, explainer: Explainer, gated: GatesByScope) -> _Mistakes:
    boxes, rows = explainer.boxes(kind), explainer.rows(kind, Scope())
    is_new, in_failed_gate = np.zeros((2, len(boxes)), bool)
    is_new[explainer.new_rows(kind, Scope())] = True
    for scope, gates in gated.items():
        for metric in (check.key.metric for check in gates if gates[check].outcome == "failed"):
            if metric.about_misses if kind == "miss" else metric.about_false_positives:
                rows_in = explainer.new_rows if metric.needs_baseline else explainer.rows
                in_failed_gate[rows_in(kind, scope)] = True
    strips = (some.tolist() for own, some in explainer.strips.values() if own == kind)
    listed = [*explainer.described[kind][:_MOST_LISTED], *islice(chain(*strips), _MOST_IN_STRIPS)]
    return _Mistakes(
        kind=np.full(len(rows), KINDS.index(kind), np.int8),
        row=rows,
        image=boxes.image[rows],
        class_id=boxes.class_id[rows],
        size=explainer.sizes(kind)[rows],
        reason=explainer.causes(kind).reason[rows],
        is_new=is_new[rows],
        in_failed_gate=in_failed_gate[rows],
        is_listed=np.isin(rows, listed),
    )


def _counts(kind: Kind, mistakes: _Mistakes) -> Iterator[CauseCount]:
    new = count_by_cause(mistakes.reason[mistakes.is_new])
    for cause, total in count_by_cause(mistakes.reason).items():
        yield CauseCount(kind, cause, total, new.get(cause, 0))


def _subject(kind: Kind, row: int, explainer: Explainer) -> CropSubject:
    candidate = explainer.runs.candidate
    boxes, other = explainer.boxes(kind), explainer.causes(kind).shown_by(row)
    image, box = int(boxes.image[row]), boxes.xyxy[row]
    if other < 0:
        return CropSubject(image, box)
    if kind == "miss":
        return CropSubject(
            image, box, candidate.detections.xyxy[other], not candidate.is_deployed[other]
        )
    return CropSubject(image, box, candidate.truths.xyxy[other])


class _Mistakes(NamedTuple):
    """Parallel arrays, with one entry for each mistake."""

    kind: Ints
    """It is 0 for a miss, whose ``row`` is a truth's, and 1 for a false positive."""
    row: Ints
    image: Ints
    class_id: Ints
    size: Ints
    reason: Ints
    is_new: Mask
    in_failed_gate: Mask
    is_listed: Mask
    """A failure or a timeline lists the mistake, and links to it."""

    def some(self, rows: Ints) -> _Mistakes:
        return _Mistakes._make(column[rows] for column in self)


def _choose(every: _Mistakes, run: ModelRun) -> Ints:
    """Chooses the mistakes to show. The order is by priority, as the page may cut the list.

    First comes one of each cause, size and slice. Then come those that failures list, the new ones
    of failed gates, more of failed gates, and one of each class. The rest are spread evenly over
    the combinations of these, with more weight for failed gates, new mistakes and image files.
    """
    images, image = np.unique(every.image, return_inverse=True)
    has_pixels = np.array(list(map(run.output.images.has_pixels, images.tolist())), bool)
    cause = 2 * every.reason + every.kind
    favour = np.int8(3) * has_pixels[image] + np.int8(2) * every.in_failed_gate + every.is_new
    columns = favour, every.class_id, every.size, cause
    combination = np.ravel_multi_index(columns, [int(c.max(initial=0)) + 1 for c in columns])
    # Each of a combination's n mistakes gets a random turn from 0 to n. That needs no sort.
    turn = np.random.default_rng(0).random(len(cause))
    turn *= np.bincount(combination)[combination]
    turn /= 1 << favour

    stage = np.full(len(turn), 5, np.int8)
    stage[_first_of_each(every.class_id, turn)] = 4
    stage[_earliest(np.flatnonzero(every.in_failed_gate), turn, _FAILURES_BEFORE_CLASSES)] = 3
    stage[_earliest(np.flatnonzero(every.in_failed_gate & every.is_new), turn, _MOST)] = 2
    stage[every.is_listed] = 1
    stage[_first_of_each(cause, turn)] = stage[_first_of_each(every.size, turn)] = 0
    for in_slice in run.dataset.slices.values():
        stage[_earliest(np.flatnonzero(in_slice[every.image]), turn, 1)] = 0
    early = np.flatnonzero(stage < 5)
    rows = np.union1d(early, _earliest(np.arange(len(turn)), turn, _USUAL))
    return rows[np.lexsort((turn[rows], stage[rows]))[: np.clip(len(early), _USUAL, _MOST)]]


def _earliest(rows: Ints, turn: Floats, count: int) -> Ints:
    return rows[np.argpartition(turn[rows], count)[:count]] if len(rows) > count else rows


def _first_of_each(values: Ints, turn: Floats) -> Mask:
    earliest = np.full(int(values.max(initial=0)) + 1, np.inf)
    np.minimum.at(earliest, values, turn)
    is_first: Mask = turn == earliest[values]
    return is_first
