"""What a table's columns hold. A header can say; without one, only the user can."""

from __future__ import annotations

import re
import shlex

import numpy as np

from pytest_detgate.cli.init.draft import Draft
from pytest_detgate.cli.init.rows import Row, sample_rows
from pytest_detgate.core.errors import DataError, Place
from pytest_detgate.core.wording import listing
from pytest_detgate.formats import SUFFIXES
from pytest_detgate.formats.parsing.files import find_files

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


def settle_columns(draft: Draft, side: str) -> bool:
    """Whether the table can now be read."""
    keys, asked_before = draft.keys[side], len(draft.questions)
    if "columns" not in keys:
        paths = find_files([keys["path"]], SUFFIXES["table"]).paths
        if not (rows := sample_rows(paths, keys.get("encoding"))):
            raise DataError(f"{Place(keys['path'])}: has no row with a box.")
        if header := next((row for row in rows if np.isnan(row.numbers).all()), None):
            _from_header(draft, side, header, is_one_file=len(paths) == 1)
        else:
            draft.ask(
                f"--{side}-columns COLUMN,...",
                f"Nothing says what the columns are in {rows[0].place}: "
                f"{' '.join(rows[0].cells)[:100]!r}. Name each, from {_CHOICES}, such as "
                f"class,{'score,' * (side != 'truth')}x1,y1,x2,y2. Or give --{side}-format.",
            )
    if "columns" in keys and "class" not in (*keys["columns"], *keys):
        draft.ask(f"--{side}-class NAME", f"The rows of {side.upper()} have no class. Name it.")
    return len(draft.questions) == asked_before


def _from_header(draft: Draft, side: str, header: Row, is_one_file: bool) -> None:
    written = {re.sub(r"[\W_]", "", cell.casefold()): cell for cell in header.cells}
    candidates = {
        column: found
        for column, names in _HEADERS.items()
        if (found := [written[name] for name in names.split() if name in written])
    }
    box = next((box for box in _BOXES if candidates.keys() >= set(box)), ())
    wanted = ("image", "class", "difficult" if side == "truth" else "score", *box)
    columns = {column: candidates[column][0] for column in wanted if column in candidates}
    unknown = [cell for cell in header.cells if not any(cell in c for c in candidates.values())]
    if not box:
        doubt = "Its box is not clear."
    elif box == _CORNER_AND_SIZE:
        doubt = "x and y may be the top left corner (x, y) or the centre (cx, cy)."
    elif "image" not in columns and is_one_file:
        doubt = "It names no image. If no column does, export the table again with one."
    elif side == "truth" and "score" in candidates:
        doubt = "It has a score, as predictions do. Give the labels first."
    elif unknown:
        doubt = (
            f"Check that {listing(unknown)} can be left out: not a score, a flag to ignore a box, "
            "or part of the image's name, as a video's is."
        )
    else:
        draft.set(side, "columns", columns, "from the header")
        return
    so_far = ",".join(f"{column}={name}" for column, name in columns.items())
    draft.ask(
        f"--{side}-columns COLUMN=HEADER,...",
        f"The header at {header.place} is {listing(header.cells, 20)}. {doubt} The columns are "
        f"{_CHOICES}. So far:",
        f"--{side}-columns {shlex.quote(so_far)}",
    )
