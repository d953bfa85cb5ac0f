"""Joins a model's parsed output to the `Dataset`."""

from __future__ import annotations

import os
from itertools import compress
from pathlib import Path
from posixpath import dirname

import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.boxes import Boxes, Ints, Mask
from pytest_detgate.core.dataset import Detections, Images, Origin
from pytest_detgate.core.errors import DataError, Place, Problems, short_path
from pytest_detgate.core.image_ids import ImageIndex, has_extension
from pytest_detgate.core.wording import listing, quoted
from pytest_detgate.dataset.build import LoadedTruth, check_no_image_is_called_classes
from pytest_detgate.dataset.labels import DROPPED, name_detections
from pytest_detgate.dataset.pictures import SIZE_REMEDY, check_sizes, in_pixels
from pytest_detgate.dataset.predicted_images import (
    check_covered,
    check_unproven,
    find_exactly,
    find_images,
)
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
    if parsed.complete:
        position = find_exactly(truth.images, parsed)
    else:
        check_not_the_truth(truth, parsed)
        if source and parsed.video_files:
            check_sequences(spec, truth, source, parsed)
        position = find_images(truth.images, truth.parsed, parsed, source, problems)
        if source is spec.predictions:
            check_unproven(truth.images, position, problems)
    if source:
        check_no_image_is_called_classes(source, truth.images, problems)
        check_none_skipped(truth, source, parsed, position, problems)
        check_covered(truth.images, source, problems)
    label_map = name_detections(source, parsed, spec, truth.label_map, problems)

    is_same_order = np.array_equal(position, np.arange(len(position)))
    seen = np.full(len(images), parsed.complete or bool(source and source.image_list))
    if source and source.file_format.one_file_per == "video":
        check_every_video_has_a_file(spec, truth, source, parsed, position, problems)
        seen[:] = True
    elif parsed.image_files:
        seen[position[position >= 0]] = True
    outside = []
    if (position < 0).any():
        has_results = np.bincount(parsed.boxes.image, minlength=len(position)) > 0
        outside = list(compress(parsed.images, (position < 0) & (has_results | parsed.complete)))
        parsed = parsed.drop(position[parsed.boxes.image] < 0, "on an image outside the set")
    boxes = parsed.boxes
    image = boxes.image if is_same_order else position[boxes.image]
    boxes = boxes.with_columns(image=image, ignored=False, crowd=False, stated_area=None)
    if parsed.normalized:
        images = replace(images, size=truth.all_sizes())
    labelled = _in_truths_units(truth, parsed, boxes, problems)
    check_one_run(truth, parsed, labelled)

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
        notes=parsed.notes,
        names=label_map.names if label_map.is_by_id else {},
        first_id=label_map.first_id,
        normalized=parsed.normalized,
    )


def _in_truths_units(
    truth: LoadedTruth, parsed: ParsedSource, boxes: Boxes, problems: Problems
) -> Boxes:
    """Scales normalised boxes to pixels if the truths are in pixels."""
    dataset = truth.dataset
    if not len(boxes) or parsed.normalized != dataset.in_pixels:
        return boxes
    if not parsed.normalized:
        what = "these boxes are in pixels, the truths are normalised, and no image size is known"
        problems.add(Place(parsed.places.files[0]), what, SIZE_REMEDY)
        return boxes
    sizes = truth.all_sizes()
    check_sizes(boxes, sizes, truth.parsed, truth.images, problems)
    return in_pixels(boxes, sizes)


def check_not_the_truth(truth: LoadedTruth, parsed: ParsedSource) -> None:
    """Refuses predictions that are the truth's own files, because they would pass every gate."""
    if shared := shared_file(parsed.places.files, truth.parsed.places.files):
        raise DataError(
            f"{Place(shared)}: is read both as the truth and as predictions, so the gates would "
            "compare the labels with themselves. Point `path` at the model's output."
        )


