"""What a failure and the summary say about video."""

import json

import pytest

from pytest_detgate.reports.text import gate_text, video_lines
from tests.videos import false_box, target, write


def listed(gate, group=0):
    spans = (mistake.span for mistake in gate.mistakes[group].first)
    return [(span.video, span.first, span.last, span.seconds, span.what) for span in spans]


def only_gate(project):
    (gate,) = project.evaluate().gates
    assert gate.outcome == "failed", gate.message
    return gate


def test_misses_are_spans_with_the_worst_video_first(project):
    videos = [target("a", "HmmmmHHHHH"), target("b", "mmHmmmHlHH")]
    write(project, videos, "gates: [{max_miss_rate: 0}]")
    gate = only_gate(project)
    assert listed(gate) == [
        ("b", 4, 6, 0.3, "lost"),
        ("b", 1, 2, 0.2, "lost"),
        ("b", 8, 8, 0.1, "lost"),
        ("a", 2, 5, 0.4, "lost"),
    ]
    text = gate_text(gate)
    assert "  b  frames 4-6 (0.3 s)  lost  UAV  not detected  10x10 at 100,0\n" in text
    assert "  b  frame 8 (0.1 s)     lost  UAV  low score     10x10 at 100,0; 0.30\n" in text
    assert "By video: b 6, a 4" in text
    assert "95% interval of this rate over 2 videos" in text


def test_a_span_goes_on_while_its_target_is_out_of_view_and_ends_with_its_target(project):
    videos = [target("a", "Hm....mm"), target("a", "........mH", track=2), target("b", "mH")]
    write(project, videos, "gates: [{max_misses: 0}]")
    gate = only_gate(project)
    assert [span[:4] for span in listed(gate)] == [
        ("a", 2, 8, 0.3),
        ("a", 9, 9, 0.1),
        ("b", 1, 1, 0.1),
    ]
    assert "frame 9 (0.1 s)     lost  UAV track 2  not detected" in gate_text(gate)


def test_one_video_with_many_spans_does_not_crowd_out_the_others(project):
    write(project, [target("a", "mmH" * 30), target("b", "HHm")], "gates: [{max_misses: 0}]")
    gate = only_gate(project)
    assert [span[0] for span in listed(gate)] == ["a"] * 9 + ["b"]
    assert "... and 21 more spans (-v shows more). In all: not detected 61" in gate_text(gate)


def test_a_span_with_a_new_miss_is_listed_whole_and_once(project):
    old, new = target("a", "HHmHHmHH"), target("a", "HmmmHmHH")
    write(project, [new], "gates: [{max_new_misses: 0}]", baseline=[old])
    gate = only_gate(project)
    assert [(group.title, group.total) for group in gate.mistakes] == [
        ("newly missed", 2),
        ("also missed by the baseline", 2),
    ]
    assert listed(gate, 0) == [("a", 2, 4, 0.3, "lost")]
    assert listed(gate, 1) == [("a", 6, 6, 0.1, "lost")]


def test_false_positives_are_spans_that_end_with_their_video(project):
    false = [false_box("a", [9, 10]), false_box("a", [10], x=900), false_box("b", [1, 3])]
    write(project, [target("a", "H"), *false], "gates: [{max_false_positives: 0}]", frames=10)
    assert listed(only_gate(project)) == [
        ("a", 9, 10, 0.2, "3 false positives"),
        ("b", 1, 1, 0.1, "1 false positive"),
        ("b", 3, 3, 0.1, "1 false positive"),
    ]


def test_a_dropout_lists_the_longest_gap_of_each_target_over_the_limit(project):
    old = [target("a", "HHHHHHH"), target("b", "HmHHHHH"), target("c", "HHHHHHH")]
    new = [target("a", "mHmmmHH"), target("b", "HlllmHH"), target("c", "HmmHHHH")]
    write(project, new, "gates: [{max_dropout: 200ms}]", baseline=old)
    gate = only_gate(project)
    assert gate.message == (
        "dropout 0.4 s (in b, the worst of 3 targets) is over the limit of 0.2 s; baseline 0.1 s"
    )
    assert listed(gate) == [("b", 2, 5, 0.4, "lost, was 0.1 s"), ("a", 3, 5, 0.3, "lost, was 0 s")]
    assert gate.mistakes[0].causes == {"low score": 1, "not detected": 1}
    assert gate.advice == ("No value of min_score passes every UAV gate.",)


def test_a_time_to_detect_lists_the_frames_before_the_confirmation(project):
    videos = [target("a", "HHHH"), target("b", "HmmHmm"), target("c", "mHHH")]
    write(project, videos, "video: {confirm: 3 of 5}\ngates: [{max_time_to_detect: 0s}]")
    gate = only_gate(project)
    assert gate.message.startswith("time to detect infinite (in b, the worst of 3 targets) is over")
    assert listed(gate) == [
        ("b", 1, 6, 0.6, "never confirmed"),
        ("c", 1, 3, 0.3, "not yet confirmed"),
        ("a", 1, 2, 0.2, "not yet confirmed"),
    ]
    assert gate.mistakes[0].causes == {"not detected": 2, "`confirm` needs more frames": 1}


