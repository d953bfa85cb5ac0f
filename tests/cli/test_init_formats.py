"""`detgate init` tells each format from its files, or asks."""

import pytest
from PIL import Image

from tests.cli.conftest import HEIGHT, NAMES, WIDTH

TODAY = (35, 1, 1)
KITTI = "{name} 0.00 0 -10 {x1} {y1} {x2} {y2} -1 -1 -1 -1000 -1000 -1000 -10"


def formats(folder):
    return folder.spec()["truth"]["format"], folder.spec()["predictions"]["format"]


@pytest.mark.parametrize("file", ["comp4_det_test_{name}.txt", "{name}.txt", "{name}"])
def test_voc_and_its_results(folder, file):
    folder.voc()
    folder.voc_results(f"found/{file}")
    run = folder.init()
    assert folder.counts(run) == TODAY
    assert formats(folder) == ("voc", "voc-results")
    assert "assumed, as in the VOC devkit" in run.out


def test_coco(folder):
    folder.coco_truth()
    folder.coco_found()
    run = folder.init(truth="truth/instances.json", predictions="found/*.json")
    assert folder.counts(run) == TODAY
    assert folder.spec()["predictions"] == {"format": "coco", "path": "found/*.json"}


def test_yolo_with_classes_txt(folder):
    folder.yolo_truth()
    folder.yolo_found()
    folder.write("truth/classes.txt", "\n".join(NAMES))
    assert folder.counts(folder.init()) == TODAY
    assert folder.spec()["truth"]["names"] == "truth/classes.txt"


@pytest.mark.parametrize("truth", ["set/data.yaml", "set"])
def test_a_data_yaml_keeps_the_training_labels_out(folder, truth):
    folder.yolo_truth("set/labels/val")
    folder.image_files("set/images/val")
    folder.write("set/labels/train/other.txt", "0 .5 .5 .2 .2")
    folder.write("set/data.yaml", f"train: images/train\nval: images/val\nnames: {NAMES}")
    folder.yolo_found()
    assert folder.counts(folder.init(truth=truth)) == TODAY
    assert folder.spec()["truth"] == {"format": "yolo", "path": "set/data.yaml"}


def test_cvat(folder):
    box = '<box label="{name}" xtl="{x1}" ytl="{y1}" xbr="{x2}" ybr="{y2}"/>'
    images = [
        f'<image name="{image}.jpg" width="{WIDTH}" height="{HEIGHT}">'
        + "".join(box.format_map(f) for f in folder.fields(folder.truths) if f["image"] == image)
        + "</image>"
        for image in folder.images
    ]
    folder.write("truth/annotations.xml", f"<annotations>{''.join(images)}</annotations>")
    folder.rows(folder.detections, "found/{image}.txt", KITTI + " {score}")
    assert folder.counts(folder.init()) == TODAY
    assert formats(folder) == ("cvat", "kitti")


def test_labelme(folder):
    for image in folder.images:
        shapes = [
            {"label": NAMES[kind], "points": [box[:2], box[2:]], "shape_type": "rectangle"}
            for name, kind, box, _ in folder.truths
            if name == image
        ]
        folder.write(f"truth/{image}.json", {"shapes": shapes, "imagePath": f"{image}.jpg"})
    folder.rows(folder.detections, "found/{image}.txt", KITTI + " {score}")
    assert folder.counts(folder.init()) == TODAY
    assert formats(folder) == ("labelme", "kitti")


def test_label_studio(folder):
    def region(box):
        value = {"x": box["x1"] / 6.4, "y": box["y1"] / 4.8, "rectanglelabels": [box["name"]]}
        value |= {"width": box["w"] / 6.4, "height": box["h"] / 4.8}
        size = {"original_width": WIDTH, "original_height": HEIGHT}
        return {"type": "rectanglelabels", "from_name": "label", "value": value, **size}

    boxes = list(folder.fields(folder.truths))
    tasks = [
        {
            "annotations": [{"result": [region(box) for box in boxes if box["image"] == image]}],
            "data": {"image": f"/data/upload/1/0badcafe-{image}.jpg"},
        }
        for image in folder.images
    ]
    folder.write("truth/project-1.json", tasks)
    folder.rows(folder.detections, "found/{image}.txt", KITTI + " {score}")
    assert folder.counts(folder.init()) == TODAY
    assert formats(folder) == ("label-studio", "kitti")


def write_masks(folder, name, boxes):
    (folder.path / name).mkdir(parents=True)
    for image in folder.images:
        mask = Image.new("L", (WIDTH, HEIGHT))
        for _, _, box, score in (box for box in boxes if box[0] == image):
            mask.paste(round(255 * (score or 1)), box)
        mask.save(folder.path / name / f"{image}.png")


def test_masks(folder):
    write_masks(folder, "truth", folder.truths)
    write_masks(folder, "found", folder.detections)
    assert "--predictions-threshold 0.5" in folder.init().err
    assert folder.counts(folder.init("--predictions-threshold", "0.05")) == TODAY
    assert folder.spec()["truth"] == {"format": "masks", "path": "truth"}


