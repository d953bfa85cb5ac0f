"""Reads the table of waivers, and finds the image and the truth that each row is about."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Sequence
from datetime import date
from functools import cache
from itertools import compress, islice
from pathlib import Path
from posixpath import dirname

import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.boxes import Boxes, Floats, Ints, Mask
from pytest_detgate.core.cells import dates_meant, from_cell
from pytest_detgate.core.dataset import Dataset
from pytest_detgate.core.errors import DataError, Place, Problems, short_path
from pytest_detgate.core.image_ids import UNKNOWN, ImageIndex, find_videos, tidy
from pytest_detgate.core.waivers import Covered, WaiverBoxes, Waivers
from pytest_detgate.core.wording import counted, first_few, listing, quoted
from pytest_detgate.dataset.headed_table import HeadedTable, Row, cells_at
from pytest_detgate.dataset.images import check_one_fits
from pytest_detgate.formats.format import CORNERS
from pytest_detgate.formats.parsing.dialect import MOST_TITLE_ROWS, ExpectedTable, plain_header
from pytest_detgate.formats.parsing.rows import read_rows
from pytest_detgate.formats.parsing.text import read_bytes, sharing_encoding
from pytest_detgate.formats.parsing.values import read_numbers
from pytest_detgate.result.mistakes import COLUMNS as MISTAKE_COLUMNS
from pytest_detgate.spec.root import Spec
from pytest_detgate.spec.section import blamed_on, is_a_reason, one_spelling

MAX_WAIVERS = 100_000
MAX_WAIVED_FRAMES = 2_000_000

_NEEDED = ("class", "mistake", *CORNERS, "reason")
_COLUMNS = ("image", "video", "frames", *_NEEDED, "until")
_IS_MISS = {"miss": True, "false positive": False}
_FRAMES = re.compile(r"(\d{1,9})(?:\s*(?:-|\N{EN DASH}|\.\.|to)\s*(\d{1,9}))?")
_MAY_BE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")


def with_waivers(spec: Spec, dataset: Dataset) -> Dataset:
    """Gives the set the spec's waivers that apply today. Raises DataError."""
    assert spec.waivers
    with blamed_on(spec, "waivers"):
        whole = _Table.read(spec.waivers, spec.truth.encoding)
    _check_no_stray_dates(whole)
    is_expired = _is_expired(whole)
    table = whole.rows_where(~is_expired)  # An expired row may be about an image that has gone.
    _check_reasons(table)
    is_miss, class_id, edges = _is_miss(table), _classes(table, dataset), _edges(table)
    images = _images(table, dataset)
    table.problems.raise_any()

    row = np.repeat(np.arange(len(images)), list(map(len, images)))
    entries = Boxes(edges[row], np.concatenate([row[:0], *images]), class_id[row])
    line = np.array(table.lines, np.int64)[row]
    misses, false = (_of_kind(entries[own], line[own]) for own in (is_miss[row], ~is_miss[row]))
    waivers = Waivers(
        path=short_path(spec.waivers),
        digest=hashlib.sha256(read_bytes(spec.waivers)).hexdigest(),
        lines=np.unique(line).tolist(),
        expired=whole.rows_where(is_expired).lines,
        truths=_truths(misses, dataset, table, spec.match.protocol),
        false_positives=false,
    )
    notes = (*dataset.notes, *_notes(table, waivers, dataset.track))
    return replace(dataset, waivers=waivers, notes=notes)


class _Table(HeadedTable):
    """Some rows of the file of waivers, and the problems that were found in any of its rows."""

    def __init__(self, path: Path, header: Row, rows: Sequence[Row], problems: Problems) -> None:
        super().__init__(path, header, rows)
        self.problems = problems
        self.lines = [line for line, _ in rows]

    @classmethod
    def read(cls, path: Path, encoding: str | None) -> _Table:
        with sharing_encoding(encoding):
            rows = read_rows(path, encoding, ExpectedTable(4, headers=_COLUMNS, has_boxes=False))
            for line, cells in islice(rows, MOST_TITLE_ROWS):
                if len(set(header := list(map(plain_header, cells))) & set(_COLUMNS)) > 1:
                    _check_header(header, Place(path, line))
                    table = cls(
                        path, (line, header), list(islice(rows, MAX_WAIVERS + 1)), Problems()
                    )
                    if len(table.lines) > MAX_WAIVERS:
                        raise DataError(
                            f"{Place(path)}: is over the limit of {MAX_WAIVERS:,} waivers. "
                            "Correct the labels instead."
                        )
                    return table
        raise DataError(f"{Place(path)}: needs the header image,{','.join(_NEEDED)}.")

    def rows_where(self, chosen: Mask) -> _Table:
        rows = list(compress(self.rows, chosen))
        return _Table(self.path, (self.header_line, self.header), rows, self.problems)

    def column(self, name: str) -> list[str]:
        """Gives a cell for each row, which is empty where the row or the header lacks it."""
        return list(map(from_cell, self.cells(name) or [""] * len(self.rows)))

    def refuse(self, is_wrong: Sequence[bool] | Mask, name: str, fault: str, remedy: str) -> None:
        """Notes a problem with one column's cell in each flagged row."""
        cells = self.column(name)

        def tell(row: int) -> tuple[Place, str]:
            what = f"{quoted(cells[row])} {fault}" if cells[row] else "is empty"
            return self.place(row), f"`{name}` {what}"

        self.problems.add_each(np.flatnonzero(is_wrong), tell, remedy)


