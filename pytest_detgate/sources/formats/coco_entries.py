"""A COCO list of annotations or results, decoded a piece at a time into columns."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain
from operator import attrgetter
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import UNSET, UnsetType

from pytest_detgate.boxes import Floats, Ints
from pytest_detgate.errors import Place
from pytest_detgate.sources.formats.collector import Codes, Collector, attribute_columns
from pytest_detgate.sources.formats.job import Job
from pytest_detgate.sources.formats.json import PIECE_BYTES, in_our_words, line_finder, pieces

_REMEDY = "Each entry needs `image_id`, `category_id`, and a `bbox` of x, y, width and height."
_EXACT = 2.0**53
_SMALL_ID = 1_000_000

_Finite = Annotated[float, msgspec.Meta(ge=-sys.float_info.max, le=sys.float_info.max)]


class _Box(msgspec.Struct, gc=False, array_like=True, forbid_unknown_fields=True):
    x: float
    y: float
    w: float
    h: float


class _Result(msgspec.Struct, gc=False):
    """The usual result, and far the most numerous: nothing but numbers."""

    image_id: float
    category_id: float
    bbox: _Box
    score: float
    file_name: UnsetType | None = UNSET


class _Annotation(msgspec.Struct, gc=False):
    """The usual truth."""

    image_id: float
    category_id: float
    bbox: _Box
    area: float = np.nan
    iscrowd: float = 0.0
    ignore: float = 0.0


class _Entry(msgspec.Struct, gc=False):
    """Anything else that exporters write, numbers in quotes included."""

    category_id: int | float | str
    bbox: tuple[_Finite, _Finite, _Finite, _Finite]
    image_id: int | float | str | None = None
    file_name: str | None = None
    score: _Finite | None = None
    area: _Finite | None = None
    iscrowd: bool | _Finite | None = None
    ignore: bool | _Finite | None = None


@dataclass
class _Piece:
    count: int
    bbox: Floats
    image: Ints
    label: Ints
    numbers: dict[str, Floats]
    nth: Ints | None = None
    """Each box's place in the piece, where some entries were left out."""


def id_text(written: object) -> str:
    """1, 1.0 and "1" are one id."""
    return str(int(written) if isinstance(written, float) and written.is_integer() else written)


class _Ids(Codes):
    def __init__(self, spell: Callable[[Any], Any]) -> None:
        super().__init__(spell)
        self._table = np.zeros(_SMALL_ID, np.int32)
        """One more than the code of each small id that has been seen."""

    def of_numbers(self, ids: Floats) -> Ints:
        small = ids.astype(np.intp)
        if not ((small == ids) & (small >= 0) & (small < _SMALL_ID)).all():
            distinct, position = np.unique(ids.astype(np.float64), return_inverse=True)
            return self.of(distinct.tolist())[position]
        if new := list(set(small[self._table[small] == 0].tolist())):
            new.sort()
            self._table[new] = self.of(new) + 1
        return self._table[small] - 1


