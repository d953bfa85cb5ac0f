"""Seeded synthetic validation sets, with the detections of a middling model."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pytest_detgate.core.boxes import Boxes

IOU = 0.5
FRAMES_PER_VIDEO = 50
CAMERAS = 20
FEWEST_IMAGES = 50


@dataclass(frozen=True)
class Shape:
    images: int
    classes: int
    truths: int
    detections: int
    image_size: tuple[int, int] = (640, 480)
    side: float = 60
    """The median box side, in pixels."""
    spread: float = 0.9
    """The standard deviation of the side's logarithm."""
    aspect: float = 1
    layout: str = "scattered"
    equal_scores: bool = False

    @property
    def class_names(self):
        return [f"class{index:03}" for index in range(self.classes)]

    def scaled(self, scale):
        """Fewer or more boxes, at the same number per image where there are several images."""
        if self.images > 1:
            scale = max(scale, FEWEST_IMAGES / self.images)
        counts = {name: getattr(self, name) for name in ("images", "truths", "detections")}
        counts = {name: max(1, round(count * scale)) for name, count in counts.items()}
        return replace(self, **counts, classes=max(1, min(self.classes, counts["truths"] // 10)))


WORKLOADS = {
    "drones": Shape(20_000, 1, 30_000, 100_000, (640, 512), side=10, spread=0.3),
    "coco-like": Shape(5_000, 80, 37_000, 500_000),
    "crowds": Shape(1_000, 1, 150_000, 500_000, (1920, 1080), side=50, spread=0.5, aspect=0.41),
    "large": Shape(50_000, 365, 750_000, 5_000_000, (1024, 768)),
}
AWKWARD = {
    "one-image": Shape(1, 1, 10_000, 10_000, (4000, 3000), side=20, spread=0.4),
    "one-column": Shape(1, 1, 10_000, 10_000, (100, 250_000), side=20, spread=0, layout="column"),
    "long-chain": Shape(1, 1, 10_000, 10_000, (200_200, 100), layout="chain"),
    "1000-classes": replace(WORKLOADS["coco-like"], classes=1_000),
    "equal-scores": replace(WORKLOADS["crowds"], equal_scores=True),
}


@dataclass(frozen=True)
class Scene:
    """Rows are in image order. Coordinates have two decimals and scores five."""

    images: list[str]
    classes: list[str]
    image_size: tuple[int, int]
    truths: Boxes
    detections: Boxes

    @cached_property
    def cameras(self):
        return sorted({image.split("_")[0] for image in self.images})


def make_scene(shape, seed=0, model=0):
    """Each `model` gives other, equally good detections of the same truths."""
    truths = _truths(shape, np.random.default_rng([seed, 0]))
    if shape.layout == "chain":
        scores = np.linspace(0.99, 0.01, len(truths)).round(5)
        detections = Boxes(truths.xyxy + np.array([8, 0, 8, 0]), score=scores)
    else:
        detections = _detections(shape, truths, np.random.default_rng([seed, 1, model]))
    videos = [index // FRAMES_PER_VIDEO for index in range(shape.images)]
    return Scene(
        [f"cam{video % CAMERAS:02}_v{video:04}_{index:06}" for index, video in enumerate(videos)],
        shape.class_names,
        shape.image_size,
        truths,
        detections,
    )


def _truths(shape, random):
    row = np.arange(shape.truths)[:, None]
    if shape.layout == "chain":  # Each box overlaps the next by two thirds.
        return Boxes(np.array([0, 0, 100, 100]) + row * [20, 0, 20, 0])
    if shape.layout == "column":
        return Boxes(np.array([40, 0, 60, 20]) + row * [0, 25, 0, 25])
    busyness = random.gamma(2, size=shape.images)
    image = np.sort(random.choice(shape.images, shape.truths, p=busyness / busyness.sum()))
    # Most objects of an image belong to a few classes, and every class occurs.
    themes = _classes(shape, (shape.images, 4), random)
    class_id = themes[image, np.minimum(random.geometric(0.5, shape.truths), 4) - 1]
    class_id[random.choice(shape.truths, shape.classes, replace=False)] = range(shape.classes)
    return Boxes(_anywhere(shape, shape.truths, random).round(2), image, class_id)


def _detections(shape, truths, random):
    """Good fits to most truths; then loose fits, fits of the wrong class, and background."""
    found = np.flatnonzero(random.random(len(truths)) < 0.85)[: shape.detections]
    extra = shape.detections - len(found)
    source = np.concatenate([found, random.integers(len(truths), size=extra)])
    kinds = random.choice([1, 2, 3, 4], extra, p=[0.3, 0.25, 0.1, 0.35])
    kind = np.concatenate([np.zeros(len(found), int), kinds])
    is_good, is_relabelled, is_background = kind == 0, (kind == 2) | (kind == 4), kind >= 3

    xyxy = _near(truths.xyxy[source], np.where(is_good, 0.08, 0.25), shape, random)
    xyxy[is_background] = _anywhere(shape, is_background.sum(), random).round(2)
    image, class_id = truths.image[source], truths.class_id[source]
    class_id[is_relabelled] = _classes(shape, is_relabelled.sum(), random)
    image[kind == 4] = random.integers(shape.images, size=(kind == 4).sum())
    score = np.concatenate([random.beta(4, 2, len(found)), random.beta(0.6, 8, extra)])
    score = np.full(len(score), 0.5) if shape.equal_scores else score.clip(0.001).round(5)
    order = np.argsort(image - score / 2, kind="stable")  # Exporters write the best first.
    return Boxes(xyxy[order], image[order], class_id[order], score[order])


def _classes(shape, count, random):
    frequency = 1 / np.arange(1, shape.classes + 1)
    return random.choice(shape.classes, count, p=frequency / frequency.sum())


def _anywhere(shape, count, random):
    side = shape.side * random.lognormal(0, shape.spread, (count, 1))
    stretch = np.sqrt(shape.aspect * random.lognormal(0, shape.spread / 2, (count, 1)))
    size = (side * np.hstack([stretch, 1 / stretch])).clip(2, shape.image_size)
    corner = random.random((count, 2)) * (shape.image_size - size)
    return np.hstack([corner, corner + size])


def _near(xyxy, looseness, shape, random):
    size = xyxy[:, 2:] - xyxy[:, :2]
    shift = random.normal(size=xyxy.shape) * looseness[:, None] * np.tile(size, 2)
    corner = (xyxy[:, :2] + shift[:, :2]).clip(0, np.subtract(shape.image_size, 1))
    far_corner = (xyxy[:, 2:] + shift[:, 2:]).clip(corner + 1, shape.image_size)
    moved = np.hstack([corner, far_corner]).round(2)
    # On the threshold itself, a format's rounding would decide the count.
    return np.where((abs(iou_of(xyxy, moved) - IOU) < 0.002)[:, None], xyxy, moved)


def iou_of(one, other):
    """Gives the IoU of two arrays of boxes, row by row."""
    shared = np.minimum(one[:, 2:], other[:, 2:]) - np.maximum(one[:, :2], other[:, :2])
    overlap = shared.clip(0).prod(axis=1)
    areas = sum((xyxy[:, 2:] - xyxy[:, :2]).prod(axis=1) for xyxy in (one, other))
    return overlap / (areas - overlap)
