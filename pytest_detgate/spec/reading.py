"""Turns a YAML tree into sections, by following the annotations of their fields.

``msgspec.convert`` cannot do the whole job: it stops at the first mistake, it does not say which
key of a map is wrong, and it refuses numbers that people write in YAML, such as ``.5``.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import msgspec
from msgspec import Meta, Struct

from pytest_detgate.core.errors import Place, SpecError
from pytest_detgate.core.wording import did_you_mean, listing, printable
from pytest_detgate.core.yaml import YamlList, YamlMap
from pytest_detgate.spec.section import KeyMistakes, Section, Written, expanded_path

S = TypeVar("S", bound=Section)

_MOST_MISTAKES = 20
_EMPTY = "is empty. Give it a value, or remove it."
_BOOLEANS = dict.fromkeys(("true", "yes", "on", "t", "y", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "f", "n", "0"), False
)
_EXPECTED = {
    str: "one piece of text",
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    tuple: "a list",
    dict: "a map",
}
_BOUNDS = {"gt": "more than", "ge": "at least", "lt": "less than", "le": "at most"}


def read_section(section: type[S], written: YamlMap) -> S:
    """Checks a mapping, and gives it as a section. Raises SpecError with every mistake in it."""
    reader = _Reader(Path(written.place.path).parent)
    result: S = reader.read(section, written, _Spot(written, written.place, "the spec"))
    if not reader.mistakes:
        return result
    mistakes = sorted(
        dict.fromkeys(reader.mistakes), key=lambda own: (str(own[0].path), own[0].line or 0)
    )
    lines = [f"{place}: {message}" for place, message in mistakes[:_MOST_MISTAKES]]
    if len(mistakes) > _MOST_MISTAKES:
        lines.append(f"... and {len(mistakes) - _MOST_MISTAKES:,} more mistakes.")
    raise SpecError("\n".join(lines))


class _Spot(Struct, frozen=True):
    """A value as the user wrote it, with the place and the key that an error about it names."""

    node: object
    place: Place
    key: str

    def inside(self, step: Any) -> _Spot:
        """Gives the spot of a key or an entry. One that the user did not write has this spot."""
        if isinstance(self.node, YamlMap) and step in self.node:
            return _Spot(self.node[step], self.node.place_of(step), f"`{printable(step)}`")
        if isinstance(self.node, YamlList) and step in self.node.places:
            return _Spot(self.node[step], self.node.places[step], self.key)
        return self


class _UnknownKey(Struct, frozen=True):
    """A message that is worded only if it is shown, since finding the nearest key is slow."""

    section: type[Section]
    key: str

    def __str__(self) -> str:
        return f"unknown key `{printable(self.key)}`.{self.section.advice_on(self.key)}"


class _AlreadyNoted(Exception):
    """A part of the value has a mistake, so the value as a whole cannot be checked."""


class _Reader:
    """Reads the values of one spec, and collects their mistakes."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.mistakes: list[tuple[Place, object]] = []

    def read(self, kind: Any, node: Any, spot: _Spot) -> Any:
        """Gives the node as that type. If it is wrong, this notes why and gives None."""
        try:
            return self._value(kind, node, spot)
        except KeyMistakes as error:
            for at, message in error.by_key.items():
                place = at if isinstance(at, Place) else spot.inside(at).place
                self.mistakes.append((place, message))
        except ValueError as error:
            self.mistakes.append((spot.place, f"{spot.key} {error}"))
        except _AlreadyNoted:
            pass
        return None

    def _value(self, kind: Any, node: Any, spot: _Spot) -> Any:
        origin, parts = get_origin(kind), get_args(kind)
        if origin is Annotated:
            return self._annotated(parts[0], parts[1:], node, spot)
        if origin in (Union, UnionType):
            return self._value(_member_for(node, parts), node, spot)
        if origin is tuple:
            return self._tuple(parts, node, spot)
        if origin is dict:
            return self._map(parts, node, spot)
        if origin is Literal:
            return _choice(parts, node)
        if issubclass(kind, Section):
            return self._section(kind, node, spot)
        return expanded_path(node, self.folder) if kind is Path else _scalar(kind, node)

    def _annotated(self, kind: Any, steps: tuple[Any, ...], node: Any, spot: _Spot) -> Any:
        for step in steps:
            if isinstance(step, Written):
                node = step.convert(node)
        value = self._value(kind, node, spot)
        for step in steps:
            if isinstance(step, Meta):
                _check_bounds(value, step, node)
            elif not isinstance(step, Written):
                value = step(value)
        return value

    def _tuple(self, kinds: tuple[Any, ...], node: Any, spot: _Spot) -> tuple[Any, ...]:
        if not isinstance(node, list | tuple):
            raise _wrong(_EXPECTED[tuple], node)
        if kinds[-1] is Ellipsis:
            kinds = kinds[:1] * len(node)
        elif len(node) != len(kinds):
            raise ValueError(f"must have {len(kinds)} entries, not {len(node):,}.")
        entries = [self.read(kind, node[at], spot.inside(at)) for at, kind in enumerate(kinds)]
        _require_all(entries)
        return tuple(entries)

    def _map(self, kinds: tuple[Any, ...], node: Any, spot: _Spot) -> dict[Any, Any]:
        if not isinstance(node, dict):
            raise _wrong(_EXPECTED[dict], node)
        keys = [self.read(kinds[0], key, spot.inside(key)) for key in node]
        values = [self.read(kinds[1], node[key], spot.inside(key)) for key in node]
        _require_all(keys + values)
        return dict(zip(keys, values, strict=True))

    def _section(self, kind: type[S], node: Any, spot: _Spot) -> S:
        keys, fields = kind.valid_keys(), _fields_by_key(kind)
        if not isinstance(node, dict):
            raise ValueError(f"must be a map, with keys such as {listing(keys[:3])}.")
        mistakes: dict[str, object] = {}
        values = {}
        for key, value in node.items():
            if key not in keys:
                mistakes[key] = _UnknownKey(kind, key)
            elif value is None:
                mistakes[key] = f"`{key}` {_EMPTY}"
            elif key in fields:
                values[fields[key].name] = self.read(fields[key].type, value, spot.inside(key))
        # An unknown key may be a misspelling of one that is missing, so only it is reported.
        missing = [key for key, own in fields.items() if own.required and key not in node]
        if mistakes or missing:
            raise KeyMistakes(mistakes or {key: f"{spot.key} needs `{key}`." for key in missing})
        _require_all(values.values())
        section = kind(**values)
        if not isinstance(written := node, YamlMap):  # A preset has no lines of its own.
            written = YamlMap(Place(""))
            written.update(node)
        vars(section)["written"] = written
        section.check()
        return section


