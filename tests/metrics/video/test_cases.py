"""Small videos whose answers can be counted by hand, and sets that cannot give an answer."""

import math

import pytest

from pytest_detgate import SpecError
from tests.metrics.video.clips import (
    BOX,
    false_rows,
    hit_rows,
    truth_rows,
    values,
    write_clips,
    write_patterns,
)

TARGETS = "min_targets: 0, max_missed_targets: 0"
TIMES = "max_time_to_detect: 1h, max_dropout: 1h"
ALARMS = "max_false_alarms: 0, max_false_alarms_per_hour: 1"
ONE_MINUTE = truth_rows("." * 600)


@pytest.mark.parametrize(
    ("pattern", "confirm", "missed", "time_to_detect", "dropout"),
    [
        ("mmHmHHmmmH", "1 of 1", 0, 0.2, 0.3),
        ("mmHmHHmmmH", "3 of 5", 0, 0.5, 0.3),
        ("HmmHmmHmmH", "3 of 5", 1, math.inf, 0.2),
        ("Hm....mH", "1 of 1", 0, 0, 0.2),
        ("..m....H....H", "2 of 2", 0, 0.2, 0.1),
        ("mmmHm", "1 of 1", 0, 0.3, 0.3),
        ("mHmmm", "1 of 1", 0, 0.1, 0.3),
        ("HHH", "3 of 5", 0, 0.2, 0),
    ],
)
def test_one_target(project, pattern, confirm, missed, time_to_detect, dropout):
    write_patterns(project, [pattern], f"{TARGETS}, {TIMES}", f"fps: 10, confirm: {confirm}")
    assert list(values(project).values()) == [1, missed, time_to_detect, dropout]
    assert project.evaluate().passed == (not missed)


def test_a_time_is_exact_and_its_limit_inclusive(project):
    gates = [f"name: {limit}, max_dropout: {limit}" for limit in ("300ms", "0.005min", "299.999ms")]
    write_patterns(project, ["Hmmm"], gates)
    assert [gate.outcome for gate in project.evaluate().gates] == ["passed", "passed", "failed"]


def test_a_target_that_is_too_short_to_confirm_is_no_target(project):
    write_patterns(project, ["HH"], TARGETS, "fps: 10, confirm: 3 of 5")
    targets, missed = project.evaluate().gates
    assert (targets.value, missed.outcome) == (0, "error")
    assert "1 too short" in missed.message


def test_the_report_counts_the_targets_that_are_too_short(project):
    write_patterns(project, ["HH", "HHH"], TARGETS, "fps: 10, confirm: 3 of 5")
    assert values(project) == {"min_targets": 1, "max_missed_targets": 0}
    project.run().stdout.fnmatch_lines(["*1 *too short*"])


def test_without_ids_a_lone_object_is_one_target_in_each_video(project):
    truths = truth_rows("Hm..mH", "a", track="") + truth_rows("mm", "b", track="")
    write_clips(project, truths, hit_rows("Hm..mH", "a"), f"{TARGETS}, {TIMES}")
    assert list(values(project).values()) == [2, 1, math.inf, 0.2]


def test_an_ignored_truth_needs_no_id(project):
    truths = [(*row, 0) for row in truth_rows("Hm")] + [("clip", 1, "", "uav", 50, 0, 60, 9, 1)]
    spec = write_clips(project, truths, hit_rows("Hm"), TARGETS)
    spec.write_text(spec.read_text().replace("y2]", "y2, difficult]", 1))
    assert values(project) == {"min_targets": 1, "max_missed_targets": 0}


@pytest.mark.parametrize(("frames", "alarms"), [(20, 1), (100, 1), (101, 2), (200, 2), (201, 3)])
def test_a_false_lock_calls_again_after_ten_seconds(project, frames, alarms):
    write_clips(project, ONE_MINUTE, false_rows([BOX] * frames), ALARMS)
    assert list(values(project).values()) == [alarms, 60 * alarms]


@pytest.mark.parametrize(
    ("side", "move", "confirm", "alarms"),
    [
        (10, 280, "1 of 1", 1),
        (10, 280, "3 of 5", 0),
        (4, 15, "3 of 5", 1),
        (4, 16, "3 of 5", 1),
        (4, 16.01, "3 of 5", 0),
        (40, 40, "3 of 5", 1),
        (40, 40.01, "3 of 5", 0),
    ],
)
def test_three_false_boxes_confirm_each_other_within_the_reach(
    project, side, move, confirm, alarms
):
    boxes = [(0.1 + move * at, 0, 0.1 + move * at + side, side) for at in range(3)]
    write_clips(project, ONE_MINUTE, false_rows(boxes), ALARMS, f"fps: 10, confirm: {confirm}")
    assert values(project)["max_false_alarms"] == alarms


