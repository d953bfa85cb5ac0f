"""The usual COCO entries, which hold nothing but numbers, read with no Python step for each.

MessagePack writes every float in nine bytes. So such entries, decoded from JSON and packed again,
are records of one length, which numpy reads in place.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import msgspec
import numpy as np
from msgspec import UNSET, UnsetType

from pytest_detgate.boxes import Floats

_FLOAT_BYTES = 9


class _Box(msgspec.Struct, gc=False, array_like=True, forbid_unknown_fields=True):
    x: float
    y: float
    w: float
    h: float


class _Result(msgspec.Struct, gc=False):
    bbox: _Box
    image_id: float
    category_id: float
    score: float
    file_name: UnsetType = UNSET
    """Refuses a result that has one, since it would decide the image."""


class _Annotation(msgspec.Struct, gc=False):
    bbox: _Box
    image_id: float
    category_id: float
    area: float = np.nan
    iscrowd: float = 0.0
    ignore: float = 0.0


def plain_columns(data: bytes, is_truth: bool) -> dict[str, Floats] | None:
    """A column for each key; None if any entry is unusual or wrong, for the general reader."""
    decode, offsets, length = _codec(_Annotation if is_truth else _Result)
    try:
        entries = decode(data)
    except msgspec.ValidationError:
        return None
    if not (rows := len(entries)):
        return None
    packed = msgspec.msgpack.encode(entries)

    def column(key: str, nth: int = 0) -> Floats:
        start = len(packed) - rows * length + offsets[key] + nth * _FLOAT_BYTES
        return np.ndarray(rows, ">f8", packed, start, (length,)).astype(np.float64)

    columns = {key: column(key) for key in offsets}
    columns["bbox"] = np.stack([columns["bbox"], *(column("bbox", nth) for nth in (1, 2, 3))], 1)
    # Two long ids may be one float.
    return columns if np.abs(columns["image_id"]).max() < 2**53 else None


@cache
def _codec(entry: Any) -> tuple[Callable[[bytes], list[Any]], dict[str, int], int]:
    """The decoder, where each key's first float lands in a record, and a record's length."""
    keys = [key for key in entry.__struct_fields__ if key != "file_name"]
    marks = {key: place + 0.1 for place, key in enumerate(keys)}
    record = msgspec.msgpack.encode(entry(**marks | {"bbox": _Box(*[marks["bbox"]] * 4)}))
    offsets = {key: record.index(np.array(mark, ">f8").tobytes()) for key, mark in marks.items()}
    return msgspec.json.Decoder(list[entry]).decode, offsets, len(record)
