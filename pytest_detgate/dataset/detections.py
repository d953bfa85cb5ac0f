"""Joins a model's parsed output to the `Dataset`."""

from __future__ import annotations

import os
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.boxes import Boxes, Ints, Mask
from pytest_detgate.core.dataset import Detections, Images, Origin
from pytest_detgate.core.errors import DataError, Place, Problems, short_path
from pytest_detgate.core.frames import FrameIds, picked
from pytest_detgate.core.image_ids import has_extension
from pytest_detgate.core.wording import quoted
from pytest_detgate.dataset.build import LoadedTruth, check_no_image_is_called_classes
from pytest_detgate.dataset.image_files import SIZE_REMEDY, check_sizes, in_pixels
from pytest_detgate.dataset.labels import DROPPED, name_detections
from pytest_detgate.dataset.padding import PADDING_REASON, padding_rows
from pytest_detgate.dataset.predicted_images import (
    check_covered,
    check_unproven,
    find_exactly,
    on_the_images,
)
from pytest_detgate.dataset.videos import after_a_cut, notes_on_unseen
from pytest_detgate.formats.odd_boxes import FOUR_ZEROS, are_zeros
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.parsing.files import shared_file
from pytest_detgate.spec.root import Spec
from pytest_detgate.spec.section import one_spelling
from pytest_detgate.spec.sources import PredictionSource, Source


def join_detections(
    spec: Spec,
    truth: LoadedTruth,
    source: PredictionSource | None,
    parsed: ParsedSource,
    images: Images,
    problems: Problems,
) -> Detections:
    """Gives each parsed box its image and class in the set, and the truths' units."""
    stated = parsed.images
    # position is each parsed image's index in the set, or negative if it is outside the set.
    if parsed.complete:
        position = find_exactly(truth.images, parsed)
        parsed = parsed.drop(are_zeros(parsed.boxes.xyxy), FOUR_ZEROS)  # An old baseline has them.
    else:
        assert source
        _check_not_the_truth(truth, parsed)
        parsed, position = _on_the_set(spec, truth, source, parsed, problems)
        if (is_padding := padding_rows(parsed, position, source)) is not None:
            parsed = parsed.drop(is_padding, PADDING_REASON)
        _check_exact_sizes(truth, parsed, position, problems)
        parsed = _at_the_truths_sizes(truth, parsed, position)
        if source is spec.predictions:
            check_unproven(truth.images, position, problems)
    if source:
        check_no_image_is_called_classes(source, truth.images, problems)
        _check_none_skipped(truth, source, parsed, position, problems)
        check_covered(truth.images, images, source, problems)
    label_map = name_detections(source, parsed, spec, truth.label_map, problems)

    seen = _surely_seen(truth, source, parsed, position, stated)
    outside: Sequence[str] = []
    if (position < 0).any():
        has_results = np.bincount(parsed.boxes.image, minlength=len(position)) > 0
        outside = picked(
            parsed.images, np.flatnonzero((position < 0) & (has_results | parsed.complete))
        )
        parsed = parsed.drop(position[parsed.boxes.image] < 0, "on an image outside the set")
    boxes = parsed.boxes
    is_same_order = len(position) < len(boxes) and np.array_equal(
        position, np.arange(len(position))
    )
    image = boxes.image if is_same_order else position[boxes.image]
    boxes = boxes.with_columns(image=image, ignored=False, crowd=False, stated_area=None)
    if parsed.normalized:
        images = replace(images, size=truth.all_sizes())
    labelled = _in_truths_units(truth, parsed, boxes, problems)
    _check_one_run(truth, parsed, labelled)
    if (
        source
        and parsed.video_files
        and not (source.image_list or source.file_format.has_a_row_per_frame)
    ):
        seen &= ~after_a_cut(truth.dataset, labelled)

    class_id = truth.classes.of(parsed, label_map, problems)
    is_dropped = class_id == DROPPED
    parsed = parsed.drop(is_dropped, "of an ignored class")
    counted = labelled
    if is_dropped.any():
        counted, class_id = labelled[~is_dropped], class_id[~is_dropped]
    return Detections(
        counted.with_columns(class_id=class_id),
        parsed.places,
        labelled,
        [label or "" for label in label_map.labels],
        images,
        seen,
        origin=Origin(", ".join(map(short_path, source.path if source else ())), parsed.digest),
        outside=outside,
        dropped=parsed.dropped,
        notes=(*parsed.notes, *notes_on_unseen(images, labelled, seen)),
        names=label_map.names if label_map.is_by_id else {},
        first_id=label_map.first_id,
        normalized=parsed.normalized,
    )


