"""On random videos in real files, each metric equals the plain loop and moves only one way."""

import itertools
import math
import random
from collections import defaultdict
from fractions import Fraction

import pytest
from msgspec.structs import asdict

from tests.gates.test_passing_scores import suggested
from tests.metrics.video import clips, plain_loop
from tests.metrics.video.scenes import LAYOUTS, PROTOCOLS, SCORES, Model, Scene, Scope, centred
from tests.oracle import Box

# No value breaches these limits, unless it is infinite.
LOOSE = {
    "missed_targets": 999,
    "missed_target_rate": "100%",
    "false_alarms": 999,
    "false_alarms_per_hour": "1e9",
    "time_to_detect": "1h",
    "dropout": "1h",
}
TIMES = ["time_to_detect", "dropout"]
OF_TARGETS = ["missed_targets", "missed_target_rate", *TIMES]
SCOPES = [
    "class: [all, each], size: [all, each]",
    "slice: each, size: [all, small]",
    "video: each, slice: [all, patchy]",
]
# The coco protocol compares floats as they fall, which normalised boxes would blur.
KINDS = [kind for kind in itertools.product(LAYOUTS, PROTOCOLS) if kind != ("yolo", "coco")]


def limits(metrics, suffixes=("",)):
    return ", ".join(f"max_{name}{end}: {LOOSE[name]}" for name in metrics for end in suffixes)


def every_gate(scene):
    """The limit on misses lets a class with no detections in a scope pass the others."""
    both = "", "_increase"
    counts = "min_targets: 0, max_new_missed_targets: 999, max_misses: 999"
    for scope in SCOPES:
        yield f"{scope}, {counts}, {limits(LOOSE, both)}"
        percentile = scene.random.choice([1, 25, 33.4, 50, 75, 90])
        yield f"{scope}, name: rank, percentile: {percentile}, {limits(TIMES, both)}"


def assert_equal_to_the_loop(result, candidate, baseline):
    gates = [gate for gate in result.gates if gate.metric != "misses"]
    assert sum(bool(gate.value) for gate in gates) > 50, gates[0].message
    for gate in gates:
        expected = candidate.gated(gate, baseline)
        assert gate.value == (None if expected is None else float(expected)), gate


@pytest.mark.parametrize(("seed", "kind"), list(enumerate(KINDS)), ids=str)
def test_every_metric_and_its_rise_equal_the_plain_loop(project, seed, kind):
    scene = Scene(seed, *kind)
    candidate, baseline = scene.model(), scene.model(min_score=0.2)
    scene.write(project, every_gate(scene), candidate, baseline)
    assert_equal_to_the_loop(project.evaluate(), candidate, baseline)


@pytest.mark.parametrize(("seed", "layout"), list(enumerate(LAYOUTS, 20)))
def test_a_stored_baseline_gives_the_same(project, seed, layout):
    scene = Scene(seed, layout)
    candidate, baseline = scene.model(), scene.model(min_score=0.4)
    scene.write(project, [limits(["dropout"], ["_increase"])], baseline)
    assert project.evaluate(update=True).update == "written"
    scene.write(project, every_gate(scene), candidate)
    assert_equal_to_the_loop(project.evaluate(), candidate, baseline)


@pytest.mark.parametrize(("seed", "layout"), list(enumerate(LAYOUTS, 50)))
def test_the_summary_and_each_failure_count_as_the_loop_does(project, seed, layout):
    scene = Scene(seed, layout)
    candidate, baseline = scene.model(min_score=0.5), scene.model(min_score=0)
    gate = "class: [all, uav], size: [all, small], max_false_alarms: 0, max_missed_targets: 0"
    scene.write(project, [gate], candidate, baseline)
    result = project.evaluate()
    summary = result.summary.video
    assert summary.hours == float(candidate.hours(Scope()))
    assert summary.targets == candidate.value("targets", Scope())
    for tally, model in (summary.candidate, candidate), (summary.baseline, baseline):
        for metric, value in asdict(tally).items():
            assert value == float(model.value(metric, Scope()))
    assert not result.passed
    for gate in (gate for gate in result.gates if gate.outcome == "failed"):
        listed = [count for group in gate.mistakes for count in group.videos]
        for video in scene.videos:
            scope = Scope.of(gate)._replace(video=video.name)
            counts = [count for count in listed if count.video == video.name]
            assert sum(c.total for c in counts) == (candidate.value(gate.metric, scope) or 0)
            assert {c.baseline for c in counts} <= {None, baseline.false_alarms(scope)}


def series_of(project, scene, gates, steps):
    """Measures copies of the first video, each with the next of some lists of detections."""
    scene.videos = [scene.videos[0]._replace(name=f"copy{at:03}") for at in range(len(steps))]
    model = Model(scene, {v.name: boxes for v, boxes in zip(scene.videos, steps, strict=True)}, 0)
    scopes = "video: each, size: [all, each], slice: [all, patchy]"
    scene.write(project, [f"{scopes}, {gate}" for gate in gates], model)
    series = defaultdict(list)
    for gate in project.evaluate().gates:
        if gate.value is not None and gate.metric != "misses":
            series[gate.id.replace(gate.video, "")].append(gate.value)
    assert all(len(values) == len(steps) for values in series.values())
    assert any(values[0] != values[-1] for values in series.values())
    return series.values()


