"""Reads track ids, and finds them in columns and attributes with names such as ``track_id``."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_detgate.core.boxes import Floats, Ints
from pytest_detgate.formats.parsing.dialect import by_bare_name
from pytest_detgate.formats.parsing.values import parse_numbers

TRACK_NAMES = ("trackid", "track", "trackerid", "trackingid", "instanceid", "targetid", "objectid")
"""These are in lower case and without separators. The likeliest comes first."""
TEXT_ID = -2
"""This stands for an id such as ``red``, which gets a number only when all ids are known."""


def track_ids(numbers: Floats) -> Ints:
    """Gives each number as a track id, or as -1 if it is negative or not whole."""
    is_id = (numbers >= 0) & (numbers < 2**53) & (numbers == np.floor(numbers))
    return np.where(is_id, numbers, -1).astype(np.int64)


def written_ids(texts: list[str]) -> Ints:
    """Gives each text as a track id, as -1 if it is a negative number, or else as TEXT_ID."""
    numbers = parse_numbers(texts)
    ids = track_ids(numbers)
    return np.where((ids >= 0) | (numbers < 0), ids, TEXT_ID)


def track_names(names: list[str]) -> list[str]:
    """Gives those names of columns or attributes that mean a track id, the likeliest first."""
    written = by_bare_name(names)
    return [written[name] for name in TRACK_NAMES if name in written]


def tracks_among(attributes: Mapping[str, NDArray[Any]], image: Ints) -> Ints | None:
    """Gives the ids in the first text attribute that is named as a track id, if it has any.

    Some ids only number the boxes, and are not used. These are ids that never repeat, and ids
    that start again in every image under a name without "track", such as ``object_id``.
    """
    for name in track_names([name for name in attributes if attributes[name].dtype == object]):
        track = _from_texts([text or "-1" for text in attributes[name].tolist()])
        if len(np.unique(ids := track[track >= 0])) == len(ids):
            continue
        starts_again = (track < min(ids.min(), 1) + np.bincount(image)[image]).all()
        if "track" in name.casefold() or not starts_again:
            return track
    return None


def _from_texts(texts: list[str]) -> Ints:
    """Keeps the ids if all are whole numbers, and else numbers them from 1 in their order."""
    distinct = list(dict.fromkeys(texts))
    ids = written_ids(distinct)
    if TEXT_ID in ids:
        ids = np.where(ids == -1, -1, np.cumsum(ids != -1))
    return np.fromiter(map(dict(zip(distinct, ids.tolist(), strict=True)).get, texts), np.int64)