def _on_the_set(
    spec: Spec, truth: LoadedTruth, source: Source, parsed: ParsedSource, problems: Problems
) -> tuple[ParsedSource, Ints]:
    """Gives the results, and each of their images' index in the set or a negative number."""
    sides = truth.images.known.ids, parsed.images
    if spec.sequence or any(isinstance(ids, FrameIds) for ids in sides):
        from pytest_detgate.dataset.predicted_videos import on_the_videos

        return on_the_videos(spec, truth, source, parsed, problems)
    if source.first_frame is not None:
        idle = "`first_frame` does nothing, because neither source has video. Remove it."
        raise DataError(f"{source.at('first_frame')}: {idle}")
    return on_the_images(spec, truth, source, parsed, problems)


def _surely_seen(
    truth: LoadedTruth,
    source: Source | None,
    parsed: ParsedSource,
    position: Ints,
    stated: Sequence[str],
) -> Mask:
    """Flags each image that the model surely saw, even if it has no detection there.

    The proof is that we ran the model, or that the image is in a ``list``, has a file, or has a row
    without a box. ``stated`` are the results' own images, from before they were joined.
    """
    is_whole = parsed.complete or parsed.video_files is not None
    seen = np.full(len(truth.images.ids), is_whole or bool(source and source.image_list))
    ours, shown = truth.images.known.ids, position[:0]
    if parsed.box_files:
        shown = position
    elif isinstance(stated, FrameIds) and isinstance(ours, FrameIds) and not is_whole:
        from pytest_detgate.dataset.predicted_frames import last_frames

        last = last_frames(ours, stated)
        shown = truth.images.positions_of(last[~np.isin(last, parsed.boxes.image)])
    elif not is_whole:
        shown = np.delete(position, parsed.boxes.image)
    seen[shown[shown >= 0]] = True
    return seen


def _in_truths_units(
    truth: LoadedTruth, parsed: ParsedSource, boxes: Boxes, problems: Problems
) -> Boxes:
    """Scales normalised boxes to pixels if the truths are in pixels."""
    dataset = truth.dataset
    if not len(boxes) or parsed.normalized != dataset.in_pixels:
        return boxes
    if not parsed.normalized:
        what = "these boxes are in pixels, but the truths are normalised and no image size is known"
        problems.add(Place(parsed.places.files[0]), what, SIZE_REMEDY)
        return boxes
    sizes = truth.all_sizes()
    check_sizes(boxes, sizes, truth.parsed, truth.images, problems)
    return in_pixels(boxes, sizes)


def _at_the_truths_sizes(truth: LoadedTruth, parsed: ParsedSource, position: Ints) -> ParsedSource:
    """Scales fractions by the truth's image size, as a model may state the size of its input."""
    if not parsed.follows_size or parsed.image_sizes is None or (position < 0).all():
        return parsed
    growth = np.nan_to_num(truth.all_sizes()[position.clip(0)] / parsed.image_sizes, nan=1)
    return replace(parsed, boxes=in_pixels(parsed.boxes, growth))


def _check_exact_sizes(
    truth: LoadedTruth, parsed: ParsedSource, position: Ints, problems: Problems
) -> None:
    """Refuses a mask of another size than its image, since its objects would be misplaced."""
    if not parsed.has_exact_sizes or parsed.image_sizes is None:
        return
    own, sizes = parsed.image_sizes, truth.all_sizes()[position.clip(0)]

    def tell(image: int) -> tuple[Place, str]:
        one, other = ("{:g}x{:g}".format(*size[image]) for size in (own, sizes))
        return Place(parsed.box_files[image]), f"is {one}, but its image is {other}"

    differs = (position >= 0) & (np.abs(own - sizes) > 0).any(axis=1)
    problems.add_each(np.flatnonzero(differs), tell, "Save each mask at the size of its image.")