def test_dark_image_files_beside_labels_are_not_masks(folder):
    folder.yolo_truth()
    folder.image_files("truth")
    folder.yolo_found()
    assert folder.counts(folder.init()) == TODAY
    assert folder.spec()["truth"] == {"format": "yolo", "path": "truth", "images": "truth"}


def test_many_crowds_need_a_flag(folder):
    rows = folder.coco_rows
    folder.coco_rows = lambda *given: [row | {"iscrowd": 1} for row in rows(*given)]
    folder.coco_truth()
    folder.coco_rows = rows
    folder.coco_found()
    assert "--crowds objects" in folder.init().err
    assert folder.counts(folder.init("--crowds", "objects")) == TODAY


@pytest.mark.parametrize(
    ("kind", "file", "truth", "found"),
    [
        ("kitti", "{image}.txt", KITTI, KITTI + " {score}"),
        ("visdrone", "{image}.txt", "{x1},{y1},{w},{h},1,{id1},0,0",
         "{x1},{y1},{w},{h},{score},{id1},-1,-1,"),
        ("mot", "walk.txt", "{frame},{id1},{x1},{y1},{w},{h},1,1,0.8",
         "{frame},-1,{x1},{y1},{w},{h},{score},-1,-1,-1"),
    ],
)  # fmt: skip
def test_benchmark_formats(folder, kind, file, truth, found):
    folder.rows(folder.truths, f"truth/{file}", truth)
    folder.rows(folder.detections, f"found/{file}", found)
    assert folder.counts(folder.init()) == TODAY
    assert formats(folder) == (kind, kind)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("x_min,y_min,x_max,y_max,class_id,confidence,tracker_id,class_name,image",
         "{x1},{y1},{x2},{y2},{id},{score},,{name},{image}.jpg"),
        ("Run 7\n\nFile Name;Label;Left;Top;Width;Height;Conf",
         "{image}.jpg;{name};{x1};{y1};{w};{h};{score}"),
        ("filename,width,height,class,xmin,ymin,xmax,ymax,score",
         "{image}.jpg,640,480,{name},{x1},{y1},{x2},{y2},{score}"),
        ("image\tclass\tx_center\ty_center\tw\th\tscore",
         "{image}\t{id1}\t{cx}\t{cy}\t{nw}\t{nh}\t{score}"),
    ],
    ids=["supervision", "spreadsheet", "image size beside corners", "fractions"],
)  # fmt: skip
def test_a_header_says_what_the_columns_are(folder, header, row):
    folder.coco_truth()
    folder.rows(folder.detections, "found/boxes.csv", row, whole=header + "\n{}")
    flags = ()
    if "max" in header:
        assert folder.init().asked == ["--predictions-pixels"]
        flags = "--predictions-pixels", "edges"
    assert folder.counts(folder.init(*flags)) == TODAY


@pytest.mark.parametrize(
    ("header", "doubt"),
    [
        ("image,class,x,y,width,height,score", "top left corner (x, y) or the centre"),
        ("image,class,left,top,width,height,p", "Check that 'p' can be left out"),
        ("tracker_id,class,left,top,width,height,score", "no known name for the image"),
        ("image,class,a,b,c,d,score", "which columns are the box"),
    ],
)
def test_an_unclear_header_is_a_question(folder, header, doubt):
    folder.coco_truth()
    row = "{image},{name},{x1},{y1},{w},{h},{score}"
    folder.rows(folder.detections, "found/boxes.csv", row, whole=header + "\n{}")
    run = folder.init()
    assert run.asked == ["--predictions-columns"]
    assert doubt in " ".join(run.err.split())
    names = zip(("image", "class", "x", "y", "w", "h", "score"), header.split(","), strict=True)
    assert (
        folder.counts(folder.init("--predictions-columns", ",".join(map("=".join, names)))) == TODAY
    )


def test_a_truth_that_its_table_ignores_is_not_counted(folder):
    folder.coco_found()
    row = "{frame},{id1},{x1},{y1},{w},{h},"
    folder.rows(folder.truths, "truth/a.csv", row + "0", "image,class,left,top,w,h,ignore\n{}")
    table = folder.path / "truth/a.csv"
    table.write_text(table.read_text() + "1,1,1,1,9,9,1\n")
    flags = "--truth-first-id", "1", "--predictions-first-id", "1"
    assert folder.counts(folder.init(*flags)) == TODAY


def test_a_table_with_scores_is_not_taken_for_the_truth(folder):
    folder.coco_found()
    row = "{image},{name},{x1},{y1},{w},{h},{score}"
    folder.rows(folder.detections, "truth/a.csv", row, "image,class,left,top,w,h,score\n{}")
    assert "Give the labels as the first" in " ".join(folder.init().err.split())


def test_column_order_is_never_assumed(folder):
    folder.rows(folder.truths, "truth/{image}.txt", "{name} {x1} {y1} {x2} {y2}")
    folder.rows(folder.detections, "found/{image}.txt", "{name} {score} {x1} {y1} {w} {h}")
    assert folder.init().asked == ["--truth-columns", "--predictions-columns"]
    flags = "--truth-columns", "class,x1,y1,x2,y2", "--predictions-columns", "class,score,x,y,w,h"
    assert folder.init(*flags, score=()).asked == ["--truth-pixels", "--min-score"]
    assert folder.counts(folder.init(*flags, "--truth-pixels", "edges")) == TODAY


