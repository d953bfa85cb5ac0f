"""Metrics over every score. ``is_hit`` flags the counted detections, best score first.

Each is NaN where there are no truths.
"""

from __future__ import annotations

import math

import numpy as np

from pytest_detgate.core.boxes import Floats, Mask

_RECALL_STEPS = {
    "11-point": np.arange(11) / 10,
    # pycocotools' own floats: ten of them lie a hair above their hundredth, which moves its AP.
    "101-point": np.linspace(0, 1, 101),
}
_LAMR_FPPI = np.logspace(-2, 0, 9)
_LAMR_FLOOR = 1e-10


def average_precision(is_hit: Mask, truths: int, interpolation: str = "all-points") -> float:
    if not truths:
        return math.nan
    ranks = np.flatnonzero(is_hit) + 1
    hits = np.arange(1, len(ranks) + 1)
    best_precision = np.maximum.accumulate((hits / ranks)[::-1])[::-1]
    if interpolation == "all-points":
        return float(best_precision.sum() / truths)
    reached_at = np.searchsorted(hits / truths, _RECALL_STEPS[interpolation])
    return float(np.append(best_precision, 0)[reached_at].mean())


def miss_rate_at_fppi(is_hit: Mask, truths: int, images: int, fppi: float) -> float:
    """The miss rate at the last detection that keeps false positives per image within ``fppi``."""
    return float(_miss_rates(is_hit, truths, images, np.array([fppi]))[0])


def log_average_miss_rate(is_hit: Mask, truths: int, images: int) -> float:
    """The geometric mean of the miss rates at nine FPPI from 0.01 to 1."""
    rates = np.maximum(_miss_rates(is_hit, truths, images, _LAMR_FPPI), _LAMR_FLOOR)
    return float(np.clip(np.exp(np.log(rates).mean()), rates.min(), rates.max()))


def _miss_rates(is_hit: Mask, truths: int, images: int, fppi: Floats) -> Floats:
    if not truths:
        return np.full(len(fppi), math.nan)
    ranks = np.flatnonzero(is_hit)
    false_before_hit = ranks - np.arange(len(ranks))
    allowed = fppi * images * (1 + 1e-12)  # 0.29 * 100 falls just short of 29.
    return (truths - np.searchsorted(false_before_hit, allowed, "right")) / truths
