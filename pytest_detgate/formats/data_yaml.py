"""Reads Ultralytics' data.yaml, and other files of class names. It never runs ``download``."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from pytest_detgate.core.errors import DataError, Place, SpecError
from pytest_detgate.core.image_ids import IMAGE_SUFFIXES, UNKNOWN, ImageIndex, image_id, tidy
from pytest_detgate.core.wording import counted, listing, printable
from pytest_detgate.core.yaml import Node, YamlList, YamlMap, load_yaml
from pytest_detgate.formats.format import YAML_SUFFIXES
from pytest_detgate.formats.image_files import find_image_files
from pytest_detgate.formats.image_lists import read_entries
from pytest_detgate.formats.parsing.files import SourceFiles, find_files, refuse_broken_links
from pytest_detgate.formats.parsing.json import json_errors
from pytest_detgate.formats.parsing.text import as_utf8, read_bytes

_MOST_CLASSES = 100_000

_NOT_SPLITS = ("path", "names", "nc", "download", "kpt_shape", "flip_idx", "channels")
_MOST_SPLITS_TRIED = 10


class Split(Struct, frozen=True):
    """The image files, label files and class names of one split of a data.yaml."""

    image_files: dict[str, str]
    """Each image id maps to the path of its image file."""
    labels: SourceFiles
    names: dict[int, str]
    keypoints: int | None


class _ModelConfig(Struct):
    """The part of a Hugging Face model's config.json that names its classes."""

    id2label: dict[int, str]


def read_split(
    path: Path, split: str, encoding: str | None = None, needs_labels: bool = True
) -> Split:
    """Finds the image files and the label files of a split. They are joined later."""
    document = _load(path, encoding)
    key = "validation" if split == "val" and not document.get(split) else split
    if not _entries(document, key):
        splits = _splits(document)
        likely = min(splits, key=lambda name: not name.lower().startswith("val"), default="NAME")
        raise DataError(
            f"{Place(path)}: has no split {split!r}. It has {listing(splits)}. Choose one, such "
            f"as `split: {printable(likely)}`."
        )
    place = Place(path, document.lines[key])
    located, paths = _image_paths(document, key, encoding)
    if not paths:
        raise DataError(f"{place}: the split {split!r} has no image files. Check its path.")
    if not any(map(os.path.lexists, paths)):  # CVAT exports none by default.
        raise DataError(
            f"{place}: the image files of the split {split!r} do not exist. The first is "
            f"{Place(paths[0])}. To work without them, give the folder of labels as `path`, this "
            f"file as `names`, and {Place(located[0])} as `list`. For sizes in pixels, also give "
            "`image_size`."
        )
    named = [os.path.normpath(entry) for entry in located if entry.is_dir()]
    folders = {file.rpartition(os.sep)[0] or os.sep for file in paths}
    try:
        root = os.path.commonpath({*folders, *named})
    except ValueError:
        raise DataError(
            f"{place}: the image files of the split {split!r} are on more than one drive. Image "
            "ids need a common folder, so put the files, or links to them, on one drive."
        ) from None
    whole = {top for top in named if any(_mirrors(top, folder) for folder in folders)}
    folders |= whole
    image_files = {image_id(file[len(root) :].lstrip(os.sep)): file for file in paths}
    if needs_labels:
        _check_label_folders(folders, whole, place)
    labels = _label_files(folders, root, whole)
    if len(named) < len(located):
        labels = _less_other_splits(labels, image_files, _label_files(whole, root, whole), root)
    if needs_labels and not labels:
        first = Place(_label_folder(min(folders)))
        raise DataError(
            f"{place}: no image of this split has a label file in {first}. If the images have no "
            "objects, add `absent: background`."
        )
    ordered = sorted(labels)
    files = SourceFiles(ordered, [labels[file] for file in ordered])
    return Split(image_files, files, _names(document), _keypoints(document))


def has_splits(path: Path, encoding: str | None) -> bool:
    return bool(_splits(_load(path, encoding)))


def advice_on_splits(
    path: Path, split: str, encoding: str | None, names: Sequence[str]
) -> str | None:
    """Suggests another split, if one has an image file for each of these names of images."""
    document = _load(path, encoding)
    for other in _splits(document)[:_MOST_SPLITS_TRIED]:
        with suppress(DataError):  # Only the split in use has to be on this machine.
            paths = [] if other == split else _image_paths(document, other, encoding)[1]
            index = ImageIndex(list(map(image_id, paths)))
            if paths and UNKNOWN not in index.find_all(names, any_padding=True):
                return (
                    f"These images are in the split {other!r}, but `truth` reads the split "
                    f"{split!r}. Run the model on {split!r}, or set `split: {printable(other)}` "
                    "on `truth`."
                )
    return None


