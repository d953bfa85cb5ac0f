"""The usual COCO list, which holds nothing but numbers, read with no Python step per entry.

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
from pytest_detgate.sources.formats.coco.forking import fill_in_parallel, usable_cores
from pytest_detgate.sources.formats.json import JsonList

_SHORTEST_ENTRY = len('{"image_id":0,"category_id":0,"bbox":[0,0,0,0]}')
_LEAST_BYTES_PER_CORE = 8_000_000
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


def read_numbers(
    entries: JsonList, is_truth: bool, advance: Callable[[float], None]
) -> dict[str, Floats] | None:
    """A column for each key; None if any entry is unusual or wrong, for the general reader."""
    decode, offsets, length = _codec(_Annotation if is_truth else _Result)
    # Pages that are never written take no memory.
    most = entries.size // _SHORTEST_ENTRY
    columns = {key: np.empty((most, 4) if key == "bbox" else most) for key in offsets}
    parts = entries.split(min(usable_cores(), entries.size // _LEAST_BYTES_PER_CORE))

    def fill(part: JsonList) -> int | None:
        rows = 0
        try:
            for piece in part.pieces(decode, advance if part is parts[0] else None):
                packed = msgspec.msgpack.encode(piece)
                start = len(packed) - len(piece) * length
                for key, column in columns.items() if piece else ():
                    target = column[rows : rows + len(piece)]
                    strides = (length, _FLOAT_BYTES)[: target.ndim]
                    target[:] = np.ndarray(
                        target.shape, ">f8", packed, start + offsets[key], strides
                    )
                rows += len(piece)
        except msgspec.DecodeError:
            return None
        return rows

    rows = fill_in_parallel(fill, parts, columns.values())
    return None if rows is None else {key: column[:rows] for key, column in columns.items()}


@cache
def _codec(entry: Any) -> tuple[Callable[[bytes], list[Any]], dict[str, int], int]:
    """The decoder, where each key's first float lands in a record, and a record's length."""
    keys = [key for key in entry.__struct_fields__ if key != "file_name"]
    marks = {key: place + 0.1 for place, key in enumerate(keys)}
    record = msgspec.msgpack.encode(entry(**marks | {"bbox": _Box(*[marks["bbox"]] * 4)}))
    offsets = {key: record.index(np.array(mark, ">f8").tobytes()) for key, mark in marks.items()}
    return msgspec.json.Decoder(list[entry]).decode, offsets, len(record)
