"""The value of a metric for one model, as a gate asks for it."""

from __future__ import annotations

from collections.abc import Iterable
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np
from msgspec import Struct

from pytest_detgate.core.boxes import Floats, Ints, Mask
from pytest_detgate.metrics import curves
from pytest_detgate.metrics.definitions import Metric
from pytest_detgate.model_run import Counter, Outcomes, Ranking, Scope
from pytest_detgate.spec.gates import Gate

Value = Fraction | float
"""Exact for everything but curves, so that 4 of 50 is 8% and not a hair more."""


class Measured(Struct, frozen=True):
    value: Value | None
    parts: tuple[int, int] | None = None
    """Numerator and denominator, unless the value is a mean or comes from a curve."""
    mean_of: int = 0


class Meter(Counter):
    def __init__(self, outcomes: Outcomes) -> None:
        super().__init__(outcomes)
        self.curve_value = cache(self._curve_value)

    def measure(self, metric: Metric, scope: Scope, gate: Gate) -> Measured:
        if metric.is_curve:
            values = [
                self.curve_value(metric, *curve, self.interpolation(gate), gate.fppi)
                for curve in self.curves_in(metric, scope, gate)
            ]
            return Measured(float(np.mean(values)) if values else None)
        if gate.average == "images":
            return exact_mean(*metric.parts_of(self.by_image(scope)))
        if gate.average == "cells":
            return self.mean_over(metric, self.cells_in(scope))
        numerator, denominator = parts = self.parts(metric, scope)
        return Measured(Fraction(numerator, denominator) if denominator else None, parts)

    def parts(self, metric: Metric, scope: Scope) -> tuple[int, int]:
        if metric.is_over_images:
            numerators, denominators = metric.parts_of(self.by_image(scope))
            return int(numerators.sum()), int(denominators.sum())
        return metric.parts_of(self.total(scope))

    def mean_over(self, metric: Metric, cells: Iterable[Scope]) -> Measured:
        parts = np.array([self.parts(metric, cell) for cell in cells]).reshape(-1, 2)
        return exact_mean(parts[:, 0], parts[:, 1])

    def interpolation(self, gate: Gate) -> str:
        is_coco = self.outcomes.spec.match.protocol == "coco"
        return gate.interpolation or ("101-point" if is_coco else "all-points")

    def curves_in(
        self, metric: Metric, scope: Scope, gate: Gate
    ) -> list[tuple[Scope, float | None]]:
        """The scope and IoU of each curve whose values are averaged."""
        scopes = [scope]
        if metric.name == "ap":
            scopes = [Scope(index, scope.size, scope.slice) for index in self.classes_in(scope)]
        scopes = [part for part in scopes if self.total(part).truths]
        return [(part, iou) for iou in gate.iou or [None] for part in scopes]

    def _curve_value(self, metric: Metric, scope: Scope, iou: float | None, *options: Any) -> float:
        ranking = self.outcomes.ranking(scope, iou)
        return value_of_curve(metric, ranking.is_hit, ranking, *options)


def value_of_curve(
    metric: Metric, is_hit: Mask, totals: Ranking, interpolation: Any, fppi: float | None
) -> float:
    if metric.name == "ap":
        return curves.average_precision(is_hit, totals.truths, interpolation)
    if metric.name == "lamr":
        return curves.log_average_miss_rate(is_hit, totals.truths, totals.images)
    return curves.miss_rate_at_fppi(is_hit, totals.truths, totals.images, fppi or 0)


def ratio(numerators: Floats, denominators: Floats) -> tuple[Floats, Floats]:
    """The ratios, 0 where undefined, and 1 or 0 for whether each is defined."""
    return (
        np.where(denominators > 0, numerators / np.maximum(denominators, 1), 0.0),
        np.where(denominators > 0, 1.0, 0.0),
    )


def exact_mean(numerators: Ints, denominators: Ints) -> Measured:
    """The mean of the ratios that are defined."""
    defined = denominators > 0
    distinct, group = np.unique(denominators[defined], return_inverse=True)
    sums = np.bincount(group, weights=numerators[defined])
    ratios = [Fraction(int(top), int(bottom)) for top, bottom in zip(sums, distinct, strict=True)]
    count = int(defined.sum())
    return Measured(sum(ratios, Fraction()) / count if count else None, mean_of=count)
