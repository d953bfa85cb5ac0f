"""Decides the format of each source, and reads it."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import numpy as np

from pytest_detgate.cli.init.columns import settle_columns
from pytest_detgate.cli.init.draft import Draft
from pytest_detgate.cli.init.frames import settle_truths_first_frame
from pytest_detgate.core.errors import DataError, Place
from pytest_detgate.core.frames import FrameIds
from pytest_detgate.formats import FORMAT_OF_COLUMNS, FORMAT_OF_DATA_YAML, FORMATS
from pytest_detgate.formats.data_yaml import has_splits
from pytest_detgate.formats.format import YAML_SUFFIXES
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.parsing.files import find_files
from pytest_detgate.formats.recognition import FileSample, SampleRow, formats_at, sample_rows

_MODELS = (".onnx", ".pt", ".pth", ".engine", ".tflite")
_LARGEST_FRACTION = 2


def read_source(draft: Draft, role: str, truth: ParsedSource | None = None) -> ParsedSource | None:
    """Sets the keys that a source needs and reads it, or gives None while a question is open.

    ``truth`` helps to tell what the rows of predictions name.
    """
    keys = draft.keys[role]
    stated = draft.file_format(role)
    if role == "truth" and ("format" not in keys or (stated and "split" in stated.keys)):
        _find_data_yaml(draft)
    if "columns" in keys:
        draft.set(role, "format", FORMAT_OF_COLUMNS.name)
    if "format" not in keys and not _settle_format(draft, role, truth):
        return None
    known = draft.file_format(role)
    if truth and known and "keypoints" in known.keys and "columns" not in keys:
        draft.set(role, "keypoints", truth.keypoints, "as in the truth")
    if truth and known and "class" in known.keys and not known.needs_columns:
        _borrow_class(draft, truth)
    is_table = known is FORMAT_OF_COLUMNS
    if is_table and not _settle_table(draft, role, truth):
        return None
    if role == "truth":
        settle_truths_first_frame(draft)
    if is_table and 0 < draft.parsed(role).boxes.xyxy.max(initial=0) <= _LARGEST_FRACTION:
        draft.set(role, "normalized", True, "every coordinate is a fraction")
    return draft.parsed(role)


def _borrow_class(draft: Draft, truth: ParsedSource) -> None:
    """Gives the truth's only class to predictions whose format has one class and no name for it."""
    labels, own = truth.labels_in_use(truth.labels), draft.parsed("predictions")
    if len(labels) == len(own.labels) == 1 and not (truth.numbered or own.numbered):
        trial = {"class": labels[0]}
        if own.labels[0] != labels[0] == draft.parsed("predictions", **trial).labels[0]:
            draft.set("predictions", "class", labels[0], "the truth's only class")


def _find_data_yaml(draft: Draft) -> None:
    keys = draft.keys["truth"]
    # A data set's folder also holds the training labels. Its data.yaml leaves them out.
    path = keys["path"] / "data.yaml"
    with suppress(DataError, OSError):
        if has_splits(path, keys.get("encoding")) and any(map(Path.is_dir, path.parent.iterdir())):
            keys["path"] = path
    if keys["path"].suffix.lower() in YAML_SUFFIXES:
        draft.set("truth", "format", FORMAT_OF_DATA_YAML.name, "a data.yaml")


def _settle_format(draft: Draft, role: str, truth: ParsedSource | None) -> bool:
    """Sets ``format`` if the files are of exactly one, and says whether it did."""
    path: Path = draft.keys[role]["path"]
    if path.suffix.lower() in _MODELS:
        raise DataError(
            f"{Place(path)}: is a model, but init reads only saved detections. Export them, or "
            "write the spec yourself with the key `onnx` or `fixture`."
        )
    found = formats_at(path, draft.keys[role].get("encoding"), truth)
    if not found:
        raise DataError(
            f"{Place(path)}: holds no boxes in a format that detgate knows. Check {role.upper()}, "
            f"or name the format with --{role}-format to get a more exact error."
        )
    if found == [FORMAT_OF_COLUMNS] and _settle_rows_of_a_box(draft, role, truth):
        return "format" in draft.keys[role]
    if len(found) > 1:
        draft.ask(
            f"--{role}-format {'|'.join(row.name for row in found)}",
            f"{Place(path)} holds {' and also '.join(row.description for row in found)}. Say which "
            "to read, or give a folder or file that has only that format.",
        )
        return False
    draft.set(role, "format", found[0].name, found[0].description)
    return True


def _settle_rows_of_a_box(draft: Draft, role: str, truth: ParsedSource | None) -> bool:
    """Decides whether rows of only a box are one video's frames or one image's objects.

    It says whether it has set the format or asked for it.
    """
    rows = _sample(draft, role)
    if not FileSample(rows=rows).mostly(lambda row: len(row) == 4 and not np.isnan(row).any()):
        return False
    name = next(row.name for row in FORMATS.values() if row.has_a_row_per_frame)
    if truth and isinstance(truth.images, FrameIds):
        draft.set(role, "format", name, "a box for each frame of the truth's videos")
    elif any(not row.numbers.any() for row in rows):
        draft.set(role, "format", name, "a box for each frame, with zeros where there is none")
    elif truth:
        return False
    else:
        draft.ask(
            f"--{role}-format {name} or --{role}-columns COLUMN,...",
            f"The rows of {role.upper()} are four numbers, as at {rows[0].place}. If each file is "
            f"a video with x,y,w,h for each frame, the format is {name}. If each file is an "
            "image, name the columns, such as x1,y1,x2,y2.",
        )
    return True


def _sample(draft: Draft, role: str) -> list[SampleRow]:
    keys = draft.keys[role]
    paths = find_files([keys["path"]], FORMAT_OF_COLUMNS.suffixes).paths
    if not (rows := sample_rows(paths, keys.get("encoding"))):
        raise DataError(f"{Place(keys['path'])}: has no row with a box.")
    return rows


def _settle_table(draft: Draft, role: str, truth: ParsedSource | None) -> bool:
    """Sets ``columns`` and ``class`` or asks for them, and says whether it now has them."""
    keys, asked_before = draft.keys[role], len(draft.questions)
    if "columns" not in keys:
        settle_columns(draft, role, _sample(draft, role), truth)
    if "columns" in keys and "class" not in (*keys["columns"], *keys):
        draft.ask(f"--{role}-class NAME", f"The rows of {role.upper()} have no class. Name it.")
    return len(draft.questions) == asked_before
