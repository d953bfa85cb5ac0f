"""Reads the regions that are drawn on the image of one Label Studio task."""

from __future__ import annotations

import math
from typing import Annotated, Any

import msgspec

from pytest_detgate.core.wording import listing, quoted
from pytest_detgate.formats.parsing.geometry import Edges, around_ellipse, enclosing

_DRAWN_TYPES = ("labels", "rectangle", "polygon", "ellipse")
_DRAWN_KEYS = frozenset(("x", "points", "rle", "sequence", "vertices"))

_Side = Annotated[float, msgspec.Meta(ge=0, le=1e9)]


class Result(msgspec.Struct, gc=False):
    """The value of one control for one region. Results with the same ``id`` share a region."""

    type: str = ""
    id: str | int | None = None
    from_name: str = ""
    to_name: str = ""
    value: dict[str, Any] = {}
    score: float | None = None
    original_width: _Side | None = None
    original_height: _Side | None = None


class TaskError(Exception):
    """Its two arguments say what is wrong with a task, and how to fix it."""


class Region(list[Result]):
    """The results of one drawn shape. Each of them repeats the shape's numbers."""

    @property
    def is_keypoint(self) -> bool:
        return any(result.type.startswith("keypoint") for result in self)

    def edges_and_score(self, size: tuple[float, float], is_truth: bool) -> tuple[Edges, float]:
        """Gives the box in fractions of the image, and the score or NaN."""
        scores = (own.value.get("score") if own.score is None else own.score for own in self)
        score = None if is_truth else next((own for own in scores if own is not None), None)
        drawn = next((own for own in self if own.value.keys() & _DRAWN_KEYS), self[0])
        try:
            return _fractions(drawn.value, size), math.nan if score is None else _finite(score)
        except (KeyError, TypeError, ValueError, OverflowError):
            raise TaskError(
                f"this task has a region of the type {quoted(drawn.type)}, which cannot be read "
                "as a box",
                "It must be a rectangle, polygon or ellipse with finite numbers. A rotated one "
                "also needs 'original_width' and 'original_height'. For a brush, export PNG files "
                "and use `format: masks`.",
            ) from None

    def label(self, default: str | None) -> str:
        lists = (
            names for own in self for key, names in own.value.items() if key.endswith("labels")
        )
        labels = {str(label): None for own in lists if isinstance(own, list) for label in own}
        if len(labels) > 1:
            what = f"a region of this task has the labels {listing(labels)}"
            raise TaskError(what, "Keep one label. For other facts, use per-region choices.")
        if not (label := next(iter(labels), default)) or not label.strip():
            remedy = "Give it one, or name the class of such regions with `class`."
            raise TaskError("a region of this task has no label", remedy)
        return label

    def attributes(self) -> dict[str, Any]:
        """Gives the choice, number or rating that each control has for the region."""
        values = {own.from_name: own.value.get(own.type) for own in self}
        return {
            name: ",".join(map(str, value)) if isinstance(value, list) else value
            for name, value in values.items()
        }


def regions_of(results: list[Result]) -> list[Region]:
    """Groups results by region. It skips relations, and choices about the whole image."""
    by_id: dict[object, Region] = {}
    for nth, result in enumerate(results):
        key: object = (nth,) if result.id is None else result.id
        # A region has one result per control. A second one is another region with the same id.
        if key in by_id and by_id[key][0].from_name == result.from_name:
            key = (nth,)
        by_id.setdefault(key, Region()).append(result)
    regions = [region for region in by_id.values() if any(map(_is_drawn, region))]
    if len({region[0].to_name for region in regions}) > 1:
        raise TaskError("this task has regions on several images", "Give each image its own task.")
    return regions


def image_size(results: list[Result]) -> tuple[float, float]:
    """Gives the width and height that the results state, or zeros."""
    sizes = ((result.original_width, result.original_height) for result in results)
    return next(((width, height) for width, height in sizes if width and height), (0, 0))


def _is_drawn(result: Result) -> bool:
    return result.type.endswith(_DRAWN_TYPES) or not _DRAWN_KEYS.isdisjoint(result.value)


def _fractions(value: dict[str, Any], size: tuple[float, float]) -> Edges:
    """Gives a shape's enclosing box in fractions of the image. Its numbers are percentages."""
    if "points" in value:
        return enclosing([(_finite(x) / 100, _finite(y) / 100) for x, y in value["points"]])
    degrees = _finite(value.get("rotation") or 0)
    if degrees and not all(size):
        raise ValueError
    across, down = size if degrees else (1, 1)  # An angle needs one unit on both axes.
    is_ellipse = "radiusX" in value
    x, w = (
        _finite(value[key]) * across / 100 for key in ("x", "radiusX" if is_ellipse else "width")
    )
    y, h = (
        _finite(value[key]) * down / 100 for key in ("y", "radiusY" if is_ellipse else "height")
    )
    if is_ellipse:
        x1, y1, x2, y2 = around_ellipse(x, y, w, h, degrees)
    else:  # It turns clockwise about its top left corner.
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        x1, y1, x2, y2 = enclosing(
            [(x + u * cos - v * sin, y + u * sin + v * cos) for u in (0, w) for v in (0, h)]
        )
    return x1 / across, y1 / down, x2 / across, y2 / down


def _finite(value: Any) -> float:
    if not math.isfinite(number := float(value)):
        raise ValueError
    return number
