"""The one reader of line-based files. Each such format is a Layout."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any

import numpy as np

from pytest_detgate.boxes import Floats, Ints
from pytest_detgate.errors import Place, counted
from pytest_detgate.sources.formats.cells import class_number, numbers_in, with_points
from pytest_detgate.sources.formats.collector import Codes, Collector
from pytest_detgate.sources.formats.headers import Headers
from pytest_detgate.sources.formats.job import Job, parse_numbers
from pytest_detgate.sources.formats.rows import Rows, read_batches
from pytest_detgate.sources.ids import image_id, tidy
from pytest_detgate.sources.problems import quoted
from pytest_detgate.sources.reading import Reading
from pytest_detgate.sources.text import is_number

_TEXT = ("image", "class", "difficult", "skip")
_BARE_ID = re.compile(r"[\w./\\-]+")
_MOST_FRACTION = 2

Numbers = dict[str, Floats]


@dataclass(frozen=True)
class Layout:
    columns: Sequence[str]
    """As in a spec. Any other name is a column of numbers, kept as an attribute."""
    optional: int = 0
    """How many of the last columns a row may lack."""
    headers: Mapping[str, str] = field(default_factory=dict)
    normalized: bool = False
    numbered: bool = False
    file_labels: Sequence[str] = ()
    """Per file, the class of its rows, where no column holds it."""
    long_rows: Callable[[Job, Rows], Numbers] | None = None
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
        self.collector = Collector(job)
        self.images = Codes(lambda cell: (image_id if job.is_truth else str)(cell.decode()))
        self.labels = Codes(class_number if layout.numbered else bytes.decode)
        self.file_labels = self.labels.of([label.encode() for label in layout.file_labels])
        self.headers = Headers(job, layout.headers) if layout.headers else None

    def read(self) -> Reading:
        for rows in read_batches(self.job, self.least):
            self._add(*(self.headers.below(rows) if self.headers else self._by_position(rows)))
        layout, files = self.layout, self.job.files
        by_rows = "image" in layout.columns
        reading = self.collector.reading(
            self.images.spellings if by_rows else files.ids,
            self.labels.spellings,
            numbered=layout.numbered,
            normalized=layout.normalized,
            image_files=() if by_rows else files.paths,
        )
        if layout.normalized:
            self._check_fractions(reading)
        return reading

    def _by_position(self, rows: Rows) -> tuple[Rows, dict[str, int | Ints]]:
        columns = self.layout.columns
        rows = self._without_headers(rows)
        if rows.separator == " " and not self.layout.numbered:
            rows = self._with_whole_names(rows)
        fits = (rows.width >= self.least) | self._names_only_an_image(rows)
        if not self.layout.long_rows:
            fits &= rows.width <= len(columns)
        expected = f"{counted(self.least, 'cell')}: {' '.join(columns[: self.least])}"
        self.job.problems.add_each(
            np.flatnonzero(~fits),
            lambda row: (rows.place(row), f"expected {expected}, and found {rows.width[row]}"),
            self.layout.remedy,
        )
        return rows[fits], {name: at for at, name in enumerate(columns) if name != "skip"}

    def _names_only_an_image(self, rows: Rows) -> Any:
        """``a.jpg,,,,,`` is how a CSV file states a background image."""
        return (rows.width == 1) & (self.layout.columns[0] == "image" and rows.separator != " ")

    def _without_headers(self, rows: Rows) -> Rows:
        """A header may give another order than ``columns`` does, so only their echo passes."""
        if self.job.source.format != "table":
            return rows
        is_data = np.ones(len(rows), bool)
        for row in np.flatnonzero(rows.line == 1).tolist():
            cells = rows.row(row)
            if len(cells) >= self.least and not any(is_number(cell.decode()) for cell in cells):
                is_data[row] = False
                if [cell.decode().lower() for cell in cells] != self.layout.columns:
                    remedy = "Give `columns` as a map to its names, such as {x1: xmin, y1: ymin}."
                    self.job.problems.add(rows.place(row), "this looks like a header", remedy)
        return rows[is_data]

    def _with_whole_names(self, rows: Rows) -> Rows:
        """Words that stand where a number is due belong to the name before: ``small uav``."""
        columns = self.layout.columns
        names = [at for at, name in enumerate(columns) if name in ("image", "class")]
        longer = rows.width > self.least
        if len(names) != 1 or not longer.any() or "skip" in columns[: names[0] + 2]:
            return rows
        after, width = names[0] + 1, rows.width.copy()
        for row in np.flatnonzero(longer & np.isnan(parse_numbers(rows.column(after)))).tolist():
            cells = rows.row(row)
            spare = cells[after : after + len(cells) - self.least]
            words = [*takewhile(lambda cell: cell != b"difficult" and not _is_numeric(cell), spare)]
            whole = b" ".join(cells[after - 1 : after + len(words)])
            cells[after - 1 : after + len(words)] = [whole]
            rows.cells[rows.first[row] : rows.first[row] + len(cells)] = cells
            width[row] = len(cells)
        return replace(rows, width=width)

    def _add(self, rows: Rows, at: dict[str, int | Ints]) -> None:
        job, image = self.job, rows.file
        if "image" in at:
            image = self.images.of(self._names(rows, at, "image"))
            has_box = self._has_box(rows, at)
            self._check_backgrounds(
                rows[~has_box], np.broadcast_to(at["image"], len(rows))[~has_box]
            )
            rows, image = rows[has_box], image[has_box]
            at = {name: p if isinstance(p, int) else p[has_box] for name, p in at.items()}
        numbers = (
            self.layout.long_rows(job, rows) if self.layout.long_rows else self._numbers(rows, at)
        )
        ignored = None
        if "difficult" in at:
            flags = list(map(bytes.decode, rows.column(at["difficult"])))
            ignored = job.flags(flags, "difficult", rows.place)
        self.collector.add(
            _edges(numbers),
            score=numbers.pop("score", None),
            attributes=numbers,
            image=image,
            label=self.labels.of(self._names(rows, at, "class"))
            if "class" in at
            else self.file_labels[rows.file],
            file=rows.file,
            line=rows.line,
            ignored=ignored,
        )

    def _names(self, rows: Rows, at: dict[str, int | Ints], column: str) -> list[bytes]:
        names = rows.column(at[column])
        if not all(names):
            self.job.problems.add_each(
                [row for row, name in enumerate(names) if not name],
                lambda row: (rows.place(row), f"the {column} is missing"),
                "Fill it in on every row.",
            )
        return names

    def _has_box(self, rows: Rows, at: dict[str, int | Ints]) -> Any:
        has_box = np.zeros(len(rows), bool)
        for position in (position for name, position in at.items() if name != "image"):
            has_box |= np.fromiter(rows.column(position), bool, len(rows))
            if has_box.all():
                break
        return has_box

    def _check_backgrounds(self, rows: Rows, position: Ints) -> None:
        """A footnote must not become an image."""
        names = [cell.decode() for cell in rows.column(position)]
        self.job.problems.add_each(
            [
                row
                for row, name in enumerate(names)
                if not _BARE_ID.fullmatch(name) and image_id(name) == tidy(name)
            ],
            lambda row: (rows.place(row), f"{quoted(names[row])} has no box"),
            "Remove the row. For a background image, write its name with its extension.",
        )

    def _numbers(self, rows: Rows, at: dict[str, int | Ints]) -> Numbers:
        numbers = {}
        for name, position in at.items():
            if name == "score":
                cells = with_points(rows, rows.column(position))
                numbers[name] = self.job.scores(cells, rows.place)
            elif name not in _TEXT:
                cells = rows.column(position)
                if isinstance(position, int) and position >= self.least:
                    cells = [cell or b"-1" for cell in cells]
                numbers[name] = numbers_in(self.job, rows, cells, name)
        return numbers

    def _check_fractions(self, reading: Reading) -> None:
        """A detection may leave the frame, so it takes most of them, as large as the
        frame too, to tell of pixels."""
        xyxy = reading.boxes.xyxy
        if not len(xyxy) or max(-xyxy.min(), xyxy.max()) <= _MOST_FRACTION:
            return
        reach = np.abs(xyxy).max(axis=1)
        rows = np.flatnonzero(reach > _MOST_FRACTION)
        is_over_a_frame = (xyxy[rows, 2:] - xyxy[rows, :2]).max(axis=1) >= 1
        if self.job.is_truth or 2 * is_over_a_frame.sum() > len(xyxy):

            def tell(row: int) -> tuple[Place, str]:
                return reading.places.of(row), f"the box reaches {reach[row]:g}"

            remedy = (
                "Normalised coordinates lie between 0 and 1. For pixels, use `format: table` "
                "without `normalized`."
            )
            self.job.problems.add_each(rows, tell, remedy)


def _is_numeric(cell: bytes) -> bool:
    return is_number(cell.decode()) or cell.lower().lstrip(b"+-") in (b"nan", b"inf", b"infinity")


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
