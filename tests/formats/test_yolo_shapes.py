"""What follows the class in a YOLO row is settled for the whole source."""

import math

import numpy as np
import pytest

from tests.formats.samples import YOLO, YOLO_OUT, T, plus

SQUARE = "0 .4 .4 .6 .4 .6 .6 .4 .6"
AT_THE_EDGE = "0 .4 .6 .6 .6 .5 1"
BOX = "a 0 40 40 60 60"


def pose(after_each=""):
    """Its size, read as a point, lies in its box, as a polygon's second corner would."""
    points = (f"{0.4 + n / 100:.2f} {0.2 + n / 30:.3f}{after_each}" for n in range(17))
    return f"0 .5 .5 .5 .8 {' '.join(points)}"


def predicted(data, rows):
    return data.write({"truth/a.txt": T, "out/a.txt": rows})


@pytest.mark.parametrize("shape", [T, SQUARE])
@pytest.mark.parametrize("other", [".8 2", ".8"])
def test_other_rows_show_that_a_last_1_is_a_track_id(data, shape, other):
    loaded = predicted(data, f"{shape} .9 1\n{shape} {other}").read(YOLO, YOLO_OUT)
    assert loaded.detections == [f"{BOX} 0.9", f"{BOX} 0.8"]


def test_they_may_be_in_a_later_batch(data):
    predicted(data, f"{SQUARE} .9 1\n" * 20_000)
    data.write({"truth/b.txt": T, "out/b.txt": f"{SQUARE} .9 2"})
    assert data.read(YOLO, YOLO_OUT).found.boxes.score.tolist() == [0.9] * 20_001


def test_a_lone_tracked_target_is_no_triangle(data):
    assert predicted(data, f"{T} .9 1").read(YOLO, YOLO_OUT).detections == [f"{BOX} 0.9"]


def test_other_rows_show_that_it_is_a_corner(data):
    loaded = predicted(data, f"{AT_THE_EDGE}\n{SQUARE}").read(YOLO, YOLO_OUT)
    assert loaded.detections == ["a 0 40 60 60 100", BOX]


@pytest.mark.parametrize(
    ("rows", "tracked", "expected"),
    [
        (f"{SQUARE} .9 1", "true", f"{BOX} 0.9"),
        (f"{AT_THE_EDGE} .45 1", "false", "a 0 40 60 60 100"),
        (f"{SQUARE} 2", "true", BOX),
        (f"{T} 2", "true", BOX),
        (f"{T} 90", "false", f"{BOX} 90"),
    ],
)
def test_rows_that_do_not_show_it_need_the_key(data, rows, tracked, expected):
    assert "`track_ids: true`" in predicted(data, rows).error(YOLO, YOLO_OUT)
    assert data.read(YOLO, plus(YOLO_OUT, f"track_ids: {tracked}")).detections == [expected]


def test_a_truth_with_track_ids(data):
    assert "`track_ids: true`" in data.write({"truth/a.txt": f"{T} 3"}).error(YOLO)
    assert data.read(plus(YOLO, "track_ids: true")).truths == [BOX]
    data.write({"truth/a.txt": f"{T} .9"})
    assert "has a score" in data.error(plus(YOLO, "track_ids: true"))


@pytest.mark.parametrize("corners", [3, 5, 6, 8, 20])
def test_a_lone_polygon_is_no_pose(data, corners):
    turns = (2 * math.pi * corner / corners for corner in range(corners))
    points = (
        f"{0.5 + 0.1 * math.cos(turn):.3f} {0.5 + 0.1 * math.sin(turn):.3f}" for turn in turns
    )
    (truth,) = data.write({"truth/a.txt": f"0 {' '.join(points)}"}).read(YOLO).truths
    assert truth.split()[4] == "60"


def test_poses_are_not_read_as_polygons(data):
    assert "look like poses" in predicted(data, f"{pose(' .9')} .1\n" * 20).error(YOLO, YOLO_OUT)
    assert "look like poses" in data.write({"truth/a.txt": pose(" 2")}).error(YOLO)
    assert "look like poses" in data.write({"truth/a.txt": f"{pose()}\n" * 20}).error(YOLO)


@pytest.mark.parametrize("row", [pose(), "0 .5 .5 .6 .6 .22 .22 .78 .22 .78 .78 .22 .75"])
def test_a_lone_pose_in_the_middle_of_the_image_is_no_polygon(data, row):
    assert "look like poses" in data.write({"truth/a.txt": row}).error(YOLO)


@pytest.mark.parametrize("row", [f"{pose(' .9')} .1", f"{pose(' .9')} .1 1", "0 .5 .5 .5 .8 .1"])
def test_predictions_have_the_truths_keypoints_or_none(data, row):
    data.write({"truth/a.txt": pose(" 2"), "out/a.txt": row})
    loaded = data.read(plus(YOLO, "keypoints: 51"), YOLO_OUT)
    assert loaded.detections == ["a 0 25 10 75 90 0.1"]


def test_a_last_file_of_one_polygon_is_not_judged_alone(data):
    data.write({"truth/a.txt": f"{SQUARE}\n{AT_THE_EDGE}\n" * 8_000, "truth/b.txt": pose()})
    assert len(data.read(YOLO).set.truths) == 16_001


