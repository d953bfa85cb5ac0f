"""From class ids to labels, and from labels to the spec's classes."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pytest_detgate.boxes import EVERY_CLASS, Ints
from pytest_detgate.errors import DataError, Place, did_you_mean, listing
from pytest_detgate.sources.problems import Problems, blamed_on, quoted
from pytest_detgate.sources.reading import Reading
from pytest_detgate.spec import Spec
from pytest_detgate.spec.predictions import PredictionSource
from pytest_detgate.spec.sources import Source

DROPPED = -2

_CLASS_ID = re.compile(r"(-?\d{1,15})(?:\.0*)?")


@dataclass(frozen=True)
class Naming:
    """What a source's labels mean."""

    labels: list[str | None]
    """In the order of the reading's own. None for an id that has no name."""
    names: Mapping[int, str]
    """The ids that the source declares or borrows."""
    first_id: int | None = None
    is_by_id: bool = False


def name_truths(source: Source, reading: Reading, problems: Problems) -> Naming:
    names = _stated_names(source) or _shifted(reading.names, source.first_id)
    return _named(source, reading, names, bool(source.names), problems)


def name_detections(
    source: PredictionSource | None, reading: Reading, spec: Spec, truth: Naming, problems: Problems
) -> Naming:
    if source is None or (source.format == "coco" and not reading.is_coco_results):
        return Naming(list(reading.labels), reading.names)
    pairs_with_coco = spec.truth.format == "coco"
    is_stated = source.first_id is not None or isinstance(source.names, dict)
    if reading.is_coco_results and not pairs_with_coco and not is_stated and class_ids(reading):
        ids = sorted(class_ids(reading))
        raise DataError(
            f"{source.at()}: COCO results must state `first_id` (0 or 1), or `names` as a map, "
            f"since exporters disagree. The class ids here run from {ids[0]} to {ids[-1]}."
        )
    if own := _stated_names(source) or _shifted(reading.names, source.first_id):
        return _named(source, reading, own, bool(source.names), problems)
    if not truth.names:
        # With no names anywhere the id is the name, counted as the truth counts.
        shift = 0 if source.first_id is None else (spec.truth.first_id or 0) - source.first_id
        own = {number: str(number + shift) for number in class_ids(reading)}
        naming = _named(source, reading, own, bool(shift), problems)
        return Naming(naming.labels, {}, (source.first_id or 0) if reading.numbered else None)
    names = _borrowed(source, reading, truth.names, pairs_with_coco)
    # Where the truth has a class named 7, a 7 in a column of text is that name.
    reads_ids = all(_id(name) in (None, number) for number, name in names.items())
    return _named(source, reading, names, reads_ids, problems)


def _stated_names(source: Source) -> dict[int, str]:
    names = source.names
    if isinstance(names, Path):
        from pytest_detgate.sources.formats.data_yaml import read_names

        with blamed_on(source, "names"):
            return _shifted(read_names(names, source.encoding), source.first_id)
    if isinstance(names, dict):
        return dict(sorted(names.items()))
    return dict(enumerate(names or (), source.first_id or 0))


def _shifted(names: Mapping[int, str], first_id: int | None) -> dict[int, str]:
    shift = first_id - min(names) if names and first_id is not None else 0
    return {number + shift: name for number, name in names.items()}


def _borrowed(
    source: PredictionSource, reading: Reading, names: Mapping[int, str], is_coco: bool
) -> Mapping[int, str]:
    """The truth's names, under the ids that this source gives them."""
    lowest = min(names)

    def starting_at(first_id: int) -> Mapping[int, str]:
        # COCO's own ids have gaps, which a model that counts from elsewhere has not.
        if is_coco and first_id != lowest:
            return dict(enumerate(names.values(), first_id))
        return _shifted(names, first_id)

    if source.first_id is not None:
        return starting_at(source.first_id)
    if reading.is_coco_results or lowest == 0:
        return names
    from_zero, ids = starting_at(0), class_ids(reading)
    if source.format == "yolo" or source.onnx or not ids or not ids <= names.keys():
        return from_zero
    if ids <= from_zero.keys() and not set(reading.labels) <= set(names.values()):
        raise DataError(
            f"{source.at()}: the class ids {listing(sorted(ids))} may count from 0, or from "
            f"{lowest} as the truth's do. State `first_id`."
        )
    return names


