import numpy as np
import pytest

from pytest_detgate.matching import Reach, bit_tables, candidate_pairs, greedy, match, search
from tests import oracle
from tests.matching.scenes import as_boxes, fates, random_scene

PROTOCOLS = ["size-split", "voc", "coco", "caltech"]
CRITERIA = [
    {},
    {"iou": 0.01},
    {"iou": 0.25},
    {"iou": 0.6},
    {"iou": 1},
    {"center_distance": 0},
    {"center_distance": 2.5},
    {"nwd": 0.85},
    {"nwd": 0.5, "nwd_scale": 2},
    {"iou": 0.4, "center_distance": 1, "nwd": 0.9},
]


@pytest.fixture(params=["as shipped", "tiny steps"])
def step_sizes(request, monkeypatch):
    """Tiny steps take small scenes down the paths that only large ones reach."""
    if request.param == "tiny steps":
        monkeypatch.setattr(search, "_BATCH_LOAD", 60)
        monkeypatch.setattr(search, "_LOAD_STEP", 2)
        monkeypatch.setattr(greedy, "_FEW_PAIRS", 0)
        monkeypatch.setattr(search, "_WORDS_AT_ONCE", 25)
        monkeypatch.setattr(search, "_BYTES_AT_ONCE", 20)
        monkeypatch.setattr(bit_tables, "_EVEN_CELLS_UP_TO", 0)


@pytest.mark.usefixtures("step_sizes")
@pytest.mark.parametrize("criteria", CRITERIA, ids=str)
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_every_protocol_and_criterion_equals_the_plain_loop(protocol, criteria):
    options = {"protocol": protocol} | ({"max_detections": 9} if protocol == "coco" else {})
    for seed in range(6):
        truths, detections = random_scene(f"{seed} {criteria}", images=1 + seed % 3)
        expected = oracle.match(truths, detections, criteria, **options)
        matches = match(as_boxes(truths), as_boxes(detections), **criteria, **options)
        assert fates(matches) == expected, seed
        assert matches.detection_of.tolist() == [
            expected.index(row) if row in expected else -1 for row in range(len(truths))
        ]
        assert matches.is_missed.tolist() == [
            not (truth.ignored or truth.crowd or row in expected)
            for row, truth in enumerate(truths)
        ]


@pytest.mark.usefixtures("step_sizes")
@pytest.mark.parametrize("protocol", ["size-split", "voc", "caltech"])  # coco keeps pycocotools'.
@pytest.mark.parametrize(
    ("scale", "shift"),
    [(0.1, 0.7), (1 / 640, 0), (1.01, 4000.37), (0.3, -2.1), (1, -1e12), (1e30, 0), (1e-30, 0)],
)
def test_neither_units_nor_float_noise_decide_a_match_or_a_tie(protocol, scale, shift):
    for seed in range(3):
        truths, detections = random_scene(f"{seed} {scale}", images=1)
        criteria = {"iou": [0.5, 0.25, 1][seed % 3]}
        expected = oracle.match(truths, detections, criteria, protocol)
        moved = as_boxes(truths, scale, shift), as_boxes(detections, scale, shift)
        assert fates(match(*moved, **criteria, protocol=protocol)) == expected, seed


@pytest.mark.usefixtures("step_sizes")
def test_float_noise_does_not_decide_a_distance():
    for seed in range(20):
        truths, detections = random_scene(seed, images=1)
        expected = oracle.match(truths, detections, {"center_distance": 2.5})
        moved = as_boxes(truths, 0.1, 333.3), as_boxes(detections, 0.1, 333.3)
        assert fates(match(*moved, center_distance=0.25)) == expected, seed


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_lower_scores_never_change_the_fate_of_higher_ones(protocol):
    options = {"protocol": protocol} | ({"max_detections": 9} if protocol == "coco" else {})
    for seed in range(10):
        truths, detections = map(as_boxes, random_scene(seed, images=1))
        everything = fates(match(truths, detections, iou=0.25, **options))
        for least in np.unique(detections.score):
            kept = np.flatnonzero(detections.score >= least)
            alone = fates(match(truths, detections[kept], iou=0.25, **options))
            assert alone == [everything[row] for row in kept]


def test_images_of_few_and_of_many_truths_together_equal_the_plain_loop():
    truths, detections = random_scene(0, 4, 3, truths=520, detections=300, field=25)
    truths = [truth for row, truth in enumerate(truths) if row % 4 <= truth.image]
    expected = oracle.match(truths, detections, {"iou": 0.1})
    assert fates(match(as_boxes(truths), as_boxes(detections), iou=0.1)) == expected


@pytest.mark.usefixtures("step_sizes")
@pytest.mark.parametrize("same_class", [True, False])
@pytest.mark.parametrize("distance", [None, 5])
def test_the_candidates_hold_all_pairs_that_overlap_or_are_close(same_class, distance):
    for seed in range(5):
        truths, detections = random_scene(seed)
        expected = {
            (row, its_row): (float(oracle.iou(truth, box)), oracle.nwd(truth, box))
            for row, truth in enumerate(truths)
            for its_row, box in enumerate(detections)
            if truth.image == box.image and (truth.class_id == box.class_id or not same_class)
            if oracle.iou(truth, box) or (distance and oracle.squared_distance(truth, box) <= 25)
        }
        boxes = as_boxes(truths), as_boxes(detections)
        chunks = [
            pairs[(pairs.iou > 0) | (pairs.distance <= (distance or -1))]
            for pairs in candidate_pairs(*boxes, Reach(0, distance), same_class=same_class)
        ]
        found = [
            pair
            for pairs in chunks
            for pair in zip(
                pairs.truth,
                pairs.detection,
                pairs.iou,
                np.exp(-pairs.wasserstein / 12.8),
                strict=True,
            )
        ]
        assert sorted(pair[:2] for pair in found) == sorted(expected)
        np.testing.assert_allclose([p[2:] for p in found], [expected[p[:2]] for p in found])


@pytest.mark.usefixtures("step_sizes")
@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("in_order", [True, False])
@pytest.mark.parametrize("spacing", [1, 7, 10**15])
def test_many_detections_a_truth_with_any_ids_equal_the_plain_loop(protocol, in_order, spacing):
    """Here the best scores are matched first, and the rest meet only the truths that are left."""
    for seed in range(3):
        truths, detections = (
            [box._replace(image=box.image * spacing) for box in boxes]
            for boxes in random_scene(seed, images=5, classes=1 + 9 * seed, detections=120)
        )
        if in_order:
            truths = sorted((t for t in truths if not t.ignored), key=lambda box: box.image)
            detections.sort(key=lambda box: (box.image, -box.score))
        expected = oracle.match(truths, detections, {"iou": 0.2}, protocol)
        matches = match(as_boxes(truths), as_boxes(detections), iou=0.2, protocol=protocol)
        assert fates(matches) == expected, seed
