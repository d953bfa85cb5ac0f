"""What is drawn for a mistake: its picture, and the truths and detections around it."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from PIL import Image

from pytest_detgate.boxes import Boxes, Floats, Ints, Mask
from pytest_detgate.errors import counted, listing
from pytest_detgate.evidence.crops import NoPicture, Window, cut, open_upright
from pytest_detgate.outcomes import Outcomes
from pytest_detgate.result.evidence import Crop, Outline, Role
from pytest_detgate.sources.dataset import ValidationSet

_MARGIN = 8
"""Pixels around a box, beside a quarter of its own size."""
_MARGIN_WITHOUT_PIXELS = 0.01
_MOST_OUTLINES_PER_ROLE = 6
_PICTURES_AT_ONCE = 4


@dataclass(frozen=True, eq=False)
class Subject:
    image: int
    box: Floats
    below: Floats | None
    """The detection under ``min_score`` that would have found it."""


class Scenes:
    """The outlines and the crop of each subject. Each picture is read once."""

    def __init__(
        self, candidate: Outcomes, baseline: Outcomes | None, subjects: Sequence[Subject]
    ) -> None:
        self.outlines: dict[Subject, tuple[Outline, ...]] = {}
        self.crops: dict[Subject, Crop | None] = {}
        self._set = candidate.validation_set
        on_image: dict[int, list[Subject]] = {}
        for subject in subjects:
            on_image.setdefault(subject.image, []).append(subject)
        self._layers = list(_layers(candidate, baseline, np.array(list(on_image))))
        # Pillow warns of odd metadata, which must not fail a run under -W error.
        with warnings.catch_warnings(), ThreadPoolExecutor(_PICTURES_AT_ONCE) as pool:
            warnings.simplefilter("ignore")
            problems = pool.map(self._draw, on_image, on_image.values())
            self.notes = _notes(self._set, dict(zip(on_image, problems, strict=True)))

    def _draw(self, image: int, subjects: Sequence[Subject]) -> str:
        """Gives the reason if the image has no picture to show."""
        try:
            picture, problem = open_upright(self._set.pictures[image]), ""
        except NoPicture as error:
            picture, problem = None, str(error)
        scale, margin = _units(self._set, image, picture)
        boxes = [(role, layer.xyxy[layer.image == image] * scale) for role, layer in self._layers]
        for subject in subjects:
            window = Window(subject.box * scale, margin)
            outlines = [one for role, edges in boxes for one in _outlines(role, edges, window)]
            if subject.below is not None:
                outlines.append(Outline("below", window.place(subject.below * scale)))
            self.outlines[subject] = tuple(outlines)
            self.crops[subject] = cut(picture, window) if picture else None
        return problem


def _layers(
    candidate: Outcomes, baseline: Outcomes | None, images: Ints
) -> Iterator[tuple[Role, Boxes]]:
    """The boxes on the given images, in the order in which they are drawn."""

    def on_images(boxes: Boxes, kept: Mask) -> Boxes:
        return boxes[kept & np.isin(boxes.image, images)]

    yield "ignored", on_images(candidate.truths, ~candidate.truths.counted)
    yield "truth", on_images(candidate.truths, candidate.truths.counted)
    yield "candidate", on_images(candidate.detections, candidate.deployed)
    if baseline:
        yield "baseline", on_images(baseline.detections, baseline.deployed)


def _outlines(role: Role, boxes: Floats, window: Window) -> list[Outline]:
    """The boxes in view that are most like the window's own."""
    edges = window.edges
    seen = boxes[(boxes[:, 2:] > edges[:2]).all(axis=1) & (boxes[:, :2] < edges[2:]).all(axis=1)]
    nearest = np.argsort(np.abs(seen - window.box).sum(axis=1), kind="stable")
    return [Outline(role, window.place(box)) for box in seen[nearest[:_MOST_OUTLINES_PER_ROLE]]]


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


def _notes(validation_set: ValidationSet, problems: dict[int, str]) -> tuple[str, ...]:
    if not any(validation_set.pictures):
        return ("Boxes are drawn alone. To see the pictures, give `truth` an `images` folder.",)
    images: dict[str, list[str]] = {}
    for image, problem in sorted(problems.items()):
        images.setdefault(problem, []).append(validation_set.images[image])
    return tuple(
        f"Boxes are drawn alone on {counted(len(ids), 'image')} whose picture {problem}: "
        f"{listing(ids, 3)}."
        for problem, ids in images.items()
        if problem
    )
