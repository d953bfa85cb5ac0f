"""Limit keys such as ``max_miss_rate`` and their values, held as exact fractions."""

from __future__ import annotations

import re
from fractions import Fraction
from typing import Literal

from msgspec import Struct

from pytest_detgate.spec.metrics import METRICS, Metric

_NUMBER = re.compile(r"\+?((?:\d{1,30}\.?\d{0,30}|\.\d{1,30})(?:[eE][-+]?\d{1,2})?)\s*(%?)")


class LimitKey(Struct, frozen=True):
    side: Literal["max", "min"]
    metric: Metric
    change: Literal["increase", "decrease"] | None = None
    """For a limit on the change since the baseline, its direction."""

    def __str__(self) -> str:
        return "_".join(filter(None, (self.side, self.metric.name, self.change)))

    @property
    def needs_baseline(self) -> bool:
        return self.change is not None or self.metric.is_new

    @property
    def stops_a_rise(self) -> bool:
        return self.side == "max" and self.change != "decrease"

    @property
    def is_on_good_side(self) -> bool:
        """Whether an improvement is what would breach it."""
        return self.metric.better == ("higher" if self.stops_a_rise else "lower")

    @property
    def opposite(self) -> LimitKey:
        if self.change:
            return LimitKey("max", self.metric, "decrease" if self.stops_a_rise else "increase")
        return LimitKey("min" if self.side == "max" else "max", self.metric)


def _keys_of(metric: Metric) -> list[LimitKey]:
    keys = [LimitKey("max", metric), LimitKey("min", metric)]
    # Both models face the same truths, and a count of new mistakes is a change already.
    if metric.name != "truths" and not metric.is_new:
        keys += [LimitKey("max", metric, "increase"), LimitKey("max", metric, "decrease")]
    return keys


LIMIT_KEYS = {str(key): key for metric in METRICS.values() for key in _keys_of(metric)}


class Limit(Struct, frozen=True):
    key: LimitKey
    value: Fraction
    is_share: bool = False
    """The value is a share of the baseline's count, as in ``max_misses_increase: 5%``."""


def parse_limit(key: LimitKey, written: object) -> Limit:
    """Raises ValueError with what is wrong and how to write it."""
    unit = key.metric.unit
    example = {"count": "12", "rate": "0.08 or 8%", "number": "0.1"}[unit]
    found = _NUMBER.fullmatch(written.strip()) if isinstance(written, str) else None
    if not found:
        raise ValueError(f"must be a number of 0 or more, such as {example}, not {written!r}.")
    digits, percent = found.groups()
    value = Fraction(digits) / (100 if percent else 1)
    if unit == "rate":
        if value > 100 or (percent and value > 1):
            raise ValueError(f"is a rate, so {written} is out of range. Write it like {example}.")
        if not percent and (value > 1 or (value == 1 and key.side == "max")):
            whole = ", or 100% to allow anything" if value == 1 else ""
            raise ValueError(f"is a rate. Write {digits}% or {float(value / 100):g}{whole}.")
    elif percent and not (unit == "count" and key.change):
        raise ValueError(f"is a plain number, such as {example}, and takes no %.")
    elif unit == "count" and not percent and value.denominator != 1:
        raise ValueError(f"is a count, so it must be a whole number, not {written}.")
    return Limit(key, value, is_share=unit == "count" and bool(percent))