def read_names(path: Path, encoding: str | None = None) -> dict[int, str]:
    """Gives the class names by id, from a data.yaml, a config.json or one name to a line."""
    if path.suffix.lower() in YAML_SUFFIXES:
        names = _names(_load(path, encoding))
    elif path.suffix.lower() == ".json":
        data = as_utf8(read_bytes(path), path, encoding)
        remedy = "A JSON file of names must have `id2label`, like a Hugging Face config.json."
        with json_errors(str(path), lambda: data, remedy):
            names = dict(sorted(msgspec.json.decode(data, type=_ModelConfig).id2label.items()))
    else:
        lines = read_entries(path, encoding)
        names = dict(enumerate(name for _, name in lines))
        if lines and lines[-1][0] - lines[0][0] + 1 not in (len(lines), 2 * len(lines) - 1):
            gap = next(line + 1 for line, _ in lines if line + 1 not in dict(lines))
            raise DataError(
                f"{Place(path, gap)}: is empty, so the class ids of the names below it are "
                "unclear. Remove the line, or write a class name on it."
            )
    if not names:
        raise DataError(f"{Place(path)}: has no class names. Check `names`.")
    return names


def _load(path: Path, encoding: str | None) -> YamlMap:
    try:
        document = load_yaml(path, encoding)
    except SpecError as error:
        raise DataError(str(error)) from None
    if not isinstance(document, YamlMap):
        raise DataError(f"{Place(path, 1)}: is not a data.yaml. It must have keys such as 'names'.")
    return document


def _names(document: YamlMap) -> dict[int, str]:
    written = document.get("names")
    count = _whole(document.get("nc"))
    if written is None:
        return {number: f"class_{number}" for number in range(min(count or 0, _MOST_CLASSES))}
    place = Place(document.place.path, document.lines["names"])
    names: dict[int | None, Node] = {None: None}
    if isinstance(written, YamlList):
        names = dict(enumerate(written))
    elif isinstance(written, YamlMap):
        names = {_whole(number): name for number, name in written.items()}
    valid = {n: name for n, name in names.items() if n is not None and isinstance(name, str)}
    if len(valid) != len(written) or not valid:
        raise DataError(f"{place}: 'names' must be a list of names, or a map from id to name.")
    if count not in (None, len(valid)):
        raise DataError(
            f"{place}: has {counted(len(valid), 'name')}, but `nc` is {count}. Correct one of them."
        )
    return dict(sorted(valid.items()))


def _keypoints(document: YamlMap) -> int | None:
    shape = document.get("kpt_shape")
    if not isinstance(shape, YamlList) or len(shape) != 2:
        return None
    return (_whole(shape[0]) or 0) * (_whole(shape[1]) or 0) or None


def _whole(node: Node) -> int | None:
    return int(node) if isinstance(node, str) and node.isdecimal() and len(node) < 10 else None


def _entries(document: YamlMap, key: str) -> list[str]:
    """Gives the folders or lists of a split. It gives none if the key holds anything else."""
    written = document.get(key)
    entries = written if isinstance(written, YamlList) else [written]
    texts = [entry.replace("\\", "/") for entry in entries if isinstance(entry, str) and entry]
    return texts if len(texts) == len(entries) else []


def _splits(document: YamlMap) -> list[str]:
    return [key for key in document if key not in _NOT_SPLITS and _entries(document, key)]


def _image_paths(document: YamlMap, key: str, encoding: str | None) -> tuple[list[Path], list[str]]:
    """Gives the folders or lists of a split, and the sorted paths of the image files in them."""
    place = Place(document.place.path, document.lines[key])
    located = [_locate(document, entry, place) for entry in _entries(document, key)]
    beside = Path(place.path).parent
    return located, sorted(file for at in located for file in _image_paths_at(at, beside, encoding))


