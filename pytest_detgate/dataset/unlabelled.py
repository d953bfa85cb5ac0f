"""Checks that a truth with no labels is meant to have none, and is not a wrong path."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from itertools import chain
from pathlib import Path

from pytest_detgate.core.errors import DataError, Place
from pytest_detgate.core.image_ids import IMAGE_SUFFIXES, url_decoded
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.parsing.text import read_lines
from pytest_detgate.spec.sources import TruthSource

_LABEL_SUFFIXES = (".txt", ".xml", ".json")


def check_no_labels_are_meant(
    source: TruthSource,
    parsed: ParsedSource,
    image_files: Mapping[str, str],
    models: Sequence[Path],
) -> None:
    """Refuses a truth in which no image has labels, unless the spec says that all are background.

    Even then, a data.yaml or an empty folder must have no label files in some other place nearby.
    ``models`` are the paths of the models' files, which are named after the image files too.
    """
    place = Place((source.path or parsed.places.files)[0])
    if source.absent != "background" or not source.names_its_images:
        raise DataError(
            f"{source.at('path')}: {place}: has no labels for any image. Check the path."
        )
    if source.path and image_files and not parsed.places.files:
        for file in _files_named_after(list(image_files.values())):
            if not any(_is_under(file, path) for path in models) and _holds_labels(file):
                raise DataError(
                    f"{source.at('path')}: {place}: has no label files, but {Place(file)} looks "
                    "like one. Give its folder as `path`. If the images have no objects, give "
                    "their folder as `images`, and remove `path`."
                )


def _files_named_after(image_files: Sequence[str]) -> Iterator[Path]:
    """Gives files with the stem of an image, in its folder or in folders beside `images`.

    It leaves out the labels of other splits, which may number their image files in the same way.
    """
    paths = [Path(os.path.abspath(image_file)) for image_file in image_files]
    stems, folders = {path.stem for path in paths}, {path.parent for path in paths}
    folder = paths[0].parent
    top = next((at for at in (folder, *folder.parents[:2]) if at.name == "images"), folder)
    levels = range(1, 1 + max(2, len(folder.relative_to(top.parent).parts)))
    for file in chain(folder.glob("*"), *(top.parent.glob("*/" * n + "*") for n in levels)):
        if file.suffix.lower() in _LABEL_SUFFIXES and url_decoded(file.stem) in stems:
            mirrored = top.joinpath(*file.parent.relative_to(top.parent).parts[1:])
            others = {file.parent, mirrored, file.parent.parent / top.name}
            if not any(_has_image_file(at, file) for at in others - folders):
                yield file


def _has_image_file(folder: Path, labels: Path) -> bool:
    return any((folder / f"{labels.stem}{suffix}").exists() for suffix in IMAGE_SUFFIXES)


def _is_under(file: Path, path: Path) -> bool:
    """Says whether a file is at a source's path, which may be a folder or a glob."""
    pattern = os.path.abspath(path)
    return any(str(at) == pattern or fnmatch(str(at), pattern) for at in (file, *file.parents))


def _holds_labels(file: Path) -> bool:
    """Says whether a file describes some object, and is not the scored output of a model."""
    with suppress(DataError):
        for _, line in read_lines(file):
            # A class and then pairs of coordinates make an odd number of cells.
            if file.suffix.lower() == ".txt":
                return len(line.split()) % 2 == 1 and len(line.split()) >= 5
            if "<object" in line or '"points"' in line:
                return True
    return False