@pytest.mark.parametrize(("x", "alarms"), [(8, 0), (16, 0), (16.01, 1)])
def test_a_loose_box_on_a_target_raises_no_alarm(project, x, alarms):
    gate = "max_misses: 0, max_false_positives: 0, max_false_alarms: 0"
    write_clips(project, truth_rows("m" * 20), false_rows([(x, 0, x + 10, 10)] * 20), gate)
    assert list(values(project).values()) == [20, 20, alarms]


def test_rounding_does_not_put_a_box_out_of_reach(project):
    starts = list(enumerate([step / 10 for step in range(10_100, 10_200)], 1))
    truths = [("clip", frame, 1, "uav", x, 0, round(x + 4, 1), 4) for frame, x in starts]
    boxes = [(round(x + 16, 1), 0, round(x + 20, 1), 4) for _, x in starts]
    write_clips(project, truths, false_rows(boxes), "max_false_alarms: 0, max_misses: 100")
    assert project.evaluate().passed


def test_nothing_carries_over_from_one_video_to_the_next(project):
    truths = truth_rows("....", "a") + truth_rows("....", "b")
    boxes = false_rows([BOX], "a", first=4) + false_rows([BOX], "b")
    for confirm, alarms in ("1 of 1", 2), ("2 of 2", 0):
        write_clips(project, truths, boxes, ALARMS, f"fps: 10, confirm: {confirm}")
        assert values(project)["max_false_alarms"] == alarms


def test_a_lone_labelled_frame_lasts_the_stated_step(project):
    longer = [("long", frame, 1, "uav", *BOX) for frame in (1, 6, 11)]
    hits = [("long", frame, "uav", *BOX) for frame in (1, 6, 11)]
    spec = write_clips(project, truth_rows("m") + longer, hits, "max_dropout: 0s")
    spec.write_text(spec.read_text().replace("truth.csv", "truth.csv, frame_step: 5"))
    assert values(project) == {"max_dropout": 0.5}


@pytest.mark.parametrize(
    ("baseline", "candidate", "rise"),
    [
        (["mmmm", "HHHH"], ["mmmm", "mmHH"], 0.2),
        (["mmmm", "HHHH"], ["mmmH", "HHHH"], 0),
        (["mmmm", "HHHH"], ["HHHH", "mmmm"], math.inf),
        (["mmmH", "HHHH"], ["mmmH", "mmHH"], 0),
    ],
)
def test_a_target_that_the_baseline_misses_excuses_no_other(project, baseline, candidate, rise):
    write_patterns(project, candidate, "max_time_to_detect_increase: 0s", baseline=baseline)
    (gate,) = project.evaluate().gates
    assert (gate.value, gate.outcome) == (rise, "failed" if rise else "passed")


def test_the_advice_follows_cocos_own_matching_of_a_size(project):
    """Among all sizes the weak box takes the large truth. Among small ones it takes the small."""
    truths = [("clip", 1, 1, "uav", 0, 0, 7, 7), ("clip", 1, 2, "uav", 0, 0, 8, 7)]
    boxes = [("clip", 1, "uav", 0, 0, 8, 7, 0.5), ("clip", 1, "uav", 50, 0, 60, 9, 0.9)]
    rest = "min_score: 0.6\nmatch: {protocol: coco}\nsizes: {small: {max_area: 50}, large: rest}"
    spec = write_clips(project, truths, boxes, "size: small, max_missed_targets: 0", rest=rest)
    spec.write_text(
        spec.read_text().replace(
            "frame, class, x1, y1, x2, y2", "frame, class, x1, y1, x2, y2, score"
        )
    )
    assert "A min_score of 0.50 or less passes" in project.evaluate().gates[0].advice[0]


def test_a_misspelt_limit_per_hour_is_not_taken_for_a_rate(project):
    write_patterns(project, ["H"], "max_false_alarms_per_hr: 1")
    with pytest.raises(SpecError, match="Did you mean 'max_false_alarms_per_hour'"):
        project.evaluate()


# A set that cannot give a metric is an error in that metric's gates, and in no others.

EVERY_LIMIT = f"max_misses: 0, {TARGETS}, {TIMES}, {ALARMS}"
OF_TARGETS = {"targets", "missed_targets", "time_to_detect", "dropout"}
OF_ALARMS = {"false_alarms", "false_alarms_per_hour"}
IN_TIME = {"time_to_detect", "dropout", *OF_ALARMS}