def _locate(document: YamlMap, entry: str, place: Place) -> Path:
    """Finds a folder or a list. Roboflow writes ``../valid`` for a folder beside the file."""
    folder, stated = Path(place.path).parent, document.get("path")
    root = Path(stated.replace("\\", "/") if isinstance(stated, str) else "")
    spellings = entry, entry.removeprefix("../")
    tried = [
        *(folder / root / below for below in spellings),
        *(root.absolute() / below for below in spellings if isinstance(stated, str)),
        *(above / root / entry for above in _folders_above(folder, root / entry)),
        *(folder / below for below in spellings),
    ]
    if found := next(filter(os.path.exists, tried), None):
        return found
    raise DataError(
        f"{place}: {Place(tried[0])} does not exist. Correct it, or give the folder of labels as "
        "`path` and this file as `names`."
    )


def _folders_above(folder: Path, path: Path) -> Iterator[Path]:
    """Gives the folders above the data.yaml, up to the repository's top. YOLOv5 runs in one.

    It gives none if the path's first folder is beside the data.yaml. The path then starts there,
    even if the rest of it does not exist.
    """
    first = path.parts[0] if path.parts else ""
    if first == os.pardir or not os.path.lexists(folder / first):
        folder = Path(os.path.abspath(folder))
        while folder.name and not os.path.lexists(folder / ".git"):
            folder = folder.parent
            yield folder


def _image_paths_at(entry: Path, beside: Path, encoding: str | None) -> list[str]:
    if entry.is_dir():
        return list(map(os.path.normpath, find_image_files(entry).values()))
    if not (lines := [line.replace("\\", "/") for _, line in read_entries(entry, encoding)]):
        return []
    # Paths start from the list's folder, or from where training ran. CVAT calls that `data`.
    tried = [
        *((start, "") for start in (entry.parent, beside)),
        (entry.parent, "data/"),
        *((above, "") for above in _folders_above(beside, Path(lines[0]))),
    ]
    fitting = (one for one in tried if os.path.exists(one[0] / lines[0].removeprefix(one[1])))
    start, prefix = next(fitting, tried[0])
    return [os.path.normpath(start / line.removeprefix(prefix)) for line in lines]


def _label_folder(image_files: str, with_subfolders: bool = True) -> str:
    """Gives the folder of labels that Ultralytics uses for a folder of image files."""
    before, images, below = f"{image_files}{os.sep}".rpartition(f"{os.sep}images{os.sep}")
    labels = os.path.join(f"{before}{os.sep}labels", below if with_subfolders else "")
    return os.path.normpath(labels) if images else image_files


def _mirrors(top: str, folder: str) -> bool:
    """Says whether ``folder`` is under ``top`` with no further ``images`` folder between them.

    If there is one, ``top`` only holds data sets that each have their own labels.
    """
    return folder.startswith(top) and "images" not in folder[len(top) :].split(os.sep)


def _check_label_folders(folders: set[str], whole: set[str], place: Place) -> None:
    """Refuses image files that have no folder of labels. A subfolder of backgrounds needs none."""
    for folder in sorted(folders):
        if not os.path.isdir(labels := _label_folder(folder, folder in whole)):
            raise DataError(
                f"{place}: {Place(labels)} does not exist, so the images in {Place(folder)} have "
                "no label files. If they have no objects, add `absent: background`."
            )


def _label_files(folders: set[str], root: str, whole: set[str]) -> dict[str, str]:
    """Maps each label file to the id that its image file would have, by the nearest folder."""
    ids: dict[str, str] = {}
    for folder in sorted(folders):
        labels = _label_folder(folder)
        refuse_broken_links([labels, *Path(labels).parents])
        if os.path.isdir(labels):
            prefix = tidy(os.path.join(folder[len(root) :], "").lstrip(os.sep))
            files = find_files(
                [Path(labels)], (".txt",), needed=labels != folder, deep=folder in whole
            )
            ids.update(zip(files.paths, (prefix + name for name in files.ids), strict=True))
    return ids


def _less_other_splits(
    labels: dict[str, str], image_files: dict[str, str], kept: dict[str, str], root: str
) -> dict[str, str]:
    """Drops the label files of other splits, where a list picks image files from a shared folder.

    If some image has no labels, it keeps the label files that have no image file. One of them may
    be misspelt, and the join reports that.
    """
    strays = set()
    if image_files.keys() - set(labels.values()):
        folders = filter(os.path.isdir, {os.path.dirname(file) for file in image_files.values()})
        files = find_files(list(map(Path, folders)) or [Path(root)], IMAGE_SUFFIXES, False, False)
        present = {image_id(file[len(root) :].lstrip(os.sep)) for file in files.paths}
        strays = set(labels.values()) - present
    wanted = image_files.keys() | strays
    return {path: image for path, image in labels.items() if image in wanted or path in kept}
