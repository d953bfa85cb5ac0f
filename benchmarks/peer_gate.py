"""The benchmark's gate as a user would write it on a peer. It runs beside a `gate.json`."""

import json
from pathlib import Path

import pytest

from benchmarks import peers

GATE = json.loads(Path("gate.json").read_text())


@pytest.fixture(scope="module")
def values():
    peer = GATE["peer"]
    data = peers.load(peer, GATE["truth"], GATE["predictions"])
    evaluation = peers.evaluator(peer, *data, GATE["for_ap"], GATE.get("full", False))
    evaluation.evaluate()
    if GATE["for_ap"]:
        found = peers.average_precisions(evaluation)
    else:
        misses, false_positives = peers.mistakes(peer, evaluation, *data)
        found = misses + false_positives
    by_name = dict(zip(GATE["limits"], found, strict=True))
    Path("answer.json").write_text(json.dumps({"values": by_name}))
    return by_name


@pytest.mark.parametrize(("name", "limit"), GATE["limits"].items())
def test_gate(values, name, limit):
    assert values[name] >= limit if "min_ap" in name else values[name] <= limit
