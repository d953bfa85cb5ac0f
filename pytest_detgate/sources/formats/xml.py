"""XML, with no entity, DTD or network ever loaded."""

from __future__ import annotations

import io
from collections.abc import Iterator
from typing import Any

from lxml import etree

from pytest_detgate.errors import Place, printable
from pytest_detgate.sources.text import ENCODING_REMEDY, FileError

MAX_XML_DEPTH = 256
"""libxml2's own."""

Element = etree._Element

_OPTIONS: dict[str, Any] = {
    "resolve_entities": False,
    "no_network": True,
    "remove_blank_text": True,
    "remove_comments": True,
    "remove_pis": True,
}


def xml_parser(encoding: str | None = None) -> etree.XMLParser:
    return etree.XMLParser(encoding=encoding, **_OPTIONS)


def parse_xml(data: bytes, path: str, is_transcoded: bool, root_tag: str) -> Element:
    """``is_transcoded`` says that the data is UTF-8 by now, whatever it declares."""
    try:
        root = etree.fromstring(
            _from_first_tag(data), xml_parser("utf-8" if is_transcoded else None)
        )
    except etree.XMLSyntaxError as error:
        raise _syntax_error(path, error) from None
    _check(root, path, root_tag)
    return root


def stream_xml(
    data: bytes, path: str, is_transcoded: bool, root_tag: str, tags: tuple[str, ...]
) -> Iterator[tuple[Element, float]]:
    """The root's children with these tags, each held only while it is looked at, and the share
    of the file that was read for it."""
    stream, read = io.BytesIO(_from_first_tag(data)), 0
    encoding = "utf-8" if is_transcoded else None
    elements: Any = etree.iterparse(stream, tag=tags, encoding=encoding, **_OPTIONS)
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
        raise _syntax_error(path, error) from None
    _check(elements.root, path, root_tag)


def _from_first_tag(data: bytes) -> bytes:
    """The declaration must come first, and the lines must keep their numbers."""
    text = data.lstrip()
    blank_lines = data.count(b"\n", 0, len(data) - len(text))
    return text.replace(b">", b">" + b"\n" * blank_lines, 1) if blank_lines else text


def _check(element: Element, path: str, root_tag: str) -> None:
    for entity in element.iter(etree.Entity):
        what = "uses an XML entity, and none is ever loaded"
        raise FileError(Place(path, line_of(entity)), what, "Write its text in its place.")
    root = element.getroottree().getroot()
    if root.tag != root_tag:
        what = f"starts with <{printable(root.tag[:80])}>, and not <{root_tag}>"
        raise FileError(Place(path, line_of(root)), what, "Check the `format`, and the `path`.")


def line_of(element: Element) -> int | None:
    line: int | None = element.sourceline  # type: ignore[assignment]
    return line


def _syntax_error(path: str, error: etree.XMLSyntaxError) -> FileError:
    place = Place(path, max(error.lineno or 1, 1))
    reason = printable(str(error.msg).split(", line ")[0].strip()[:200])
    if "depth" in reason:
        over = f"is nested deeper than the limit of {MAX_XML_DEPTH} levels"
        return FileError(place, over, "Check that its tags are closed.")
    if "encod" in reason.lower() or "UTF-8" in reason:
        return FileError(
            place, "is not in the encoding that it declares, or else UTF-8", ENCODING_REMEDY
        )
    return FileError(place, f"is not valid XML: {reason}", "Repair the file, or export it again.")