def test_rows_without_a_class_need_its_name(folder):
    folder.rows(folder.truths, "truth/{image}.txt", "{x1} {y1} {w} {h}")
    folder.rows(folder.detections, "found/{image}.txt", "{x1} {y1} {w} {h} {score}")
    flags = "--truth-columns", "x,y,w,h", "--predictions-columns", "x,y,w,h,score"
    assert folder.init(*flags).asked == ["--truth-class", "--predictions-class"]
    classes = "--truth-class", "target", "--predictions-class", "target"
    assert folder.counts(folder.init(*flags, *classes)) == TODAY


@pytest.mark.parametrize(
    ("kind", "file", "truth", "found"),
    [
        ("visdrone", "{image}.txt", "{x1},{y1},{w},{h},1,{id1},0,0",
         "{x1},{y1},{w},{h},{score},{id1},-1,-1,"),
        ("mot", "walk.txt", "{frame},{id1},{x1},{y1},{w},{h},1,{id1},0.8",
         "{frame},-1,{x1},{y1},{w},{h},{score},{id1},-1"),
    ],
)  # fmt: skip
def test_own_names_in_a_benchmarks_layout_count_from_1(folder, kind, file, truth, found):
    folder.rows(folder.truths, f"truth/{file}", truth)
    folder.rows(folder.detections, f"found/{file}", found)
    names = ",".join(NAMES)
    run = folder.init("--truth-names", names, "--predictions-names", names)
    assert folder.counts(run) == TODAY
    assert formats(folder) == (kind, kind)
    limits = {"class": "drone", "max_miss_rate": "8.4%", "max_false_positives": 0}
    assert folder.spec()["gates"][1].items() >= limits.items()


def test_a_pose_model_has_the_keypoints_of_its_data_yaml(folder):
    row = "{id} {cx} {cy} {nw} {nh} {cx} {cy} {cx} {cy}"
    folder.rows(folder.truths, "set/labels/val/{image}.txt", row)
    folder.image_files("set/images/val")
    folder.write("set/data.yaml", f"val: images/val\nnames: {NAMES}\nkpt_shape: [2, 2]")
    folder.yolo_found(row + " {score}")
    assert folder.counts(folder.init(truth="set")) == TODAY


@pytest.mark.parametrize("content", ["", '[{"x_min": 1}]', "<html>"])
def test_a_file_in_no_known_format(folder, content):
    folder.coco_truth()
    folder.write("found/boxes.json", content)
    assert "holds no boxes in a format that detgate knows" in folder.init().err


def test_a_model_in_place_of_predictions(folder):
    folder.coco_truth()
    folder.write("best.onnx", "weights")
    run = folder.init(predictions="best.onnx")
    assert "best.onnx: is a model, but init reads only saved detections" in run.err


def test_normalised_corners_are_not_taken_for_yolo(folder):
    for name, boxes in (("truth", folder.truths), ("found", folder.detections)):
        fractions = [(*box[:2], [edge / 640 for edge in box[2]], box[3]) for box in boxes]
        row = "{id} {x1} {y1} {x2} {y2}" + " {score}" * (name == "found")
        folder.rows(fractions, name + "/{image}.txt", row)
    assert folder.init().asked == ["--truth-columns", "--predictions-columns"]


def test_a_folder_with_two_formats_is_a_question(folder):
    folder.coco_truth()
    folder.coco_found()
    folder.yolo_found()
    assert folder.init().asked == ["--predictions-format"]
    assert folder.counts(folder.init("--predictions-format", "yolo")) == TODAY


def test_a_broken_row_is_reported_by_its_reader(folder):
    folder.yolo_truth()
    folder.yolo_found()
    folder.write("found/000003.txt", "0 .5 .5 nan .2 .9")
    assert "000003.txt:1: w is 'nan'" in folder.init().err


def test_another_encoding_is_asked_for_and_written_down(folder):
    folder.coco_truth(names=["无人机", "bird", "plane"])
    row = "{image},{name},{x1},{y1},{w},{h},{score}"
    folder.rows(folder.detections, "found/a.csv", row, "image,class,left,top,w,h,score\n{}")
    table = folder.path / "found/a.csv"
    table.write_bytes(table.read_text().replace("drone", "无人机").encode("gbk"))
    assert "--predictions-encoding" in folder.init().err
    assert folder.counts(folder.init("--predictions-encoding", "gbk")) == TODAY


def test_track_ids_in_place_of_scores(folder):
    folder.yolo_truth()
    folder.yolo_found("{id} {cx} {cy} {nw} {nh} 7")
    assert "--predictions-track-ids true" in folder.init(score=()).err
    assert folder.init("--predictions-track-ids", "true", score=()).code == 0
    assert folder.spec()["predictions"]["track_ids"] is True
