"""Reads the images and categories that whole COCO files declare, and looks up each box's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import repeat
from operator import itemgetter
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.boxes import Floats, Ints
from pytest_detgate.core.errors import FileError, Place
from pytest_detgate.core.image_ids import image_id
from pytest_detgate.core.wording import quoted
from pytest_detgate.formats.coco.entries import id_text, id_texts
from pytest_detgate.formats.coco.lvis import federated_labels, is_federated
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.parsing.collector import Codes, stated_sizes
from pytest_detgate.formats.parsing.context import ReadContext
from pytest_detgate.formats.parsing.json import line_finder
from pytest_detgate.formats.parsing.values import parse_numbers

SUPERVISION = "supervision"

_NO_ID = {"", "None"}


class _Category(msgspec.Struct):
    """One entry of a file's ``categories``."""

    id: int
    name: Annotated[str, msgspec.Meta(pattern=r"\S")] | int
    supercategory: Any = None


class CocoFile(msgspec.Struct):
    """A whole COCO file. Its annotations stay undecoded, so that they can be read in pieces."""

    images: list[dict[str, Any]]
    categories: list[_Category]
    annotations: msgspec.Raw
    licenses: Any = None

    @property
    def tool(self) -> str | None:
        """Names the file's writer, if it is one that marks masks as crowds."""
        if self.licenses == [{"name": "", "id": 0, "url": ""}]:
            return "CVAT or Datumaro"
        is_supervision = any(own.supercategory == "common-objects" for own in self.categories)
        return SUPERVISION if is_supervision else None


class _Declared(NamedTuple):
    """The images and categories of one file, by its own ids, which shards may not share."""

    image_of: dict[str, int]
    name_of: dict[str, str]
    parent: str | None
    """Roboflow puts a category with this id above the real ones."""


