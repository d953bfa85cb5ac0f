"""What a table's columns hold. A header can say; without one, only the user can."""

from __future__ import annotations

import re
import shlex
from collections import Counter

import numpy as np

from pytest_detgate.cli.init.draft import Draft, Side
from pytest_detgate.cli.init.rows import Row, Sample
from pytest_detgate.errors import DataError, Place, listing
from pytest_detgate.sources.images.ids import image_id

# Header names in lower case, without separators. The first that a header has is taken.
_HEADERS = {
    "image": "filename imagename imagepath imagefile filepath image file path imageid img "
    "framename frame frameid frameindex framenumber",
    "class": "classname labelname categoryname class label category classid categoryid cls name",
    "score": "score confidence conf probability prob",
    "difficult": "difficult",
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
}
_CORNERS = ("x1", "y1", "x2", "y2")
_CORNER_AND_SIZE = ("x", "y", "w", "h")
_BOXES = (_CORNERS, ("cx", "cy", "w", "h"), ("x1", "y1", "w", "h"), _CORNER_AND_SIZE)
_CHOICES = "image, class, score, x1 y1 x2 y2, x y w h, cx cy w h, difficult and skip"


def settle_columns(draft: Draft, side: Side, sample: Sample) -> bool:
    """Whether the table can now be read, if only by a likely order that is yet to be confirmed."""
    if "columns" not in draft.keys[side]:
        if not sample.rows:
            raise DataError(f"{Place(draft.keys[side]['path'])}: has no row with a box.")
        if header := next((row for row in sample.rows if np.isnan(row.numbers).all()), None):
            _from_header(draft, side, sample, header)
        else:
            _ask_for_order(draft, side, sample)
    if "columns" not in draft.keys[side]:
        return False
    if "class" not in draft.keys[side]["columns"]:
        draft.set(side, "class", draft.flags.class_name or "object")
        if not draft.flags.class_name:
            draft.ask("--class NAME", f"The rows of {side.upper()} have no class. Give its name.")
    return True


def _from_header(draft: Draft, side: Side, sample: Sample, header: Row) -> None:
    known = _known_columns(header)
    box = next((box for box in _BOXES if known.keys() >= set(box)), ())
    wanted = ("image", "class", "difficult" if side == "truth" else "score", *box)
    columns = {column: known[column] for column in wanted if column in known}
    unused = [cell for cell in header.cells if cell not in columns.values()]
    if side == "truth" and "score" in known:
        _refuse_scores(sample, header.cells.index(known["score"]))
    doubt = None
    if not box:
        doubt = "Its box is not clear."
    elif box == _CORNER_AND_SIZE:
        doubt = "x and y may be the top left corner (x, y) or the centre (cx, cy)."
    elif "image" not in columns and len(sample.files.paths) == 1:
        doubt = "It names no image. If no column does, export the table again with one."
    elif side == "predictions" and "score" not in columns and unused:
        doubt = f"If one of {listing(unused)} is the score, add it."
    if doubt:
        so_far = ",".join(f"{column}={name}" for column, name in columns.items())
        draft.ask(
            f"--{side}-columns COLUMN=HEADER,...",
            f"The header at {header.place} is {listing(header.cells, 20)}. {doubt} The columns "
            f"are {_CHOICES}. So far:\n--{side}-columns {shlex.quote(so_far)}",
        )
    if box:
        left_out = f"; not used: {listing(unused)}" if unused else ""
        draft.set(side, "columns", columns, f"from the header{left_out}")


def _known_columns(header: Row) -> dict[str, str]:
    """From each column that the header has to its name there."""
    written = {re.sub(r"[\W_]", "", cell.casefold()): cell for cell in header.cells}
    known: dict[str, str] = {}
    for column, names in _HEADERS.items():
        for name in names.split():
            if name in written:
                known.setdefault(column, written[name])
    return known


def _refuse_scores(sample: Sample, column: int) -> None:
    for row in sample.rows:
        if column < len(row.cells) and 0 < row.numbers[column] < 1:
            raise DataError(f"{row.place}: this truth has a score. Give the labels first.")


def _ask_for_order(draft: Draft, side: Side, sample: Sample) -> None:
    first, likely = sample.rows[0], _likely_order(sample, side)
    hint = f" This order would fit:\n--{side}-columns {','.join(likely)}" if likely else ""
    draft.ask(
        f"--{side}-columns COLUMN,...",
        f"Nothing says what the columns are in {first.place}: {' '.join(first.cells)[:100]!r}. "
        f"Name each, from {_CHOICES}, or give --{side}-format.{hint}",
    )
    draft.set(side, "columns", likely)


def _likely_order(sample: Sample, side: Side) -> list[str] | None:
    width = Counter(len(row.cells) for row in sample.rows).most_common(1)[0][0]
    rows = [row for row in sample.rows if len(row.cells) == width]
    table = np.array([row.numbers for row in rows])
    is_text = np.isnan(table).any(axis=0)
    is_fraction = (abs(table).max(axis=0) <= 1) & (table != np.floor(table)).any(axis=0)
    order = {column: "class" for column in range(width) if is_text[column]}
    first_cell = rows[0].cells[0]
    if len(sample.files.paths) == 1 or image_id(first_cell) != first_cell:
        order[0] = "image"
    left = [column for column in range(width) if column not in order]
    fractions = [column for column in left if is_fraction[column]]
    if side == "predictions" and len(fractions) == 1:
        order[fractions[0]] = "score"
        left.remove(fractions[0])
    if len(left) == 5 and "class" not in order.values():
        order[left.pop(0)] = "class"
    if len(left) != 4 or len(set(order.values())) < len(order):
        return None
    are_corners = (table[:, left[2:]] >= table[:, left[:2]]).all()
    order.update(zip(left, _CORNERS if are_corners else _CORNER_AND_SIZE, strict=True))
    if side == "truth" and any(row.cells[-1] == "difficult" for row in sample.rows):
        order[width] = "difficult"
    return [name for _, name in sorted(order.items())]
