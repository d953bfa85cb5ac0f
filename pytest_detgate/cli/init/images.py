"""Decides which images make the validation set, and where their pictures are."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from posixpath import dirname

import numpy as np

from pytest_detgate.cli.init import nearby
from pytest_detgate.cli.init.draft import Draft
from pytest_detgate.core.errors import DataError, Problems, short_path
from pytest_detgate.core.image_ids import ImageIndex
from pytest_detgate.core.wording import listing
from pytest_detgate.dataset.images import choose_images, find_pictures_in
from pytest_detgate.dataset.predicted_images import find_images
from pytest_detgate.formats import FORMATS
from pytest_detgate.formats.image_lists import read_image_list
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.pictures import find_pictures

# With more images than this left without a detection, the model may not have run on them.
_MOST_UNSEEN_SHARE = 0.25
_MOST_UNSEEN = 4


def settle_images(draft: Draft, truth: ParsedSource, predictions: ParsedSource) -> None:
    keys = draft.keys["truth"]
    if truth.pictures is None and "images" not in keys:
        if "list" not in keys and not draft.flags.whole_set:
            _find_list(draft, truth, predictions)
        _find_pictures(draft, truth)
    _check_coverage(draft, truth, predictions)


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


def _find_pictures(draft: Draft, truth: ParsedSource) -> None:
    """Sets ``images`` to a folder nearby, but only if every image has its picture there."""
    source = draft.spec().truth
    images = ImageIndex(choose_images(source, truth, None, Problems()).ids)
    for folder in nearby.picture_folders(draft.keys["truth"]["path"]):
        with suppress(DataError):
            problems = Problems()
            found = find_pictures_in(images, find_pictures(folder), problems)
            spare = int(np.count_nonzero(found < 0))
            # Without a list the pictures give the set, so spare ones would become backgrounds.
            most_spare = len(images.ids) if source.file_format.absent_is_background else 0
            is_whole = not problems and len(found) - spare >= len(images.ids)
            if is_whole and (source.image_list or spare <= most_spare):
                draft.set("truth", "images", folder, "found nearby; it has every image")
                return


def _check_coverage(draft: Draft, truth: ParsedSource, predictions: ParsedSource) -> None:
    """Asks if the predictions leave out many labelled images.

    Otherwise the labels of a training set, or an export that stopped early, would be taken as
    misses.
    """
    source = draft.spec().truth
    pictures = find_pictures(source.images) if source.images else truth.pictures
    images = choose_images(source, truth, pictures, Problems())
    labelled = np.unique(images.position[truth.boxes.image[truth.boxes.counted]])
    labelled = labelled[labelled >= 0]
    is_seen = np.isin(labelled, find_images(images, truth, predictions, Problems()))
    # Where no image joins, the reader's own error says more.
    if is_seen.all() or not is_seen.any():
        return
    unseen = [images.ids[image] for image in labelled[~is_seen]]
    fact = (
        f"The predictions do not mention {len(unseen):,} of the {len(labelled):,} images that "
        f"have truths ({listing(unseen, 3)})."
    )
    seen_folders = {dirname(images.ids[image]) for image in labelled[is_seen]}
    in_unseen_folders = sum(dirname(image) not in seen_folders for image in unseen)
    too_many = len(unseen) > max(_MOST_UNSEEN_SHARE * len(labelled), _MOST_UNSEEN)
    if (too_many or in_unseen_folders > _MOST_UNSEEN) and not draft.flags.whole_set:
        draft.ask(
            "--list FILE or --whole-set",
            f"{fact} If the model ran on part of TRUTH, list the validation set's images. If it "
            "ran on all and found nothing in these, say --whole-set.",
        )
    draft.notes.append(f"{fact} Their truths count as missed.")
