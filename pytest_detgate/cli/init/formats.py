"""Which format a source is in, from the start of some of its files."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from contextlib import suppress
from itertools import chain
from pathlib import Path

from pytest_detgate.cli.init.columns import settle_columns
from pytest_detgate.cli.init.draft import Draft, Side
from pytest_detgate.cli.init.rows import format_of_rows, sample_rows
from pytest_detgate.errors import DataError, Place
from pytest_detgate.sources.files.finding import Files, find_files
from pytest_detgate.sources.files.text import unreadable
from pytest_detgate.sources.formats import SUFFIXES
from pytest_detgate.sources.formats.data_yaml import read_split
from pytest_detgate.sources.reading import Reading
from pytest_detgate.spec.sources import YAML_SUFFIXES

_EVERY_SUFFIX = set(chain(*SUFFIXES.values()))
_HEAD_BYTES = 100_000
_DOCUMENTS_TRIED = 5
_DOCUMENTS = {
    "voc": (r"\s*(<[?!][^>]*>\s*)*<annotation[\s>]", "XML files of <annotation>"),
    "cvat": (r"\s*(<[?!][^>]*>\s*)*<annotations[\s>]", "XML of <annotations>"),
    "labelme": (r'\s*\{.*"(shapes|imagePath)"\s*:', "JSON files with `shapes`"),
    "coco": (
        r'\s*(\[\s*\]|[\[{].*"(images|annotations|categories|category_id)"\s*:)',
        "JSON with COCO's keys",
    ),
}


def settle_format(draft: Draft, side: Side, truth: Reading | None = None) -> bool:
    """Whether the source can now be read. ``truth`` helps to tell what predictions' rows name."""
    path: Path = getattr(draft.flags, side)
    stated = draft.flag(side, "format")
    if side == "truth" and stated in (None, "yolo") and (data_yaml := _data_yaml(draft, path)):
        draft.set(side, "format", "yolo", "a data.yaml")
        draft.set(side, "path", data_yaml)
        draft.set(side, "columns", draft.flag(side, "columns"))
        return True
    kind = stated or ("table" if draft.flag(side, "columns") else None)
    files = find_files([path], SUFFIXES.get(kind or "", _EVERY_SUFFIX))
    found = {kind: ""} if kind else _recognise(files, draft.flags.encoding, truth)
    if not found:
        raise DataError(
            f"{Place(path)}: holds no boxes in a format that detgate knows. Check {side.upper()}, "
            f"or name the format with --{side}-format to see what its reader makes of it."
        )
    if len(found) > 1:
        draft.ask(
            f"--{side}-format {'|'.join(found)}",
            f"{Place(path)} holds {' and also '.join(found.values())}. Say which to read, or "
            "give their own folder or file.",
        )
        return False
    ((kind, reason),) = found.items()
    draft.set(side, "format", kind, reason)
    draft.set(side, "path", path)
    draft.set(side, "columns", draft.flag(side, "columns"))
    if kind == "mot":
        draft.set(side, "class", draft.flags.class_name)
    if kind == "table":
        return settle_columns(draft, side, sample_rows(files, draft.flags.encoding))
    return True


def _data_yaml(draft: Draft, path: Path) -> Path | None:
    if path.suffix.lower() in YAML_SUFFIXES:
        return path
    # A data set's own folder holds the training labels too, which its data.yaml keeps apart.
    with suppress(DataError):
        read_split(path / "data.yaml", draft.flags.split or "val", draft.flags.encoding)
        return path / "data.yaml"
    return None


def _recognise(files: Files, encoding: str | None, truth: Reading | None) -> dict[str, str]:
    """Each format that the files show, with what shows it."""
    by_suffix: dict[str, dict[str, str]] = defaultdict(dict)
    for path, name in zip(files.paths, files.ids, strict=True):
        by_suffix[os.path.splitext(path)[1].lower()][path] = name
    found: dict[str, str] = {}
    has_rows = False
    for names in by_suffix.values():
        alike = Files(list(names), list(names.values()))
        heads = [_head(path) for path in alike.paths[:_DOCUMENTS_TRIED]]
        if any(re.match(r"\s*[<{\[]", head) for head in heads):
            for head in heads:
                found.update(_format_of_document(head))
        elif (sample := sample_rows(alike, encoding)).rows:
            has_rows = True
            found.update(format_of_rows(sample, truth))
    # Any text could be a table, so a list or a README beside the labels is not counted as one.
    return found or ({"table": "rows of text"} if has_rows else {})


def _head(path: str) -> str:
    """Only its ASCII, which is all that tells the formats apart, whatever the encoding."""
    try:
        with open(path, "rb") as file:
            return file.read(_HEAD_BYTES).replace(b"\0", b"").decode("ascii", "ignore")
    except OSError as error:
        raise unreadable(path, error) from None


def _format_of_document(head: str) -> dict[str, str]:
    for kind, (pattern, reason) in _DOCUMENTS.items():
        if re.match(pattern, head, re.DOTALL):
            return {kind: reason}
    return {}
