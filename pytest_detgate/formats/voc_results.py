"""Reads the VOC devkit's results, which have one file per class, named after that class."""

from __future__ import annotations

import os
import re
from posixpath import basename
from typing import TYPE_CHECKING

import numpy as np

from pytest_detgate.core.boxes import Floats
from pytest_detgate.core.errors import Place
from pytest_detgate.core.image_ids import UNKNOWN, ImageIndex
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.parsing.columns import ColumnLayout
from pytest_detgate.formats.parsing.context import ReadContext
from pytest_detgate.formats.table import read_table

if TYPE_CHECKING:
    from pytest_detgate.formats.recognition import FileSample
_BEFORE_CLASS = re.compile(r"^(?:comp\d+(?:[-_][-0-9a-f]+)?_)?det_[^_]+_(?=.)")


def read(context: ReadContext) -> ParsedSource:
    labels = list(map(class_of_file, context.files.ids))
    first: dict[tuple[str, str], str] = {}
    for label, path in zip(labels, context.files.paths, strict=True):
        other = first.setdefault((os.path.dirname(path), label), path)
        if other != path:
            twice = f"holds the class {label!r}, and so does {Place(other)}"
            context.problems.add(
                Place(path), twice, "Keep the files of only one run, or choose them with a glob."
            )
    return read_table(
        context, ColumnLayout(("image", "score", "x1", "y1", "x2", "y2"), file_labels=labels)
    )


def recognise(sample: FileSample) -> bool:
    """Says whether the files are named after classes, and their rows after the truth's images.

    One file per image with rows of ``class score x1 y1 x2 y2`` differs only in its names.
    """
    if sample.truth is None or not sample.mostly(_is_result_row):
        return False
    index, files = ImageIndex(sample.truth.images), list(map(basename, sample.file_ids))
    if (index.find_all(sample.file_ids) != UNKNOWN).any():
        return False
    if all(re.match(r"(comp\d.*_)?det_[^_]+_.", name) for name in files):
        return True
    images = index.find_all([" ".join(row.cells[:-5]) for row in sample.rows])
    may_be_classes = len(files) > 1 or files[0] in sample.truth.labels
    has_scores = sample.mostly(lambda row: len(row) >= 5 and 0 <= row[-5] <= 1)
    return may_be_classes and has_scores and sample.are_most(images != UNKNOWN)


def class_of_file(name: str) -> str:
    """Gives the class in a file's name, without a prefix such as ``comp4_det_test_``."""
    return _BEFORE_CLASS.sub("", name.rpartition("/")[2])


def _is_result_row(row: Floats) -> bool:
    """Says whether a row is an image's name of one or more words, a score and two corners."""
    return len(row) >= 6 and bool(np.isnan(row[1:-5]).all() and (row[-2:] >= row[-4:-2]).all())
