"""``count_if``: which truths a model has to find. The others are ignored."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_detgate.boxes import Boxes, Mask
from pytest_detgate.errors import DataError, counted, did_you_mean, listing
from pytest_detgate.sources.files.text import is_number
from pytest_detgate.sources.join.pixels import SIZE_REMEDY
from pytest_detgate.spec.sources import CountIf

_TOLERANCE = 1e-6


def fits_bounds(rule: CountIf, truths: Boxes, in_pixels: bool) -> Mask:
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


def fits_attributes(
    rule: CountIf, attributes: Mapping[str, NDArray[Any]], matter: Mask
) -> tuple[Mask, list[str]]:
    """Also gives notes on the truths that ``matter`` and lack an attribute."""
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
    # A word that differs from the data's only in its case is a slip, even beside others that fit.
    slips = {word.casefold() for word in wanted if word not in found and _meaning(word) == word}
    if not any(verdict.values()) or slips & {
        word.casefold() for word in found if word not in wanted
    }:
        raise DataError(
            f"{rule.at('attributes')}: {listing(wanted)} does not fit the truths, whose {name!r} "
            f"is {listing(found, 20)}. Check the spelling."
        )
    return np.fromiter(map(verdict.get, values), bool, len(values))


def _meaning(value: str | float | None) -> str | float | None:
    """1, 1.0 and true are one value."""
    if not isinstance(value, str):
        return value
    if is_number(value):
        return float(value.replace(",", "."))
    return {"true": 1.0, "false": 0.0}.get(value.lower(), value)