def test_a_truth_may_cross_the_edge_but_not_lie_far_outside(data):
    assert data.write({"truth/a.txt": "0 1.05 .5 .2 .2"}).read(YOLO).truths == ["a 0 95 40 115 60"]
    error = data.write({"truth/a.txt": f"{T}\n0 1.5 .5 .2 .2"}).error(YOLO)
    assert "a.txt:2: the box runs from 1.4,0.4 to 1.6,0.6. Normalised" in error


@pytest.mark.parametrize("shape", [T, SQUARE])
@pytest.mark.parametrize("score", ["", " .9"])
@pytest.mark.parametrize("track", [1, 7])
def test_a_tracker_may_leave_out_the_id(data, shape, score, track):
    predicted(data, f"{shape}{score}\n{shape}{score} {track}\n{shape}{score}")
    loaded = data.read(YOLO, plus(YOLO_OUT, "track_ids: true"))
    assert loaded.detections == [f"{BOX}{score.replace('.', '0.')}"] * 3


def test_some_ids_without_scores_need_the_key(data):
    assert "add `track_ids: true`" in predicted(data, f"{T}\n{T} 7").error(YOLO, YOLO_OUT)
    tracked = plus(YOLO_OUT, "track_ids: true")
    assert "this box has no score" in predicted(data, f"{T}\n{T} .9").error(YOLO, tracked)


def test_only_some_truths_have_track_ids(data):
    data.write({"truth/a.txt": f"{T}\n{T} 3", "truth/b.txt": T})
    assert data.read(plus(YOLO, "track_ids: true")).set.track.tolist() == [-1, 3, -1]


@pytest.mark.parametrize("end", ["", " .9", " .9 1", " .9 7"])
@pytest.mark.parametrize(
    ("points", "box"),
    [("", "-100 -100 -100 -100"), (" .7 .8", "70 80 70 80"), (" .7 .8 .75 .9", "70 80 75 90")],
)
def test_segments_of_fewer_than_three_points(data, points, box, end):
    others = f"{SQUARE}{end.replace('1', '2')}\n" * 2
    data.write({"truth/a.txt": T, "truth/b.txt": "", "out/a.txt": others})
    data.write({"out/b.txt": f"0{points}{end}\n"})
    assert data.read(YOLO, YOLO_OUT).detections[2] == f"b 0 {box}{' 0.9' * bool(end)}"
    assert data.counts(YOLO, YOLO_OUT) == (1, 0, 2)


def test_a_short_row_is_an_error_among_boxes_and_in_a_truth(data):
    assert "a.txt:2: expected 5 cells" in predicted(data, f"{T} .9\n0 .5 .5 .9").error(
        YOLO, YOLO_OUT
    )
    assert "a.txt:2: expected 5" in data.write({"truth/a.txt": f"{SQUARE}\n0 .5 .5"}).error(YOLO)


def test_four_zeros_among_polygons(data):
    loaded = predicted(data, f"0 0 0 0 0 0\n{SQUARE} .9\n{SQUARE} .8").read(YOLO, YOLO_OUT)
    assert loaded.detections == [f"{BOX} 0.9", f"{BOX} 0.8"]


@pytest.mark.parametrize("end", ["", " .9", " .9 2"])
@pytest.mark.parametrize("rows", [1, 3, 30])
def test_oriented_boxes_are_their_enclosing_boxes_wherever_they_lie(data, rows, end):
    random = np.random.default_rng(rows)
    for _ in range(40):
        centre = random.uniform(0.05, 0.95, (rows, 1, 2)) @ [1, 1j]
        half = random.uniform(0.01, 0.3, (rows, 1, 2)) * [[1, 1], [1, -1], [-1, -1], [-1, 1]]
        corners = centre + half @ [1, 1j] * np.exp(1j * random.uniform(0, np.pi, (rows, 1)))
        points = np.stack([corners.real, corners.imag], axis=2).round(4)
        predicted(data, "".join(f"0 {' '.join(map(str, row.flat))}{end}\n" for row in points))
        expected = 100 * np.hstack([points.min(axis=1), points.max(axis=1)])
        assert data.read(YOLO, YOLO_OUT).found.boxes.xyxy == pytest.approx(expected)


@pytest.mark.parametrize(
    ("row", "box"),
    [
        ("0 .7 .8 .75 .8", "70 80 75 80"),
        ("0 .9 .3 .9 .32", "90 30 90 32"),
        ("0 .7 .8 .75 .7", "32.5 45 107.5 115"),
        ("0 .99 .1 .1 .1", "94 5 104 15"),
        ("0 .3 .4 .32 .4", "14 20 46 60"),
    ],
    ids=["along a row", "down a column", "no line", "too long", "in the frame"],
)
def test_a_short_line_needs_no_other_polygon_if_as_a_box_it_leaves_the_frame(data, row, box):
    assert predicted(data, f"{row} .8").read(YOLO, YOLO_OUT).detections == [f"a 0 {box} 0.8"]
    assert data.write({"truth/a.txt": row}).read(YOLO).truths == [f"a 0 {box}"]


def test_among_a_truths_polygons_only_a_short_line_is_two_points(data):
    data.write({"truth/a.txt": "\n".join(["0 .3 .4 .32 .4", "0 .5 .5 .2 .2", *[SQUARE] * 3])})
    assert data.read(YOLO).truths[:2] == ["a 0 30 40 32 40", BOX]
