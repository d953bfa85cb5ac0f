"""Guesses about which class each label stands for."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

import numpy as np

from pytest_detgate.core.boxes import Boxes
from pytest_detgate.core.wording import listing
from pytest_detgate.sanity.misread.sample import (
    Guess,
    Sample,
    by_vote,
    change_export,
    flow_map,
    set_keys,
)

_MOST_NAMES_SHOWN = 20
_LEAST_EXPLAINED = 0.7


def shift_guesses(sample: Sample) -> Iterator[Guess]:
    """Guesses that every class id is one too high, or one too low."""
    first_id, stated = sample.run.output.first_id, _names(sample)
    for step in (1, -1) if stated else ():
        names = {number + step: label for number, label in stated.items()}
        remedy = _names_remedy(sample, names)
        # `first_id` closes the gaps in COCO's ids, which a shift does not.
        if first_id is not None and max(stated) - min(stated) < len(stated):
            remedy = set_keys(sample.source, f"first_id: {first_id + step}")
        finding = f"have their class ids shifted, each one too {'high' if step > 0 else 'low'}"
        # Exporters of COCO results disagree on where ids start, so this is a common mix-up there.
        weight = 2 if sample.source.file_format.declares_class_ids else 1
        yield from _with_names(sample, names, finding, remedy, weight)


def partial_shift_guesses(sample: Sample) -> Iterator[Guess]:
    """Guesses that a class was put into the names, or taken out, since the model was trained."""
    stated, labels = _names(sample), sample.run.output.labels
    used = {labels[label] for label in np.unique(sample.labelled.class_id).tolist()}
    if (
        first := next((number for number in sorted(stated) if stated[number] in used), None)
    ) is None:
        return
    for step in (1, -1):
        names = {number: name for number, name in stated.items() if number < first}
        names |= {n + step: name for n, name in stated.items() if n + step >= first}
        finding = f"have their class ids one too {'high' if step > 0 else 'low'} from id {first} on"
        yield from _with_names(sample, names, finding, _names_remedy(sample, names), weight=1)


def _with_names(
    sample: Sample, names: Mapping[int, str], finding: str, remedy: str, weight: float
) -> Iterator[Guess]:
    """Gives the guess that the class ids have these names, if every id in the sample has one."""
    id_of = {label: number for number, label in _names(sample).items()}
    meant = [
        names.get(id_of[label]) if label in id_of else None for label in sample.run.output.labels
    ]
    if all(meant[label] for label in np.unique(sample.labelled.class_id).tolist()):
        boxes = sample.read(class_of_label=sample.run.dataset.classes_of(meant))
        yield Guess(boxes, finding, remedy, weight, to_beat=_most_of_any_class(sample))


def order_guesses(sample: Sample) -> Iterator[Guess]:
    """Guesses that the names are in another order: each label means the class that it lands on."""
    classes, labels = sample.run.dataset.classes, sample.run.output.labels
    lands_on, votes = _lands_on(sample)
    moved = {label: new for label, new in lands_on.items() if new != sample.class_of_label[label]}
    if len(set(moved.values())) < 2:
        return
    class_of_label = sample.class_of_label.copy()
    class_of_label[list(moved)] = list(moved.values())
    meant = {labels[label]: classes[new] for label, new in moved.items()}
    examples = ", ".join(f"{old!r} lands on {new!r}" for old, new in list(meant.items())[:3])
    remedy = change_export(sample.source, f"correct the names {listing(meant)}")
    if stated := _names(sample):
        remedy = _names_remedy(sample, _reordered(stated, meant))
    yield Guess(
        sample.read(class_of_label=class_of_label),
        f"have their class names in another order ({examples})",
        remedy,
        # A label's first box fits by construction, and so proves nothing.
        weight=(1 - len(lands_on) / votes) / 2,
        to_beat=_most_of_any_class(sample),
    )


def _reordered(stated: Mapping[int, str], meant: Mapping[str, str]) -> dict[int, str] | None:
    """Gives the ids under their new names, or None if the sample leaves some in doubt."""
    taken = [name for name in meant.values() if name in stated.values() and name not in meant]
    freed = [name for name in meant if name not in meant.values()]
    if len(taken) > 1 or len(taken) > len(freed):
        return None
    meant = {**meant, **dict(zip(taken, freed, strict=False))}
    return {number: meant.get(name, name) for number, name in stated.items()}


def _names(sample: Sample) -> Mapping[int, str]:
    """Gives the name of each class id, or nothing if the rows carry names and not ids."""
    detections = sample.run.output
    if detections.names or detections.first_id is None:
        return detections.names
    labels = (*detections.labels, *sample.run.dataset.classes)
    return {int(label): label for label in labels if re.fullmatch(r"-?[0-9]{1,15}", label)}


def _lands_on(sample: Sample) -> tuple[dict[int, int], int]:
    """Maps each label to the class that most of its boxes match, and counts those boxes."""
    hits = sample.hits(_in_one_class(sample.truths), _in_one_class(sample.labelled))
    labels = sample.labelled.class_id[hits.detection].tolist()
    votes = zip(labels, sample.truths.class_id[hits.truth].tolist(), strict=True)
    # A class has room for its own label and those merged into it.
    merged, classes = sample.spec.classes, sample.run.dataset.classes
    return by_vote(votes, room=lambda new: 1 + len(merged.get(classes[new], ())))


def _most_of_any_class(sample: Sample) -> float:
    """Gives the quality to beat, since a guess puts some labels right even if they are random."""
    rows = sample.read(class_of_label=np.zeros_like(sample.class_of_label))
    return _LEAST_EXPLAINED * sample.fit(rows, _in_one_class(sample.truths)).quality


def _in_one_class(boxes: Boxes) -> Boxes:
    return boxes.with_columns(class_id=0)


def _names_remedy(sample: Sample, names: Mapping[int, str] | None) -> str:
    place = sample.source.at("names")
    if not names or len(names) > _MOST_NAMES_SHOWN:
        return f"Set `names` at {place} to the model's own ids and names."
    drop = " Remove `first_id`." if sample.source.first_id is not None else ""
    return set_keys(sample.source, f"names: {flow_map(sorted(names.items()))}") + drop
