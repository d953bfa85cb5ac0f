"""Turns a source's class ids into labels, and its labels into the spec's classes."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path

import numpy as np
from msgspec import Struct

from pytest_detgate.core.boxes import EVERY_CLASS, Ints
from pytest_detgate.core.errors import DataError, Place, Problems
from pytest_detgate.core.wording import did_you_mean, listing, quoted
from pytest_detgate.formats.odd_boxes import FOUR_ZEROS
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.spec.root import Spec
from pytest_detgate.spec.scopes import REST
from pytest_detgate.spec.section import blamed_on, one_spelling
from pytest_detgate.spec.sources import PredictionSource, Source

_CLASS_ID = re.compile(r"(-?\d{1,15})(?:\.0*)?")
_ANY_CLASS = "object"

DROPPED = -2
"""This class stands for a label that is left out."""


class LabelMap(Struct):
    """The name that each of a source's labels stands for."""

    labels: list[str | None]
    """There is one entry for each label of the parsed source. It is None for an id with no name."""
    names: Mapping[int, str]
    """The source declares these names for class ids, or borrows them from the truth."""
    first_id: int | None = None
    is_by_id: bool = False
    by_row_name: Mapping[str, str] = {}
    """A truth's rows give these names beside ids, which are its labels."""

    def __post_init__(self) -> None:
        self.labels = [label and one_spelling(label) for label in self.labels]
        self.names = {number: one_spelling(name) for number, name in self.names.items()}


def name_truths(source: Source, parsed: ParsedSource, problems: Problems) -> LabelMap:
    """Names the truth's class ids, by the spec's ``names`` or else by the files' own."""
    names = _stated_names(source) or _shifted(parsed.names, source.first_id)
    if names:
        return _named(
            source, parsed, names, bool(source.names), problems, _given(source, parsed, names)
        )
    label_map = _named(source, parsed, names, False, problems)
    pairs = zip(map(one_spelling, parsed.label_names), label_map.labels, strict=False)
    label_map.by_row_name = {name: label for name, label in pairs if name and label}
    return label_map


def name_detections(
    source: PredictionSource | None,
    parsed: ParsedSource,
    spec: Spec,
    truth: LabelMap,
    problems: Problems,
) -> LabelMap:
    """Names a model's class ids, by the names in its rows, its own names or the truth's."""
    if source is None or (source.file_format.declares_class_ids and not parsed.is_coco_results):
        return LabelMap(list(parsed.labels), parsed.names)
    knows_only_ids = (
        truth.labels
        and not (truth.names or truth.by_row_name)
        and all(_as_class_id(label or "") is not None for label in truth.labels)
    )
    if any(parsed.label_names) and not source.names and not knows_only_ids:
        return _named_by_rows(source, parsed, truth, problems)
    truth_has_ids = spec.truth.file_format.declares_class_ids
    is_stated = source.first_id is not None or isinstance(source.names, dict)
    is_stated |= not (truth.labels or truth.names or source.names or spec.classes)  # No id matters.
    if parsed.is_coco_results and not truth_has_ids and not is_stated and class_ids(parsed):
        ids = sorted(class_ids(parsed))
        raise DataError(
            f"{source.at()}: COCO results need `first_id` (0 or 1), or `names` as a map, because "
            "tools number classes in different ways. The class ids in these results go from "
            f"{ids[0]} to {ids[-1]}."
        )
    if own := _stated_names(source) or _shifted(parsed.names, source.first_id):
        return _named(
            source, parsed, own, bool(source.names), problems, _given(source, parsed, own)
        )
    if not truth.names:
        # With no names anywhere the id is the name, counted as the truth counts.
        shift = 0 if source.first_id is None else (spec.truth.first_id or 0) - source.first_id
        own = {number: str(number + shift) for number in class_ids(parsed)}
        label_map = _named(source, parsed, own, bool(shift), problems)
        return LabelMap(label_map.labels, {}, (source.first_id or 0) if parsed.numbered else None)
    names = _borrowed(source, parsed, truth.names, truth_has_ids)
    # Where the truth has a class named 7, a 7 in a column of text is that name.
    reads_ids = all(_as_class_id(name) in (None, number) for number, name in names.items())
    return _named(source, parsed, names, reads_ids, problems)


