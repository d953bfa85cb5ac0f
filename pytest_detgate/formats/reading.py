"""Reads one source, in two steps: it finds the files, and then it calls the format's reader."""

from __future__ import annotations

from typing import TYPE_CHECKING, TextIO

import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.errors import Problems
from pytest_detgate.core.progress import progress_bar
from pytest_detgate.formats.format import ReadOptions
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.parsing.context import ReadContext
from pytest_detgate.formats.parsing.files import SourceFiles, find_files

if TYPE_CHECKING:
    from pytest_detgate.formats.data_yaml import Split


def find_source(options: ReadOptions) -> SourceFiles | Split:
    """Finds the files at a source's paths, or those of a data.yaml's split. Raises DataError."""
    if options.split is None:
        return find_files(options.paths, options.format.suffixes)
    from pytest_detgate.formats.data_yaml import read_split

    return read_split(options.paths[0], options.split, options.encoding, options.needs_labels)


def read_source(
    options: ReadOptions, found: SourceFiles | Split, problems: Problems, terminal: TextIO | None
) -> ParsedSource:
    """Reads what ``find_source`` found.

    A problem that leaves something to read is added to ``problems``. Any other raises DataError.
    """
    if isinstance(found, SourceFiles):
        label = f"reading {options.format.name}"
        with (
            progress_bar(terminal, label, len(found.paths), "file") as progress,
            np.errstate(all="ignore"),  # A number that overflows is refused, with its line.
        ):
            context = ReadContext(options, found, problems, progress)
            parsed = options.format.read(context)
        digest = None if options.is_truth else context.digest()
        return replace(parsed, skipped=found.skipped, digest=digest)
    if options.keypoints is None:
        options = replace(options, keypoints=found.keypoints)
    parsed = read_source(options, found.labels, problems, terminal)
    return replace(
        parsed, names=found.names, image_files=found.image_files, keypoints=options.keypoints
    )
