"""Finds the box of a COCO entry from its outline, where its ``bbox`` is missing or too small."""

from __future__ import annotations

import math
import re
from contextlib import suppress
from itertools import chain, pairwise
from typing import Annotated

import msgspec
import numpy as np

from pytest_detgate.core.boxes import Floats
from pytest_detgate.formats.parsing.geometry import Edges, around, around_runs, enclosing, rotate

_Count = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class _RunLengths(msgspec.Struct, gc=False):
    """A mask as the lengths of its runs down each column, starting with the background."""

    counts: list[_Count]
    size: tuple[_Count, _Count]


_decode_mask = msgspec.json.Decoder(_RunLengths, strict=False).decode
_decode_traced = msgspec.json.Decoder(list[list[_Count]], strict=False).decode
_decode_points = msgspec.json.Decoder(list[float | list[float]]).decode
_decode_rbox = msgspec.json.Decoder(tuple[float, float, float, float, float]).decode


def outline_edges(poly: msgspec.Raw, rbox: msgspec.Raw, segmentation: msgspec.Raw) -> Edges | None:
    """Gives the box around the first of these that an entry has, or None if it has no sound one.

    A polygon with no points gives four zeros, which stand for no object.
    """
    with suppress(ValueError, msgspec.ValidationError):
        if rbox and not poly:
            x, y, width, height, radians = _decode_rbox(rbox)
            edges = np.array([around(x, y, width / 2, height / 2)])
            rotate(edges, np.array([math.degrees(radians)]))
            return tuple(edges[0].tolist())
        if poly or segmentation:
            parts = _decode_points(poly or segmentation)
            flat = list(chain.from_iterable(p if isinstance(p, list) else [p] for p in parts))
            return enclosing(list(zip(flat[::2], flat[1::2], strict=True)) or [(0, 0)])
    return None


def has_outline(segmentation: msgspec.Raw) -> bool:
    return re.search(rb"\d", segmentation) is not None


def cover_mask(edges: Floats, segmentation: msgspec.Raw, area: float | None) -> None:
    """Widens a box that ends at its mask's last pixel, so that it covers that pixel too.

    supervision and older releases of Datumaro write such boxes, which matters for tiny objects.
    """
    if has_outline(segmentation) and _first_and_last_pixel(segmentation, area) == tuple(edges):
        edges[2:] += 1


def _first_and_last_pixel(segmentation: msgspec.Raw, area: float | None) -> Edges | None:
    """Reads run lengths, or a polygon that was traced through the pixels at a mask's border.

    Such a polygon leaves out half of each of those pixels, so ``area`` is larger than its own.
    """
    with suppress(msgspec.DecodeError):
        mask = _decode_mask(segmentation)
        y1, x1, y2, x2 = around_runs(mask.counts, *mask.size) or (0, 0, 0, 0)
        return x1, y1, x2 - 1, y2 - 1
    with suppress(msgspec.DecodeError, ValueError):
        parts = [
            list(zip(own[::2], own[1::2], strict=True)) for own in _decode_traced(segmentation)
        ]
        x1, y1, x2, y2 = edges = enclosing(list(chain.from_iterable(parts)))
        least = sum(map(_area, parts)) + max(x2 - x1, y2 - y1) + 1
        return edges if (area or 0) >= least else None
    return None


def _area(corners: list[tuple[int, int]]) -> float:
    sides = pairwise([*corners, *corners[:1]])
    return abs(sum(x1 * y2 - x2 * y1 for (x1, y1), (x2, y2) in sides)) / 2
