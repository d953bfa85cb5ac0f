"""Reads COCO JSON, both whole files with their images and categories, and lists of results."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import repeat
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.boxes import Ints
from pytest_detgate.core.errors import FileError, Place, unreadable
from pytest_detgate.core.image_ids import image_id
from pytest_detgate.core.wording import quoted
from pytest_detgate.formats.coco.crowds import check_crowds
from pytest_detgate.formats.coco.entries import Entries, id_text
from pytest_detgate.formats.coco.lvis import federated_labels, is_federated
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.parsing.collector import BoxCollector, Codes, stated_sizes
from pytest_detgate.formats.parsing.context import ReadContext
from pytest_detgate.formats.parsing.json import JsonList, json_errors, line_finder
from pytest_detgate.formats.parsing.text import as_utf8, read_bytes
from pytest_detgate.formats.parsing.values import are_ids_and_names, parse_numbers

if TYPE_CHECKING:
    from pytest_detgate.formats.recognition import FileSample

_SUPERVISION = "supervision"
_REMEDY = (
    "A COCO file has 'images', 'categories' and 'annotations', or for predictions is a list of "
    "results. Check the `format`, and that the truth and the predictions are not swapped."
)


def read(context: ReadContext) -> ParsedSource:
    """Reads the files of a source, which must be all whole files or all lists of results."""
    entries, declarations = Entries(context), _Declarations(context)
    results = []
    with context.hashing_in_a_thread():
        for file, path in enumerate(context.files.paths):
            contents = partial(_contents, path, context.options.encoding)
            with context.problems.noted(), json_errors(path, contents, _REMEDY):
                if not context.is_truth and _read_results(context, file, entries):
                    results.append(path)
                else:
                    _read_document(contents(), file, entries, declarations)
    if results and declarations.declared:
        what = "is a list of results, among whole COCO documents"
        raise FileError(Place(results[0]), what, "Narrow `path` to files of one kind.")
    keys = list(entries.collector.codes["image"])  # A key is a COCO id, or an id and a name.
    ids = [key if isinstance(key, str) else key[0] for key in keys]
    labels = _ids_and_names(entries.collector)
    parsed = entries.collector.parsed(ids, [number for number, _ in labels])
    if context.is_truth and not context.options.crowds:
        tool = "CVAT" if entries.has_crowd_from_cvat else declarations.tool
        check_crowds(parsed, tool, context.problems)
    if context.is_truth or declarations.declared:
        return declarations.look_up(parsed)
    names = [name for _, name in labels]
    parsed = replace(_with_images(parsed, keys), label_names=names if any(names) else ())
    return replace(parsed, numbered=True, is_coco_results=True)


def recognise(sample: FileSample) -> bool:
    """Says whether the file is JSON with COCO's keys, or an empty list of results."""
    return sample.starts_with(
        r'\s*(\[\s*\]|[\[{].*"(images|annotations|categories|category_id)"\s*:)'
    )


def _ids_and_names(collector: BoxCollector) -> list[tuple[str, str]]:
    """Gives each class id as text, with the name that results have beside it or else ""."""

    def parts(label: object) -> tuple[str, str, str]:
        number, name, word = label if isinstance(label, tuple) else (label, "", "")
        return id_text(number), name, word

    words = {(number, word) for number, _, word in map(parts, collector.codes["label"]) if word}
    are_names = are_ids_and_names(words, is_sure=False)

    def id_and_name(label: object) -> tuple[str, str]:
        number, name, word = parts(label)
        return number, name or (word if are_names else "")

    return collector.spelt("label", id_and_name)


def _contents(path: str, encoding: str | None) -> bytes:
    return as_utf8(read_bytes(path), path, encoding)


def _read_results(context: ReadContext, file: int, entries: Entries) -> bool:
    """Reads the file in pieces if it is a list of results, and says whether it was one."""
    path, encoding = context.files.paths[file], context.options.encoding
    if not os.path.isfile(path):
        return False
    try:
        whole = JsonList.of(_contents(path, encoding)) if encoding else JsonList.in_file(path)
        is_list = bytes(whole.read(whole.start, 4096)).lstrip()[:1] == b"["
        if is_list:
            entries.read(whole, file, are_results=True)
        return is_list
    except OSError as error:
        raise unreadable(path, error) from None


