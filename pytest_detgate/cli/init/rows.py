"""A sample of a source's rows, and the line-based format that they show."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from pytest_detgate.boxes import Floats
from pytest_detgate.errors import Place
from pytest_detgate.sources.files import Files
from pytest_detgate.sources.formats.job import parse_numbers
from pytest_detgate.sources.ids import UNKNOWN, ImageIndex
from pytest_detgate.sources.reading import Reading
from pytest_detgate.sources.text import find_separator, read_bytes, split_rows

_FILES = 30
_ROWS_PER_FILE = 60
_ENOUGH_ROWS = 5
_MOST = 0.75
"""A few broken rows must not hide the format, as its reader says best what is wrong with them."""


@dataclass(frozen=True)
class Row:
    place: Place
    cells: list[str]
    numbers: Floats
    """NaN for text."""


@dataclass(frozen=True)
class Sample:
    files: Files
    rows: list[Row]

    def mostly(self, test: Callable[[Floats], object]) -> bool:
        return sum(bool(test(row.numbers)) for row in self.rows) >= _MOST * len(self.rows)


def sample_rows(files: Files, encoding: str | None) -> Sample:
    """The first rows of files from all over the source, less those that are empty."""
    step = max(len(files.paths) // _FILES, 1)
    spread = chain.from_iterable(files.paths[start::step] for start in range(step))
    per_file = filter(None, (_first_rows(path, encoding) for path in spread))
    return Sample(files, list(chain.from_iterable(islice(per_file, _FILES))))


def _first_rows(path: str, encoding: str | None) -> list[Row]:
    data = read_bytes(path)
    rows = split_rows(data, path, encoding, find_separator(data, path, encoding, 4))
    return [
        Row(Place(path, line), cells, parse_numbers([cell.replace(",", ".") for cell in cells]))
        for line, cells in islice(rows, _ROWS_PER_FILE)
        if len(cells) >= 4
    ]


def format_of_rows(sample: Sample, truth: Reading | None) -> tuple[str, str] | None:
    """The format and what shows it, or None for a table of the user's own."""
    if truth and _are_voc_results(sample, truth):
        return "voc-results", "a file per class, with rows of image, score and corners"
    if sample.mostly(_is_yolo) and not _may_be_corners(sample):
        return "yolo", "rows of a class id and fractions of the image"
    if sample.mostly(_is_kitti):
        return "kitti", "rows of a class and KITTI's 14 numbers"
    if sample.mostly(_is_mot):
        return "mot", "rows of frame, track and box"
    if sample.mostly(_is_visdrone):
        return "visdrone", "rows of box, score, category, truncation and occlusion"
    return None


def _are_whole(numbers: Floats, least: float, most: float = np.inf) -> bool:
    return bool(((numbers == np.floor(numbers)) & (least <= numbers) & (numbers <= most)).all())


def _is_yolo(row: Floats) -> bool:
    if len(row) < 5 or not _are_whole(row[:1], 0) or not (abs(row[1:5] - 0.5) <= 1).all():
        return False
    # Corners, or a score in second place, would put the box well out of the frame.
    return len(row) > 6 or bool((abs(row[1:3] - 0.5) + row[3:5] / 2 <= 0.55).all())


def _may_be_corners(sample: Sample) -> bool:
    """Were they centres and sizes, every object would have to fill most of its image."""
    boxes = [row.numbers[1:5] for row in sample.rows if len(row.cells) in (5, 6)]
    return len(boxes) >= _ENOUGH_ROWS and all((box[2:] > box[:2]).all() for box in boxes)


def _is_kitti(row: Floats) -> bool:
    return len(row) in (15, 16) and bool(np.isnan(row[0]) and not np.isnan(row[1:]).any())


def _is_visdrone(row: Floats) -> bool:
    if len(row) != 8 or not (row[2:4] >= 0).all() or not 0 <= row[4] <= 1:
        return False
    return _are_whole(row[5:6], 0, 11) and _are_whole(row[6:], -1, 2)


def _is_mot(row: Floats) -> bool:
    if len(row) not in (7, 9, 10) or not (_are_whole(row[:1], 1) and _are_whole(row[1:2], -1)):
        return False
    if len(row) == 9:
        return bool(_are_whole(row[7:8], -1) and -1 <= row[8] <= 1)
    # No track, or no place in the world. VisDrone's videos have ten columns too, with a category.
    return bool(row[1] == -1 if len(row) == 7 else row[7] == -1 or row[7] % 1 > 0)


def _are_voc_results(sample: Sample, truth: Reading) -> bool:
    """One file per image with ``class score x1 y1 x2 y2`` looks the same, but for the names."""

    def fits(row: Floats) -> bool:
        return len(row) >= 6 and bool(np.isnan(row[1:-5]).all() and (row[-2:] >= row[-4:-2]).all())

    index, names = ImageIndex(truth.images), [name.rpartition("/")[2] for name in sample.files.ids]
    if not sample.mostly(fits) or (index.find_all(sample.files.ids) != UNKNOWN).any():
        return False
    if all(re.match(r"(comp\d.*_)?det_[^_]+_.", name) for name in names):
        return True
    images = index.find_all([" ".join(row.cells[:-5]) for row in sample.rows])
    return (
        (len(names) > 1 or names[0] in truth.labels)
        and (images != UNKNOWN).mean() >= _MOST
        and sample.mostly(lambda row: 0 <= row[-5:][0] <= 1)
    )
