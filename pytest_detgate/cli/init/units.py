"""Decides what the numbers mean: how pixels are counted, and the image size."""

from __future__ import annotations

import numpy as np

from pytest_detgate.cli.init.draft import Draft
from pytest_detgate.cli.init.remedies import ROLES
from pytest_detgate.formats import FORMATS
from pytest_detgate.formats.parsed import ParsedSource

_ENOUGH_BOXES_AT_THE_BORDER = 3


def settle_pixels(draft: Draft) -> None:
    """Sets ``pixels`` for each source of corners, or asks if the boxes do not show it."""
    formats = {role: FORMATS[draft.keys[role]["format"]] for role in ROLES}
    is_devkit = formats["predictions"].is_results_for(formats["truth"])
    for role in ROLES:
        keys = draft.keys[role]
        has_corners = formats[role].ambiguous_pixels or "x2" in keys.get("columns", ())
        if "pixels" in keys or not has_corners or (parsed := draft.parsed(role)).normalized:
            continue
        if _spans_the_frame(parsed):
            draft.set(role, "pixels", "edges", "boxes reach both 0 and the full width or height")
        elif is_devkit and draft.keys["truth"].get("pixels") != "edges":
            draft.set(role, "pixels", "inclusive", "assumed, as in the VOC devkit")
        else:
            draft.ask(
                f"--{role}-pixels inclusive|edges",
                f"How wide is a box from 1 to 11 in {role.upper()}? Give inclusive for 11 px, as "
                "in the VOC devkit. Give edges for 10 px, as in labelImg, CVAT and most detectors.",
            )


def _spans_the_frame(voc: ParsedSource) -> bool:
    """Says whether boxes reach both 0 and the full size, which inclusive pixels never do."""
    if voc.image_sizes is None:
        return False
    xyxy, sizes = voc.boxes.xyxy, voc.image_sizes[voc.boxes.image]
    at_zero = np.count_nonzero(xyxy[:, :2] == -1)  # The draft reads it as inclusive: 0 is -1.
    at_full_size = np.count_nonzero(xyxy[:, 2:] == sizes)
    return bool(min(at_zero, at_full_size) >= _ENOUGH_BOXES_AT_THE_BORDER)


def settle_image_size(draft: Draft, truth: ParsedSource, predictions: ParsedSource) -> None:
    """Asks for the image size if it is needed and no file states it.

    It is never taken from the boxes, because some may reach a size that other images do not have.
    """
    in_pixels = [parsed.boxes.xyxy for parsed in (truth, predictions) if not parsed.normalized]
    is_needed = len(in_pixels) == 1 or (not in_pixels and draft.flags.sizes)
    is_stated = truth.image_sizes is not None and not np.isnan(truth.image_sizes).all()
    is_given = truth.image_files or draft.keys["truth"].keys() & {"images", "image_size"}
    if is_needed and not is_stated and not is_given:
        hint = ""
        if in_pixels:
            width, height = in_pixels[0][:, 2:].max(axis=0, initial=0)
            hint = f" The boxes in pixels reach {width:.0f}x{height:.0f}."
        draft.ask(
            "--image-size WxH or --images FOLDER",
            f"Some boxes are fractions of the image's size, but no file states that size.{hint} "
            "If the images differ in size, give their folder.",
        )