def _named_by_rows(
    source: Source, parsed: ParsedSource, truth: LabelMap, problems: Problems
) -> LabelMap:
    """Takes each label from the name in its rows, since the ids beside them are the model's own."""
    given = [truth.by_row_name.get(one_spelling(name), name) for name in parsed.label_names]
    pairs = zip(map(_as_class_id, parsed.labels), given, strict=True)
    names = dict(sorted((number, name) for number, name in pairs if name and number is not None))
    return LabelMap(_named(source, parsed, names, True, problems, given).labels, names)


def _given(source: Source, parsed: ParsedSource, names: Mapping[int, str]) -> list[str]:
    """Gives each label the name in its rows if ``names`` has it too, and else "".

    If ``names`` lacks a row's name, or is a map, the user wants the ids to decide.
    """
    known = () if isinstance(source.names, dict) else set(map(one_spelling, names.values()))
    return [name if one_spelling(name) in known else "" for name in parsed.label_names]


def _stated_names(source: Source) -> dict[int, str]:
    names = source.names
    if isinstance(names, Path):
        from pytest_detgate.formats.data_yaml import read_names

        with blamed_on(source, "names"):
            return _shifted(read_names(names, source.encoding), source.first_id)
    if isinstance(names, dict):
        return dict(sorted(names.items()))
    return dict(enumerate(names or (), source.first_id or 0))


def _shifted(names: Mapping[int, str], first_id: int | None) -> dict[int, str]:
    shift = first_id - min(names) if names and first_id is not None else 0
    return {number + shift: name for number, name in names.items()}


def _borrowed(
    source: PredictionSource, parsed: ParsedSource, names: Mapping[int, str], truth_has_ids: bool
) -> Mapping[int, str]:
    """Gives the truth's names under the ids that this source uses for them."""
    if source.first_id is not None:
        return dict(enumerate(names.values(), source.first_id))
    # COCO's own ids have gaps, but a model that counts from 0 has none.
    from_zero = dict(enumerate(names.values())) if truth_has_ids else _shifted(names, 0)
    if source.file_format.ids_count_from_zero or source.onnx:
        return from_zero
    lowest, ids = min(names), class_ids(parsed)
    if parsed.is_coco_results or lowest == 0:
        return names
    if not ids or not ids <= names.keys():
        return from_zero
    if ids <= from_zero.keys() and not set(parsed.labels) <= set(names.values()):
        own_ids = f"`first_id: {lowest}`"
        if _has_gaps(names):  # `first_id` would close the gaps, and so give other classes.
            example = f"{{{lowest}: {quoted(names[lowest])}, ...}}"
            own_ids = f"the ids of the labels as a map, such as `names: {example}`"
        raise DataError(
            f"{source.at()}: the class ids {listing(sorted(ids))} may count from 0, or from "
            f"{lowest} as in the labels. Add `first_id: 0` or {own_ids}."
        )
    return names


def _named(
    source: Source,
    parsed: ParsedSource,
    names: Mapping[int, str],
    reads_ids: bool,
    problems: Problems,
    given: Sequence[str] = (),
) -> LabelMap:
    """Replaces each class id with its name, and adds a problem for an id that has none.

    With ``reads_ids``, a number in a column of text is an id too. A label with a name in
    ``given`` takes that name, whatever its id.
    """
    if not parsed.numbered and not (reads_ids and class_ids(parsed)):
        return LabelMap(list(parsed.labels), names)
    numbers = list(map(_as_class_id, parsed.labels))
    takes_words = not parsed.numbered or parsed.is_coco_results
    labels = [
        (label if takes_words else None)
        if number is None
        else names.get(number, None if names else str(number))
        for label, number in zip(parsed.labels, numbers, strict=True)
    ]
    labels = [name or label for name, label in zip_longest(given, labels)]
    if None in labels:
        nameless = np.array([label is None for label in labels] + [False])
        problems.add_each(
            np.flatnonzero(nameless[parsed.boxes.class_id]),
            lambda row: (
                parsed.places.of(row),
                f"the class id {quoted(parsed.labels[parsed.boxes.class_id[row]])} has no name",
            ),
            _advice_on_ids(source, class_ids(parsed), names),
        )
    can_shift = names and not isinstance(source.names, dict) and not any(given)
    return LabelMap(labels, names, min(names) if can_shift else None, is_by_id=True)


