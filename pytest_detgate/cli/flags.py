"""The flags of ``detgate init``. Most set the spec key of the same name."""

from __future__ import annotations

import argparse
import os
import re
from pathlib import Path


def add_init_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("truth", metavar="TRUTH", type=_path, help="the labels: a file, folder, glob or data.yaml")
    add("predictions", metavar="PREDICTIONS", type=_path, help="the model's output, likewise")
    add("-o", "--output", metavar="FILE", type=_path, default="model.detgate.yaml",
        help="the spec to write (default: %(default)s)")  # fmt: skip

    add = parser.add_argument_group("what to gate").add_argument
    add("--min-score", metavar="SCORE", type=_number, help="the deployed confidence")
    add("--iou", type=_number, default=0.5, help="the least overlap of a hit (default: 0.5)")
    add("--sizes", metavar="SIDE", type=_sizes, help="gate small objects apart: their greatest "
        "side in pixels, or a preset (coco, ai-tod, tinyperson)")  # fmt: skip
    add("--merge", metavar="CLASS=A,B", type=_merge, action="append", default=[],
        help="count several labels as one class; may be repeated")  # fmt: skip
    add("--other-classes", choices=("count", "ignore"),
        help="what to do with detections of classes that the truth lacks")  # fmt: skip

    add = parser.add_argument_group("the validation set").add_argument
    add("--list", metavar="FILE", type=_path, help="a file of the set's image ids")
    add("--images", metavar="FOLDER", type=_path, help="the set's pictures")
    add("--split", metavar="NAME", help="the split of a data.yaml (default: val)")
    add("--whole-set", action="store_true", help="the model ran on every image of TRUTH")
    add("--absent", choices=("background", "error"), help="what an image with no label file is")

    add = parser.add_argument_group("what files do not always say").add_argument
    add("--names", metavar="A,B|FILE", type=_names,
        help="class names in the order of their ids, or a classes.txt or data.yaml")  # fmt: skip
    add("--first-id", metavar="ID", type=int, help="the id of the first class in PREDICTIONS")
    add("--truth-first-id", metavar="ID", type=int, help="the same, in TRUTH")
    add("--class", metavar="NAME", dest="class_name", help="the class of rows that have none")
    add("--image-size", metavar="WxH", type=_size, help="the size of every picture, as 640x512")
    add("--pixels", choices=("inclusive", "edges"),
        help="whether a box's width is x2 - x1 + 1 (inclusive) or x2 - x1 (edges)")  # fmt: skip
    add("--keypoints", metavar="N", type=int, help="numbers after the box in a YOLO pose row")
    add("--track-ids", action=argparse.BooleanOptionalAction,
        help="whether each YOLO prediction ends in a track id")  # fmt: skip
    add("--encoding", metavar="NAME", help="for text that is not UTF-8, such as gbk")

    for side in ("truth", "predictions"):
        add = parser.add_argument_group(f"for {side.upper()} alone").add_argument
        add(f"--{side}-format", metavar="FORMAT", help="voc, voc-results, yolo, coco, table, "
            "cvat, labelme, kitti, visdrone or mot")  # fmt: skip
        add(f"--{side}-columns", metavar="A,B", type=_columns, help="a table's columns, as "
            "class,score,x1,y1,x2,y2, or its header's names, as image=file,x=left")  # fmt: skip
        add(f"--{side}-pixels", choices=("inclusive", "edges"), help="as --pixels")


def _path(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("is empty")
    return Path(os.path.expanduser(text)).absolute()


def _number(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number such as 0.25") from None
    return int(number) if number.is_integer() else number


def _sizes(text: str) -> float | str:
    return text if text[:1].isalpha() else _number(text)


def _items(text: str) -> list[str]:
    items = [item.strip() for item in text.split(",")]
    if not all(items):
        raise argparse.ArgumentTypeError(f"{text!r} has an empty entry")
    return items


def _names(text: str) -> Path | list[str]:
    is_file = re.search(r"\.(txt|names|ya?ml)$", text, re.IGNORECASE)
    return _path(text) if is_file else _items(text)


def _size(text: str) -> list[int]:
    if not (found := re.fullmatch(r"([1-9]\d*) *[xX,] *([1-9]\d*)", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 640x512")
    return [int(side) for side in found.groups()]


def _merge(text: str) -> tuple[str, list[str]]:
    name, _, labels = text.partition("=")
    if not (name.strip() and labels):
        raise argparse.ArgumentTypeError(f"{text!r} is not like UAV=UAV_S,UAV_L")
    return name.strip(), _items(labels)


def _columns(text: str) -> list[str] | dict[str, str]:
    if "=" not in text:
        return _items(text)
    return {item.partition("=")[0].strip(): item.partition("=")[2].strip() for item in _items(text)}
