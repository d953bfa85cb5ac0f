import io

import pytest
from PIL import Image

from tests.formats.samples import COCO, YOLO, YOLO_OUT, F, T, coco_file, coco_row, plus

POLYGON = "0 .4 .4 .6 .45 .5 .6 .45 .55"
POSE = f"{T} .45 .45 2 0 0 0 .55 .5 1"


def image_file(size=(100, 100), orientation=None, kind="JPEG"):
    exif, file = Image.Exif(), io.BytesIO()
    if orientation:
        exif[0x0112] = orientation
    Image.new("L", size).save(file, kind, exif=exif)
    return file.getvalue()


@pytest.mark.parametrize(
    "row",
    [
        "0.0 5e-1 0.5 2e-01 0.2",
        f"\ufeff{T} \r\n\r\n",
        "0\t0,5\t0,5\t0,2\t0,2",
        POLYGON,
        "0 .4 .4 .6 .4 .5 .6",
        "0 .5 .4 .6 .5 .5 .6 .4 .5",
    ],
)
def test_truth_rows(data, row):
    data.write({"truth/a.txt": row, "truth/classes.txt": "uav\n", "truth/labels.cache": b"\x80"})
    assert data.read(YOLO).truths == ["a 0 40 40 60 60"]


@pytest.mark.parametrize(
    ("row", "score"),
    [
        (T, ""),
        (f"{T} 1e-05", " 1e-05"),
        (f"{T} 1.134", " 1.134"),
        (f"{T} .9 17", " 0.9"),
        (POLYGON, ""),
        (f"{POLYGON} .9", " 0.9"),
        (f"{POLYGON} .9 17", " 0.9"),
    ],
)
def test_prediction_rows(data, row, score):
    loaded = data.write({"truth/a.txt": T, "out/a.txt": row}).read(YOLO, YOLO_OUT)
    assert loaded.detections == [f"a 0 40 40 60 60{score}"]


def test_boxes_and_polygons_in_one_file(data):
    data.write({"truth/a.txt": f"{F}\n{POLYGON}\n{F}\n0 0 0 1 0 1 1"})
    boxes = ["5 5 15 15", "40 40 60 60", "5 5 15 15", "0 0 100 100"]
    assert data.read(YOLO).truths == [f"a 0 {box}" for box in boxes]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (f"{T} 1\n{F} 2", "may be a track id"),
        (f"{T} .9\n{F}", "out/a.txt:2: this box has no score, but out/a.txt:1 has one"),
        (f"{POLYGON} .9\n{POLYGON}", "out/a.txt:2: this box has no score"),
        (f"{T} .9\n{T} nan", "out/a.txt:2: the score is 'nan'"),
        ("0 inf .5 .2 .2", "out/a.txt:1: cx is 'inf'"),
        ("0 .5 .5 -.2 .2", "out/a.txt:1: the box runs from"),
        ("0 .5 .5 .2", "out/a.txt:1: expected 5 cells"),
        ("0 50 50 20 20 .9", "If these are pixels, use `format: table`"),
        ("uav .5 .5 .2 .2", "out/a.txt:1: the class id 'uav' has no name"),
        ("0.5 .5 .5 .2 .2", "out/a.txt:1: the class id '0.5' has no name"),
        (f"{T} .45 .45 .9 .55 .5 .8 .9", "`keypoints: 51`"),
    ],
)
def test_predictions_that_are_wrong_or_ambiguous(data, rows, expected):
    assert expected in data.write({"truth/a.txt": T, "out/a.txt": rows}).error(YOLO, YOLO_OUT)


@pytest.mark.parametrize(
    ("row", "keys", "score"),
    [
        (f"{T} 2", "columns: [class, cx, cy, w, h, skip]", ""),
        ("0 .9 .5 .5 .2 .2", "columns: [class, score, cx, cy, w, h]", " 0.9"),
        ("0 .4 .4 .6 .6", "columns: [class, x1, y1, x2, y2]", ""),
        (f"{T} .45 .45 .9 .55 .5 .8 .7", "keypoints: 6", " 0.7"),
    ],
)
def test_keys_that_settle_them(data, row, keys, score):
    loaded = data.write({"truth/a.txt": T, "out/a.txt": row}).read(YOLO, plus(YOLO_OUT, keys))
    assert loaded.detections == [f"a 0 40 40 60 60{score}"]


def test_truth_with_a_sixth_column_or_keypoints(data):
    assert "this truth has a score or a track id" in data.write({"truth/a.txt": f"{T} .9"}).error(
        YOLO
    )
    assert "look like poses" in data.write({"truth/a.txt": POSE}).error(YOLO)
    assert data.read(plus(YOLO, "keypoints: 9")).truths == ["a 0 40 40 60 60"]
    assert "a.txt:1: has 9 numbers after the box" in data.error(plus(YOLO, "keypoints: 12"))


def test_zero_area_and_out_of_frame_detections_are_false(data):
    data.write({"truth/a.txt": T, "out/a.txt": f"{T} .9\n0 .5 .5 0 0 .8\n0 1.4 1.4 .2 .2 .7"})
    assert data.counts(YOLO, YOLO_OUT) == (1, 0, 2)