class Declarations:
    """Gathers the images and categories that whole COCO files declare."""

    def __init__(self, context: ReadContext) -> None:
        self.context = context
        self.declared: dict[int, _Declared] = {}
        self.tool: str | None = None
        self._ids: list[str] = []
        self._entries: list[dict[str, Any]] = []
        self._names: list[str] = []
        self._files: list[str] = []

    def declare(self, file: int, document: CocoFile) -> None:
        path, categories = self.context.files.paths[file], document.categories
        name_of, self.tool = self._categories(path, categories), self.tool or document.tool
        is_parent = name_of.get("0") in [category.supercategory for category in categories] and any(
            (category.id, category.supercategory) == (0, "none") for category in categories
        )
        image_of = self._images(path, document.images)
        self.declared[file] = _Declared(image_of, name_of, "0" if is_parent else None)

    def look_up(self, parsed: ParsedSource) -> ParsedSource:
        """Finds each box's image and category in its own file."""
        labels, declared = Codes(), self.declared
        images = {file: known.image_of for file, known in declared.items()}
        classes = {
            file: {number: labels[name] for number, name in known.name_of.items()}
            for file, known in declared.items()
        }
        image = self._find(parsed, parsed.boxes.image, parsed.images, images, "images")
        label = self._find(parsed, parsed.boxes.class_id, parsed.labels, classes, "categories")
        names = self._class_names(parsed)
        is_known = (image >= 0) & (label >= 0)
        parsed = parsed.keep(is_known)
        sizes = [_numbers(_column(self._entries, key)) for key in ("width", "height")]
        boxes = parsed.boxes.with_columns(image=image[is_known], class_id=label[is_known])
        paths = self.context.files.paths
        label_of = {paths[file]: codes for file, codes in classes.items()}
        return replace(
            parsed,
            boxes=boxes,
            federated=federated_labels(self._entries, self._files, label_of, boxes),
            images=self._names,
            labels=list(labels),
            names=names,
            box_files=self._files,
            image_sizes=stated_sizes(np.column_stack(sizes)),
            coco_ids=self._ids,
            entries=self._entries,
        )

    def _categories(self, path: str, categories: list[_Category]) -> dict[str, str]:
        name_of: dict[str, str] = {}
        for nth, category in sorted(enumerate(categories), key=lambda entry: entry[1].id):
            name = str(category.name).strip()
            if (first := name_of.setdefault(str(category.id), name)) != name:
                place = Place(
                    path, line_finder("categories", self.context.options.encoding)(path, nth)
                )
                twice = f"the category id {category.id} is both {quoted(first)} and {quoted(name)}"
                raise FileError(place, twice, "Give each category its own id.")
        return name_of

    def _images(self, path: str, written: list[dict[str, Any]]) -> dict[str, int]:
        """Keeps the images in the order of their ids, which is how pycocotools ranks ties."""
        try:
            entries = sorted(written, key=itemgetter("id"))
        except (KeyError, TypeError):
            entries = written
        ids, names = id_texts(_column(entries, "id")), list(map(image_id, map(_file_name, entries)))
        image_of = dict(zip(ids, range(len(self._ids), len(self._ids) + len(ids)), strict=True))
        if min(len(image_of), len(set(names))) < len(ids) or image_of.keys() & _NO_ID:
            self._complain(path, written)
        self._ids += ids
        self._names += names
        self._entries += entries
        self._files += [path] * len(ids)
        return image_of

    def _complain(self, path: str, entries: list[dict[str, Any]]) -> None:
        faults: dict[int, str] = {}
        ids: set[str] = set()
        id_of: dict[str, str] = {}
        for nth, entry in enumerate(entries):
            coco_id, name = id_text(entry.get("id")), image_id(_file_name(entry))
            if coco_id in _NO_ID:
                faults[nth] = "this image has no id"
            elif coco_id in ids:
                faults[nth] = f"the image id {quoted(coco_id)} is given twice"
            elif id_of.setdefault(name, coco_id) != coco_id:
                both = f"{quoted(_file_name(entry))} and the file of id {quoted(id_of[name])}"
                faults[nth] = f"{both} are both {quoted(name)}"
            ids.add(coco_id)
        find_line = line_finder("images", self.context.options.encoding)
        self.context.problems.add_each(
            list(faults),
            lambda nth: (Place(path, find_line(path, nth)), faults[nth]),
            "Give each image its own id and its own file name. A different extension is not "
            "enough.",
        )

    def _find(
        self,
        parsed: ParsedSource,
        codes: Ints,
        written: Sequence[str],
        known: Mapping[int, Mapping[str, int]],
        key: str,
    ) -> Ints:
        """Gives each box the index that its file declares for its id, or -1 and a problem."""
        found = np.full(len(codes), -1, np.int32)
        table = np.zeros(len(written), np.int32)
        starts = parsed.places.file.searchsorted(np.arange(len(self.context.files.paths) + 1))
        for file, position in known.items():
            rows = slice(starts[file], starts[file + 1])
            used = np.unique(codes[rows]).tolist() if len(known) > 1 else range(len(written))
            table[used] = list(map(position.get, map(written.__getitem__, used), repeat(-1)))
            found[rows] = table[codes[rows]]
        self.context.problems.add_each(
            np.flatnonzero(found < 0),
            lambda row: (
                parsed.places.of(row),
                f"the id {quoted(written[codes[row]])} is not in {key!r}",
            ),
            f"Add it to the file's {key!r}, or remove the annotation.",
        )
        return found

    def _class_names(self, parsed: ParsedSource) -> dict[int, str]:
        """Gives the name of each category id, or nothing if shards disagree on an id."""
        pairs = {
            (int(number), name)
            for known in self.declared.values()
            for number, name in known.name_of.items()
            if number != known.parent or number in parsed.labels
        }
        names = dict(sorted(pairs))
        return names if len(names) == len(pairs) else {}


def _column(entries: list[dict[str, Any]], key: str) -> list[Any]:
    return list(map(dict.get, entries, repeat(key)))


def _numbers(values: list[Any]) -> Floats:
    """Gives NaN for a value that is no number. A number may be in quotes."""
    if set(map(type, values)) <= {int}:
        with suppress(OverflowError):
            return np.array(values, np.float64)
    return parse_numbers(list(map(str, values)))


def _file_name(entry: dict[str, Any]) -> str:
    """Gives an image's file name. CityPersons calls it ``im_name``, and LVIS has only a URL."""
    if name := entry.get("file_name") or entry.get("im_name"):
        return str(name)
    in_url = str(entry.get("coco_url", "")).rpartition("/")[2] if is_federated(entry) else ""
    return in_url or str(entry.get("id"))
