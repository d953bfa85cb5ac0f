"""The files that people bring first: a data.yaml as training left it, and unread formats."""

import pytest

from tests.cli.conftest import NAMES

TODAY = (35, 1, 1)

REST = "predictions: {format: yolo, path: found}\nmin_score: 0.25\ngates: [max_misses: 1]"

UNREAD = {
    "darknet's log": (
        "result.txt",
        " CUDA-version: 11000\nmini_batch = 1\n"
        "Enter Image Path: data/000001.jpg: Predicted in 21.5 milli-seconds.\n"
        "drone: 98%\t(left_x:  128   top_y:  225   width:   18   height:   31)\n",
        "voc-results",
    ),
    "darknet's JSON": (
        "result.json",
        '[{"frame_id": 1, "filename": "000001.jpg", "objects": [{"class_id": 0, "name": "drone", '
        '"relative_coordinates": {"center_x": 0.5}, "confidence": 0.9}]}]',
        "voc-results",
    ),
    "BDD100K's JSON": (
        "det_val.json",
        '[{"name": "000001.jpg", "labels": [{"category": "car", '
        '"box2d": {"x1": 1, "y1": 2, "x2": 30, "y2": 40}}]}]',
        "bdd100k.label.to_coco",
    ),
    "DOTA's text": (
        "000001.txt",
        "imagesource:GoogleEarth\r\ngsd:0.14\r\n27 24 60 24 60 50 27 50 small-vehicle 0\r\n",
        "convert_dota_to_yolo_obb",
    ),
    "Hugging Face's metadata.jsonl": (
        "metadata.jsonl",
        '{"file_name": "000001.png", "objects": {"bbox": [[3, 1, 7, 5]], "categories": [0]}}\n' * 2,
        "a row for each box",
    ),
}


@pytest.mark.parametrize("what", UNREAD)
@pytest.mark.parametrize("is_folder", [True, False])
def test_init_names_a_format_that_it_does_not_read(folder, what, is_folder):
    file, content, way_in = UNREAD[what]
    folder.write(f"truth/{file}", content.encode())
    folder.yolo_found()
    message = folder.init(truth="truth" if is_folder else f"truth/{file}").err
    assert f"truth/{file}: is {what}, which detgate does not read" in message
    assert way_in in message


@pytest.mark.parametrize("what", UNREAD)
@pytest.mark.parametrize("reader", ["coco", "yolo", "voc, pixels: edges", "kitti"])
def test_a_spec_that_points_a_reader_at_such_files(folder, what, reader):
    file, content, way_in = UNREAD[what]
    folder.write(f"truth/{file}", content.encode())
    folder.yolo_found()
    folder.project.spec(f"truth: {{format: {reader}, path: truth}}\n{REST}")
    message = folder.project.error()
    assert message.startswith(f"truth/{file}: is {what}, which detgate does not read")
    assert way_in in message


def test_dota_without_its_two_title_lines(folder):
    folder.rows(
        folder.truths, "truth/{image}.txt", "{x1} {y1} {x2} {y1} {x2} {y2} {x1} {y2} {name} 0"
    )
    folder.yolo_found()
    assert "is DOTA's text" in folder.init().err


def test_an_unread_file_beside_the_labels_is_passed_over(folder):
    folder.coco_truth()
    folder.coco_found()
    folder.write("truth/metadata.jsonl", UNREAD["Hugging Face's metadata.jsonl"][1])
    assert folder.counts(folder.init()) == TODAY


def test_dark_image_files_beside_an_unread_file_are_no_masks(folder):
    folder.image_files("truth")
    folder.yolo_found()
    folder.write("truth/metadata.jsonl", UNREAD["Hugging Face's metadata.jsonl"][1])
    assert "is Hugging Face's metadata.jsonl" in folder.init().err


def yolo_set(folder, root, split="val"):
    folder.yolo_truth(f"{root}/labels/{split}")
    folder.image_files(f"{root}/images/{split}")


@pytest.mark.parametrize(
    ("file", "root", "paths"),
    [
        ("yolov5/data/own.yaml", "datasets/own", "path: ../datasets/own\nval: images/val"),
        ("yolov5/data/own.yaml", "own", "val: ../own/images/val/"),
        ("yolov5/data/own.yaml", "yolov5/data", "val: ./data/images/val"),
        ("yolov5/data/own/own.yaml", "yolov5/data/own", "val: data/own/images/val"),
        ("yolov5/data/own.yaml", "yolov5/data", "val: data/val.txt"),
    ],
)
def test_a_data_yaml_with_paths_from_its_repository(folder, file, root, paths):
    yolo_set(folder, root)
    folder.write(
        "yolov5/data/val.txt", "".join(f"data/images/val/{n}.png\n" for n in folder.images)
    )
    folder.write(file, f"{paths}\nnames: {NAMES}")
    folder.yolo_found()
    assert folder.counts(folder.init(truth=file)) == TODAY


def test_the_sample_image_files_of_yolov5_are_not_the_set(folder):
    yolo_set(folder, "datasets/own", split="")
    folder.image_files("yolov5/data/images", ["bus"])
    folder.write("yolov5/data/own.yaml", f"path: ../datasets/own\nval: images\nnames: {NAMES}")
    folder.yolo_found()
    assert folder.counts(folder.init(truth="yolov5/data/own.yaml")) == TODAY


