"""From a source's class ids to its labels."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from msgspec import Struct

from pytest_detgate.errors import DataError, listing
from pytest_detgate.sources.files.problems import Problems, blamed_on, quoted
from pytest_detgate.sources.reading import Reading
from pytest_detgate.spec import Spec
from pytest_detgate.spec.predictions import PredictionSource
from pytest_detgate.spec.sources import Source

_CLASS_ID = re.compile(r"(-?\d{1,15})(?:\.0*)?")


class Naming(Struct):
    """What a source's labels mean."""

    labels: list[str | None]
    """In the order of the reading's own. None for an id that has no name."""
    names: Mapping[int, str]
    """The ids that the source declares or borrows."""
    first_id: int | None = None
    is_by_id: bool = False

    def __post_init__(self) -> None:
        self.labels = [label and one_spelling(label) for label in self.labels]
        self.names = {number: one_spelling(name) for number, name in self.names.items()}


def one_spelling(label: str) -> str:
    """A decomposed accent or a no-break space looks the same, and makes no other class."""
    return unicodedata.normalize("NFC", label).replace("\xa0", " ")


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
    reads_ids = all(as_class_id(name) in (None, number) for number, name in names.items())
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
    if source.first_id is not None:
        return dict(enumerate(names.values(), source.first_id))
    # COCO's own ids have gaps, which a model that counts from 0 has not.
    from_zero = dict(enumerate(names.values())) if is_coco else _shifted(names, 0)
    if source.format == "yolo" or source.onnx:
        return from_zero
    lowest, ids = min(names), class_ids(reading)
    if reading.is_coco_results or lowest == 0:
        return names
    if not ids or not ids <= names.keys():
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
    numbers = list(map(as_class_id, reading.labels))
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


def _has_gaps(names: Mapping[int, str]) -> bool:
    return max(names) - min(names) >= len(names)


def _advice_on_ids(source: Source, ids: set[int], names: Mapping[int, str]) -> str:
    if not names or ids <= names.keys():
        return "Class ids are whole numbers. For names, use `format: table`."
    advice = f"The names are {listing(f'{number}: {name}' for number, name in names.items())}."
    if _has_gaps(names) and not source.names and min(ids) >= 0 and max(ids) <= len(names):
        return f"{advice} If the model numbers them with no gaps, state `first_id` (0 or 1)."
    for shift, word in ((1, "high"), (-1, "low")):
        if {number - shift for number in ids} <= names.keys():
            fix = f"state `first_id: {min(names) + shift}`"
            if isinstance(source.names, dict) or _has_gaps(names):
                fix = "correct the export, or give `names` as a map of the ids that it uses"
            return (
                f"{advice} The ids would all fit if they were shifted, being one too {word}: {fix}."
            )
    return f"{advice} Check `names` and `first_id`."


def as_class_id(label: str) -> int | None:
    found = _CLASS_ID.fullmatch(label)
    return int(found[1]) if found else None


def class_ids(reading: Reading) -> set[int]:
    return {number for number in map(as_class_id, reading.labels) if number is not None}
