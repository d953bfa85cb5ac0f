"""A seeded synthetic scene with a decent model, and ways to export it rightly and wrongly."""

import random
import re
from dataclasses import dataclass, replace

import yaml

NAMES = ["cat", "dog", "fox", "hen", "owl"]
LENIENT = [{"max_false_positives": 10_000, "max_misses": 10_000}]
STRICT = [{"max_misses": 0}]


@dataclass(frozen=True)
class Box:
    image: int
    label: int
    x1: float
    y1: float
    x2: float
    y2: float
    score: float = 1

    def scaled(self, x, y, left=0, top=0):
        edges = self.x1 * x + left, self.y1 * y + top, self.x2 * x + left, self.y2 * y + top
        return Box(self.image, self.label, *edges, self.score)

    def numbers(self, order):
        x1, y1, x2, y2 = self.x1, self.y1, self.x2, self.y2
        known = vars(self) | {"x": x1, "y": y1, "w": x2 - x1, "h": y2 - y1}
        known |= {"cx": (x1 + x2) / 2, "cy": (y1 + y2) / 2, "class": self.label}
        return [round(known[name], 6) for name in order.split()]


def scene(seed=0, images=12, sides=(12, 40), noise=0.06, labels=(1, 2, 3)):
    """Truths on 640x480 images, and detections that find most and add some strays."""
    rng = random.Random(seed)

    def anywhere(image):
        x, y = rng.randint(5, 590), rng.randint(5, 430)
        width, height = rng.randint(*sides), rng.randint(*sides)
        return Box(image, rng.choice(labels), x, y, x + width, y + height, rng.uniform(0.3, 0.99))

    def roughly(box):
        slack = noise * (box.x2 - box.x1)
        edges = (edge + rng.uniform(-slack, slack) for edge in box.numbers("x1 y1 x2 y2"))
        return Box(box.image, box.label, *edges, box.score)

    truths = [anywhere(image) for image in range(1, images + 1) for _ in range(4)]
    found = [roughly(box) for box in truths if rng.random() < 0.8]
    return truths, found + [anywhere(image) for image in range(1, images + 1)]


def relabelled(boxes, change):
    return [replace(box, label=change(box.label)) for box in boxes]


class Export:
    """Writes both sides, and keeps the spec as data so that a remedy can be applied to it."""

    def __init__(self, project, truths, sizes=lambda image: (640, 480)):
        self.project = project
        images = range(max(box.image for box in truths) + 2)
        document = {
            "images": [
                {"id": n, "file_name": f"f{n}.jpg", "width": sizes(n)[0], "height": sizes(n)[1]}
                for n in images
            ],
            "categories": [{"id": n, "name": name} for n, name in enumerate(NAMES)],
            "annotations": [{"id": n, **_coco_row(box, "x y w h")} for n, box in enumerate(truths)],
        }
        project.write("truth.json", document)
        self.spec = {"truth": {"format": "coco", "path": "truth.json"}, "min_score": 0}

    def lines(self, boxes, order, key="predictions", **source):
        rows = {}
        for box in boxes:
            rows.setdefault(f"f{box.image}", []).append(" ".join(map(str, box.numbers(order))))
        self.project.tables(key, rows)
        self.spec[key] = {"path": key, **source}
        return self

    def table(self, boxes, order, stated=None, **source):
        return self.lines(boxes, order, format="table", columns=(stated or order).split(), **source)

    def yolo(self, boxes, order="class cx cy w h score", **source):
        fractions = [box.scaled(1 / 640, 1 / 480) for box in boxes]
        return self.lines(fractions, order, format="yolo", **source)

    def coco(self, boxes, order="x y w h", key="predictions", **source):
        rows = [{**_coco_row(box, order), "score": box.score} for box in boxes]
        self.project.write(f"{key}.json", rows)
        self.spec[key] = {"format": "coco", "path": f"{key}.json", **source}
        return self

    def evaluate(self, gates, **options):
        self.project.spec(yaml.safe_dump({**self.spec, "gates": gates}, sort_keys=False))
        return self.project.evaluate(**options)

    def refusal(self, **options):
        """What stops a gate that any counts would pass."""
        gate = self.evaluate(LENIENT, **options).gates[0]
        assert gate.outcome == "error"
        return gate.message

    def advice(self, gates=STRICT):
        gate = self.evaluate(gates).gates[0]
        assert gate.outcome == "failed", gate.message
        return "\n".join(line for line in gate.advice if " seem to " in line)

    def miss_rate_after(self, message, key="predictions"):
        """Writes the spec lines that a message offers into one source."""
        for line in re.findall(r"`(\w+: [^`]+)`", message):
            self.spec[key] |= yaml.safe_load(line)
        result = self.evaluate(LENIENT)
        assert result.passed, result.gates[0].message
        return result.summary.total.candidate.miss_rate


def _coco_row(box, order):
    return {"image_id": box.image, "category_id": box.label, "bbox": box.numbers(order)}
