"""Shapes on which a dense or a purely round-based matcher takes quadratic time or memory."""

import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from pytest_detgate import Boxes, match
from pytest_detgate.matching import Reach, candidate_pairs
from pytest_detgate.matching.greedy import Assignment

COUNT = 10_000
STEP = np.arange(COUNT)[:, None]
SQUARE = np.array([0, 0, 10, 10])
GRID = SQUARE + np.tile(np.hstack([STEP % 100, STEP // 100]) * 20, 2)
SHAPES = {
    "a grid": GRID,
    "one column": SQUARE + STEP * [0, 20, 0, 20],
    "one row": SQUARE + STEP * [20, 0, 20, 0],
    "one huge box among tiny ones": np.vstack([GRID[1:], [-1e6, -1e6, 1e6, 1e6]]),
    "two far clusters": GRID + (STEP % 2) * 1e12,
}


@pytest.mark.parametrize("shape", SHAPES)
def test_few_pairs_of_a_busy_image_are_scored(shape):
    truths, detections = Boxes(SHAPES[shape]), Boxes(SHAPES[shape][::-1] + 1)
    assert sum(map(len, candidate_pairs(truths, detections, Reach(0.01)))) < 40 * COUNT
    assert match(truths, detections, iou=0.01).truth_of.tolist() == list(range(COUNT))[::-1]


def test_a_long_chain_takes_few_rounds(monkeypatch):
    rounds, one_round = [], Assignment._accept_unrivalled
    monkeypatch.setattr(
        Assignment, "_accept_unrivalled", lambda *given: rounds.append(one_round(*given))
    )
    chain = np.array([0, 0, 100, 100]) + STEP * [30, 0, 30, 0]
    # Each detection prefers the truth that the one before it takes.
    matches = match(Boxes(chain), Boxes(chain - [20, 0, 20, 0]))
    assert matches.truth_of.tolist() == list(range(COUNT))
    assert len(rounds) < 100


def test_identical_boxes_match_in_bounded_memory():
    boxes = Boxes(np.tile(SQUARE, (2_000, 1)), score=0.5)
    tracemalloc.start()
    matches = match(boxes, boxes)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert matches.truth_of.tolist() == list(range(2_000))[::-1]
    assert peak < 100e6  # The 4,000,000 pairs' edges alone would take 256 MB.


def test_a_thousand_classes_on_one_spot_keep_apart():
    classes = np.random.default_rng(0).permutation(1_000)
    truths = Boxes(np.tile(SQUARE, (1_000, 1)), class_id=np.arange(1_000))
    detections = Boxes(np.tile(SQUARE, (20, 1)), class_id=classes[:20])
    assert match(truths, detections).truth_of.tolist() == classes[:20].tolist()


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits on a process")
@pytest.mark.parametrize(
    ("rows", "limit"),
    [(20_000, "50,000,000 candidate pairs"), (224_000, "50,000,000,000 truths times detections")],
)
def test_an_image_past_a_limit_is_refused_within_1_gb_and_10_s(project, rows, limit):
    spec = project.scene(
        {"calm": ["a 0 0 9 9"], "swarm": ["a 0 0 9 9"] * rows},
        {"swarm": ["a .9 0 0 9 8"] * rows},
        "gates: [{max_misses: 0}]",
    )
    code = (
        "import resource, sys, pytest_detgate\n"
        "resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))\n"
        "resource.setrlimit(resource.RLIMIT_CPU, (10, 10))\n"
        "gate = pytest_detgate.evaluate(sys.argv[1]).gates[0]\n"
        "print(gate.outcome, gate.message)"
    )
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    printed = subprocess.check_output(
        [sys.executable, "-c", code, spec], text=True, env=environment
    )
    assert printed.startswith("error")
    assert f"image 'swarm' is over the limit of {limit}" in printed
