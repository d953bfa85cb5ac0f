"""Decodes a COCO list of annotations or results into columns, one piece at a time."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cache, partial
from itertools import chain, starmap
from operator import attrgetter
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from msgspec import UNSET, UnsetType

from pytest_detgate.core.boxes import Floats, Ints
from pytest_detgate.core.errors import Place
from pytest_detgate.formats.format import ReadOptions
from pytest_detgate.formats.parsing.collector import (
    BoxBatch,
    BoxCollector,
    Categorical,
    attribute_columns,
)
from pytest_detgate.formats.parsing.context import ReadContext
from pytest_detgate.formats.parsing.json import JsonList, in_our_words, line_finder

_REMEDY = "Each entry needs `image_id`, `category_id`, and a `bbox` of x, y, width and height."
_SHORTEST_ENTRY = len('{"image_id":0,"category_id":0,"bbox":[0,0,0,0]}')
_MOST_SPREAD = 50_000

_Finite = Annotated[float, msgspec.Meta(ge=-sys.float_info.max, le=sys.float_info.max)]

_FLOAT_BYTES = 9


class Entries:
    """Reads the lists of annotations or results of one source into a collector."""

    def __init__(self, context: ReadContext) -> None:
        self.context = context
        self.find_line = line_finder("annotations", context.options.encoding)
        self.collector = BoxCollector(context, self.find_line)
        self._needs_lines = len(context.files.paths) > 1

    def read(self, entries: JsonList, file: int) -> None:
        context, collector, done = self.context, self.collector, 0

        def locate(nth: int) -> Place:
            return Place(
                context.files.paths[file], self.find_line(context.files.paths[file], done + nth)
            )

        def decode(data: bytes) -> _Piece:
            try:
                return _decode(context.options, data)
            except msgspec.ValidationError:
                written = msgspec.json.decode(data, type=list[msgspec.Raw])
                sound = self._sound_entries(written, locate)
                if len(sound) == len(written):  # The fault is in an attribute.
                    raise
                batch = _general_batch(context.options, list(sound.values()), None)
                return _Piece(batch, len(written), np.fromiter(sound, np.int64))

        collector.make_room((entries.end - entries.start) // _SHORTEST_ENTRY)
        with closing(entries.pieces(decode, partial(_decode, context.options))) as pieces:
            for (batch, count, nth), share in pieces:
                if nth is not None and not self._needs_lines:
                    self._needs_lines = True
                    collector.start_column("line", np.arange(collector.rows))
                if self._needs_lines:
                    nth = np.arange(count) if nth is None else nth
                    batch.columns.update(file=np.asarray(file), line=done + nth)
                collector.add(batch)
                done += count
                context.progress.update(share)

    def _sound_entries(
        self, written: Sequence[msgspec.Raw], locate: Callable[[int], Place]
    ) -> dict[int, _Entry]:
        """Decodes entries one by one, and adds a problem for each that is wrong."""
        sound, faults = {}, {}
        decode = msgspec.json.Decoder(_Entry, strict=False).decode
        for nth, entry in enumerate(written):
            try:
                sound[nth] = decode(entry)
            except msgspec.ValidationError as error:
                faults[nth] = in_our_words(error)
        self.context.problems.add_each(
            list(faults), lambda nth: (locate(nth), faults[nth]), _REMEDY
        )
        return sound


class _Entry(msgspec.Struct, gc=False):
    """An annotation or a result in any form that exporters write, even with numbers in quotes."""

    category_id: int | float | str
    bbox: tuple[_Finite, _Finite, _Finite, _Finite]
    image_id: int | float | str | None = None
    file_name: str | None = None
    score: _Finite | None = None
    area: _Finite | None = None
    iscrowd: bool | _Finite | None = None
    ignore: bool | _Finite | None = None


class _Piece(NamedTuple):
    """The boxes from one piece of a list, and how many entries the piece had."""

    batch: BoxBatch
    entries: int
    nth: Ints | None = None
    """Each box has its index among the piece's entries. It is None if no entry was left out."""


def id_text(written: object) -> str:
    """Gives an id as text, so that 1, 1.0 and "1" are one id."""
    return str(int(written) if type(written) is float and written.is_integer() else written)


