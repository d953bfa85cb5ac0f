"""When a detection is close enough to a truth."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import force_setattr

from pytest_detgate.boxes import Ints, Mask
from pytest_detgate.matching.pairs import NOISE, Pairs

DEFAULT_IOU = 0.5
DEFAULT_NWD_SCALE = 12.8

_HIGHEST_IOU = 1 - 1e-10  # As in pycocotools, so that equal boxes always qualify.


class Reach(NamedTuple):
    """The pairs worth scoring: those that meet either bound. None leaves a bound out."""

    iou: float | None = None
    """The least IoU. 0 asks for every pair that overlaps."""
    distance: float | None = None
    """The greatest distance between centres."""


class Criteria(Struct, frozen=True):
    """Any one that is not None qualifies a pair. With none stated, ``iou`` is 0.5."""

    iou: float | None = None
    center_distance: float | None = None
    nwd: float | None = None
    nwd_scale: float = DEFAULT_NWD_SCALE

    def __post_init__(self) -> None:
        if self.iou is None and not self.by_distance:
            force_setattr(self, "iou", DEFAULT_IOU)

    @property
    def by_distance(self) -> bool:
        return self.center_distance is not None or self.nwd is not None

    @property
    def wasserstein(self) -> float | None:
        """The distance at which NWD falls to its threshold. Centres are never further apart."""
        return None if self.nwd is None else -self.nwd_scale * math.log(self.nwd)

    def qualifies(self, pairs: Pairs) -> Mask:
        fits = np.zeros(len(pairs), bool)
        if self.iou is not None:
            fits |= pairs.iou >= min(self.iou * (1 - pairs.noise), _HIGHEST_IOU)
        if self.center_distance is not None:
            fits |= pairs.distance <= self.center_distance + NOISE
        if self.wasserstein is not None:
            fits |= pairs.wasserstein <= self.wasserstein + NOISE
        return fits


class TruthCriteria(Struct, frozen=True, eq=False):
    """The criteria in force for each truth: ``options[choice[row]]``."""

    options: tuple[Criteria, ...]
    choice: Ints

    @classmethod
    def same_for_all(cls, criteria: Criteria, truths: int) -> TruthCriteria:
        return cls((criteria,), np.broadcast_to(np.int32(0), truths))

    def of(self, truth: int) -> Criteria:
        return self.options[int(self.choice[truth])]

    @property
    def by_distance(self) -> bool:
        return any(option.by_distance for option in self.options)

    @property
    def reach(self) -> Reach:
        """Takes in every pair that can qualify."""
        ious = [option.iou for option in self.options if option.iou is not None]
        distances = [
            distance
            for option in self.options
            for distance in (option.center_distance, option.wasserstein)
            if distance is not None
        ]
        return Reach(min(ious, default=None), max(distances, default=None))

    def qualifies(self, pairs: Pairs) -> Mask:
        fits = self.options[0].qualifies(pairs)
        for number, option in enumerate(self.options[1:], 1):
            fits = np.where(self.choice[pairs.truth] == number, option.qualifies(pairs), fits)
        return fits

    def covers(self, pairs: Pairs) -> Mask:
        """Whether enough of the detection lies in the truth, taken as a crowd."""
        least = np.array([min(option.iou or DEFAULT_IOU, _HIGHEST_IOU) for option in self.options])
        covered: Mask = pairs.coverage >= least[self.choice[pairs.truth]] * (1 - pairs.noise)
        return covered
