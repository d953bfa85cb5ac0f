"""The spec as far as it is known: its keys, the reason for each, and the open questions."""

from __future__ import annotations

import argparse
import os
import textwrap
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pytest_detgate.errors import Place, counted
from pytest_detgate.sources import Loader
from pytest_detgate.sources.reading import Reading
from pytest_detgate.spec import Spec
from pytest_detgate.spec.document import YamlMap
from pytest_detgate.spec.load import validate_spec

Side = Literal["truth", "predictions"]
SIDES: tuple[Side, Side] = ("truth", "predictions")
DEVKIT_FORMATS = ("voc", "voc-results")
TOP = ""
"""The section that holds the spec's own keys."""


@dataclass
class Draft:
    flags: argparse.Namespace
    loader: Loader
    keys: dict[str, dict[str, Any]] = field(
        default_factory=lambda: {section: {} for section in (*SIDES, TOP)}
    )
    reasons: dict[tuple[str, str], str] = field(default_factory=dict)
    """By section and key, for what was worked out rather than told."""
    questions: dict[str, str] = field(default_factory=dict)
    """By flag. A key may hold a stand-in meanwhile, so that further questions can be found."""
    notes: list[str] = field(default_factory=list)

    @property
    def folder(self) -> Path:
        return Path(self.flags.output.parent)

    def set(self, section: str, key: str, value: Any, reason: str = "") -> None:
        """None, as from a flag that was not given, sets nothing."""
        if value is not None:
            self.keys[section][key] = value
            if reason:
                self.reasons[section, key] = reason

    def format(self, side: Side) -> str:
        return str(self.keys[side]["format"])

    def either_has(self, key: str) -> bool:
        return any(key in self.keys[side] for side in SIDES)

    def flag(self, side: Side, name: str) -> Any:
        return getattr(self.flags, f"{side}_{name}")

    def ask(self, flag: str, question: str) -> None:
        self.questions.setdefault(flag, question)

    def questions_text(self) -> str:
        lines = [f"The files leave {counted(len(self.questions), 'question')} open. Add:"]
        for flag, question in self.questions.items():
            lines += ["", f"  {flag}", *map(_indented, question.split("\n"))]
        return "\n".join(lines)

    def spec(self, **top_keys: Any) -> Spec:
        """With stand-ins for what a spec must have and this one has not yet."""
        sources: dict[str, Any] = {side: _with_stand_ins(self.keys[side]) for side in SIDES}
        whole = {**sources, **self.keys[TOP], "gates": [{"max_misses": "0"}], **top_keys}
        return validate_spec(_as_written(whole, self.folder))

    def reading(self, side: Side) -> Reading:
        return self.loader.reading(getattr(self.spec(), side))


def relative(path: Path, folder: Path) -> str:
    """`..` starts from where the spec really is, which a link may hide."""
    try:
        text = os.path.relpath(path, folder)
        if text.startswith(os.pardir) or os.pardir in (*path.parts, *folder.parts):
            text = os.path.relpath(path.parent.resolve() / path.name, folder.resolve())
    except ValueError:  # On another drive.
        text = str(path)
    return ("./" if text.startswith("~") else "") + Path(text).as_posix()


def _with_stand_ins(source: dict[str, Any]) -> dict[str, Any]:
    if "format" not in source:
        return {"format": "coco", "path": "unknown"}
    # The likelier convention, as the other means reading the files again.
    return {"pixels": "inclusive", **source} if source["format"] in DEVKIT_FORMATS else source


def _indented(text: str) -> str:
    if text.startswith("--"):  # A flag to copy stays on one line.
        return " " * 8 + text
    return textwrap.indent(
        textwrap.fill(text, 88, break_long_words=False, break_on_hyphens=False), " " * 6
    )


def _as_written(value: Any, folder: Path) -> Any:
    """As if read from YAML, so that a mistake in a flag gets the spec's own message."""
    if isinstance(value, Path):  # Spelt as in the file, so that the loader reads it only once.
        return folder / relative(value, folder)
    if not isinstance(value, dict):
        return value
    mapping: Any = YamlMap(Place("detgate init"))
    mapping.update({key: _as_written(entry, folder) for key, entry in value.items()})
    mapping.lines = dict.fromkeys(value)
    return mapping