def _read_document(data: bytes, file: int, entries: Entries, declarations: _Declarations) -> None:
    document = msgspec.json.decode(data, type=_CocoFile, strict=False)
    declarations.declare(file, document)
    are_traced = document.tool == _SUPERVISION
    entries.read(JsonList.of(document.annotations), file, are_results=False, are_traced=are_traced)


def _with_images(parsed: ParsedSource, keys: list[str | tuple[str, str]]) -> ParsedSource:
    """Names the images of results: by file name if every row of their file has one, else by id."""
    has_name = np.array([not isinstance(key, str) for key in keys], bool)
    if not has_name.any():
        return replace(parsed, coco_ids=parsed.images)
    image, file = parsed.boxes.image, parsed.places.file
    is_named = np.ones(len(parsed.places.files), bool)
    is_named[file[~has_name[image]]] = False
    # Each key gives two entries: its id, and then its file name.
    entry = 2 * image + is_named[file]
    used = np.flatnonzero(np.bincount(entry)).tolist()
    images, code = Codes(), np.zeros(2 * len(keys), np.int32)
    code[used] = images.of(
        [(keys[at // 2][1], "") if at % 2 else (parsed.images[at // 2],) * 2 for at in used]
    )
    return replace(
        parsed,
        boxes=parsed.boxes.with_columns(image=code[entry]),
        images=[name for name, _ in images],
        coco_ids=[coco_id for _, coco_id in images],
    )


class _Category(msgspec.Struct):
    """One entry of a file's ``categories``."""

    id: int
    name: Annotated[str, msgspec.Meta(pattern=r"\S")] | int
    supercategory: Any = None


class _CocoFile(msgspec.Struct):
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
        return _SUPERVISION if is_supervision else None


class _Declared(NamedTuple):
    """The images and categories of one file, by its own ids, which shards may not share."""

    image_of: dict[str, int]
    name_of: dict[str, str]
    parent: str | None
    """Roboflow puts a category with this id above the real ones."""


class _Declarations:
    """Gathers the images and categories that whole COCO files declare."""

    def __init__(self, context: ReadContext) -> None:
        self.context = context
        self.declared: dict[int, _Declared] = {}
        self.tool: str | None = None
        self._ids: list[str] = []
        self._entries: list[dict[str, Any]] = []
        self._names: list[str] = []
        self._files: list[str] = []

    def declare(self, file: int, document: _CocoFile) -> None:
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
        lengths = [str(entry.get(key, 0)) for entry in self._entries for key in ("width", "height")]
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
            image_files=self._files,
            image_sizes=stated_sizes(parse_numbers(lengths)),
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
                raise FileError(place, twice, "Give each category an id of its own.")
        return name_of

    def _images(self, path: str, written: list[dict[str, Any]]) -> dict[str, int]:
        """Keeps the images in the order of their ids, which is how pycocotools ranks ties."""
        try:
            entries = sorted(written, key=lambda entry: entry["id"])
        except (KeyError, TypeError):
            entries = written
        ids = [id_text(entry.get("id", "")) for entry in entries]
        names = [image_id(_file_name(entry)) for entry in entries]
        if len(set(ids) - {"", "None"}) < len(ids) or len(set(names)) < len(names):
            self._complain(path, written)
        image_of = dict(zip(ids, range(len(self._ids), len(self._ids) + len(ids)), strict=True))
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
            coco_id, name = id_text(entry.get("id", "")), image_id(_file_name(entry))
            if coco_id in ("", "None"):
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
            "Give each image an id of its own, and a file name that differs in more than its "
            "extension.",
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


def _file_name(entry: dict[str, Any]) -> str:
    """Gives an image's file name. CityPersons calls it ``im_name``, and LVIS has only a URL."""
    if name := entry.get("file_name") or entry.get("im_name"):
        return str(name)
    in_url = str(entry.get("coco_url", "")).rpartition("/")[2] if is_federated(entry) else ""
    return in_url or str(entry.get("id"))
