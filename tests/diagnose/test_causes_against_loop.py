"""The causes on crowded random scenes, against a plain loop over the documented rules."""

import math
import random
from collections import Counter, namedtuple

import pytest

from pytest_detgate import Boxes, match

Box = namedtuple("Box", "image label xyxy score difficult")
MIN_SCORE = 0.4
CRITERIA = [{"iou": 0.5}, {"iou": 0.05}, {"center_distance": 5}, {"iou": 0.6, "nwd": 0.7}]


def random_scene(rng, images):
    truths, detections = [], []
    for image in range(images):
        for _ in range(rng.randint(1, 4)):
            x, y, side = rng.randint(0, 40), rng.randint(0, 25), rng.choice([3, 10, 20, 30])
            label = rng.randint(0, 1)
            truths.append(Box(image, label, (x, y, x + side, y + side), None, rng.random() < 0.1))
            for _ in range(rng.randint(0, 2)):
                dx, dy = (rng.choice([0, 0, 1, -2, 6, 15]) for _ in "xy")
                xyxy = (x + dx, y + dy, x + dx + side, y + dy + side + rng.choice([0, 0, 7]))
                said = label if rng.random() < 0.8 else 1 - label
                detections.append(Box(image, said, xyxy, rng.randint(1, 9) / 10, False))
    return truths, detections


def measures(truth, detection):
    (a1, b1, a2, b2), (x1, y1, x2, y2) = truth.xyxy, detection.xyxy
    shared = max(min(a2, x2) - max(a1, x1), 0) * max(min(b2, y2) - max(b1, y1), 0)
    area = (x2 - x1) * (y2 - y1)
    distance = math.hypot(a1 + a2 - x1 - x2, b1 + b2 - y1 - y2) / 2
    resize = math.hypot(a2 - a1 - x2 + x1, b2 - b1 - y2 + y1) / 2
    return {
        "iou": shared / (area + (a2 - a1) * (b2 - b1) - shared),
        "inside": shared / area,
        "distance": distance,
        "nwd": math.exp(-math.hypot(distance, resize) / 12.8),
    }


class Loop:
    """One image."""

    def __init__(self, truths, detections, criteria, protocol):
        self.truths, self.criteria, self.protocol = truths, criteria, protocol
        self.every = detections
        self.deployed = [box for box in detections if box.score >= MIN_SCORE]
        self.matches = self.match(self.deployed)

    def match(self, detections):
        truths = Boxes(
            [box.xyxy for box in self.truths],
            class_id=[box.label for box in self.truths],
            ignored=[box.difficult for box in self.truths],
        )
        found = Boxes(
            [box.xyxy for box in detections],
            class_id=[box.label for box in detections],
            score=[box.score for box in detections],
        )
        cap = {"max_detections": 2} if self.protocol == "coco" else {}
        return match(truths, found, protocol=self.protocol, **self.criteria, **cap)

    def fits(self, truth, detection):
        got, limits = measures(truth, detection), self.criteria
        return (
            got["iou"] >= limits.get("iou", 2)
            or got["nwd"] >= limits.get("nwd", 2)
            or got["distance"] <= limits.get("center_distance", -1)
        )

    def near(self, truth, detection):
        got, limits = measures(truth, detection), self.criteria
        allowed = max(limits.get("center_distance", 0), -12.8 * math.log(limits.get("nwd", 1)))
        return got["iou"] >= 0.1 or got["inside"] >= 0.5 or got["distance"] <= max(8, 2 * allowed)

    def false_cause(self, detection):
        """The cause and, for a poor fit, whether the closest truth is missed."""
        objects = [
            (row, truth)
            for row, truth in enumerate(self.truths)
            if not (truth.difficult and self.protocol == "caltech")
        ]
        fitting = {truth.label for _, truth in objects if self.fits(truth, detection)}
        if fitting:
            return "duplicate" if detection.label in fitting else "wrong class", False
        near = [
            (-(got := measures(truth, detection))["iou"] or got["distance"], row)
            for row, truth in objects
            if truth.label == detection.label and self.near(truth, detection)
        ]
        return ("poor fit", self.matches.is_missed[min(near)[1]]) if near else ("background", False)

    def miss_cause(self, row):
        truth = self.truths[row]
        for least in {box.score for box in self.every}:
            if not self.match([box for box in self.every if box.score >= least]).is_missed[row]:
                return "low score"
        causes = set()
        for number, box in enumerate(self.deployed):
            false = self.false_cause(box) if self.matches.is_false[number] else (None, False)
            if box.label != truth.label:
                causes |= (
                    {"wrong class"}
                    if self.fits(truth, box) and false[0] == "wrong class"
                    else set()
                )
            elif self.fits(truth, box):
                capped = self.protocol == "coco" and not self.matches.is_hit[number]
                causes.add("capped" if capped else "taken")
            elif self.near(truth, box) and false == ("poor fit", True):
                causes.add("poor fit")
        order = ["wrong class", "taken", "capped", "poor fit", "not detected"]
        return min(causes | {"not detected"}, key=order.index).replace("capped", "not detected")

    def mistakes(self):
        misses = [row for row, missed in enumerate(self.matches.is_missed) if missed]
        false = [box for row, box in enumerate(self.deployed) if self.matches.is_false[row]]
        return (
            Counter(self.miss_cause(row) for row in misses),
            Counter(self.false_cause(box)[0] for box in false),
        )


@pytest.mark.parametrize("protocol", ["size-split", "voc", "coco", "caltech"])
@pytest.mark.parametrize("criteria", CRITERIA, ids=str)
def test_every_images_causes_equal_the_loops(project, protocol, criteria):
    images = 60
    truths, detections = random_scene(random.Random(f"{protocol}{criteria}"), images)
    for name, boxes in (("truth", truths), ("found", detections)):
        rows = (
            (box.image, "ab"[box.label], *box.xyxy, box.score or int(box.difficult))
            for box in boxes
        )
        project.write(f"{name}.csv", "\n".join(",".join(map(str, row)) for row in rows))
    columns = "image, class, x1, y1, x2, y2"
    rules = {**criteria, "protocol": protocol} | (
        {"max_detections": 2} if protocol == "coco" else {}
    )
    project.spec(f"""
        truth: {{format: table, path: truth.csv, columns: [{columns}, difficult]}}
        predictions: {{format: table, path: found.csv, columns: [{columns}, score]}}
        min_score: {MIN_SCORE}
        match: {rules}
        slices: { {f"s{image}": {"images": str(image)} for image in range(images)} }
        gates: [{{class: all, slice: [all, each], max_misses: 0, max_false_positives: 0}}]
    """)
    gates = project.gates()
    seen = Counter()
    for image in range(images):
        own = ([box for box in boxes if box.image == image] for boxes in (truths, detections))
        expected = Loop(*own, criteria, protocol).mistakes()
        for key, causes in zip(("misses", "false_positives"), expected, strict=True):
            gate = gates[f"all::s{image}-max_{key}"]
            if gate.outcome == "failed" or gate.outcome == "passed":
                assert (gate.mistakes[0].causes if gate.mistakes else {}) == causes, (image, key)
            seen.update({(key, cause): count for cause, count in causes.items()})
    for key in ("misses", "false_positives"):
        gate = gates[f"all::max_{key}"]
        assert gate.mistakes[0].causes == {c: n for (kind, c), n in seen.items() if kind == key}
        assert gate.mistakes[0].total == gate.value
    assert len(seen) >= 7
