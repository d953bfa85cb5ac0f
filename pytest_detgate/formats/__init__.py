"""The readers. Each gives what a source's files say, before any joining."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import TextIO

import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.errors import Problems
from pytest_detgate.core.progress import progress_bar
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.parsing.files import Files, find_files
from pytest_detgate.formats.parsing.job import Job
from pytest_detgate.spec.section import blamed_on
from pytest_detgate.spec.sources import Source, TruthSource

SUFFIXES = {
    "voc": (".xml",),
    "voc-results": (".txt", ""),
    "yolo": (".txt",),
    "coco": (".json",),
    "table": (".txt", ".csv", ".tsv"),
    "cvat": (".xml",),
    "labelme": (".json",),
    "kitti": (".txt",),
    "visdrone": (".txt",),
    "mot": (".txt", ".csv"),
}


def read_source(source: Source, problems: Problems, terminal: TextIO | None = None) -> ParsedSource:
    """Notes the problems that leave something to read, and raises DataError for the others."""
    if not source.is_data_yaml:
        with blamed_on(source, "path"):
            files = find_files(source.path, SUFFIXES[str(source.format)])
        return replace(_read_files(source, files, problems, terminal), skipped=files.skipped)
    from pytest_detgate.formats.data_yaml import read_split

    with blamed_on(source, "path"):
        needs_labels = not (isinstance(source, TruthSource) and source.absent == "background")
        split = read_split(source.path[0], source.split, source.encoding, needs_labels)
    if source.keypoints is None:
        source = source.model_copy(update={"keypoints": split.keypoints})
    parsed = _read_files(source, split.labels, problems, terminal)
    return replace(parsed, names=split.names, pictures=split.pictures, keypoints=source.keypoints)


def _read_files(
    source: Source, files: Files, problems: Problems, terminal: TextIO | None
) -> ParsedSource:
    # Only the reader in use is imported, so that lxml costs nothing without XML.
    name = str(source.format).replace("-", "_")
    module = importlib.import_module(f"{__name__}.{name}")
    read: Callable[[Job], ParsedSource] = getattr(module, f"read_{name}")
    with (
        progress_bar(terminal, f"reading {source.format}", len(files.paths), "file") as progress,
        np.errstate(all="ignore"),  # A number that overflows is refused, with its place.
    ):
        return read(Job(source, files, problems, progress))
