"""Joins a model's parsed output to the `Dataset`."""

from __future__ import annotations

import os
import re
from itertools import compress
from pathlib import Path
from posixpath import dirname

import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.boxes import Boxes, Ints, Mask
from pytest_detgate.core.dataset import Detections, Images, Origin
from pytest_detgate.core.errors import DataError, Place, Problems, short_path
from pytest_detgate.core.image_ids import has_extension
from pytest_detgate.core.wording import listing, quoted
from pytest_detgate.dataset.build import LoadedTruth, check_no_image_is_called_classes
from pytest_detgate.dataset.labels import DROPPED, name_detections, one_spelling
from pytest_detgate.dataset.pictures import SIZE_REMEDY, check_sizes, in_pixels
from pytest_detgate.dataset.predicted_images import (
    check_covered,
    find_exactly,
    find_images,
    notes_on_coco_ids,
)
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.parsing.files import shared_file
from pytest_detgate.spec.root import Spec
from pytest_detgate.spec.sources import PredictionSource, Source

_ROLE = re.compile(
    r"gt|ground|(?:ground)?truths?|labels?|anno(?:tation)?s?|det(?:ection)?s?|pred(?:iction)?s?"
    r"|predicted|track(?:s|er|ed|ing)?|res(?:ult)?s?|out(?:put)?s?|model|baseline|candidate"
)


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
        if (
            source
            and source.file_format.one_file_per == spec.truth.file_format.one_file_per == "video"
        ):
            check_sequences(truth, parsed)
        position = find_images(truth.images, truth.parsed, parsed, problems)
    if source:
        check_no_image_is_called_classes(source, truth.images, problems)
        check_none_skipped(truth, source, parsed, position, problems)
        check_covered(truth.images, source, problems)
    label_map = name_detections(source, parsed, spec, truth.label_map, problems)

    boxes = parsed.boxes
    is_same_order = np.array_equal(position, np.arange(len(position)))
    seen = np.full(len(images), parsed.complete or bool(source and source.image_list))
    if parsed.image_files:
        seen[position[position >= 0]] = True
    outside = []
    if (position < 0).any():
        has_results = np.bincount(boxes.image, minlength=len(position)) > 0
        outside = list(compress(parsed.images, (position < 0) & (has_results | parsed.complete)))
        parsed = parsed.keep((position >= 0)[boxes.image])
    boxes = parsed.boxes
    image = boxes.image if is_same_order else position[boxes.image]
    boxes = boxes.with_columns(image=image, ignored=False, crowd=False, stated_area=None)
    if parsed.normalized:
        images = replace(images, size=truth.all_sizes())
    labelled = _in_truths_units(truth, parsed, boxes, problems)
    check_one_run(truth, parsed, labelled)

    class_id = truth.classes.of(parsed, label_map, problems)
    kept = class_id != DROPPED
    if kept.all():
        counted, places = labelled.with_columns(class_id=class_id), parsed.places
    else:
        counted, places = (
            labelled[kept].with_columns(class_id=class_id[kept]),
            parsed.places[kept],
        )
    return Detections(
        counted,
        places,
        labelled,
        [label or "" for label in label_map.labels],
        images,
        seen,
        origin=Origin(", ".join(map(short_path, source.path if source else ()))),
        outside=outside,
        notes=(*parsed.notes, *notes_on_coco_ids(truth.parsed, parsed)),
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

    return [
        path
        for path, name in skipped.items()
        if is_unread(name) or is_unread(os.path.basename(path))
    ]


def check_sequences(truth: LoadedTruth, parsed: ParsedSource) -> None:
    """Refuses predictions for a video that the truth lacks.

    Every video has a frame 1, so only its name shows which video the predictions are for.
    """
    ours = sorted(set(map(dirname, truth.images.known.ids)) - {""})
    theirs = {dirname(image): at for at, image in enumerate(parsed.images)}
    names = {name.rpartition("/")[2] for name in ours}
    files = truth.parsed.places.files
    if len(theirs) == len(files) == 1 and Path(files[0]).parent.name != "gt":
        one, other = _less_roles("".join(ours)), _less_roles(*theirs)
        if one == other or not one or not other:
            return
    for sequence, image in theirs.items():
        if sequence and names.isdisjoint(sequence.split("/")):
            path = parsed.places.of(int((parsed.boxes.image == image).argmax())).path
            has = listing(ours, 3) if ours else "one only"
            raise DataError(
                f"{Place(path)}: the sequence {quoted(sequence)} is not in the truth, which has "
                f"{has}. Name each file after its sequence, and narrow `path` to the truth's."
            )


def _less_roles(name: str) -> list[str]:
    """Gives the words of a file's name, without those that say what it holds, such as `results`."""
    return [word for word in re.findall(r"[^\W_]+", name.casefold()) if not _ROLE.fullmatch(word)]
