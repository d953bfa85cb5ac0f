"""Finds the image of the validation set that each prediction is for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import repeat

import numpy as np

from pytest_detgate.core.boxes import Ints
from pytest_detgate.core.errors import DataError, Place, Problems
from pytest_detgate.core.image_ids import AMBIGUOUS, UNKNOWN, ImageIndex
from pytest_detgate.core.wording import counted, first_few, listing, quoted
from pytest_detgate.dataset.images import (
    LEFT_OUT,
    NO_IMAGE,
    ImageSet,
    check_spelling,
    check_unambiguous,
)
from pytest_detgate.formats.image_lists import read_image_list
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.spec.section import blamed_on
from pytest_detgate.spec.sources import Source


def find_images(
    images: ImageSet, truth: ParsedSource, parsed: ParsedSource, problems: Problems
) -> Ints:
    """Gives each image of the predictions its index in the set, or LEFT_OUT."""
    is_coco_id = np.zeros(len(parsed.images), bool)
    if parsed.is_coco_results:
        is_coco_id = np.fromiter(map(bool, parsed.coco_ids), bool, len(is_coco_id))
    found = np.empty(len(is_coco_id), np.int32)
    for are_coco_ids in (False, True):
        if len(rows := np.flatnonzero(is_coco_id == are_coco_ids)):
            found[rows] = _find(images.known, truth, parsed, rows, are_coco_ids, problems)
    return images.positions_of(found)


def _find(
    known: ImageIndex,
    truth: ParsedSource,
    parsed: ParsedSource,
    rows: Ints,
    are_coco_ids: bool,
    problems: Problems,
) -> Ints:
    """Finds the images at ``rows`` of ``parsed.images`` in ``known``, all by id or all by name."""
    names, by_id = parsed.images, None
    if len(rows) < len(names):
        names = [names[row] for row in rows]
    if are_coco_ids and truth.coco_ids:
        by_id = _positions(truth.coco_ids, names)
        if (by_id >= 0).all():
            return by_id
    found = _by_name(known, names, are_coco_ids)
    theirs = f"The truth's images are {first_few(known.ids)}"
    # Where no rule finds every image, the message is about the one that comes nearest.
    if by_id is not None and (by_id != UNKNOWN).sum() >= (found >= 0).sum() < len(names):
        found, known = by_id, ImageIndex(truth.coco_ids)
        theirs = f"The truth's image ids are {first_few(truth.coco_ids)}"
    locate = _locator(parsed, rows)
    check_unambiguous(known, names, found, locate, problems, strict=bool(parsed.image_files))
    is_unknown = found == UNKNOWN
    if is_unknown.any() and not is_unknown.all() and parsed.image_files:
        # An empty file predicts nothing.
        found[is_unknown & (np.bincount(parsed.boxes.image, minlength=len(names)) == 0)] = NO_IMAGE
    check_spelling(known, names, found, locate, problems)
    problems.add_each(
        np.flatnonzero(found == UNKNOWN),
        lambda image: (locate(image), f"the image {quoted(names[image])} is not in the truth"),
        f"{theirs}. If it is a background image, add it with `list` or `images` on `truth`.",
    )
    return found


def _by_name(known: ImageIndex, names: Sequence[str], are_coco_ids: bool) -> Ints:
    # An exporter that keeps the zeros of one id has dropped none.
    lost_zeros = are_coco_ids and not any(
        name[0] == "0" != name and name.isdecimal() for name in names
    )
    found = known.find_all(names, any_padding=lost_zeros)
    if unknown := np.flatnonzero(found == UNKNOWN).tolist():
        # Ultralytics saves the predictions for `day/1` as `day_1`.
        flat = [image.replace("/", "_") for image in known.ids]
        found[unknown] = _positions(flat, [names[row] for row in unknown])
    return found


def _locator(parsed: ParsedSource, images: Ints) -> Callable[[int], Place]:
    """Gives a function that finds the first row, or else the file, of the nth of these images."""

    def locate(nth: int) -> Place:
        rows = parsed.boxes.image == images[nth]
        if rows.any():
            return parsed.places.of(int(rows.argmax()))
        files = parsed.image_files
        return Place(files[images[nth]] if files else parsed.places.files[0])

    return locate


def notes_on_coco_ids(truth: ParsedSource, parsed: ParsedSource) -> tuple[str, ...]:
    """Gives a note if the image ids of results could also be file stems, as Ultralytics writes
    them.
    """
    ids = list(filter(None, parsed.coco_ids))
    if not (parsed.is_coco_results and ids and truth.coco_ids):
        return ()
    stems = [image.rpartition("/")[2].lstrip("0") or "0" for image in truth.images]
    if not set(stems).issuperset(ids):
        return ()
    found = _positions(truth.coco_ids, ids).tolist()
    other = next(
        ((name, at) for name, at in zip(ids, found, strict=True) if stems[at] != name), None
    )
    if other is None or min(found) < 0:
        return ()
    return (
        f"{Place(parsed.places.files[0])}: `image_id` is read as the truth's id, so {other[0]} is "
        f"{quoted(truth.images[other[1]])}, but each is also a file's stem. If the export means "
        "stems, as Ultralytics does, give every row a `file_name`.",
    )


def _positions(ids: Sequence[str], names: Sequence[str]) -> Ints:
    """Gives each name its index in ``ids``, UNKNOWN or AMBIGUOUS. Only an exact match counts."""
    position = dict(zip(ids, range(len(ids)), strict=True))
    if len(position) < len(ids):  # Shards may each number their images from 1.
        position.update((name, AMBIGUOUS) for name, count in Counter(ids).items() if count > 1)
    return np.fromiter(map(position.get, names, repeat(UNKNOWN)), np.int32, len(names))


def find_exactly(images: ImageSet, parsed: ParsedSource) -> Ints:
    """Gives each image of a model run or a stored baseline its index in the set, or LEFT_OUT.

    It raises DataError unless they saw every image of the set.
    """
    if missing := sorted(set(images.ids).difference(parsed.images)):
        raise DataError(
            f"{Place(parsed.places.files[0])}: never saw {counted(len(missing), 'image')} of the "
            f"validation set: {listing(missing, 5)}. Run the released model on today's set, and "
            "store its detections with `pytest --detgate-update`."
        )
    position = dict(zip(images.ids, range(len(images.ids)), strict=True))
    return np.array([position.get(image, LEFT_OUT) for image in parsed.images], np.int32)


def check_covered(images: ImageSet, source: Source, problems: Problems) -> None:
    """Refuses predictions whose ``list`` shows that the model did not process every image of the
    set.
    """
    if not source.image_list:
        return
    with blamed_on(source, "list"):
        lines = read_image_list(source.image_list, images.known, source.encoding)
    found = images.known.find_all([name for _, name in lines])
    if missing := np.setdiff1d(np.flatnonzero(images.position >= 0), found).tolist():
        unseen = f"{counted(len(missing), 'image')} of the validation set"
        names = listing((images.known.ids[image] for image in missing), 5)
        remedy = "Run it on the whole set, and list them all."
        problems.add(Place(source.image_list), f"this model never saw {unseen}: {names}", remedy)
