"""Ultralytics' data.yaml, and other files of class names. ``download`` is never looked at."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from pytest_detgate.errors import DataError, Place, SpecError, listing
from pytest_detgate.sources.ids import image_id
from pytest_detgate.sources.pictures import find_pictures
from pytest_detgate.sources.text import read_lines
from pytest_detgate.spec.document import Node, YamlList, YamlMap, load_yaml
from pytest_detgate.spec.sources import YAML_SUFFIXES

MAX_CLASSES = 100_000


@dataclass(frozen=True)
class Split:
    pictures: dict[str, str]
    """Paths by id."""
    label_files: dict[str, str]
    """Paths by id, for the pictures that have one."""
    names: dict[int, str]
    keypoints: int | None


def read_names(path: Path, encoding: str | None = None) -> dict[int, str]:
    """From a data.yaml, or from a file with one name to a line."""
    if path.suffix.lower() in YAML_SUFFIXES:
        names = _names(_load(path, encoding))
    else:
        lines = read_lines(path, encoding)
        names = dict(enumerate(name for _, name in lines))
        if lines and lines[-1][0] - lines[0][0] + 1 not in (len(lines), 2 * len(lines) - 1):
            gap = next(line + 1 for line, _ in lines if line + 1 not in dict(lines))
            raise DataError(
                f"{Place(path, gap)}: is blank, so the ids of the names below it are unclear. "
                "Remove the line, or give it a name."
            )
    if not names:
        raise DataError(f"{Place(path)}: has no class names. Check `names`.")
    return names


def read_split(path: Path, split: str, encoding: str | None = None) -> Split:
    document = _load(path, encoding)
    key = "validation" if split == "val" and not document.get(split) else split
    entries = document.get(key)
    texts = entries if isinstance(entries, YamlList) else [entries]
    if not texts or not all(isinstance(text, str) and text for text in texts):
        keys = listing(key for key, value in document.items() if value)
        raise DataError(f"{Place(path)}: has no split {split!r}. Set `split`. Its keys: {keys}.")
    place = Place(path, document.lines[key])
    paths = [
        file for text in texts for file in _pictures(_locate(document, str(text), place), encoding)
    ]
    if not paths:
        raise DataError(f"{place}: the split {split!r} has no picture. Check its path.")
    root = os.path.commonpath({os.path.dirname(file) for file in paths})
    if len(texts) == 1 and (folder := _locate(document, str(texts[0]), place)).is_dir():
        root = os.path.normpath(folder)
    pictures = {image_id(file[len(root) :].lstrip(os.sep)): file for file in sorted(paths)}
    labels = {image: _label_file(file) for image, file in pictures.items()}
    present = {image: file for image, file in labels.items() if os.path.lexists(file)}
    if not present:
        first = Place(next(iter(labels.values())))
        raise DataError(f"{place}: no picture of this split has a label file, such as {first}.")
    return Split(pictures, present, _names(document), _keypoints(document))


def _load(path: Path, encoding: str | None) -> YamlMap:
    try:
        document = load_yaml(path, encoding)
    except SpecError as error:
        raise DataError(str(error)) from None
    if not isinstance(document, YamlMap):
        raise DataError(f"{Place(path, 1)}: is not a data.yaml, which has keys such as `names`.")
    return document


def _names(document: YamlMap) -> dict[int, str]:
    written = document.get("names")
    count = _whole(document.get("nc"))
    if written is None:
        return {number: f"class_{number}" for number in range(min(count or 0, MAX_CLASSES))}
    place = Place(document.place.path, document.lines["names"])
    names: dict[int | None, Node] = {None: None}
    if isinstance(written, YamlList):
        names = dict(enumerate(written))
    elif isinstance(written, YamlMap):
        names = {_whole(number): name for number, name in written.items()}
    valid = {n: name for n, name in names.items() if n is not None and isinstance(name, str)}
    if len(valid) != len(written) or not valid:
        raise DataError(f"{place}: `names` must be a list of names, or a map from id to name.")
    if count not in (None, len(valid)):
        raise DataError(f"{place}: has {len(valid)} names, and `nc` is {count}. Correct one.")
    return dict(sorted(valid.items()))


def _keypoints(document: YamlMap) -> int | None:
    shape = document.get("kpt_shape")
    if not isinstance(shape, YamlList) or len(shape) != 2:
        return None
    return (_whole(shape[0]) or 0) * (_whole(shape[1]) or 0) or None


def _whole(node: Node) -> int | None:
    return int(node) if isinstance(node, str) and node.isdecimal() and len(node) < 10 else None


def _locate(document: YamlMap, entry: str, place: Place) -> Path:
    """Roboflow writes ``../valid/images`` for a folder beside the file."""
    folder, stated = Path(place.path).parent, document.get("path")
    root = Path(stated.replace("\\", "/") if isinstance(stated, str) else folder)
    entry = entry.replace("\\", "/")
    tried = [
        base / below
        for base in (folder / root, root.absolute(), folder)
        for below in (entry, entry.removeprefix("../"))
    ]
    if found := next(filter(os.path.exists, tried), None):
        return found
    raise DataError(
        f"{place}: {Place(tried[0])} does not exist. Correct it, or give the labels' folder as "
        "`path` and this file as `names`."
    )


def _pictures(entry: Path, encoding: str | None) -> list[str]:
    if entry.is_dir():
        return list(map(os.path.normpath, find_pictures(entry).values()))
    lines = (line.replace("\\", "/") for _, line in read_lines(entry, encoding))
    return [os.path.normpath(entry.parent / line) for line in lines]


def _label_file(picture: str) -> str:
    before, images, after = picture.rpartition(f"{os.sep}images{os.sep}")
    beside = f"{before}{os.sep}labels{os.sep}{after}" if images else picture
    return os.path.splitext(beside)[0] + ".txt"
