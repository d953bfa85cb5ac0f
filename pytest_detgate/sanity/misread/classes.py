"""Guesses that every class id is one off."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from pytest_detgate.sanity.misread.remedies import set_keys, set_names, stated_names
from pytest_detgate.sanity.misread.sample import Guess, Sample, in_one_class

_LEAST_EXPLAINED = 0.7


def shift_guesses(sample: Sample) -> Iterator[Guess]:
    """Guesses that every class id is one too high, or one too low."""
    run, source, stated = sample.run, sample.source, stated_names(sample.run)
    first_id, id_of = run.output.first_id, {label: number for number, label in stated.items()}
    for step in (1, -1) if stated else ():
        names = {number + step: label for number, label in stated.items()}
        meant = [names.get(id_of[label]) if label in id_of else None for label in run.output.labels]
        if not all(meant[label] for label in set(sample.labelled.class_id.tolist())):
            continue
        remedy = set_names(source, names)
        # `first_id` closes the gaps in COCO's ids, which a shift does not.
        if first_id is not None and max(stated) - min(stated) < len(stated):
            remedy = set_keys(source, f"first_id: {first_id + step}")
        yield Guess(
            sample.read(class_of_label=run.dataset.classes_of(meant)),
            f"have their class ids shifted, each one too {'high' if step > 0 else 'low'}",
            remedy,
            # Exporters of COCO results disagree on where ids start, so this is common there.
            weight=2 if source.file_format.declares_class_ids else 1,
            to_beat=lambda: _most_of_any_class(sample),
        )


def _most_of_any_class(sample: Sample) -> float:
    """Gives the quality to beat. Even with random labels, a shift would make some match."""
    rows = sample.read(class_of_label=np.zeros_like(sample.class_of_label))
    return _LEAST_EXPLAINED * sample.fit(rows, in_one_class(sample.truths)).quality