@cache
def _fields_by_key(section: type[Section]) -> dict[str, msgspec.structs.FieldInfo]:
    return {own.encode_name: own for own in msgspec.structs.fields(section)}


def _require_all(parts: Iterable[object]) -> None:
    if any(part is None for part in parts):
        raise _AlreadyNoted


def _member_for(node: Any, union: tuple[Any, ...]) -> Any:
    """Chooses the member of a union by whether the node is a map, a list or one value."""
    members = [kind for kind in union if kind is not NoneType]
    shape = dict if isinstance(node, dict) else tuple if isinstance(node, list) else None
    for kind in members:
        if _shape(kind) is shape or len(members) == 1:
            return kind
    raise _wrong(", or ".join(_EXPECTED[_shape(kind) or kind] for kind in members), node)


def _shape(kind: Any) -> type | None:
    if (origin := get_origin(kind)) is Annotated:
        return _shape(get_args(kind)[0])
    if origin is None and issubclass(kind, Section):
        return dict
    return origin if origin in (dict, tuple) else None


def _choice(choices: tuple[str, ...], node: Any) -> str:
    if node not in choices:
        hint = did_you_mean(node, choices) if isinstance(node, str) else ""
        *others, last = map(repr, choices)
        raise _wrong(f"{', '.join(others)} or {last}", node, hint)
    return str(node)


def _scalar(kind: type, node: Any) -> Any:
    if not isinstance(node, str):
        if isinstance(node, kind):  # A ``Written`` has converted it.
            return node
        raise _wrong(_EXPECTED[kind], node)
    try:
        if kind is str:
            return node.encode().decode()  # A broken character would later crash a report.
        if kind is bool:
            return _BOOLEANS[node.lower()]
        digits = node.strip().encode("ascii")
        if kind is int:
            return int(re.sub(rb"(?<=\d)\.0+$", b"", digits))
        number = float(digits)
    except (KeyError, ValueError):
        raise _wrong(_EXPECTED[kind], node) from None
    if not math.isfinite(number):
        raise _wrong("a finite number", node)
    return number


def _check_bounds(value: Any, bounds: Meta, node: Any) -> None:
    try:
        msgspec.convert(value, Annotated[type(value), bounds])
    except msgspec.ValidationError:
        if isinstance(value, int | float):
            ends = {words: getattr(bounds, name) for name, words in _BOUNDS.items()}
            expected = (f"{words} {end:,}" for words, end in ends.items() if end is not None)
            raise _wrong(" and ".join(expected), str(node)) from None
        too_many = f"has {len(value):,} entries. The limit is {bounds.max_length}."
        raise ValueError(too_many if value else _EMPTY) from None


def _wrong(expected: str, node: Any, hint: str = "") -> ValueError:
    if node is None:
        return ValueError(_EMPTY)
    found = f", not {node[:80]!r}" if isinstance(node, str) else ""
    return ValueError(f"must be {expected}{found}.{hint}")