@pytest.mark.parametrize("sign", ["sets/night/images/train/a.png", "sets/night/.git"])
def test_a_lost_split_is_not_taken_from_another_set_above(folder, sign):
    yolo_set(folder, "sets")
    folder.write(sign)
    folder.write("sets/night/data.yaml", f"val: images/val\nnames: {NAMES}")
    folder.yolo_found()
    message = folder.init(truth="sets/night/data.yaml").err
    assert "sets/night/images/val does not exist" in message


def test_predictions_for_another_split(folder):
    yolo_set(folder, "set", "test")
    folder.write("set/labels/val/other.txt", "0 .5 .5 .2 .2")
    folder.image_files("set/images/val", ["other"])
    splits = "train: not/on/this/machine\nval: images/val\ntest: images/test"
    folder.write("set/data.yaml", f"{splits}\nnames: {NAMES}")
    folder.yolo_found()
    folder.project.spec(f"truth: {{format: yolo, path: set/data.yaml}}\n{REST}")
    assert "set `split: test` on `truth`" in folder.project.error()
    assert "set --split test." in folder.init(truth="set").err
    assert folder.counts(folder.init("--split", "test", truth="set")) == TODAY

    folder.write("found/stray.txt", "0 .5 .5 .2 .2 .9")
    assert "split" not in folder.project.error()


@pytest.fixture
def from_cvat(folder):
    folder.yolo_truth("set/labels/Validation")
    folder.write("set/labels/Train/other.txt", "0 .5 .5 .2 .2")
    lines = (f"data/images/Validation/{image}.png\n" for image in folder.images)
    folder.write("set/Validation.txt", "".join(lines))
    splits = "Train: Train.txt\nValidation: Validation.txt"
    folder.write("set/data.yaml", f"{splits}\npath: .\nnames: {NAMES}")
    folder.yolo_found()
    return folder


def test_the_lists_of_cvat_start_with_data(from_cvat):
    from_cvat.image_files("set/images/Validation")
    assert "such as --split Validation" in from_cvat.init(truth="set").err
    assert from_cvat.counts(from_cvat.init("--split", "Validation", truth="set")) == TODAY


def test_a_list_of_image_files_that_were_not_exported(from_cvat):
    message = from_cvat.init("--split", "Validation", truth="set").err
    assert message.count(".png") == 1
    assert "this file as --truth-names, and set/Validation.txt as --list" in message
    flags = "--truth-names", "set/data.yaml", "--list", "set/Validation.txt"
    assert from_cvat.counts(from_cvat.init(*flags, truth="set/labels/Validation")) == TODAY


def test_the_header_of_open_images_is_labels(folder):
    header = (
        "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,"
        "IsOccluded,IsTruncated,IsGroupOf,IsDepiction,IsInside\n{}"
    )
    for boxes in (folder.truths, folder.detections):
        boxes[:] = [(*box[:2], [edge / 640 for edge in box[2]], box[3]) for box in boxes]
    row = "{image},xclick,/m/0{id},1,{x1},{x2},{y1},{y2},0,1,-1,0,0"
    group = "000001,xclick,/m/00,1,0.9,1,0.9,1,0,0,1,0,0\n"
    folder.rows(folder.truths, "truth/validation-annotations-bbox.csv", row, header + group)
    row = "{image},/m/0{id},{score},{x1},{x2},{y1},{y2}"
    header = "ImageID,LabelName,Score,XMin,XMax,YMin,YMax\n{}"
    folder.rows(folder.detections, "found/a.csv", row, header)
    run = folder.init()
    assert folder.counts(run) == TODAY
    assert folder.spec()["truth"]["columns"]["crowd"] == "IsGroupOf"
    assert "Open Images labels only some classes" in run.out


def test_footage_with_nothing_to_find(folder):
    folder.truths = []
    folder.coco_truth()
    folder.coco_found()
    assert "has no boxes" in folder.init().err
    folder.image_files("set/images/val")
    folder.write("set/data.yaml", f"val: images/val\nnames: {NAMES}")
    flags = "--absent", "background", "--predictions-first-id", "1"
    assert folder.counts(folder.init(*flags, truth="set")) == (0, 0, 36)
    flags += "--sequence", "(0)", "--fps", "1", "-o", "video.detgate.yaml"
    run = folder.init(*flags, truth="set")
    assert "max_false_alarms_per_hour" in folder.spec("video")["gates"][0]
    assert "No limit" not in run.out


def test_labels_that_differ_only_in_letter_case_are_a_question(folder):
    head = "image,class,cx,cy,w,h"
    folder.write("truth/a.csv", f"{head}\na.jpg,uav,20,20,9,9\nb.jpg,UAV,20,20,9,9")
    folder.write("found/a.csv", f"{head},score\na.jpg,uav,20,20,9,10,.9\nb.jpg,uav,20,20,9,10,.8")
    assert "--merge uav=UAV" in folder.init().err
    assert folder.counts(folder.init("--merge", "uav=UAV")) == (2, 0, 0)