def assert_refused(project, metrics, words):
    for gate in project.evaluate().gates:
        assert gate.outcome == ("error" if gate.metric in metrics else "passed"), gate.message
        assert gate.metric not in metrics or words in gate.message


def write_stills(project, ids, rest, scope=""):
    truths, hits = ({name: [row] for name in ids} for row in ("uav 0 0 9 9", "uav 0.9 0 0 9 9"))
    project.scene(truths, hits, f"{rest}\nvideo: {{fps: 10}}\ngates: [{{{scope}{EVERY_LIMIT}}}]")


def test_a_frame_rate_is_never_assumed(project):
    write_patterns(project, ["HH"], EVERY_LIMIT, video="")
    assert_refused(project, IN_TIME, "need a frame rate, and none is known for 1 video: 'v0'")


def test_a_video_with_a_rate_can_be_gated_beside_one_without(project):
    project.write("videos.csv", "video,fps\na,20\nb,\n")
    truths, gate = truth_rows("Hm", "a") + truth_rows("Hm", "b"), "video: each, max_dropout: 1s"
    write_clips(project, truths, hit_rows("H", "a"), gate, "", rest="metadata: videos.csv")
    found = [(gate.outcome, gate.value) for gate in project.evaluate().gates]
    assert found == [("passed", 0.05), ("error", None)]


@pytest.mark.parametrize(
    ("ids", "metrics", "words"),
    [
        ("a_1 a_2 a_9", IN_TIME, "the step is 7 from 'a_2' to 'a_9'"),
        ("a_1 a_90000", IN_TIME, "'a'"),
        ("a_1 a_90000 b_1 b_2 b_3", IN_TIME, "'a'"),
        ("a_x_1 a_x_2 a_y_1", OF_TARGETS | OF_ALARMS, "'a_x_1' and 'a_y_1' are both frame 1"),
        ("a_x a_y", OF_TARGETS | OF_ALARMS, "'a_x' is in the video 'a', and has no frame number"),
    ],
    ids=["uneven", "two frames", "two frames beside more", "merged", "unnumbered"],
)
def test_frames_that_are_not_one_even_video(project, ids, metrics, words):
    write_stills(project, ids.split(), "sequence: '(.)_'")
    assert_refused(project, metrics, words)


@pytest.mark.parametrize("other", ["b_1 b_2 b_9", "b_x_1 b_y_1"])
def test_a_faulty_video_stops_no_gate_on_another(project, other):
    write_stills(project, ["a_1", "a_2", "a_3", *other.split()], "sequence: '(.)_'", "video: a, ")
    assert_refused(project, set(), "")


def test_timestamps_are_not_frame_numbers(project):
    write_stills(project, [f"a_{1_700_000_000_000 + 40 * at}" for at in range(3)], "sequence: (a)")
    assert {gate.outcome for gate in project.evaluate().gates if gate.metric in IN_TIME} == {
        "error"
    }


def test_still_images_have_no_video_metrics(project):
    write_stills(project, ["a_1", "a_2"], "")
    assert_refused(project, OF_TARGETS | OF_ALARMS, "the set has no videos")


def test_two_videos_under_one_name_show_by_their_tracks(project):
    write_clips(project, truth_rows("HH") * 2, hit_rows("HH"), EVERY_LIMIT)
    assert "truth.csv:3: the track 1 is in the frame 'clip/000001' twice" in project.error()


@pytest.mark.parametrize(
    ("frame", "track", "words"),
    [
        (1, "", "'clip/000001' has two truths of 'uav' with no id (truth.csv:1 and truth.csv:2)"),
        (2, 7, "some truths of 'uav' in one video have an id and some have none"),
    ],
)
def test_targets_that_no_ids_tell_apart(project, frame, track, words):
    other = "uav", 50, 0, 60, 10
    truths = [*truth_rows("H", track=""), ("clip", frame, track, *other)]
    write_clips(project, truths, [*hit_rows("H"), ("clip", frame, *other)], EVERY_LIMIT)
    assert_refused(project, OF_TARGETS, words)


def test_a_reach_in_pixels_needs_the_size_of_normalised_boxes(project):
    project.tables("truth", {"a_1": ["0 .5 .5 .1 .1"]})
    project.tables("results", {"a_1": ["0 .5 .5 .1 .1 .9"]})
    project.spec(f"""
        truth: {{format: yolo, path: truth, names: [uav]}}
        predictions: {{format: yolo, path: results, names: [uav]}}
        min_score: 0
        sequence: (a)
        video: {{fps: 10}}
        gates: [{{{EVERY_LIMIT}}}]
    """)
    assert_refused(project, OF_ALARMS, "false alarms need pixels")
