"""Parses XML without ever loading an entity or a DTD, or using the network."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from typing import Any

from lxml import etree

from pytest_detgate.core.errors import FileError, Place
from pytest_detgate.core.wording import printable
from pytest_detgate.formats.parsing.text import ENCODING_REMEDY, as_utf8

MAX_XML_DEPTH = 256
"""This limit is built into libxml2."""

Element = etree._Element

_OPTIONS: dict[str, Any] = {
    "resolve_entities": False,
    "no_network": True,
    "remove_blank_text": True,
    "remove_comments": True,
    "remove_pis": True,
}


_DECLARED = re.compile(
    rb"""\A((?:\xef\xbb\xbf)?\s*<\?xml[^>]{1,99}?)encoding\s*=\s*["']([\w-]{1,40})["']"""
)


def xml_parser() -> etree.XMLParser:
    return etree.XMLParser(**_OPTIONS)


def as_xml(data: bytes, path: str, encoding: str | None) -> bytes:
    """Applies the source's ``encoding`` to a file that declares none of its own."""
    if not encoding or _DECLARED.match(data):
        return as_utf8(data, path, None)
    return _DECLARED.sub(rb"\1", as_utf8(data, path, encoding))


def parse_xml(data: bytes, path: str, root_tag: str) -> Element:
    """Gives the root element of a file. It raises FileError if the file is not sound."""
    try:
        root = etree.fromstring(_from_first_tag(data), xml_parser())
    except etree.XMLSyntaxError as error:
        raise _syntax_error(data, path, error) from None
    _check(root, path, root_tag)
    return root


def stream_xml(
    data: bytes, path: str, root_tag: str, tags: tuple[str, ...]
) -> Iterator[tuple[Element, float]]:
    """Gives each child of the root that has one of the tags, with its share of the file's size.

    Each element is cleared when the next is asked for, so a large file is never held as a tree.
    """
    stream, read = io.BytesIO(_from_first_tag(data)), 0
    elements: Any = etree.iterparse(stream, tag=tags, **_OPTIONS)
    try:
        for _, element in elements:
            _check(element, path, root_tag)
            if element.getparent() is not element.getroottree().getroot():
                what = f"this <{element.tag}> is not directly in <{root_tag}>"
                raise FileError(Place(path, line_of(element)), what, "Check the `format`.")
            yield element, (stream.tell() - read) / len(data)
            read = stream.tell()
            element.clear()
    except etree.XMLSyntaxError as error:
        raise _syntax_error(data, path, error) from None
    _check(elements.root, path, root_tag)


def _from_first_tag(data: bytes) -> bytes:
    """Moves leading blank lines behind the first tag, as a declaration must come first."""
    text = data.lstrip()
    blank_lines = data.count(b"\n", 0, len(data) - len(text))
    return text.replace(b">", b">" + b"\n" * blank_lines, 1) if blank_lines else text


def _check(element: Element, path: str, root_tag: str) -> None:
    """Refuses an element that uses an entity, or whose file has another root than ``root_tag``."""
    for entity in element.iter(etree.Entity):
        what = "uses an XML entity, and detgate never loads those"
        raise FileError(Place(path, line_of(entity)), what, "Replace the entity with its text.")
    root = element.getroottree().getroot()
    if root.tag != root_tag:
        what = f"starts with <{printable(root.tag[:80])}>, and not <{root_tag}>"
        raise FileError(Place(path, line_of(root)), what, "Check the `format`, and the `path`.")


def line_of(element: Element) -> int | None:
    line: int | None = element.sourceline  # type: ignore[assignment]
    return line


def _syntax_error(data: bytes, path: str, error: etree.XMLSyntaxError) -> FileError:
    place = Place(path, max(error.lineno or 1, 1))
    reason = printable(str(error.msg).split(", line ")[0].strip()[:200])
    if "depth" in reason:
        over = f"is nested deeper than the limit of {MAX_XML_DEPTH} levels"
        return FileError(place, over, "Check that its tags are closed.")
    is_undecodable = "encod" in reason.lower() or "UTF-8" in reason
    declared = found[2].decode() if (found := _DECLARED.match(data)) else ""
    # A declaration that can be read a byte at a time is not in UTF-16.
    if declared and (is_undecodable or declared.lower().startswith(("utf-16", "utf-32"))):
        what = f"declares the encoding {declared!r}, but is not written in it"
        return FileError(place, what, "Correct its declaration, or save it in that encoding.")
    if is_undecodable:
        return FileError(place, "declares no encoding, and is not UTF-8", ENCODING_REMEDY)
    return FileError(place, f"is not valid XML: {reason}", "Repair the file, or export it again.")
