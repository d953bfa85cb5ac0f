"""This module finds boxes that are exact copies of each other."""

from __future__ import annotations

import numpy as np

from pytest_detgate.core.boxes import Boxes, Ints

_GRID = 2**20  # Edges count as equal if they round to the same multiple of 1 / _GRID.
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)


def duplicate_groups(*sets: Boxes, by_score: bool = False) -> Ints:
    """Return a group number for each box, with the sets joined in the order given.

    Boxes share a number if they have the same image, class and edges, and with ``by_score`` also
    the same score.
    """
    fields = np.hstack([_as_integers(boxes, by_score) for boxes in sets])
    # Sorting by a hash puts equal boxes together. Neighbours are then compared in full.
    hashes = np.zeros(fields.shape[1], np.uint64)
    for numbers in fields:
        hashes ^= numbers.view(np.uint64)
        hashes *= _SCRAMBLE
        hashes ^= hashes >> np.uint64(32)
    order = np.argsort(hashes)
    same_hash = np.flatnonzero(np.diff(hashes.take(order)) == 0) + 1
    later, earlier = (fields.take(order[same_hash - back], axis=1) for back in (0, 1))
    is_new = np.ones(len(order), bool)
    is_new[same_hash] = (later != earlier).any(axis=0)
    group = np.empty(len(order), np.int64)
    group[order] = np.cumsum(is_new) - 1
    return group


def first_copies(boxes: Boxes, by_score: bool = False) -> Ints:
    """Return, for each box, the row of its first copy, which may be its own row."""
    group = duplicate_groups(boxes, by_score=by_score)
    first = np.full(len(group), len(group))
    np.minimum.at(first, group, np.arange(len(group)))
    return first.take(group)


@np.errstate(all="ignore")
def _as_integers(boxes: Boxes, by_score: bool) -> Ints:
    """Return the values that identify each box as integers, with the shape (6 or 7, boxes)."""
    edges = np.multiply(boxes.xyxy.T, _GRID, order="C")
    np.rint(edges, out=edges)
    edges += 0.0  # This turns -0.0 into 0.0, whose bits differ.
    score = [boxes.score.view(np.int64)] if by_score and boxes.score is not None else []
    return np.vstack([boxes.image, boxes.class_id, edges.view(np.int64), *score])
