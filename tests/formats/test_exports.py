"""One synthetic task gives the same truths through each tool. `write_exports.py` made the files."""

import shutil

import numpy as np
import pytest

from tests.formats.samples import COCO, coco_file, coco_row
from tests.formats.write_exports import EXPORTS, HEIGHT, OBJECTS, TRACKS, WIDTH

SIZE = f"image_size: [{WIDTH}, {HEIGHT}]"
WHOLE_SET = "list: tracks/voc/ImageSets/Main/val.txt, absent: background"
FOUND = "{format: table, path: found.csv, columns: [image, class, score, x1, y1, x2, y2]}"


@pytest.fixture(autouse=True)
def exports(project):
    shutil.copytree(EXPORTS, project.path, dirs_exist_ok=True)


def as_text(label, edges):
    return " ".join([label, *(f"{edge:g}" for edge in edges)])


def objects_of(loaded):
    return [row.partition(" ")[2] for row in loaded.truths]


@pytest.mark.parametrize(
    "keys",
    [
        "format: cvat, path: tracks/cvat",
        "format: cvat, path: tracks/cvat-video",
        "format: coco, path: tracks/coco",
        f"format: yolo, path: tracks/yolo/obj_val_data, names: tracks/yolo/obj.names, {SIZE}",
        "format: mot, path: tracks/mot/gt/gt.txt",
        # These two have no file for a frame without objects.
        f"format: voc, path: tracks/voc/Annotations, pixels: edges, {WHOLE_SET}",
        f"format: kitti, path: tracks/kitti/val/label_2, {WHOLE_SET}",
    ],
)
def test_cvats_boxes_in_every_format(data, keys):
    truth = f"{{{keys}}}"
    loaded = data.read(truth)
    boxes = [(label, edges) for own in TRACKS.values() for label, _, edges in own]
    assert sorted(objects_of(loaded)) == sorted(as_text(*box) for box in boxes)
    first, blank, last = loaded.set.images.ids
    rows = [
        (first, "uav", "10,10,14,13"),
        (blank, "uav", "10,10,14,13"),
        (last, "uav", "70,40,80,50"),
    ]
    data.write({"found.csv": "".join(f"{image},{label},0.9,{box}\n" for image, label, box in rows)})
    assert data.counts(truth, FOUND) == (2, 2, 1)


@pytest.mark.parametrize(
    "keys",
    [
        "format: cvat, path: tracks/cvat-video",
        "format: coco, path: tracks/coco",
        "format: voc, path: tracks/voc/Annotations, pixels: edges",
    ],
)
def test_cvats_track_ids(data, keys):
    assert sorted(data.read(f"{{{keys}}}").set.track.tolist()) == [0, 0, 1, 2]


@pytest.mark.parametrize(
    "keys",
    [
        "format: cvat, path: shapes/cvat",
        "format: coco, path: shapes/coco, crowds: objects",
        "format: labelme, path: shapes/labelme",
        "format: coco, path: shapes/supervision.json, crowds: objects",
    ],
)
def test_rotated_grouped_and_brushed_objects(data, keys):
    assert sorted(objects_of(data.read(f"{{{keys}}}"))) == sorted(as_text(*own) for own in OBJECTS)


def test_cvats_voc_export_keeps_only_the_rotated_box(data):
    truth = "{format: voc, path: shapes/voc/Annotations, pixels: edges}"
    assert objects_of(data.read(truth)) == [as_text(*OBJECTS[0])]


@pytest.mark.parametrize("path", ["shapes/coco", "shapes/supervision.json"])
def test_masks_count_once_they_are_called_objects(data, path):
    assert "sets it on masks of single objects" in data.error(f"{{format: coco, path: {path}}}")
    truth = f"{{format: coco, path: {path}, crowds: objects}}"
    assert as_text(*OBJECTS[1]) in objects_of(data.read(truth))
    rows = (",".join(map(str, ("a", label, 0.9, *edges))) for label, edges in OBJECTS[:2])
    assert data.write({"found.csv": "\n".join(rows)}).counts(truth, FOUND) == (2, 1, 0)


def test_label_studios_rotation_is_that_of_its_own_converter(data):
    ours = data.read("{format: label-studio, path: label-studio/tasks.json}").set.truths
    theirs = data.read(f"{{format: yolo, path: label-studio/a.txt, {SIZE}}}").set.truths
    assert len(ours) == 4
    np.testing.assert_allclose(ours.xyxy, theirs.xyxy, atol=0.011)


@pytest.mark.parametrize(
    ("tool", "area", "box"),
    [("common-objects", 25, "2 2 7 7"), ("common-objects", 16, "2 2 6 6"), ("", 25, "2 2 6 6")],
    ids=["traced", "drawn", "another tool"],
)
@pytest.mark.parametrize("spelt", [int, float, str])
def test_only_a_polygon_that_supervision_traced_covers_its_last_pixel(data, tool, area, box, spelt):
    polygon = list(map(spelt, [2, 2, 2, 6, 6, 6, 6, 2]))
    row = coco_row(bbox=(2, 2, 4, 4), area=spelt(area), segmentation=[polygon])
    truth = coco_file(row) | {"categories": [{"id": 1, "name": "uav", "supercategory": tool}]}
    assert data.write({"truth.json": truth}).read(COCO).truths == [f"a uav {box}"]
