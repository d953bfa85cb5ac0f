"""Finds class names that are mixed up, by looking at which class each label's boxes lie on.

A label is wrong if its boxes miss their own class, and most lie on one other class that the model
rarely finds otherwise. A model with the right names confuses classes too, but also finds each one.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pytest_detgate.core.boxes import Ints, Mask
from pytest_detgate.core.ordering import order_by, places_in_runs, run_starts
from pytest_detgate.core.wording import listing
from pytest_detgate.model_run import ModelRun
from pytest_detgate.sanity.misread import FirstLook, MixUp
from pytest_detgate.sanity.misread.remedies import change_export, rows_of, set_names, stated_names
from pytest_detgate.sanity.misread.sample import hits_of, in_one_class, rows_in
from pytest_detgate.spec.root import Spec

_TRUTHS_PER_CLASS = 50
_LEAST_EXPLAINED = 0.2
# The other reading must multiply the hits by this much.
_GAIN_OF_A_SWAP, _GAIN_AMONG_MANY, _GAIN_OF_ONE_NAME = 3, 10, 20
# This many truths of the sample must lie under wrong labels.
_CERTAIN, _CLEAR = 10, 4


class _Landing(NamedTuple):
    """A label, and another class than its own on which most of its boxes lie."""

    label: int
    own_class: int
    """It is -1 for a label that is ignored."""
    class_id: int
    sampled: int
    """It lies on this many truths of the sample, which stand for ``truths`` in the whole set."""
    truths: float
    hits: int
    """The two classes have this many hits together, as they are read."""


def wrong_labels(spec: Spec, run: ModelRun, look: FirstLook, must_be_certain: bool) -> MixUp | None:
    """Names the labels that stand for other classes than their names say, if any do."""
    dataset, labels = run.dataset, run.output.labels
    needed, lost = _CERTAIN if must_be_certain else _CLEAR, look.truths[look.is_lost].sum()
    on_class = _landings(run, look) if look.truths[~look.is_found].sum() >= needed else {}
    landings = sorted(one for one in on_class.values() if _gains(one, on_class, _GAIN_OF_A_SWAP))
    # Among many classes that it cannot find, a poor model gets a few wrong in this way by chance.
    if 2 * look.truths[[one.class_id for one in landings]].sum() < lost:
        large = (one for one in landings if one.sampled >= 2 * needed)
        landings = [one for one in large if _gains(one, on_class, _GAIN_AMONG_MANY)]
    if sum(one.sampled for one in landings) < needed:
        return None
    meant = {labels[one.label]: dataset.classes[one.class_id] for one in landings}
    finding, remedy = _finding_and_remedy(spec, run, meant)
    found = [one.class_id for one in landings]
    text = (
        f"{rows_of(run)} seem to {finding}. Of the {look.truths[found].sum():,} truths of "
        f"{listing(dataset.classes[at] for at in found)}, {look.hits[found].sum():,} are found "
        f"now, and about {sum(one.truths for one in landings):,.0f} would be found after the "
        f"correction. {remedy}"
    )
    affected = [*found, *(one.own_class for one in landings)]
    return MixUp(text, np.isin(np.arange(len(dataset.classes)), affected))


def _landings(run: ModelRun, look: FirstLook) -> dict[int, _Landing]:
    """Maps a class to another class's label, if that finds more of its truths than its own."""
    own, classes = run.dataset.classes_of(run.output.labels), len(look.hits)
    # The last entries serve the labels that are ignored.
    own_hits, is_right = (np.append(column, 0)[own] for column in (look.hits, look.is_found))
    truths, labelled = run.truths[_some_truths(run, ~look.is_found)], run.output.labelled
    rows = rows_in(labelled, truths.image, len(run.dataset.images), look.least_score)
    boxes = labelled[rows[is_right[labelled.class_id[rows]] == 0]]
    hits = hits_of(run, in_one_class(truths), in_one_class(boxes))
    cell = boxes.class_id[hits.detection].astype(np.int64) * classes + truths.class_id[hits.truth]
    cells, first, kind, sampled = np.unique(
        cell, return_index=True, return_inverse=True, return_counts=True
    )
    image = truths.image[hits.truth]
    label, class_id = np.divmod(cells, classes)
    in_all = sampled * look.truths[class_id] / np.bincount(truths.class_id)[class_id]
    lands = (
        (np.bincount(kind, image != image[first[kind]]) > 0)  # One image may be an odd one.
        & (class_id != own[label])
        & (2 * in_all > np.bincount(label, in_all)[label])
        & (in_all >= np.maximum(_LEAST_EXPLAINED * look.truths, look.hits)[class_id])
    )
    columns = label, own[label], class_id, sampled, in_all, look.hits[class_id] + own_hits[label]
    landings = map(_Landing, *(column[lands].tolist() for column in columns))
    return {one.class_id: one for one in sorted(landings, key=lambda one: one.truths)}


def _gains(one: _Landing, on_class: Mapping[int, _Landing], gain: int) -> bool:
    """Says whether renaming adds enough hits. A single name needs more than a swap does."""
    if other := on_class.get(one.own_class):
        return one.truths + other.truths >= gain * one.hits
    return one.truths >= _GAIN_OF_ONE_NAME * one.hits


def _some_truths(run: ModelRun, classes: Mask) -> Ints:
    """Gives the rows of a few truths of each of these classes, evenly spread over the set."""
    truths = run.truths
    rows = np.flatnonzero(truths.counted & classes[truths.class_id])
    rows = rows[order_by(truths.class_id[rows])]
    class_id = truths.class_id[rows]
    step = -(-np.bincount(class_id) // _TRUTHS_PER_CLASS)
    return np.sort(rows[places_in_runs(run_starts(class_id)) % step[class_id] == 0])


def _finding_and_remedy(spec: Spec, run: ModelRun, meant: Mapping[str, str]) -> tuple[str, str]:
    examples = ", ".join(f"{old!r} should be {new!r}" for old, new in list(meant.items())[:3])
    finding = f"have their class names in another order ({examples})"
    source, stated = spec.source_of(run.name), stated_names(run)
    if source is None:
        return finding, "Correct its names, and run `pytest --detgate-update` with that model."
    if not stated:
        return finding, change_export(source, f"correct the names {listing(meant)}")
    id_of = {name: number for number, name in stated.items()}
    steps = [id_of[old] - id_of[new] for old, new in meant.items() if {old, new} <= id_of.keys()]
    if not _is_shift(steps):
        return finding, set_names(source, _reordered(stated, meant))
    step, first = steps[0], min(id_of[old] for old in meant if old in id_of)
    names = {number: name for number, name in stated.items() if number < first}
    names |= {number + step: name for number, name in stated.items() if number + step >= first}
    finding = f"have their class ids one too {'high' if step > 0 else 'low'} from id {first} on"
    return finding, set_names(source, names)


def _is_shift(steps: Sequence[int]) -> bool:
    """Says whether several ids are all one off, as after a class was put into the names."""
    return len(steps) > 1 and set(steps) in ({1}, {-1})


def _reordered(stated: Mapping[int, str], meant: Mapping[str, str]) -> dict[int, str] | None:
    """Gives the ids under their new names, or None if the sample leaves some in doubt."""
    taken = [name for name in meant.values() if name in stated.values() and name not in meant]
    freed = [name for name in meant if name not in meant.values()]
    if len(taken) > 1 or len(taken) > len(freed):
        return None
    meant = {**meant, **dict(zip(taken, freed, strict=False))}
    return {number: meant.get(name, name) for number, name in stated.items()}
