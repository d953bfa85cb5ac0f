"""The one reader of line-based files. Each such format describes its columns as a layout."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from itertools import groupby, islice

import numpy as np

from pytest_detgate.core.boxes import Floats, Mask
from pytest_detgate.core.errors import Place
from pytest_detgate.core.image_ids import image_id
from pytest_detgate.core.wording import quoted
from pytest_detgate.formats.image_lists import REMARK_REMEDY, remarks
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.parsing.batches import Batch, Coded, Codes, Collector
from pytest_detgate.formats.parsing.columns import (
    Headers,
    Layout,
    Numbers,
    Positions,
    by_position,
    have_boxes,
    stated_layout,
)
from pytest_detgate.formats.parsing.dialect import MAY_BE_THOUSANDS, UNSETTLED, Expected
from pytest_detgate.formats.parsing.job import Contents, Job
from pytest_detgate.formats.parsing.rows import Rows, read_rows_with
from pytest_detgate.formats.parsing.values import (
    parse_numbers,
    read_flags,
    read_numbers,
    read_scores,
)

_NOT_PLAIN_NUMBERS = ("image", "class", "score", "difficult")

_BOX = frozenset(("x1", "y1", "x2", "y2", "x", "y", "cx", "cy", "w", "h"))
_DECIMAL_COMMA = re.compile(rb"[-+]?\d*,\d+(?:[eE][-+]?\d+)?")
_MAY_BE_THOUSANDS = re.compile(MAY_BE_THOUSANDS.encode())

_NAMES_COMPARED = 100
_MOST_FRACTION = 2
_MOST_OFF_CENTRE = 0.75

Background = tuple[str, Place]
"""The image of a row that has no box, and its place."""


def read_table(job: Job, layout: Layout | None = None) -> ParsedSource:
    return _Table(job, layout or stated_layout(job)).read()


class _Table:
    def __init__(self, job: Job, layout: Layout) -> None:
        self.job = job
        self.layout = layout
        self.headers = Headers(job, layout.headers) if layout.headers else None

    def read(self) -> ParsedSource:
        job, layout, collector = self.job, self.layout, Collector(self.job)
        collector.codes["label"].of([label.encode() for label in layout.file_labels])
        backgrounds: list[Background] = []
        for batch, its_backgrounds in job.read_with(self._batches):
            collector.add(batch)
            backgrounds += its_backgrounds
        by_rows, images = "image" in layout.columns, job.files.ids
        if by_rows:
            images = collector.spelt("image", _image_id if job.is_truth else bytes.decode)
        parsed = collector.parsed(
            images,
            collector.spelt("label", class_number if layout.numbered else bytes.decode),
            numbered=layout.numbered,
            normalized=layout.normalized,
            image_files=() if by_rows else job.files.paths,
        )
        if backgrounds and not job.problems:
            check_backgrounds(job, collector.codes["image"], backgrounds)
        if layout.normalized:
            check_fractions(job, parsed)
        return parsed

    def _batches(self, contents: Contents) -> Iterator[tuple[Batch, list[Background]]]:
        layout = self.layout
        expected = Expected(layout.least, headers=layout.headers.values())
        if not (layout.headers or layout.numbers):
            expected = Expected(layout.least, len(layout.columns))
        return read_rows_with(self._batch, self.job, contents, expected)

    def _batch(self, rows: Rows) -> tuple[Batch, list[Background]]:
        job, layout, backgrounds = self.job, self.layout, []
        rows, at = self.headers.below(rows) if self.headers else by_position(job, layout, rows)
        names = {name: Coded.of(rows.column(at[name])) for name in ("image", "class") if name in at}
        kept = np.ones(len(rows), bool)
        if "image" in names:
            kept = self._are_filled(rows, names["image"], kept, "image")
            # A row with nothing but an image states a background image.
            has_box, (images, image) = have_boxes(rows, at), names["image"]
            for row in np.flatnonzero(kept & ~has_box & job.is_truth).tolist():
                backgrounds.append((images[image[row]].decode(), rows.place(row)))
            kept &= has_box
        if "class" in names:
            kept = self._are_filled(rows, names["class"], kept, "class")
        else:
            files, file = np.unique(rows.file, return_inverse=True)
            names["class"] = Coded([layout.file_labels[n].encode() for n in files.tolist()], file)
        if not kept.all():
            rows, at = rows[kept], {k: n if isinstance(n, int) else n[kept] for k, n in at.items()}
            names = {name: _of_rows(column, kept) for name, column in names.items()}
        numbers = layout.numbers(rows) if layout.numbers else self._numbers(rows, at)
        ignored = None
        if "difficult" in at:
            flags = list(map(bytes.decode, rows.column(at["difficult"])))
            ignored = read_flags(job.problems, flags, "difficult", rows.place)
        batch = Batch(
            _edges(numbers),
            score=numbers.pop("score", None),
            attributes=numbers,
            image=names.get("image", rows.file),
            label=names["class"],
            file=rows.file,
            line=rows.line,
            ignored=ignored,
        )
        return batch, backgrounds

    def _are_filled(self, rows: Rows, names: Coded, needed: Mask, column: str) -> Mask:
        is_filled: Mask = np.fromiter(names.values, bool, len(names.values))[names.position]
        self.job.problems.add_each(
            np.flatnonzero(needed & ~is_filled),
            lambda row: (rows.place(row), f"the {column} is missing"),
            "Fill it in on every row.",
        )
        return needed & is_filled

    def _numbers(self, rows: Rows, at: Positions) -> Numbers:
        job, layout = self.job, self.layout
        columns = {name: rows.column(at[name]) for name in at if name not in _NOT_PLAIN_NUMBERS}
        for name in columns.keys() & layout.columns[layout.least :]:
            columns[name] = [cell or b"-1" for cell in columns[name]]
        numbers = {name: numbers_in(job, rows, cells, name) for name, cells in columns.items()}
        if rows.decimals and not layout.normalized:
            refuse_thousands(job, rows, columns, numbers)
        if "score" in at:
            numbers["score"] = read_scores(
                job.problems, with_points(rows, rows.column(at["score"])), rows.place
            )
        return numbers


def _of_rows(names: Coded, kept: Mask) -> Coded:
    """The other rows' names stay declared, unless they are empty."""
    is_filled = np.fromiter(names.values, bool, len(names.values))
    return Coded(list(filter(None, names.values)), (is_filled.cumsum() - 1)[names.position[kept]])


