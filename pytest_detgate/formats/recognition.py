"""Finds which format some files are in, from a sample of them. Only `detgate init` asks."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from pytest_detgate.core.boxes import Floats, Mask
from pytest_detgate.core.errors import Place
from pytest_detgate.core.image_ids import IMAGE_SUFFIXES
from pytest_detgate.formats import FORMATS
from pytest_detgate.formats.format import Format
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.parsing.dialect import ExpectedTable
from pytest_detgate.formats.parsing.files import find_files
from pytest_detgate.formats.parsing.rows import read_rows
from pytest_detgate.formats.parsing.values import parse_numbers
from pytest_detgate.formats.unread import (
    HEADS_TRIED,
    UNREAD_SUFFIXES,
    is_unread,
    read_head,
    unread_format,
)

_FILES = 30
_ROWS_PER_FILE = 60
_MOST_ROWS_SEARCHED = 20_000
_MOST_ROWS = 0.75
"""This share of the rows has to fit a format. A few broken rows must not hide it, because its
reader says best what is wrong with them."""


class SampleRow(NamedTuple):
    """One row of text, with its cells both as text and as numbers."""

    place: Place
    cells: list[str]
    numbers: Floats
    """There is one number per cell, which is NaN for text."""


class FileSample(Struct, frozen=True):
    """The argument of a format's ``recognise``: the start of a file, some rows or some images."""

    head: str = ""
    """These are the ASCII characters at the start of the file. It is empty for rows of text."""
    rows: Sequence[SampleRow] = ()
    file_ids: Sequence[str] = ()
    """These are the ids of all the files that the rows were sampled from."""
    image_files: Sequence[str] = ()
    """These are the paths of a few of the image files. It is empty for other files."""
    truth: ParsedSource | None = None
    """For predictions, the truth helps to tell whether a name is an image's or a class's."""

    def starts_with(self, pattern: str) -> bool:
        return re.match(pattern, self.head, re.DOTALL) is not None

    def mostly(self, test: Callable[[Floats], object]) -> bool:
        """Says whether there are rows, and the numbers of most of them pass the test."""
        return self.are_most([bool(test(row.numbers)) for row in self.rows])

    def are_most(self, flags: Sequence[bool] | Mask) -> bool:
        """Says whether there are rows, and most of their flags are set."""
        return bool(self.rows and sum(flags) >= _MOST_ROWS * len(self.rows))


def formats_at(path: Path, encoding: str | None, truth: ParsedSource | None) -> list[Format]:
    """Gives the formats of the files at a file, folder or glob, in the order of their names.

    It raises DataError if they are in a well-known format that no reader reads.
    """
    found: set[Format] = set()
    for sample in _samples(path, encoding, truth):
        found.update(islice((row for row in FORMATS.values() if row.recognises(sample)), 1))
    # Any text could be a table, so a list or a README beside the labels is not counted as one.
    specific = {row for row in found if not row.needs_columns}
    # Labels often lie beside their image files, so those count only if there is nothing else.
    if others := {row for row in found if IMAGE_SUFFIXES.isdisjoint(row.suffixes)}:
        found, specific = others, specific & others
    if not (specific and others) and (unread := unread_format([path])):
        raise unread
    return sorted(specific or found, key=lambda row: row.name)


def _samples(path: Path, encoding: str | None, truth: ParsedSource | None) -> Iterator[FileSample]:
    """Samples the files of each extension separately."""
    suffixes = {suffix for row in FORMATS.values() for suffix in row.suffixes}
    files = find_files([path], suffixes | UNREAD_SUFFIXES)
    by_suffix: dict[str, dict[str, str]] = defaultdict(dict)
    for file, name in zip(files.paths, files.ids, strict=True):
        by_suffix[os.path.splitext(file)[1].lower()][file] = name
    for suffix, ids in by_suffix.items():
        if suffix in IMAGE_SUFFIXES:
            image_files = list(islice(ids, HEADS_TRIED))
            yield FileSample(image_files=image_files, file_ids=list(ids.values()), truth=truth)
            continue
        heads = list(map(read_head, islice(ids, HEADS_TRIED)))
        if any(map(is_unread, heads)):
            continue
        if any(re.match(r"\s*[<{\[]", head) for head in heads):
            yield from (FileSample(head, truth=truth) for head in heads)
        elif rows := sample_rows(list(ids), encoding):
            yield FileSample(rows=rows, file_ids=list(ids.values()), truth=truth)


def sample_rows(paths: Sequence[str], encoding: str | None) -> list[SampleRow]:
    """Gives the first rows of some files that are not empty, chosen from all over the source."""
    step = max(len(paths) // _FILES, 1)
    spread = chain.from_iterable(paths[start::step] for start in range(step))
    per_file = filter(None, (_first_rows(path, encoding) for path in spread))
    return list(chain.from_iterable(islice(per_file, _FILES)))


def _first_rows(path: str, encoding: str | None) -> list[SampleRow]:
    """Gives the rows that may hold a box. A video may start with many that are short or zeros."""
    sample: list[SampleRow] = []
    has_zeros, rows = False, read_rows(path, encoding, ExpectedTable(least=4))
    for line, cells in islice(rows, _MOST_ROWS_SEARCHED):
        is_zeros = not "".join(cells).strip("0.")
        if len(cells) >= 4 and not (is_zeros and has_zeros):
            has_zeros |= is_zeros
            numbers = parse_numbers([cell.replace(",", ".") for cell in cells])
            sample.append(SampleRow(Place(path, line), cells, numbers))
        if len(sample) == _ROWS_PER_FILE:
            break
    return sample