def _check_not_the_truth(truth: LoadedTruth, parsed: ParsedSource) -> None:
    """Refuses predictions that are the truth's own files, because they would pass every gate."""
    files = () if parsed.is_apart_from_labels else parsed.places.files
    if shared := shared_file(files, truth.parsed.places.files):
        raise DataError(
            f"{Place(shared)}: is read both as the truth and as predictions, so the gates would "
            "compare the labels with themselves. Set `path` to the model's detections."
        )


def _check_one_run(truth: LoadedTruth, parsed: ParsedSource, boxes: Boxes) -> None:
    """Refuses files from two runs of a model, which would count each detection twice.

    Shards of one run each have their own images or their own labels. Two runs share both.
    """
    places, image, label = parsed.places, boxes.image, boxes.class_id
    if len(places.files) < 2 or parsed.box_files or not len(boxes):
        return
    is_shared = _in_several_files(image, places.file)
    if not is_shared.any() or not _in_several_files(label, places.file).any():
        return
    is_shared[_cut_images(image, places.file)] = False
    rows = np.flatnonzero(is_shared[image])
    cell = image[rows].astype(np.int64) * len(parsed.labels) + label[rows]
    _, first, kind = np.unique(cell, return_index=True, return_inverse=True)
    earlier = rows[first[kind]]
    if len(twice := np.flatnonzero(places.file[rows] != places.file[earlier])):
        one, other = int(earlier[twice[0]]), int(rows[twice[0]])
        raise DataError(
            f"{places.of(one)} and {places.of(other)} detect the same class in the image "
            f"{quoted(truth.dataset.images.ids[image[one]])}, so they look like two runs of the "
            "model. Make `path` include only one run. If they are parts of one run, join them "
            "into one file."
        )


def _in_several_files(key: Ints, file: Ints) -> Mask:
    """Gives one flag for each value of ``key``, which is set if rows of several files have it."""
    some_file = np.zeros(int(key.max()) + 1, file.dtype)
    some_file[key] = file
    return np.bincount(key[some_file[key] != file], minlength=len(some_file)) > 0


def _cut_images(image: Ints, file: Ints) -> Ints:
    """Gives the images that end one file and begin another, as when shards are cut by row count."""
    starts = np.flatnonzero(np.diff(file, prepend=-1))
    first, last = image[starts], image[np.roll(starts, -1) - 1]
    return np.intersect1d(first, last[last != first])


def _check_none_skipped(
    truth: LoadedTruth, source: Source, parsed: ParsedSource, position: Ints, problems: Problems
) -> None:
    """Refuses a file with another extension that may be the only one of an image or a class."""
    skipped = {path: name for path, name in parsed.skipped.items() if not has_extension(path)}
    if not skipped:
        return
    if source.file_format.one_file_per == "class":
        lost = _of_unread_classes(truth, source, parsed, skipped)
    elif parsed.box_files:
        found = truth.images.known.find_all(list(skipped.values()))
        at = truth.images.positions_of(found)
        is_lost = (at >= 0) & ~np.isin(at, position)
        lost = [path for path, flag in zip(skipped, is_lost, strict=True) if flag]
    else:
        return
    labels = set(map(os.path.realpath, truth.parsed.places.files)) if lost else ()
    lost = [path for path in lost if os.path.realpath(path) not in labels]
    problems.add_each(
        range(len(lost)),
        lambda row: (
            Place(lost[row]),
            f"is named like a {source.format} file, but is not read because of its extension",
        ),
        "If it has detections, give it the same extension as the other files. If not, choose the "
        "other files with a glob.",
    )


def _of_unread_classes(
    truth: LoadedTruth, source: Source, parsed: ParsedSource, skipped: dict[str, str]
) -> list[str]:
    """Gives the skipped files that are named after a class for which no file was read."""
    read = set(map(one_spelling, parsed.labels))

    def is_unread(name: str) -> bool:
        label = one_spelling(source.file_format.class_of_file(name))
        found = truth.classes.find(label)
        return label not in read and found is not None and found >= 0

    return [
        at for at, name in skipped.items() if is_unread(name) or is_unread(os.path.basename(at))
    ]
