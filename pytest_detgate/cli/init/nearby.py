"""Finds the files that data sets usually keep beside their labels, by their usual names."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

_NAMES = ("data.yaml", "data.yml", "dataset.yaml", "classes.txt", "classes.names", "obj.names")
_LISTS = [
    f"{folder}{split}.txt"
    for folder in ("", "ImageSets/", "ImageSets/Main/")
    for split in ("val", "valid", "validation", "test")
]
_IMAGE_FOLDERS = ("JPEGImages", "images", "image_2")


def names_files(path: Path) -> list[Path]:
    """Gives the files of class names, up to a ``data.yaml`` two folders above the labels."""
    return _existing(folder / name for folder in _folders(path, up=2) for name in _NAMES)


def image_lists(path: Path) -> list[Path]:
    """Gives the lists of validation or test images."""
    return _existing(folder / name for folder in _folders(path, up=1) for name in _LISTS)


def image_folders(path: Path, with_own: bool) -> list[Path]:
    """Gives the folders that may hold the image files, likeliest first.

    The labels' own folder may be one of them, because labelling tools save there.
    """
    own, *above = _folders(path, up=1)
    siblings = [folder / name for folder in (own, *above) for name in _IMAGE_FOLDERS]
    before, is_yolo, after = f"{path.as_posix()}/".rpartition("/labels/")
    ultralytics = [Path(f"{before}/images/{after}")] if is_yolo else []
    return _existing([*ultralytics, *siblings, *[own] * with_own])


def _folders(path: Path, up: int) -> list[Path]:
    """Gives the nearest folder at or above a path or a glob, and ``up`` of its parents."""
    path = Path(os.path.normpath(path))
    return [folder for folder in (path, *path.parents) if os.path.isdir(folder)][: up + 1]


def _existing(paths: Iterable[Path]) -> list[Path]:
    return list(filter(os.path.exists, dict.fromkeys(paths)))
