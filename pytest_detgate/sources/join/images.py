"""Which images make the validation set, and which of them a prediction is for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path

import numpy as np

from pytest_detgate.boxes import Ints
from pytest_detgate.errors import DataError, Place, counted, listing
from pytest_detgate.sources.ids import AMBIGUOUS, UNKNOWN, ImageIndex, image_id, same_image
from pytest_detgate.sources.lists import read_image_list
from pytest_detgate.sources.problems import Problems, blamed_on, quoted
from pytest_detgate.sources.reading import Reading
from pytest_detgate.spec.sources import Source, TruthSource

LEFT_OUT = -1

_Chosen = dict[int, tuple[str | Path, int | None]]
"""The images of the set, each with the file and line that bring it in."""


@dataclass(frozen=True)
class ImageSet:
    ids: list[str]
    known: ImageIndex
    """The truth source's images, then any others that its pictures or list bring."""
    position: Ints
    """Of each known image in ``ids``, or LEFT_OUT."""
    notes: tuple[str, ...]


def choose_images(
    source: TruthSource, reading: Reading, pictures: Mapping[str, str] | None, problems: Problems
) -> ImageSet:
    """The list gives the set, else the pictures, else the truth's own files."""
    _check_distinct(reading, problems)
    known, labelled = ImageIndex(list(reading.images)), len(reading.images)
    chosen: _Chosen = dict.fromkeys(range(labelled), ("", None))
    if pictures:
        found = find_pictures_in(known, pictures, problems)
        known, found = _extended(known, list(pictures), found)
        chosen = dict(zip(found.tolist(), zip(pictures.values(), repeat(None)), strict=True))
    if source.image_list:
        with blamed_on(source, "list"):
            known, chosen = _listed(source.image_list, source.encoding, known, problems)
    absent = [image for image in chosen if image >= labelled]
    notes = _check_absent(source, reading, known, absent, chosen, problems)
    if not source.image_list and (unseen := labelled - len(chosen) + len(absent)):
        notes += (
            f"Left out of the set for want of a picture: {counted(unseen, 'labelled image')}.",
        )
    order = sorted(chosen) if reading.coco_ids else sorted(chosen, key=known.ids.__getitem__)
    position = np.full(len(known.ids), LEFT_OUT, np.int32)
    position[order] = np.arange(len(order))
    return ImageSet([known.ids[image] for image in order], known, position, notes)


def find_pictures_in(known: ImageIndex, pictures: Mapping[str, str], problems: Problems) -> Ints:
    """Each picture's image, or UNKNOWN. A picture with the very id comes before its namesakes."""
    names, paths = list(pictures), list(pictures.values())
    found = known.find_all(names)
    for row in _repeats(found):
        if known.ids[found[row]] != names[row] and known.ids[found[row]] in pictures:
            found[row] = UNKNOWN
    _check_unambiguous(known, names, found, lambda row: Place(paths[row]), problems, strict=True)
    return np.maximum(found, UNKNOWN)


def _listed(
    path: Path, encoding: str | None, known: ImageIndex, problems: Problems
) -> tuple[ImageIndex, _Chosen]:
    lines, names = zip(*read_image_list(path, known, encoding), strict=True)
    found = known.find_all(names)
    _check_unambiguous(known, names, found, lambda row: Place(path, lines[row]), problems)
    # A new image's id loses the folders that the list puts before the known ones.
    row = int(found.argmax())
    first = image_id(names[row])
    prefix = first.removesuffix(known.ids[found[row]]) if found[row] >= 0 else first
    ids = list(names)
    for row in np.flatnonzero(found == UNKNOWN).tolist():
        ids[row] = image_id(names[row]).removeprefix(prefix if prefix != first else "")
    known, found = _extended(known, ids, found)
    return known, {
        at: (path, line) for at, line in zip(found.tolist(), lines, strict=True) if at >= 0
    }


def _extended(known: ImageIndex, names: Sequence[str], found: Ints) -> tuple[ImageIndex, Ints]:
    """Makes each unknown name an image of its own."""
    new: dict[str, int] = {}
    for row in np.flatnonzero(found == UNKNOWN).tolist():
        found[row] = new.setdefault(names[row], len(known.ids) + len(new))
    return ImageIndex([*known.ids, *new]) if new else known, found


def _check_distinct(reading: Reading, problems: Problems) -> None:
    if len(set(reading.images)) == len(reading.images):
        return
    first: dict[str, str] = {}
    for image, path in zip(reading.images, reading.image_files, strict=True):
        if image in first:
            what = f"gives the image id {quoted(image)}, and so does {Place(first[image])}"
            remedy = "Keep one, or give their common folder as `path`, so that the ids differ."
            problems.add(Place(path), what, remedy)
        first.setdefault(image, path)


def _check_absent(
    source: TruthSource,
    reading: Reading,
    known: ImageIndex,
    absent: list[int],
    chosen: _Chosen,
    problems: Problems,
) -> tuple[str, ...]:
    """Images of the set that the truth source does not mention."""
    if not absent or source.absent == "background":
        return ()

    def tell(image: int) -> tuple[Place, str]:
        return Place(
            *chosen[image]
        ), f"the image {quoted(known.ids[image])} has no labels in `truth`"

    # A table of rows has no other way to state a background image.
    is_usual = source.format == "yolo" or not reading.image_files
    if source.absent == "error" or not is_usual or len(absent) == len(chosen):
        remedy = (
            f"The truth's images are {_first_few(reading.images)}. If it has no objects, state "
            "`absent: background`."
        )
        problems.add_each(absent, tell, remedy)
        return ()
    names = listing((known.ids[image] for image in absent), 3)
    return (f"Taken as background, having no labels: {counted(len(absent), 'image')} ({names}).",)


