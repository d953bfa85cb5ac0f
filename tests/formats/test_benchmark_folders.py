"""MOT and KITTI files as MOTChallenge, UAVDT and CVAT lay them out, on synthetic boxes."""

import pytest

from pytest_detgate.dataset import Loader
from pytest_detgate.formats.recognition import formats_at
from pytest_detgate.spec import load_spec
from tests.dataset.test_frames import BY_FILE, MOT_OUT, images_of, labels
from tests.formats.samples import plus
from tests.formats.test_other_formats import KITTI, MOT, VISDRONE, kitti_row, predictions
from tests.formats.test_yolo import image_file

CORNERS = "{format: table, path: out.csv, columns: [image, class, score, x1, y1, x2, y2]}"
TINY = "1,1,10,10,4,4,1,1,1.0\n"


def found_at(*boxes):
    return "".join(f"1,-1,{box},0.9,-1,-1,-1\n" for box in boxes)


@pytest.mark.parametrize(
    ("flag_and_class", "keys", "false"),
    [("0,7", "", 2), ("0,1", "", 3), ("0,3", "", 3), ("0,1", "names: {1: pedestrian}", 2)],
)
def test_only_a_distractor_absorbs_a_detection_and_only_one(data, flag_and_class, keys, false):
    data.write({"truth/v.txt": f"1,1,11,11,20,40,1,1,1\n1,2,61,11,20,40,{flag_and_class},1"})
    data.write({"out/v.txt": found_at("11,11,20,40", *(f"61,{y},20,40" for y in (13, 14, 15)))})
    assert data.counts(plus(MOT, keys), MOT_OUT) == (1, 0, false)


def test_a_failure_says_that_a_detection_went_to_a_distractor(data, project):
    data.write({"truth/v.txt": "1,1,11,11,20,40,1,1,1\n1,2,15,11,20,40,0,8,1"})
    data.write({"out/v.txt": found_at("15,11,20,40")})
    project.spec(f"truth: {MOT}\npredictions: {MOT_OUT}\nmin_score: 0\ngates: [{{max_misses: 0}}]")
    assert "went to an ignored truth" in project.run().stdout.str()


def test_a_stored_baseline_gets_the_same_rules(data, project):
    data.write({"truth/v_gt.txt": "1,1,11,11,20,40,1,1,1\n1,2,61,11,20,40,0,7,1"})
    data.write({"truth/v_gt_ignore.txt": "1,9,100,100,50,50,1,-1,-1"})
    boxes = "11,11,21,40", "61,11,20,40", "61,12,20,40", "110,110,9,9", "145,110,9,9"
    data.write({"out/v.txt": found_at(*boxes)})
    gates = "gates: [{max_false_positives_increase: 0}]"
    project.spec(f"truth: {MOT}\npredictions: {MOT_OUT}\nmin_score: 0\n{gates}")
    project.evaluate(update=True)
    total = project.evaluate().summary.total
    assert total.baseline == total.candidate
    assert (total.baseline.true_positives, total.baseline.false_positives) == (1, 2)


@pytest.mark.parametrize("keys", ["", "names: truth/gt/labels.txt, first_id: 1", "class: drone"])
def test_cvats_mot_export_counts_pixels_from_0(data, keys):
    data.write({"truth/gt/gt.txt": TINY, "truth/gt/labels.txt": "drone"})
    data.write({"out.csv": "000001,drone,0.9,10,10,14,14"})
    assert data.counts(plus(MOT, keys), CORNERS) == (1, 0, 0)


def test_mot_results_are_read_as_their_truth_is_written(data):
    data.write({"truth/gt/gt.txt": TINY, "truth/gt/labels.txt": "drone"})
    data.write({"out/truth.txt": found_at("10,10,4,4")})
    assert data.read(MOT, MOT_OUT).detections == ["truth/000001 drone 10 10 14 14 0.9"]
    assert " 9 9 13 13" in data.read(MOT, plus(MOT_OUT, "pixels: inclusive")).detections[0]
    loaded = data.read(plus(MOT, "pixels: inclusive"), MOT_OUT)
    assert (loaded.truths[0][-9:], loaded.detections[0][-13:]) == ("9 9 13 13", "9 9 13 13 0.9")


@pytest.mark.parametrize(
    ("name", "row", "source"),
    [
        ("tracker", found_at("0,0,9,9"), MOT_OUT),
        ("clip_1", "0 0 9 9", BY_FILE),
        ("frame_000000", "0 0 9 9", BY_FILE),
        ("000001", "0 0 9 9", BY_FILE),
    ],
)
def test_the_first_frame_of_cvats_mot_export(data, name, row, source):
    data.write({"truth/gt/gt.txt": labels(1, 2), "truth/gt/labels.txt": "uav"})
    assert images_of(data.write({f"out/{name}.txt": row}).read(MOT, source)) == ["truth/000001"]