class Entries:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.find_line = line_finder("annotations", job.source.encoding)
        self.collector = Collector(job, self.find_line)
        self.images = _Ids(_image_key)
        """Each a COCO id, or a pair of that and a file name."""
        self.labels = _Ids(id_text)
        self._usual: Any = _Annotation if job.is_truth else _Result
        self._needs_places = len(job.files.paths) > 1

    def read(self, read: Callable[[int], bytes], size: int, file: int) -> None:
        """``read`` gives the next bytes of a list that has ``size`` in all."""
        path = self.job.files.paths[file]
        done = 0

        def locate(nth: int) -> Place:
            return Place(path, self.find_line(path, done + nth))

        for piece, attributes in pieces(read, partial(self._decode, locate=locate)):
            for axis in (0, 1):
                piece.bbox[:, axis + 2] += piece.bbox[:, axis]
            columns: dict[str, Any] = {"image": piece.image, "label": piece.label}
            if piece.nth is not None and not self._needs_places:
                self._needs_places = True
                self.collector.number_rows()
            if self._needs_places:
                nth = np.arange(piece.count) if piece.nth is None else piece.nth
                columns.update(file=file, line=done + nth)
            self.collector.add(piece.bbox, attributes, **columns, **self._own_columns(piece))
            done += piece.count
            self.job.progress.update(min(PIECE_BYTES / size, 1))

    def _own_columns(self, piece: _Piece) -> dict[str, Any]:
        numbers = piece.numbers
        if not self.job.is_truth:
            return {"score": numbers["score"]}
        flags = {"crowd": numbers["iscrowd"] > 0, "ignored": numbers["ignore"] > 0}
        return {"area": numbers["area"], **flags}

    def _decode(self, data: bytes, locate: Callable[[int], Place]) -> tuple[_Piece, Any]:
        piece = self._decode_usual(data) or self._decode_any(data, locate)
        if not self.job.wants_attributes or piece.nth is not None:
            return piece, None
        return piece, attribute_columns(list(map(_attributes, msgspec.json.decode(data))))

    def _decode_usual(self, data: bytes) -> _Piece | None:
        if self._usual is None:
            return None
        with suppress(msgspec.ValidationError):
            numbers = _as_columns(_decoder(self._usual).decode(data), _record(self._usual))
            if numbers and np.abs(numbers["image_id"]).max() < _EXACT:
                bbox = np.stack([numbers[name] for name in "xywh"], axis=1, dtype=np.float64)
                image = self.images.of_numbers(numbers["image_id"])
                label = self.labels.of_numbers(numbers["category_id"])
                return _Piece(len(bbox), bbox, image, label, numbers)
        self._usual = None
        return None

    def _decode_any(self, data: bytes, locate: Callable[[int], Place]) -> _Piece:
        nth = None
        try:
            entries = _decoder(_Entry).decode(data)
            count = len(entries)
        except msgspec.ValidationError:
            written = _decoder(msgspec.Raw).decode(data)
            sound = self._sound_entries(written, locate)
            count, entries, nth = len(written), list(sound.values()), np.fromiter(sound, np.int64)
        names = ("area", "iscrowd", "ignore") if self.job.is_truth else ("score",)
        numbers = {name: np.array(list(map(attrgetter(name), entries)), float) for name in names}
        bbox = np.fromiter(chain.from_iterable(map(attrgetter("bbox"), entries)), float)
        image = self.images.of(list(map(attrgetter("image_id", "file_name"), entries)))
        label = self.labels.of(list(map(attrgetter("category_id"), entries)))
        return _Piece(count, bbox.reshape(-1, 4), image, label, numbers, nth)

    def _sound_entries(
        self, written: Sequence[msgspec.Raw], locate: Callable[[int], Place]
    ) -> dict[int, _Entry]:
        sound, faults = {}, {}
        decode = msgspec.json.Decoder(_Entry, strict=False).decode
        for nth, entry in enumerate(written):
            try:
                sound[nth] = decode(entry)
            except msgspec.ValidationError as error:
                faults[nth] = in_our_words(error)
        self.job.problems.add_each(list(faults), lambda nth: (locate(nth), faults[nth]), _REMEDY)
        return sound


@cache
def _decoder(entry: Any) -> msgspec.json.Decoder[list[Any]]:
    return msgspec.json.Decoder(list[entry], strict=entry is not _Entry)


def _as_columns(entries: list[Any], record: np.dtype[Any]) -> dict[str, Floats]:
    """The entries' numbers, with no Python step per entry.

    MessagePack writes every float in nine bytes, so entries that hold nothing else come out as
    records of one length, which numpy reads in place. Empty if they do not.
    """
    if not entries:
        return {}
    packed = msgspec.msgpack.encode(entries)
    start = len(packed) - len(entries) * record.itemsize
    if start != (
        1 if len(entries) < 16 else 3 if len(entries) < 2**16 else 5
    ):  # The list's header.
        return {}
    records = np.frombuffer(packed, record, offset=start)
    return {name: records[name] for name in record.names or ()}


@cache
def _record(entry: type[msgspec.Struct]) -> np.dtype[Any]:
    """Finds where each float lands, by packing one entry of numbers that all differ."""
    floats = [name for name in entry.__struct_fields__ if name not in ("bbox", "file_name")]
    marks = {name: n + 0.1 for n, name in enumerate((*"xywh", *floats))}
    bbox = _Box(*(marks[name] for name in "xywh"))
    packed = msgspec.msgpack.encode(entry(bbox=bbox, **{name: marks[name] for name in floats}))
    offsets = [packed.index(np.array(mark, ">f8").tobytes()) for mark in marks.values()]
    formats = [">f8"] * len(marks)
    return np.dtype(
        {"names": list(marks), "formats": formats, "offsets": offsets, "itemsize": len(packed)}
    )


def _image_key(written: Any) -> str | tuple[str, str]:
    coco_id, file_name = written if isinstance(written, tuple) else (written, None)
    text = "" if coco_id is None else id_text(coco_id)
    return (text, file_name) if file_name else text


def _attributes(entry: dict[str, Any]) -> dict[str, Any]:
    nested = entry.get("attributes")
    return {"iscrowd": 0, **entry, **(nested if isinstance(nested, dict) else {})}
