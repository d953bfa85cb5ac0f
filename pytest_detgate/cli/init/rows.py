"""A sample of a source's rows, and the line-based format that they show."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from itertools import chain, islice
from posixpath import basename
from typing import NamedTuple

import numpy as np

from pytest_detgate.core.boxes import Floats
from pytest_detgate.core.errors import Place
from pytest_detgate.core.image_ids import UNKNOWN, ImageIndex
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.parsing.dialect import Expected, read_rows
from pytest_detgate.formats.parsing.values import parse_numbers

_FILES = 30
_ROWS_PER_FILE = 60
_ENOUGH_ROWS = 5
_MOST = 0.75
"""A few broken rows must not hide the format, as its reader says best what is wrong with them."""


class Row(NamedTuple):
    place: Place
    cells: list[str]
    numbers: Floats
    """NaN for text."""


def sample_rows(paths: Sequence[str], encoding: str | None) -> list[Row]:
    """The first rows of files from all over the source, less those that are empty."""
    step = max(len(paths) // _FILES, 1)
    spread = chain.from_iterable(paths[start::step] for start in range(step))
    per_file = filter(None, (_first_rows(path, encoding) for path in spread))
    return list(chain.from_iterable(islice(per_file, _FILES)))


def _first_rows(path: str, encoding: str | None) -> list[Row]:
    rows = read_rows(path, encoding, Expected(least=4))
    return [
        Row(Place(path, line), cells, parse_numbers([cell.replace(",", ".") for cell in cells]))
        for line, cells in islice(rows, _ROWS_PER_FILE)
        if len(cells) >= 4
    ]


def format_of_rows(rows: list[Row], file_ids: list[str], truth: ParsedSource | None) -> str:
    if truth and _are_voc_results(rows, file_ids, truth):
        return "voc-results"
    if _mostly(rows, _is_yolo) and not _may_be_corners(rows):
        return "yolo"
    tests = {"kitti": _is_kitti, "mot": _is_mot, "visdrone": _is_visdrone}
    return next((kind for kind, test in tests.items() if _mostly(rows, test)), "table")


def _mostly(rows: list[Row], test: Callable[[Floats], object]) -> bool:
    return sum(bool(test(row.numbers)) for row in rows) >= _MOST * len(rows)


def _is_whole(number: float, least: float, most: float = np.inf) -> bool:
    return least <= number <= most and number.is_integer()


def _is_yolo(row: Floats) -> bool:
    if len(row) < 5:
        return False
    class_id, box = row[0], row[1:5]
    if not _is_whole(class_id, 0) or not all(-0.5 <= number <= 1.5 for number in box):
        return False
    if len(row) > 6:  # A polygon or a pose.
        return True
    # Corners, or a score in second place, would put the box well out of the frame.
    reach_from_the_middle = abs(box[:2] - 0.5) + box[2:] / 2
    return bool(reach_from_the_middle.max() <= 0.55)


def _may_be_corners(rows: list[Row]) -> bool:
    """Were they centres and sizes, every object would have to fill most of its image."""
    boxes = [row.numbers[1:5] for row in rows if len(row.cells) in (5, 6)]
    return len(boxes) >= _ENOUGH_ROWS and all((box[2:] > box[:2]).all() for box in boxes)


def _is_kitti(row: Floats) -> bool:
    is_text = np.isnan(row)
    return len(row) in (15, 16) and is_text[0] and not is_text[1:].any()


def _is_visdrone(row: Floats) -> bool:
    if len(row) != 8:
        return False
    _, _, width, height, score, category, truncation, occlusion = row.tolist()
    has_flags = _is_whole(truncation, -1, 2) and _is_whole(occlusion, -1, 2)
    is_box = width >= 0 and height >= 0 and 0 <= score <= 1
    return is_box and has_flags and _is_whole(category, 0, 11)


def _is_mot(row: Floats) -> bool:
    frame, track, *rest = row.tolist()
    if not (_is_whole(frame, 1) and _is_whole(track, -1)):
        return False
    match rest[4:]:  # After the box.
        case [_score]:
            return bool(track == -1)
        case [_flag, category, visibility]:
            return _is_whole(category, -1) and -1 <= visibility <= 1
        case [_score, world_x, _, _]:  # VisDrone's videos have a category in this place.
            return bool(world_x == -1 or world_x % 1 > 0)
    return False


def _is_voc_result(row: Floats) -> bool:
    """An image, whose name may have several words, then a score and two corners."""
    return len(row) >= 6 and bool(np.isnan(row[1:-5]).all() and (row[-2:] >= row[-4:-2]).all())


def _are_voc_results(rows: list[Row], file_ids: list[str], truth: ParsedSource) -> bool:
    """One file per image with ``class score x1 y1 x2 y2`` looks the same, but for the names."""
    if not _mostly(rows, _is_voc_result):
        return False
    index, files = ImageIndex(truth.images), list(map(basename, file_ids))
    if (index.find_all(file_ids) != UNKNOWN).any():
        return False
    if all(re.match(r"(comp\d.*_)?det_[^_]+_.", name) for name in files):
        return True
    images = index.find_all([" ".join(row.cells[:-5]) for row in rows])
    may_be_classes = len(files) > 1 or files[0] in truth.labels
    has_scores = _mostly(rows, lambda row: len(row) >= 5 and 0 <= row[-5] <= 1)
    return may_be_classes and has_scores and (images != UNKNOWN).mean() >= _MOST
