"""Pascal VOC XML. Many files are parsed as one document, and read a column at a time."""

from __future__ import annotations

import re
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np
from lxml import etree

from pytest_detgate.errors import DataError, Place
from pytest_detgate.sources.files.text import read_bytes
from pytest_detgate.sources.formats.collector import (
    Codes,
    Collector,
    attribute_columns,
    stated_sizes,
)
from pytest_detgate.sources.formats.job import Job, parse_numbers
from pytest_detgate.sources.formats.xml import (
    Element,
    as_xml,
    line_of,
    parse_xml,
    xml_parser,
)
from pytest_detgate.sources.reading import Reading

MAX_VOC_BYTES = 50_000_000

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_BOX_TAGS = ("{*}bndbox", "BndBox", "Bndbox", "BNDBOX")
_FALSE_IF_ABSENT = dict.fromkeys(("difficult", "truncated", "occluded"), "0")
_UTF8_DECLARATION = re.compile(
    rb"""<f>\s*<\?xml version=["']1\.0["'](?: encoding=["'](?i:utf-8)["'])?"""
    rb"""(?: standalone=["'](?:yes|no)["'])? *\?>"""
)


def read_voc(job: Job) -> Reading:
    reader = _VocReader(job)
    for batch in job.batches(MAX_VOC_BYTES, as_xml):
        reader.add(*_parse_batch(job, batch))
        job.progress.update(len(batch))
    return reader.collector.reading(
        job.files.ids,
        reader.labels.spellings,
        image_files=job.files.paths,
        image_sizes=stated_sizes(reader.sizes),
    )


def _parse_batch(job: Job, batch: dict[int, bytes]) -> tuple[Element, list[int]]:
    """A tree with one ``<f>`` round each sound file's root, and the numbers of those files."""
    joined = b"<all><f>%b</f></all>" % b"</f><f>".join(batch.values())
    with suppress(etree.XMLSyntaxError):
        tree = etree.fromstring(_UTF8_DECLARATION.sub(b"<f>", joined), xml_parser())
        counts = ("f", "f/node()", "f/annotation[1]")
        if all(_count(tree, path) == len(batch) for path in counts):
            return tree, list(batch)
    tree, files = etree.Element("all"), []
    for file, data in batch.items():
        with job.problems.noted():
            root = parse_xml(data, job.files.paths[file], "annotation")
            etree.SubElement(tree, "f").append(root)
            files.append(file)
    return tree, files


class _VocReader:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.find_line = partial(_object_line, job.source.encoding)
        self.collector = Collector(job, self.find_line)
        self.labels = Codes()
        self.sizes = np.zeros((len(job.files.paths), 2))

    def add(self, tree: Element, files: list[int]) -> None:
        job = self.job
        for flag in tree.iter("Difficult", "DIFFICULT"):
            flag.tag = "difficult"
        for axis, side in enumerate(("width", "height")):
            sides = _texts(tree, "f/annotation", len(files), f"size/{side}")
            self.sizes[files, axis] = parse_numbers(sides)
        file_of = dict(zip(_find(tree, "f/annotation"), files, strict=True))
        objects = _find(tree, "f/annotation/object")
        file = np.array([file_of[element.getparent()] for element in objects], np.int32)
        nth = np.arange(len(file)) - file.searchsorted(file)

        def locate(row: int) -> Place:
            path = job.files.paths[file[row]]
            return Place(path, self.find_line(path, int(nth[row])))

        self._check_structure(tree, files)
        column = partial(_texts, tree, "f/annotation/object", len(objects))
        names = list(map(str.strip, column("name")))
        if not all(names):
            job.problems.add_each(
                [row for row, name in enumerate(names) if not name],
                lambda row: (locate(row), "this object has no name"),
                "Give it a <name>.",
            )
        corners = [job.numbers(column(f"bndbox/{name}"), name, locate) for name in _CORNERS]
        score = None
        if not job.is_truth:
            either = map(max, column("score"), column("confidence"))
            score = job.scores(list(either), locate)
        self.collector.add(
            np.stack(corners, axis=1),
            attribute_columns(list(map(_attributes, objects))) if job.wants_attributes else None,
            image=file,
            label=self.labels.of(names),
            file=file,
            line=nth,
            score=score,
            ignored=job.flags(column("difficult"), "difficult", locate),
        )

    def _check_structure(self, tree: Element, files: list[int]) -> None:
        """A box in any other place would be passed over in silence."""
        boxes = sum(1 for _ in tree.iter(*_BOX_TAGS))
        if boxes == _count(tree, "f/annotation/object/bndbox[1]"):
            return
        for file, root in zip(files, _find(tree, "f/annotation"), strict=True):
            in_place = _count(root, "object/bndbox[1] | object/part//bndbox")
            if sum(1 for _ in root.iter(*_BOX_TAGS)) != in_place:
                self.job.problems.add(
                    Place(self.job.files.paths[file]),
                    "has a <bndbox> that is not the one box of an <object> in <annotation>",
                    "Put each in an <object> of its own, directly in <annotation>, in lower case.",
                )


def _texts(tree: Element, parents: str, count: int, path: str) -> list[str]:
    """The text at ``path`` in each of ``count`` parents; empty where there is none."""
    texts: list[str] = _find(tree, f"{parents}/{path.replace('/', '[1]/')}[1]/text()[1]")
    if len(texts) in (0, count):
        return texts or [""] * count
    return [parent.findtext(path) or "" for parent in _find(tree, parents)]


def _attributes(element: Element) -> dict[str, str | None]:
    """An object's plain children, and those that CVAT nests in <attributes>."""
    plain = {child.tag: child.text for child in element if not len(child)}
    nested = element.iterfind("attributes/attribute")
    return {
        **_FALSE_IF_ABSENT,
        **plain,
        **{entry.findtext("name") or "": entry.findtext("value") for entry in nested},
    }


def _find(element: Element, path: str) -> Any:
    return _compiled(path)(element)


def _count(element: Element, path: str) -> int:
    return int(_find(element, f"count({path})"))


@cache
def _compiled(path: str) -> etree.XPath:
    return etree.XPath(path, smart_strings=False, regexp=False)


def _object_line(encoding: str | None, path: str, nth: int) -> int | None:
    with suppress(DataError, IndexError):
        data = as_xml(read_bytes(path), path, encoding)
        return line_of(parse_xml(data, path, "annotation").findall("object")[nth])
    return None
