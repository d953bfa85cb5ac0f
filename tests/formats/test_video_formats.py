"""The formats whose rows are frames of a video."""

import json
import random
from fractions import Fraction

import pytest

from pytest_detgate.core.errors import SpecError
from pytest_detgate.formats.recognition import formats_at
from tests.formats.samples import YOLO, T, plus
from tests.formats.test_other_formats import KITTI, MOT, VISDRONE, kitti_row, predictions

ANTI_UAV = "{format: anti-uav, path: truth}"
DRONE_VS_BIRD = "{format: drone-vs-bird, path: truth}"
VIDEO_TABLE = (
    "{format: table, path: truth.csv, class: uav, columns: [video, frame, track, x, y, w, h]}"
)
BOX = [1, 2, 10, 20]


def table(columns, path="truth.csv"):
    return f"{{format: table, path: {path}, class: uav, columns: {columns}}}"


@pytest.mark.parametrize(
    "files",
    [
        {"truth/v.txt": "0,0,0,0\n1,2,10,20\n18,0,1,0\n", "truth/att/v.txt": "0,1,0,0,1,0,0,0,0,1"},
        {"truth/v.txt": "0.000,0.000,0.000,0.000\r\n1.000,2.000,10.000,20.000\r\n0,0,0,0"},
        {"truth/v.txt": "0 0 0 0\n\n1 2 10 20\n0 0 0 0\n"},
        {"truth/v.txt": "0;0;0;0\n1,0;2,0;10,0;20,0\n0;0;0;0\n"},
        {"truth/v/IR_label.json": {"exist": [0, 1, 1], "gt_rect": [BOX, BOX, [0, 0, 0, 0]]}},
        {"truth/v/IR_label.json": {"exist": [False, True, False], "gt_rect": [[], BOX, [0]]}},
    ],
)
def test_anti_uav_labels(data, files):
    found = data.write(files).videos(ANTI_UAV)
    assert found.images.ids == ["v/000001", "v/000002", "v/000003"]
    assert (found.classes, found.track.tolist()) == (["UAV"], [0])
    assert (found.truths.image.tolist(), found.truths.xyxy.tolist()) == ([1], [[1, 2, 11, 22]])


def test_anti_uav_counts_the_boxes_that_it_leaves_out(data):
    labels = {"exist": [0, 1, 1], "gt_rect": [BOX, [18, 0, 1, 0], BOX]}
    found = data.write({"truth/v/IR_label.json": labels}).videos(plus(ANTI_UAV, "class: drone"))
    assert found.not_counted == {"with no area": 1, "marked as absent": 1}
    assert found.classes == ["drone"]


@pytest.mark.parametrize(
    ("name", "results"),
    [("v", "1,2,10,20\n0,0,0,0"), ("v_IR", json.dumps({"res": [BOX, [0]]}))],
)
def test_anti_uav_results(data, name, results):
    data.write({"truth/v.txt": "1,2,10,20\n1,2,10,20", f"out/{name}.txt": results})
    loaded = data.read(ANTI_UAV, predictions(ANTI_UAV))
    assert loaded.detections == ["v/000001 UAV 1 2 11 22"]
    assert loaded.found.seen.all()


@pytest.mark.parametrize("frames", [1, 3])
def test_anti_uav_results_have_as_many_frames_as_their_video(data, frames):
    data.write({"truth/v.txt": "1,2,10,20\n" * 2, "out/v.txt": "0,0,0,0\n" * frames})
    message = data.error(ANTI_UAV, predictions(ANTI_UAV))
    assert f"out/v.txt: has {frames} frame" in message
    assert "the video 'v' has 2" in message


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1,2,10,20\n1,2,10", "v.txt:2: expected 4 cells"),
        ("1,2,10,20\n0,,0,0", "v.txt:2: y is missing"),
        ("0,0,0,0\n1,2,-10,20", "v.txt:2: the box runs from"),
        ('{"res": []}', "has no `gt_rect`"),
        ('{"gt_rect": [[], [1, 2, 3]]}', "entry 2 of `gt_rect` has 3 numbers"),
        ('{"exist": [1], "gt_rect": [[], []]}', "`exist` has 1 frame, but `gt_rect` has 2"),
        ('{"exist": [2], "gt_rect": [[]]}', "entry 1 of `exist` is 2"),
    ],
)
def test_broken_anti_uav_labels(data, content, message):
    assert message in data.write({"truth/v.txt": content}).error(ANTI_UAV)


