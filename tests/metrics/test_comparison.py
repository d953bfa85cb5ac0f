import pytest

from pytest_detgate.metrics import comparison
from pytest_detgate.metrics.comparison import Comparison
from pytest_detgate.model_run import Scope
from tests import oracle
from tests.matching.scenes import random_scene, run_of
from tests.oracle import Box

SIZES = "sizes: {small: {max_area: 12}, large: rest}"
SCOPES = [Scope(), Scope(0, "small"), Scope(1, "large", "even")]


def compare(project, candidate, baseline, truths=(), rest=SIZES):
    return Comparison(
        run_of(project, rest, truths, candidate, 0.4),
        run_of(project, rest, truths, baseline),
    )


def strip(x, score=0.9, width=10):
    return Box((x, 0, x + width, 1), score=score)


@pytest.mark.parametrize("protocol", ["size-split", "voc", "coco", "caltech"])
@pytest.mark.parametrize("rule", ["iou: 0.2", "center_distance: 2"])
def test_a_model_compared_with_itself_has_nothing_new(project, protocol, rule):
    rest = f"{SIZES}\nmatch: {{protocol: {protocol}, {rule}}}"
    for seed in range(4):
        truths, detections = random_scene(seed, truths=8, detections=120)
        changes = compare(project, detections, detections, truths, rest)
        for scope in SCOPES:
            assert not len(changes.new_misses(scope))
            assert not len(changes.new_false_positives(scope))


@pytest.mark.parametrize(
    ("candidate", "baseline", "new"),
    [
        pytest.param([strip(1)], [strip(0)], [], id="moved a little"),
        pytest.param([strip(5)], [strip(0)], [0], id="moved away"),
        pytest.param([strip(0, width=13)], [strip(0, width=12)], [], id="grew into another size"),
        pytest.param([strip(0)], [strip(0, 0.1)], [0], id="was under the baseline's min_score"),
        pytest.param([strip(0)._replace(class_id=1)], [strip(0)], [0], id="another class"),
        pytest.param([strip(0)._replace(image=1)], [strip(0)], [0], id="another image"),
        pytest.param([strip(0, 0.5), strip(0)], [strip(0)], [0], id="one more duplicate"),
        pytest.param([strip(0)] * 2, [strip(0)] * 3, [], id="one duplicate fewer"),
        pytest.param([strip(1), strip(0, 0.5)], [strip(0)], [0], id="beside an unchanged box"),
        pytest.param([strip(0.1 + 0.2, width=0)], [strip(0.3, width=0)], [], id="no area"),
        pytest.param(
            [strip(x, 0.5 + x / 1000) for x in range(200)],
            [strip(x, 0.9 - x / 1000) for x in range(200)],
            [],
            id="a chain, scored the other way round",
        ),
    ],
)
def test_which_false_positives_are_new(project, candidate, baseline, new):
    assert compare(project, candidate, baseline).new_false_positives(Scope()).tolist() == new


def test_false_positives_pair_by_the_criteria_of_their_size(project):
    rest = SIZES + "\nmatch: {sizes: {small: {center_distance: 8}}}"
    candidate, baseline = ([strip(x), strip(x + 100, width=13)] for x in (8, 0))
    assert compare(project, candidate, baseline, rest=rest).new_false_positives(Scope()) == [1]


def plain_mistakes(truths, detections):
    kept = {row: box for row, box in enumerate(detections) if box.score >= 0.4}
    fates = dict(zip(kept, oracle.match(truths, list(kept.values())), strict=True))
    found = {fate for fate in fates.values() if not isinstance(fate, str)}
    return found, [row for row, fate in fates.items() if fate == "false"]


def test_changes_equal_the_plain_loop_and_sizes_add_up(project, monkeypatch):
    monkeypatch.setattr(comparison, "_AT_ONCE", 15)
    for seed in range(15):
        truths, both = random_scene(seed, truths=10, detections=160)
        candidate, baseline = both[:80], both[80:]
        (found, false), (was_found, was_false) = (
            plain_mistakes(truths, model) for model in (candidate, baseline)
        )
        old, changed = [baseline[row] for row in was_false], []
        old_by_score = sorted(range(len(old)), key=lambda place: -old[place].score)
        for row in sorted(false, key=lambda row: -candidate[row].score):
            twins = [place for place in old_by_score if old[place][:3] == candidate[row][:3]]
            if twins:
                old_by_score.remove(twins[0])
            else:
                changed.append(row)
        fates = oracle.match(
            [old[p] for p in sorted(old_by_score)], [candidate[r] for r in changed]
        )
        new = sorted(row for row, fate in zip(changed, fates, strict=True) if fate == "false")

        changes = compare(project, candidate, baseline, truths)
        assert changes.new_misses(Scope()).tolist() == sorted(was_found - found)
        assert changes.new_false_positives(Scope()).tolist() == new
        by_size = [changes.new_false_positives(Scope(size=name)) for name in ("small", "large")]
        assert sorted(row for rows in by_size for row in rows) == new
