"""Each benchmark's own ignore rules, against a plain loop of its toolkit, on synthetic files.

TrackEval and the KITTI devkit do not go by score. So their scenes are groups of boxes, far apart,
in which the order of the detections cannot change a count.
"""

import random
from itertools import product

import numpy as np
import pytest

from pytest_detgate.core.regions import half_covered, inside_one
from tests import oracle
from tests.formats.samples import plus
from tests.formats.test_other_formats import KITTI, MOT, VISDRONE, kitti_row, predictions
from tests.matching.scenes import as_boxes, random_scene
from tests.oracle import Box, iou

FRAMES = range(1, 7)
SEEDS = range(6)


def xywh(box):
    return f"{box.edges[0]},{box.edges[1]},{box.width},{box.height}"


def mot_results(detections):
    return "".join(f"{d.image},-1,{xywh(d)},{d.score},-1,-1,-1\n" for d in detections)


def tally(fates, truths):
    hits = sum(fate not in ("false", "dropped") for fate in fates)
    return hits, truths - hits, fates.count("false")


def groups(rng, most_truths):
    """Each group is one truth and some detections, or one detection and some truths."""
    for image, x in product(FRAMES, range(0, 1000, 100)):
        height = rng.choice([22, 24, 25, 27, 40])
        truths = rng.randint(0, most_truths)
        shifts = rng.sample(range(1, 17), truths) if truths > 1 else [0] * truths
        found = [0] if truths > 1 else rng.choices([0, 3, 9, 14], k=rng.randint(0, 3))
        low = height - rng.choice([0, 2])
        yield (
            [Box((x + dx, 10, x + dx + 30, 10 + height), image) for dx in shifts],
            [Box((x + dx, 10, x + dx + 30, 10 + low), image, score=rng.random()) for dx in found],
        )


def best_pair(truths, detections):
    pairs = product(truths, detections)
    return max((p for p in pairs if iou(*p) >= 0.5), key=lambda p: iou(*p), default=(None, None))


