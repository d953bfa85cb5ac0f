"""Where the stored baseline lies and what it holds. Every later release must open version 1."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from pytest_detgate.errors import DataError, Place
from pytest_detgate.spec import Spec

VERSION = 1

_Side = Annotated[float, msgspec.Meta(gt=0, le=1e9)]


class Row(msgspec.Struct, array_like=True, forbid_unknown_fields=True, gc=False):
    """One detection."""

    label: str
    score: float | None
    x1: float
    y1: float
    x2: float
    y2: float
    sweep: Annotated[int, msgspec.Meta(ge=0, lt=2**31)] = 0
    """How often the model's output had gone back to an earlier image before this row.

    It restores the order across images, which breaks ties in curves. Unlike a row number, it
    does not change on every line when one detection is added.
    """


class Image(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    id: str
    detections: msgspec.Raw
    """A list of rows, decoded in batches so that few are Python objects at once."""
    size: tuple[_Side, _Side] | None = None
    """The width and height that turned the model's fractions into these pixels."""


class Document(msgspec.Struct):
    """What is read back. ``counts`` is for reviewers only, since today's labels decide them."""

    version: Literal[1]
    min_score: float | dict[str, float] | None
    units: Literal["pixels", "normalized"]
    all_scores: bool
    images: list[Image]
    truth_names: dict[int, str] = {}
    """What the truth's class ids stood for, since a model's ids may have been named by them."""
    saw_every_image: bool = True
    """False if an image with truths has no detection, and nothing proved that the model saw it."""


class _Versioned(msgspec.Struct):
    version: int


def stored_path(spec: Spec) -> Path:
    return spec.path.with_name(spec.path.stem.removesuffix(".detgate") + ".detgate.baseline.json")


def refuse_newer(path: Path, data: bytes) -> None:
    """Raises DataError for a file from a later release, even a damaged one."""
    if at_top := re.match(rb'\W*"version"\s*:\s*(\d{1,9})', data):
        version = int(at_top[1])
    else:
        try:
            version = msgspec.json.decode(data, type=_Versioned).version
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            return
    if version > VERSION:
        raise DataError(
            f"{Place(path)}: the baseline has format version {version}, which is newer than the "
            f"version {VERSION} that this release reads. Upgrade pytest-detgate."
        )
