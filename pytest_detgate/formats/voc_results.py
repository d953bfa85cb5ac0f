"""The VOC devkit's results: one file per class, named after it."""

from __future__ import annotations

import os
import re

from pytest_detgate.core.errors import Place
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.parsing.columns import Layout
from pytest_detgate.formats.parsing.job import Job
from pytest_detgate.formats.table import read_table

_BEFORE_CLASS = re.compile(r"^(?:comp\d+(?:[-_][-0-9a-f]+)?_)?det_[^_]+_(?=.)")


def class_of_file(name: str) -> str:
    return _BEFORE_CLASS.sub("", name.rpartition("/")[2])


def read_voc_results(job: Job) -> ParsedSource:
    labels = list(map(class_of_file, job.files.ids))
    first: dict[tuple[str, str], str] = {}
    for label, path in zip(labels, job.files.paths, strict=True):
        other = first.setdefault((os.path.dirname(path), label), path)
        if other != path:
            twice = f"holds the class {label!r}, as {Place(other)} does"
            job.problems.add(Place(path), twice, "Keep one run's results, or pick them by a glob.")
    return read_table(job, Layout(("image", "score", "x1", "y1", "x2", "y2"), file_labels=labels))