def _check_header(header: list[str], place: Place) -> None:
    where = () if {"video", "frames"} <= set(header) else ("image",)
    if lacking := [name for name in (*where, *_NEEDED) if name not in header]:
        raise DataError(
            f"{place}: the header of the waivers has no column {listing(lacking)}. Add it."
        )


def _check_no_stray_dates(table: _Table) -> None:
    """Refuses dates under another header if there is no `until`, since they may be meant for it."""
    for at, name in enumerate(() if "until" in table.header else table.header):
        cells = set(filter(None, cells_at(table.rows, at)))
        if cells and name not in (*_COLUMNS, *MISTAKE_COLUMNS) and all(map(dates_meant, cells)):
            raise DataError(
                f"{Place(table.path, table.header_line)}: the column {quoted(name)} has dates, and "
                "there is no `until`. If the waivers end on these dates, call the column `until`. "
                "If not, add an empty column `until`."
            )


def _is_expired(table: _Table) -> Mask:
    cells, today = table.column("until"), date.today()
    meant = list(map(cache(dates_meant), cells))
    remedy = "Write it as year-month-day, such as 2030-01-31, or leave it empty."
    is_unread = [bool(cell) and not dates for cell, dates in zip(cells, meant, strict=True)]
    table.refuse(is_unread, "until", "is not a date", remedy)
    table.refuse(
        [len(dates) > 1 for dates in meant], "until", "may have the day or the month first", remedy
    )
    return np.array([len(dates) == 1 and dates[0] < today for dates in meant], bool)


def _check_reasons(table: _Table) -> None:
    remedy = "Say in words why this mistake is accepted, or remove the row."
    is_lacking = [not is_a_reason(cell) for cell in table.column("reason")]
    table.refuse(is_lacking, "reason", "is not a reason", remedy)


def _is_miss(table: _Table) -> Mask:
    kinds = [
        _IS_MISS.get(plain_header(re.sub("[-_]", " ", cell))) for cell in table.column("mistake")
    ]
    remedy = "Write miss or false_positive."
    table.refuse([kind is None for kind in kinds], "mistake", "is not known", remedy)
    return np.array(kinds, bool)


def _classes(table: _Table, dataset: Dataset) -> Ints:
    found = dataset.classes_of(one_spelling(cell) or None for cell in table.column("class"))
    remedy = f"The classes are {listing(dataset.classes, 20)}."
    table.refuse(found < 0, "class", "is not a class of the set", remedy)
    return found


def _edges(table: _Table) -> Floats:
    columns = [table.column(name) for name in CORNERS]
    has_decimal_comma = any(
        "," in cell and not _MAY_BE_THOUSANDS.fullmatch(cell) for cells in columns for cell in cells
    )
    numbers = []
    for name, cells in zip(CORNERS, columns, strict=True):
        is_unclear = ["," in cell and not has_decimal_comma for cell in cells]
        table.refuse(
            is_unclear,
            name,
            "may have a decimal comma or a thousands mark",
            "Write it with no comma.",
        )
        with_points = [cell.replace(",", ".") for cell in cells]
        numbers.append(read_numbers(table.problems, with_points, f"`{name}`", table.place))
    edges = np.column_stack(numbers)
    for low, high in ((0, 2), (1, 3)):
        remedy = (
            "Give the left, top, right and bottom edges of the box, and not its width and height."
        )
        table.refuse(
            edges[:, high] < edges[:, low], CORNERS[high], f"is less than `{CORNERS[low]}`", remedy
        )
    return edges


def _images(table: _Table, dataset: Dataset) -> list[Ints]:
    """Gives the images of each row: one, those of a span, or none if the set leaves them out."""
    is_span = np.array(list(map(bool, table.column("frames"))), bool)
    singles = iter(_single_images(table.rows_where(~is_span), dataset))
    spans = iter(_spans(table.rows_where(is_span), dataset))
    return [next(spans if flag else singles) for flag in is_span]


