"""The matching rules as plain loops over exact fractions, to hold the array code against."""

import math
from fractions import Fraction
from typing import NamedTuple

EVERY_CLASS = -1


class Box(NamedTuple):
    """Give edges as integers or Fractions, so that ties and thresholds are exact."""

    edges: tuple
    image: int = 0
    class_id: int = 0
    score: float = 0.0
    ignored: bool = False
    crowd: bool = False

    @property
    def width(self):
        return self.edges[2] - self.edges[0]

    @property
    def height(self):
        return self.edges[3] - self.edges[1]

    @property
    def area(self):
        return self.width * self.height


def exact(number):
    return Fraction(str(number))


def intersection(one, other):
    width = min(one.edges[2], other.edges[2]) - max(one.edges[0], other.edges[0])
    height = min(one.edges[3], other.edges[3]) - max(one.edges[1], other.edges[1])
    return max(width, 0) * max(height, 0)


def iou(one, other):
    shared = intersection(one, other)
    return shared and Fraction(shared) / (one.area + other.area - shared)


def coverage(crowd, detection):
    shared = intersection(crowd, detection)
    return shared and Fraction(shared) / detection.area


def squared_distance(one, other):
    x1, y1, x2, y2 = (own - its for own, its in zip(one.edges, other.edges, strict=True))
    return Fraction((x1 + x2) ** 2 + (y1 + y2) ** 2) / 4


def nwd(one, other, scale=12.8):
    shape = Fraction((one.width - other.width) ** 2 + (one.height - other.height) ** 2) / 4
    return math.exp(-math.sqrt(squared_distance(one, other) + shape) / scale)


def qualifies(truth, detection, criteria):
    """`criteria` is a dict with the keys of the spec's `match`."""
    criteria = criteria or {"iou": 0.5}
    if "iou" in criteria and iou(truth, detection) >= exact(criteria["iou"]):
        return True
    if (
        "nwd" in criteria
        and nwd(truth, detection, criteria.get("nwd_scale", 12.8)) >= criteria["nwd"]
    ):
        return True
    reach = criteria.get("center_distance")
    return reach is not None and squared_distance(truth, detection) <= exact(reach) ** 2


def match(truths, detections, criteria=None, protocol="size-split", max_detections=100):
    """Per detection: the row of the truth that it found, "false" or "dropped".

    `criteria` is one dict for all, or a list with a dict per truth.
    """
    if not isinstance(criteria, list):
        criteria = [criteria or {}] * len(truths)
    by_distance = any({"center_distance", "nwd"} & set(own) for own in criteria)
    fates, taken, seen = [None] * len(detections), set(), {}
    for row in sorted(range(len(detections)), key=lambda row: -detections[row].score):
        detection = detections[row]
        group = detection.image, detection.class_id
        seen[group] = seen.get(group, 0) + 1
        if protocol == "coco" and seen[group] > max_detections:
            fates[row] = "dropped"
            continue
        options = _options(truths, detection, criteria, protocol, by_distance)
        fates[row] = _choose(options, taken, protocol)
    return fates


def _options(truths, detection, criteria, protocol, by_distance):
    """(kind, row) of each truth that the detection fits, the best first."""
    options = []
    for row, truth in enumerate(truths):
        if truth.image != detection.image or truth.class_id not in (
            detection.class_id,
            EVERY_CLASS,
        ):
            continue
        if truth.crowd or (truth.ignored and protocol == "caltech"):
            share = coverage(truth, detection)
            if share >= exact(criteria[row].get("iou", 0.5)):
                options.append((-share, 0, -row, "crowd", row))
        elif qualifies(truth, detection, criteria[row]):
            distance = squared_distance(truth, detection) if by_distance else 0
            place = row if protocol == "voc" else -row
            kind = "ignored" if truth.ignored else "counted"
            options.append((-iou(truth, detection), distance, place, kind, row))
    return [option[-2:] for option in sorted(options)]


def _choose(options, taken, protocol):
    if protocol == "voc":
        best = [option for option in options if option[0] != "crowd"][:1]
        options = best + [option for option in options if option[0] == "crowd"]
    free = [(kind, row) for kind, row in options if row not in taken]
    for kind, row in free:
        if kind == "counted":
            taken.add(row)
            return row
    if free and free[0][0] == "ignored" and protocol == "coco":
        taken.add(free[0][1])
    return "dropped" if free else "false"
