"""Defines the flags of ``detgate init``.

A flag whose ``dest`` is ``truth.KEY`` or ``predictions.KEY`` sets that key of that source.
"""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pytest_detgate.formats import FORMATS


def add_init_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("truth.path", metavar="TRUTH", type=path, help="labels: a file, folder, glob or data.yaml")
    add("predictions.path", metavar="PREDICTIONS", type=path, help="the model's output, likewise")
    add("-o", "--output", metavar="FILE", type=path, default="model.detgate.yaml",
        help="the spec to write (default: %(default)s)")  # fmt: skip

    add = parser.add_argument_group("what to gate").add_argument
    add("--min-score", metavar="SCORE", type=number, help="the deployed confidence")
    add("--iou", type=number, default=0.5, help="the least overlap of a hit (default: 0.5)")
    add("--sizes", metavar="SIDE", type=sizes, help="gate small objects apart: their greatest "
        "side in pixels, or a preset (coco, ai-tod, tinyperson)")  # fmt: skip
    add("--merge", metavar="CLASS=A,B", type=merge, action="append", default=[],
        help="count several labels as one class; may be repeated")  # fmt: skip
    add("--other-classes", choices=("count", "ignore"),
        help="what to do with detections of classes that the truth lacks")  # fmt: skip
    add("--accept", metavar="CHECK=REASON", type=accept, action="append", default=[],
        help="overrule a sanity check that objects to right data; may be repeated")  # fmt: skip

    add = parser.add_argument_group("the validation set").add_argument
    add("--whole-set", action="store_true", help="the model ran on every image of TRUTH")
    add("--list", dest="truth.list", metavar="FILE", type=path, help="the set's image ids")
    add("--images", dest="truth.images", metavar="FOLDER", type=path, help="the set's pictures")
    add("--image-size", dest="truth.image_size", metavar="WxH", type=size, help="as 640x512")
    add("--split", dest="truth.split", metavar="NAME", help="of a data.yaml (default: val)")
    add("--absent", dest="truth.absent", choices=("background", "error"),
        help="what an image with no label file is")  # fmt: skip

    add = parser.add_argument_group("what the files of one source do not say").add_argument

    def add_both(key: str, metavar: str, parse: Callable[[str], Any], about: str) -> None:
        for role, text in (("truth", about), ("predictions", "likewise")):
            flag = f"--{role}-{key.replace('_', '-')}"
            add(flag, dest=f"{role}.{key}", metavar=metavar, type=parse, help=text)

    *formats, last = FORMATS
    add_both("format", "FORMAT", str, f"{', '.join(formats)} or {last}")
    add_both("names", "A,B|FILE", names, "class names in id order, or a classes.txt or data.yaml")
    add_both("first_id", "ID", int, "the id of the first of those names")
    add_both("pixels", "inclusive|edges", str, "whether a box's width is x2 - x1 + 1 or x2 - x1")
    add_both("columns", "A,B", columns, "a table's, as class,x,y,w,h or as image=file,x=left,...")
    add_both("class", "NAME", str, "the class of rows that have none")
    add_both("keypoints", "N", int, "how many numbers follow the box in a YOLO pose row")
    add_both("track_ids", "true|false", boolean, "whether each YOLO row ends in a track id")
    add("--predictions-image-ids", dest="predictions.image_ids", choices=("coco", "stems"),
        help="whether image_id in COCO results is the truth's id or a file's stem")  # fmt: skip
    add_both("encoding", "NAME", encoding, "for text that is not UTF-8, such as gbk")


# argparse names the function that raises ValueError: "invalid size value".
# What parses is then checked as a key of the spec.


def path(text: str) -> Path:
    if not text:
        raise ValueError
    return Path(os.path.expanduser(text)).absolute()


def number(text: str) -> float:
    return int(text) if text.isdecimal() else float(text)


def boolean(text: str) -> bool:
    return bool(("false", "true").index(text))


def encoding(text: str) -> str:
    """Checks the encoding now, because files are sampled in it before there is a spec."""
    try:
        "".encode(text)
    except LookupError:
        raise ValueError from None
    return text


def size(text: str) -> list[int]:
    width, height = text.lower().split("x")
    return [int(width), int(height)]


def sizes(text: str) -> str | dict[str, Any]:
    return text if text[:1].isalpha() else {"small": {"max_side": number(text)}, "large": "rest"}


def names(text: str) -> Path | list[str]:
    is_file = text.lower().endswith((".txt", ".names", ".yaml", ".yml", ".json"))
    return path(text) if is_file else _split(text, ",")


def merge(text: str) -> tuple[str, list[str]]:
    name, labels = _split(text, "=")
    return name, _split(labels, ",")


def accept(text: str) -> tuple[str, str]:
    check, reason = text.split("=", 1)
    return check.strip(), reason.strip()


def columns(text: str) -> list[str] | dict[str, str]:
    items = _split(text, ",")
    return dict(_split(item, "=") for item in items) if "=" in text else items


def _split(text: str, separator: str) -> list[str]:
    return [item.strip() for item in text.split(separator)]
