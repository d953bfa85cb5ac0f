"""The one reader of line-based files. Each such format is a Layout."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby, islice
from typing import Any

import numpy as np
from msgspec import Struct

from pytest_detgate.boxes import Floats, Mask
from pytest_detgate.errors import Place, counted
from pytest_detgate.sources.files.dialect import Expected
from pytest_detgate.sources.files.problems import quoted
from pytest_detgate.sources.files.text import is_number
from pytest_detgate.sources.formats.batch import Batch, Coded, Codes
from pytest_detgate.sources.formats.collector import Collector
from pytest_detgate.sources.formats.job import Contents, Job
from pytest_detgate.sources.formats.table.cells import (
    class_number,
    numbers_in,
    refuse_thousands,
    with_points,
)
from pytest_detgate.sources.formats.table.headers import Headers, Positions
from pytest_detgate.sources.formats.table.names import with_whole_names
from pytest_detgate.sources.formats.table.rows import Rows, read_rows_with
from pytest_detgate.sources.images.ids import image_id
from pytest_detgate.sources.images.new_names import REMARK_REMEDY, remarks
from pytest_detgate.sources.reading import Reading

_NOT_PLAIN_NUMBERS = ("image", "class", "score", "difficult")
_NAMES_COMPARED = 100
_LATEST_HEADER = 100
_MOST_FRACTION = 2
_MOST_OFF_CENTRE = 0.75

Numbers = dict[str, Floats]
_Background = tuple[str, Place]


class Layout(Struct, frozen=True):
    columns: Sequence[str]
    """As in a spec. Any other name is a column of numbers, kept as an attribute."""
    optional: int = 0
    """How many of the last columns a row may lack."""
    headers: Mapping[str, str] = {}
    normalized: bool = False
    numbered: bool = False
    file_labels: Sequence[str] = ()
    """Per file, the class of its rows, where no column holds it."""
    numbers: Callable[[Rows], Numbers] | None = None
    """Reads the numbers of a format whose rows may be longer than ``columns``."""
    remedy: str = "Check the `format`, and that `path` holds nothing but its files."


def read_table(job: Job, layout: Layout | None = None) -> Reading:
    return _Table(job, layout or stated_layout(job)).read()


def stated_layout(job: Job, **facts: Any) -> Layout:
    source = job.source
    columns = list(source.columns or ())
    needed = max(n for n, name in enumerate(columns, 1) if name not in ("difficult", "skip"))
    return Layout(
        columns,
        optional=len(columns) - needed,
        headers=dict[Any, str](source.columns) if isinstance(source.columns, dict) else {},
        file_labels=[source.class_name] * len(job.files.paths) if source.class_name else (),
        remedy="Name every column in `columns` (`skip` for those of no use), and put double "
        "quotes round a name that holds the separator.",
        **{"normalized": source.normalized, **facts},
    )


class _Table:
    def __init__(self, job: Job, layout: Layout) -> None:
        self.job = job
        self.layout = layout
        self.least = len(layout.columns) - layout.optional
        self.headers = Headers(job, layout.headers) if layout.headers else None

    def read(self) -> Reading:
        job, layout, collector = self.job, self.layout, Collector(self.job)
        collector.codes["label"].of([label.encode() for label in layout.file_labels])
        backgrounds: list[_Background] = []
        for batch, its_backgrounds in job.read_with(self._batches):
            collector.add(batch)
            backgrounds += its_backgrounds
        by_rows, images = "image" in layout.columns, job.files.ids
        if by_rows:
            images = collector.spelt("image", _image_id if job.is_truth else bytes.decode)
        reading = collector.reading(
            images,
            collector.spelt("label", class_number if layout.numbered else bytes.decode),
            numbered=layout.numbered,
            normalized=layout.normalized,
            image_files=() if by_rows else job.files.paths,
        )
        if backgrounds and not job.problems:
            self._check_backgrounds(collector.codes["image"], backgrounds)
        if layout.normalized:
            self._check_fractions(reading)
        return reading

    def _batches(self, contents: Contents) -> Iterator[tuple[Batch, list[_Background]]]:
        layout = self.layout
        expected = Expected(self.least, headers=layout.headers.values())
        if not (layout.headers or layout.numbers):
            expected = Expected(self.least, len(layout.columns))
        return read_rows_with(self._batch, self.job, contents, expected)

    def _by_position(self, rows: Rows) -> tuple[Rows, Positions]:
        columns, is_table = self.layout.columns, self.job.source.format == "table"
        at: Positions = {name: n for n, name in enumerate(columns) if name != "skip"}
        if is_table:
            rows = self._without_headers(rows)
        if rows.separator == " " and not self.layout.numbered:
            rows = with_whole_names(self.job, rows, columns, self.least)
        fits = rows.width >= self.least
        if "image" in at and not fits.all() and (is_table or rows.separator != " "):
            fits |= (rows.width > at["image"]) & ~_has_box(rows, at)
        if not self.layout.numbers:
            fits &= rows.width <= len(columns)
        expected = f"{counted(self.least, 'cell')}: {' '.join(columns[: self.least])}"
        self.job.problems.add_each(
            np.flatnonzero(~fits),
            lambda row: (rows.place(row), f"expected {expected}, and found {rows.width[row]}"),
            self.layout.remedy,
        )
        return rows[fits], at

    def _without_headers(self, rows: Rows) -> Rows:
        """A header may give another order than ``columns`` does, so only their echo passes."""
        is_data = np.ones(len(rows), bool)
        starts_a_file = (np.diff(rows.file, prepend=-1) != 0) & (rows.line <= _LATEST_HEADER)
        for row in np.flatnonzero(starts_a_file).tolist():
            cells = rows.row(row)
            if len(cells) >= self.least and not any(is_number(cell.decode()) for cell in cells):
                is_data[row] = False
                if [cell.decode().lower() for cell in cells] != self.layout.columns:
                    remedy = "Give `columns` as a map to its names, such as {x1: xmin, y1: ymin}."
                    self.job.problems.add(rows.place(row), "this looks like a header", remedy)
        return rows[is_data]

    def _batch(self, rows: Rows) -> tuple[Batch, list[_Background]]:
        job, layout, backgrounds = self.job, self.layout, []
        rows, at = self.headers.below(rows) if self.headers else self._by_position(rows)
        names = {name: Coded.of(rows.column(at[name])) for name in ("image", "class") if name in at}
        kept = np.ones(len(rows), bool)
        if "image" in names:
            kept = self._are_filled(rows, names["image"], kept, "image")
            # A row with nothing but an image states a background image.
            has_box, (images, image) = _has_box(rows, at), names["image"]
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
            ignored = job.flags(flags, "difficult", rows.place)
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
        job = self.job
        columns = {name: rows.column(at[name]) for name in at if name not in _NOT_PLAIN_NUMBERS}
        for name in columns.keys() & self.layout.columns[self.least :]:
            columns[name] = [cell or b"-1" for cell in columns[name]]
        numbers = {name: numbers_in(job, rows, cells, name) for name, cells in columns.items()}
        if rows.decimals and not self.layout.normalized:
            refuse_thousands(job, rows, columns, numbers)
        if "score" in at:
            numbers["score"] = job.scores(with_points(rows, rows.column(at["score"])), rows.place)
        return numbers

    def _check_backgrounds(self, codes: Codes, backgrounds: list[_Background]) -> None:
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
                self.job.problems.add(places[names[at]], what, REMARK_REMEDY)

    def _check_fractions(self, reading: Reading) -> None:
        """A detection may leave the frame, so it takes most of them, as large as the
        frame too, to tell of pixels."""
        xyxy = reading.boxes.xyxy
        if not len(xyxy) or max(0.5 - xyxy.min(), xyxy.max() - 0.5) <= _MOST_OFF_CENTRE:
            return
        low, high = xyxy[:, :2], xyxy[:, 2:]
        is_far = np.abs(xyxy).max(axis=1) > _MOST_FRACTION
        if self.job.is_truth:
            is_far |= np.abs((low + high) / 2 - 0.5).max(axis=1) > _MOST_OFF_CENTRE
        elif (is_far & ((high - low).max(axis=1) >= 1)).mean() <= 0.5:
            return

        def tell(row: int) -> tuple[Place, str]:
            x1, y1, x2, y2 = xyxy[row]
            return reading.places.of(row), f"the box runs from {x1:g},{y1:g} to {x2:g},{y2:g}"

        self.job.problems.add_each(
            np.flatnonzero(is_far),
            tell,
            "Normalised coordinates lie between 0 and 1. For pixels, use `format: table` "
            "without `normalized`.",
        )


def _of_rows(names: Coded, kept: Mask) -> Coded:
    """The other rows' names stay declared, unless they are empty."""
    is_filled = np.fromiter(names.values, bool, len(names.values))
    return Coded(list(filter(None, names.values)), (is_filled.cumsum() - 1)[names.position[kept]])


def _image_id(cell: bytes) -> str:
    return image_id(cell.decode())


def _has_box(rows: Rows, at: Positions) -> Mask:
    has_box = np.zeros(len(rows), bool)
    for position in (position for name, position in at.items() if name != "image"):
        has_box |= np.fromiter(rows.column(position), bool, len(rows))
        if has_box.all():
            break
    return has_box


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
