"""Checks that images without labels really have no objects, and that no label file was lost."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from itertools import chain
from pathlib import Path

import numpy as np

from pytest_detgate.core.errors import DataError, Place, Problems
from pytest_detgate.core.image_ids import IMAGE_SUFFIXES, ImageIndex, url_decoded
from pytest_detgate.core.wording import first_few, quoted
from pytest_detgate.dataset.lookalikes import refuse_lookalikes, rename_advice
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.parsing.text import read_lines
from pytest_detgate.spec.sources import TruthSource

_LABEL_SUFFIXES = (".txt", ".xml", ".json")


def check_absent(
    source: TruthSource,
    parsed: ParsedSource,
    known: ImageIndex,
    absent: list[int],
    chosen: Mapping[int, tuple[str | Path, int | None]],
    with_files: set[int],
    problems: Problems,
) -> None:
    """Refuses the set's images that have no labels, unless they can only be background.

    Images are indexes of ``known``. ``chosen`` gives the file and line that put each in the set.
    """

    def tell(nth: int) -> tuple[Place, str]:
        what = f"the image {quoted(names[nth])} has no labels in `truth`"
        return Place(*chosen[absent[nth]]), what

    is_background, joined = source.absent == "background", chosen.keys() | with_files
    if is_background and source.rename == {}:
        return
    labelled = sum(image < len(parsed.images) for image in joined)
    left_out = sorted(set(np.unique(parsed.boxes.image).tolist()) - joined)
    strays, names = ([known.ids[image] for image in some] for some in (left_out, absent))
    # A table of rows has no other way to state a background image.
    is_usual = source.file_format.absent_is_background or not parsed.box_files
    # If most labels are of other splits, missing files and similar names are to be expected.
    are_few = len(strays) <= max(labelled, len(absent))
    is_overruled = source.rename and source.image_list  # Its `rename` cannot be empty as well.
    lack_files = bool(strays and with_files and are_few and not is_overruled)
    if parsed.images and not labelled:
        remedy = (
            f"No image of the set has labels. The labels are for {first_few(parsed.images)}. "
            + (
                rename_advice(parsed.images, names, "`truth`", (source, source))
                or (
                    "Check that `path` has the labels of this set. If the set has no objects, "
                    "remove `path`."
                )
            )
        )
    elif is_background and (
        refuse_lookalikes(source, strays, names, are_few, tell, problems) or not lack_files
    ):
        return
    elif strays:
        remedy = f"The labels of {first_few(strays)} have no image in the set, so a name may be "
        remedy += "misspelt. " + (
            rename_advice(strays, names, "`truth`", (source, source), one_sided=True)
            or f"If the names are correct, add {_keys_for_other_images(source, lack_files)}."
        )
    elif source.absent == "error" or not is_usual or len(absent) == len(chosen):
        remedy = (
            f"There are labels for {first_few(parsed.images)}. If this image has no objects, add "
            "`absent: background`."
        )
        if source.image_list:
            remedy += " If the line is a title or a header, remove it."
    else:
        return
    problems.add_each(range(len(absent)), tell, remedy)


def _keys_for_other_images(source: TruthSource, lack_files: bool) -> str:
    """Names the keys with which a user confirms that the unjoined labels are for other images."""
    keys = [] if source.absent == "background" else ["`absent: background`"]
    if lack_files:
        keys.append("a `list` of the set" if source.rename else "`rename: {}`")
    return " and ".join(keys)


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