def test_uavdt_and_a_trackers_classes_are_recognised(uavdt, project):
    uavdt.write({"out/M1.txt": "1,1,5,5,9,9,0.8,2,-1,-1"})
    truth = Loader().parsed(load_spec(uavdt.spec(MOT)).truth)
    assert [row.name for row in formats_at(project.path / "truth", None, None)] == ["mot"]
    assert [row.name for row in formats_at(project.path / "out", None, truth)] == ["mot"]


def test_pixels_overrules_mots_count_from_1(data):
    data.write({"truth/v.txt": TINY})
    assert data.read(plus(MOT, "pixels: edges")).truths == ["v/000001 pedestrian 10 10 14 14"]


def test_each_cvat_export_has_its_own_names(data):
    rows = "1,-1,0,0,9,9,1,2,1.0\n1,-1,0,0,5,5,0,1,1.0"
    data.write({"truth/a/gt/gt.txt": rows, "truth/a/gt/labels.txt": "bird\nsmall drone"})
    data.write({"truth/b/gt/gt.txt": rows, "truth/b/gt/labels.txt": "small drone\nkite\nplane"})
    loaded = data.read(MOT)
    assert loaded.set.classes == ["bird", "small drone", "kite", "plane"]
    assert [row[9:] for row in loaded.truths] == [
        "small drone 0 0 9 9",
        "bird 0 0 5 5 ignored",
        "kite 0 0 9 9",
        "small drone 0 0 5 5 ignored",
    ]
    assert "add `first_id: 1`" in data.error(plus(MOT, "names: [bird, small drone, kite]"))
    data.write({"truth/a/gt/labels.txt": "bird"})
    assert (
        "a/gt/gt.txt:1: the class is 2. Class 1 is the first line of the labels.txt"
        in data.error(MOT)
    )


@pytest.fixture
def uavdt(data):
    files = {"gt": "1,5,1,1,9,9,1,1,-1", "gt_whole": "1,5,1,1,9,9,1,4,3"}
    data.write(
        {f"truth/{v}_{kind}.txt": rows for v in ("M1", "M2") for kind, rows in files.items()}
    )
    return data.write({"truth/M2_gt_ignore.txt": "2,5,1,1,50,50,1,-1,-1"})


@pytest.mark.parametrize("path", ["truth", "truth/*_gt.txt", "truth/*_whole.txt"])
def test_uavdts_three_files_are_one_video(uavdt, path):
    assert uavdt.read(f"{{format: mot, path: '{path}', class: car}}").truths == [
        "M1/000001 car 0 0 9 9",
        "M2/000001 car 0 0 9 9",
        "M2/000002 * 0 0 50 50 crowd",
    ]


def test_uavdts_classes_attributes_and_image_files(uavdt):
    names = ("M1/img000001", "M2/img000001", "M2/img000002")
    uavdt.write({f"pictures/{name}.jpg": image_file((8, 8)) for name in names})
    keys = "names: [car, truck, bus], first_id: 1, count_if: {attributes: {occlusion: 4}}"
    loaded = uavdt.read(plus(MOT, f"{keys}, images: pictures"))
    assert loaded.truths[:2] == ["M1/000001 bus 0 0 9 9", "M2/000001 bus 0 0 9 9"]
    assert len(loaded.set.images) == 3


def test_uavdts_regions_have_a_limit(uavdt):
    uavdt.write({"truth/M1_gt_ignore.txt": "1,5,1,1,50,50,1,-1,-1\n" * 501})
    assert "M1_gt_ignore.txt:1: this image is over the limit of 500" in uavdt.error(MOT)


def test_results_find_labels_whose_name_ends_in_gt(data):
    data.write({"truth/a_gt.txt": labels(1), "truth/b_gt.txt": labels(1)})
    data.write({"out/a.txt": found_at("1,1,9,8"), "out/b_gt.txt": ""})
    assert data.counts(MOT, MOT_OUT) == (1, 1, 0)


@pytest.mark.parametrize("name", ["gt_val_half", "gt_half-val"])
def test_a_second_half_is_not_judged_on_the_whole_video(data, name):
    data.write({f"truth/v/gt/{name}.txt": labels(1, 2), "out/v.txt": "3,-1,1,1,9,9,0.9"})
    assert "the frame is 3, but the video 'v' runs from 1 to 2" in data.error(MOT, MOT_OUT)
    data.write({f"all/v/img1/00000{n}.jpg": image_file((8, 8)) for n in range(1, 6)})
    assert "numbers the second half" in data.error(plus(MOT, "images: all, absent: background"))


