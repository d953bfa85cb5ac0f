"""The result of matching."""

from __future__ import annotations

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from pytest_detgate.boxes import Ints, Mask


class Matches(Struct, frozen=True, eq=False):
    """What became of each box. A detection that is neither a hit nor false was dropped."""

    truth_of: Ints
    """Per detection, the row of the counted truth that it found, or -1."""
    detection_of: Ints
    """Per truth, the row of the detection that found it, or -1."""
    is_hit: Mask
    is_false: Mask
    is_missed: Mask

    def __post_init__(self) -> None:
        for array in astuple(self):
            array.flags.writeable = False

    @property
    def true_positives(self) -> int:
        return int(np.count_nonzero(self.is_hit))

    @property
    def false_positives(self) -> int:
        return int(np.count_nonzero(self.is_false))

    @property
    def misses(self) -> int:
        return int(np.count_nonzero(self.is_missed))
