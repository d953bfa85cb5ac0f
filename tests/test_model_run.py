import itertools
import json

import numpy as np
import pytest
from msgspec.structs import asdict

from pytest_detgate.matching import matcher
from pytest_detgate.model_run import Scope
from tests import oracle
from tests.matching.scenes import random_scene, run_of

SIZES = (
    "sizes: {thin: {max_width: 1, max_height: 5}, small: {max_side: 4, max_area: 12}, large: rest}"
)
NAMES = ["thin", "small", "large"]
SCOPES = [
    Scope(*parts) for parts in itertools.product([None, 0, 1], [None, *NAMES], [None, "even"])
]
MIN_SCORES = [0.375, 0.5]
IOUS = (0.5, 0.25, 0.75, 0.1)
RULES = [
    {},
    {"iou": 0.3, "sizes": {"thin": {"center_distance": 1.5}}},
    {"nwd": 0.6, "nwd_scale": 3, "sizes": {"small": {"nwd": 0.7}, "large": {"iou": 0.6}}},
]


def size(box):
    if box.width <= 1 and box.height <= 5:
        return "thin"
    return "small" if max(box.width, box.height) <= 4 and box.area <= 12 else "large"


def in_scope(box, scope):
    in_slice = scope.slice is None or box.image % 2 == 0
    return in_slice and scope.class_id in (None, box.class_id) and scope.size in (None, size(box))


def plain_fates(truths, detections, rules, protocol):
    scale = {"nwd_scale": rules["nwd_scale"]} if "nwd_scale" in rules else {}
    criteria = [scale | rules.get("sizes", {}).get(size(truth), rules) for truth in truths]
    return oracle.match(truths, detections, criteria, protocol)


def scenes(project, rules, protocol):
    rest = f"{SIZES}\nmatch: {json.dumps(rules | {'protocol': protocol})}"
    for seed in range(8):
        truths, detections = random_scene(seed)
        yield truths, detections, run_of(project, rest, truths, detections, MIN_SCORES, ious=IOUS)


@pytest.mark.parametrize("rules", RULES, ids=str)
@pytest.mark.parametrize("protocol", ["size-split", "voc", "caltech"])
def test_every_scope_equals_matching_only_the_deployed_detections(project, protocol, rules):
    for truths, detections, run in scenes(project, rules, protocol):
        kept = {row: d for row, d in enumerate(detections) if d.score >= MIN_SCORES[d.class_id]}
        fates = plain_fates(truths, list(kept.values()), rules, protocol)
        false = [row for row, fate in zip(kept, fates, strict=True) if fate == "false"]
        for scope in SCOPES:
            counted = [
                row
                for row, truth in enumerate(truths)
                if in_scope(truth, scope) and not (truth.ignored or truth.crowd)
            ]
            selection = run.select(scope)
            assert selection.hits.tolist() == [row for row in counted if row in fates]
            assert selection.misses.tolist() == [row for row in counted if row not in fates]
            assert selection.false_positives.tolist() == [
                row for row in false if in_scope(detections[row], scope)
            ]


@pytest.mark.parametrize("protocol", ["size-split", "voc", "caltech"])
def test_sizes_sum_to_the_total(project, protocol):
    for _, _, run in scenes(project, RULES[1], protocol):
        by_size = [asdict(run.select(Scope(size=name))) for name in NAMES]
        for kind, rows in asdict(run.select(Scope())).items():
            assert sorted(row for part in by_size for row in part[kind]) == rows.tolist()


@pytest.mark.parametrize("iou", [None, 0.1, 0.75])
def test_a_ranking_has_hits_by_their_truth_and_false_positives_by_their_own_size(project, iou):
    for truths, detections, run in scenes(project, RULES[1], "size-split"):
        fates = plain_fates(truths, detections, {"iou": iou} if iou else RULES[1], "size-split")
        by_score = sorted(range(len(detections)), key=lambda row: -detections[row].score)
        placed_by = {
            row: detections[row] if fates[row] == "false" else truths[fates[row]]
            for row in by_score
            if fates[row] != "dropped"
        }
        for scope in SCOPES:
            ranking = run.ranking(scope, iou)
            rows = [row for row, box in placed_by.items() if in_scope(box, scope)]
            assert ranking.rows.tolist() == rows
            assert ranking.is_hit.tolist() == [fates[row] != "false" for row in rows]
            assert ranking.images == (2 if scope.slice else 3)
            assert ranking.truths == sum(
                in_scope(truth, scope) and not (truth.ignored or truth.crowd) for truth in truths
            )


@pytest.mark.parametrize("protocol", ["size-split", "voc", "caltech"])
def test_the_points_of_many_ious_are_those_of_each_ranking(project, protocol):
    for (_, _, run), scope in itertools.product(scenes(project, RULES[1], protocol), SCOPES):
        for iou, hits, false in zip(IOUS, *run.points_at_ious(scope, IOUS), strict=True):
            is_hit = run.ranking(scope, iou).is_hit
            expected = (~is_hit).cumsum()[is_hit]
            assert false[np.diff(hits, prepend=0) > 0].tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("preset", "sides", "expected"),
    [
        ("coco", [32, 32.01, 96, 96.01], [0, 1, 1, 2]),
        ("ai-tod", [8, 8.01, 16, 32, 33], [0, 1, 1, 2, 3]),
        ("tinyperson", [0, 8, 12, 20, 32, 33], [0, 0, 1, 2, 3, 4]),
    ],
)
def test_a_preset_keeps_a_box_on_its_boundary_despite_float_noise(project, preset, sides, expected):
    truths = [oracle.Box((100.3, 500.7, 100.3 + side, 500.7 + side)) for side in sides]
    assert run_of(project, f"sizes: {preset}", truths, []).truth_size.tolist() == expected


@pytest.mark.parametrize("protocol", ["size-split", "voc", "coco", "caltech"])
@pytest.mark.parametrize("most_known", [0, 10**6])
def test_passes_that_share_one_search_equal_the_plain_loop(
    project, monkeypatch, protocol, most_known
):
    monkeypatch.setattr(matcher, "_MOST_KNOWN_PAIRS", most_known)
    for seed in range(3):
        truths, detections = random_scene(seed)
        rules = f"match: {{protocol: {protocol}, iou: 0.2}}"
        run = run_of(project, rules, truths, detections, ious=IOUS)
        for iou in IOUS:
            fates = oracle.match(truths, detections, {"iou": iou}, protocol)
            expected = {row: fate != "false" for row, fate in enumerate(fates) if fate != "dropped"}
            ranking = run.ranking(Scope(), iou)
            assert dict(zip(ranking.rows, ranking.is_hit, strict=True)) == expected, (seed, iou)