def test_two_label_files_for_one_video(data):
    data.write({f"truth/v/{name}_label.json": {"gt_rect": [BOX]} for name in ("IR", "RGB")})
    assert "holds the video 'v', and so does truth/v/IR_label.json" in data.error(ANTI_UAV)


def test_a_row_per_frame_is_not_read_as_one_image(data):
    truth = table("[x, y, w, h]", "truth")
    data.write({"truth/v.txt": "".join(f"{n},5,30,30\n" for n in range(40))})
    assert "use `format: anti-uav`" in data.error(truth)
    data.write({"truth/v.txt": "".join(f"{n * 20},5,30,30\n" for n in range(40))})
    assert len(data.read(truth).truths) == 40


def test_a_file_per_frame_is_still_one_image_each(data):
    data.write({f"truth/{n:02d}.txt": f"{n},5,30,30" for n in range(40)})
    assert len(data.read(table("[x, y, w, h]", "truth")).set.images) == 40


def test_drone_vs_bird(data):
    data.write({"truth/v.txt": "0 0\n1 2 -1 2 10 20 drone 5 5 1 1 bird\n2 0\n"})
    data.write({"out/v.txt": "2 1 1 2 10 20 drone"})
    loaded = data.read(DRONE_VS_BIRD, predictions(DRONE_VS_BIRD))
    assert loaded.set.images.ids == ["v/000000", "v/000001", "v/000002"]
    assert loaded.truths == ["v/000001 drone -1 2 9 22", "v/000001 bird 5 5 6 6"]
    assert loaded.detections == ["v/000002 drone 1 2 11 22"]
    assert loaded.set.track is None


@pytest.mark.parametrize("seed", range(12))
def test_drone_vs_bird_reads_spaces_as_it_reads_tabs(data, seed):
    """Plain text takes a quicker path, which must give the same frames and the same errors."""
    rng = random.Random(seed)
    kinds = ["{} 0", "{} 0", "{} 0 ", "{} 1 -1 2 10 0 drone", "{} 2 1 2 3 4.5 a 5 6 7 8 b0"]
    rows = [rng.choice(kinds).format(n) for n in range(0, 1200, rng.choice([1, 7]))]
    if seed % 2:
        rows[rng.randrange(len(rows))] = rng.choice(["x 0", "1.5 0", "-3 0", "7", "9 00", "5 10"])

    def outcome(separator):
        data.write({"truth/v.txt": "\r\n".join(rows).replace(" ", separator)})
        if seed % 2:
            return data.error(DRONE_VS_BIRD)
        loaded = data.read(DRONE_VS_BIRD)
        return list(loaded.set.images.ids), loaded.truths, loaded.set.places.line.tolist()

    assert outcome(" ") == outcome("\t")


def test_drone_vs_bird_at_a_step_and_over_several_batches(data):
    data.write({"truth/v.txt": "".join(f"{n * 5} 0\n" for n in range(12_000))})
    assert data.videos(DRONE_VS_BIRD).images.frame.tolist() == list(range(0, 60_000, 5))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("0 0\n1 2 1 2 10 20 drone", "v.txt:2: has 7 cells for 2 boxes"),
        ("0 0\n1 0\n0 0\n1 0", "v.txt:3: the frame is 0, but 2 should come next"),
        ("0 0\n1 0\n3 0", "v.txt:3: the frame is 3, but 2 should come next"),
        ("0.5 0", "v.txt:1: the frame is 0.5"),
    ],
)
def test_broken_drone_vs_bird_labels(data, rows, message):
    assert message in data.write({"truth/v.txt": rows}).error(DRONE_VS_BIRD)


