"""One synthetic set in every format, and files that other libraries write."""

import json
import warnings

import numpy as np
import pytest

from benchmarks.scenes import Shape, make_scene
from benchmarks.writers import PREDICTION_FORMATS, TRUTH_FORMATS, write
from pytest_detgate import match
from tests.formats.samples import COCO, VOC, plus
from tests.formats.test_yolo import image_file

SCENE = make_scene(Shape(images=20, classes=1, truths=60, detections=150))
BOXES = {"a": [("uav", 10, 20, 30, 60), ("bird", 1, 2, 200, 100)], "b.1": [("bird", 5, 5, 6, 6)]}
ROWS = [" ".join(map(str, (image, *box))) for image, boxes in BOXES.items() for box in boxes]
SIZE = (200, 100)


def test_every_pairing_of_formats_gives_the_same_counts(data, project):
    def sources(formats, boxes, side):
        written = {name: write(name, SCENE, boxes, project.path / side / name) for name in formats}
        return {
            name: {**keys, "image_size": list(SCENE.image_size)} for name, keys in written.items()
        }

    truths = sources(TRUTH_FORMATS, SCENE.truths, "truths")
    predictions = sources(PREDICTION_FORMATS, SCENE.detections, "predictions")
    # MOT names its own images, and the results name theirs by the COCO truth's ids.
    pairs = [(t, p) for t in truths for p in predictions if "mot" not in (t, p) and p != "coco"]
    expected = match(SCENE.truths, SCENE.detections)
    assert min(expected.true_positives, expected.misses, expected.false_positives) > 0
    for truth, found in [*pairs, ("coco", "coco"), ("mot", "mot")]:
        sides = json.dumps(truths[truth]), json.dumps(predictions[found])
        counts = data.counts(
            *sides, rest=f"classes: {{pedestrian: {SCENE.classes}}}\nignore_classes: rest"
        )
        assert counts == (expected.true_positives, expected.misses, expected.false_positives), sides


@pytest.fixture(scope="module")
def supervision():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return pytest.importorskip("supervision")


def detections(supervision, boxes):
    return supervision.Detections(
        np.array([box[1:] for box in boxes], float),
        class_id=np.array([["uav", "bird"].index(box[0]) for box in boxes]),
        confidence=np.full(len(boxes), 0.5),
    )


def test_datasets_written_by_supervision(data, project, supervision):
    paths = {image: str(project.write(f"images/{image}.jpg", image_file(SIZE))) for image in BOXES}
    labels = {paths[image]: detections(supervision, boxes) for image, boxes in BOXES.items()}
    dataset = supervision.DetectionDataset(["uav", "bird"], list(labels), labels)
    dataset.as_pascal_voc(annotations_directory_path="truth")
    dataset.as_yolo(annotations_directory_path="labels", data_yaml_path="data.yaml")
    dataset.as_coco(annotations_path="truth.json")
    assert data.read(VOC.replace("edges", "inclusive")).truths == ROWS
    assert data.read(COCO).truths == ROWS
    assert (
        data.read("{format: yolo, path: labels, names: data.yaml, images: images}").truths == ROWS
    )

    with supervision.CSVSink(str(project.path / "out.csv")) as sink:
        for image, boxes in BOXES.items():
            sink.append(detections(supervision, boxes), {"frame": f"{image}.jpg"})
    columns = "image: frame, class: class_id, score: confidence, "
    columns += "x1: x_min, y1: y_min, x2: x_max, y2: y_max"
    found = f"{{format: table, path: out.csv, names: [uav, bird], columns: {{{columns}}}}}"
    assert data.read(COCO, found).detections == [f"{row} 0.5" for row in ROWS]


@pytest.mark.parametrize(
    ("method", "path", "options", "keys"),
    [
        ("save_pascal_voc", "truth", {}, "format: voc, pixels: edges"),
        ("save_coco", "truth.json", {"auto_ids": True}, "format: coco"),
        ("save_cvat", "truth.xml", {}, "format: cvat"),
        ("save_labelme", "truth", {}, "format: labelme"),
        ("save_txt", "truth", {}, "format: table, columns: [class, x1, y1, x2, y2]"),
        (
            "save_yolo_v5",
            "truth",
            {"label_to_id": {"uav": 0, "bird": 1}},
            "format: yolo, names: [uav, bird]",
        ),
    ],
)
def test_files_written_by_globox(data, project, method, path, options, keys):
    globox = pytest.importorskip("globox")

    def box(label, *corners):
        return globox.BoundingBox(
            label=label, **dict(zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True))
        )

    images = [
        globox.Annotation(f"{image}.jpg", SIZE, [box(*row) for row in rows])
        for image, rows in BOXES.items()
    ]
    getattr(globox.AnnotationSet(images), method)(project.path / path, **options)
    assert sorted(
        data.read(plus(f"{{path: {path}}}", f"{keys}, image_size: [200, 100]")).truths
    ) == sorted(ROWS)
