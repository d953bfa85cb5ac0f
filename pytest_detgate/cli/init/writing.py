"""Writes the text of the spec, with a reason for each key."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path

from pytest_detgate.cli.init.draft import Draft, wrapped
from pytest_detgate.cli.init.limits import DraftGate
from pytest_detgate.core.wording import printable
from pytest_detgate.core.yaml import on_one_line

_COMMENT_COLUMN = 34
_OPENING = "# Written by `detgate init`. Run it with pytest. Paths are relative to this file."
_CLOSING = """\
  # To compare later models with this one, add this gate and run `pytest --detgate-update`:
  # - class: each
  #   max_misses_increase: 0
  #   max_false_positives_increase: 0"""


def spec_text(draft: Draft, gates: Sequence[DraftGate]) -> str:
    spelt = cache(on_one_line)  # YAML is slow to write, and the same names are in many gates.
    lines = (line for gate in gates for line in _gate_lines(gate, spelt))
    room = "so one more mistake fails"
    if slack := draft.flags.slack:
        room = f"with room for {float(slack) * 100:g}% more mistakes"
    limits = f"# The limits are today's values, {room}. Change them to what you need."
    return "\n".join([_OPENING, limits, *key_lines(draft), "", "gates:", *lines, _CLOSING, ""])


def key_lines(draft: Draft) -> Iterator[str]:
    """Gives the lines of every key but ``gates``, each with its reason as a comment."""
    for section, keys in draft.keys.items():
        yield f"{section}:" if section else ""
        for key in sorted(keys, key=lambda key: key != "format"):
            value = draft.relative(keys[key]) if isinstance(keys[key], Path) else keys[key]
            line = f"{'  ' if section else ''}{key}: {on_one_line(value)}"
            yield _commented(line, draft.reasons[section, key])


def _commented(line: str, comment: str) -> str:
    return f"{line:{_COMMENT_COLUMN - 2}}  # {printable(comment)}" if comment else line


def _gate_lines(gate: DraftGate, spelt: Callable[[str], str]) -> Iterator[str]:
    for nth, (key, name) in enumerate(gate.scope.items()):
        yield f"  {' ' if nth else '-'} {key}: {spelt(name)}"
    indent = "    " if gate.scope else "  "
    for key, value, comment in gate.lines:
        if key:
            yield _commented(f"{indent}{key}: {value}", comment)
        else:
            yield from (f"{indent}# {line}" for line in wrapped(printable(comment)))
