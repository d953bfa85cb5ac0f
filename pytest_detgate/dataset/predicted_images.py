"""Finds the image of the validation set that each prediction is for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import repeat

import numpy as np

from pytest_detgate.core.boxes import Ints
from pytest_detgate.core.dataset import Images
from pytest_detgate.core.errors import DataError, Place, Problems
from pytest_detgate.core.frames import BETWEEN, BETWEEN_REASON, FrameIds, picked
from pytest_detgate.core.image_ids import (
    AMBIGUOUS,
    REFUSED,
    UNKNOWN,
    ImageIndex,
    find_videos,
    positions_in,
)
from pytest_detgate.core.wording import counted, first_few, listing, quoted
from pytest_detgate.dataset.build import LoadedTruth
from pytest_detgate.dataset.images import ImageSet, check_unambiguous
from pytest_detgate.dataset.padding import PADDING_REASON, padding_images
from pytest_detgate.formats.image_lists import read_image_list
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.spec.root import Spec
from pytest_detgate.spec.section import blamed_on
from pytest_detgate.spec.sources import Source

_PADDING = -5
"""This stands for an image that an earlier shard has too."""


def on_the_images(
    spec: Spec, truth: LoadedTruth, source: Source, parsed: ParsedSource, problems: Problems
) -> tuple[ParsedSource, Ints]:
    """Joins results by their images' names or COCO ids.

    It gives the results without padding and unlabelled frames, and each of their images' index in
    the set. That index is negative for an image outside the set.
    """
    is_coco_id = np.zeros(len(parsed.images), bool)
    if parsed.is_coco_results:
        is_coco_id = np.fromiter(map(bool, parsed.coco_ids), bool, len(is_coco_id))
    found = np.empty(len(is_coco_id), np.int32)
    for are_coco_ids in (False, True):
        if len(rows := np.flatnonzero(is_coco_id == are_coco_ids)):
            found[rows] = _find(
                spec, truth.images.known, truth.parsed, parsed, rows, are_coco_ids, source, problems
            )
    for mark, reason in ((BETWEEN, BETWEEN_REASON), (_PADDING, PADDING_REASON)):
        if (found == mark).any():
            parsed = parsed.drop((found == mark)[parsed.boxes.image], reason)
    return parsed, truth.images.positions_of(found)


def _find(
    spec: Spec,
    known: ImageIndex,
    truth: ParsedSource,
    parsed: ParsedSource,
    rows: Ints,
    are_coco_ids: bool,
    source: Source,
    problems: Problems,
) -> Ints:
    """Finds the images at ``rows`` of ``parsed.images`` in ``known``, all by id or all by name."""
    names, by_id, stated = parsed.images, None, source.image_ids
    if len(rows) < len(names):
        names = [names[row] for row in rows]
    if are_coco_ids and truth.coco_ids and stated != "stems":
        by_id = _positions(truth.coco_ids, names)
        if (by_id >= 0).all():
            if not stated:
                _check_not_stems(truth, names, by_id, Place(parsed.places.files[0]))
            return by_id
    found, locate = _by_name(known, names, are_coco_ids), _locator(parsed, rows)
    has_boxes = np.bincount(parsed.boxes.image, minlength=len(parsed.images))[rows] > 0
    if isinstance(known.ids, FrameIds):
        from pytest_detgate.dataset.predicted_frames import frames_by_name

        first = source.first_frame
        found = frames_by_name(known.ids, names, found, first, has_boxes, locate, problems)
    ids, theirs = known.ids, f"The labelled images are {first_few(known.ids)}"
    # If no rule finds every image, the message is about the rule that finds the most.
    if by_id is not None and (
        stated or (by_id != UNKNOWN).sum() >= (found >= 0).sum() < len(names)
    ):
        found, known = by_id, ImageIndex(truth.coco_ids)
        ids = () if stated or (by_id >= 0).any() else ids  # `rename` cannot fix a COCO id.
        theirs = f"The image ids in the labels are {first_few(truth.coco_ids)}"
    if parsed.box_files:
        found[padding_images(parsed, found)] = _PADDING
    check_unambiguous(known, names, found, locate, problems, strict=bool(parsed.box_files))
    is_unknown = found == UNKNOWN
    if is_unknown.any() and not is_unknown.all() and parsed.box_files:
        # An empty file predicts nothing.
        found[is_unknown & ~has_boxes] = REFUSED
    if len(unknown := np.flatnonzero(found == UNKNOWN)):
        problems.add_each(
            unknown,
            lambda image: (locate(image), f"the image {quoted(names[image])} is not in `truth`"),
            f"{theirs}. {_advice(spec, source, ids, names, some_join=bool((found >= 0).any()))}",
        )
    return found


def _advice(
    spec: Spec, source: Source, ids: Sequence[str], names: Sequence[str], some_join: bool
) -> str:
    """Says what to do about predicted names that are not among the truth's ids."""
    from pytest_detgate.dataset.lookalikes import rename_advice
    from pytest_detgate.formats.data_yaml import advice_on_splits

    truth, advice = spec.truth, None
    if truth.is_data_yaml:
        advice = advice_on_splits(truth.path[0], truth.split, truth.encoding, names)
    role = "`baseline`" if source is spec.baseline else "`predictions`"
    if advice := advice or rename_advice(ids, names, role, (truth, source), one_sided=some_join):
        return advice
    if some_join:
        return "If it is a background image, add it with `list` or `images` on `truth`."
    return (
        "No name matches. Check that the model ran on this set. If a tool changed the names, "
        "change them back with `rename`. Its patterns apply to names without the extension."
    )


