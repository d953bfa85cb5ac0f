"""Defines one entry of `gates`: its scopes, its limits and their options."""

import re
from collections.abc import Callable
from fractions import Fraction
from functools import cached_property
from itertools import filterfalse
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from pytest_detgate.core.wording import did_you_mean
from pytest_detgate.metrics import METRICS
from pytest_detgate.metrics.metric import Metric, Options
from pytest_detgate.spec.section import (
    ALL,
    EACH,
    ClassName,
    KeyMistakes,
    Name,
    OneOrMore,
    Positive,
    Section,
    Threshold,
    Written,
    is_a_reason,
)
from pytest_detgate.spec.video import parse_time

_NUMBER = re.compile(r"\+?((?:\d{1,30}\.?\d{0,30}|\.\d{1,30})(?:[eE][-+]?\d{1,2})?)\s*(%?)")

Interpolation = Literal["all-points", "11-point", "101-point"]

_PYTEST_OWN_MARKS = ("skip", "skipif", "xfail", "parametrize", "usefixtures", "filterwarnings")
_IOU_RANGE = re.compile(r"(\d?\.\d{1,3}|1)(?::(0?\.\d{1,3}))?:(\d?\.\d{1,3}|1)")


class LimitKey(Struct, frozen=True):
    """The name of a limit, such as ``max_miss_rate`` or ``max_recall_decrease``."""

    bound: Literal["max", "min"]
    metric: Metric
    change: Literal["increase", "decrease"] | None = None
    """A limit on the change since the baseline has the direction of that change here."""

    def __str__(self) -> str:
        return "_".join(filter(None, (self.bound, self.metric.name, self.change)))

    @property
    def needs_baseline(self) -> bool:
        return self.change is not None or self.metric.needs_baseline

    @property
    def stops_a_rise(self) -> bool:
        return self.bound == "max" and self.change != "decrease"

    @property
    def is_on_good_side(self) -> bool:
        """Says whether a better model would breach this limit, as with ``max_recall``."""
        return self.metric.better == ("higher" if self.stops_a_rise else "lower")

    @property
    def is_helped_by_detecting_less(self) -> bool:
        """Says whether a model could meet this limit by detecting less, or nothing at all."""
        stops_a_loss = self.stops_a_rise != (self.metric.better == "higher")
        return self.metric.detecting_less_improves and stops_a_loss

    @property
    def opposite(self) -> "LimitKey":
        if self.change:
            return LimitKey("max", self.metric, "decrease" if self.stops_a_rise else "increase")
        return LimitKey("min" if self.bound == "max" else "max", self.metric)


def _keys_of(metric: Metric) -> list[LimitKey]:
    keys = [LimitKey("max", metric), LimitKey("min", metric)]
    if metric.can_change:
        keys += [LimitKey("max", metric, "increase"), LimitKey("max", metric, "decrease")]
    return keys


LIMIT_KEYS = {str(key): key for metric in METRICS.values() for key in _keys_of(metric)}


class Limit(Struct, frozen=True):
    """One limit of a gate. Its value is an exact fraction."""

    key: LimitKey
    value: Fraction
    is_share: bool = False
    """The value is a share of the baseline's count, as in ``max_misses_increase: 5%``."""


def parse_limit(key: LimitKey, written: object) -> Limit:
    """Reads a limit's value. Raises ValueError that says how to write it."""
    unit = key.metric.unit
    if unit == "time":
        return Limit(key, parse_time(written))
    example = {"count": "12", "rate": "0.08 or 8%", "number": "0.1"}[unit]
    found = _NUMBER.fullmatch(written.strip()) if isinstance(written, str) else None
    if not found:
        raise ValueError(f"must be a number of 0 or more, such as {example}, not {written!r}.")
    digits, percent = found.groups()
    value = Fraction(digits) / (100 if percent else 1)
    if unit == "rate":
        if value > 100 or (percent and value > 1):
            raise ValueError(f"is a rate, so {written} is out of range. Write it like {example}.")
        if not percent and (value > 1 or (value == 1 and key.bound == "max")):
            whole = ", or 100% to allow anything" if value == 1 else ""
            clear = f"{digits}% or {float(value / 100):g}{whole}"
            raise ValueError(f"is a rate, so {digits} is unclear. Write {clear}.")
    elif percent and not (unit == "count" and key.change):
        raise ValueError(f"is a plain number, such as {example}, and takes no %.")
    elif unit == "count" and not percent and value.denominator != 1:
        raise ValueError(f"is a count, so it must be a whole number, not {written}.")
    return Limit(key, value, is_share=unit == "count" and bool(percent))