def test_cvats_kitti_export(data):
    row = "{} 0.0 0 -1 {} -1 -1 -1 -1 -1 -1 -1 1.0\n"
    rows = row.format("traffic light", "10 10 40 40") + row.format("van", "50 50 90 90")
    data.write({"truth/val/label_2/a.txt": rows, "truth/label_colors.txt": "0 0 0 background"})
    data.write({"out.csv": "a,traffic light,0.9,10,10,40,41\na,car,0.9,50,50,90,90"})
    assert data.counts(KITTI, CORNERS, rest="classes: [traffic light, van, car]") == (1, 1, 1)


@pytest.mark.parametrize("rest", ["", "classes: [CAR, van]", "ignore_classes: [tram]"])
def test_letter_case_is_no_part_of_a_kitti_class(data, rest):
    data.write({"truth/a.txt": kitti_row("car", "0 0 9 9") + kitti_row("Van", "20 0 29 9")})
    data.write({"out.csv": "a,Car,0.9,0,0,9,8\na,cAr,0.9,20,0,29,9"})
    assert data.counts(KITTI, CORNERS, rest=rest) == (1, 1, 0)


@pytest.mark.parametrize("label", ["Car", "car"])
def test_letter_case_does_not_hide_a_kitti_export_on_another_scale(data, project, label):
    lefts = {f"{n:06}": 100 + n * 74 % 800 for n in range(60)}
    truths = {name: kitti_row("Car", f"{x} 100 {x + 60} 150") for name, x in lefts.items()}
    halved = (f"{name},{label},0.9,{x / 2},50,{x / 2 + 30},75" for name, x in lefts.items())
    data.write({f"truth/{name}.txt": row for name, row in truths.items()})
    data.write({"out.csv": "\n".join(halved)}).spec(KITTI, CORNERS, "min_score: 0")
    assert "seem to be on another scale" in project.error()


def test_a_sitting_person_in_a_kitti_video(data):
    data.write({"truth/v.txt": f"0 1 {kitti_row('Person', '0 0 9 9')}"})
    data.write({"out/v.txt": f"0 1 {kitti_row('Pedestrian', '0 0 9 9', score=0.9)}" * 2})
    rest = "classes: [Pedestrian]\nignore_classes: rest"
    assert data.counts(KITTI, predictions(KITTI), rest=rest) == (0, 0, 1)


def test_only_kitti_forgives_detections_below_min_height(data):
    data.write({"out.csv": "a,car,0.9,0,0,30,24\na,car,0.9,50,0,80,24.9\na,car,0.9,90,0,99,25"})
    data.write({"truth/a.txt": kitti_row("car", "0 0 30 26")})
    assert data.counts(plus(KITTI, "count_if: {min_height: 25}"), CORNERS) == (1, 0, 1)
    assert data.counts(KITTI, CORNERS) == (1, 0, 2)
    data.write({"truth/a.txt": "0,0,30,26,1,4,0,0"})
    assert data.counts(plus(VISDRONE, "count_if: {min_height: 25}"), CORNERS) == (1, 0, 2)


def test_visdrones_regions_together_absorb_a_detection(data):
    data.write({"truth/a.txt": "0,0,13,50,0,0,0,0\n17,0,13,50,0,0,0,0\n60,0,9,9,1,4,0,0"})
    data.write({"out.csv": "a,car,0.9,10,0,20,10\na,bus,0.9,12,0,18,10"})
    assert data.counts(VISDRONE, CORNERS) == (0, 1, 1)


@pytest.mark.parametrize("scores", [(0.9, 0.8, 0.7), (0.8, 0.9, 0.7), (0.7, 0.8, 0.9)])
def test_a_low_kitti_detection_makes_no_taller_one_false(data, scores):
    rows = [f"a,car,{score},0,0,30,{y}" for score, y in zip(scores, (24, 26, 27), strict=True)]
    truth = plus(KITTI, "count_if: {min_height: 25}")
    data.write({"truth/a.txt": kitti_row("car", "0 0 30 26"), "out.csv": "\n".join(rows[:2])})
    assert data.counts(truth, CORNERS) == (1, 0, 0)
    assert data.write({"out.csv": "\n".join(rows)}).counts(truth, CORNERS) == (1, 0, 1)
