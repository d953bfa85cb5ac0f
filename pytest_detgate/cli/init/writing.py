"""Writes the text of the spec, with a reason for each key and limits at today's values."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from pytest_detgate.cli.init.draft import Draft
from pytest_detgate.core.wording import printable
from pytest_detgate.gates.checks import slug
from pytest_detgate.result import Cell, Summary, Tally
from pytest_detgate.spec.section import ALL, EACH

_COMMENT_COLUMN = 34
_OPENING = """\
# Written by `detgate init`. Run it with pytest. Paths are relative to this file.
# The limits are today's values, so one more mistake fails. Loosen them to what you require."""
_CLOSING = """\
  # To compare later models with this one, add this gate and run `pytest --detgate-update`:
  # - class: each
  #   max_misses_increase: 0
  #   max_false_positives_increase: 0"""


def spec_text(draft: Draft, today: Summary) -> str:
    pooled = _gate({"class": ALL}, today.total.candidate)
    by_cell = _gates_by_cell(today.cells) if len(today.cells) > 1 else ()
    return "\n".join([_OPENING, *key_lines(draft), "", "gates:", *pooled, *by_cell, _CLOSING, ""])


def key_lines(draft: Draft) -> Iterator[str]:
    """Gives the lines of every key but ``gates``, each with its reason as a comment."""
    for section, keys in draft.keys.items():
        yield f"{section}:" if section else ""
        for key in sorted(keys, key=lambda key: key != "format"):
            value = draft.relative(keys[key]) if isinstance(keys[key], Path) else keys[key]
            line = f"{'  ' if section else ''}{key}: {_yaml(value)}"
            yield _commented(line, draft.reasons[section, key])


def _yaml(value: Any) -> str:
    """Gives a value on one line, with quotes where YAML would read a name as something else."""
    text = yaml.safe_dump(
        [value], default_flow_style=True, allow_unicode=True, sort_keys=False, width=math.inf
    )
    return text.strip()[1:-1]


def _commented(line: str, comment: str) -> str:
    return f"{line:{_COMMENT_COLUMN - 2}}  # {printable(comment)}" if comment else line


def _gates_by_cell(cells: Sequence[Cell]) -> Iterator[str]:
    detected = {
        cell.class_name
        for cell in cells
        if cell.candidate.true_positives or cell.candidate.false_positives
    }
    ids = Counter(slug(name) for name in {cell.class_name for cell in cells})
    for number, cell in enumerate(cells, 1):
        name = cell.class_name
        if name not in detected:
            if cell.candidate.truths:
                size = "" if cell.size == ALL else f", {cell.size}"
                yield f"  # No gate for {name!r}{size}: the model never detects this class."
        elif name not in (ALL, EACH):
            scope = {"class": name} | ({} if cell.size == ALL else {"size": cell.size})
            # Two names may differ only in characters that a test id leaves out.
            apart = {"name": f"gate{number}"} if ids[slug(name)] > 1 else {}
            yield from _gate(scope | apart, cell.candidate)


def _gate(scope: dict[str, str], tally: Tally) -> Iterator[str]:
    for nth, (key, name) in enumerate(scope.items()):
        yield f"  {' ' if nth else '-'} {key}: {_yaml(name)}"
    if tally.true_positives:
        missed = f"{tally.misses:,} of {tally.truths:,}"
        yield _commented(f"    max_miss_rate: {_tight_percent(tally)}%", missed)
    elif tally.truths:
        yield f"    # No limit on misses, as none is found of {tally.truths:,}."
    yield f"    max_false_positives: {tally.false_positives}"


def _tight_percent(tally: Tally) -> str:
    """Gives the miss rate rounded up, in steps so small that one more miss exceeds it."""
    decimals = max(len(str(tally.truths)) - 2, 1)
    steps = math.ceil(100 * 10**decimals * tally.misses / tally.truths)
    return f"{steps / 10**decimals:.{decimals}f}".rstrip("0").removesuffix(".")
