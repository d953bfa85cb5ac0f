"""Applies ``count_if``, which says which truths a model has to find. The others are ignored."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from pytest_detgate.core.boxes import Boxes, Mask
from pytest_detgate.core.dataset import Dataset
from pytest_detgate.core.errors import DataError
from pytest_detgate.core.wording import counted, did_you_mean, listing
from pytest_detgate.dataset.pictures import SIZE_REMEDY
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.parsing.values import is_number
from pytest_detgate.spec.sources import CountIf

_TOLERANCE = 1e-6


def with_count_if(rule: CountIf | None, dataset: Dataset, parsed: ParsedSource) -> Dataset:
    """Gives the dataset with every truth ignored that does not fit the rule."""
    truths = dataset.truths
    if rule is None or not len(truths):
        return dataset
    fits, notes = _fits_attributes(rule, parsed.attributes, truths.counted)
    fits &= _fits_bounds(rule, truths, dataset.in_pixels)
    before, after = int(truths.counted.sum()), int((truths.counted & fits).sum())
    if before and not after:
        raise DataError(f"{rule.at()}: `count_if` ignores every truth. Check its bounds.")
    if after < before:
        notes.insert(0, f"`count_if` ignores {before - after:,} of {counted(before, 'truth')}.")
    truths = truths.with_columns(ignored=truths.ignored | ~(fits | truths.crowd))
    return replace(dataset, truths=truths, notes=(*dataset.notes, *notes))


def _fits_bounds(rule: CountIf, truths: Boxes, in_pixels: bool) -> Mask:
    if not in_pixels and rule.model_fields_set - {"attributes"}:
        raise DataError(
            f"{rule.at()}: `count_if` is in pixels, and the truths are normalised. {SIZE_REMEDY}"
        )
    fits = np.ones(len(truths), bool)
    width, height = truths.width, truths.height
    for measure, least, most in (
        (width, rule.min_width, rule.max_width),
        (height, rule.min_height, rule.max_height),
        (np.maximum(width, height), rule.min_side, rule.max_side),
        (width * height, rule.min_area, rule.max_area),
    ):
        if least is not None:
            fits &= measure >= least - _TOLERANCE
        if most is not None:
            fits &= measure <= most + _TOLERANCE
    if rule.within:
        fits &= (truths.xyxy[:, :2] >= np.subtract(rule.within[:2], _TOLERANCE)).all(axis=1)
        fits &= (truths.xyxy[:, 2:] <= np.add(rule.within[2:], _TOLERANCE)).all(axis=1)
    return fits


def _fits_attributes(
    rule: CountIf, attributes: Mapping[str, NDArray[Any]], matter: Mask
) -> tuple[Mask, list[str]]:
    """Gives one flag per truth, and notes on the truths that ``matter`` and lack an attribute."""
    fits, notes = np.ones(len(matter), bool), []
    for name, wanted in rule.attributes.items():
        if name not in attributes:
            raise DataError(
                f"{rule.at('attributes')}: no truth has the attribute {name!r}."
                f"{did_you_mean(name, attributes)} They have: {listing(sorted(attributes), 20)}."
            )
        values = attributes[name].tolist()
        fits &= _is_one_of(rule, name, values, wanted)
        if lacking := attributes[name][matter].tolist().count(None):
            notes.append(
                f"Ignored for lack of the attribute {name!r}: {counted(lacking, 'truth')}."
            )
    return fits, notes


def _is_one_of(rule: CountIf, name: str, values: list[Any], wanted: Sequence[str]) -> Mask:
    meanings = set(map(_meaning, wanted))
    verdict = {value: _meaning(value) in meanings for value in set(values)}
    found = sorted(f"{v:g}" if isinstance(v, float) else v for v in verdict if v is not None)
    present = {_meaning(value) for value in verdict if value is not None}
    if not any(verdict.values()) or _has_a_slip(meanings, present):
        raise DataError(
            f"{rule.at('attributes')}: {listing(wanted)} does not fit the truths, whose {name!r} "
            f"is {listing(found, 20)}. Check the spelling. These are exact values, not a range."
        )
    return np.fromiter(map(verdict.get, values), bool, len(values))


def _has_a_slip(wanted: set[Any], present: set[Any]) -> bool:
    """Says whether a wanted word nearly spells one that is left out, or two numbers look like a
    range.
    """
    left_out = present - wanted
    words = [value for value in left_out if isinstance(value, str)]
    if any(isinstance(word, str) and did_you_mean(word, words) for word in wanted - present):
        return True
    ends = sorted(value for value in wanted if isinstance(value, float))
    fractions = (value for value in left_out if isinstance(value, float) and value % 1)
    return len(ends) == 2 and any(ends[0] < value < ends[1] for value in fractions)


def _meaning(value: str | float | None) -> str | float | None:
    """Gives a value in a form in which 1, 1.0 and true are equal."""
    if not isinstance(value, str):
        return value
    if is_number(value):
        return float(value.replace(",", "."))
    return {"true": 1.0, "false": 0.0}.get(value.lower(), value)
