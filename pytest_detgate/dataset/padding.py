"""Finds the images that were run twice to give every GPU an equal share, so that they count once.

A distributed sampler fills up its last shards with the first images of the set.
"""

from __future__ import annotations

from functools import cache, partial

import numpy as np

from pytest_detgate.core.boxes import Boxes, Floats, Ints, Mask
from pytest_detgate.core.duplicates import duplicate_groups, first_copies
from pytest_detgate.core.ordering import run_starts
from pytest_detgate.formats.parsed import ParsedSource
from pytest_detgate.spec.sources import Source

PADDING_REASON = "repeated to pad a shard"

_MOST_REPEATED_SHARE = 1 / 3
# In shards that were joined, more repeats than this are a second run that appended its rows.
_MOST_SHARE_IN_ONE_FILE = 0.03
_MOST_IN_A_SMALL_FILE = 7
_BEST_ROWS_COMPARED = 20
# In another batch, a model gives the same image file slightly different numbers.
_SHARE_OF_A_SIDE = 0.05
_SCORE_TOLERANCE = 0.05
# Within one file, more than this may be a duplicate that the model itself gave.
_NOISE_OF_A_SIDE = 0.01
_SCORE_NOISE = 0.005


@np.errstate(over="ignore")
def padding_rows(parsed: ParsedSource, position: Ints, source: Source) -> Mask | None:
    """Flags the rows that repeat an image as padding. It gives None if there are none.

    ``position`` is each parsed image's index in the set.
    """
    boxes = parsed.boxes
    # A tracker, and any model that writes a file for each video, takes the frames in order.
    if len(boxes) < 2 or parsed.video_files or "track" in (source.columns or ()):
        return None
    is_per_class = source.file_format.one_file_per == "class"
    found = None if parsed.box_files else _repeated_runs(parsed, position, is_per_class)
    if found is None and boxes.score is not None:
        found = _doubled_rows(boxes, boxes.image)
        # The sampler may have had the set's order, if that is another one.
        if found is None and position.min() >= 0 and (position[1:] <= position[:-1]).any():
            found = _doubled_rows(boxes, position[boxes.image])
    return found


def _doubled_rows(boxes: Boxes, rank: Ints) -> Mask | None:
    """Flags each second copy, if the first few images have every detection exactly twice.

    Padding looks like that after the rows are sorted, or appended to each image's file.
    ``rank`` puts the rows' images in order.
    """
    if not _are_pairs(boxes[np.flatnonzero(rank == rank.min())]).all():
        return None
    images = np.unique(rank)
    most = min(_most_in_one_file(len(images)), int(_MOST_REPEATED_SHARE * len(images)))
    rows = np.flatnonzero(rank <= images[most])
    single = rank[rows][~_are_pairs(boxes[rows])]
    rows = rows[rank[rows] < single.min()] if len(single) else rows[:0]
    copies = rows[first_copies(boxes[rows], by_score=True) < np.arange(len(rows))]
    # One row that is written twice is a duplicate like any other.
    return np.isin(np.arange(len(boxes)), copies) if len(copies) > 1 else None


def _are_pairs(boxes: Boxes) -> Mask:
    """Flags each detection that has exactly one copy, with the same score."""
    group = duplicate_groups(boxes, by_score=True)
    flags: Mask = np.bincount(group)[group] == 2
    return flags


def _repeated_runs(parsed: ParsedSource, position: Ints, is_per_class: bool) -> Mask | None:
    """Flags the later runs of an image, if each repeats the first.

    A *run* is some neighbouring rows of one file and one image.
    """
    boxes, file = parsed.boxes, parsed.places.file
    is_start = run_starts(boxes.image, file)
    most_keys = len(position) * (len(parsed.labels) if is_per_class else 1)
    if np.count_nonzero(is_start[1:]) > 2 * most_keys:  # The rows are not grouped by image.
        return None
    starts = np.flatnonzero(is_start)
    image, run_file = position[boxes.image[starts]].astype(np.int64), file[starts]
    key = image * len(parsed.labels) + boxes.class_id[starts] if is_per_class else image
    runs = np.flatnonzero(image >= 0)
    images = int(np.count_nonzero(np.bincount(image[runs])))
    shards = 0 if is_per_class else len(parsed.places.files)
    if len(runs) == images or not (is_per_class or _are_few(len(runs) - images, images, shards)):
        return None
    # Padding comes late in its shard, and the image that it repeats comes early in its own.
    nth_in_file = np.arange(len(starts)) - np.searchsorted(run_file, run_file)
    runs = runs[np.lexsort((nth_in_file[runs], key[runs]))]
    is_first = run_starts(key[runs])
    copies, originals = runs[~is_first], runs[is_first][is_first.cumsum() - 1][~is_first]
    if not nth_in_file[copies].all() or not _are_few(len(copies), int(is_first.sum()), shards):
        return None
    in_one_file = np.count_nonzero(run_file[copies] == run_file[originals])
    if in_one_file > _most_in_one_file(images):
        return None
    ends, is_padding = np.append(starts[1:], len(boxes)), np.zeros(len(boxes), bool)
    is_sorted = cache(partial(_is_sorted_by_score, parsed))
    for copy, original in zip(copies.tolist(), originals.tolist(), strict=True):
        one, other = (boxes[starts[run] : ends[run]] for run in (copy, original))
        # One row that is written again just where a shard was cut is a duplicate like any other.
        if len(one) == 1 and image[copy] == image[run_file == run_file[copy]].max():
            return None
        is_one_file = run_file[copy] == run_file[original]
        if is_one_file and is_sorted(run_file[copy]):
            return None
        if not (_are_nearly_equal if is_one_file else _are_alike)(one, other):
            return None
        is_padding[starts[copy] : ends[copy]] = True
    return is_padding


