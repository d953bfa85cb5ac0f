"""A scene written in each format. Every writer returns the keys of the source that reads it."""

from __future__ import annotations

import json
from itertools import pairwise

import msgspec
import numpy as np

from benchmarks.scenes import FRAMES_PER_VIDEO

_VOC_FILE = """<annotation>
\t<folder>images</folder>
\t<filename>{image}.jpg</filename>
\t<size>\n\t\t<width>{width}</width>\n\t\t<height>{height}</height>\n\t\t<depth>3</depth>\n\t</size>
\t<segmented>0</segmented>
{rows}</annotation>
"""
_VOC_OBJECT = """\t<object>
\t\t<name>{name}</name>
\t\t<pose>Unspecified</pose>\n\t\t<truncated>0</truncated>\n\t\t<difficult>0</difficult>
\t\t<bndbox>
\t\t\t<xmin>{x1}</xmin>\n\t\t\t<ymin>{y1}</ymin>\n\t\t\t<xmax>{x2}</xmax>\n\t\t\t<ymax>{y2}</ymax>
\t\t</bndbox>
\t</object>
"""
_CVAT_IMAGE = '<image id="{index}" name="{image}.jpg" width="{width}" height="{height}">\n'
_CVAT_BOX = '<box label="{name}" occluded="0" xtl="{x1}" ytl="{y1}" xbr="{x2}" ybr="{y2}"/>\n'


def _fields(scene, boxes):
    """One mapping for each box, with whatever any format needs."""
    width, height = scene.image_size
    scores = [None] * len(boxes) if boxes.score is None else boxes.score.tolist()
    columns = boxes.image.tolist(), boxes.class_id.tolist(), boxes.xyxy.tolist(), scores
    for index, class_id, (x1, y1, x2, y2), score in zip(*columns, strict=True):
        yield {
            "image": scene.images[index], "frame": index % FRAMES_PER_VIDEO + 1,
            "name": scene.classes[class_id], "id": class_id, "id1": class_id + 1, "score": score,
            "x1": x1, "y1": y1, "x2": x2, "y2": y2, "w": x2 - x1, "h": y2 - y1,
            "left1": x1 + 1, "top1": y1 + 1,
            "cx": (x1 + x2) / 2 / width, "cy": (y1 + y2) / 2 / height,
            "nw": (x2 - x1) / width, "nh": (y2 - y1) / height,
        }  # fmt: skip


def _lines(template, scene, boxes):
    return [template.format_map(fields) for fields in _fields(scene, boxes)]


def _by_image(scene, boxes, rows):
    starts = np.searchsorted(boxes.image, np.arange(len(scene.images) + 1)).tolist()
    return [rows[start:end] for start, end in pairwise(starts)]


def _file_per_image(scene, boxes, folder, template, suffix=".txt", frame="{rows}"):
    """Exporters leave no file for an image without detections."""
    width, height = scene.image_size
    groups = _by_image(scene, boxes, _lines(template, scene, boxes))
    for image, rows in zip(scene.images, groups, strict=True):
        if rows or boxes.score is None:
            text = frame.format(image=image, width=width, height=height, rows="".join(rows))
            (folder / f"{image}{suffix}").write_text(text)


def voc(scene, boxes, folder):
    _file_per_image(scene, boxes, folder, _VOC_OBJECT, ".xml", _VOC_FILE)
    return {"pixels": "edges"}


def voc_results(scene, boxes, folder):
    for class_id, name in enumerate(scene.classes):
        of_class = boxes[boxes.class_id == class_id]
        rows = _lines("{image} {score} {x1} {y1} {x2} {y2}\n", scene, of_class)
        (folder / f"comp4_det_test_{name}.txt").write_text("".join(rows))
    return {"pixels": "edges"}


def yolo(scene, boxes, folder):
    score = "" if boxes.score is None else " {score}"
    _file_per_image(scene, boxes, folder, "{id} {cx:.6f} {cy:.6f} {nw:.6f} {nh:.6f}" + score + "\n")
    return {"names": scene.classes, "image_size": list(scene.image_size)}


def table(scene, boxes, folder):
    columns = ["image", "class", "x1", "y1", "x2", "y2"] + ["score"] * (boxes.score is not None)
    template = ",".join(f"{{{column}}}" for column in columns).replace("class", "name") + "\n"
    if boxes.score is None:  # One table could not show the images that have no truths.
        _file_per_image(scene, boxes, folder, template.removeprefix("{image},"))
        return {"columns": columns[1:]}
    rows = [",".join(columns) + "\n", *_lines(template, scene, boxes)]
    (folder / "boxes.csv").write_text("".join(rows))
    return {"path": str(folder / "boxes.csv"), "columns": {name: name for name in columns}}


def kitti(scene, boxes, folder):
    score = "" if boxes.score is None else " {score}"
    template = "{name} 0.00 0 -10 {x1} {y1} {x2} {y2} -1 -1 -1 -1000 -1000 -1000 -10"
    _file_per_image(scene, boxes, folder, template + score + "\n")
    return {}