def _image_id(cell: bytes) -> str:
    return image_id(cell.decode())


def _edges(numbers: Numbers) -> Floats:
    """Takes the box's columns out of ``numbers``."""
    edges = []
    for axis, side in ("xw", "yh"):
        if f"c{axis}" in numbers:
            centre, half = numbers.pop(f"c{axis}"), numbers.pop(side) / 2
            edges.append((centre - half, centre + half))
        else:
            start = numbers.pop(axis if axis in numbers else f"{axis}1")
            end = start + numbers.pop(side) if side in numbers else numbers.pop(f"{axis}2")
            edges.append((start, end))
    (x1, x2), (y1, y2) = edges
    return np.stack((x1, y1, x2, y2), axis=1)


def numbers_in(job: Job, rows: Rows, cells: list[bytes], name: str) -> Floats:
    return read_numbers(job.problems, with_points(rows, cells), name, rows.place)


def with_points(rows: Rows, cells: list[bytes]) -> list[bytes]:
    if not rows.decimals or b"," not in b"".join(cells):
        return cells
    return [cell.replace(b",", b".") if _DECIMAL_COMMA.fullmatch(cell) else cell for cell in cells]


def class_number(cell: bytes) -> str:
    """``0.0`` is class 0. What is no whole number stays as it is, to be refused by name."""
    number = parse_numbers([cell.replace(b",", b".")])[0]
    return str(int(number)) if abs(number) < 2**53 and number.is_integer() else cell.decode()


