"""What the coordinates mean: fractions or pixels, of what size, and counted how."""

from __future__ import annotations

import numpy as np

from pytest_detgate.cli.init.draft import SIDES, Draft, Side
from pytest_detgate.sources.reading import Reading

_DEVKIT = ("voc", "voc-results")
_LARGEST_FRACTION = 2


def read_in_units(draft: Draft, side: Side) -> Reading:
    """With the pixel convention that a flag gives, and as fractions where a table holds those."""
    keys = draft.keys[side]
    draft.set(side, "encoding", draft.flags.encoding)
    if keys["format"] == "yolo":
        draft.set(side, "keypoints", draft.flags.keypoints)
    may_be_inclusive = keys["format"] in _DEVKIT or _has_corners(draft, side)
    both = draft.flags.pixels if may_be_inclusive else None
    draft.set(side, "pixels", draft.flag(side, "pixels") or both)
    reading = draft.reading(side)
    if keys["format"] != "table" or not 0 < reading.boxes.xyxy.max(initial=0) <= _LARGEST_FRACTION:
        return reading
    keys.pop("pixels", None)
    draft.set(side, "normalized", True, "every coordinate is a fraction")
    return draft.reading(side)


def settle_pixels(draft: Draft, truth: Reading, predictions: Reading) -> None:
    formats = tuple(draft.keys[side]["format"] for side in SIDES)
    unknown = []
    for side, reading, kind in zip(SIDES, (truth, predictions), formats, strict=True):
        if "pixels" in draft.keys[side] or not (kind in _DEVKIT or _has_corners(draft, side)):
            continue
        if _spans_the_frame(reading):
            draft.set(side, "pixels", "edges", "boxes reach both 0 and the full width or height")
        elif formats == _DEVKIT and draft.keys["truth"].get("pixels") != "edges":
            draft.set(side, "pixels", "inclusive", "assumed, as in the VOC devkit; else --pixels")
        elif kind == "table" and (reading.boxes.xyxy % 1).any():
            draft.set(side, "pixels", "edges", "assumed, as corners fall between pixels")
        else:
            unknown.append(side)
    if unknown:
        alone = len(unknown) == 1 and any("pixels" in draft.keys[side] for side in SIDES)
        draft.ask(
            f"--{unknown[0] + '-' if alone else ''}pixels inclusive|edges",
            f"Corners in {' and '.join(map(str.upper, unknown))} "
            "do not say whether a box from 1 to 11 is 11 px wide (inclusive: the VOC devkit) or "
            "10 px (edges: labelImg, CVAT and most detectors).",
        )


def settle_image_size(draft: Draft, truth: Reading, predictions: Reading) -> None:
    draft.set("truth", "image_size", draft.flags.image_size)
    is_needed = truth.normalized != predictions.normalized or (
        truth.normalized and draft.flags.sizes
    )
    is_stated = truth.image_sizes is not None and not np.isnan(truth.image_sizes).all()
    has_pictures = truth.pictures or any("images" in draft.keys[side] for side in SIDES)
    if not is_needed or is_stated or has_pictures or draft.flags.image_size:
        return
    hint = ""
    for reading in (truth, predictions):
        if not reading.normalized and len(reading.boxes):
            width, height = reading.boxes.xyxy[:, 2:].max(axis=0)
            hint = f" The boxes in pixels reach {width:.0f}x{height:.0f}."
    draft.ask(
        "--image-size WxH or --images FOLDER",
        f"Boxes that are fractions of the image need its size, and no file states it.{hint} If "
        "the pictures differ in size, give their folder.",
    )


def _has_corners(draft: Draft, side: Side) -> bool:
    keys = draft.keys[side]
    return keys["format"] == "table" and "x2" in keys["columns"] and "normalized" not in keys


def _spans_the_frame(reading: Reading) -> bool:
    """Inclusive pixels run from 1 to the width, or from 0 to one less. Only edges reach both."""
    if reading.image_sizes is None:
        return False
    xyxy, sizes = reading.boxes.xyxy, reading.image_sizes[reading.boxes.image]
    at_start, at_end = (xyxy[:, :2] == 0).sum(), (xyxy[:, 2:] == sizes).sum()
    return bool(min(at_start, at_end) >= 3)
