"""Reads YAML as a tree of text that remembers its lines.

Scalars stay as typed, so ``no``, ``010`` and ``1.10`` survive as names. The spec converts numbers
later. Tags are ignored.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import yaml

from pytest_detgate.core.errors import Place, SpecError
from pytest_detgate.core.wording import printable

MAX_BYTES = 2_000_000
MAX_DEPTH = 32
MAX_VALUES = 500_000

_TOO_DEEP = f"is nested deeper than the limit of {MAX_DEPTH} levels."
_STRAY_CHARACTERS = {
    "\t": "a tab. Indent with spaces, not tabs.",
    "\N{NO-BREAK SPACE}": "a no-break space. Type a normal space instead.",
    "\N{FULLWIDTH COLON}": "a full-width colon. After a key, type ':' and a space.",
    "```": "a Markdown fence. Remove it.",
}


class YamlMap(dict[str, "Node"]):
    """A YAML mapping that knows where it starts, and the line of each key."""

    def __init__(self, place: Place) -> None:
        self.place = place
        self.lines: dict[str, int] = {}
        self._files: dict[str, str | Path] = {}

    def place_of(self, key: str | None) -> Place:
        """Gives the file and line of a key, or else of the mapping."""
        key = key or ""
        return Place(self._files.get(key, self.place.path), self.lines.get(key, self.place.line))

    def put(self, key: str, value: Node, place: Place) -> None:
        """Sets a key that was written elsewhere."""
        self[key], self._files[key] = value, place.path
        if place.line:
            self.lines[key] = place.line

    def without(self, *keys: str) -> YamlMap:
        """Gives a copy that lacks these keys."""
        copy = YamlMap(self.place)
        for key in (key for key in self if key not in keys):
            copy.put(key, self[key], self.place_of(key))
        return copy


class YamlList(list["Node"]):
    """A YAML list that knows the file and line of each entry."""

    def __init__(self) -> None:
        self.places: dict[int, Place] = {}


Node: TypeAlias = YamlMap | YamlList | str | None
"""A node is any part of the tree. None stands for a value that was left empty."""


def load_yaml(path: Path, encoding: str | None = None) -> Node:
    """Reads one YAML document. It raises SpecError, with the line, for any fault."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise SpecError(f"{Place(path)}: cannot be read: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise SpecError(f"{Place(path)}: is over the limit of {MAX_BYTES:,} bytes for YAML.")
    try:
        # PyYAML has its fast parser only if it was built with libyaml.
        loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
        events = yaml.parse(data.decode(encoding) if encoding else data, Loader=loader)
        return _TreeBuilder(path, events).document()
    except yaml.MarkedYAMLError as error:
        raise SpecError(_syntax_message(path, data, error)) from None
    except (yaml.reader.ReaderError, UnicodeError) as error:
        offset = getattr(error, "position", getattr(error, "start", 0))
        place = Place(path, data.count(b"\n", 0, offset) + 1)
        raise SpecError(f"{place}: is not {encoding or 'UTF-8'} text. Save it as UTF-8.") from None


def as_yaml(value: object, place: Place, depth: int = 0) -> Node:
    """Gives Python's dicts, lists and values as if they had been read from a file."""
    if depth > MAX_DEPTH:
        raise SpecError(f"{place}: {_TOO_DEEP}")
    if isinstance(value, Mapping):
        mapping = YamlMap(place)
        mapping.update({str(key): as_yaml(own, place, depth + 1) for key, own in value.items()})
        return mapping
    if isinstance(value, list | tuple):
        entries = YamlList()
        entries.extend(as_yaml(entry, place, depth + 1) for entry in value)
        entries.places = dict.fromkeys(range(len(entries)), place)
        return entries
    return None if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def on_one_line(value: object) -> str:
    """Writes a value, with quotes where YAML would read a name as something else."""
    text = yaml.safe_dump(
        [value], default_flow_style=True, allow_unicode=True, sort_keys=False, width=float("inf")
    )
    return text.strip()[1:-1]


