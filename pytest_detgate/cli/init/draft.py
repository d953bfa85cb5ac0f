"""Holds the spec while ``detgate init`` works it out."""

from __future__ import annotations

import argparse
import os
import textwrap
from pathlib import Path
from typing import Any

from pytest_detgate.cli.init.remedies import ROLES, place_of, told_in_flags
from pytest_detgate.core.dataset import Dataset
from pytest_detgate.core.yaml import YamlMap, as_yaml
from pytest_detgate.dataset import Loader
from pytest_detgate.dataset.slices import with_slices_and_videos
from pytest_detgate.formats import FORMAT_OF_COLUMNS, FORMATS
from pytest_detgate.formats.format import Format
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.spec import validate_spec
from pytest_detgate.spec.root import Spec

TOP = ""
"""This section holds the keys at the top of the spec."""
_NEVER_READ = {"format": FORMAT_OF_COLUMNS.name, "path": "-", "columns": ["class", *"xywh"]}


class Draft:
    """The spec as far as it is known: its keys, the reason for each, and the open questions."""

    def __init__(self, flags: argparse.Namespace, loader: Loader) -> None:
        self.flags, self.loader = flags, loader
        self.folder: Path = flags.output.parent
        self.keys: dict[str, dict[str, Any]] = {section: {} for section in (*ROLES, TOP)}
        self.reasons: dict[tuple[str, str], str] = {}
        self.questions: list[str] = []
        self.notes: list[str] = []
        for name, value in vars(flags).items():
            role, _, key = name.partition(".")
            if role in ROLES:
                self.set(role, key, value)
        self.set(TOP, "min_score", flags.min_score, "the score threshold that you deploy")
        for key in ("sizes", "sequence", "metadata"):
            self.set(TOP, key, getattr(flags, key))
        self.set(TOP, "match", self._flags_under("match"), "the lowest IoU for a hit")
        self.set(TOP, "video", self._flags_under("video"))
        self.set(TOP, "accept", flags.accept)

    def set(self, section: str, key: str, value: Any, reason: str = "") -> None:
        """Sets a key unless it is set already, so a flag always wins. None sets nothing."""
        if value is not None and key not in self.keys[section]:
            self.keys[section][key], self.reasons[section, key] = value, reason

    def ask(self, flag: str, question: str, *shown: str) -> None:
        """Records a question that the flag would answer. The ``shown`` lines are not wrapped."""
        lines = [*wrapped(question), *(f"  {line}" for line in shown if line)]
        self.questions.append("\n      ".join([f"  {flag}", *lines]))

    def file_format(self, role: str) -> Format | None:
        """Gives a source's format, or None if it is not known yet or a flag has misspelt it."""
        return FORMATS.get(self.keys[role].get("format", ""))

    def spec(self, **replaced: Any) -> Spec:
        """Gives a valid spec, with placeholders for the keys that are not known yet."""
        sources = {role: self._source(role) for role in ROLES}
        whole = {**self.keys[TOP], **sources, "gates": [{"max_misses": "0"}], **replaced}
        return validate_spec(self._as_written(whole))

    def parsed(self, role: str, **trial: Any) -> ParsedSource:
        """Reads one source with any ``trial`` keys, even while the other has open questions."""
        sources = dict.fromkeys(ROLES, _NEVER_READ) | {role: self._source(role) | trial}
        with told_in_flags(role):
            return self.loader.parsed(getattr(self.spec(**sources), role))

    def dataset(self) -> Dataset:
        """Gives the validation set with its videos."""
        spec = self.spec()
        with told_in_flags("truth"):
            return with_slices_and_videos(spec, self.loader.dataset(spec))

    def relative(self, path: Path) -> str:
        """Gives a path relative to the spec's folder. Links are resolved if the path needs `..`."""
        try:
            text = os.path.relpath(path, self.folder)
            if text.startswith(os.pardir) or os.pardir in (*path.parts, *self.folder.parts):
                text = os.path.relpath(path.parent.resolve() / path.name, self.folder.resolve())
        except ValueError:  # The path is on another drive.
            text = str(path)
        return ("./" if text.startswith("~") else "") + Path(text).as_posix()

    def _flags_under(self, section: str) -> dict[str, Any] | None:
        stated = ((name.partition("."), value) for name, value in vars(self.flags).items())
        keys = {
            key: value for (own, _, key), value in stated if own == section and value is not None
        }
        return keys or None

    def _source(self, role: str) -> dict[str, Any]:
        # Until `pixels` is known, use the likelier value, since a change reads the files again.
        is_open = (known := self.file_format(role)) and known.ambiguous_pixels
        return ({"pixels": "inclusive"} if is_open else {}) | self.keys[role]

    def _as_written(self, value: Any, section: str = TOP) -> Any:
        """Gives a value as YAML would, so that a wrong flag gets the spec's own message."""
        if isinstance(value, Path):  # The loader's cache needs the spelling of the final spec.
            return self.folder / self.relative(value)
        if isinstance(value, list):
            return [self._as_written(entry, section) for entry in value]
        if not isinstance(value, dict):
            return as_yaml(value, place_of(section))
        mapping = YamlMap(place_of(section))
        for key, own in value.items():
            mapping.put(str(key), self._as_written(own, section or key), place_of(section or key))
        return mapping


def wrapped(text: str) -> list[str]:
    return textwrap.wrap(text, 88, break_long_words=False, break_on_hyphens=False)
