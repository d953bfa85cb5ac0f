"""``slices``: which images of the set each named subset holds."""

from __future__ import annotations

import fnmatch
import re
from bisect import bisect_left
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pytest_detgate.boxes import Ints, Mask
from pytest_detgate.errors import DataError, Place, did_you_mean, listing
from pytest_detgate.sources.dataset import ValidationSet
from pytest_detgate.sources.ids import AMBIGUOUS, UNKNOWN, ImageIndex, image_id, tidy
from pytest_detgate.sources.lists import read_image_list
from pytest_detgate.sources.metadata import read_fields
from pytest_detgate.sources.problems import Problems, quoted
from pytest_detgate.spec import Spec


def image_slices(spec: Spec, validation_set: ValidationSet) -> dict[str, Mask]:
    """One flag per image for each slice. A glob, name or value that fits nothing is an error."""
    if not spec.slices:
        return {}
    images = validation_set.images
    index, globs = ImageIndex(images), _Globs(images)
    fields = read_fields(spec, validation_set, index)
    slices, problems = {}, Problems()
    for name, rules in spec.slices.items():
        slices[name] = members = np.ones(len(images), dtype=bool)
        with problems.noted():
            if rules.images:
                members &= globs.fitting_any(rules.images, rules.at("images"))
            if rules.image_list:
                members &= _listed(rules.image_list, index, spec.truth.encoding, problems)
            for field, values in rules.where.items():
                members &= fields[field].is_one_of(values, rules.at("where"))
    problems.raise_any()
    return slices


def _listed(path: Path, index: ImageIndex, encoding: str | None, problems: Problems) -> Mask:
    lines, names = zip(*read_image_list(path, index, encoding), strict=True)
    found = index.find_all(names, any_padding=True)
    problems.add_each(
        np.flatnonzero(found == UNKNOWN),
        lambda row: (Place(path, lines[row]), f"{quoted(names[row])} is no image of the set"),
        f"Correct it or remove it. The set's ids are {listing(index.ids, 3)}.",
    )
    problems.add_each(
        np.flatnonzero(found == AMBIGUOUS),
        lambda row: (
            Place(path, lines[row]),
            f"{quoted(names[row])} could be any of {index.namesakes(names[row])}",
        ),
        "Give its folder too.",
    )
    return np.bincount(found[found >= 0], minlength=len(index.ids)) > 0


class _Globs:
    """Sorted ids, so that a glob is tried only on those that start as it does."""

    def __init__(self, images: Sequence[str]) -> None:
        order = sorted(range(len(images)), key=images.__getitem__)
        self.ids = [images[image] for image in order]
        self.images = np.array(order, dtype=np.intp)

    def fitting_any(self, globs: Sequence[str], place: Place) -> Mask:
        members = np.zeros(len(self.ids), dtype=bool)
        for glob in globs:
            found = self.fitting(tidy(glob))
            if not len(found):
                raise DataError(
                    f"{place}: no image id fits {glob!r}.{self.advice(tidy(glob))} "
                    f"The set has ids such as {listing(self.samples()[:8])}."
                )
            members[found] = True
        return members

    def fitting(self, glob: str) -> Ints:
        prefix = _prefix(glob)
        start = bisect_left(self.ids, prefix)
        stop = bisect_left(self.ids, True, start, key=lambda image: not image.startswith(prefix))
        fits = map(re.compile(fnmatch.translate(glob)).match, self.ids[start:stop])
        return self.images[start:stop][np.fromiter(map(bool, fits), bool, stop - start)]

    def advice(self, glob: str) -> str:
        bare = image_id(glob)
        for other in (bare, f"{bare.rstrip('/')}/*", f"{bare}*", f"*/{bare}", f"*{bare}*"):
            if len(self.fitting(other)):
                return f" Did you mean {other!r}?"
        any_case = re.compile(fnmatch.translate(bare), re.IGNORECASE).match
        if image := next(filter(any_case, self.ids), None):
            return f" Letter case counts, and {image!r} differs only in that."
        prefix = _prefix(glob)
        starts = list({image[: len(prefix)]: None for image in self.ids})[:500]
        others = (start + glob[len(prefix) :] for start in starts)
        return did_you_mean(glob, (other for other in others if len(self.fitting(other))))

    def samples(self) -> list[str]:
        """One id of each kind, taking ids that differ only in their digits as one kind."""
        return sorted({re.sub(r"\d+", "", image): image for image in self.ids[::-1]}.values())


def _prefix(glob: str) -> str:
    return re.split(r"[*?\[]", glob, maxsplit=1)[0]