def test_kitti_tracking(data):
    rows = f"0 7 {kitti_row('Car', '0 0 9 9')}2 -1 {kitti_row('DontCare', '0 0 5 5')}"
    data.write({"truth/0001.txt": rows})
    data.write({"out/0001.txt": f"2 3 {kitti_row('Car', '0 0 9 9', score=0.5)}"})
    loaded = data.read(KITTI, predictions(KITTI))
    assert loaded.truths == ["0001/000000 Car 0 0 9 9", "0001/000002 * 0 0 5 5 crowd"]
    assert loaded.detections == ["0001/000002 Car 0 0 9 9 0.5"]
    assert loaded.set.track.tolist() == [7, -1]


def test_visdrone_regions_hold_for_their_own_frame(data):
    rows = "1,4,5,5,9,9,1,4,0,0\n2,4,5,5,9,9,1,4,0,0\n1,0,0,0,50,50,0,0,0,0"
    data.write({"truth/v.txt": rows, "out/v.txt": ""})
    loaded = data.read(VISDRONE, predictions(VISDRONE))
    assert loaded.truths[:2] == ["v/000001 car 5 5 14 14 ignored", "v/000002 car 5 5 14 14"]
    assert loaded.found.seen.tolist() == [True, True]


def test_a_title_does_not_hide_that_rows_are_frames(data):
    data.write({"truth/v.txt": "Export\n1,4,5,5,9,9,1,4,0,0"})
    assert "v.txt:1: expected 10 cells: frame track x" in data.error(VISDRONE)


def test_a_files_rate_wins_over_the_specs(data):
    data.write({f"truth/{name}/gt/gt.txt": "1,1,1,1,9,9,1,1,1" for name in "ab"})
    data.write({"truth/a/seqinfo.ini": "[Sequence]\nframeRate=29.97"})
    assert data.videos(MOT).images.fps == [Fraction(2997, 100), None]
    assert data.videos(MOT, rest="video: {fps: 10}").images.fps == [Fraction(2997, 100), 10]


@pytest.mark.parametrize("line", ["frameRate=25 fps", "seqLength=1,200", "imWidth=wide"])
def test_a_seqinfo_with_no_number_names_its_key(data, line):
    data.write(
        {"truth/a/gt/gt.txt": "1,1,1,1,9,9,1,1,1", "truth/a/seqinfo.ini": f"[Sequence]\n{line}"}
    )
    assert "seqinfo.ini: {} is '{}'".format(*line.split("=")) in data.error(MOT)


def test_yolo_track_ids_with_sequence(data):
    data.write({"truth/cam2_07.txt": f"{T} 3\n{T} 4", "truth/cam2_08.txt": f"{T} 3"})
    found = data.videos(plus(YOLO, "track_ids: true"), rest="sequence: '(.*)_'\nvideo: {fps: 5}")
    assert (found.images.frame.tolist(), found.track.tolist()) == ([7, 8], [3, 4, 3])
    assert (found.images.video_names, found.images.fps) == (["cam2"], [5])


def test_a_table_of_videos(data):
    rows = "b.mp4,2,5,0,0,9,9\nb.mp4,3\na,1,,0,0,9,9\nsky,2,,,,,"
    found = data.write({"truth.csv": rows}).videos(VIDEO_TABLE)
    assert found.images.video_names == ["a", "b", "sky"]
    assert found.images.frame.tolist() == [1, 1, 2, 3, 1, 2]
    assert (found.truths.image.tolist(), found.track.tolist()) == ([2, 0], [5, -1])
    assert "The length of 3 videos is unknown" in found.notes[0]


def test_spellings_of_one_videos_name(data):
    data.write({"truth.csv": "run a.MP4,1,1,0,0,9,9\nrun\xa0a,2,1,0,0,9,9"})
    assert data.videos(VIDEO_TABLE).images.video_names == ["run a"]


