"""Reading and matching as a home-made script does it: the standard library and a loop."""

from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree


def voc(truth, predictions):
    truths, detections = defaultdict(list), defaultdict(list)
    for path in Path(truth).iterdir():
        image = path.stem
        for element in ElementTree.parse(path).findall("object"):
            box = element.find("bndbox")
            corners = [float(box.findtext(tag)) for tag in ("xmin", "ymin", "xmax", "ymax")]
            truths[image, element.findtext("name")].append(corners)
    for path in Path(predictions).iterdir():
        name = path.stem.removeprefix("comp4_det_test_")
        for line in path.read_text().splitlines():
            image, score, *corners = line.split()
            detections[image, name].append((float(score), [*map(float, corners)]))
    return _mistakes(truths, detections)


def yolo(truth, predictions):
    truths, detections = defaultdict(list), defaultdict(list)
    for key, corners, _ in _yolo_rows(truth):
        truths[key].append(corners)
    for key, corners, (score,) in _yolo_rows(predictions):
        detections[key].append((score, corners))
    return _mistakes(truths, detections)


def _yolo_rows(folder):
    for path in Path(folder).iterdir():
        image = path.stem
        for line in path.read_text().splitlines():
            class_id, x, y, width, height, *rest = map(float, line.split())
            corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
            yield (image, class_id), corners, rest


def _mistakes(truths, detections):
    false_positives = 0
    for key, candidates in detections.items():
        free = truths[key]
        for _, box in sorted(candidates, key=lambda candidate: -candidate[0]):
            best, best_iou = None, 0.5
            for index, truth in enumerate(free):
                if (iou := _iou(box, truth)) >= best_iou:
                    best, best_iou = index, iou
            if best is None:
                false_positives += 1
            else:
                del free[best]
    return sum(map(len, truths.values())), false_positives


def _iou(a, b):
    width = min(a[2], b[2]) - max(a[0], b[0])
    height = min(a[3], b[3]) - max(a[1], b[1])
    if width <= 0 or height <= 0:
        return 0
    overlap = width * height
    return overlap / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - overlap)