@np.errstate(all="ignore")  # A number that overflows is refused later, with its line.
def _decode(options: ReadOptions, data: bytes) -> _Piece:
    """Decodes a piece, in a quick way if all its entries are plain."""
    if not options.wants_attributes and (numbers := plain_columns(data, options.is_truth)):
        ids, image = _coded(numbers["image_id"])
        images = Categorical(list(map(id_text, ids)), image)
        batch = _as_batch(numbers, images, _coded(numbers["category_id"]))
    else:
        entries = msgspec.json.decode(data, type=list[_Entry], strict=False)
        batch = _general_batch(options, entries, data if options.wants_attributes else None)
    return _Piece(batch, len(batch))


def _general_batch(
    options: ReadOptions, entries: list[_Entry], with_attributes: bytes | None
) -> BoxBatch:
    names = ("area", "iscrowd", "ignore") if options.is_truth else ("score",)
    numbers = {name: np.array(list(map(attrgetter(name), entries)), float) for name in names}
    bbox = np.fromiter(chain.from_iterable(map(attrgetter("bbox"), entries)), float)
    keys, position = Categorical.of(list(map(attrgetter("image_id", "file_name"), entries)))
    image = Categorical(list(starmap(_image_key, keys)), position)
    label = Categorical.of(list(map(attrgetter("category_id"), entries)))
    batch = _as_batch({"bbox": bbox.reshape(-1, 4), **numbers}, image, label)
    if with_attributes:
        per_box = list(map(_attributes, msgspec.json.decode(with_attributes)))
        batch.attributes = attribute_columns(per_box)
    return batch


def _as_batch(numbers: dict[str, Floats], image: Categorical, label: Categorical) -> BoxBatch:
    edges = numbers["bbox"]
    for axis in (0, 1):
        edges[:, axis + 2] += edges[:, axis]
    if "score" in numbers:
        return BoxBatch(edges, image=image, label=label, score=numbers["score"])
    crowd, ignored = numbers["iscrowd"] > 0, numbers["ignore"] > 0
    return BoxBatch(
        edges, image=image, label=label, area=numbers["area"], crowd=crowd, ignored=ignored
    )


def _coded(ids: Floats) -> Categorical:
    """Gives the distinct ids, and each row's index among them.

    Whole numbers that lie close together index a table, which is far quicker than sorting.
    """
    least = ids.min()
    offset = (ids - least).clip(0, _MOST_SPREAD).astype(np.intp)
    if not least.is_integer() or not np.array_equal(offset + least, ids):
        distinct, position = np.unique(ids, return_inverse=True)
        return Categorical(distinct.tolist(), position)
    table = np.zeros(offset.max() + 1, np.int32)
    table[offset] = 1
    used = np.flatnonzero(table)
    table[used] = np.arange(len(used))
    return Categorical((used + least).tolist(), table.take(offset))


def _image_key(coco_id: object, file_name: str | None) -> str | tuple[str, str]:
    text = "" if coco_id is None else id_text(coco_id)
    return (text, file_name) if file_name else text


def _attributes(entry: dict[str, Any]) -> dict[str, Any]:
    nested = entry.get("attributes")
    return {"iscrowd": 0, **entry, **(nested if isinstance(nested, dict) else {})}


class _Box(msgspec.Struct, gc=False, array_like=True, forbid_unknown_fields=True):
    """A ``bbox`` of exactly four numbers."""

    x: float
    y: float
    w: float
    h: float


class _Result(msgspec.Struct, gc=False):
    """A plain result, all of whose values are numbers."""

    bbox: _Box
    image_id: float
    category_id: float
    score: float
    file_name: UnsetType = UNSET
    """This type refuses a result with a file name, because that name would decide the image."""


class _Annotation(msgspec.Struct, gc=False):
    """A plain annotation, all of whose values are numbers."""

    bbox: _Box
    image_id: float
    category_id: float
    area: float = np.nan
    iscrowd: float = 0.0
    ignore: float = 0.0


def plain_columns(data: bytes, is_truth: bool) -> dict[str, Floats] | None:
    """Gives an array for each key, or None if any entry is unusual or wrong.

    The entries are encoded again as MessagePack, where every record has the same length. NumPy can
    then read each column in one step, which is far quicker than visiting each Python object.
    """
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
    """Gives the decoder, each key's offset in a record, and a record's length."""
    keys = [key for key in entry.__struct_fields__ if key != "file_name"]
    marks = {key: nth + 0.1 for nth, key in enumerate(keys)}
    record = msgspec.msgpack.encode(entry(**marks | {"bbox": _Box(*[marks["bbox"]] * 4)}))
    offsets = {key: record.index(np.array(mark, ">f8").tobytes()) for key, mark in marks.items()}
    return msgspec.json.Decoder(list[entry]).decode, offsets, len(record)
