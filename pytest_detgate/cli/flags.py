"""Defines the flags of ``detgate init``.

A flag's ``dest`` is the key of the spec that it sets, such as ``truth.names`` or ``min_score``.
"""

from __future__ import annotations

import argparse
import os
import re
from fractions import Fraction
from pathlib import Path
from typing import Any

from pytest_detgate.formats import FORMATS


class Entries(argparse.Action):
    """A flag that may be repeated, and adds to a map each time."""

    def __call__(self, _: Any, flags: argparse.Namespace, entries: Any, __: Any = None) -> None:
        setattr(flags, self.dest, (getattr(flags, self.dest) or {}) | entries)


def add_init_flags(parser: argparse.ArgumentParser) -> dict[str, argparse.Action]:
    """Adds the flags, and gives each by its ``dest``."""
    added: dict[str, argparse.Action] = {}
    group: Any = parser

    def add(name: str, **options: Any) -> None:
        action = group.add_argument(*name.split(), **options)
        added[action.dest] = action

    def add_both(key: str, metavar: str, about: str, **options: Any) -> None:
        for role, text in (("truth", about), ("predictions", "the same, for PREDICTIONS")):
            flag = f"--{role}-{key.replace('_', '-')}"
            add(flag, dest=f"{role}.{key}", metavar=metavar, help=text, **options)

    add("truth.path", metavar="TRUTH", type=path,
        help="the labels: a file, folder, glob or data.yaml")  # fmt: skip
    add("predictions.path", metavar="PREDICTIONS", type=path,
        help="the model's saved detections: a file, folder or glob")  # fmt: skip
    add("-o --output", metavar="FILE", type=path, default="model.detgate.yaml",
        help="the spec to write (default: %(default)s)")  # fmt: skip

    group = parser.add_argument_group("what to gate")
    add("--min-score", metavar="SCORE", type=number, help="the score threshold that you deploy")
    add("--slack", metavar="PERCENT", type=percent, default=Fraction(0),
        help="allow more mistakes than now, such as 10%% (and at least one more)")  # fmt: skip
    add("--iou", dest="match.iou", metavar="IOU", type=number, default=0.5,
        help="the lowest IoU for a hit (default: 0.5)")  # fmt: skip
    add("--sizes", metavar="SIDE", type=sizes, help="give small objects their own limits: the "
        "longest side of a small box in pixels, or coco, ai-tod or tinyperson")  # fmt: skip
    add("--merge", dest="classes", metavar="CLASS=A,B", type=merge, action="append", default=[],
        help="count several labels as one class; may be repeated")  # fmt: skip
    add("--other-classes", dest="ignore_classes", choices=("count", "ignore"),
        help="what to do with detections of classes that are not in TRUTH")  # fmt: skip
    add("--accept", metavar="CHECK=REASON", type=accept, action=Entries,
        help="overrule a sanity check that is wrong about your data; may be repeated")  # fmt: skip

    group = parser.add_argument_group("the validation set")
    add("--whole-set", action="store_true", help="the model ran on every image of TRUTH")
    add(
        "--list", dest="truth.list", metavar="FILE", type=path, help="a file of the set's image ids"
    )
    add("--predictions-list", dest="predictions.list", metavar="FILE", type=path,
        help="a file of the images that the model ran on")  # fmt: skip
    add("--images", dest="truth.images", metavar="FOLDER", type=path, help="the image files")
    add("--image-size", dest="truth.image_size", metavar="WxH", type=size,
        help="the size of every image, such as 640x512")  # fmt: skip
    add(
        "--split",
        dest="truth.split",
        metavar="NAME",
        help="the split of a data.yaml (default: val)",
    )
    add("--absent", dest="truth.absent", choices=("background", "error"),
        help="whether an image with no label file has no objects, or is an error")  # fmt: skip
    add("--crowds", dest="truth.crowds", choices=("objects", "regions"),
        help="whether iscrowd in COCO labels marks objects, or regions to ignore")  # fmt: skip

    group = parser.add_argument_group("video")
    add("--fps", dest="video.fps", metavar="RATE", type=rate,
        help="frames per second, such as 25 or 30000/1001, if no file states it")  # fmt: skip
    add("--confirm", dest="video.confirm", metavar="'M of N'",
        help="confirm a target or an alarm when it is detected in M of N frames")  # fmt: skip
    add("--sequence", metavar="folder|REGEX", help="how to find which video an image is from")
    add("--metadata", metavar="FILE", type=path, help="a CSV with each video's frames and fps")
    add("--frame-step", dest="truth.frame_step", metavar="N", type=int,
        help="only one frame in N is labelled")  # fmt: skip
    add_both("first_frame", "N", "the number of a video's first frame in TRUTH", type=int)

    group = parser.add_argument_group("how the files are written")
    *formats, last = FORMATS
    add_both("format", "FORMAT", f"{', '.join(formats)} or {last}")
    add_both(
        "names", "A,B|FILE", "the class names: A,B in id order, 1=A,3=B, or a file", type=names
    )
    add_both("first_id", "ID", "the id of the first of those names", type=int)
    add_both("rename", "REGEX=TEXT", "change the image names; may be repeated", type=rename,
        action=Entries)  # fmt: skip
    add_both("pixels", "inclusive|edges", "whether a box's width is x2 - x1 + 1 or x2 - x1")
    add_both("columns", "A,B", "a table's columns: class,x,y,w,h in order, or by header, as "
        "image=file,x=left", type=columns)  # fmt: skip
    add_both("normalized", "true|false", "whether a table's boxes are fractions", type=boolean)
    add_both("class", "NAME", "the class of every box, if the files state none")
    add_both("keypoints", "N", "how many numbers follow the box in a YOLO pose row", type=int)
    add_both("track_ids", "true|false", "whether each YOLO row ends in a track id", type=boolean)
    add_both("threshold", "VALUE", "a grey mask's objects are brighter than this", type=number)
    add("--predictions-image-ids", dest="predictions.image_ids", choices=("coco", "stems"),
        help="whether image_id in COCO results is the truth's id or a file name")  # fmt: skip
    add_both("encoding", "NAME", "the encoding, such as gbk, if it is not UTF-8", type=encoding)
    return added


