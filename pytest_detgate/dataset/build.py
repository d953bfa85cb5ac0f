"""Builds the `Dataset` from the parsed truth."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from pytest_detgate.core.boxes import Floats, Ints
from pytest_detgate.core.dataset import Dataset, Images
from pytest_detgate.core.duplicates import first_copies
from pytest_detgate.core.errors import DataError, Place, Problems
from pytest_detgate.core.frames import FrameIds, picked
from pytest_detgate.core.wording import counted, quoted
from pytest_detgate.dataset.image_files import (
    ImageFolder,
    check_sizes,
    complete_sizes,
    in_pixels,
    path_per_image,
)
from pytest_detgate.dataset.images import ImageSet, check_absent_has_a_set, choose_images
from pytest_detgate.dataset.labels import DROPPED, Classes, LabelMap, choose_classes, name_truths
from pytest_detgate.dataset.partial_labels import check_all_labelled, federated_labels
from pytest_detgate.dataset.renaming import renamed_image_files
from pytest_detgate.dataset.videos import (
    check_tracks,
    check_video_labels,
    notes_on_lengths,
    with_own_videos,
)
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.formats.parsing.tracks import tracks_among
from pytest_detgate.formats.parsing.values import as_text
from pytest_detgate.spec.root import Spec
from pytest_detgate.spec.sources import Source, TruthSource

_NAMES_TRIED = 100
_COPY = re.compile(r"(?: - Copy(?: \(\d+\))?| copy(?: \d+)?| \(copy\))$", re.MULTILINE)


class TruthSettings(Struct, frozen=True):
    """Everything in a spec that decides the ``Dataset``, and nothing else."""

    source: TruthSource
    stated: Sequence[str]
    """The source states these keys. Stating a default, such as ``frame_step: 1``, can matter."""
    classes: Mapping[str, Sequence[str]]
    ignore_classes: Sequence[str]
    protocol: str
    image_size: tuple[int, int] | None
    """The spec states this size on one of its sources."""
    image_folders: tuple[ImageFolder, ...]
    """The models' folders of image files give the image sizes that are missing."""
    metadata: Path | None
    model_paths: tuple[Path, ...]
    """The models' files are at these paths, so a search for lost label files skips them."""
    may_have_targets: bool
    """The spec may measure targets, so the attributes are searched for track ids."""

    @classmethod
    def of(cls, spec: Spec) -> TruthSettings:
        folders = tuple(filter(None, map(ImageFolder.of, spec.sources[1:])))
        keys = spec.classes, spec.ignore_classes, spec.match.protocol, spec.image_size
        others = spec.sources[1:] if spec.truth.absent == "background" else ()
        paths = tuple(path for source in others for path in source.path)
        may_have_targets = spec.has_video_metrics or spec.states("video")
        stated = sorted(spec.truth.stated)
        return cls(spec.truth, stated, *keys, folders, spec.metadata, paths, may_have_targets)


class LoadedTruth(Struct, frozen=True):
    """The ``Dataset``, with the indexes that are needed to join a model's output to it."""

    dataset: Dataset
    parsed: ParsedSource
    images: ImageSet
    label_map: LabelMap
    classes: Classes
    all_sizes: Callable[[], Floats]
    """This function gives sizes of shape (images, 2). It may have to open image files."""


