"""Decides the format of each source and, for a table, what its columns hold."""

from __future__ import annotations

import re
import shlex
from contextlib import suppress
from pathlib import Path

import numpy as np

from pytest_detgate.cli.init.draft import Draft
from pytest_detgate.core.errors import DataError, Place
from pytest_detgate.core.wording import listing
from pytest_detgate.formats import FORMAT_OF_COLUMNS, FORMAT_OF_DATA_YAML, FORMATS
from pytest_detgate.formats.data_yaml import read_split
from pytest_detgate.formats.format import YAML_SUFFIXES
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.parsing.files import find_files
from pytest_detgate.formats.recognition import SampleRow, formats_at, sample_rows

_MODELS = (".onnx", ".pt", ".pth", ".engine", ".tflite")
_LARGEST_FRACTION = 2

# Header names in lower case, without separators. The first that a header has is taken.
_HEADERS = {
    "image": "filename imagename imagepath imagefile filepath image file path imageid img "
    "framename frame frameid frameindex framenumber",
    "class": "classname labelname categoryname class label category classid categoryid cls name",
    "score": "score confidence conf probability prob",
    "difficult": "difficult ignore",
    "x1": "x1 xmin minx left xtl bbleft",
    "y1": "y1 ymin miny top ytl bbtop",
    "x2": "x2 xmax maxx right xbr",
    "y2": "y2 ymax maxy bottom ybr",
    "cx": "cx xc xcenter centerx xcentre centrex",
    "cy": "cy yc ycenter centery ycentre centrey",
    "x": "x",
    "y": "y",
    "w": "bboxwidth boxwidth bbwidth w width",
    "h": "bboxheight boxheight bbheight h height",
    "skip": "id trackid trackerid area depth imagewidth imageheight",
}
_CORNER_AND_SIZE = ("x", "y", "w", "h")
_BOXES = (
    ("x1", "y1", "x2", "y2"),
    ("cx", "cy", "w", "h"),
    ("x1", "y1", "w", "h"),
    _CORNER_AND_SIZE,
)
_CHOICES = "image, class, score, x1 y1 x2 y2, x y w h, cx cy w h, difficult and skip"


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
    if known and known.needs_columns:
        if not _settle_columns(draft, role):
            return None
        if 0 < draft.parsed(role).boxes.xyxy.max(initial=0) <= _LARGEST_FRACTION:
            draft.set(role, "normalized", True, "every coordinate is a fraction")
    return draft.parsed(role)


def _find_data_yaml(draft: Draft) -> None:
    keys = draft.keys["truth"]
    # A data set's own folder holds the training labels too, which its data.yaml keeps apart.
    with suppress(DataError):
        read_split(keys["path"] / "data.yaml", keys.get("split", "val"), keys.get("encoding"))
        keys["path"] /= "data.yaml"
    if keys["path"].suffix.lower() in YAML_SUFFIXES:
        draft.set("truth", "format", FORMAT_OF_DATA_YAML.name, "a data.yaml")


def _settle_format(draft: Draft, role: str, truth: ParsedSource | None) -> bool:
    """Sets ``format`` if the files are of exactly one, and says whether it did."""
    path: Path = draft.keys[role]["path"]
    if path.suffix.lower() in _MODELS:
        raise DataError(
            f"{Place(path)}: is a model, and init reads saved predictions. Export some, or write "
            "the spec by hand with `predictions: {onnx: FILE}` or a `fixture`."
        )
    found = formats_at(path, draft.keys[role].get("encoding"), truth)
    if not found:
        raise DataError(
            f"{Place(path)}: holds no boxes in a format that detgate knows. Check {role.upper()}, "
            f"or name the format with --{role}-format to see what its reader makes of it."
        )
    if len(found) > 1:
        draft.ask(
            f"--{role}-format {'|'.join(row.name for row in found)}",
            f"{Place(path)} holds {' and also '.join(row.description for row in found)}. Say which "
            "to read, or give their own folder or file.",
        )
        return False
    draft.set(role, "format", found[0].name, found[0].description)
    return True


def _settle_columns(draft: Draft, role: str) -> bool:
    """Sets ``columns`` from a header or asks for them, and says whether it now has them."""
    keys, asked_before = draft.keys[role], len(draft.questions)
    if "columns" not in keys:
        paths = find_files([keys["path"]], FORMATS[keys["format"]].suffixes).paths
        if not (rows := sample_rows(paths, keys.get("encoding"))):
            raise DataError(f"{Place(keys['path'])}: has no row with a box.")
        if header := next((row for row in rows if np.isnan(row.numbers).all()), None):
            _from_header(draft, role, header, is_one_file=len(paths) == 1)
        else:
            draft.ask(
                f"--{role}-columns COLUMN,...",
                f"Nothing says what the columns are in {rows[0].place}: "
                f"{' '.join(rows[0].cells)[:100]!r}. Name each, from {_CHOICES}, such as "
                f"class,{'score,' * (role != 'truth')}x1,y1,x2,y2. Or give --{role}-format.",
            )
    if "columns" in keys and "class" not in (*keys["columns"], *keys):
        draft.ask(f"--{role}-class NAME", f"The rows of {role.upper()} have no class. Name it.")
    return len(draft.questions) == asked_before


def _from_header(draft: Draft, role: str, header: SampleRow, is_one_file: bool) -> None:
    written = {re.sub(r"[\W_]", "", cell.casefold()): cell for cell in header.cells}
    candidates = {
        column: found
        for column, names in _HEADERS.items()
        if (found := [written[name] for name in names.split() if name in written])
    }
    box = next((box for box in _BOXES if candidates.keys() >= set(box)), ())
    wanted = ("image", "class", "difficult" if role == "truth" else "score", *box)
    columns = {column: candidates[column][0] for column in wanted if column in candidates}
    unknown = [cell for cell in header.cells if not any(cell in c for c in candidates.values())]
    if not box:
        doubt = "Its box is not clear."
    elif box == _CORNER_AND_SIZE:
        doubt = "x and y may be the top left corner (x, y) or the centre (cx, cy)."
    elif "image" not in columns and is_one_file:
        doubt = "It names no image. If no column does, export the table again with one."
    elif role == "truth" and "score" in candidates:
        doubt = "It has a score, as predictions do. Give the labels first."
    elif unknown:
        doubt = (
            f"Check that {listing(unknown)} can be left out: not a score, a flag to ignore a box, "
            "or part of the image's name, as a video's is."
        )
    else:
        draft.set(role, "columns", columns, "from the header")
        return
    so_far = ",".join(f"{column}={name}" for column, name in columns.items())
    draft.ask(
        f"--{role}-columns COLUMN=HEADER,...",
        f"The header at {header.place} is {listing(header.cells, 20)}. {doubt} The columns are "
        f"{_CHOICES}. So far:",
        f"--{role}-columns {shlex.quote(so_far)}",
    )
