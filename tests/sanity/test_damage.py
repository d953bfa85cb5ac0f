"""Seeded whole exports, damaged in each way and left whole. docs/sanity.md has the full tables."""

import itertools
import re
import sys

import pytest

from benchmarks.sanity import DAMAGES, KINDS, ROLES, cost, raised_by_damage, raised_by_whole_exports

# The least damage that the docs claim to catch, and the checks that may catch it.
CAUGHT_FROM = {
    "tail lost": (0.04, {"gaps"}),
    "middle lost": (0.04, {"gaps"}),
    "a shard lost": (1 / 16, {"gaps"}),
    "files lost at random": (0.22, {"gaps"}),
    "cut": (0.4, {"cut"}),
    "scores in percent": (0.02, {"cut"}),
    "labels as detections": (0.04, {"leak"}),
    "written twice": (0.1, {"repeats"}),
    "class ids shifted": (1, {"misread", "gaps", "weak"}),
    "two names swapped": (0.15, {"misread"}),
    "a class lost": (0.05, {"gaps", "weak"}),
}


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("damage", DAMAGES)
def test_damage_is_caught_from_the_strength_that_the_docs_give(tmp_path, damage, role):
    least, checks = CAUGHT_FROM[damage]
    for seed, strength in enumerate(s for s in DAMAGES[damage].strengths if s >= least):
        raised = raised_by_damage(tmp_path, damage, strength, role, seed)
        if (damage, role) == ("written twice", "candidate"):
            assert not raised  # Its repeats are false positives, which earn no pass.
        else:
            assert raised & checks, strength


def test_at_most_one_in_a_hundred_pairs_of_whole_exports_is_refused(tmp_path):
    cases = list(itertools.product(KINDS, [0.001, 0.25], range(10)))
    refused = [case for case in cases if raised_by_whole_exports(tmp_path, *case)]
    assert len(refused) <= len(cases) / 100, refused


@pytest.mark.skipif(sys.platform == "win32", reason="the benchmark needs os.wait4")
def test_the_cost_is_measured_on_whole_runs(tmp_path):
    pytest.importorskip("psutil")
    heading, first_row = itertools.islice(cost(tmp_path, scale=0.001, rounds=1), 2)
    assert "| stills | videos |" in heading
    assert re.fullmatch(r"\| coco-like \| good( \| [\d.]+% \(\d+ ms on [\d.]+ s\))+ \|", first_row)
