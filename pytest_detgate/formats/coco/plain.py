"""Decodes COCO entries whose values are all numbers, without a Python object for each value."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import msgspec
import numpy as np
from msgspec import UNSET, UnsetType

from pytest_detgate.core.boxes import Floats

_FLOAT_BYTES = 9
_LIST_HEADER_BYTES = 5

_encode_into = msgspec.msgpack.Encoder().encode_into


class _Box(msgspec.Struct, gc=False, array_like=True, forbid_unknown_fields=True):
    """A ``bbox`` of exactly four numbers."""

    x: float
    y: float
    w: float
    h: float


class _Result(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    """A result with COCO's four keys and no other. It is the quickest to decode."""

    image_id: float
    category_id: float
    bbox: _Box
    score: float


class _LongerResult(_Result, gc=False, forbid_unknown_fields=False):
    """A result whose other keys, such as ``id`` or ``area``, mean nothing to us."""

    # This type refuses a result with a key that would decide its image, its class or its box.
    file_name: UnsetType = UNSET
    category_name: UnsetType = UNSET
    class_name: UnsetType = UNSET
    category: UnsetType = UNSET
    label: UnsetType = UNSET
    name: UnsetType = UNSET
    class_: UnsetType = msgspec.field(name="class", default=UNSET)
    attributes: UnsetType = UNSET


class _Annotation(msgspec.Struct, gc=False):
    """A plain annotation, all of whose values are numbers."""

    bbox: _Box
    image_id: float
    category_id: float
    area: float = np.nan
    iscrowd: float = 0.0
    ignore: float = 0.0
    track_id: UnsetType = UNSET
    attributes: UnsetType = UNSET


def plain_columns(data: bytes, is_truth: bool) -> dict[str, Floats] | None:
    """Gives an array for each key, or None if any entry is unusual or wrong.

    The entries are encoded again as MessagePack, where every record has the same length. NumPy can
    then read each column in one step, which is far quicker than visiting each Python object.
    """
    for kind in (_Annotation,) if is_truth else (_Result, _LongerResult):
        decode, offsets, length = _codec(kind)
        with suppress(msgspec.ValidationError):
            entries = decode(data)
            break
    else:
        return None
    if not (rows := len(entries)):
        return None
    packed = bytearray(rows * length + _LIST_HEADER_BYTES)
    _encode_into(entries, packed)

    def column(key: str, *shape: int) -> Floats:
        start, strides = len(packed) - rows * length + offsets[key], (length, _FLOAT_BYTES)
        stored = np.ndarray((rows, *shape), ">f8", packed, start, strides[: 1 + len(shape)])
        return stored.astype(np.float64)

    columns = {key: column(key, 4) if key == "bbox" else column(key) for key in offsets}
    # Two long ids may be one float.
    return columns if np.abs(columns["image_id"]).max() < 2**53 else None


@cache
def _codec(entry: Any) -> tuple[Callable[[bytes], list[Any]], dict[str, int], int]:
    """Gives the decoder, each key's offset in a record, and a record's length."""
    keys = [field.name for field in msgspec.structs.fields(entry) if field.default is not UNSET]
    marks = {key: nth + 0.1 for nth, key in enumerate(keys)}
    record = msgspec.msgpack.encode(entry(**marks | {"bbox": _Box(*[marks["bbox"]] * 4)}))
    offsets = {key: record.index(np.array(mark, ">f8").tobytes()) for key, mark in marks.items()}
    return msgspec.json.Decoder(list[entry]).decode, offsets, len(record)