@pytest.mark.parametrize("row", ["0 .925 .5 .25 .2 .3", "0 2.1 .5 .1 .1 .3"])
def test_a_lone_detection_may_leave_the_frame(data, row):
    assert data.write({"truth/a.txt": T, "out/a.txt": row}).counts(YOLO, YOLO_OUT) == (0, 1, 1)


def test_rows_written_twice_are_false_positives(data):
    assert data.write({"truth/a.txt": T, "out/a.txt": f"{T} .9\n" * 2}).counts(YOLO, YOLO_OUT) == (
        1,
        0,
        1,
    )


def test_six_decimals_give_back_whole_pixels(data):
    row = f"0 {105 / 1024:.6f} {205 / 768:.6f} {10 / 1024:.6f} {10 / 768:.6f}"
    loaded = data.write({"truth/a.txt": row}).read(YOLO.replace("100, 100", "1024, 768"))
    assert loaded.set.truths.xyxy.tolist() == [[100, 200, 110, 210]]


def test_without_a_size_fractions_still_match(data):
    data.write({"truth/a.txt": T, "out/a.txt": T, "out.json": [coco_row("a", 0, score=1)]})
    truth = "{format: yolo, path: truth}"
    assert data.counts(truth, YOLO_OUT) == (1, 0, 0)
    assert not data.read(truth, YOLO_OUT).set.in_pixels
    assert "`image_size" in data.error(truth, "{format: coco, path: out.json, first_id: 0}")
    assert "`image_size" in data.error(plus(truth, "count_if: {min_side: 3}"), YOLO_OUT)


@pytest.mark.parametrize(("kind", "suffix"), [("JPEG", "JPG"), ("PNG", "png"), ("TIFF", "tif")])
@pytest.mark.parametrize(("orientation", "box"), [(None, "80 40 120 60"), (6, "40 80 60 120")])
def test_labels_refer_to_the_upright_image(data, kind, suffix, orientation, box):
    data.write({"truth/a.txt": T, f"images/a.{suffix}": image_file((200, 100), orientation, kind)})
    assert data.read(plus(YOLO, "images: images")).truths == [f"a 0 {box}"]


def test_sizes_from_the_predictions_source(data):
    data.write({"truth/a.txt": T, "truth/b.txt": T, "out/": None, "images/a.jpg": image_file()})
    truth, found = "{format: yolo, path: truth}", plus(YOLO_OUT, "images: images")
    assert "truth/b.txt: normalised boxes need the size of the image 'b'" in data.error(
        truth, found
    )
    loaded = data.read(truth, plus(found, "image_size: [10, 10]"))
    assert loaded.truths == ["a 0 40 40 60 60", "b 0 4 4 6 6"]
    assert [path and path.name for path in loaded.found.images.path] == ["a.jpg", None]


def test_an_image_file_is_opened_only_for_its_size(data):
    data.write({"truth.json": coco_file(), "truth/a.txt": T, "images/a.jpg": b"broken"})
    assert data.read(plus(COCO, "images: images")).set.images.ids == ["a"]
    assert "a.jpg: cannot be read as an image" in data.error(plus(YOLO, "images: images"))


@pytest.mark.parametrize(
    "split",
    [
        "val: ../valid/images",
        "path: .\nval: valid\\images",
        "path: /elsewhere/on/another/machine\nvalidation: [valid/images]",
        "val: val.txt",
    ],
)
def test_data_yaml(data, project, split):
    download = f"download: open({str(project.path / 'ran')!r}, 'w')"
    data.write(
        {
            "set/data.yaml": f"{split}\nnames: {{0: 010, 1: no}}\n{download}",
            "set/val.txt": "./valid/images/a_jpg.rf.1f.jpg\n./valid/images/sky.jpg\n",
            "set/valid/images/a_jpg.rf.1f.jpg": image_file(),
            "set/valid/images/sky.jpg": image_file(),
            "set/valid/labels/a_jpg.rf.1f.txt": T,
            "out/sky.txt": "1 .5 .5 .2 .2",
        }
    )
    loaded = data.read("{format: yolo, path: set/data.yaml}", YOLO_OUT)
    assert loaded.truths + loaded.detections == [
        "a_jpg.rf.1f 010 40 40 60 60",
        "sky no 40 40 60 60",
    ]
    assert not (project.path / "ran").exists()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("test: images\nnc: 1", "has no split 'val'"),
        ("val: lost\nnc: 1", "data.yaml:1: lost does not exist"),
        ("val: images\nnc: 2\nnames: [uav]", "data.yaml:3: has 1 name, but `nc` is 2"),
        ("val: images\nnames: uav", "must be a list of names"),
        ("val: [images", "is not valid YAML"),
        ("val: images\nkpt_shape: [2, 3]", "a.txt:1: has 9 numbers after the box"),
    ],
)
def test_a_wrong_data_yaml(data, text, expected):
    data.write({"data.yaml": text, "images/a.jpg": image_file(), "labels/a.txt": POSE})
    assert expected in data.error("{format: yolo, path: data.yaml}")