def _named(
    source: Source, reading: Reading, names: Mapping[int, str], reads_ids: bool, problems: Problems
) -> Naming:
    """``reads_ids`` says that a number in a column of text is an id."""
    if not reading.numbered and not (reads_ids and class_ids(reading)):
        return Naming(list(reading.labels), names)
    numbers = list(map(_id, reading.labels))
    takes_words = not reading.numbered or reading.is_coco_results
    labels = [
        (label if takes_words else None)
        if number is None
        else names.get(number, None if names else str(number))
        for label, number in zip(reading.labels, numbers, strict=True)
    ]
    if None in labels:
        nameless = np.array([label is None for label in labels] + [False])
        problems.add_each(
            np.flatnonzero(nameless[reading.boxes.class_id]),
            lambda row: (
                reading.places.of(row),
                f"the class id {quoted(reading.labels[reading.boxes.class_id[row]])} has no name",
            ),
            _advice_on_ids(source, class_ids(reading), names),
        )
    can_shift = names and not isinstance(source.names, dict)
    return Naming(labels, names, min(names) if can_shift else None, is_by_id=True)


def _advice_on_ids(source: Source, ids: set[int], names: Mapping[int, str]) -> str:
    if not names or ids <= names.keys():
        return "Class ids are whole numbers. For names, use `format: table`."
    advice = f"The names are {listing(f'{number}: {name}' for number, name in names.items())}."
    for shift, word in ((1, "high"), (-1, "low")):
        if {number - shift for number in ids} <= names.keys():
            fix = f"state `first_id: {min(names) + shift}`"
            if isinstance(source.names, dict) or max(names) - min(names) >= len(names):
                fix = "correct the export, or give `names` as a map of the ids that it uses"
            return (
                f"{advice} The ids would all fit if they were shifted, being one too {word}: {fix}."
            )
    return f"{advice} Check `names` and `first_id`."


def _id(label: str) -> int | None:
    found = _CLASS_ID.fullmatch(label)
    return int(found[1]) if found else None


def class_ids(reading: Reading) -> set[int]:
    return {number for number in map(_id, reading.labels) if number is not None}


@dataclass(frozen=True)
class Classes:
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
        if labels and all(_id(label) is not None for label in labels):
            remedy = "If it is a class id, check `names` and `first_id`. Else add it to `classes`."
        guess = did_you_mean(labels[0], self.names) if labels else ""
        problems.add_each(
            np.argsort(first), tell, f"The classes are {listing(self.names, 12)}.{guess} {remedy}"
        )


def choose_classes(spec: Spec, reading: Reading, naming: Naming) -> Classes:
    """The spec's; else those that the truth declares, in its order, and then the others it has."""
    ignored = () if spec.ignores_rest else spec.ignore_classes
    merged = spec.classes
    if not merged:
        used = np.flatnonzero(np.bincount(reading.boxes.class_id + 1)[1:])
        found = sorted(filter(None, (naming.labels[code] for code in used)), key=_natural_order)
        merged = {name: () for name in (*naming.names.values(), *found) if name not in ignored}
    class_of = dict.fromkeys(ignored, DROPPED)
    for position, (name, labels) in enumerate(merged.items()):
        class_of.update(dict.fromkeys((name, *labels), position))
    declared = frozenset((*naming.names.values(), *reading.other_labels))
    return Classes(list(merged), class_of, spec.ignores_rest, declared)


def _natural_order(label: str) -> tuple[float, str]:
    number = _id(label)
    return np.inf if number is None else number, label