def visdrone(scene, boxes, folder):
    """Classes become VisDrone's own, in order, so there may be ten at most."""
    rest = "1,{id1},0,0" if boxes.score is None else "{score},{id1},-1,-1"
    _file_per_image(scene, boxes, folder, "{x1},{y1},{w:.2f},{h:.2f}," + rest + "\n")
    return {}


def mot(scene, boxes, folder):
    """One file for each video, laid out as in MOTChallenge, and every box a pedestrian."""
    rest = "1,1,1" if boxes.score is None else "{score},-1,-1,-1"
    template = "{frame},-1,{left1:.2f},{top1:.2f},{w:.2f},{h:.2f}," + rest + "\n"
    groups = _by_image(scene, boxes, _lines(template, scene, boxes))
    for start in range(0, len(groups), FRAMES_PER_VIDEO):
        frames = groups[start : start + FRAMES_PER_VIDEO]
        video = folder / f"video{start:06}"
        path = video.with_suffix(".txt")
        if boxes.score is None:
            path = video / "gt" / "gt.txt"
            path.parent.mkdir(parents=True, exist_ok=True)
            (video / "seqinfo.ini").write_text(f"[Sequence]\nseqLength={len(frames)}\n")
        path.write_text("".join(map("".join, frames)))
    return {}


def cvat(scene, boxes, folder):
    width, height = scene.image_size
    groups = _by_image(scene, boxes, _lines(_CVAT_BOX, scene, boxes))
    images = "".join(
        _CVAT_IMAGE.format(index=index, image=scene.images[index], width=width, height=height)
        + f"{''.join(rows)}</image>\n"
        for index, rows in enumerate(groups)
    )
    path = folder / "annotations.xml"
    path.write_text(f"<annotations>\n<version>1.1</version>\n{images}</annotations>\n")
    return {"path": str(path)}


def labelme(scene, boxes, folder):
    shapes = [
        {
            "label": box["name"],
            "points": [[box["x1"], box["y1"]], [box["x2"], box["y2"]]],
            "group_id": None,
            "shape_type": "rectangle",
            "flags": {},
        }
        for box in _fields(scene, boxes)
    ]
    size = dict(zip(("imageWidth", "imageHeight"), scene.image_size, strict=True))
    for image, rows in zip(scene.images, _by_image(scene, boxes, shapes), strict=True):
        document = {"shapes": rows, "imagePath": f"{image}.jpg", "imageData": None, **size}
        (folder / f"{image}.json").write_bytes(msgspec.json.format(msgspec.json.encode(document)))
    return {}


def coco(scene, boxes, folder):
    """Spaced as `json.dump` spaces it, and written in pieces, as there may be millions of rows."""
    width, height = scene.image_size
    opening, closing = "[", "]"
    if boxes.score is None:
        images = [
            {"id": number, "file_name": f"{image}.jpg", "width": width, "height": height}
            for number, image in enumerate(scene.images, 1)
        ]
        classes = [{"id": number, "name": name} for number, name in enumerate(scene.classes, 1)]
        opening = json.dumps({"images": images, "categories": classes, "annotations": []})[:-2]
        closing = "]}"
    path = folder / "boxes.json"
    with path.open("wb") as file:
        file.write(opening.encode())
        for start in range(0, len(boxes), 10_000):
            rows = msgspec.json.encode(_coco_rows(boxes[start : start + 10_000], start))
            file.write(b", " * (start > 0) + msgspec.json.format(rows, indent=0)[1:-1])
        file.write(closing.encode())
    return {"path": str(path)}


def _coco_rows(boxes, start):
    columns = {
        "image_id": boxes.image + 1,
        "category_id": boxes.class_id + 1,
        "bbox": np.column_stack([boxes.xyxy[:, :2], boxes.width, boxes.height]).round(2),
    }
    if boxes.score is None:
        ids = start + 1 + np.arange(len(boxes))
        columns |= {"id": ids, "area": boxes.area.round(4), "iscrowd": np.zeros_like(ids)}
    else:
        columns["score"] = boxes.score
    row = msgspec.defstruct("Row", list(columns), gc=False)
    return list(map(row, *(column.tolist() for column in columns.values())))


WRITERS = {
    writer.__name__.replace("_", "-"): writer
    for writer in (voc, voc_results, yolo, coco, table, cvat, labelme, kitti, visdrone, mot)
}
TRUTH_FORMATS = [name for name in WRITERS if name != "voc-results"]
PREDICTION_FORMATS = [name for name in WRITERS if name not in ("voc", "cvat", "labelme")]


def write(file_format, scene, boxes, folder):
    """Write the scene's truths or detections into a new folder, and give the spec's source."""
    folder.mkdir(parents=True, exist_ok=True)
    keys = WRITERS[file_format](scene, boxes, folder)
    return {"format": file_format, "path": str(folder), **keys}