def find_images(images: ImageSet, truth: Reading, reading: Reading, problems: Problems) -> Ints:
    """For each of the predictions' images, its position in the set, or LEFT_OUT."""
    known, names = images.known, reading.images
    by_id, are_coco_ids = None, reading.is_coco_results and bool(reading.coco_ids)
    if are_coco_ids and truth.coco_ids:
        by_id = _by_coco_id(truth.coco_ids, names)
        if (by_id >= 0).all():
            return images.position[by_id]
    found = known.find_all(names, any_padding=are_coco_ids)
    theirs = f"The truth's images are {_first_few(known.ids)}"
    # Where no rule finds every image, the message is about the one that comes nearest.
    if by_id is not None and (by_id != UNKNOWN).sum() >= (found >= 0).sum() < len(names):
        found, known = by_id, ImageIndex(truth.coco_ids)
        theirs = f"The truth's image ids are {_first_few(truth.coco_ids)}"

    def locate(image: int) -> Place:
        rows = reading.boxes.image == image
        if rows.any():
            return reading.places.of(int(rows.argmax()))
        return Place(reading.image_files[image] if reading.image_files else reading.places.files[0])

    _check_unambiguous(known, names, found, locate, problems, strict=bool(reading.image_files))
    is_unknown = found == UNKNOWN
    if is_unknown.any() and not is_unknown.all() and reading.image_files:
        # An empty file predicts nothing.
        is_unknown &= np.bincount(reading.boxes.image, minlength=len(names)) > 0
    problems.add_each(
        np.flatnonzero(is_unknown),
        lambda image: (locate(image), f"the image {quoted(names[image])} is not in the truth"),
        f"{theirs}. If it is a background image, add it with `list` or `images` on `truth`.",
    )
    return np.append(images.position, np.int32(LEFT_OUT))[np.maximum(found, -1)]


def _by_coco_id(ids: Sequence[str], names: Sequence[str]) -> Ints:
    position = dict(zip(ids, range(len(ids)), strict=True))
    if len(position) < len(ids):  # Shards may each number their images from 1.
        position.update((name, AMBIGUOUS) for name, count in Counter(ids).items() if count > 1)
    return np.fromiter(map(position.get, names, repeat(UNKNOWN)), np.int32, len(names))


def find_exactly(images: ImageSet, reading: Reading) -> Ints:
    """For a model or a stored baseline, which has to have seen every image of the set."""
    if missing := sorted(set(images.ids).difference(reading.images)):
        raise DataError(
            f"{Place(reading.places.files[0])}: never saw {counted(len(missing), 'image')} of the "
            f"validation set: {listing(missing, 5)}. Run the released model on today's set, and "
            "store its detections with `pytest --detgate-update`."
        )
    position = dict(zip(images.ids, range(len(images.ids)), strict=True))
    return np.array([position.get(image, LEFT_OUT) for image in reading.images], np.int32)


def check_covered(images: ImageSet, source: Source, problems: Problems) -> None:
    """A `list` on predictions states which images the model processed."""
    if not source.image_list:
        return
    with blamed_on(source, "list"):
        lines = read_image_list(source.image_list, images.known, source.encoding)
    found = images.known.find_all([name for _, name in lines])
    if missing := np.setdiff1d(np.flatnonzero(images.position >= 0), found).tolist():
        unseen = f"{counted(len(missing), 'image')} of the validation set"
        names = listing((images.known.ids[image] for image in missing), 5)
        remedy = "Run it on the whole set, and list them all."
        problems.add(Place(source.image_list), f"the model never saw {unseen}: {names}", remedy)


def _first_few(names: Sequence[str]) -> str:
    return listing(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")


def _repeats(found: Ints) -> list[int]:
    """The rows that share their image with another."""
    counts = np.bincount(np.maximum(found, -1) + 1, minlength=1)
    counts[0] = 0
    rows: list[int] = np.flatnonzero(counts[np.maximum(found, -1) + 1] > 1).tolist()
    return rows


def _check_unambiguous(
    known: ImageIndex,
    names: Sequence[str],
    found: Ints,
    locate: Callable[[int], Place],
    problems: Problems,
    strict: bool = False,
) -> None:
    """No name may mean two images, and no two names one. Unless ``strict``, a path may be
    spelt in two ways."""
    problems.add_each(
        np.flatnonzero(found == AMBIGUOUS),
        lambda row: (locate(row), f"{quoted(names[row])} could be {known.namesakes(names[row])}"),
        "Name the image with its folder, as the truth does.",
    )
    first: dict[int, int] = {}
    rival = {row: first.setdefault(int(found[row]), row) for row in _repeats(found)}

    def tell(row: int) -> tuple[Place, str]:
        both = f"{quoted(names[row])} and {quoted(names[rival[row]])} ({locate(rival[row])})"
        return locate(row), f"{both} are both the image {quoted(known.ids[found[row]])}"

    clashes = [
        row
        for row, other in rival.items()
        if row != other and (strict or not same_image(names[row], names[other]))
    ]
    problems.add_each(clashes, tell, "Keep one of them, or narrow the path.")
