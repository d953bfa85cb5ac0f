"""Everything that a spec's checks are judged on: one or two models on one validation set."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np
from msgspec import Struct

from pytest_detgate.core.boxes import Ints, Mask
from pytest_detgate.core.dataset import Detections
from pytest_detgate.gates.checks import Check
from pytest_detgate.metrics.changes import Changes
from pytest_detgate.metrics.measuring import Meter
from pytest_detgate.model_run import Scope


class Model(Struct, frozen=True, dict=True):
    detections: Detections
    meter: Meter
    has_all_scores: bool = True
    """False for a stored baseline that was cut at its min_score."""
    mix_up: str | None = None
    """How its files are evidently being misread, which would make every count wrong."""

    @cached_property
    def is_blind(self) -> bool:
        """The set has truths, and no detection counts."""
        return self.meter.total(Scope()).truths > 0 and not self.meter.outcomes.deployed.any()

    @cached_property
    def has_detections(self) -> Mask:
        """Per image: at any score, and of ignored classes too."""
        images = len(self.meter.outcomes.dataset.images)
        return np.bincount(self.detections.labelled.image, minlength=images) > 0


class Comparison(Struct, frozen=True, dict=True):
    checks: Sequence[Check]
    candidate: Model
    sequences: Ints | None
    baseline: Model | None = None
    why_no_baseline: str = ""
    selected: Collection[str] = ()
    """Ids of the checks whose verdicts will be shown; all if empty."""

    @cached_property
    def changes(self) -> Changes | None:
        if self.baseline is None:
            return None
        return Changes(self.candidate.meter.outcomes, self.baseline.meter.outcomes)

    @cached_property
    def class_ids(self) -> dict[str | None, int | None]:
        classes = self.candidate.meter.outcomes.dataset.classes
        return {None: None, **{name: index for index, name in enumerate(classes)}}

    @cached_property
    def unit_of(self) -> Ints:
        """For each image, the independent unit that it belongs to: its sequence, or itself."""
        images = len(self.candidate.meter.outcomes.dataset.images)
        return np.arange(images) if self.sequences is None else self.sequences

    def scope(self, check: Check) -> Scope:
        return Scope(self.class_ids[check.class_name], check.size, check.slice)