def _by_name(known: ImageIndex, names: Sequence[str], are_coco_ids: bool) -> Ints:
    # If one id still has its leading zeros, the exporter has not dropped those of any other.
    lost_zeros = are_coco_ids and not any(
        name[0] == "0" != name and name.isdecimal() for name in names
    )
    found = known.find_all(names, any_padding=lost_zeros)
    if unknown := np.flatnonzero(found == UNKNOWN).tolist():
        # Ultralytics saves the predictions for `day/1` as `day_1`.
        ids = known.ids.added if isinstance(known.ids, FrameIds) else known.ids
        at = _positions([image.replace("/", "_") for image in ids], [names[row] for row in unknown])
        found[unknown] = np.where(at < 0, at, at + len(known.ids) - len(ids))
    return found


def _locator(parsed: ParsedSource, images: Ints) -> Callable[[int], Place]:
    """Gives a function that finds the first row, or else the file, of the nth of these images."""

    def locate(nth: int) -> Place:
        rows = parsed.boxes.image == images[nth]
        if rows.any():
            return parsed.places.of(int(rows.argmax()))
        files = parsed.box_files
        return Place(files[images[nth]] if files else parsed.places.files[0])

    return locate


def _check_not_stems(truth: ParsedSource, ids: Sequence[str], found: Ints, place: Place) -> None:
    """Refuses image ids that are also the stems of other images, as Ultralytics would mean them."""
    stems = [image.rpartition("/")[2].lstrip("0") or "0" for image in truth.images]
    if set(stems).issuperset(ids):
        for name, at in zip(ids, found.tolist(), strict=True):
            if stems[at] != name:
                raise DataError(
                    f"{place}: `image_id` {name} may be the COCO id of "
                    f"{quoted(truth.images[at])}, or the name of another image file. If the "
                    "export uses the ids of the labels, add `image_ids: coco`. If it uses file "
                    "names, as Ultralytics does, add `image_ids: stems`."
                )


def check_unproven(images: ImageSet, position: Ints, problems: Problems) -> None:
    """Refuses a name with no labels, no image file and no prediction, as it may be a stray line."""
    if images.unproven:
        problems.add_each(
            np.setdiff1d(list(images.unproven), position),
            lambda at: (
                images.unproven[at],
                f"{quoted(images.ids[at])} has no labels, no image file and no detection",
            ),
            "If it is a title, a header or a total, remove the line. If it is an image without "
            "objects, add `absent: background` to `truth`.",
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
    ours, theirs = images.known.ids, parsed.images
    if theirs is images.ids:
        return np.arange(len(theirs), dtype=np.int32)
    if isinstance(ours, FrameIds):
        position = images.positions_of(positions_in(ours, theirs))
    else:
        position = positions_in(images.ids, theirs)
    if missing := picked(images.ids, np.flatnonzero(~images.flags_at(position))):
        names = (
            first_few(missing) if isinstance(images.ids, FrameIds) else listing(sorted(missing), 5)
        )
        raise DataError(
            f"{Place(parsed.places.files[0])}: never saw {counted(len(missing), 'image')} of the "
            f"validation set: {names}. Run the released model on the whole set, and store its "
            "detections with `pytest --detgate-update`."
        )
    return position


def check_covered(images: ImageSet, table: Images, source: Source, problems: Problems) -> None:
    """Refuses predictions whose ``list`` lacks an image of the set. A line may name a video."""
    if not source.image_list:
        return
    known = ImageIndex(images.known.ids, source.renaming) if source.rename else images.known
    with blamed_on(source, "list"):
        lines = read_image_list(source.image_list, known, source.encoding)
    listed = [name for _, name in lines]
    position = images.positions_of(known.find_all(listed))
    is_seen = images.flags_at(position)
    if table.video is not None:
        others = [source.renaming(listed[row]) for row in np.flatnonzero(position < 0).tolist()]
        is_seen |= np.isin(table.video, find_videos(table.video_names, others))
    if missing := picked(images.ids, np.flatnonzero(~is_seen)):
        unseen = f"{counted(len(missing), 'image')} of the validation set"
        names = first_few(missing)
        remedy = "Run it on the whole set, and put every image in the list."
        problems.add(Place(source.image_list), f"this model never saw {unseen}: {names}", remedy)
