"""Decides which images make the validation set."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from pytest_detgate.core.boxes import Ints, Mask
from pytest_detgate.core.errors import FileError, Place, Problems
from pytest_detgate.core.frames import FrameIds
from pytest_detgate.core.image_ids import (
    AMBIGUOUS,
    UNKNOWN,
    ImageIndex,
    image_id,
    same_image,
    url_decoded,
)
from pytest_detgate.core.wording import first_few, quoted
from pytest_detgate.dataset.lookalikes import differing_in_case, refuse_lookalikes, rename_advice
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
    """Only a line of text says that these images exist, so the predictions must name them too."""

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
    _check_one_spelling(source, parsed, problems)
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
        _check_absent(source, parsed, known, absent, chosen, with_files, problems)
    id_of = {image: decoded.get(image) or known.ids[image] for image in chosen}
    order = sorted(chosen) if parsed.coco_ids else sorted(chosen, key=id_of.__getitem__)
    position = np.full(len(known.ids), LEFT_OUT, np.int32)
    position[order] = np.arange(len(order))
    unproven = {}
    # Names that have failed to join must not be called background.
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
    # A new image's id loses the folders that the list puts before the known ones.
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
            remedy = "Keep one, or give their common folder as `path`, so that the ids differ."
            problems.add(Place(path), what, remedy)
        elif image in seen and not parsed.coco_ids:  # COCO's reader has given the line.
            remedy = "Give each its own name. Export a CVAT project's tasks one by one."
            problems.add(Place(path), f"has two images named {quoted(image)}", remedy)
        seen.add(image)


def _check_one_spelling(source: TruthSource, parsed: ParsedSource, problems: Problems) -> None:
    """Refuses two videos of a table whose names differ only in letter case, as they may be one."""
    ids, is_typed = parsed.images, "video" in (source.columns or ()) and source.rename != {}
    names = [video.name for video in ids.videos] if is_typed and isinstance(ids, FrameIds) else []
    if twins := differing_in_case(names):
        problems.add(
            Place(parsed.places.files[0]),
            "the videos {} and {} differ only in letter case".format(*map(quoted, twins)),
            "Spell them alike. If they are two videos, state `rename: {}`.",
        )


def _check_absent(
    source: TruthSource,
    parsed: ParsedSource,
    known: ImageIndex,
    absent: list[int],
    chosen: _Chosen,
    with_files: set[int],
    problems: Problems,
) -> None:
    """Refuses the set's images that have no labels, unless they can only be background."""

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
        remedy = f"No image has any: the labels are for {first_few(parsed.images)}. " + (
            rename_advice(parsed.images, names, "`truth`", (source, source))
            or "Check that `path` holds this set's labels. If it has none, remove `path`."
        )
    elif is_background and (
        refuse_lookalikes(source, strays, names, are_few, tell, problems) or not lack_files
    ):
        return
    elif strays:
        remedy = f"The labels of {first_few(strays)} have no image in the set, so a name may be "
        remedy += "misspelt. " + (
            rename_advice(strays, names, "`truth`", (source, source), one_sided=True)
            or f"If none is, state {_keys_for_other_images(source, lack_files)}."
        )
    elif source.absent == "error" or not is_usual or len(absent) == len(chosen):
        remedy = (
            f"The truth's images are {first_few(parsed.images)}. If it has no objects, state "
            "`absent: background`. If the line is a title or a header, remove it."
        )
    else:
        return
    problems.add_each(range(len(absent)), tell, remedy)


def _keys_for_other_images(source: TruthSource, lack_files: bool) -> str:
    """Names the keys that say that labels outside the set are not those of its backgrounds."""
    keys = [] if source.absent == "background" else ["`absent: background`"]
    if lack_files:
        keys.append("a `list` of the set" if source.rename else "`rename: {}`")
    return " and ".join(keys)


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
        "Name the image with its folder, as the truth does.",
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
    problems.add_each(clashes, tell, "Keep one of them, or narrow the path.")
