"""Reads a baseline that the first release stored for CVAT's MOT export.

That release subtracted one pixel from the truths and `mot` results, and named them `pedestrian`.
"""

from __future__ import annotations

import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.frames import FrameIds
from pytest_detgate.core.image_ids import positions_in
from pytest_detgate.dataset.predicted_frames import only_class
from pytest_detgate.formats.parsed import ParsedSource


def as_mot_results(stored: ParsedSource, truth: ParsedSource) -> ParsedSource | None:
    """Gives the stored boxes as `mot` results are read today, or None if that is no different."""
    frames = truth.images
    if not isinstance(frames, FrameIds) or all(own.first_pixel != 0 for own in frames.videos):
        return None
    position = positions_in(frames, stored.images)[stored.boxes.image]
    from_zero = np.array([video.first_pixel == 0 for video in frames.videos])
    shift = from_zero[frames.locate(position.clip(0))[0], None]
    stored = replace(stored, boxes=stored.boxes.with_columns(xyxy=stored.boxes.xyxy + shift))
    if (only := only_class(frames)) and list(stored.labels) == ["pedestrian"]:
        return replace(stored, labels=[only], names={0: only})
    return stored