def _single_images(table: _Table, dataset: Dataset) -> list[Ints]:
    ids, names = dataset.images.ids, table.column("image")
    index = ImageIndex([*ids, *dataset.left_out] if dataset.left_out and names else ids)
    found = index.find_all(names)
    if (lost := np.flatnonzero(found == UNKNOWN)).size:  # A spreadsheet drops leading zeros.
        found[lost] = index.find_all([names[row] for row in lost], any_padding=True)
    found = _in_their_own_folders(found, names, index.ids)
    remedy = f"Correct it, or remove the row. The set's ids are {first_few(ids)}."
    table.refuse(found == UNKNOWN, "image", "is not an image of the set", remedy)
    check_one_fits(index, names, found, table.place, table.problems)
    return [one[one < len(ids)] for one in found[:, None]]


def _in_their_own_folders(found: Ints, names: Sequence[str], known: Sequence[str]) -> Ints:
    """Makes sure that a waiver for `day/1` never finds `night/1`, even if the set has no `day`."""

    def fits(name: str, at: int) -> bool:
        ours, theirs = (dirname(text).split("/")[::-1] for text in (known[at], tidy(name)))
        return all(own == other for own, other in zip(ours, theirs, strict=False) if own and other)

    pairs = zip(names, found.tolist(), strict=True)
    return np.array([at if at < 0 or fits(name, at) else UNKNOWN for name, at in pairs], np.int64)


def _spans(table: _Table, dataset: Dataset) -> list[Ints]:
    images, spans, total = dataset.images, list[Ints](), 0
    known, names = images.video_names, table.column("video")
    if known and names:  # The videos that the set leaves out come last, and have no frames.
        known = list(dict.fromkeys([*known, *filter(None, map(dirname, dataset.left_out))]))
    videos = _in_their_own_folders(find_videos(known, names), names, known)
    remedy = f"The videos are {first_few(images.video_names)}."
    table.refuse(videos < 0, "video", "does not name exactly one video of the set", remedy)
    ends = list(map(_FRAMES.fullmatch, table.column("frames")))
    remedy = (
        "Write the first and the last frame, such as 120-180. In a spreadsheet, format the column "
        "as text."
    )
    table.refuse([not found for found in ends], "frames", "is not a range of frames", remedy)
    frames_of = cache(lambda video: np.flatnonzero(images.unit == video))
    is_outside = np.zeros(len(ends), bool)
    for row, (video, found) in enumerate(zip(videos.tolist(), ends, strict=True)):
        own = frames_of(video)
        if found and len(own) and images.frame is not None:
            first, last, frame = int(found[1]), int(found[2] or found[1]), images.frame[own]
            own = own[(first <= frame) & (frame <= last)]
            is_outside[row] = not len(own)
            if (total := total + len(own)) > MAX_WAIVED_FRAMES:
                limit = f"the limit of {MAX_WAIVED_FRAMES:,} frames"
                raise DataError(
                    f"{table.place(row)}: the waivers up to this line are over {limit}. Correct "
                    "the labels instead."
                )
        spans.append(own)
    table.refuse(is_outside, "frames", "is outside its video", "Correct it, or remove the row.")
    return spans


def _of_kind(entries: Boxes, line: Ints) -> WaiverBoxes:
    whole = np.column_stack([entries.image, entries.class_id, entries.xyxy])
    order, is_repeat = np.lexsort(whole.T), np.zeros(len(entries), bool)
    is_repeat[order[1:]] = (whole[order[1:]] == whole[order[:-1]]).all(axis=1)
    return WaiverBoxes(entries, line, is_repeat)


def _truths(misses: WaiverBoxes, dataset: Dataset, table: _Table, protocol: str) -> Covered:
    """Finds the counted truths that are waived. A waiver with no truth at all is an error."""
    truths = dataset.truths
    # If a truth is labelled twice, the first copy is the miss. With `protocol: voc`, the last is.
    step, others = -1 if protocol == "voc" else 1, ~(truths.counted | truths.crowd)
    rows = np.append(np.flatnonzero(truths.counted)[::step], np.flatnonzero(others))
    covered = misses.nearest_truths(truths, rows)
    table.problems.add_each(
        np.setdiff1d(misses.line[~misses.is_repeat], covered.lines),
        lambda line: (Place(table.path, line), "no truth of that class has its centre in the box"),
        "If the label was corrected, remove the row.",
    )
    table.problems.raise_any()
    is_counted = truths.counted[covered.rows]
    return Covered(covered.rows[is_counted], covered.lines[is_counted])


def _notes(table: _Table, waivers: Waivers, track: Ints | None) -> Iterator[str]:
    if outside := len(table.lines) - len(waivers.lines):
        skipped = counted(outside, "waiver")
        yield f"{waivers.path}: skipped {skipped} for images that are outside the set."
    if track is not None:
        pairs = np.column_stack([waivers.truths.lines, track[waivers.truths.rows]])
        lines, tracks = np.unique(np.unique(pairs, axis=0)[:, 0], return_counts=True)
        for line, count in list(zip(lines[tracks > 1], tracks[tracks > 1], strict=True))[:5]:
            yield (
                f"{Place(table.path, line)}: this waiver covers truths of {count} tracks. If you "
                "mean only one, use a smaller box or fewer frames."
            )
