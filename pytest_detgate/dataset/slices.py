"""Finds the images of each slice, and the video of each image."""

from __future__ import annotations

import difflib
import fnmatch
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.boxes import Mask
from pytest_detgate.core.dataset import Dataset, Images
from pytest_detgate.core.errors import DataError, Place, Problems
from pytest_detgate.core.image_ids import UNKNOWN, ImageIndex, image_id, tidy
from pytest_detgate.core.wording import counted, listing, quoted
from pytest_detgate.dataset.images import check_one_fits
from pytest_detgate.dataset.metadata import read_fields
from pytest_detgate.formats.image_lists import read_image_list
from pytest_detgate.spec.root import Spec


def with_slices_and_videos(spec: Spec, dataset: Dataset) -> Dataset:
    """Divides the images as the spec's ``slices`` and ``sequence`` say."""
    slices = _slices(spec, dataset)
    return replace(dataset, images=_with_videos(spec, dataset), slices=slices)


def _slices(spec: Spec, dataset: Dataset) -> dict[str, Mask]:
    """Gives each slice one flag per image. A glob, name or value that fits nothing is an error."""
    if not spec.slices:
        return {}
    images = dataset.images.ids
    fields = read_fields(spec, dataset, ImageIndex(images))
    slices, problems = {}, Problems()
    for name, rules in spec.slices.items():
        slices[name] = members = np.ones(len(images), dtype=bool)
        with problems.noted():
            if rules.images:
                members &= _fitting_any(rules.images, images, rules.at("images"))
            if rules.image_list:
                members &= _listed(rules.image_list, dataset, spec.truth.encoding, problems)
            for field, values in rules.where.items():
                members &= fields[field].is_one_of(values, rules.at("where"))
    problems.raise_any()
    return slices


def _listed(path: Path, dataset: Dataset, encoding: str | None, problems: Problems) -> Mask:
    """Gives one flag per image. The list may also name images that the set leaves out."""
    images = dataset.images.ids
    index = ImageIndex([*images, *dataset.left_out])
    lines, names = zip(*read_image_list(path, index, encoding), strict=True)
    found = index.find_all(names, any_padding=True)
    problems.add_each(
        np.flatnonzero(found == UNKNOWN),
        lambda row: (Place(path, lines[row]), f"{quoted(names[row])} is no image of the set"),
        f"Correct it or remove it. The set's ids are {listing(images, 3)}.",
    )
    check_one_fits(index, names, found, lambda row: Place(path, lines[row]), problems)
    return np.bincount(found[found >= 0], minlength=len(index.ids))[: len(images)] > 0


def _fitting_any(globs: Sequence[str], images: Sequence[str], place: Place) -> Mask:
    members = np.zeros(len(images), dtype=bool)
    for glob in globs:
        if not (found := _fitting(tidy(glob), images)):
            # Ids that differ only in their digits are of one kind.
            kinds = {re.sub(r"\d+", "", image): image for image in reversed(images)}
            raise DataError(
                f"{place}: no image id fits {glob!r}.{_advice(tidy(glob), images)} "
                f"The set has ids such as {listing(sorted(kinds.values())[:8])}."
            )
        members[found] = True
    return members


def _fitting(glob: str, images: Sequence[str]) -> list[int]:
    fits = re.compile(fnmatch.translate(glob)).match
    # Looking for the plain text first is several times quicker than the regex alone.
    text = max(re.split(r"[*?]", glob.partition("[")[0]), key=len)
    return [number for number, image in enumerate(images) if text in image and fits(image)]


def _advice(glob: str, images: Sequence[str]) -> str:
    """Suggests a glob like this one that does fit some image."""
    bare = image_id(glob)
    fits_in_any_case = re.compile(fnmatch.translate(glob), re.IGNORECASE).match
    if image := next(filter(fits_in_any_case, images), None):
        return f" Letter case counts, and {image!r} differs only in that."
    start = re.split(r"[*?\[]", bare)[0]
    starts = dict.fromkeys(image[: len(start)] for image in images)
    nearest = difflib.get_close_matches(start, list(starts)[:5000], n=1)
    others = [bare, f"{bare.rstrip('/')}/*", f"*/{bare}", f"{bare}*", f"*{bare}*"]
    others += [other + bare[len(start) :] for other in nearest]
    return next((f" Did you mean {other!r}?" for other in others if _fitting(other, images)), "")


def _with_videos(spec: Spec, dataset: Dataset) -> Images:
    """Gives each image the video that ``sequence`` names, which overrules the truth's own."""
    if spec.sequence is None:
        return dataset.images
    images = dataset.images.ids
    if spec.sequence == "folder":
        names = [image.rpartition("/")[0] for image in images]
        if not any(names):
            raise DataError(
                f"{spec.at('sequence')}: `sequence: folder` needs a folder for each video, and no "
                f"image id has one: {listing(images, 3)}. Give a regex, such as '(.*)_\\d+'."
            )
    else:
        matches = map(re.compile(spec.sequence).search, images)
        names = [(found and found[1]) or "" for found in matches]
        if strays := [image for image, name in zip(images, names, strict=True) if not name]:
            raise DataError(
                f"{spec.at('sequence')}: `sequence` finds no video name in the id of "
                f"{counted(len(strays), 'image')}: {listing(strays, 3)}. Its first group must "
                "match in every id, and ids have no extension."
            )
    numbers = {name: number for number, name in enumerate(sorted(set(names)))}
    video = np.array([numbers[name] for name in names], dtype=np.int64)
    return replace(dataset.images, video=video, video_names=list(numbers))