@pytest.mark.parametrize("name", ["MOT17-02", "MOT20-01"])
@pytest.mark.parametrize("seed", SEEDS)
def test_mot_counts_as_trackeval_does(data, seed, name):
    rng, rows, found, expected = random.Random(seed), [], [], np.zeros(3, int)
    distractors = {2, 7, 8, 12} | ({6} if name == "MOT20-01" else set())
    for truths, detections in groups(rng, most_truths=3):
        kinds = [(1, 1), (1, 1), (0, 2), (0, 7), (0, 8), (0, 12)]
        kinds += [(0, 1), (0, 3), (0, 6)] * (len(truths) == 1)
        kind = {truth: rng.choice(kinds) for truth in truths}
        rows += [f"{t.image},-1,{xywh(t)},{kind[t][0]},{kind[t][1]},1\n" for t in truths]
        found += detections
        truth, taker = best_pair(truths, detections)
        if truth and kind[truth][1] in distractors:
            detections = [box for box in detections if box is not taker]
        counted = [truth for truth in truths if kind[truth] == (1, 1)]
        hit = best_pair(counted, detections)[0] is not None
        expected += hit, len(counted) - hit, len(detections) - hit
    data.write({f"truth/{name}/gt/gt.txt": "".join(rows), f"out/{name}.txt": mot_results(found)})
    assert data.counts(MOT, predictions(MOT)) == tuple(expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_kitti_counts_misses_and_false_positives_as_its_devkit_does(data, seed):
    rng, files, misses, false = random.Random(seed), {}, 0, 0

    def write(folder, box, label, **more):
        spelt = rng.choice([label, label.lower(), label.upper()])
        path, edges = f"{folder}/{box.image}.txt", " ".join(map(str, box.edges))
        files[path] = files.get(path, "") + kitti_row(spelt, edges, **more)

    for truths, detections in groups(rng, most_truths=1):
        for box in detections:
            write("out", box, "Car", score=box.score)
        for truth in truths:
            label, occlusion = (
                rng.choice(["Car", "Car", "Van", "Tram", "DontCare"]),
                rng.randrange(3),
            )
            write("truth", truth, label, occlusion=occlusion)
            _, taker = best_pair([truth], detections)
            if label == "DontCare":
                detections = [box for box in detections if oracle.coverage(truth, box) <= 0.5]
            elif label != "Tram":
                detections = [box for box in detections if box is not taker]
            misses += label == "Car" and occlusion < 2 and truth.height >= 25 and not taker
        false += sum(box.height >= 25 for box in detections)
    truth = plus(KITTI, "count_if: {min_height: 25, attributes: {occlusion: [0, 1]}}")
    rest = "classes: [Car]\nignore_classes: rest"
    assert data.write(files).counts(truth, predictions(KITTI), rest=rest)[1:] == (misses, false)


def crowded(seed):
    """Gives truths, regions and detections that overlap each other in every way."""
    truths, detections = (
        [box._replace(image=box.image + 1) for box in boxes if box.area]
        for boxes in random_scene(seed, images=4, truths=90, detections=150, field=24)
    )
    regions = [
        box._replace(ignored=False) for box in random_scene(-1 - seed, 4, field=24, side=12)[0]
    ]
    regions = [box._replace(image=box.image + 1) for box in regions]
    return [box for box in truths if not box.crowd], regions, detections


def pixels(box):
    x1, y1, x2, y2 = box.edges
    return set(product([box.image], range(x1, x2), range(y1, y2)))


def is_half_covered(box, regions):
    return 2 * len(pixels(box) & set().union(*map(pixels, regions))) >= box.area > 0


def is_inside(box, region):
    (x1, y1, x2, y2), (left, top, right, bottom) = box.edges, region.edges
    return box.image == region.image and left < x1 and top < y1 and x2 < right and y2 < bottom


@pytest.mark.parametrize("iou", [0.3, 0.5, 0.7])
@pytest.mark.parametrize("seed", SEEDS)
def test_visdrone_counts_as_its_toolkit_does(data, seed, iou):
    truths, regions, detections = crowded(seed)
    rows = [f"{t.image},-1,{xywh(t)},{int(not t.ignored)},{t.class_id + 1},0,0\n" for t in truths]
    rows += [f"{box.image},-1,{xywh(box)},0,0,0,0\n" for box in regions]
    found = [f"{d.image},-1,{xywh(d)},{d.score},{d.class_id + 1},-1,-1\n" for d in detections]
    data.write({"truth/v.txt": "".join(rows), "out/v.txt": "".join(found)})
    truths, detections = (
        [box for box in boxes if not is_half_covered(box, regions)]
        for boxes in (truths, detections)
    )
    fates = oracle.match(truths, detections, {"iou": iou}, "caltech")
    expected = tally(fates, sum(not truth.ignored for truth in truths))
    assert data.counts(VISDRONE, predictions(VISDRONE), rest=f"match: {{iou: {iou}}}") == expected


@pytest.mark.parametrize("seed", SEEDS)
def test_uavdt_counts_as_its_toolkit_does(data, seed):
    truths, regions, detections = crowded(seed)
    truths, detections = (
        [Box(b.edges, b.image, 0, b.score) for b in x] for x in (truths, detections)
    )
    data.write(
        {
            "truth/M1_gt_whole.txt": "".join(f"{t.image},-1,{xywh(t)},3,4,2\n" for t in truths),
            "truth/M1_gt_ignore.txt": "".join(f"{r.image},1,{xywh(r)},1,-1,-1\n" for r in regions),
            "out/M1.txt": mot_results(detections),
        }
    )
    kept = [box for box in detections if not any(is_inside(box, region) for region in regions)]
    assert len(kept) < len(detections)
    expected = tally(oracle.match(truths, kept, {"iou": 0.7}), len(truths))
    assert data.counts(MOT, predictions(MOT), rest="match: {iou: 0.7}") == expected


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (0.1, 0.7), (1 / 640, 0)])
def test_neither_units_nor_chunks_decide_what_lies_in_the_regions(monkeypatch, scale, shift):
    monkeypatch.setattr("pytest_detgate.core.regions._PAIRS_AT_ONCE", 20)
    for seed in SEEDS:
        _, regions, boxes = crowded(seed)
        both = as_boxes(boxes, scale, shift), as_boxes(regions, scale, shift)
        assert half_covered(*both).tolist() == [is_half_covered(box, regions) for box in boxes]
        assert inside_one(*both).tolist() == [any(is_inside(b, r) for r in regions) for b in boxes]


@pytest.mark.parametrize("protocol", ["size-split", "voc", "coco", "caltech"])
@pytest.mark.parametrize("seed", range(3))
def test_lower_scores_change_nothing_and_every_row_is_accounted_for(data, seed, protocol):
    truths, regions, detections = crowded(seed)
    rows = [f"{t.image},-1,{xywh(t)},{'0,7' if t.ignored else '1,1'},1\n" for t in truths]
    data.write({"truth/v_gt.txt": "".join(rows), "truth/v_gt_ignore.txt": mot_results(regions)})

    def judged(detections):
        data.write({"out/v.txt": mot_results(detections)})
        data.spec(MOT, predictions(MOT), rest=f"min_score: 0.5\nmatch: {{protocol: {protocol}}}")
        record = data.project.evaluate().record
        assert record.truths + sum(record.not_counted.values()) == len(truths) + len(regions)
        assert record.models[0].detections + sum(record.models[0].dropped.values()) == len(
            detections
        )
        return data.project.counts()

    assert judged(detections) == judged([box for box in detections if box.score >= 0.5])