def _syntax_message(path: Path, data: bytes, error: yaml.MarkedYAMLError) -> str:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    if "nesting depth" in str(error.problem):  # libyaml looks ahead, and may notice first.
        return f"{Place(path, line)}: {_TOO_DEEP}"
    start = error.context_mark.line + 1 if error.context_mark else line
    context = f" ({error.context} from line {start})" if start != line else ""
    remedy = _syntax_remedy(data.decode(errors="replace").splitlines(), line)
    return f"{Place(path, line)}: is not valid YAML: {error.problem}{context}. {remedy}"


def _syntax_remedy(lines: list[str], line: int) -> str:
    # The parser often fails on the line after the one with a wrong character.
    for number in (line, line - 1):
        text = "".join(lines[number - 1 : number]).partition("#")[0]
        for character, remedy in _STRAY_CHARACTERS.items():
            if character in text:
                return f"Line {number} has {remedy}"
    return "Check the indentation, and put 'single quotes' around text with : * % { or \\."


class _TreeBuilder:
    """Builds the tree from the parser's events, within the limits on depth and size."""

    def __init__(self, path: Path, events: Iterator[Any]) -> None:
        self.path = path
        self.events = events
        self.anchors: dict[str, tuple[Node, int]] = {}
        self.values = 0

    def document(self) -> Node:
        root: Node = None
        for event in self.events:
            if isinstance(event, yaml.NodeEvent):
                node = self.node(event, depth=0)
                if root is not None and node is not None:
                    raise self.error(
                        event, "starts a second YAML document. A file may have only one."
                    )
                root = node if root is None else root
        return root

    def node(self, event: Any, depth: int) -> Node:
        if depth > MAX_DEPTH:
            raise self.error(event, _TOO_DEEP)
        if isinstance(event, yaml.AliasEvent):
            return self.alias(event)
        values_before = self.values
        self.values += 1
        node: Node
        if isinstance(event, yaml.MappingStartEvent):
            node = self.mapping(event, depth)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = YamlList()
            while not isinstance(entry := next(self.events), yaml.SequenceEndEvent):
                node.places[len(node)] = Place(self.path, _line(entry))
                node.append(self.node(entry, depth + 1))
        else:
            node = event.value if event.value or event.style else None
        # Stored only once complete, so an alias cannot contain itself.
        if event.anchor:
            self.anchors[event.anchor] = (node, self.values - values_before)
        return node

    def alias(self, event: Any) -> Node:
        if event.anchor not in self.anchors:
            raise self.error(
                event, f"*{event.anchor} names no earlier anchor. If it is a glob, quote it."
            )
        node, values = self.anchors[event.anchor]
        self.values += values
        if self.values > MAX_VALUES:
            raise self.error(event, f"aliases expand past the limit of {MAX_VALUES:,} values.")
        return node

    def mapping(self, start: Any, depth: int) -> YamlMap:
        mapping = YamlMap(Place(self.path, _line(start)))
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            key = self.node(event, depth + 1)
            if not isinstance(key, str):
                raise self.error(event, "has a key that is not plain text. Quote it.")
            if key in mapping:
                first = mapping.lines[key]
                twice = f"`{printable(key)}` is given twice, here and on line {first}. Keep one."
                raise self.error(event, twice)
            mapping.lines[key] = _line(event)
            mapping[key] = self.node(next(self.events), depth + 1)
        if "<<" in mapping:
            self.merge(mapping, start)
        return mapping

    def merge(self, mapping: YamlMap, start: Any) -> None:
        merged = mapping.pop("<<")
        for other in merged if isinstance(merged, YamlList) else [merged]:
            if not isinstance(other, YamlMap):
                raise self.error(start, "`<<` takes an alias of a mapping, or a list of them.")
            for key, value in other.items():
                mapping.setdefault(key, value)
                mapping.lines.setdefault(key, other.lines[key])

    def error(self, event: Any, message: str) -> SpecError:
        return SpecError(f"{Place(self.path, _line(event))}: {message}")


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1