def check_one_run(truth: LoadedTruth, parsed: ParsedSource, boxes: Boxes) -> None:
    """Refuses files from two runs of a model, which would count each detection twice.

    Shards of one run divide the images or the labels among them, and two runs divide neither.
    """
    places, image, label = parsed.places, boxes.image, boxes.class_id
    if len(places.files) < 2 or parsed.image_files or not len(boxes):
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
            f"{quoted(truth.dataset.images.ids[image[one]])}, as two runs would. Narrow `path` "
            "to the files of one. If they are parts of one run, join them into one file."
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


def check_none_skipped(
    truth: LoadedTruth, source: Source, parsed: ParsedSource, position: Ints, problems: Problems
) -> None:
    """Refuses a file with another extension that may be the only one of an image or a class."""
    skipped = {path: name for path, name in parsed.skipped.items() if not has_extension(path)}
    if not skipped:
        return
    if source.file_format.one_file_per == "class":
        lost = _of_unread_classes(truth, source, parsed, skipped)
    elif parsed.image_files:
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
        lambda row: (Place(lost[row]), f"is named like a {source.format} file, and is not read"),
        "If it holds detections, give it the others' extension. If not, pick the others by a glob.",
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

    return [at for at, name in skipped.items() if is_unread(name) or is_unread(Path(at).name)]


def check_sequences(spec: Spec, truth: LoadedTruth, source: Source, parsed: ParsedSource) -> None:
    """Refuses predictions for a video that the truth lacks.

    Every video has a frame 1, so only its name shows which video the predictions are for.
    """
    if spec.truth.file_format.one_file_per != "video" or _is_lone_pair(spec, truth, source, parsed):
        return
    ours = sorted(set(map(dirname, truth.images.known.ids)) - {""})
    names = {name.rpartition("/")[2] for name in ours}
    for video in dict.fromkeys(map(dirname, parsed.images)):
        if video and names.isdisjoint(video.split("/")):
            raise DataError(
                f"{Place(parsed.video_files[video])}: the sequence {quoted(video)} is not in the "
                f"truth, which has {listing(ours, 3) if ours else 'one only'}. Name each file "
                "after its sequence, and narrow `path` to the truth's. To pair two lone files "
                "whatever their names, give each file itself as `path`."
            )


def _is_lone_pair(spec: Spec, truth: LoadedTruth, source: Source, parsed: ParsedSource) -> bool:
    """Says whether one file of results belongs to one file of labels, whatever their names."""
    files = truth.parsed.places.files
    if not len(files) == len(parsed.video_files) == 1 or Path(files[0]).parent.name == "gt":
        return False
    is_unnamed = "/" not in truth.images.known.ids[0]
    return is_unnamed or all(map(os.path.isfile, (*spec.truth.path, *source.path)))


def check_every_video_has_a_file(
    spec: Spec,
    truth: LoadedTruth,
    source: Source,
    parsed: ParsedSource,
    position: Ints,
    problems: Problems,
) -> None:
    """Refuses results that lack the file of a video. Each folder of the set's ids is a video."""
    ids = truth.images.ids
    folders = sorted({image.rpartition("/")[0] for image in ids})
    with_rows = {dirname(ids[image]) for image in position.tolist() if image >= 0}
    index = ImageIndex([folder.removesuffix("/img1") for folder in folders])
    named = set(index.find_all(list(parsed.video_files)).tolist())
    is_paired = len(folders) == 1 and (
        "" in parsed.video_files or _is_lone_pair(spec, truth, source, parsed)
    )
    lost = [at for at, name in enumerate(folders) if at not in named and name not in with_rows]
    problems.add_each(
        [] if is_paired or (folders == [""] and parsed.video_files) else lost,
        lambda at: (Place(source.path[0]), f"has no file for the video {quoted(index.ids[at])}"),
        "Export it. If the model found nothing in it, give it an empty file.",
    )
