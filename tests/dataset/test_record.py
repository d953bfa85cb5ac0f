"""Every row that is read is counted or has a reason, and every export has a hash."""

import json
import shutil
from hashlib import sha256

import pytest

from benchmarks.scenes import Shape, make_scene
from benchmarks.writers import PREDICTION_FORMATS, TRUTH_FORMATS, write
from tests.formats.samples import COCO, COCO_OUT, YOLO, YOLO_OUT, F, T, coco_file, coco_row, plus

SCENE = make_scene(Shape(images=20, classes=3, truths=90, detections=150))
MOT, MOT_OUT = "{format: mot, path: truth}", "{format: mot, path: out}"
WALKER, TRACKED = "3,1,1,1,9,9,1,1,1\n", "1,1,1,1,9,9,0.9,-1,-1,-1\n"


@pytest.mark.parametrize("name", dict.fromkeys([*TRUTH_FORMATS, *PREDICTION_FORMATS]))
def test_the_rows_of_every_format_add_up(data, project, name):
    def source(formats, boxes, side):
        own = name if name in formats else "yolo"
        keys = write(own, SCENE, boxes, project.path / side)
        return {**keys, "image_size": list(SCENE.image_size)}

    truth = source(TRUTH_FORMATS, SCENE.truths, "truth")
    found = json.dumps(source(PREDICTION_FORMATS, SCENE.detections, "out"))
    whole = data.read(json.dumps(truth), found)
    assert (whole.set.not_counted, whole.found.dropped) == ({}, {})
    data.write({"val.txt": "\n".join(whole.set.images.ids[:15])})
    truth |= {"list": "val.txt", "count_if": {"min_width": float(SCENE.truths.width.mean())}}
    ignored = whole.set.classes[1:2]
    part = data.read(json.dumps(truth), found, rest=f"ignore_classes: {ignored or 'none'}")
    reasons = {"on an image outside the set", *["of an ignored class"] * len(ignored)}
    assert set(part.found.dropped) == reasons
    assert set(part.set.not_counted) == {*reasons, "outside count_if"}
    assert part.set.truths.counted.sum() + sum(part.set.not_counted.values()) == len(SCENE.truths)
    assert len(part.found.boxes) + sum(part.found.dropped.values()) == len(SCENE.detections)
    assert len(part.found.origin.digest) == 64


@pytest.mark.parametrize(
    ("name", "rows", "reasons"),
    [
        (
            "kitti",
            [f"{label} 0 0 0 1 1 9 9{' 0' * 7}" for label in ("Car", "Van", "DontCare")],
            {"crowd region": 1, "of an ignored class": 1},
        ),
        (
            "visdrone",
            [f"{n}0,0,5,5,{end},0,0" for n, end in enumerate(("1,4", "0,4", "0,0", "0,11"), 1)],
            {
                "marked as ignored": 1,
                "crowd region": 1,
                "of a category that VisDrone leaves out": 1,
            },
        ),
        (
            "mot",
            [f"1,1,1,1,9,9,{end},1" for end in ("1,1", "0,1", "0,7", "0,3")],
            {"marked as ignored": 2, "of a class that MOT leaves out": 1},
        ),
    ],
)
def test_the_rules_of_a_benchmark_are_reasons(data, name, rows, reasons):
    data.write({"truth/a.txt": "\n".join(rows)})
    found = data.read(f"{{format: {name}, path: truth}}", rest="ignore_classes: Van").set
    assert (found.truths.counted.sum(), found.not_counted) == (1, reasons)


@pytest.mark.parametrize(
    ("source", "name", "text"),
    [(COCO_OUT, "out.json", json.dumps([coco_row()])), (YOLO_OUT, "out/a.txt", f"{T}\r\n")],
)
def test_one_file_has_the_hash_of_its_bytes(data, source, name, text):
    content = f"\ufeff{text}".encode()
    data.write({"truth.json": coco_file(), name: content})
    assert data.read(COCO, source).found.origin.digest == sha256(content).hexdigest()


def test_a_folder_has_the_hash_of_its_names_and_content(data, project):
    def digest(source=YOLO_OUT):
        return data.read(YOLO, source).found.origin.digest

    data.write({"truth/a.txt": T, "truth/b.txt": T, "out/a.txt": T, "out/b.txt": F})
    first = digest()
    shutil.copytree(project.path / "out", project.path / "else/where")
    assert digest(YOLO_OUT.replace("out", "else/where")) == first
    data.write({"out/a.txt": F, "out/b.txt": T})
    assert digest() != first


@pytest.mark.parametrize("side", ["predictions", "baseline"])
@pytest.mark.parametrize("labels", [WALKER, "3,1,1,1,9,9,0,3,1"], ids=["a target", "empty sky"])
def test_a_video_needs_a_file(data, project, side, labels):
    data.write({"truth/A.txt": WALKER, "truth/B.txt": labels, "out/A.txt": TRACKED})
    data.write({"whole/A.txt": TRACKED, "whole/B.txt": ""})
    whole = MOT_OUT.replace("out", "whole")
    candidate, baseline = (MOT_OUT, whole) if side == "predictions" else (whole, MOT_OUT)
    data.spec(MOT, candidate, f"baseline: {baseline}\nmin_score: 0")
    assert "out: has no file for the video 'B'" in project.error()
    assert data.read(MOT, whole).found.seen.tolist() == [True] * 6


def test_a_video_that_the_list_leaves_out_needs_no_file(data):
    data.write({"truth/A.txt": WALKER, "truth/B.txt": WALKER, "out/A.txt": ""})
    data.write({"val.txt": "A/000003"})
    assert data.read(plus(MOT, "list: val.txt"), MOT_OUT).found.seen.tolist() == [True]
