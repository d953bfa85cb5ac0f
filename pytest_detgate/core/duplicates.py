"""Finds the boxes that are exact copies of each other."""

from __future__ import annotations

import numpy as np

from pytest_detgate.core.boxes import Boxes, Ints

_GRID = 2**20  # Edges are the same if they round to the same millionth or so.
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)


def duplicate_groups(*sets: Boxes, by_score: bool = False) -> Ints:
    """A number for each box of the sets in turn, equal where image, class and edges are."""
    described = np.hstack([_describe(boxes, by_score) for boxes in sets])
    # A hash brings equal boxes together. It never decides.
    digest = np.zeros(described.shape[1], np.uint64)
    for numbers in described:
        digest ^= numbers.view(np.uint64)
        digest *= _SCRAMBLE
        digest ^= digest >> np.uint64(32)
    order = np.argsort(digest)
    alike = np.flatnonzero(np.diff(digest.take(order)) == 0) + 1
    later, earlier = (described.take(order[alike - back], axis=1) for back in (0, 1))
    is_new = np.ones(len(order), bool)
    is_new[alike] = (later != earlier).any(axis=0)
    kind = np.empty(len(order), np.int64)
    kind[order] = np.cumsum(is_new) - 1
    return kind


def first_copies(boxes: Boxes, by_score: bool = False) -> Ints:
    """For each box, the first row that holds it."""
    kind = duplicate_groups(boxes, by_score=by_score)
    first = np.full(len(kind), len(kind))
    np.minimum.at(first, kind, np.arange(len(kind)))
    return first.take(kind)


@np.errstate(all="ignore")
def _describe(boxes: Boxes, by_score: bool) -> Ints:
    """A column of whole numbers for each box."""
    edges = np.multiply(boxes.xyxy.T, _GRID, order="C")
    np.rint(edges, out=edges)
    edges += 0.0  # Turns -0.0 into 0.0.
    score = [boxes.score.view(np.int64)] if by_score and boxes.score is not None else []
    return np.vstack([boxes.image, boxes.class_id, edges.view(np.int64), *score])
