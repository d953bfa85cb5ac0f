"""`video` as the scope of a gate, and the keys that go with limits in time."""

import pytest

from pytest_detgate import SpecError
from tests.videos import false_box, target, write


def three_videos():
    return [
        target("a", "HHHm"),
        target("b", "mmHH"),
        false_box("b", [9, 10]),
        false_box("sky", [1, 300]),
    ]


def test_each_video_gets_a_test_whose_id_has_it_after_the_slice(project):
    rest = """
        slices: {early: {images: '*/00000[12]'}}
        gates:
          - {video: each, max_misses: 1, max_false_alarms: 1}
          - {slice: early, video: [a], max_fppi: 0}
    """
    write(project, three_videos(), rest)
    assert {name: (gate.outcome, gate.value) for name, gate in project.gates().items()} == {
        "all::a-max_misses": ("passed", 1),
        "all::a-max_false_alarms": ("passed", 0),
        "all::b-max_misses": ("failed", 2),
        "all::b-max_false_alarms": ("passed", 1),
        "all::sky-max_misses": ("skipped", None),
        "all::sky-max_false_alarms": ("failed", 2),
        "all::early-a-max_fppi": ("passed", 0),
    }


@pytest.mark.parametrize(
    "limit",
    ["max_fppi: 9", "min_ap: 0", "max_false_positive_rate: 99%", "average: images, min_recall: 0"],
)
def test_a_video_has_the_value_of_a_slice_of_its_frames(project, limit):
    gates = f"[{{video: b, {limit}}}, {{slice: b, name: as, {limit}}}, {{{limit}}}]"
    write(project, three_videos(), f"slices: {{b: {{images: 'b/*'}}}}\ngates: {gates}")
    video, as_slice, pooled = (gate.value for gate in project.evaluate().gates)
    assert video == as_slice != pooled


def test_a_video_outside_the_slice_has_nothing_to_measure(project):
    gates = "[{slice: b, video: each, max_false_positives: 2}, {slice: b, video: a, max_fppi: 1}]"
    write(project, three_videos(), f"slices: {{b: {{images: 'b/*'}}}}\ngates: {gates}")
    gates = project.evaluate().gates
    assert [gate.outcome for gate in gates] == ["skipped", "passed", "skipped", "error"]
    assert "slice 'b', video 'a' has no frames" in gates[-1].message


def test_an_unknown_video_is_an_error_of_its_gate_alone(project):
    write(project, three_videos(), "gates: [{video: Sky, max_fppi: 1}, {max_misses: 3}]")
    unknown, other = project.evaluate().gates
    assert (unknown.outcome, other.outcome) == ("error", "passed")
    assert "there is no video 'Sky'. Did you mean 'sky'?" in unknown.message


@pytest.mark.parametrize("video", ["each", "a"])
def test_still_images_have_no_videos(project, video):
    rest = f"gates: [{{video: {video}, max_misses: 0}}]"
    project.scene({"a": ["UAV 0 0 9 9"]}, {"a": ["UAV 0.9 0 0 9 9"]}, rest)
    assert "gate.detgate.yaml:3: the set has no videos" in project.error()


def test_silence_in_a_video_earns_no_pass_unless_misses_are_limited(project):
    def outcome(gates):
        write(project, [target("a", "HHHH"), target("b", "mm")], f"gates: [{gates}]")
        return project.evaluate().gates[0].outcome

    alarms = "{video: b, max_false_alarms: 0}"
    assert outcome(alarms) == "error"
    assert outcome(alarms + ", {video: a, max_misses: 0}") == "error"
    assert outcome(alarms + ", {max_missed_targets: 1}") == "passed"


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("gates: [{max_dropout: 2}]", "must be a time in ms, s, min or h"),
        ("gates: [{max_dropout_increase: 5%}]", "must be a time"),
        ("gates: [{min_dropout: 2s}]", "would fail a better model"),
        ("gates: [{max_false_alarms_per_hr: 2}]", "Did you mean 'max_false_alarms_per_hour'"),
        ("gates: [{percentile: 0.9, max_dropout: 2s}]", "must be from 1 to 100"),
        ("gates: [{percentile: 90, max_misses: 2}]", "is for limits on time_to_detect and dropout"),
        ("gates: [{confidence: 95%, max_dropout: 2s}]", "`confidence` is for"),
        ("video: {confirm: 5 of 3}\ngates: [{max_dropout: 2s}]", "must be M of N frames"),
        ("video: {realarm: 10}\ngates: [{max_dropout: 2s}]", "must be a time"),
        ("video: {radius: -1}\ngates: [{max_dropout: 2s}]", "radius"),
    ],
)
def test_a_mistake_in_a_video_key_is_named(project, rest, message):
    write(project, three_videos(), rest)
    with pytest.raises(SpecError, match=message):
        project.evaluate()


@pytest.mark.parametrize("time", ["200ms", "0.2s", ".2 S", "200 ms"])
def test_a_time_is_exact_in_any_spelling(project, time):
    write(project, three_videos(), f"gates: [{{min_dropout: {time}, max_dropout: {time}}}]")
    assert project.evaluate().passed
