"""Guesses about which image each detection belongs to."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

import numpy as np

from pytest_detgate.core.boxes import Boxes
from pytest_detgate.core.dataset import Dataset
from pytest_detgate.matching import Reach, candidate_pairs
from pytest_detgate.sanity.misread.frames import frames_around
from pytest_detgate.sanity.misread.remedies import change_export
from pytest_detgate.sanity.misread.sample import PROBES, Guess, Sample, by_vote

_LAST_NUMBER = re.compile(r"(?<![0-9])([0-9]{1,18})(?=[^0-9]*$)")
_MOST_PAIRS = 10_000_000
_TELLING_IOU = 0.75


def frame_guesses(sample: Sample) -> Iterator[Guess]:
    """Guesses that each image has its neighbour's detections, by number or by position."""
    images, sampled = sample.run.dataset.images, sorted(set(sample.labelled.image.tolist()))
    for step in (-1, 1):
        by_place = {old: old + step for old in sampled if 0 <= old + step < len(images)}
        by_number = _neighbours(sample.run.dataset, sampled, step)
        for moves in [by_number] if by_number == by_place else [by_number, by_place]:
            shift = f"have their image ids shifted by one, too {'high' if step < 0 else 'low'}"
            yield from _moved(sample, moves, shift, weight=0.5)


def _neighbours(dataset: Dataset, some: list[int], step: int) -> dict[int, int]:
    """Maps some images to the next frame of their video, or else to the id with the next number."""
    images = dataset.images
    if images.video is not None:
        frames = frames_around(dataset, np.array(some))[1 + step].tolist()
        return {old: new for old, new in zip(some, frames, strict=True) if new >= 0}
    wanted = {name: old for old in some for name in _renumbered(images.ids[old], step)}
    return {wanted[name]: new for new, name in enumerate(images.ids) if name in wanted}


def _renumbered(name: str, step: int) -> Iterator[str]:
    """Adds ``step`` to the last number in an id, and spells it with and without leading zeros."""
    if found := _LAST_NUMBER.search(name):
        for width in (len(found[1]), 1):
            yield f"{name[: found.start()]}{int(found[1]) + step:0{width}}{name[found.end() :]}"


def image_guesses(sample: Sample) -> Iterator[Guess]:
    """Looks for each image's boxes among the truths of every other image."""
    truths = sample.run.truths[sample.run.truths.counted]
    probes = sample.read()[: min(PROBES, _MOST_PAIRS // max(len(truths), 1))]
    if not len(truths) or not len(probes):
        return
    # Among many truths, some fit any box by chance. The mirrored boxes show how many do.
    across = truths.xyxy[:, 0].min() + truths.xyxy[:, 2].max()
    mirrored = probes.xyxy[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (across, 0, across, 0)
    moves, votes = _best_images(truths, probes)
    if votes >= 3 * _best_images(truths, probes.with_columns(xyxy=mirrored))[1]:
        yield from _moved(sample, moves, "have wrong image ids", weight=1 / 3)


def _best_images(truths: Boxes, probes: Boxes) -> tuple[dict[int, int], int]:
    """Maps each image to the one whose truths fit most of its boxes, and counts those boxes."""
    fits: set[tuple[int, int]] = set()
    one, other = (boxes.with_columns(image=0) for boxes in (truths, probes))
    for pairs in candidate_pairs(one, other, Reach(_TELLING_IOU)):
        pairs = pairs[pairs.iou >= _TELLING_IOU]
        fits.update(zip(pairs.detection.tolist(), truths.image[pairs.truth].tolist(), strict=True))
        if len(fits) > 100 * PROBES:
            return {}, len(probes)
    return by_vote((int(probes.image[probe]), image) for probe, image in sorted(fits))


def _moved(
    sample: Sample, moves: Mapping[int, int], finding: str, weight: float
) -> Iterator[Guess]:
    ids = sample.run.dataset.images.ids
    moves = {old: new for old, new in moves.items() if old != new}
    if not moves:
        return
    image = np.array([moves.get(old, -1) for old in sample.labelled.image.tolist()])
    example = int(sample.labelled.image[image >= 0][0])
    change = "name each detection's image as the truth does"
    if sample.source.file_format.read_by_pycocotools:
        change = "give each row the `file_name` of its image"
    yield Guess(
        sample.read(image=image),
        f"{finding} (the boxes of {ids[example]!r} belong to {ids[moves[example]]!r})",
        change_export(sample.source, change),
        weight,
        sample.truths_of(image),
    )
