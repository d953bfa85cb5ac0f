"""Decides which images make the validation set."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from pytest_detgate.core.boxes import Ints, Mask
from pytest_detgate.core.errors import DataError, FileError, Place, Problems
from pytest_detgate.core.frames import FrameIds
from pytest_detgate.core.image_ids import (
    AMBIGUOUS,
    UNKNOWN,
    ImageIndex,
    image_id,
    same_image,
    url_decoded,
)
from pytest_detgate.core.wording import quoted
from pytest_detgate.formats.image_lists import read_image_list
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.parsing.values import Locate
from pytest_detgate.spec.section import blamed_on
from pytest_detgate.spec.sources import TruthSource

LEFT_OUT = -1

_Chosen = dict[int, tuple[str | Path, int | None]]
"""Each image of the set maps to the file and line that bring it in."""


class ImageSet(Struct, frozen=True):
    """The images of the validation set, and the index that finds them by name."""

    ids: Sequence[str]
    known: ImageIndex
    """It indexes the images of the truth's files, then those that image files or a list add."""
    position: Ints
    """Each known image has its index in ``ids``, or LEFT_OUT."""
    unproven: Mapping[int, Place]
    """These images are only names in a list or a table. Without a detection, each is an error."""

    def positions_of(self, found: Ints) -> Ints:
        """Turns indexes of ``known`` into indexes of ``ids``. A negative one gives LEFT_OUT."""
        positions = np.full(len(found), LEFT_OUT, np.int32)
        positions[found >= 0] = self.position[found[found >= 0]]
        return positions

    def flags_at(self, positions: Ints) -> Mask:
        """Gives one flag for each of ``ids``, which is set if it is among the positions."""
        flags = np.zeros(len(self.ids) + 1, bool)  # The last entry serves LEFT_OUT.
        flags[positions] = True
        return flags[:-1]


def choose_images(
    source: TruthSource,
    parsed: ParsedSource,
    image_files: Mapping[str, str] | None,
    problems: Problems,
) -> ImageSet:
    """Takes the set from the ``list``, else from the image files, else from the labels."""
    _check_distinct(parsed, problems)
    ids, is_chosen = parsed.images, bool(image_files or source.image_list)
    known = ImageIndex(ids if isinstance(ids, FrameIds) else list(ids), source.renaming)
    labelled = len(ids)
    is_in_order = not ids.added if isinstance(ids, FrameIds) else bool(parsed.coco_ids)
    if is_in_order and not is_chosen:
        return ImageSet(known.ids, known, np.arange(labelled, dtype=np.int32), {})
    decoded: dict[int, str] = {}
    chosen: _Chosen = {} if is_chosen else dict.fromkeys(range(labelled), ("", None))
    if image_files:
        found = join_image_files(known, image_files, problems)
        known, found = _extended(known, list(image_files), found)
        decoded = _decoded_ids(known, list(image_files), found)
        paths = zip(found.tolist(), image_files.values(), strict=True)
        chosen = {at: (path, None) for at, path in paths if at >= 0}
    with_files = set(chosen if image_files else ())
    if source.image_list:
        with blamed_on(source, "list"):
            known, chosen = _listed(source.image_list, source.encoding, known, problems)
    absent = [image for image in chosen if image >= labelled]
    if absent:
        from pytest_detgate.dataset.unlabelled import check_absent

        check_absent(source, parsed, known, absent, chosen, with_files, problems)
    id_of = {image: decoded.get(image) or known.ids[image] for image in chosen}
    order = sorted(chosen) if parsed.coco_ids else sorted(chosen, key=id_of.__getitem__)
    position = np.full(len(known.ids), LEFT_OUT, np.int32)
    position[order] = np.arange(len(order))
    unproven = {}
    # If names have failed to join, do not also suggest that they are background images.
    if source.absent != "background" and not (problems and absent):
        unproven = {at: Place(*chosen[at]) for at in absent if at not in with_files}
        if not (image_files or source.image_list):
            unproven = {known.find(name): place for name, place in parsed.bare_names.items()}
    by_position = {int(position[at]): place for at, place in unproven.items()}
    return ImageSet([id_of[image] for image in order], known, position, by_position)


def _decoded_ids(known: ImageIndex, image_files: Sequence[str], found: Ints) -> dict[int, str]:
    """Gives each image whose label file has a URL-encoded name the name of its image file."""
    if isinstance(known.ids, FrameIds) or "%" not in "".join(known.ids):
        return {}
    pairs = ((at, name) for at, name in zip(found.tolist(), image_files, strict=True) if at >= 0)
    return {at: name for at, name in pairs if url_decoded(known.ids[at]) == name}


def join_image_files(known: ImageIndex, image_files: Mapping[str, str], problems: Problems) -> Ints:
    """Gives each file its index in ``known``, or UNKNOWN. An exact id wins over a similar one."""
    names, paths = list(image_files), list(image_files.values())
    found = known.find_all(names)
    if isinstance(known.ids, FrameIds):
        _check_not_the_whole_footage(known.ids, names)
    for row in _repeats(found):
        if known.ids[found[row]] != names[row] and known.ids[found[row]] in image_files:
            found[row] = UNKNOWN
    check_unambiguous(known, names, found, lambda row: Place(paths[row]), problems, strict=True)
    return np.maximum(found, UNKNOWN)


