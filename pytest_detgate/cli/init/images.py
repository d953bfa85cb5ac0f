"""Decides which images make the validation set, and where the image files are."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import numpy as np

from pytest_detgate.cli.init import nearby
from pytest_detgate.cli.init.draft import TOP, Draft
from pytest_detgate.core.errors import DataError, Problems, short_path
from pytest_detgate.core.image_ids import IMAGE_SUFFIXES, ImageIndex
from pytest_detgate.core.wording import listing
from pytest_detgate.dataset.images import choose_images, join_image_files
from pytest_detgate.formats import FORMATS
from pytest_detgate.formats.image_files import find_image_files
from pytest_detgate.formats.image_lists import read_image_list
from pytest_detgate.formats.parsed import ParsedSource


def settle_images(draft: Draft, truth: ParsedSource, predictions: ParsedSource) -> None:
    keys = draft.keys["truth"]
    # With `absent`, the rows of `metadata` give the set, and a folder nearby may lack some.
    is_by_metadata = "absent" in keys and "metadata" in draft.keys[TOP]
    if truth.image_files is None and "images" not in keys and not is_by_metadata:
        if "list" not in keys and not draft.flags.whole_set:
            _find_list(draft, truth, predictions)
        _find_image_folder(draft, truth)


def _find_list(draft: Draft, truth: ParsedSource, predictions: ParsedSource) -> None:
    """Sets ``list`` if exactly one list nearby holds every image that the model reports on."""
    keys = draft.keys["truth"]
    if not (lists := nearby.image_lists(keys["path"])):
        return
    index = ImageIndex(truth.images)
    predicted = set(index.find_all(predictions.images, any_padding=True).tolist())
    fitting: dict[frozenset[int], Path] = {}
    for path in lists:
        with suppress(DataError):
            names = [name for _, name in read_image_list(path, index, keys.get("encoding"))]
            listed = frozenset(index.find_all(names).tolist())
            # Only some formats leave background images without a label file.
            is_labelled = min(listed) >= 0 or FORMATS[keys["format"]].absent_is_background
            if predicted <= listed and is_labelled and max(predicted, default=-1) >= 0:
                fitting.setdefault(listed, path)
    if len(fitting) == 1:
        (path,) = fitting.values()
        draft.set("truth", "list", path, "found nearby; it has every predicted image")
    elif fitting:
        choices = listing(map(short_path, fitting.values()))
        draft.ask("--list FILE", f"More than one list holds every predicted image: {choices}.")


def _find_image_folder(draft: Draft, truth: ParsedSource) -> None:
    """Sets ``images`` to a folder nearby, but only if it has a file for every image."""
    source = draft.spec().truth
    images = ImageIndex(choose_images(source, truth, None, Problems()).ids)
    are_masks = not IMAGE_SUFFIXES.isdisjoint(source.file_format.suffixes)
    for folder in nearby.image_folders(draft.keys["truth"]["path"], with_own=not are_masks):
        with suppress(DataError):
            problems = Problems()
            found = join_image_files(images, find_image_files(folder), problems)
            spare = int(np.count_nonzero(found < 0))
            # Without a list, every file is in the set, so spare ones would be backgrounds.
            most_spare = len(images.ids) if source.file_format.absent_is_background else 0
            is_whole = not problems and len(found) - spare >= len(images.ids)
            if is_whole and (source.image_list or spare <= most_spare):
                draft.set("truth", "images", folder, "found nearby; it has every image")
                return