# argparse puts the name of a function in its error, as in "invalid size value".
# A value that passes here is checked again as a key of the spec.


def path(text: str) -> Path:
    if not text:
        raise ValueError
    return Path(os.path.expanduser(text)).absolute()


def number(text: str) -> float:
    return int(text) if text.isdecimal() else float(text)


def percent(text: str) -> Fraction:
    """Reads a percentage. The % is required, since 0.1 could mean 10% or 0.1%."""
    if not re.fullmatch(r"\d{1,4}(\.\d{1,6})? *%|0", text):
        raise argparse.ArgumentTypeError(f"takes a percentage, such as 10%, not {text!r}")
    return Fraction(text.rstrip("% ")) / 100


def rate(text: str) -> float | str:
    return text if "/" in text else number(text)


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
    width, height = re.split("[xX,]", text)
    return [int(width), int(height)]


def sizes(text: str) -> str | dict[str, Any]:
    return text if text[:1].isalpha() else {"small": {"max_side": number(text)}, "large": "rest"}


def names(text: str) -> Path | list[str] | dict[int, str]:
    if text.lower().endswith((".txt", ".names", ".yaml", ".yml", ".json")):
        return path(text)
    if re.match(r"\s*\d+\s*=", text):
        return {int(key): name for key, name in (_split(item, "=") for item in _split(text, ","))}
    return _split(text, ",")


def merge(text: str) -> tuple[str, list[str]]:
    name, labels = _split(text, "=")
    return name, _split(labels, ",")


def rename(text: str) -> dict[str, str]:
    """Splits at the last ``=``, since a pattern may hold one. No text gives the empty map."""
    if not text:
        return {}
    pattern, replacement = text.rsplit("=", 1)
    return {pattern: replacement}


def accept(text: str) -> dict[str, str]:
    check, reason = text.split("=", 1)
    return {check.strip(): reason.strip()}


def columns(text: str) -> list[str] | dict[str, str]:
    items = _split(text, ",")
    return dict(_split(item, "=") for item in items) if "=" in text else items


def _split(text: str, separator: str) -> list[str]:
    return [item.strip() for item in text.split(separator)]