def _is_sorted_by_score(parsed: ParsedSource, file: int) -> bool:
    """Says whether a file's scores only fall, so that its order tells nothing about shards."""
    if parsed.boxes.score is None:
        return False
    score = parsed.boxes.score[parsed.places.file == file]
    return bool(score[0] > score[-1] and (score[1:] <= score[:-1]).all())


def padding_images(parsed: ParsedSource, found: Ints) -> list[int]:
    """Gives the parsed images that repeat an earlier one exactly, where each has a file or entry.

    ``found`` is each one's index among the truth's. Either every repeat is padding, or none is.
    """
    known = np.flatnonzero(found >= 0)
    _, first, kind = np.unique(found[known], return_index=True, return_inverse=True)
    is_copy = known != known[first[kind]]
    copies, originals = known[is_copy].tolist(), known[first[kind]][is_copy].tolist()
    if not copies or not _are_few(len(copies), len(first), 0):
        return []
    order = np.argsort(parsed.boxes.image, kind="stable")
    starts = parsed.boxes.image[order].searchsorted(np.arange(len(found) + 1))

    def boxes_of(image: int) -> Boxes:
        return parsed.boxes[order[starts[image] : starts[image + 1]]]

    are_equal = map(_are_equal, map(boxes_of, copies), map(boxes_of, originals))
    return copies if all(are_equal) else []


def _most_in_one_file(images: int) -> int:
    return max(_MOST_IN_A_SMALL_FILE, int(_MOST_SHARE_IN_ONE_FILE * images))


def _are_few(copies: int, images: int, shards: int) -> bool:
    return copies <= _MOST_REPEATED_SHARE * images or copies < min(shards, images)


def _are_equal(one: Boxes, other: Boxes) -> bool:
    return (
        np.array_equal(one.xyxy, other.xyxy)
        and np.array_equal(one.class_id, other.class_id)
        and (one.score is None or np.array_equal(one.score, np.asarray(other.score)))
    )


def _are_nearly_equal(one: Boxes, other: Boxes) -> bool:
    """Says whether two runs have the same rows, apart from the noise of another batch."""
    if one.score is None or other.score is None or len(one) != len(other):
        return _are_equal(one, other)
    return bool(
        np.array_equal(one.class_id, other.class_id)
        and np.allclose(one.score, other.score, rtol=0, atol=_SCORE_NOISE)
        and (np.abs(one.xyxy - other.xyxy) <= _NOISE_OF_A_SIDE * _sides(one)).all()
    )


def _sides(boxes: Boxes) -> Floats:
    """Gives the width, height, width and height of each box, to go with its four edges."""
    return np.tile(boxes.xyxy[:, 2:] - boxes.xyxy[:, :2], 2)


def _are_alike(one: Boxes, other: Boxes) -> bool:
    """Says whether most of the best detections of each are nearly the same as one of the other."""
    one, other = _best(one), _best(other)
    sides = _sides(one)[:, None]
    is_near = (np.abs(one.xyxy[:, None] - other.xyxy) <= _SHARE_OF_A_SIDE * sides).all(axis=2)
    is_near &= one.class_id[:, None] == other.class_id
    if one.score is not None and other.score is not None:
        is_near &= np.abs(one.score[:, None] - other.score) <= _SCORE_TOLERANCE
    return bool(is_near.any(axis=0).mean() >= 0.5 <= is_near.any(axis=1).mean())


def _best(boxes: Boxes) -> Boxes:
    if boxes.score is None:
        return boxes[:_BEST_ROWS_COMPARED]
    return boxes[np.argsort(-boxes.score, kind="stable")[:_BEST_ROWS_COMPARED]]
