"""Rewords the errors of a spec for `detgate init`, whose user has flags and no spec yet.

Messages put a key of the spec in backticks, alone or with a value. Each such key becomes the flag
that sets it, so `pixels: edges` becomes --truth-pixels edges or --predictions-pixels edges. The
source is the next one that the line names after the key. If there is none, it is the last one
named before the key, or else the source that was being read.
"""

from __future__ import annotations

import argparse
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import yaml

from pytest_detgate.cli.flags import Entries, add_init_flags
from pytest_detgate.core.errors import DetgateError, Place

ROLES = ("truth", "predictions")
"""A draft has these two sources."""

_PLACE = r"<flags>(?::(?P<line>\d))?"
_NAMED_SOURCE = re.compile(rf"{_PLACE}|`(?P<role>truth|predictions)`|(?P<this>this source)")
# A column of a table may have the name of a key, as in "`fps` in `metadata`".
_KEY = re.compile(
    r"`(?P<key>\w+)(?:: (?P<value>[^`]+))?`(?! column| in `(?!truth|predictions))"
    r"(?: (?:on|in|of|to) (?:`truth`|`predictions`|this source|the spec))?"
)


def place_of(section: str) -> Place:
    """Gives the place of a draft's keys. Its line says which source they belong to, if any."""
    return Place("<flags>", ROLES.index(section) + 1 if section in ROLES else None)


@contextmanager
def told_in_flags(role: str) -> Iterator[None]:
    """Rewords any error that is raised while this source is being read."""
    try:
        yield
    except DetgateError as error:
        error.args = (in_flags(str(error), role),)
        raise


def in_flags(message: str, role: str) -> str:
    """Gives a message with flags in place of keys, and without the places of a draft's keys."""
    return without_places("\n".join(_line_in_flags(line, role) for line in message.split("\n")))


def without_places(message: str) -> str:
    return re.sub(r" at <flags>(:\d)?|<flags>(:\d)?: ", "", message)


def _line_in_flags(line: str, role: str) -> str:
    sources = {
        found.start(): ROLES[int(found["line"]) - 1] if found["line"] else found["role"] or role
        for found in _NAMED_SOURCE.finditer(line)
        if found.lastgroup
    }

    def reworded(found: re.Match[str]) -> str:
        if found["key"] in ROLES and not found["value"]:
            return found["key"].upper()
        later = (own for at, own in sources.items() if at > found.start())
        owner = next(later, [role, *sources.values()][-1])
        try:
            value = yaml.load(found["value"] or "", yaml.BaseLoader)
        except yaml.YAMLError:
            return found[0]
        return _flag(owner, found["key"], value) or found[0]

    return _KEY.sub(reworded, line)


def _flag(section: str, key: str, value: Any) -> str | None:
    """Gives the flag for a key, with its value if there is one. Some keys have no flag."""
    flags = _flags()
    others = (flag for dest, flag in flags.items() if dest.rpartition(".")[2] == key)
    flag = flags.get(f"{section}.{key}") or next(others, None)
    if flag is None:  # It may be a section, as in `video: {fps: 25}`.
        parts = [_flag(key, *entry) for entry in value.items()] if isinstance(value, dict) else []
        return " ".join(filter(None, parts)) if all(parts) else None
    if not flag.option_strings:
        return str(flag.metavar)
    name = flag.option_strings[-1]
    if value is None:
        return name
    texts = value if isinstance(value, list) else [value]
    if isinstance(value, dict):
        texts = [f"{own}={entry}" for own, entry in value.items()]
    if not (texts and isinstance(flag, Entries)):
        texts = [",".join(map(str, texts))]
    return " ".join(f"{name}{'=' if text[:1] == '-' else ' '}{shlex.quote(text)}" for text in texts)


@cache
def _flags() -> dict[str, argparse.Action]:
    return add_init_flags(argparse.ArgumentParser())
