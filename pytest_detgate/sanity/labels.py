"""From the labels that a source wrote to the spec's classes."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from pytest_detgate.core.boxes import Ints
from pytest_detgate.dataset.labels import one_spelling
from pytest_detgate.model_run import Outcomes


def classes_of(labels: Iterable[str | None], outcomes: Outcomes) -> Ints:
    """Per label, the index of the class that it counts as, or -1."""
    class_of = {
        one_spelling(label): index
        for index, name in enumerate(outcomes.dataset.classes)
        for label in outcomes.spec.labels_of(name)
    }
    return np.array(
        [class_of.get(one_spelling(label), -1) if label else -1 for label in labels], np.int64
    )
