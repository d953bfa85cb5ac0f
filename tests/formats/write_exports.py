"""Writes two synthetic labelling tasks with other tools' own libraries, into `exports`.

The tests only read that folder. To write it again, run this file where these are installed:
datumaro 1.13.12, supervision 0.34.4, labelme 6.3.1 and label-studio-sdk 2.1.6.

CVAT exports all formats but its own XML through Datumaro, and gives it the attributes used here.
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np

EXPORTS = Path(__file__).with_name("exports")
WIDTH, HEIGHT = 80, 50
LABELS = ["uav", "bird"]

TRACKS = {
    "frame_000000": [("uav", 0, (10, 10, 14, 13)), ("bird", 1, (0, 0, 30.5, 20))],
    "frame_000001": [],
    "frame_000002": [("uav", 0, (12, 11, 16, 14)), ("uav", 2, (70, 40, 80, 50))],
}
"""The first task has plain boxes, which every format can hold: a label, a track and edges."""

ROTATED = (10, 20, 30, 24)
PARTS = [(40, 5, 44, 9), (47, 6, 52, 12)]
BRUSHED = (60, 30, 63, 32)
OBJECTS = [("uav", (18, 12, 22, 32)), ("uav", (40, 5, 52, 12)), ("bird", BRUSHED)]
"""The second task has a box at 90 degrees, an object in two parts and a brushed one."""


def corners(x1, y1, x2, y2):
    return [[x1, y1], [x2, y1], [x2, y2], [x1, y2]]


def mask_of(*boxes):
    mask = np.zeros((HEIGHT, WIDTH), bool)
    for x1, y1, x2, y2 in boxes:
        mask[y1:y2, x1:x2] = True
    return mask


def write_with_datumaro(scratch):
    import datumaro as dm

    def box(label, edges, **attributes):
        x1, y1, x2, y2 = edges
        attributes = {"occluded": False, "rotation": 0.0, **attributes}
        return dm.Bbox(x1, y1, x2 - x1, y2 - y1, label=LABELS.index(label), attributes=attributes)

    def export(annotations, name, kept, folder, **options):
        bitmap = dm.Image.from_numpy(np.zeros((HEIGHT, WIDTH, 3), np.uint8))
        items = [
            dm.DatasetItem(
                image, subset="val", media=bitmap, annotations=own, attributes={"frame": frame}
            )
            for frame, (image, own) in enumerate(annotations.items())
        ]
        written = scratch / folder
        dm.Dataset.from_iterable(items, categories=LABELS).export(str(written), name, **options)
        for path in (path for pattern in kept for path in written.glob(pattern)):
            copy = EXPORTS / folder / path.relative_to(written)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)

    def tracks():
        return {
            image: [box(label, edges, track_id=track, keyframe=True) for label, track, edges in own]
            for image, own in TRACKS.items()
        }

    export(tracks(), "cvat", ["*.xml"], "tracks/cvat")
    export(tracks(), "cvat", ["*.xml"], "tracks/cvat-video", use_track=True)
    export(tracks(), "coco_instances", ["annotations/*"], "tracks/coco")
    export(
        tracks(),
        "voc",
        ["Annotations/*", "ImageSets/Main/val.txt"],
        "tracks/voc",
        label_map="source",
    )
    export(tracks(), "yolo", ["obj*/*", "obj.names", "val.txt"], "tracks/yolo")
    export(tracks(), "mot_seq_gt", ["gt/*"], "tracks/mot")
    export(tracks(), "kitti_detection", ["val/label_2/*"], "tracks/kitti")

    plain = {"occluded": False}
    parts = [
        dm.Polygon(np.ravel(corners(*part)), label=0, group=1, attributes=plain) for part in PARTS
    ]
    brushed = dm.Mask(mask_of(BRUSHED), label=1, attributes=plain)
    shapes = {"a": [box("uav", ROTATED, rotation=90.0), *parts, brushed]}
    export(shapes, "cvat", ["*.xml"], "shapes/cvat", allow_undeclared_attrs=True)
    export(shapes, "coco_instances", ["annotations/*"], "shapes/coco")
    export(shapes, "voc", ["Annotations/*"], "shapes/voc", label_map="source")


def write_with_supervision(scratch):
    import supervision as sv
    from PIL import Image

    Image.new("RGB", (WIDTH, HEIGHT)).save(path := str(scratch / "a.png"))
    masks = np.array([mask_of(OBJECTS[0][1]), mask_of(*PARTS), mask_of(BRUSHED)])
    found = sv.Detections(sv.mask_to_xyxy(masks), masks, class_id=np.array([0, 0, 1]))
    dataset = sv.DetectionDataset(LABELS, [path], {path: found})
    dataset.as_coco(annotations_path=str(EXPORTS / "shapes/supervision.json"))


def write_with_labelme():
    from labelme import utils
    from labelme._label_file import write_label_file

    def shape(label, kind, points, group=None, mask=None):
        own = {"label": label, "points": points, "group_id": group, "description": ""}
        return {**own, "shape_type": kind, "flags": {}, "mask": mask}

    x1, y1, x2, y2 = BRUSHED
    pixels = utils.img_arr_to_b64(mask_of(BRUSHED)[y1:y2, x1:x2].astype(np.uint8))
    brushed = shape("bird", "mask", [[x1, y1], [x2 - 1, y2 - 1]], mask=pixels)
    # LabelMe itself has to paint this shape on exactly the brushed pixels.
    loaded = {**brushed, "mask": utils.img_b64_to_arr(pixels).astype(bool)}
    painted, _ = utils.shapes_to_label((HEIGHT, WIDTH), [loaded], {"bird": 1})
    assert (painted == mask_of(BRUSHED)).all()
    shapes = [shape("uav", "oriented_rectangle", corners(*OBJECTS[0][1]))]
    shapes += [shape("uav", "polygon", corners(*part), group=1) for part in PARTS]
    (EXPORTS / "shapes/labelme").mkdir()
    write_label_file(
        str(EXPORTS / "shapes/labelme/a.json"),
        shapes=[*shapes, brushed],
        image_path="a.png",
        image_height=HEIGHT,
        image_width=WIDTH,
    )


def write_with_label_studio():
    """Writes a task of rotated boxes, beside the corners that Label Studio's converter gives."""
    from label_studio_sdk.converter.utils import convert_annotation_to_yolo_obb

    size = {"original_width": WIDTH, "original_height": HEIGHT}
    results, rows = [], []
    for rotation in (0, 30, 135, 290):
        value = {"x": 50, "y": 50, "width": 20, "height": 10, "rotation": rotation}
        results.append(
            {"type": "rectanglelabels", **size, "value": value | {"rectanglelabels": ["uav"]}}
        )
        rows.append(
            " ".join(map(str, [0, *np.ravel(convert_annotation_to_yolo_obb(value | size))]))
        )
    task = {
        "data": {"image": "/data/upload/1/0a1b2c3d-a.png"},
        "annotations": [{"result": results}],
    }
    (EXPORTS / "label-studio").mkdir()
    (EXPORTS / "label-studio/tasks.json").write_text(json.dumps([task]) + "\n")
    (EXPORTS / "label-studio/a.txt").write_text("\n".join(rows) + "\n")


if __name__ == "__main__":
    shutil.rmtree(EXPORTS, ignore_errors=True)
    with tempfile.TemporaryDirectory() as folder:
        write_with_datumaro(Path(folder))
        write_with_supervision(Path(folder))
    write_with_labelme()
    write_with_label_studio()
