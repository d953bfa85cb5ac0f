"""XML, with no entity, DTD or network ever loaded."""

from __future__ import annotations

from lxml import etree

from pytest_detgate.errors import Place, printable
from pytest_detgate.sources.text import FileError

MAX_XML_BYTES = 500_000_000
MAX_XML_DEPTH = 256
"""libxml2's own."""

Element = etree._Element


def xml_parser(encoding: str | None = None) -> etree.XMLParser:
    return etree.XMLParser(
        encoding=encoding,
        resolve_entities=False,
        no_network=True,
        remove_blank_text=True,
        remove_comments=True,
        remove_pis=True,
        collect_ids=False,
    )


def parse_xml(data: bytes, path: str, is_transcoded: bool, root_tag: str) -> Element:
    """``is_transcoded`` says that the data is UTF-8 by now, whatever it declares."""
    text = data.lstrip()
    blank_lines = data.count(b"\n", 0, len(data) - len(text))
    if blank_lines:  # The declaration must come first, and the lines must keep their numbers.
        text = text.replace(b">", b">" + b"\n" * blank_lines, 1)
    try:
        root = etree.fromstring(text, xml_parser("utf-8" if is_transcoded else None))
    except etree.XMLSyntaxError as error:
        raise _syntax_error(path, error) from None
    if next(root.iter(etree.Entity), None) is not None:
        entity = "uses an XML entity, and none is ever loaded"
        raise FileError(
            Place(path, line_of(next(root.iter(etree.Entity)))),
            entity,
            "Write its text in its place.",
        )
    if root.tag != root_tag:
        what = f"starts with <{printable(root.tag[:80])}>, and not <{root_tag}>"
        raise FileError(Place(path, line_of(root)), what, "Check the `format`, and the `path`.")
    return root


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
        remedy = "Save it as UTF-8, or state the source's `encoding`: utf-16, cp1252, gbk..."
        return FileError(place, "is not in the encoding that it declares, or else UTF-8", remedy)
    return FileError(place, f"is not valid XML: {reason}", "Repair the file, or export it again.")
