"""Reads Pascal VOC XML. For speed, many files are parsed as one tree and read column by column."""

from __future__ import annotations

import re
from contextlib import suppress
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from lxml import etree

from pytest_detgate.core.dataset import FindLine
from pytest_detgate.core.errors import DataError, Place
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.parsing.collector import (
    BoxBatch,
    Categorical,
    Sizes,
    collect_image_files,
)
from pytest_detgate.formats.parsing.context import FileBatch, ReadContext
from pytest_detgate.formats.parsing.shapes import apply_cvat_attributes, attribute_columns
from pytest_detgate.formats.parsing.text import read_bytes
from pytest_detgate.formats.parsing.values import (
    parse_numbers,
    read_flags,
    read_numbers,
    read_scores,
)
from pytest_detgate.formats.parsing.xml import Element, as_xml, line_of, parse_xml, xml_parser

if TYPE_CHECKING:
    from pytest_detgate.formats.recognition import FileSample

MAX_VOC_BYTES = 50_000_000

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_SIZE_TAGS = ("width", "height")
_BOX_TAGS = ("{*}bndbox", "BndBox", "Bndbox", "BNDBOX")
_FALSE_IF_ABSENT = dict.fromkeys(("difficult", "truncated", "occluded"), "0")
_UTF8_DECLARATION = re.compile(
    rb"""<f>\s*<\?xml version=["']1\.0["'](?: encoding=["'](?i:utf-8)["'])?"""
    rb"""(?: standalone=["'](?:yes|no)["'])? *\?>"""
)


def read(context: ReadContext) -> ParsedSource:
    find_line = partial(_object_line, context.options.encoding)

    def read_batch(contents: FileBatch) -> tuple[BoxBatch, Sizes]:
        tree, files = _parse(context, contents)
        _check_structure(context, tree, files)
        lengths = (_texts(tree, "f/annotation", len(files), f"size/{tag}") for tag in _SIZE_TAGS)
        sizes = np.stack(list(map(parse_numbers, lengths)), axis=1)
        context.progress.update(len(contents))
        return _objects(context, tree, files, find_line), (files, sizes)

    batches = map(read_batch, context.file_batches(MAX_VOC_BYTES, as_xml))
    return collect_image_files(context, batches, find_line)


def recognise(sample: FileSample) -> bool:
    """Says whether the file's root element is <annotation>."""
    return sample.starts_with(r"\s*(<[?!][^>]*>\s*)*<annotation[\s>]")


def _parse(context: ReadContext, batch: FileBatch) -> tuple[Element, list[int]]:
    """Gives a tree with one ``<f>`` around each valid file, and the indexes of those files."""
    joined = b"<all><f>%b</f></all>" % b"</f><f>".join(batch.values())
    with suppress(etree.XMLSyntaxError):
        tree = etree.fromstring(_UTF8_DECLARATION.sub(b"<f>", joined), xml_parser())
        counts = ("f", "f/node()", "f/annotation[1]")
        if all(_count(tree, path) == len(batch) for path in counts):
            return tree, list(batch)
    tree, files = etree.Element("all"), []
    for file, data in batch.items():
        with context.problems.noted():
            root = parse_xml(data, context.files.paths[file], "annotation")
            etree.SubElement(tree, "f").append(root)
            files.append(file)
    return tree, files


def _objects(
    context: ReadContext, tree: Element, files: list[int], find_line: FindLine
) -> BoxBatch:
    for flag in tree.iter("Difficult", "DIFFICULT"):
        flag.tag = "difficult"
    file_of = dict(zip(_find(tree, "f/annotation"), files, strict=True))
    objects = _find(tree, "f/annotation/object")
    file = np.array([file_of[element.getparent()] for element in objects], np.int32)
    nth = np.arange(len(file)) - file.searchsorted(file)

    def locate(row: int) -> Place:
        path = context.files.paths[file[row]]
        return Place(path, find_line(path, int(nth[row])))

    column = partial(_texts, tree, "f/annotation/object", len(objects))
    label = Categorical.of(column("name"))
    is_named = np.array([bool(name.strip()) for name in label.values], bool)
    context.problems.add_each(
        np.flatnonzero(~is_named[label.position]),
        lambda row: (locate(row), "this object has no name"),
        "Give it a <name>.",
    )
    corners = [
        read_numbers(context.problems, column(f"bndbox/{name}"), name, locate) for name in _CORNERS
    ]
    score = None
    if not context.is_truth:
        score, other = (
            read_scores(context.problems, column(tag), locate) for tag in ("score", "confidence")
        )
        context.problems.add_each(
            np.flatnonzero(abs(score - other) > 0),
            lambda row: (locate(row), "this object has a <score> and a different <confidence>"),
            "Keep the one that `min_score` applies to.",
        )
        score = np.fmax(score, other)
    batch = BoxBatch(
        np.stack(corners, axis=1),
        attribute_columns(list(map(_attributes, objects)))
        if context.options.wants_attributes
        else None,
        image=file,
        label=label,
        file=file,
        line=nth,
        score=score,
        ignored=read_flags(context.problems, column("difficult"), "difficult", locate),
    )
    if next(tree.iter("attribute"), None) is not None:
        apply_cvat_attributes(
            batch, lambda name: column(f"attributes/attribute[name='{name}']/value")
        )
    return batch


def _check_structure(context: ReadContext, tree: Element, files: list[int]) -> None:
    """Refuses a box that is not directly in an object, because it would not be read."""
    if len(list(tree.iter(*_BOX_TAGS))) == _count(tree, "f/annotation/object/bndbox[1]"):
        return
    for file, root in zip(files, _find(tree, "f/annotation"), strict=True):
        in_place = _count(root, "object/bndbox[1] | object/part//bndbox")
        if len(list(root.iter(*_BOX_TAGS))) != in_place:
            context.problems.add(
                Place(context.files.paths[file]),
                "has a <bndbox> in a place where it would not be read",
                "Put each <bndbox> in its own <object>, directly in <annotation>. Write the tags "
                "in lower case.",
            )


def _texts(tree: Element, parents: str, count: int, path: str) -> list[str]:
    """Gives the text at ``path`` in each of ``count`` parents, or "" where there is none."""
    texts: list[str] = _find(tree, f"{parents}/{path.replace('/', '[1]/')}[1]/text()[1]")
    if len(texts) in (0, count):
        return texts or [""] * count
    return [parent.findtext(path) or "" for parent in _find(tree, parents)]


def _attributes(element: Element) -> dict[str, str | None]:
    """Gives an object's plain children, and the attributes that CVAT nests in <attributes>."""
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
