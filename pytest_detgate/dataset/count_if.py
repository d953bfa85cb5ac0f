"""Applies ``count_if``, which says which truths a model has to find. The others are ignored."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from pytest_detgate.core.boxes import Boxes, Mask
from pytest_detgate.core.dataset import Dataset
from pytest_detgate.core.errors import DataError, Place
from pytest_detgate.core.wording import counted, did_you_mean, listing
from pytest_detgate.dataset.image_files import SIZE_REMEDY
from pytest_detgate.dataset.values import values_meant
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.parsing.values import is_number
from pytest_detgate.spec.scopes import CountIf, Values
from pytest_detgate.spec.section import one_spelling

_TOLERANCE = 1e-6


def with_count_if(rule: CountIf, dataset: Dataset, parsed: ParsedSource) -> Dataset:
    """Gives the dataset with every truth ignored that does not fit the rule."""
    truths = dataset.truths
    if not len(truths):
        return dataset
    fits = _fits_attributes(rule, parsed.attributes, dataset)
    fits &= _fits_bounds(rule, truths, dataset.in_pixels)
    before, after = int(truths.counted.sum()), int((truths.counted & fits).sum())
    if before and not after:
        raise DataError(f"{rule.at()}: `count_if` ignores every truth. Check its conditions.")
    outside = {"outside count_if": before - after} if after < before else {}
    truths = truths.with_columns(ignored=truths.ignored | ~(fits | truths.crowd))
    return replace(dataset, truths=truths, not_counted={**dataset.not_counted, **outside})


def _fits_bounds(rule: CountIf, truths: Boxes, in_pixels: bool) -> Mask:
    if not in_pixels and rule.stated - {"attributes", "lacking"}:
        raise DataError(
            f"{rule.at()}: `count_if` is in pixels, but the truths are normalised. {SIZE_REMEDY}"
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
    rule: CountIf, attributes: Mapping[str, NDArray[Any]], dataset: Dataset
) -> Mask:
    fits, place = np.ones(len(dataset.truths), bool), rule.at("attributes")
    for name, wanted in rule.attributes.items():
        if name not in attributes:
            raise DataError(
                f"{place}: no truth has the attribute {name!r}."
                f"{did_you_mean(name, attributes)} They have: {listing(sorted(attributes), 20)}."
            )
        values = attributes[name].tolist()
        is_lacking = np.array([value is None for value in values]) & dataset.truths.counted
        if is_lacking.any() and not rule.lacking:
            raise DataError(
                f"{dataset.places.of(int(is_lacking.argmax()))}: the attribute {name!r} is "
                f"missing from {counted(int(is_lacking.sum()), 'truth')}. Add it to them, or put "
                "`lacking: count` or `lacking: ignore` in `count_if`."
            )
        fits &= _is_one_of(name, values, wanted, place) | (is_lacking & (rule.lacking == "count"))
    return fits


def _is_one_of(name: str, values: list[Any], wanted: Values, place: Place) -> Mask:
    found = sorted({str(value).removesuffix(".0") for value in set(values) - {None}})
    meant = set(map(_meaning, values_meant(name, wanted, found, _number, place)))
    present = set(map(_meaning, found))
    slips = (_is_one_letter_off(a, b) for a in meant - present for b in present - meant)
    if not meant & present or any(slips):
        raise DataError(
            f"{place}: a value for {name!r} does not match any truth. The truths have "
            f"{listing(found, 20)}. Check the spelling, and remove any value that no truth has."
        )
    verdict = {value: _meaning(value) in meant for value in set(values)}
    return np.fromiter(map(verdict.get, values), bool, len(values))


def _is_one_letter_off(one: object, other: object) -> bool:
    """Says whether two words differ in at most one letter. Letter case and order are ignored."""
    if not (isinstance(one, str) and isinstance(other, str)):
        return False
    ours, theirs = Counter(one.casefold()), Counter(other.casefold())
    return max((ours - theirs).total(), (theirs - ours).total()) <= 1


def _number(value: str) -> float | None:
    return meaning if isinstance(meaning := _meaning(value), float) else None


def _meaning(value: str | float | None) -> str | float | None:
    """Gives a value in a form in which 1, 1.0 and true are equal."""
    if not isinstance(value, str):
        return value
    if is_number(value):
        return float(value.replace(",", "."))
    return {"true": 1.0, "false": 0.0}.get(value.lower(), one_spelling(value))