def _mark(name: str) -> str:
    if name in _PYTEST_OWN_MARKS:
        raise ValueError(
            f"cannot have pytest's own mark {name!r}. For an expected breach, use `xfail: REASON`."
        )
    if not re.fullmatch(r"[^\W\d_][\w-]*", name):
        raise ValueError(
            f"has {name!r}. A mark must start with a letter. It may also have digits, _ and -."
        )
    return name


def _iou_thresholds(written: Any) -> Any:
    if not isinstance(written, str):
        return written
    if ":" not in written:
        return [written]
    found = _IOU_RANGE.fullmatch(written.replace(" ", ""))
    first, step, last = map(Fraction, found.groups("0.05")) if found else map(Fraction, (0, 0, 0))
    if not step or last < first or (last - first) % step or (last - first) / step > 100:
        raise ValueError("must be a number, a list, or a range such as 0.5:0.95 or 0.5:0.05:0.95.")
    # In floats, as pycocotools steps: its 0.9 is 0.8999999999999999.
    steps = (last - first) // step
    stride = (float(last) - float(first)) / max(steps, 1)
    return [*(float(first) + stride * index for index in range(steps)), float(last)]


def _from_percent(written: Any) -> Any:
    found = re.fullmatch(r"(\d{1,3}(?:\.\d{1,9})?)\s*%", str(written))
    return float(Fraction(found[1]) / 100) if found else written


def _percentile(value: float) -> float:
    if not 1 <= value <= 100:  # Someone who writes 0.9 means 90.
        raise ValueError(f"must be from 1 to 100, such as 90, not {value:g}.")
    return value


_OR_PERCENT = Written(float | str, _from_percent)
_Ious = Annotated[
    tuple[Threshold, ...],
    Written(float | str | list[float], _iou_thresholds),
    Meta(min_length=1, max_length=101),
]
_Percentile = Annotated[
    float, Written(float | str, lambda written: str(written).removesuffix("%")), _percentile
]


