"""Seeded scenes on a coarse grid, so that ties and exact thresholds are common."""

import random

import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.boxes import EVERY_CLASS, Boxes
from pytest_detgate.core.dataset import Dataset, Detections, Images
from pytest_detgate.model_run import ModelRun
from pytest_detgate.spec import load_spec
from tests.oracle import Box


def random_scene(seed, images=3, classes=2, truths=24, detections=45, field=14, side=7):
    """Detections are mostly truths moved a little. Some boxes have no area."""
    rng = random.Random(seed)

    def anywhere(side=side):
        x, y = rng.randrange(field), rng.randrange(field)
        edges = x, y, x + rng.randint(0, side), y + rng.randint(1, side)
        return Box(edges, rng.randrange(images), rng.randrange(classes))

    def truth():
        kind = rng.random()
        if kind < 0.08:
            crowd = anywhere(2 * side)._replace(crowd=True)
            return crowd._replace(class_id=EVERY_CLASS) if kind < 0.03 else crowd
        return anywhere()._replace(ignored=kind > 0.8)

    def near(box):
        x1, y1, x2, y2 = (edge + rng.choice([-1, 0, 0, 0, 1]) for edge in box.edges)
        return Box((x1, y1, max(x1, x2), max(y1, y2)), box.image, max(box.class_id, 0))

    labels = [truth() for _ in range(truths // 2)]
    labels += [
        near(rng.choice(labels))._replace(ignored=rng.random() < 0.2) for _ in range(truths // 2)
    ]
    found = [
        near(rng.choice(labels)) if rng.random() < 0.8 else anywhere() for _ in range(detections)
    ]
    rng.shuffle(labels)
    return labels, [box._replace(score=rng.randint(1, 6) / 8) for box in found]


def as_boxes(boxes, scale=1.0, shift=0.0):
    edges, *columns = ([box[field] for box in boxes] for field in range(len(Box._fields)))
    xyxy = np.array(edges, float).reshape(-1, 4) * scale + shift
    return Boxes(xyxy, **dict(zip(Box._fields[1:], columns, strict=True)))


def fates(matches):
    """In the oracle's terms."""
    return [
        truth if truth >= 0 else "false" if is_false else "dropped"
        for truth, is_false in zip(matches.truth_of.tolist(), matches.is_false, strict=True)
    ]


def run_of(project, rest, truths, detections, min_score=0.4, images=3, classes=2, ious=()):
    """Scenes hold crowds of every class, which few formats can write, so this skips the files."""
    spec = load_spec(project.scene({}, {}, f"{rest}\ngates: [{{max_misses: 0}}]"))
    dataset = Dataset(
        images=Images(
            [f"image{n}" for n in range(images)], np.full((images, 2), np.nan), [None] * images
        ),
        classes=[f"class{index}" for index in range(classes)],
        truths=as_boxes(truths),
        places=None,
        in_pixels=True,
        slices={"even": np.arange(images) % 2 == 0},
    )
    boxes = as_boxes(detections)
    output = Detections(boxes, None, boxes, dataset.classes, dataset.images, np.ones(images, bool))
    min_scores = np.broadcast_to(np.array(min_score, float), classes)
    rules = replace(spec.match_rules, other_ious=ious)
    return ModelRun("predictions", dataset, output, rules, min_scores)
