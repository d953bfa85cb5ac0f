"""Reads the element of one shape in CVAT's XML."""

from __future__ import annotations

import math
from itertools import repeat

from pytest_detgate.formats.parsing.geometry import Edges, around_ellipse, around_runs, enclosing
from pytest_detgate.formats.parsing.values import parse_numbers
from pytest_detgate.formats.parsing.xml import Element


def is_visible(shape: Element) -> bool:
    """Says whether the shape is in the image. A skeleton is not if all its joints are outside."""
    if shape.tag == "skeleton" and shape.find("points") is not None and not _joints(shape):
        return False
    return shape.get("outside") != "1"


def attributes_of(shape: Element) -> dict[str, str]:
    return {child.get("name", ""): child.text or "" for child in shape if child.tag != "points"}


def score_of(shape: Element, attributes: dict[str, str]) -> float:
    """Gives the score or NaN. It raises ValueError for a wrong one, or two that differ."""
    texts = attributes.get("score"), attributes.get("confidence"), shape.get("score")
    scores = set(map(float, filter(None, texts)))
    if len(scores) > 1 or not math.isfinite(sum(scores)):
        raise ValueError
    return scores.pop() if scores else math.nan


def rotation_of(shape: Element) -> float:
    return _numbers(shape, "rotation")[0] if shape.get("rotation") else 0


def edges_of(shape: Element) -> Edges:
    """Gives the enclosing box, but does not rotate a <box>. A bad shape raises ValueError."""
    kind = shape.tag
    if kind == "box":
        x1, y1, x2, y2 = _numbers(shape, "xtl", "ytl", "xbr", "ybr")
        return x1, y1, x2, y2
    if kind == "ellipse":
        x, y, rx, ry = _numbers(shape, "cx", "cy", "rx", "ry")
        return around_ellipse(x, y, rx, ry, rotation_of(shape))
    if kind == "mask":
        return _around_mask(shape)
    if kind in ("polygon", "polyline", "points", "skeleton"):
        points = _joints(shape) if kind == "skeleton" else shape.get("points", "").split(";")
        return enclosing([list(map(float, point.split(","))) for point in points])
    raise ValueError


def _around_mask(mask: Element) -> Edges:
    """Gives the box around the mask's pixels, since Datumaro's mask is as large as the image."""
    x, y, width, height = _numbers(mask, "left", "top", "width", "height")
    lengths = parse_numbers(mask.get("rle", "").split(",")).tolist()
    x1, y1, x2, y2 = edges = around_runs(lengths, width, height) or (0, 0, width, height)
    return (x + x1, y + y1, x + x2, y + y2) if any(edges) else edges


def _numbers(shape: Element, *keys: str) -> list[float]:
    values = list(map(float, map(shape.get, keys, repeat(""))))
    if not math.isfinite(sum(values)):
        raise ValueError
    return values


def _joints(skeleton: Element) -> list[str]:
    seen = (joint for joint in skeleton.iterfind("points") if joint.get("outside") != "1")
    return [joint.get("points", "") for joint in seen]