def build_truth(
    settings: TruthSettings, whole: ParsedSource, problems: Problems, terminal: TextIO | None
) -> LoadedTruth:
    """Chooses the images and the classes, and puts the parsed truths on them."""
    source, is_unlabelled = settings.source, not whole.images
    whole = _with_whole_videos(settings, whole, terminal)
    check_video_labels(source, whole, problems)
    is_video = isinstance(whole.images, FrameIds)
    for key in () if is_video else filter(source.states, ("first_frame", "frame_step")):
        raise DataError(f"{source.at(key)}: `{key}` does nothing for still images. Remove it.")
    folder = ImageFolder.of(source)
    if folder:
        image_files = folder.image_files(whole.images)
    else:
        place = source.at("rename")
        image_files = renamed_image_files(
            whole.image_files or {}, source.renaming, place, whole.images
        )
    if not whole.images:
        from pytest_detgate.dataset.unlabelled import check_no_labels_are_meant

        check_no_labels_are_meant(source, whole, image_files, settings.model_paths)
    chosen = choose_images(source, whole, image_files, problems)
    check_all_labelled(source, whole, chosen, problems)
    check_no_image_is_called_classes(source, chosen, problems)
    _check_no_file_repeats_another(whole, problems)
    check_tracks(whole, problems)
    if whole.track is None and (is_video or settings.may_have_targets):
        whole = replace(whole, track=tracks_among(whole.attributes, whole.boxes.image))
    if not (source.image_list or image_files or whole.coco_ids or is_video):
        _check_no_image_is_a_copy(whole, chosen, problems)
    label_map = name_truths(source, whole, problems)
    classes = choose_classes(
        settings.classes,
        settings.ignore_classes,
        whole,
        label_map,
        source.file_format.ignores_case,
        is_unlabelled,
    )

    outside = "outside the set" if source.image_list else "without an image file"
    parsed = whole.drop(chosen.position[whole.boxes.image] < 0, f"on an image {outside}")
    rows = len(parsed.boxes)
    parsed = _with_neighbours(parsed, label_map, classes)
    copies = len(parsed.boxes) - rows
    class_id = classes.of(parsed, label_map, problems)
    parsed = parsed.drop(class_id == DROPPED, "of an ignored class")
    # pycocotools overwrites `ignore` with `iscrowd`.
    drops_ignore_flags = source.file_format.read_by_pycocotools and settings.protocol == "coco"
    boxes = parsed.boxes.with_columns(
        image=chosen.position[parsed.boxes.image],
        class_id=class_id[class_id != DROPPED],
        score=None,
        ignored=parsed.boxes.ignored & (not drops_ignore_flags),
    )

    path = path_per_image(chosen, image_files, Problems())
    images = with_own_videos(Images(chosen.ids, _stated_sizes(whole, chosen), path), chosen)
    fallbacks = settings.image_folders, settings.image_size
    all_sizes = cache(partial(complete_sizes, images, chosen, *fallbacks, terminal))
    if whole.normalized:
        images = replace(images, size=all_sizes())
    has_pixels = not whole.normalized or not np.isnan(images.size).all()
    if whole.normalized and has_pixels:
        check_sizes(boxes, images.size, whole, chosen, problems)
        boxes = in_pixels(boxes, images.size)

    flagged = {
        "marked as ignored": int(np.count_nonzero(boxes.ignored & ~boxes.crowd)) - copies,
        "crowd region": int(np.count_nonzero(boxes.crowd)),
    }
    dataset = Dataset(
        images=images,
        classes=classes.names,
        truths=boxes,
        places=parsed.places,
        in_pixels=has_pixels,
        find_class=classes.find,
        track=parsed.track,
        fields=Fields(whole.entries, chosen.position, len(images)),
        names=label_map.names,
        left_out=picked(chosen.known.ids, np.flatnonzero(chosen.position < 0)),
        not_counted={**parsed.dropped, **{reason: n for reason, n in flagged.items() if n}},
        federated=federated_labels(whole, chosen, label_map, classes),
    )
    if source.count_if and not problems:
        from pytest_detgate.dataset.count_if import with_count_if

        dataset = with_count_if(source.count_if, dataset, parsed)
    if not problems:
        dataset = replace(
            dataset, notes=(*_notes_on_truths(source, dataset), *notes_on_lengths(chosen))
        )
    return LoadedTruth(dataset, whole, chosen, label_map, classes, all_sizes)


def _with_whole_videos(
    settings: TruthSettings, truth: ParsedSource, terminal: TextIO | None
) -> ParsedSource:
    """Adds the lengths and the unlabelled videos that ``metadata`` and ``videos`` give."""
    source = settings.source
    if settings.metadata and (isinstance(truth.images, FrameIds) or not truth.images):
        from pytest_detgate.dataset.video_table import with_stated_videos

        truth = with_stated_videos(source, settings.metadata, truth)
    else:
        check_absent_has_a_set(source)
    if source.videos:
        from pytest_detgate.dataset.video_files import with_video_files

        truth = with_video_files(source, truth, terminal)
    return truth


def _stated_sizes(parsed: ParsedSource, images: ImageSet) -> Floats:
    if images.ids is parsed.images and parsed.image_sizes is not None:
        return parsed.image_sizes
    sizes = np.full((len(images.ids), 2), np.nan)
    if parsed.image_sizes is not None:
        position = images.position[: len(parsed.images)]
        sizes[position[position >= 0]] = parsed.image_sizes[position >= 0]
    return sizes