def _check_not_the_whole_footage(ids: FrameIds, image_files: Sequence[str]) -> None:
    """Refuses the image files of a whole video, if the labels renumber its second half."""
    if not any(video.is_later_part for video in ids.videos):
        return
    beyond = FrameIds(
        [replace(own, frames=range(own.frames.stop, 2 * own.frames.stop)) for own in ids.videos]
    )
    for at in np.unique(ImageIndex(beyond).find_all(image_files)).tolist():
        if at >= 0 and (video := beyond.video_at(at)).is_later_part:
            raise FileError(
                Place(video.path),
                "numbers the second half of a video from 1, but `images` has more than that half, "
                f"such as {quoted(beyond[at])}",
                "Give only the image files of that half, numbered from 1. Or use gt.txt with a "
                "`list`.",
            )


def _listed(
    path: Path, encoding: str | None, known: ImageIndex, problems: Problems
) -> tuple[ImageIndex, _Chosen]:
    """Gives the index with the list's new images added, and the images that the list chooses."""
    lines, names = zip(*read_image_list(path, known, encoding), strict=True)
    found = known.find_all(names)

    def locate(row: int) -> Place:
        return Place(path, lines[row])

    # A spreadsheet saves 000012 as 12.
    listed = set(found.tolist())
    for row in np.flatnonzero(found == UNKNOWN).tolist():
        padded = known.find(names[row], any_padding=True) if names[row].isdecimal() else UNKNOWN
        if padded >= 0 and padded not in listed:
            found[row] = padded
    # If the list writes `data/a` for the id `a`, then a new image `data/b` gets the id `b`.
    row = int(found.argmax())
    first = image_id(names[row])
    folders = first.split("/")[: -1 - known.ids[found[row]].count("/")] if found[row] >= 0 else []
    prefix = "/".join([*folders, ""])
    if found[row] >= 0 and not same_image(
        known.rename(first[len(prefix) :]), known.ids[found[row]]
    ):
        prefix = ""
    ids = list(names)
    for row in np.flatnonzero(found == UNKNOWN).tolist():
        ids[row] = known.rename(image_id(names[row]).removeprefix(prefix))
    known, found = _extended(known, ids, found)
    check_unambiguous(known, names, found, locate, problems)
    rows = zip(found.tolist(), lines, strict=True)
    return known, {at: (path, line) for at, line in rows if at >= 0}


def _extended(known: ImageIndex, names: Sequence[str], found: Ints) -> tuple[ImageIndex, Ints]:
    """Makes each unknown name an image of its own."""
    new: dict[str, int] = {}
    for row in np.flatnonzero(found == UNKNOWN).tolist():
        found[row] = new.setdefault(names[row], len(known.ids) + len(new))
    if isinstance(ids := known.ids, FrameIds):
        return ImageIndex(FrameIds(ids.videos, [*ids.added, *new], ids.stills), known.rename), found
    return ImageIndex([*ids, *new], known.rename) if new else known, found


def check_absent_has_a_set(source: TruthSource) -> None:
    """Refuses ``absent`` where only the label files say which images are in the set."""
    has_set = source.names_its_images or source.file_format.has_unlabelled_images
    if source.absent and not (has_set or source.videos):
        raise DataError(
            f"{source.at('absent')}: `absent` needs to know which images are in the set. Give "
            "`truth` a `list` or `images`. For videos, give their folder as `videos`, or give "
            "`metadata` the columns `video` and `frames`."
        )


def _check_distinct(parsed: ParsedSource, problems: Problems) -> None:
    """Refuses two images of the truth that have the same id."""
    images = parsed.images.added if isinstance(parsed.images, FrameIds) else parsed.images
    if len(set(images)) == len(images):
        return
    first: dict[str, str] = {}
    seen: set[str] = set()
    for image, path in zip(images, parsed.box_files[-len(images) :], strict=True):
        if first.setdefault(image, path) != path:
            what = f"gives the image id {quoted(image)}, and so does {Place(first[image])}"
            remedy = (
                "Keep one of them, or give their common folder as `path`, so that the ids include "
                "the subfolders."
            )
            problems.add(Place(path), what, remedy)
        elif image in seen and not parsed.coco_ids:  # COCO's reader has given the line.
            remedy = (
                "Give each image its own name. For a CVAT project, export each task to its own "
                "file."
            )
            problems.add(Place(path), f"has two images named {quoted(image)}", remedy)
        seen.add(image)


def _repeats(found: Ints) -> list[int]:
    """Gives the rows that have found the same image as another row."""
    counts = np.bincount(np.maximum(found, -1) + 1, minlength=1)
    counts[0] = 0
    rows: list[int] = np.flatnonzero(counts[np.maximum(found, -1) + 1] > 1).tolist()
    return rows


def check_one_fits(
    known: ImageIndex, names: Sequence[str], found: Ints, locate: Locate, problems: Problems
) -> None:
    """Refuses a name that fits two images."""
    problems.add_each(
        np.flatnonzero(found == AMBIGUOUS),
        lambda row: (locate(row), f"{quoted(names[row])} could be {known.namesakes(names[row])}"),
        "Write the name with its folder, as in the labels.",
    )


def check_unambiguous(
    known: ImageIndex,
    names: Sequence[str],
    found: Ints,
    locate: Locate,
    problems: Problems,
    strict: bool = False,
) -> None:
    """Refuses a name that fits two images, and two names that fit one image.

    Unless ``strict`` is set, two spellings of the same path are allowed.
    """
    check_one_fits(known, names, found, locate, problems)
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
    problems.add_each(
        clashes, tell, "Keep one of them, or change the path so that it includes only one."
    )
