"""Footage with no labels at all counts false alarms. A wrong path is never such footage."""

import pytest

from pytest_detgate.core.errors import SpecError
from tests.dataset.test_near_misses import DATA_YAML, image_files, labels
from tests.formats.samples import COCO_OUT, YOLO, YOLO_OUT, T, coco_row, plus, voc_file, voc_object

UNLABELLED = plus(DATA_YAML, "absent: background")
IMAGES = "{images: images/val, absent: background}"


@pytest.fixture
def footage(data):
    data.write(image_files(*(f"images/val/f{number}" for number in range(4))))
    return data.write({"data.yaml": "val: images/val\nnames: [uav]", "out/f1.txt": T})


@pytest.mark.parametrize(
    "truth",
    [
        UNLABELLED,
        IMAGES,
        plus(IMAGES, "names: [uav]"),
        plus(IMAGES, "format: voc"),
        plus(IMAGES, "format: yolo, path: empty"),
        plus(IMAGES, "format: coco, path: empty"),
        "{list: val.txt, absent: background, image_size: [100, 100]}",
    ],
)
def test_every_detection_is_false(footage, truth):
    footage.write({"empty/": None, "val.txt": "f0\nf1\nf2\nf3"})
    footage.project.spec(
        f"truth: {truth}\npredictions: {YOLO_OUT}\ngates: [{{min_fppi: 0.25, max_fppi: 0.25}}]"
    )
    assert [gate.outcome for gate in footage.project.evaluate().gates] == ["passed"] * 2


def test_without_classes_every_label_is_one_class(footage):
    footage.write({"out.json": [coco_row("f0", 3, score=0.9), coco_row("f1", 7, score=0.9)]})
    assert footage.read(IMAGES, COCO_OUT).set.classes == ["object"]
    assert footage.counts(IMAGES, COCO_OUT) == (0, 0, 2)
    assert footage.counts(IMAGES, COCO_OUT, rest="ignore_classes: ['3']") == (0, 0, 1)


def test_a_baseline_is_stored_and_compared(footage):
    footage.project.spec(
        f"truth: {IMAGES}\npredictions: {YOLO_OUT}\ngates: [{{max_false_positives_increase: 0}}]"
    )
    footage.project.evaluate(update=True)
    assert footage.project.evaluate().gates[0].outcome == "passed"
    assert footage.write({"out/f2.txt": T}).project.evaluate().gates[0].outcome == "failed"


def test_it_must_be_stated(footage):
    assert "`absent: background`" in footage.error(DATA_YAML, YOLO_OUT)
    empty = "{format: yolo, path: empty, images: images/val}"
    assert "has no labels for any image" in footage.write({"empty/": None}).error(empty)
    with pytest.raises(SpecError, match="`format` is missing"):
        footage.read("{images: images/val}")


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("lables", "does not exist"),
        ("'labels/*.txt'", "matches no file"),
        ("images", "holds no .txt file"),
        ("truth", "No image of the set has labels. The labels are for 'other'"),
    ],
)
def test_a_wrong_path_is_no_such_footage(footage, path, expected):
    truth = plus(IMAGES, f"format: yolo, path: {path}")
    assert expected in footage.write(labels("other")).error(truth, YOLO_OUT)


@pytest.mark.parametrize("truth", [UNLABELLED, plus(IMAGES, "format: yolo, path: nothing")])
@pytest.mark.parametrize(
    "file",
    ["label/val/f2.txt", "labels/valid/f2.txt", "labels/f2.txt", "images/val/f2.txt", "xml/f2.xml"],
)
def test_nor_are_labels_in_the_wrong_place(footage, file, truth):
    footage.write({file: T if file.endswith("txt") else voc_file(voc_object())})
    assert f"but {file} looks like one" in footage.error(truth, YOLO_OUT)
    assert footage.counts(IMAGES, YOLO_OUT) == (0, 0, 1)


def test_nor_are_they_where_each_video_has_a_folder(data):
    data.write({**image_files("images/val/a/1", "images/val/b/1"), "label/val/b/1.txt": T})
    assert "label/val/b/1.txt looks" in data.write({"data.yaml": "val: images/val"}).error(
        UNLABELLED
    )


def test_other_splits_and_other_models_are_not_mislaid_labels(footage):
    footage.write({**image_files("images/train/f0"), "labels/train/f0.txt": T})
    assert footage.write({"old/f1.txt": f"{T} .9"}).counts(UNLABELLED, YOLO_OUT) == (0, 0, 1)


def test_videos_from_metadata_need_no_classes(data):
    data.write({"videos.csv": "video,frames\nsky,100", "out/sky.txt": "7,1,1,1,9,9,.9"})
    sources = "{absent: background}", "{format: mot, path: out}"
    assert data.counts(*sources, rest="metadata: videos.csv") == (0, 0, 1)


@pytest.mark.parametrize(
    ("truth", "name"),
    [
        ("{format: mot, path: train}", "pedestrian"),
        ("{format: drone-vs-bird, path: sky.txt}", "drone"),
        ("{format: mot, path: train, class: uav}", "uav"),
        ("{format: table, path: t.csv, columns: [video, frame, x, y, w, h], class: uav}", "uav"),
    ],
)
def test_a_truth_without_boxes_keeps_the_class_that_it_names(data, truth, name):
    data.write({"train/sky/gt/gt.txt": "", "train/sky/seqinfo.ini": "[Sequence]\nseqLength=9"})
    data.write({"t.csv": "sky,9", "sky.txt": "0 0\n1 0", "out/sky.txt": "2,-1,1,1,9,9,.9,-1,-1,-1"})
    assert data.counts(truth, f"{{format: mot, path: out, class: {name}}}") == (0, 0, 1)


def test_an_empty_folder_of_masks_names_no_class(data):
    data.write({"truth/": None, "sky/a.png": "", "out.csv": "a,uav,1,1,5,5"})
    truth = "{format: masks, path: truth, images: sky, absent: background}"
    found = "{format: table, path: out.csv, columns: [image, class, x1, y1, x2, y2]}"
    assert data.counts(truth, found) == (0, 0, 1)


def test_metadata_of_still_images_does_not_give_absent_a_set(data):
    data.write({"truth/a.txt": T, "meta.csv": "image,light\na,day\nsky,day"})
    message = data.error(plus(YOLO, "absent: background"), rest="metadata: meta.csv")
    assert "`absent` needs to know which images are in the set" in message
