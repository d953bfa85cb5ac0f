"""From labels to the spec's classes."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import numpy as np
from msgspec import Struct

from pytest_detgate.boxes import EVERY_CLASS, Ints
from pytest_detgate.errors import Place, did_you_mean, listing
from pytest_detgate.sources.files.problems import Problems, quoted
from pytest_detgate.sources.join.naming import Naming, as_class_id, one_spelling
from pytest_detgate.sources.reading import Reading
from pytest_detgate.spec import Spec

DROPPED = -2


class Classes(Struct, frozen=True):
    names: list[str]
    class_of: Mapping[str, int]
    """Per label: a position in ``names``, or DROPPED."""
    ignores_rest: bool
    declared: frozenset[str]
    """By the truth."""

    def find(self, label: str | None, declared: Collection[str] = ()) -> int | None:
        if label is None:
            return DROPPED  # Noted as a problem when it was named.
        if label in self.class_of:
            return self.class_of[label]
        is_declared = label in self.declared or label in declared
        return DROPPED if self.ignores_rest and is_declared else None

    def of(self, reading: Reading, naming: Naming, problems: Problems) -> Ints:
        """Per box: its class, EVERY_CLASS or DROPPED."""
        declared = {*naming.names.values(), *reading.other_labels}
        found = [self.find(label, declared) for label in naming.labels]
        class_id = reading.boxes.class_id
        if None in found:
            self._complain(
                reading, naming, [code for code, at in enumerate(found) if at is None], problems
            )
        if found == list(range(len(found))):
            return class_id
        table = [DROPPED if at is None else at for at in found]
        return np.array([*table, EVERY_CLASS], np.int32)[class_id]

    def _complain(
        self, reading: Reading, naming: Naming, unknown: list[int], problems: Problems
    ) -> None:
        rows = np.flatnonzero(np.isin(reading.boxes.class_id, unknown))
        codes, first, counts = np.unique(
            reading.boxes.class_id[rows], return_index=True, return_counts=True
        )
        labels = [naming.labels[code] or "" for code in codes]

        def tell(nth: int) -> tuple[Place, str]:
            more = f", here and {counts[nth] - 1:,} more times" if counts[nth] > 1 else ""
            return reading.places.of(
                rows[first[nth]]
            ), f"the class {quoted(labels[nth])} is unknown{more}"

        remedy = "Add it to `classes` or `ignore_classes`."
        if labels and all(as_class_id(label) is not None for label in labels):
            remedy = "If it is a class id, check `names` and `first_id`. Else add it to `classes`."
        known = f"The classes are {listing(self.names, 12)}."
        if not self.names:
            known = "The truth has no objects to take the classes from."
        guess = did_you_mean(labels[0], self.names) if labels else ""
        problems.add_each(np.argsort(first), tell, f"{known}{guess} {remedy}")


def choose_classes(spec: Spec, reading: Reading, naming: Naming) -> Classes:
    """The spec's; else those that the truth declares, in its order, and then the others it has."""
    ignored = () if spec.ignores_rest else spec.ignore_classes
    merged = spec.classes
    if not merged:
        found = sorted(reading.labels_in_use(naming.labels), key=_natural_order)
        merged = {name: () for name in (*naming.names.values(), *found) if name not in ignored}
    class_of = dict.fromkeys(map(one_spelling, ignored), DROPPED)
    for position, (name, labels) in enumerate(merged.items()):
        class_of.update(dict.fromkeys(map(one_spelling, (name, *labels)), position))
    declared = frozenset((*naming.names.values(), *reading.other_labels))
    return Classes(list(merged), class_of, spec.ignores_rest, declared)


def _natural_order(label: str) -> tuple[float, str]:
    number = as_class_id(label)
    return np.inf if number is None else number, label
