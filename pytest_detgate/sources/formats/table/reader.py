"""The one reader of line-based files. Each such format is a Layout."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from pytest_detgate.boxes import Floats, Mask
from pytest_detgate.sources.files.dialect import Expected
from pytest_detgate.sources.formats.batch import Batch, Coded
from pytest_detgate.sources.formats.collector import Collector
from pytest_detgate.sources.formats.job import Contents, Job
from pytest_detgate.sources.formats.table.cells import (
    class_number,
    numbers_in,
    refuse_thousands,
    with_points,
)
from pytest_detgate.sources.formats.table.checks import (
    Background,
    check_backgrounds,
    check_fractions,
)
from pytest_detgate.sources.formats.table.headers import Headers, Positions
from pytest_detgate.sources.formats.table.layout import Layout, Numbers, stated_layout
from pytest_detgate.sources.formats.table.positions import by_position, have_boxes
from pytest_detgate.sources.formats.table.rows import Rows, read_rows_with
from pytest_detgate.sources.formats.values import (
    read_flags,
    read_scores,
)
from pytest_detgate.sources.images.ids import image_id
from pytest_detgate.sources.reading import Reading

_NOT_PLAIN_NUMBERS = ("image", "class", "score", "difficult")


def read_table(job: Job, layout: Layout | None = None) -> Reading:
    return _Table(job, layout or stated_layout(job)).read()


class _Table:
    def __init__(self, job: Job, layout: Layout) -> None:
        self.job = job
        self.layout = layout
        self.headers = Headers(job, layout.headers) if layout.headers else None

    def read(self) -> Reading:
        job, layout, collector = self.job, self.layout, Collector(self.job)
        collector.codes["label"].of([label.encode() for label in layout.file_labels])
        backgrounds: list[Background] = []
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
            check_backgrounds(job, collector.codes["image"], backgrounds)
        if layout.normalized:
            check_fractions(job, reading)
        return reading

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
