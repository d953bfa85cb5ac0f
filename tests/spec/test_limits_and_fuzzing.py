"""No spec ends in a traceback, a hang or exhausted memory."""

import os
import random
import subprocess
import sys

import pytest

from pytest_detgate import SpecError

RICH = """
min_score: {uav: 0.25, bird: 0.5}
classes:
  uav: [drone]
  bird: []
sizes:
  small: {max_side: 10}
  large: rest
slices:
  night: {images: "night_*"}
sequence: '(.*)_\\d'
match: {iou: 0.3, sizes: {small: {center_distance: 3}}}
gates:
  - &first
    class: each
    size: [small, all]
    marks: [nightly]
    max_miss_rate: 8%
    confidence: 0.95
  - {<<: *first, name: again, xfail: known}
  - {class: uav, min_ap: 0.5, iou: "0.5:0.95", interpolation: 11-point}
  - {slice: night, max_false_positives_increase: 5%, max_new_misses: 0}
  - {average: images, min_precision: 0.5}
"""
GARBAGE = [*"{}[]:,-&*!|>%#'\"\n\t\0\\", "~", "<<", "1e999", "nan", "each", "all", "é", "? ", "${"]


def garble(text, rng):
    words = text.replace("\n", " \n").split(" ")
    for _ in range(rng.randint(1, 2)):
        here, there = rng.randrange(len(words)), rng.randrange(len(words))
        spot = rng.randint(0, len(words[here]))
        words[here] = rng.choice(
            [
                "",
                words[there],
                words[here] * 2,
                words[here][:spot],
                rng.choice(GARBAGE),
                words[here][:spot] + rng.choice(GARBAGE) + words[here][spot:],
            ]
        )
    data = bytearray(" ".join(words).encode())
    if rng.random() < 0.1:
        data[rng.randrange(len(data))] = rng.randrange(256)
    return bytes(data[: rng.randrange(len(data))] if rng.random() < 0.05 else data)


def test_garbled_specs_give_a_result_or_a_spec_error(project):
    truths = {"night_1": ["drone 0 0 8 8"], "day_1": ["bird 0 0 30 30"]}
    detections = {"night_1": ["uav 0.9 1 1 9 9"], "day_1": ["bird 0.6 50 0 80 30"]}
    path = project.scene(truths, detections, RICH, baseline=detections)
    text, rng, endings = path.read_text(), random.Random(0), set()
    assert project.evaluate().summary
    for _ in range(int(os.environ.get("DETGATE_FUZZ_CASES", "400"))):
        path.write_bytes(garble(text, rng))
        try:
            endings.add("counts" if project.evaluate().summary else "data error")
        except SpecError as error:
            endings.add(str(error).partition(":")[0])
    assert endings == {"counts", "data error", "gate.detgate.yaml"}


LAUGHS = "a0: &a0 [x]\n" + "".join(
    f"a{level}: &a{level} [{', '.join([f'*a{level - 1}'] * 9)}]\n" for level in range(1, 12)
)
CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
import pytest_detgate
try:
    pytest_detgate.evaluate(sys.argv[1])
except pytest_detgate.SpecError as error:
    print(error)
"""


def names(prefix, count):
    return [f"{prefix}{number}" for number in range(count)]


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")
@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        pytest.param("#" * 3_000_000, "limit of 2,000,000 bytes", id="size"),
        pytest.param("gates: " + "[" * 500_000, "limit of 32 levels", id="nesting"),
        pytest.param(LAUGHS, "limit of 500,000 values", id="aliases"),
        pytest.param(
            f"classes: {names('c', 20_000)}\n"
            f"slices: { {name: {'images': 'a'} for name in names('s', 2_000)} }\n"
            "gates: [{class: each, slice: each, max_misses: 0}]",
            "limit of 100,000 tests",
            id="items",
        ),
        pytest.param(
            f"gates: {[dict.fromkeys(names('max_mises', 50), 0)] * 1_000}",
            "unknown key",
            id="mistakes",
        ),
    ],
)
def test_a_spec_past_a_limit_is_refused_within_1_gb_and_10_seconds(project, rest, expected):
    path = project.scene({}, {}, rest)
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-c", CAPPED, path]
    run = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert expected in run.stdout
