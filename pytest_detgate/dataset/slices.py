"""Finds the images of each slice."""

from __future__ import annotations

import difflib
import fnmatch
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.boxes import Mask
from pytest_detgate.core.dataset import Dataset
from pytest_detgate.core.errors import DataError, Place, Problems
from pytest_detgate.core.frames import FrameIds
from pytest_detgate.core.image_ids import UNKNOWN, ImageIndex, image_id, tidy
from pytest_detgate.core.wording import first_few, listing, quoted
from pytest_detgate.dataset.images import check_one_fits
from pytest_detgate.dataset.videos import with_rates, with_sequences
from pytest_detgate.formats.image_lists import read_image_list
from pytest_detgate.spec.root import Spec
from pytest_detgate.spec.sources import Source

if TYPE_CHECKING:
    from pytest_detgate.dataset.video_table import VideoTable


def with_slices_and_videos(spec: Spec, dataset: Dataset) -> Dataset:
    """Divides the images as ``slices`` and ``sequence`` say, and gives each video its rate."""
    dataset, table = with_sequences(spec, dataset), None
    if dataset.images.video is not None and spec.metadata:
        from pytest_detgate.dataset.video_table import VideoTable

        table = VideoTable.read(spec.metadata, spec.truth.encoding)
    slices = _slices(spec, dataset, table)
    return replace(dataset, images=with_rates(spec, dataset.images, table), slices=slices)


def _slices(spec: Spec, dataset: Dataset, table: VideoTable | None) -> dict[str, Mask]:
    """Gives each slice one flag per image. A glob, name or value that fits nothing is an error."""
    if not spec.slices:
        return {}
    from pytest_detgate.dataset.metadata import read_fields

    images = dataset.images.ids
    fields = read_fields(spec, dataset, ImageIndex(images, spec.truth.renaming), table)
    slices, problems = {}, Problems()
    for name, rules in spec.slices.items():
        slices[name] = members = np.ones(len(images), dtype=bool)
        with problems.noted():
            if rules.images:
                members &= _fitting_any(rules.images, images, rules.at("images"))
            if rules.image_list:
                members &= _listed(rules.image_list, dataset, spec.truth, problems)
            for field, values in rules.where.items():
                members &= fields[field].is_one_of(values, rules.at("where"))
    problems.raise_any()
    return slices


def _listed(path: Path, dataset: Dataset, truth: Source, problems: Problems) -> Mask:
    """Gives one flag per image. The list may also name images that the set leaves out."""
    images = dataset.images.ids
    index = ImageIndex([*images, *dataset.left_out] if dataset.left_out else images, truth.renaming)
    lines, names = zip(*read_image_list(path, index, truth.encoding), strict=True)
    found = index.find_all(names, any_padding=True)
    problems.add_each(
        np.flatnonzero(found == UNKNOWN),
        lambda row: (Place(path, lines[row]), f"{quoted(names[row])} is not an image of the set"),
        f"Correct it or remove it. The set's ids are {first_few(images)}.",
    )
    check_one_fits(index, names, found, lambda row: Place(path, lines[row]), problems)
    return np.bincount(found[found >= 0], minlength=len(index.ids))[: len(images)] > 0


def _fitting_any(globs: Sequence[str], images: Sequence[str], place: Place) -> Mask:
    members = np.zeros(len(images), dtype=bool)
    for glob in globs:
        if not (found := _fitting_images(tidy(glob), images)).any():
            if isinstance(images, FrameIds):
                images = [images[start] for start in images.starts if start < len(images)]
            # Show only one of the ids that differ only in their digits.
            kinds = {re.sub(r"\d+", "", image): image for image in reversed(images)}
            raise DataError(
                f"{place}: no image id matches {glob!r}.{_advice(tidy(glob), images)} The set has "
                f"ids such as {listing(sorted(kinds.values())[:8])}."
            )
        members |= found
    return members


def _fitting_images(glob: str, images: Sequence[str]) -> Mask:
    """Gives one flag per image. For most globs, a video's name decides for all its frames."""
    members = np.zeros(len(images), dtype=bool)
    if not isinstance(images, FrameIds):
        members[_fitting(glob, images)] = True
        return members
    for video, start in zip(images.videos, images.starts, strict=False):
        frames = members[start : start + len(video.frames)]
        if glob.endswith("*") and fnmatch.fnmatchcase(video.prefix, glob):
            frames[:] = True
        elif fnmatch.fnmatchcase(video.prefix, _before_the_number(glob, video.prefix[-1:])):
            frames[_fitting(glob, map(video.frame_id, video.frames))] = True
    return members


def _before_the_number(glob: str, mark: str) -> str:
    """Replaces the end of a glob with ``*``, from the first part that could fit a frame's number.

    That number follows ``mark``, so digits after any other letter are part of the video's name.
    """
    digits = rf"(?:^|(?<={re.escape(mark)}))[0-9]+"
    return re.sub(rf"(?s)(?:{digits})?(?:[*?][0-9*?]*)?(?:\[.*)?\Z", "*", glob, count=1)


def _fitting(glob: str, images: Iterable[str]) -> list[int]:
    fits = re.compile(fnmatch.translate(glob)).match
    # Looking for the plain text first is several times quicker than the regex alone.
    text = max(re.split(r"[*?]", glob.partition("[")[0]), key=len)
    return [number for number, image in enumerate(images) if text in image and fits(image)]


def _advice(glob: str, images: Sequence[str]) -> str:
    """Suggests a glob like this one that does fit some image."""
    bare = image_id(glob)
    fits_in_any_case = re.compile(fnmatch.translate(glob), re.IGNORECASE).match
    if image := next(filter(fits_in_any_case, images), None):
        return f" Letter case matters, and {image!r} differs only in case."
    start = re.split(r"[*?\[]", bare)[0]
    starts = dict.fromkeys(image[: len(start)] for image in images)
    nearest = difflib.get_close_matches(start, list(starts)[:5000], n=1)
    others = [bare, f"{bare.rstrip('/')}/*", f"*/{bare}", f"{bare}*", f"*{bare}*"]
    others += [other + bare[len(start) :] for other in nearest]
    return next((f" Did you mean {other!r}?" for other in others if _fitting(other, images)), "")
