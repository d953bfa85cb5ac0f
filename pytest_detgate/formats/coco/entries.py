"""Decodes a COCO list of annotations or results into columns, one piece at a time."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cache, partial
from itertools import chain, starmap
from operator import attrgetter
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from pytest_detgate.core.boxes import Floats, Ints
from pytest_detgate.core.errors import Place
from pytest_detgate.core.ordering import renumbered
from pytest_detgate.formats.coco.outlines import cover_mask, has_outline, outline_edges
from pytest_detgate.formats.coco.plain import plain_columns
from pytest_detgate.formats.format import ReadOptions
from pytest_detgate.formats.parsing.collector import (
    BoxBatch,
    BoxCollector,
    Categorical,
)
from pytest_detgate.formats.parsing.context import ReadContext
from pytest_detgate.formats.parsing.json import JsonList, in_our_words, line_finder
from pytest_detgate.formats.parsing.shapes import apply_cvat_attributes, attribute_columns
from pytest_detgate.formats.parsing.tracks import written_ids
from pytest_detgate.formats.parsing.values import as_text

_REMEDY = "Each entry needs `image_id`, `category_id`, and a `bbox` of x, y, width and height."
_SHORTEST_ENTRY = len('{"image_id":0,"category_id":0,"bbox":[0,0,0,0]}')
_MOST_SPREAD = 50_000
# CVAT writes these attributes for every box, and they are slow to read. Most are unset.
_SET_ATTRIBUTES = (
    re.compile(rb'"rotation"\s*:(?!\s*0(?:\.0)?\s*[,}])'),
    re.compile(rb'"difficult"\s*:(?!\s*false)'),
    re.compile(rb'"keyframe"'),
)

_Finite = Annotated[float, msgspec.Meta(ge=-sys.float_info.max, le=sys.float_info.max)]

_ABSENT = msgspec.Raw()


class Entries:
    """Reads the lists of annotations or results of one source into a collector."""

    def __init__(self, context: ReadContext) -> None:
        self.context = context
        self.find_line = line_finder("annotations", context.options.encoding)
        self.collector = BoxCollector(context, self.find_line)
        self.has_crowd_from_cvat = False
        self._needs_lines = len(context.files.paths) > 1

    def read(
        self, entries: JsonList, file: int, are_results: bool, are_traced: bool = False
    ) -> None:
        """Reads one list. With ``are_traced``, its polygons may have been traced around masks."""
        context, collector, done = self.context, self.collector, 0
        pure_decode = partial(_decode, context.options, are_results, are_traced)

        def locate(nth: int) -> Place:
            return Place(
                context.files.paths[file], self.find_line(context.files.paths[file], done + nth)
            )

        def decode(data: bytes) -> _Piece:
            try:
                return pure_decode(data)
            except msgspec.ValidationError:
                written = msgspec.json.decode(data, type=list[msgspec.Raw])
                nth = self._sound_entries(written, are_results, locate)
                if len(nth) == len(written):  # The fault is in an attribute.
                    raise
                piece = pure_decode(b"[%b]" % b",".join(written[at] for at in nth))
                return piece._replace(entries=len(written), nth=np.array(nth, np.int64))

        collector.make_room((entries.end - entries.start) // _SHORTEST_ENTRY)
        with closing(entries.pieces(decode, pure_decode)) as pieces:
            for (batch, count, nth, has_crowd_from_cvat), share in pieces:
                self.has_crowd_from_cvat |= has_crowd_from_cvat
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
        self, written: Sequence[msgspec.Raw], are_results: bool, locate: Callable[[int], Place]
    ) -> list[int]:
        """Decodes entries one by one, and gives the sound ones. Each other becomes a problem."""
        faults = {}
        decode = msgspec.json.Decoder(_Result if are_results else _Entry, strict=False).decode
        for nth, entry in enumerate(written):
            try:
                decode(entry)
            except msgspec.ValidationError as error:
                faults[nth] = in_our_words(error)
        self.context.problems.add_each(
            list(faults), lambda nth: (locate(nth), faults[nth]), _REMEDY
        )
        return [nth for nth in range(len(written)) if nth not in faults]


class _Entry(msgspec.Struct, gc=False):
    """An annotation in any form that exporters write, even with numbers in quotes."""

    category_id: int | float | str
    bbox: tuple[_Finite, _Finite, _Finite, _Finite] | None = None
    image_id: int | float | str | None = None
    file_name: str | None = None
    score: _Finite | None = None
    area: _Finite | None = None
    iscrowd: bool | _Finite | None = None
    ignore: bool | _Finite | None = None
    track_id: Any = None
    poly: msgspec.Raw = _ABSENT
    rbox: msgspec.Raw = _ABSENT
    segmentation: msgspec.Raw = _ABSENT

    def __post_init__(self) -> None:
        if self.bbox is None:
            edges = outline_edges(self.poly, self.rbox, self.segmentation)
            if edges is None or not (any(edges) or isinstance(self, _Result)):
                raise ValueError("Object missing required field `bbox`")
            self.bbox = *edges[:2], edges[2] - edges[0], edges[3] - edges[1]


class _Result(_Entry, gc=False):
    """A result in any form. It has no categories beside it, so it may name its class."""

    category_name: Any = None
    class_name: Any = None
    category: Any = None
    label: Any = None
    name: Any = None
    class_: Any = msgspec.field(name="class", default=None)

    @property
    def named_class(self) -> tuple[int | float | str, str, str]:
        """Gives the class id, its name, and a word that may be its name. Either text may be ""."""
        sure = self.category_name, self.class_name, self.category, self.label
        return self.category_id, _first_text(*sure), _first_text(self.class_, self.name)


def _first_text(*values: object) -> str:
    for value in values:
        if isinstance(value, str) and value.strip():
            return value.strip()
    return ""


class _Drawn(msgspec.Struct, gc=False):
    """The keys of an entry in which a drawing tool says more about its box."""

    attributes: Any = None
    segmentation: msgspec.Raw = _ABSENT
    area: float | None = None

    @property
    def own_attributes(self) -> dict[str, Any]:
        return self.attributes if isinstance(self.attributes, dict) else {}


class _Piece(NamedTuple):
    """The boxes from one piece of a list, and how many entries the piece had."""

    batch: BoxBatch
    entries: int
    nth: Ints | None = None
    """Each box has its index among the piece's entries. It is None if no entry was left out."""
    has_crowd_from_cvat: bool = False


