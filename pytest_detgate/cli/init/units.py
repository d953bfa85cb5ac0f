"""What the coordinates mean: fractions or pixels, of what size, and counted how."""

from __future__ import annotations

import numpy as np

from pytest_detgate.cli.init.draft import DEVKIT_FORMATS, SIDES, Draft, Side
from pytest_detgate.sources.reading import Reading

_LARGEST_FRACTION = 2
_ENOUGH_BOXES_AT_THE_BORDER = 3


def read_in_units(draft: Draft, side: Side) -> Reading:
    """With the pixel convention that a flag gives, and as fractions where a table holds those."""
    draft.set(side, "encoding", draft.flags.encoding)
    if draft.format(side) == "yolo":
        draft.set(side, "keypoints", draft.flags.keypoints)
        draft.set(side, "track_ids", draft.flags.track_ids if side == "predictions" else None)
    if _may_be_inclusive(draft, side):
        draft.set(side, "pixels", draft.flags.pixels)
    draft.set(side, "pixels", draft.flag(side, "pixels"))
    reading = draft.reading(side)
    if draft.format(side) == "table" and 0 < reading.boxes.xyxy.max(initial=0) <= _LARGEST_FRACTION:
        draft.keys[side].pop("pixels", None)
        draft.set(side, "normalized", True, "every coordinate is a fraction")
        return draft.reading(side)
    return reading


def settle_pixels(draft: Draft) -> None:
    is_devkit = tuple(map(draft.format, SIDES)) == DEVKIT_FORMATS
    unknown = []
    for side in SIDES:
        if "pixels" in draft.keys[side] or not _may_be_inclusive(draft, side):
            continue
        reading = draft.reading(side)
        if _spans_the_frame(reading):
            draft.set(side, "pixels", "edges", "boxes reach both 0 and the full width or height")
        elif is_devkit and draft.keys["truth"].get("pixels") != "edges":
            draft.set(side, "pixels", "inclusive", "assumed, as in the VOC devkit; else --pixels")
        elif draft.format(side) == "table" and (reading.boxes.xyxy % 1).any():
            draft.set(side, "pixels", "edges", "assumed, as corners fall between pixels")
        else:
            unknown.append(side)
    if unknown:
        # --pixels would also change a side that is settled.
        flag = f"--{unknown[0]}-pixels" if draft.either_has("pixels") else "--pixels"
        draft.ask(
            f"{flag} inclusive|edges",
            f"Corners in {' and '.join(map(str.upper, unknown))} "
            "do not say whether a box from 1 to 11 is 11 px wide (inclusive: the VOC devkit) or "
            "10 px (edges: labelImg, CVAT and most detectors).",
        )


def settle_image_size(draft: Draft, truth: Reading, predictions: Reading) -> None:
    """Never taken from the boxes: some may reach a size that other images do not have."""
    draft.set("truth", "image_size", draft.flags.image_size)
    is_needed = truth.normalized != predictions.normalized or (
        truth.normalized and draft.flags.sizes
    )
    is_stated = truth.image_sizes is not None and not np.isnan(truth.image_sizes).all()
    has_pictures = truth.pictures or draft.either_has("images")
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


def _may_be_inclusive(draft: Draft, side: Side) -> bool:
    keys = draft.keys[side]
    if keys["format"] == "table":
        return "x2" in keys["columns"] and "normalized" not in keys
    return keys["format"] in DEVKIT_FORMATS


def _spans_the_frame(voc: Reading) -> bool:
    """Inclusive pixels run from 1 to the width, or from 0 to one less. Only edges reach both."""
    if voc.image_sizes is None:
        return False
    xyxy, sizes = voc.boxes.xyxy, voc.image_sizes[voc.boxes.image]
    at_zero = np.count_nonzero(xyxy[:, :2] == -1)  # The draft reads it as inclusive: 0 is -1.
    at_full_size = np.count_nonzero(xyxy[:, 2:] == sizes)
    return bool(min(at_zero, at_full_size) >= _ENOUGH_BOXES_AT_THE_BORDER)
