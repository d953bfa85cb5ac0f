"""Chooses among the values of a field or an attribute, for ``where`` and ``count_if``."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from pytest_detgate.core.errors import DataError, Place
from pytest_detgate.core.wording import listing
from pytest_detgate.spec.scopes import ValueRule, Values


def values_meant(
    name: str,
    wanted: Values,
    found: Iterable[str],
    as_number: Callable[[str], float | None],
    at: Place,
) -> Sequence[str]:
    """Gives the values that a rule lists, or those of ``found`` that lie in its range."""
    if isinstance(wanted, str):
        return [wanted]
    if isinstance(wanted, ValueRule):
        numbers = {} if wanted.only else {value: as_number(value) for value in found}
        if words := [value for value, number in numbers.items() if number is None]:
            raise DataError(
                f"{at}: a range needs numbers, but {name!r} has the values {listing(words, 3)}. "
                "List the values that you want instead."
            )
        return wanted.only or [v for v, n in numbers.items() if n is not None and wanted.spans(n)]
    ends = sorted(number for number in map(as_number, wanted) if number is not None)
    if len(ends) == len(wanted) == 2:
        low, high = sorted(wanted, key=lambda value: as_number(value) or 0)
        for value in found:
            if (number := as_number(value)) is not None and ends[0] < number < ends[1]:
                raise DataError(
                    f"{at}: {name!r} also has the value {value}, which is between {low} and "
                    f"{high}. For a range, write {{min: {low}, max: {high}}}. For only these two "
                    f"values, write {{in: [{low}, {high}]}}."
                )
    return wanted