def test_missed_targets_are_split_by_what_the_baseline_did(project):
    old = [target("a", "HHH"), target("b", "Hmm"), target("c", "HHH")]
    new = [target("a", "Hml"), target("b", "mmm"), target("c", "HHH")]
    rest = "video: {confirm: 2 of 3}\ngates: [{max_missed_targets: 0}]"
    write(project, new, rest, baseline=old)
    gate = only_gate(project)
    assert [group.title for group in gate.mistakes] == [
        "newly missed targets",
        "also missed by the baseline",
    ]
    assert listed(gate, 0) == [("a", 1, 3, 0.3, "never confirmed, 1 hit")]
    assert listed(gate, 1) == [("b", 1, 3, 0.3, "never confirmed, 0 hits")]


def test_alarms_name_the_video_that_gained_most(project):
    def lock():
        return [target("a", "H"), false_box("a", range(1, 250, 2))]

    new = [*lock(), false_box("b", [5, 6, 400])]
    write(project, new, "gates: [{max_false_alarms_increase: 0}]", baseline=lock())
    gate = only_gate(project)
    assert listed(gate) == [
        ("b", 5, 6, 0.2, "1 new false alarm"),
        ("b", 400, 400, 0.1, "1 new false alarm"),
        ("a", 1, 249, 24.9, "3 false alarms from 125 frames"),
    ]
    assert "By video: b 2 (was 0), a 3 (was 3)" in gate_text(gate)


def test_an_alarm_is_new_unless_the_baseline_has_one_there(project):
    old = [target("a", "HHHH"), false_box("a", [100, 300, 500])]
    new = [target("a", "H"), target("a", ".mmm"), false_box("a", [200, 500])]
    write(project, new, "gates: [{max_false_alarms: 0}]", baseline=old)
    assert [span[1::3] for span in listed(only_gate(project))] == [
        (200, "1 new false alarm"),
        (500, "1 false alarm"),
    ]


def test_sampled_frames_are_listed_one_by_one(project):
    truths = dict.fromkeys(["a_1", "a_2", "a_9", "b_1"], ("UAV 0 0 9 9",))
    rest = "sequence: '(.*)_'\ngates: [{max_misses: 0}]"
    project.scene(truths, {"b_1": ["UAV 0.9 0 0 9 9"]}, rest)
    (group,) = only_gate(project).mistakes
    assert [(one.image, one.span) for one in group.first] == [(f"a_{n}", None) for n in (1, 2, 9)]
    assert project.evaluate().summary.video is None


def test_the_summary_has_hours_targets_and_alarms(project):
    new = [target("a", "HHHmm"), target("b", "HH"), false_box("b", [7, 8, 9])]
    old = [target("a", "HHHHH"), target("b", "HH")]
    write(project, new, "video: {confirm: 3 of 5}\ngates: [{max_misses: 2}]", baseline=old)
    assert video_lines(project.evaluate().summary) == [
        "2 videos, 0.0333 hours, 1 target (1 too short to confirm, and left out); confirm 3 of 5, "
        "realarm 10 s, radius 16 px",
        "missed targets 0 -> 0, time to detect 0.2 s -> 0.2 s, dropout 0 s -> 0.2 s",
        "false alarms 0 -> 1, false alarms per hour 0.00 -> 30.00",
    ]


@pytest.mark.parametrize("workers", [[], ["-n2"]], ids=["serial", "xdist"])
def test_every_report_shows_the_spans_and_keeps_a_name_as_text(project, workers):
    name = "<b>fog"
    videos = [target(name, "mmmm"), target("b", "HmHH")]
    write(project, videos, "gates: [{video: each, max_time_to_detect: 1s}, {max_misses: 0}]")
    reports = ["--detgate-json=r.json", "--detgate-markdown=r.md", "--detgate-html=r.html"]
    result = project.pytester.runpytest_subprocess(*workers, *reports)
    result.assert_outcomes(failed=2, passed=1)
    markdown, html = ((project.path / f"r.{kind}").read_text("utf-8") for kind in ("md", "html"))
    for text in (result.stdout.str(), markdown, html):
        assert "frames 1-4 (0.4 s)" in text
        assert "2 videos, 0.0333 hours, 2 targets" in text
        assert "time to detect infinite, dropout 0.4 s" in text
    assert name not in html
    (spec,) = json.loads((project.path / "r.json").read_text("utf-8"))["specs"]
    gate = spec["gates"][0]
    assert (gate["video"], gate["unit"], gate["value"], gate["limit"]) == (name, "time", None, 1)
    assert gate["mistakes"][0]["first"][0]["span"]["seconds"] == 0.4
    assert spec["summary"]["video"]["candidate"]["dropout"] == 0.4
