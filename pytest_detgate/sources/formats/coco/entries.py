"""A COCO list of annotations or results, decoded a piece at a time into columns."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from pytest_detgate.boxes import Floats, Ints
from pytest_detgate.errors import Place
from pytest_detgate.sources.formats.coco.numbers import read_numbers
from pytest_detgate.sources.formats.collector import Codes, Collector, attribute_columns
from pytest_detgate.sources.formats.job import Job
from pytest_detgate.sources.formats.json import JsonList, in_our_words, line_finder

_REMEDY = "Each entry needs `image_id`, `category_id`, and a `bbox` of x, y, width and height."
_SMALL_ID = 1_000_000

_Finite = Annotated[float, msgspec.Meta(ge=-sys.float_info.max, le=sys.float_info.max)]


class _Entry(msgspec.Struct, gc=False):
    """Anything that exporters write, numbers in quotes included."""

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
    attributes: dict[str, NDArray[Any]] | None = None


def id_text(written: object) -> str:
    """1, 1.0 and "1" are one id."""
    return str(int(written) if isinstance(written, float) and written.is_integer() else written)


class Entries:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.find_line = line_finder("annotations", job.source.encoding)
        self.collector = Collector(job, self.find_line)
        self.images = Codes(_image_key)
        """Each a COCO id, or a pair of that and a file name."""
        self.labels = Codes(id_text)
        self._needs_places = len(job.files.paths) > 1

    def read(self, entries: JsonList, file: int) -> None:
        path = self.job.files.paths[file]
        done = 0

        def locate(nth: int) -> Place:
            return Place(path, self.find_line(path, done + nth))

        for piece in self._pieces(entries, locate):
            for axis in (0, 1):
                piece.bbox[:, axis + 2] += piece.bbox[:, axis]
            columns: dict[str, Any] = {"image": piece.image, "label": piece.label}
            if piece.nth is not None and not self._needs_places:
                self._needs_places = True
                self.collector.number_rows()
            if self._needs_places:
                nth = np.arange(piece.count) if piece.nth is None else piece.nth
                columns.update(file=file, line=done + nth)
            self.collector.add(piece.bbox, piece.attributes, **columns, **self._own_columns(piece))
            done += piece.count

    def _pieces(self, entries: JsonList, locate: Callable[[int], Place]) -> Iterable[_Piece]:
        job = self.job
        if not job.wants_attributes:
            numbers = read_numbers(entries, job.is_truth, job.progress.update)
            if numbers and _are_exact(numbers["image_id"]):
                image = _codes(numbers.pop("image_id"), self.images)
                label = _codes(numbers.pop("category_id"), self.labels)
                return [_Piece(len(image), numbers["bbox"], image, label, numbers)]
        return entries.pieces(partial(self._decode, locate=locate), job.progress.update)

    def _own_columns(self, piece: _Piece) -> dict[str, Any]:
        numbers = piece.numbers
        if not self.job.is_truth:
            return {"score": numbers["score"]}
        flags = {"crowd": numbers["iscrowd"] > 0, "ignored": numbers["ignore"] > 0}
        return {"area": numbers["area"], **flags}

    def _decode(self, data: bytes, locate: Callable[[int], Place]) -> _Piece:
        nth = None
        try:
            entries = msgspec.json.decode(data, type=list[_Entry], strict=False)
            count = len(entries)
        except msgspec.ValidationError:
            written = msgspec.json.decode(data, type=list[msgspec.Raw])
            sound = self._sound_entries(written, locate)
            count, entries, nth = len(written), list(sound.values()), np.fromiter(sound, np.int64)
        names = ("area", "iscrowd", "ignore") if self.job.is_truth else ("score",)
        numbers = {name: np.array(list(map(attrgetter(name), entries)), float) for name in names}
        bbox = np.fromiter(chain.from_iterable(map(attrgetter("bbox"), entries)), float)
        image = self.images.of(list(map(attrgetter("image_id", "file_name"), entries)))
        label = self.labels.of(list(map(attrgetter("category_id"), entries)))
        piece = _Piece(count, bbox.reshape(-1, 4), image, label, numbers, nth)
        if self.job.wants_attributes and nth is None:
            piece.attributes = attribute_columns(list(map(_attributes, msgspec.json.decode(data))))
        return piece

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


def _are_exact(ids: Floats) -> bool:
    """Two long ids may be one float."""
    return bool(max(ids.max(initial=0), -ids.min(initial=0)) < 2**53)


def _codes(ids: Floats, codes: Codes) -> Ints:
    """Small whole numbers index a table, which is far quicker than sorting them."""
    small = ids.clip(0, _SMALL_ID).astype(np.int32)
    if not np.array_equal(small, ids):
        distinct, position = np.unique(ids, return_inverse=True)
        return codes.of(distinct.tolist())[position]
    table = np.zeros(small.max(initial=0) + 1, np.int32)
    table[small] = 1
    used = np.flatnonzero(table)
    table[used] = codes.of_spelt(map(str, used.tolist()))
    return table.take(small)


def _image_key(written: Any) -> str | tuple[str, str]:
    coco_id, file_name = written if isinstance(written, tuple) else (written, None)
    text = "" if coco_id is None else id_text(coco_id)
    return (text, file_name) if file_name else text


def _attributes(entry: dict[str, Any]) -> dict[str, Any]:
    nested = entry.get("attributes")
    return {"iscrowd": 0, **entry, **(nested if isinstance(nested, dict) else {})}
