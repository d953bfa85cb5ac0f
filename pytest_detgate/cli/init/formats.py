"""Which format a source is in, from the start of some of its files."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from contextlib import suppress
from itertools import chain
from pathlib import Path

from pytest_detgate.cli.init.columns import settle_columns
from pytest_detgate.cli.init.draft import Draft
from pytest_detgate.cli.init.rows import format_of_rows, sample_rows
from pytest_detgate.core.errors import DataError, Place, unreadable
from pytest_detgate.formats import SUFFIXES
from pytest_detgate.formats.data_yaml import read_split
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.parsing.files import Files, find_files
from pytest_detgate.spec.sources import YAML_SUFFIXES

_HEAD_BYTES = 100_000
_DOCUMENTS_TRIED = 5
_DOCUMENTS = {
    "voc": r"\s*(<[?!][^>]*>\s*)*<annotation[\s>]",
    "cvat": r"\s*(<[?!][^>]*>\s*)*<annotations[\s>]",
    "labelme": r'\s*\{.*"(shapes|imagePath)"\s*:',
    "coco": r'\s*(\[\s*\]|[\[{].*"(images|annotations|categories|category_id)"\s*:)',
}
_SIGNS = {
    "voc": "XML files of <annotation>",
    "cvat": "XML of <annotations>",
    "labelme": "JSON files with shapes",
    "coco": "JSON with COCO's keys",
    "voc-results": "a file per class, with rows of image, score and corners",
    "yolo": "rows of a class id and fractions of the image",
    "kitti": "rows of a class and KITTI's 14 numbers",
    "mot": "rows of frame, track and box",
    "visdrone": "rows of box, score, category, truncation and occlusion",
    "table": "rows of text",
}
_MODELS = (".onnx", ".pt", ".pth", ".engine", ".tflite")
_LARGEST_FRACTION = 2


def read_side(draft: Draft, side: str, truth: ParsedSource | None = None) -> ParsedSource | None:
    """None while a question is in the way. ``truth`` helps to tell what predictions' rows name."""
    keys = draft.keys[side]
    if side == "truth" and keys.get("format", "yolo") == "yolo":
        _find_data_yaml(draft)
    if "columns" in keys:
        draft.set(side, "format", "table")
    if "format" not in keys and not _settle_format(draft, side, truth):
        return None
    if truth and keys["format"] == "yolo" and "columns" not in keys:
        draft.set(side, "keypoints", truth.keypoints, "as in the truth")
    if keys["format"] == "table":
        if not settle_columns(draft, side):
            return None
        if 0 < draft.parsed(side).boxes.xyxy.max(initial=0) <= _LARGEST_FRACTION:
            draft.set(side, "normalized", True, "every coordinate is a fraction")
    return draft.parsed(side)


def _find_data_yaml(draft: Draft) -> None:
    keys = draft.keys["truth"]
    # A data set's own folder holds the training labels too, which its data.yaml keeps apart.
    with suppress(DataError):
        read_split(keys["path"] / "data.yaml", keys.get("split", "val"), keys.get("encoding"))
        keys["path"] /= "data.yaml"
    if keys["path"].suffix.lower() in YAML_SUFFIXES:
        draft.set("truth", "format", "yolo", "a data.yaml")


def _settle_format(draft: Draft, side: str, truth: ParsedSource | None) -> bool:
    path: Path = draft.keys[side]["path"]
    if path.suffix.lower() in _MODELS:
        raise DataError(
            f"{Place(path)}: is a model, and init reads saved predictions. Export some, or write "
            "the spec by hand with `predictions: {onnx: FILE}` or a `fixture`."
        )
    files = find_files([path], set(chain(*SUFFIXES.values())))
    found = _recognise(files, draft.keys[side].get("encoding"), truth)
    if not found:
        raise DataError(
            f"{Place(path)}: holds no boxes in a format that detgate knows. Check {side.upper()}, "
            f"or name the format with --{side}-format to see what its reader makes of it."
        )
    if len(found) > 1:
        draft.ask(
            f"--{side}-format {'|'.join(found)}",
            f"{Place(path)} holds {' and also '.join(_SIGNS[kind] for kind in found)}. Say which "
            "to read, or give their own folder or file.",
        )
        return False
    draft.set(side, "format", found[0], _SIGNS[found[0]])
    return True


def _recognise(files: Files, encoding: str | None, truth: ParsedSource | None) -> list[str]:
    by_suffix: dict[str, dict[str, str]] = defaultdict(dict)
    for path, name in zip(files.paths, files.ids, strict=True):
        by_suffix[os.path.splitext(path)[1].lower()][path] = name
    found: set[str | None] = set()
    for ids in by_suffix.values():
        heads = [_head(path) for path in list(ids)[:_DOCUMENTS_TRIED]]
        if any(re.match(r"\s*[<{\[]", head) for head in heads):
            found.update(map(_format_of_document, heads))
        elif rows := sample_rows(list(ids), encoding):
            found.add(format_of_rows(rows, list(ids.values()), truth))
    # Any text could be a table, so a list or a README beside the labels is not counted as one.
    return sorted(filter(None, found - {"table", None} or found))


def _head(path: str) -> str:
    """Only its ASCII, which is all that tells the formats apart, whatever the encoding."""
    try:
        with open(path, "rb") as file:
            return file.read(_HEAD_BYTES).replace(b"\0", b"").decode("ascii", "ignore")
    except OSError as error:
        raise unreadable(path, error) from None


def _format_of_document(head: str) -> str | None:
    fitting = (kind for kind, pattern in _DOCUMENTS.items() if re.match(pattern, head, re.DOTALL))
    return next(fitting, None)