_decode_drawn = msgspec.json.Decoder(list[_Drawn], strict=False).decode


def id_text(written: object) -> str:
    """Gives an id as text, so that 1, 1.0 and "1" are one id."""
    return str(int(written) if type(written) is float and written.is_integer() else written)


def id_texts(written: Sequence[object]) -> list[str]:
    """Gives ``id_text`` of each id, and is quicker for many."""
    return list(map(id_text if float in set(map(type, written)) else str, written))


@np.errstate(all="ignore")  # A number that overflows is refused later, with its line.
def _decode(options: ReadOptions, are_results: bool, are_traced: bool, data: bytes) -> _Piece:
    """Decodes a piece, in a quick way if all its entries are plain."""
    if numbers := plain_columns(data, options.is_truth):
        ids, image = _coded(numbers["image_id"])
        images = Categorical(id_texts(ids), image)
        batch = _as_batch(numbers, images, _coded(numbers["category_id"]))
    else:
        batch = _general_batch(options, are_results, data)
    if options.wants_attributes:
        batch.attributes = attribute_columns(list(map(_attributes, msgspec.json.decode(data))))
    has_attributes = not numbers and b"attributes" in data  # No plain entry has that key.
    is_from_cvat = _read_drawn(batch, data, has_attributes, options.crowds == "objects", are_traced)
    return _Piece(batch, len(batch), has_crowd_from_cvat=is_from_cvat)


def _general_batch(options: ReadOptions, are_results: bool, data: bytes) -> BoxBatch:
    entries = msgspec.json.decode(
        data, type=list[_Result] if are_results else list[_Entry], strict=False
    )
    names = ("area", "iscrowd", "ignore") if options.is_truth else ("score",)
    numbers = {name: np.array(list(map(attrgetter(name), entries)), float) for name in names}
    bbox = np.fromiter(chain.from_iterable(map(attrgetter("bbox"), entries)), float)
    keys, position = Categorical.of(list(map(attrgetter("image_id", "file_name"), entries)))
    image = Categorical(list(starmap(_image_key, keys)), position)
    labels = map(attrgetter("named_class" if are_results else "category_id"), entries)
    batch = _as_batch({"bbox": bbox.reshape(-1, 4), **numbers}, image, Categorical.of(list(labels)))
    if options.is_truth and b'"track_id"' in data:
        batch.columns["track"] = written_ids([as_text(own.track_id) or "-1" for own in entries])
    return batch


def _read_drawn(
    batch: BoxBatch, data: bytes, has_attributes: bool, crowds_are_objects: bool, are_traced: bool
) -> bool:
    """Applies CVAT's attributes, and makes boxes cover their masks. Says if CVAT marked a crowd."""
    drawn = cache(partial(_decode_drawn, data))
    is_crowd = np.asarray(batch.columns.get("crowd", np.zeros(len(batch), bool)))
    if has_attributes and any(pattern.search(data) for pattern in _SET_ATTRIBUTES):
        _apply_attributes(batch, drawn())
    for row in np.flatnonzero(np.where(is_crowd, crowds_are_objects, are_traced)).tolist():
        cover_mask(batch.xyxy[row], drawn()[row].segmentation, drawn()[row].area)
    if crowds_are_objects:
        del batch.columns["crowd"]
    crowds = np.flatnonzero(is_crowd & has_attributes).tolist()
    return any("occluded" in drawn()[row].own_attributes for row in crowds)


def _apply_attributes(batch: BoxBatch, drawn: list[_Drawn]) -> None:
    per_box = [entry.own_attributes for entry in drawn]
    for entry, own in zip(drawn, per_box, strict=True):
        if own.get("rotation") and has_outline(entry.segmentation):
            del own["rotation"]  # The box lies around the rotated outline already.
    names = set[str]().union(*per_box)
    apply_cvat_attributes(
        batch, lambda name: [str(own.get(name, "")) for own in per_box] if name in names else [""]
    )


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
    """Gives the distinct ids, and each row's index among them."""
    least, most = ids.min(), ids.max()
    is_near = least > -(2**53) and most < min(least + _MOST_SPREAD, 2**53)
    if not is_near or not ((whole := ids.astype(np.int64)) == ids).all():
        distinct, position = np.unique(ids, return_inverse=True)
        return Categorical(distinct.tolist(), position)
    used, index = renumbered(whole - int(least))
    return Categorical((used + int(least)).tolist(), index)


def _image_key(coco_id: object, file_name: str | None) -> str | tuple[str, str]:
    text = "" if coco_id is None else id_text(coco_id)
    return (text, file_name) if file_name else text


def _attributes(entry: dict[str, Any]) -> dict[str, Any]:
    nested = entry.get("attributes")
    return {"iscrowd": 0, **entry, **(nested if isinstance(nested, dict) else {})}
