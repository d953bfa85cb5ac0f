"""The keys of ``truth``, ``predictions`` and ``baseline`` that describe files."""

from __future__ import annotations

import codecs
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveInt, Tag

from pytest_detgate.spec.section import KeyMistakes, Name, OneOrMore, Section, SpecPath, by_shape

Format = Literal[
    "voc", "voc-results", "yolo", "coco", "table", "cvat", "labelme", "kitti", "visdrone", "mot"
]
Column = Literal[
    "image", "class", "score", "x1", "y1", "x2", "y2", "x", "y", "cx", "cy", "w", "h",
    "difficult", "skip",
]  # fmt: skip
Names = Annotated[
    Annotated[SpecPath, Tag("<one>")]
    | Annotated[tuple[Name, ...], Tag("<list>")]
    | Annotated[dict[int, Name], Tag("<map>")],
    by_shape("a list of names, a map from id to name, or a file"),
]
Columns = Annotated[
    Annotated[tuple[Column, ...], Tag("<list>")] | Annotated[dict[Column, Name], Tag("<map>")],
    by_shape("a list such as [class, x1, y1, x2, y2], or a map from those to header names"),
]

# Keys that only some formats act on. Anywhere else they would be silently ignored.
_FORMATS_OF_KEY = {
    "columns": ("table",),
    "normalized": ("table",),
    "class": ("table", "mot"),
    "split": ("yolo",),
    "pixels": ("voc", "voc-results", "table", "cvat", "labelme", "kitti"),
}


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError("is not a text encoding. Examples are gbk, cp1252 and utf-16.") from None
    return codecs.lookup(name).name


class Source(Section):
    format: Format | None = Field(None, description="How the files are written.")
    path: OneOrMore[SpecPath] = Field((), description="A file, folder or glob, or a list of them.")
    split: Name = Field("val", description="Which split of a YOLO data.yaml to read.")
    image_list: SpecPath | None = Field(None, alias="list", description="A file of image ids.")
    images: SpecPath | None = Field(None, description="The folder of pictures.")
    image_size: tuple[PositiveInt, PositiveInt] | None = Field(
        None, description="[width, height], for normalised coordinates when no file states it."
    )
    names: Names | None = Field(None, description="Class ids to names.")
    first_id: int | None = Field(None, description="The id of the first entry in `names`.")
    pixels: Literal["inclusive", "edges"] | None = Field(
        None, description="inclusive: width is x2 - x1 + 1. edges: width is x2 - x1."
    )
    columns: Columns | None = Field(None, description="What each column of a table holds.")
    normalized: bool = Field(False, description="Coordinates are fractions of the image size.")
    class_name: Name | None = Field(
        None, alias="class", description="The class of a table with no class column."
    )
    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = Field(
        None, description="For text that is not UTF-8, such as gbk."
    )

    def _check(self) -> None:
        for key in ("format", "path"):
            if not self.states(key):
                raise KeyMistakes({key: f"`{key}` is missing from this source."})
        for key, formats in _FORMATS_OF_KEY.items():
            if self.states(key) and self.format not in formats:
                raise KeyMistakes({key: f"`{key}` does nothing for {self.format}. Remove it."})
        if self.format == "table" and self.columns is None:
            raise KeyMistakes({"format": "a table needs `columns`, to say what each one holds."})


class CountIf(Section):
    min_width: NonNegativeFloat | None = None
    max_width: NonNegativeFloat | None = None
    min_height: NonNegativeFloat | None = None
    max_height: NonNegativeFloat | None = None
    min_side: NonNegativeFloat | None = None
    max_side: NonNegativeFloat | None = None
    min_area: NonNegativeFloat | None = None
    max_area: NonNegativeFloat | None = None
    within: tuple[float, float, float, float] | None = None
    attributes: dict[str, OneOrMore[Name]] = Field({}, description="The values that count.")


class TruthSource(Source):
    absent: Literal["background", "error"] | None = Field(
        None, description="What an image of the set without a label file is."
    )
    count_if: CountIf | None = Field(None, description="Truths outside these bounds are ignored.")
    fingerprint: Name | None = Field(None, description="Pins the validation set.")


def check_pairing(truth: TruthSource, other: Source) -> None:
    """VOC files do not say how they count pixels, so only the devkit's own pairing may omit it."""
    if (truth.format, other.format) == ("voc", "voc-results"):
        return
    for source in (truth, other):
        if source.format in ("voc", "voc-results") and source.pixels is None:
            raise KeyMistakes(
                {
                    source.at("format"): f"a {source.format} source must state `pixels` here: "
                    "`inclusive` if width is x2 - x1 + 1 (the VOC devkit), or `edges` if it is "
                    "x2 - x1 (labelImg, CVAT)."
                }
            )