def test_a_table_with_no_video_column_is_one_video_a_file(data):
    data.write({"truth/a.csv": "n,l,t,w,h\n0,0,0,9,9\n1", "truth/b.csv": "h,w,t,l,n\n9,9,0,0,0"})
    truth = table("{frame: n, x: l, y: t, w: w, h: h}", "truth")
    assert "a.csv:2: the frame is 0. This source counts frames from 1" in data.error(truth)
    found = data.videos(plus(truth, "first_frame: 0"))
    assert found.images.ids == ["a/000000", "a/000001", "b/000000"]


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("video_id,n,x,y,w,h\n", "{image: n, x: x, y: y, w: w, h: h}"),
        ("video_id,n,x,y,w,h\n", "{frame: n, x: x, y: y, w: w, h: h}"),
        ("\n", "[skip, image, x, y, w, h]"),
    ],
)
def test_two_videos_are_not_merged(data, header, columns):
    data.write({"truth.csv": f"{header}a,1,0,0,9,9\na,2,0,0,9,9\nb,1,0,0,9,9"})
    assert "truth.csv:4: 'b' and 'a' both have a frame '1'" in data.error(table(columns))


def test_a_column_that_names_each_box_is_no_video(data):
    data.write({"truth.csv": "a,1,0,0,9,9\nb,1,0,0,5,5\nc,2,0,0,9,9"})
    assert len(data.read(table("[skip, image, x, y, w, h]")).truths) == 3


def test_one_track_is_never_twice_in_a_frame(data):
    data.write({"truth/v.txt": "1,4,1,1,9,9,1,1,1\n2,4,1,1,9,9,1,1,1\n1,4,50,1,9,9,1,1,1"})
    expected = "v.txt:3: the track 4 is in the frame 'v/000001' twice, here and at truth/v.txt:1"
    assert data.write({"out/v.txt": ""}).error(MOT, predictions(MOT)).count(expected) == 1


@pytest.mark.parametrize(
    ("truth", "message"),
    [
        (table("[video, x, y, w, h]"), "has `video` and no `frame`"),
        (table("[image, frame, x, y, w, h]"), "has `image` and `frame`"),
        (plus(YOLO, "columns: [frame, class, cx, cy, w, h]"), "only in a table"),
        (plus(YOLO, "first_frame: 0"), "`first_frame` does nothing"),
        (plus(ANTI_UAV, "frame_step: 2"), "`frame_step` does nothing"),
        (plus(MOT, "absent: background"), "`absent` does nothing"),
        ("{absent: background, class: uav}", "`class` does nothing"),
    ],
)
def test_keys_that_do_not_fit(data, truth, message):
    with pytest.raises(SpecError, match=message):
        data.read(truth)


@pytest.mark.parametrize(
    ("name", "file", "content"),
    [
        ("anti-uav", "v.txt", "".join(f"{n},5,30,30\n0,0,0,0\n" for n in range(40))),
        ("anti-uav", "v.txt", '{"res": [[1, 2, 3, 4]]}'),
        ("anti-uav", "v/IR_label.json", {"exist": [1], "gt_rect": [BOX]}),
        ("drone-vs-bird", "v.txt", "0 0\n1 1 1 2 10 20 drone\n2 0"),
        ("kitti", "v.txt", f"0 7 {kitti_row('Car', '0 0 9 9')}"),
        ("visdrone", "v.txt", "1,4,5,5,9,9,1,4,0,0"),
        ("visdrone", "v.txt", "1,-1,5,5,9,9,0.8,4,-1,-1"),
        ("mot", "v.txt", "1,-1,5,5,9,9,0.8,-1,-1,-1"),
        ("table", "v.txt", "".join(f"{n * 20},5,30,30\n" for n in range(40))),
    ],
)
def test_each_is_recognised(data, project, name, file, content):
    data.write({f"truth/{file}": content})
    assert [row.name for row in formats_at(project.path / "truth", None, None)] == [name]


def test_two_video_files_that_differ_in_their_extension_are_not_merged(data):
    data.write({"truth.csv": "a.avi,1,0,0,9,9\na.AVI,2,0,0,9,9\na.mp4,3,0,0,9,9"})
    message = data.error(table("[video, frame, x, y, w, h]"))
    assert message.startswith("truth.csv:3: 'a.mp4' and 'a.avi' are both the video 'a'")
