"""What is drawn for a mistake: its picture, and the truths and detections around it."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from msgspec import Struct
from PIL import Image

from pytest_detgate.boxes import Boxes, Floats, Mask
from pytest_detgate.errors import DataError, counted
from pytest_detgate.evidence.crops import Window, cut, open_upright
from pytest_detgate.outcomes import Outcomes
from pytest_detgate.result.evidence import Crop, Outline, Role
from pytest_detgate.sources.dataset import ValidationSet

_MARGIN = 8
_MARGIN_WITHOUT_PIXELS = 0.01
_MOST_OUTLINES_PER_ROLE = 6
_PICTURES_AT_ONCE = 4
_BYTES_OF_ALL_CROPS = 6_000_000


class Subject(Struct, frozen=True, eq=False):
    image: int
    box: Floats
    related: Floats | None = None
    """The box that shows the cause: a detection for a miss, a truth for a false positive."""
    related_is_below: bool = False
    """It is a detection under ``min_score``, of which no other is drawn."""


Scene = tuple[tuple[Outline, ...], Crop | None]


def draw_scenes(
    candidate: Outcomes, baseline: Outcomes | None, subjects: Sequence[Subject]
) -> tuple[list[Scene], tuple[str, ...]]:
    """A scene for each subject, and notes on why some have no picture. Pictures are read once."""
    validation_set = candidate.validation_set
    on_image: dict[int, list[Subject]] = {}
    for subject in subjects:
        on_image.setdefault(subject.image, []).append(subject)
    layers = _layers(candidate, baseline, list(on_image))
    most_bytes = _BYTES_OF_ALL_CROPS // max(len(subjects), 1)
    scenes: dict[Subject, Scene] = {}

    def draw(image: int) -> str | None:
        picture, problem = _picture(validation_set.pictures[image])
        scale, margin = _units(validation_set, image, picture)
        boxes = {role: layer.xyxy[layer.image == image] * scale for role, layer in layers.items()}
        for subject in on_image[image]:
            related = None if subject.related is None else subject.related * scale
            window = Window(subject.box * scale, related, margin)
            outlines = [
                outline
                for role, edges in boxes.items()
                for outline in _outlines(role, edges, window, related)
            ]
            if related is not None and subject.related_is_below:
                outlines.append(Outline("below", window.place(related)))
            crop = cut(picture, window, most_bytes) if picture else None
            scenes[subject] = tuple(outlines), crop
        return problem

    # Each thread saves and restores the warning filters; this puts them right afterwards.
    with warnings.catch_warnings(), ThreadPoolExecutor(_PICTURES_AT_ONCE) as pool:
        warnings.simplefilter("ignore")
        problems = list(filter(None, pool.map(draw, on_image)))
    notes = tuple(_notes(validation_set, list(on_image), problems))
    return [scenes[subject] for subject in subjects], notes


def _picture(path: Path | None) -> tuple[Image.Image | None, str | None]:
    """The picture, or why it could not be read, which never costs a verdict."""
    try:
        return open_upright(path) if path else None, None
    except DataError as error:
        return None, str(error)


def _layers(candidate: Outcomes, baseline: Outcomes | None, images: list[int]) -> dict[Role, Boxes]:
    """The boxes on the given images, in the order in which they are drawn."""

    def on_images(boxes: Boxes, kept: Mask) -> Boxes:
        return boxes[kept & np.isin(boxes.image, images)]

    layers: dict[Role, Boxes] = {
        "ignored": on_images(candidate.truths, ~candidate.truths.counted),
        "truth": on_images(candidate.truths, candidate.truths.counted),
        "candidate": on_images(candidate.detections, candidate.deployed),
    }
    if baseline:
        layers["baseline"] = on_images(baseline.detections, baseline.deployed)
    return {role: layer for role, layer in layers.items() if len(layer)}


def _outlines(
    role: Role, boxes: Floats, window: Window, related: Floats | None
) -> Iterator[Outline]:
    """The boxes in view that are most like the mistake or the box related to it."""
    seen = boxes[_touch(boxes, window.edges)]
    focus = np.array([window.box] if related is None else [window.box, related])
    unlikeness = np.abs(seen[:, None] - focus).sum(axis=2).min(axis=1)
    for rank, row in enumerate(np.argsort(unlikeness)[:_MOST_OUTLINES_PER_ROLE].tolist()):
        is_counterpart = role == "baseline" and rank == 0 and _touch(seen[row], window.box)
        is_bystander = bool(unlikeness[row] and not is_counterpart)
        yield Outline(role, window.place(seen[row]), is_bystander)


def _touch(boxes: Floats, box: Floats) -> Mask:
    x1, y1, x2, y2 = boxes.T
    touching: Mask = (x2 >= box[0]) & (y2 >= box[1]) & (x1 <= box[2]) & (y1 <= box[3])
    return touching


def _units(
    validation_set: ValidationSet, image: int, picture: Image.Image | None
) -> tuple[Floats, float]:
    """The factors from a box's edges to the picture's pixels, and a window's margin in those."""
    if picture is None:
        return np.ones(4), _MARGIN if validation_set.in_pixels else _MARGIN_WITHOUT_PIXELS
    if not validation_set.in_pixels:
        return np.array(picture.size * 2, dtype=float), _MARGIN
    # A picture of the stated shape but another size is a resized copy of the labelled one.
    across, down = np.array(picture.size) / validation_set.image_sizes[image].clip(1)
    is_resized = np.isclose(across, down, rtol=0.01)
    return np.array([across, down] * 2) if is_resized else np.ones(4), _MARGIN


def _notes(validation_set: ValidationSet, images: list[int], problems: list[str]) -> Iterator[str]:
    alone = "Boxes are drawn alone"
    if images and not any(validation_set.pictures):
        yield f"{alone}. To see the pictures, name their folder as `images` in `truth`."
    elif absent := sum(validation_set.pictures[image] is None for image in images):
        yield f"{alone} on {counted(absent, 'image')} whose picture was not found."
    if problems:
        unreadable = counted(len(problems), "image")
        yield f"{alone} on {unreadable} whose picture is unusable. {problems[0]}"