def _has_gaps(names: Mapping[int, str]) -> bool:
    return max(names) - min(names) >= len(names)


def _advice_on_ids(source: Source, ids: set[int], names: Mapping[int, str]) -> str:
    if not names or ids <= names.keys():
        return (
            "Class ids must be whole numbers. If the files have class names, use `format: table`."
        )
    advice = f"The names are {listing(f'{number}: {name}' for number, name in names.items())}."
    if _has_gaps(names) and not source.names and min(ids) >= 0 and max(ids) <= len(names):
        return f"{advice} If the model numbers them with no gaps, add `first_id` (0 or 1)."
    for shift, word in ((1, "high"), (-1, "low")):
        if {number - shift for number in ids} <= names.keys():
            fix = f"add `first_id: {min(names) + shift}`"
            if isinstance(source.names, dict) or _has_gaps(names):
                fix = "correct the export, or give `names` as a map of the ids that it uses"
            return f"{advice} Every id seems to be one too {word}. If so, {fix}."
    return f"{advice} Check `names` and `first_id`."


def _as_class_id(label: str) -> int | None:
    """Gives the whole number that a label spells, or None."""
    found = _CLASS_ID.fullmatch(label)
    return int(found[1]) if found else None


def class_ids(parsed: ParsedSource) -> set[int]:
    """Gives the numbers among a source's labels. A row of four zeros has no class."""
    labels = parsed.labels_in_use(parsed.labels) if FOUR_ZEROS in parsed.dropped else parsed.labels
    return {number for number in map(_as_class_id, labels) if number is not None}


class Classes(Struct, frozen=True):
    """The classes of the validation set, and the labels that belong to each."""

    names: list[str]
    class_of: Mapping[str, int]
    """Each label maps to an index of ``names``, or to DROPPED."""
    ignores_rest: bool
    declared: frozenset[str]
    """The truth declares these labels, so ``ignore_classes: rest`` may drop them."""
    ignores_case: bool = False
    of_other_labels: int | None = None
    """Footage with no labels and no stated classes has one class, which takes any label."""

    def find(self, label: str | None, declared: Collection[str] = ()) -> int | None:
        """Gives a label's class, DROPPED, or None if the label is unknown."""
        if label is None:
            return DROPPED  # This id has no name, which has been reported already.
        if self.ignores_case and label not in self.class_of:
            known, folded = (*self.class_of, *self.declared, *declared), label.casefold()
            label = next((name for name in known if name.casefold() == folded), label)
        if label in self.class_of:
            return self.class_of[label]
        is_declared = label in self.declared or label in declared
        return DROPPED if self.ignores_rest and is_declared else self.of_other_labels

    def of(self, parsed: ParsedSource, label_map: LabelMap, problems: Problems) -> Ints:
        """Gives each box its class, EVERY_CLASS or DROPPED. An unknown label becomes a problem."""
        declared = {*label_map.names.values(), *parsed.other_labels}
        found = [self.find(label, declared) for label in label_map.labels]
        class_id = parsed.boxes.class_id
        if None in found:
            self._complain(
                parsed, label_map, [code for code, at in enumerate(found) if at is None], problems
            )
        if found == list(range(len(found))):
            return class_id
        table = [DROPPED if at is None else at for at in found]
        return np.array([*table, EVERY_CLASS], np.int32)[class_id]

    def _complain(
        self, parsed: ParsedSource, label_map: LabelMap, unknown: list[int], problems: Problems
    ) -> None:
        rows = np.flatnonzero(np.isin(parsed.boxes.class_id, unknown))
        codes, first, counts = np.unique(
            parsed.boxes.class_id[rows], return_index=True, return_counts=True
        )
        labels = [label_map.labels[code] or "" for code in codes]

        def tell(nth: int) -> tuple[Place, str]:
            more = f", here and {counts[nth] - 1:,} more times" if counts[nth] > 1 else ""
            what = f"the class {quoted(labels[nth])} is unknown{more}"
            return parsed.places.of(rows[first[nth]]), what

        remedy = "Add it to `classes` or `ignore_classes`."
        if self.ignores_rest:
            remedy = (
                "`ignore_classes: rest` drops only labels that are declared, as in `names`. Add "
                "this label to `classes`, or list the labels to drop instead of `rest`."
            )
        if labels and all(_as_class_id(label) is not None for label in labels):
            remedy = (
                "If it is a class id, check `names` and `first_id`. Otherwise, add it to `classes`."
            )
        if set(labels) & set(parsed.label_names):
            remedy += " To use the class ids in the rows instead of the class names, give `names`."
        known = f"The classes are {listing(self.names, 12)}."
        if not self.names:
            known = "There are no classes, because the labels have no objects."
        guess = did_you_mean(labels[0], self.names) if labels else ""
        problems.add_each(np.argsort(first), tell, f"{known}{guess} {remedy}")


