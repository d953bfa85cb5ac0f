"""The coco protocol against pycocotools itself, from the same files."""

import random

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

CLASSES = {3: "a", 8: "b"}
SIZES = ["all", "small", "medium", "large"]
MIN_SCORE = 0.5
SPEC = f"""
truth: {{format: coco, path: truth.json}}
predictions: {{format: coco, path: found.json}}
min_score: {MIN_SCORE}
sizes: coco
match: {{protocol: coco}}
gates:
  - {{class: [all, a, b], size: {SIZES}, min_ap: 0}}
  - {{class: [all, a, b], size: {SIZES}, name: range, iou: "0.5:0.95", min_ap: 0}}
  - {{class: [a, b], size: {SIZES}, min_true_positives: 0, max_misses: 0, max_false_positives: 0}}
"""


def random_files(seed):
    """Whole pixels on a grid of 8: many ties, and many boxes of exactly 32² or 96²."""
    rng = random.Random(seed)
    image_ids = rng.sample(range(1, 500), 7)
    with_truths, with_detections = image_ids[:5], image_ids[1:6]

    def anywhere(images):
        side = rng.choice([16, 24, 32, 32, 40, 88, 96, 96, 104])
        bbox = [8 * rng.randrange(4), 8 * rng.randrange(4), side, side + rng.choice([0, 0, 8])]
        return {"image_id": rng.choice(images), "category_id": rng.choice([3, 8]), "bbox": bbox}

    def near(box):
        bbox = [value + rng.choice([-8, 0, 0, 0, 4]) for value in box["bbox"]]
        return {"image_id": box["image_id"], "category_id": box["category_id"], "bbox": bbox}

    annotations = [anywhere(with_truths) for _ in range(90)]
    for number, box in enumerate(annotations, 1):
        area = box["bbox"][2] * box["bbox"][3] * rng.choice([1, 1, 1, 0.5])
        box.update(id=number, area=area, iscrowd=int(rng.random() < 0.06))
    seen = [box for box in annotations if box["image_id"] in with_detections]
    results = [near(rng.choice(seen)) for _ in range(120)]
    results += [anywhere(with_detections) for _ in range(40)]
    results += [anywhere(image_ids[1:2]) | {"category_id": 3} for _ in range(110)]
    rng.shuffle(results)
    truth = {
        "info": {},
        "images": [{"id": id, "file_name": f"{id}.jpg"} for id in image_ids],
        "categories": [{"id": id, "name": name} for id, name in CLASSES.items()],
        "annotations": annotations,
    }
    return truth, [box | {"score": rng.randint(1, 16) / 16} for box in results]


def reference_values(truth_path, results_path):
    truth = COCO(str(truth_path))
    reference = COCOeval(truth, truth.loadRes(str(results_path)), "bbox")
    reference.evaluate()
    reference.accumulate()
    values = {}
    for index, size in enumerate(SIZES):
        prefix = "" if size == "all" else f"{size}-"
        precision = reference.eval["precision"][:, :, :, index, -1]
        for name, classes in [("all", slice(None)), ("a", 0), ("b", 1)]:
            values[f"{name}::{prefix}min_ap"] = precision[0, :, classes].mean()
            values[f"{name}::range-{prefix}min_ap"] = precision[:, :, classes].mean()
        for category, name in CLASSES.items():
            cell = category, reference.params.areaRng[index]
            images = [e for e in reference.evalImgs if e and (e["category_id"], e["aRng"]) == cell]
            hits, misses, false = sum(map(image_counts, images))
            values[f"{name}::{prefix}min_true_positives"] = hits
            values[f"{name}::{prefix}max_misses"] = misses
            values[f"{name}::{prefix}max_false_positives"] = false
    return values


def image_counts(image):
    counted = (np.array(image["dtScores"]) >= MIN_SCORE) & ~image["dtIgnore"][0].astype(bool)
    hits = np.count_nonzero(counted & (image["dtMatches"][0] > 0))
    return np.array([hits, np.count_nonzero(image["gtIgnore"] == 0) - hits, counted.sum() - hits])


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("shift", [0, 3.3])
def test_counts_and_ap_equal_pycocotools(project, seed, shift):
    """Off the grid of whole pixels, the last bit of a float decides ties and thresholds."""
    truth, results = random_files(seed)
    for box in (*truth["annotations"], *results) if shift else ():
        x, y, width, height = box["bbox"]
        box["bbox"] = [round(v, 2) for v in (x + shift, y + shift, width * 0.8, height * 1.25)]
    paths = project.write("truth.json", truth), project.write("found.json", results)
    project.spec(SPEC)
    values = {name: gate.value for name, gate in project.gates().items()}
    assert values == pytest.approx(reference_values(*paths), abs=1e-9)
