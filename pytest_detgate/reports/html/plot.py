"""The geometry of the charts."""

from __future__ import annotations

import math
from collections.abc import Iterable

from pytest_detgate.result import Bound, Curve, SizeBand, TradeOff

_MISS_RATE_AXES = (0.02, 0.04, 0.1, 0.2, 0.4, 0.6, 0.8, 1.0)
_LEAST_TICK_GAP = 34
_INSET = 8
"""Keeps a marker at zero clear of the axes."""


def _axis_for(miss_rate: float) -> float:
    return next((top for top in _MISS_RATE_AXES if top >= miss_rate), 1.0)


def bar_scale(bands: Iterable[SizeBand]) -> float:
    """The miss rate that fills a bar."""
    return _axis_for(max(max(b.misses, b.baseline_misses or 0) / b.truths for b in bands))


class Plot:
    """Miss rate against false positives per image, in SVG units.

    False positives lie on a log scale that starts at zero, since a gate often allows none.
    """

    left, top, right, bottom = 50, 10, 350, 200

    def __init__(self, chart: TradeOff) -> None:
        self._chart = chart
        curves = [curve for curve in (chart.candidate, chart.baseline) if curve]
        marked = [self.operating_point(curve) for curve in curves]
        marked += [(bound.fppi or 0, bound.miss_rate or 0) for bound in chart.bounds]
        fppi, miss_rate = (max(axis) for axis in zip(*marked, strict=True))
        reach = max((curve.steps[-1][0] for curve in curves if curve.steps), default=0)
        self._most_false_positives = max(3 * fppi * chart.images, reach, 5)
        self._most_miss_rate = _axis_for(max(1.5 * miss_rate, 2 / chart.truths))

    def operating_point(self, curve: Curve) -> tuple[float, float]:
        return curve.false_positives / self._chart.images, curve.misses / self._chart.truths

    def x(self, fppi: float) -> float:
        share = math.log1p(fppi * self._chart.images) / math.log1p(self._most_false_positives)
        return round(self.left + _INSET + share * (self.right - self.left - 2 * _INSET), 1)

    def y(self, miss_rate: float) -> float:
        share = miss_rate / self._most_miss_rate
        return round(self.bottom - _INSET - share * (self.bottom - self.top - 2 * _INSET), 1)

    def path(self, curve: Curve) -> str:
        """Steps: between two thresholds, more false positives buy nothing."""
        chart = self._chart
        return f"M{self.x(0)} {self.y(1)}" + "".join(
            f"H{self.x(false_positives / chart.images)}V{self.y(misses / chart.truths)}"
            for false_positives, misses in curve.steps
        )

    def line(self, bound: Bound) -> str:
        if bound.miss_rate is None:
            return f"M{self.x(bound.fppi or 0)} {self.top}V{self.bottom}"
        if bound.fppi is None:
            return f"M{self.left} {self.y(bound.miss_rate)}H{self.right}"
        return f"M{self.x(bound.fppi)} {self.y(bound.miss_rate)}m-6 0h12m-6 0V{self.bottom}"

    @property
    def allowed(self) -> str | None:
        """Where the operating point meets every limit on one axis, if there is any."""
        bounds = self._chart.bounds
        tops = [self.y(b.miss_rate or 0) for b in bounds if b.fppi is None]
        rights = [self.x(b.fppi or 0) for b in bounds if b.miss_rate is None]
        top, right = max(tops, default=self.top), min(rights, default=self.right)
        return f"M{self.left} {top}H{right}V{self.bottom}H{self.left}z" if tops or rights else None

    @property
    def x_ticks(self) -> list[tuple[float, str]]:
        ticks = [(self.x(0), "0")]
        multiples = (1, 3) if self._most_false_positives < 300 else (1,)
        for fppi in (multiple * 10.0**power for power in range(-7, 8) for multiple in multiples):
            if ticks[-1][0] + _LEAST_TICK_GAP <= self.x(fppi) <= self.right - _INSET:
                ticks.append((self.x(fppi), f"{fppi:g}"))
        return ticks

    @property
    def y_ticks(self) -> list[tuple[float, str]]:
        rates = [self._most_miss_rate * quarter / 4 for quarter in range(5)]
        return [(self.y(rate), f"{rate * 100:g}%") for rate in rates]