def _with_neighbours(parsed: ParsedSource, label_map: LabelMap, classes: Classes) -> ParsedSource:
    """Repeats the truths that ``parsed.forgives`` names as ignored truths of the other label.

    In KITTI a van is also an ignored car, unless the spec merges the two.
    """
    for label, other in parsed.forgives.items():
        forgiven = classes.find(other)
        if label not in label_map.labels or forgiven in (None, DROPPED, classes.find(label)):
            continue
        if other not in label_map.labels:
            label_map.labels.append(other)
        boxes = parsed.boxes
        repeated = np.flatnonzero(boxes.class_id == label_map.labels.index(label))
        rows = np.concatenate([np.arange(len(boxes)), repeated])
        is_copy = np.arange(len(rows)) >= len(boxes)
        class_id = np.where(is_copy, label_map.labels.index(other), boxes.class_id[rows])
        parsed = parsed.take(rows)
        boxes = parsed.boxes.with_columns(class_id=class_id, ignored=parsed.boxes.ignored | is_copy)
        parsed = replace(parsed, boxes=boxes)
    return parsed


def _check_no_file_repeats_another(parsed: ParsedSource, problems: Problems) -> None:
    """Refuses a truth that is in two files, because it would be counted twice."""
    places = parsed.places
    if len(places.files) > 1 and not parsed.box_files:
        first = first_copies(parsed.boxes)
        problems.add_each(
            np.flatnonzero(places.file[first] != places.file),
            lambda row: (places.of(row), f"this truth is also at {places.of(first[row])}"),
            "Make `path` include only one copy of the labels.",
        )


def _check_no_image_is_a_copy(parsed: ParsedSource, images: ImageSet, problems: Problems) -> None:
    """Refuses a file manager's copy of a label file, which would be one more image."""
    if not parsed.box_files or not _COPY.search("\n".join(images.ids)):
        return
    boxes, number = parsed.boxes, {name: at for at, name in enumerate(parsed.images)}
    for name in islice(filter(_COPY.search, images.ids), _NAMES_TRIED):
        copy, original = number.get(name), number.get(_COPY.sub("", name))
        if copy is not None and original is not None:
            own, theirs = boxes.xyxy[boxes.image == copy], boxes.xyxy[boxes.image == original]
            if np.array_equal(own, theirs):
                what = f"seems to be a copy of {Place(parsed.box_files[original])}"
                remedy = "Remove it. If it is a different image, give `truth` a `list` or `images`."
                problems.add(Place(parsed.box_files[copy]), what, remedy)


def check_no_image_is_called_classes(source: Source, images: ImageSet, problems: Problems) -> None:
    """Refuses an image named ``classes``, because a classes.txt is never read as boxes."""
    has_rows = source.file_format.one_file_per != "image" or "image" in (source.columns or ())
    if has_rows or ".txt" not in source.file_format.suffixes:
        return
    for image in images.ids.added if isinstance(images.ids, FrameIds) else images.ids:
        if image.rpartition("/")[2].lower() == "classes":
            what = f"the image {quoted(image)} would have its boxes in a classes.txt"
            problems.add(
                source.at(), what, "detgate never reads boxes from that file. Rename the image."
            )


def _notes_on_truths(source: Source, dataset: Dataset) -> Iterator[str]:
    """Gives notes on truths that count and may surprise: those with no area, and repeated ones."""
    truths = dataset.truths
    is_flat = truths.counted & (truths.area == 0)
    odd = {"of zero width or height, which no detection can overlap": is_flat}
    if tool := source.file_format.duplicates_dropped_by:
        is_copy = first_copies(truths) < np.arange(len(truths))
        odd[f"written twice, which detgate counts although {tool} does not"] = is_copy
    for what, is_odd in odd.items():
        if len(rows := np.flatnonzero(is_odd)):
            places = ", ".join(str(dataset.places.of(row)) for row in rows[:3].tolist())
            end = ", ..." if len(rows) > 3 else "."
            yield f"{counted(len(rows), 'truth')} {what}: {places}{end}"


class Fields(Mapping[str, Sequence[str | None]]):
    """The fields that a COCO file gives for its images, each with one value per image of the set.

    Most specs ask for none, so a field is converted to text only when it is looked up.
    """

    def __init__(self, entries: Sequence[Mapping[str, Any]], position: Ints, images: int) -> None:
        self._entries = entries
        self._position = position
        self._images = images

    @cached_property
    def _names(self) -> dict[str, None]:
        return dict.fromkeys(name for entry in self._entries for name in entry)

    def __getitem__(self, name: str) -> Sequence[str | None]:
        if name not in self._names:
            raise KeyError(name)
        values: list[str | None] = [None] * self._images
        for position, entry in zip(self._position.tolist(), self._entries, strict=False):
            if position >= 0:
                values[position] = as_text(entry.get(name))
        return values

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