def refuse_thousands(
    job: Job, rows: Rows, columns: Mapping[str, list[bytes]], numbers: Mapping[str, Floats]
) -> None:
    """``1,250`` and ``1.250`` are fractions only where that is the file's decimal mark.
    Elsewhere they are a problem, and become NaN in ``numbers``."""
    decimals = _decimal_per_row(rows, columns)
    suspects = [mark.encode() for mark in ".," if set(decimals) != {mark}]
    doubtful = sorted(
        (row, name)
        for name, cells in columns.items()
        if any(map(b"".join(cells).count, suspects))
        for row, cell in enumerate(cells)
        if _MAY_BE_THOUSANDS.fullmatch(cell) and chr(cell[-4]) != decimals[row]
    )
    for row, name in doubtful:
        numbers[name][row] = np.nan

    def tell(at: int) -> tuple[Place, str]:
        row, name = doubtful[at]
        return rows.place(row), f"{name} is {quoted(columns[name][row])}"

    remedy = "That may be a fraction or a count of thousands. Save numbers with no thousands mark."
    job.problems.add_each(range(len(doubtful)), tell, remedy)


def _decimal_per_row(rows: Rows, columns: Mapping[str, list[bytes]]) -> list[str]:
    decimals = list(map(rows.decimals.__getitem__, rows.file.tolist()))
    if UNSETTLED not in decimals:
        return decimals
    unsettled = [row for row, mark in enumerate(decimals) if mark == UNSETTLED]
    coordinates = [columns[name][row] for name in _BOX & columns.keys() for row in unsettled]
    fixed = _mark_of_three_decimals(coordinates)
    return [fixed if mark == UNSETTLED else mark for mark in decimals]


def _mark_of_three_decimals(coordinates: list[bytes]) -> str:
    """A program that writes three decimals writes them in every cell. As thousands, these would
    all be over 1,000 pixels, and some over 10,000."""
    mark, *others = {cell[-4:-3] for cell in coordinates}
    is_fixed = mark in (b".", b",") and not others and max(map(len, coordinates)) > len("9.999")
    return mark.decode() if is_fixed else UNSETTLED


def check_backgrounds(job: Job, codes: Codes, backgrounds: list[Background]) -> None:
    """A title or a total must not become an image, in any of the files."""
    boxless = {name for name, _ in backgrounds}
    with_boxes = (name for name in map(bytes.decode, codes) if name not in boxless)
    usual = list(islice(with_boxes, _NAMES_COMPARED))
    for _, in_file in groupby(backgrounds, lambda background: background[1].path):
        places = dict(in_file)
        first, *others = places
        names = [first, *usual, *others]
        for at in remarks(names, [0, *range(1 + len(usual), len(names))]):
            what = f"{quoted(names[at])} has no box"
            job.problems.add(places[names[at]], what, REMARK_REMEDY)


def check_fractions(job: Job, parsed: ParsedSource) -> None:
    """A detection may leave the frame, so it takes most of them, as large as the
    frame too, to tell of pixels."""
    xyxy = parsed.boxes.xyxy
    if not len(xyxy) or max(0.5 - xyxy.min(), xyxy.max() - 0.5) <= _MOST_OFF_CENTRE:
        return
    low, high = xyxy[:, :2], xyxy[:, 2:]
    is_far = np.abs(xyxy).max(axis=1) > _MOST_FRACTION
    if job.is_truth:
        is_far |= np.abs((low + high) / 2 - 0.5).max(axis=1) > _MOST_OFF_CENTRE
    elif (is_far & ((high - low).max(axis=1) >= 1)).mean() <= 0.5:
        return

    def tell(row: int) -> tuple[Place, str]:
        x1, y1, x2, y2 = xyxy[row]
        return parsed.places.of(row), f"the box runs from {x1:g},{y1:g} to {x2:g},{y2:g}"

    job.problems.add_each(
        np.flatnonzero(is_far),
        tell,
        "Normalised coordinates lie between 0 and 1. For pixels, use `format: table` "
        "without `normalized`.",
    )