@pytest.mark.parametrize("realarm", [0, 1, 3])
@pytest.mark.parametrize(("needed", "window"), [(2, 2), (3, 5), (9, 12)])
def test_busy_frames_raise_the_alarms_of_the_plain_loop(project, needed, window, realarm):
    rng = random.Random(window)
    videos = {
        name: [
            Box((x, y, x + 4, y + 4), frame)
            for frame in range(1, 41)
            for x, y in (rng.choices(range(100, 140), k=2) for _ in range(rng.randrange(9)))
        ]
        for name in "ab"
    }
    truths = [row for name in videos for row in clips.truth_rows("." * 40, name)]
    rows = [(name, box.image, "uav", *box.edges) for name in videos for box in videos[name]]
    keys = f"fps: 1, confirm: {needed} of {window}, realarm: {realarm}s, radius: 5"
    clips.write_clips(project, truths, rows, "max_false_alarms: 999", keys)
    rules = plain_loop.Rules(needed, window, realarm, 5)
    expected = sum(len(plain_loop.alarms(boxes, [], 1, rules)) for boxes in videos.values())
    assert clips.values(project) == {"max_false_alarms": expected}
    assert 0 < expected < len(rows)


@pytest.mark.parametrize("seed", range(30, 33))
def test_one_more_false_positive_never_lowers_the_false_alarms(project, seed):
    scene = Scene(seed)
    rng, frames = scene.random, scene.videos[0].frames
    # They crowd into one corner, far from every truth, and so confirm each other.
    false_positives = [
        centred(*rng.choices(range(20, 50), k=2), 4, rng.choice([4, 20]))._replace(image=place)
        for place in rng.choices(range(frames), k=40)
    ]
    steps = [false_positives[:count] for count in range(1, 41)]
    for values in series_of(project, scene, ["max_false_alarms: 999, max_misses: 999"], steps):
        assert values == sorted(values)


@pytest.mark.parametrize("seed", range(40, 44))
def test_one_hit_less_never_improves_a_target_metric(project, seed):
    scene = Scene(seed)
    hits = [box for box in scene.videos[0].truths if not box.ignored][:30]
    gates = [limits(OF_TARGETS), f"name: median, percentile: 50, {limits(TIMES)}"]
    steps = [hits[count:] for count in range(len(hits) + 1)]
    for values in series_of(project, scene, gates, steps):
        assert values == sorted(values)


def advice_case(scene, metric):
    """Gives a gate whose limits the model just meets at two scores, and the scores that pass."""
    rng, candidate, baseline = scene.random, scene.model(), scene.model(min_score=0.35)
    scope = Scope("uav", *map(rng.choice, [["all", "large"], ["all", "patchy"], ["all", "cam9"]]))
    percentile = rng.choice([50, 100]) if metric in TIMES else None
    gate, passing = f"class: uav, size: {scope.size}, slice: {scope.slice}", set(SCORES)
    gate += f", video: {scope.video}" + f", percentile: {percentile}" * bool(percentile)
    models = {score: candidate.at(score) for score in SCORES}
    for name in metric, rng.choice(["false_alarms", "false_alarms_per_hour"]):
        is_rise = name != "new_missed_targets" and rng.random() < 0.4
        measure = Model.rise if is_rise else Model.value
        values = {at: measure(models[at], name, scope, percentile, baseline) for at in SCORES}
        if None in values.values():
            return None
        # A limit is written with six decimals, and is neither negative nor infinite.
        limit = min(max(values[rng.choice(SCORES[1:7])], 0), 10**6)
        limit = Fraction(math.ceil(limit * 10**6), 10**6)
        written = f"{float(limit * 100):.4f}%" if name.endswith("rate") else f"{float(limit):.6f}"
        gate += f", max_{name}{'_increase' * is_rise}: {written}{'s' * (name in TIMES)}"
        passing -= {score for score, value in values.items() if value > limit}
    return gate, candidate, baseline, sorted(passing)


@pytest.mark.parametrize("metric", [*OF_TARGETS, "new_missed_targets"])
def test_the_advice_on_min_score_is_the_range_that_passes(project, metric):
    seen = set()
    for seed in range(8):
        scene = Scene(f"{metric} {seed}", protocol=PROTOCOLS[seed % 4])
        if not (case := advice_case(scene, metric)):
            continue
        gate, candidate, baseline, passing = case
        for score in SCORES[seed % 3 :: 3]:
            scene.write(project, [gate], candidate.at(score), baseline)
            result = project.evaluate()
            assert result.passed == (score in passing), result.gates
            for failed in (gate for gate in result.gates if gate.outcome == "failed"):
                assert suggested(" ".join(failed.advice)) == passing, failed.advice
                seen.add(bool(passing))
    assert True in seen