def choose_classes(
    merged: Mapping[str, Sequence[str]],
    ignore_classes: Sequence[str],
    parsed: ParsedSource,
    label_map: LabelMap,
    ignores_case: bool = False,
    is_unlabelled: bool = False,
) -> Classes:
    """Takes the classes from the spec if it states them, and else from the truth."""
    ignores_rest = tuple(ignore_classes) == (REST,)
    ignored = () if ignores_rest else ignore_classes
    if not merged:
        fold = str.casefold if ignores_case else str
        names, left_out = own_classes(parsed, label_map), set(map(fold, ignored))
        merged = {name: () for name in names if fold(name) not in left_out}
        if not (label_map.names or ignores_case):
            _check_one_spelling(parsed, label_map, merged)
    class_of = dict.fromkeys(ignored, DROPPED)
    if is_unlabelled and not merged and not label_map.names:
        return Classes([_ANY_CLASS], class_of, False, frozenset(), of_other_labels=0)
    for position, (name, labels) in enumerate(merged.items()):
        class_of.update(dict.fromkeys((name, *labels), position))
    declared = frozenset((*label_map.names.values(), *parsed.other_labels))
    return Classes(list(merged), class_of, ignores_rest, declared, ignores_case)


def own_classes(truth: ParsedSource, label_map: LabelMap) -> list[str]:
    """Gives the names that the truth declares, in its order, and then its other labels."""
    found = sorted(truth.labels_in_use(label_map.labels), key=_natural_order)
    if truth.images and not (len(truth.boxes) or truth.numbered):
        found = list(filter(None, label_map.labels))  # The format or the source names the class.
    return list(dict.fromkeys([*label_map.names.values(), *found]))


def _check_one_spelling(parsed: ParsedSource, label_map: LabelMap, names: Iterable[str]) -> None:
    """Refuses two classes that no file declares and that differ only in letter case."""
    if twins := differing_in_case(names):
        one, other = map(quoted, twins)
        row = int((parsed.boxes.class_id == label_map.labels.index(twins[0])).argmax())
        raise DataError(
            f"{parsed.places.of(row)}: the labels {one} and {other} differ only in letter case. "
            "If they are one class, use one spelling, or merge them with `classes: "
            f"{{{other}: [{one}]}}`. If they are two classes, list both in `classes`."
        )


def differing_in_case(names: Iterable[str]) -> tuple[str, str] | None:
    """Gives two names that differ only in letter case. Single letters, as in OCR, may do so."""
    first: dict[str, str] = {}
    pairs = ((first.setdefault(name.casefold(), name), name) for name in names if len(name) > 1)
    return next(((one, other) for one, other in pairs if one != other), None)


def _natural_order(label: str) -> tuple[float, str]:
    number = _as_class_id(label)
    return np.inf if number is None else number, label
