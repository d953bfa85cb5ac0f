"""The parts that all versions of the stored file share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec
import numpy as np
from msgspec import Struct

from pytest_detgate.core.boxes import Boxes, Floats, Ints, Mask

REWRITE = "run `pytest --detgate-update` with the released model"
UPDATE = f"To store it again, {REWRITE}."
RESTORE = f"Restore it from git, or {REWRITE}."

_Side = Annotated[float, msgspec.Meta(gt=0, le=1e9)]
Size = tuple[_Side, _Side]


class Settings(Struct, kw_only=True):
    """The keys at the top of the file that are read back. The counts are only for people."""

    min_score: float | dict[str, float] | None
    units: Literal["pixels", "normalized"]
    all_scores: bool
    has_negative_scores: bool = False
    """The model gave negative scores, which the file may lack. So they are no percentages."""
    truth_names: dict[int, str] = {}
    """The name of each class id in the truth. The model's ids may have taken those names."""
    first_frame: int | None = None
    """The truth gave this number to a video's first frame, and the stored frames count from it."""


class Contents(Struct, frozen=True):
    """The images and the detections of a stored file, in the model's own order."""

    images: Sequence[str]
    boxes: Boxes
    labels: Sequence[str]
    line: Ints | None
    """Each box is on this line of the file. It is None if a formatter has changed the lines."""
    unproven: Mask
    """It flags each image with no proof that the model saw it."""
    size: Floats | None
    """Each box has the image size that turned the model's fractions into pixels, or NaN."""


def laps(key: Ints) -> Ints | None:
    """Counts for each row how often the key has gone down before it. Gives None if it never does.

    A stable sort by lap restores the model's order across the lines of the file, which breaks ties
    in curves. Row numbers would do that too, but one more detection would change every later line.
    """
    goes_back = np.diff(key, prepend=0) < 0
    return np.cumsum(goes_back) if goes_back.any() else None


def first_line(data: bytes, start: bytes, entries: int) -> int | None:
    """Finds the line of the last list's first entry, unless a formatter has changed its lines."""
    offset = data.find(start)
    if offset < 0 or data.count(b"\n", offset) != entries + 4:
        return None
    return data.count(b"\n", 0, offset) + 3