class Gate(Section, frozen=True):
    """One entry of `gates`: the scopes to measure, one or more limits, and options."""

    classes: OneOrMore[ClassName] = field(default=(ALL,), name="class")
    """The classes to test: their names, `each`, or `all` for all together (the default)."""
    excepted: OneOrMore[ClassName] = field(default=(), name="except")
    """The classes to leave out of `class: each`."""
    sizes: OneOrMore[Name] = field(default=(ALL,), name="size")
    """The sizes to test: their names, `each`, or `all` for all together (the default)."""
    slices: OneOrMore[Name] = field(default=(ALL,), name="slice")
    """The slices to test: their names, `each`, or `all` for the whole set (the default)."""
    videos: OneOrMore[Name] = field(default=(ALL,), name="video")
    """The videos to test: their names, `each`, or `all` for all together (the default)."""
    name: Name | None = None
    """A name that is added to the ids of this gate's tests."""
    marks: OneOrMore[Annotated[str, _mark]] = ()
    """Marks that let you select this gate's tests with `pytest -m`."""
    xfail: Name | None = None
    """The reason why you expect a breach. The test fails if there is no breach."""
    average: Literal["cells", "images"] | None = None
    """Use the mean of the rates of the cells or images, instead of the pooled rate."""
    confidence: Annotated[float, _OR_PERCENT, Meta(ge=0.5, lt=1)] | None = None
    """Pass only if the one-sided confidence bound at this level meets the limit, such as 0.95."""
    significance: Annotated[float, _OR_PERCENT, Meta(ge=0.0001, le=0.5)] | None = None
    """Fail only if a paired test at this level shows a regression, such as 0.05."""
    interpolation: Interpolation | None = None
    """How `ap` is computed from the precision-recall curve."""
    iou: _Ious = ()
    """The IoU thresholds that `ap` is averaged over, such as 0.5:0.95."""
    fppi: Positive | None = None
    """The false positives per image at which `miss_rate_at_fppi` is measured."""
    percentile: _Percentile | None = None
    """For `time_to_detect` and `dropout`: test this percentile of the targets, not the worst."""

    @classmethod
    def valid_keys(cls) -> list[str]:
        return [*super().valid_keys(), *LIMIT_KEYS]

    @classmethod
    def advice_on(cls, unknown_key: str) -> str:
        if re.search("(^|_)(m?ap)(_?50|$)", unknown_key.lower()):
            return " Did you mean 'min_ap'? Over several classes, it is their mean."
        misleading = {name for name, key in LIMIT_KEYS.items() if key.is_on_good_side}
        useful = [key for key in cls.valid_keys() if key not in misleading]
        return did_you_mean(unknown_key, useful) or " A limit is max_<metric> or min_<metric>."

    @cached_property
    def options(self) -> Options:
        percentile = None if self.percentile is None else Fraction(str(self.percentile))
        return Options(self.average, self.interpolation, self.iou, self.fppi, percentile)

    @cached_property
    def limits(self) -> tuple[Limit, ...]:
        limits, mistakes = [], {}
        for name in filter(LIMIT_KEYS.get, self.written):
            try:
                limits.append(parse_limit(LIMIT_KEYS[name], self.written[name]))
            except ValueError as error:
                mistakes[name] = f"`{name}` {error}"
        if mistakes:
            raise KeyMistakes(mistakes)
        return tuple(limits)

    def check(self) -> None:
        if not self.limits:
            raise ValueError("has a gate with no limit. Add one, such as `max_miss_rate: 8%`.")
        if self.xfail and not is_a_reason(self.xfail):
            raise KeyMistakes({"xfail": "`xfail` needs a reason in words. Give one, or remove it."})
        if self.excepted and EACH not in self.classes:
            raise KeyMistakes({"except": "`except` needs `class: each` in the same gate."})
        self._check_limits()
        self._check_options()

    def _check_limits(self) -> None:
        values = {limit.key: limit.value for limit in self.limits}
        for key, value in values.items():
            if key.is_on_good_side and (key.change or key.opposite not in values):
                pin = "" if key.change else " For a range, give both."
                better = f"`{key}` would fail a better model. Did you mean `{key.opposite}`?{pin}"
                raise KeyMistakes({str(key): better})
            if key.bound == "min" and value > values.get(key.opposite, value):
                above = f"`{key}` is above `{key.opposite}`, so no value could pass."
                raise KeyMistakes({str(key): above})
            for option in filterfalse(self.states, key.metric.requires):
                raise KeyMistakes({str(key): f"`{key}` needs `{option}` in its gate, such as 0.1."})

    def _check_options(self) -> None:
        keys = [limit.key for limit in self.limits]
        for option, (what, applies, may_stand_beside) in _OPTIONS.items():
            if not self.states(option):
                continue
            if not any(map(applies, keys)):
                idle = f"`{option}` is for {what}. This gate has none, so remove `{option}`."
                raise KeyMistakes({option: idle})
            for key in keys:
                if not applies(key) and not may_stand_beside(key):
                    apart = f"`{option}` is for {what}. Move `{key}` to a gate of its own."
                    raise KeyMistakes({str(key): apart})
        if self.average and self.confidence:
            mean = "`confidence` works on a pooled rate, not on a mean. Remove `average`."
            raise KeyMistakes({"confidence": mean})


_Test = Callable[[LimitKey], bool]

# Each option has words for its limits, a test for those limits, and a test for other limits that
# may be in the same gate because nobody would expect the option to change them.
_OPTIONS: dict[str, tuple[str, _Test, _Test]] = {
    "average": (
        "limits on rates made of counts, such as miss_rate",
        lambda key: key.metric.accepts("average"),
        lambda key: False,
    ),
    "confidence": (
        "max_ and min_ limits on proportions such as miss_rate, and on false_alarms_per_hour",
        lambda key: key.metric.has_bounds and not key.change,
        lambda key: key.metric.unit == "count",
    ),
    "significance": (
        "_increase and _decrease limits",
        lambda key: bool(key.change),
        lambda _: True,
    ),
    "interpolation": (
        "limits on ap",
        lambda key: key.metric.accepts("interpolation"),
        lambda _: True,
    ),
    "iou": (
        "limits on ap (other limits use `match.iou`)",
        lambda key: key.metric.accepts("iou"),
        lambda _: False,
    ),
    "fppi": (
        "limits on miss_rate_at_fppi",
        lambda key: key.metric.accepts("fppi"),
        lambda _: True,
    ),
    "percentile": (
        "limits on time_to_detect and dropout",
        lambda key: key.metric.accepts("percentile"),
        lambda _: True,
    ),
}
