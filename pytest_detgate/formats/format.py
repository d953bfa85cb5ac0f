"""The `Format` type, and the options with which one source of a format is read."""

from __future__ import annotations

import importlib
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

if TYPE_CHECKING:  # These import numpy, and `detgate --help` needs the formats without it.
    from pytest_detgate.formats.parsed import ParsedSource
    from pytest_detgate.formats.parsing.context import ReadContext
    from pytest_detgate.formats.recognition import FileSample

YAML_SUFFIXES = (".yaml", ".yml")

CORNERS = ("x1", "y1", "x2", "y2")
CENTRE_AND_SIZE = ("cx", "cy", "w", "h")
CORNER_AND_SIZE = ("x", "y", "w", "h")
BOX_LAYOUTS = (CORNERS, CENTRE_AND_SIZE, ("x1", "y1", "w", "h"), CORNER_AND_SIZE)
"""These sets of columns make a box. `detgate init` takes the first that a header has."""
BOX_COLUMNS = frozenset(column for layout in BOX_LAYOUTS for column in layout)


class Format(Struct, frozen=True, kw_only=True):
    """One way to write boxes in files, with all that other packages need to know about it.

    Its code is in the module of the same name in this package, with ``_`` for ``-``. That module
    defines ``read`` and ``recognise``, and it is imported only when one of them is called.
    """

    name: str
    """A source chooses the format by giving this as its ``format``."""
    suffixes: tuple[str, ...]
    """The format's files have one of these extensions. An empty one allows a file with none."""
    description: str
    """`detgate init` gives these words as its reason for choosing the format."""
    one_file_per: Literal["image", "class", "video", "set"]
    """One file holds the boxes of this much, unless a source states an ``image`` column."""
    columns: tuple[str, ...] = ("x1", "y1", "x2", "y2")
    """The format writes a detection's numbers in this order. Advice on a mix-up quotes it."""

    keys: tuple[str, ...] = ()
    """The reader acts on these keys of a source, besides the keys that every source has."""
    needs_columns: bool = False
    """Any rows of text may be in this format, so a source has to state ``columns``."""
    has_attributes: bool = False
    """Truths have attributes that ``count_if`` can test."""
    results_for: str | None = None
    """The format holds only detections, and it is made to go with truths of the named format."""

    normalized: bool = False
    """Coordinates are always fractions of the image size."""
    ambiguous_pixels: bool = False
    """Tools disagree on how these files count pixels. The default is ``pixels: inclusive``, and
    a source may rely on it only where ``results_for`` pairs the two formats."""
    absent_is_background: bool = False
    """An image without objects usually has no label file."""
    has_unlabelled_images: bool = False
    """A file can hold images that nobody labelled, so ``absent`` needs no list of the set."""

    first_frame: int | None = None
    """The files can hold video, and they give its first frame this number."""
    has_a_row_per_frame: bool = False
    """Rows have no frame numbers, so every frame must have a row."""

    declares_class_ids: bool = False
    """A file of truths gives each class an id of its own choice, and those ids may have gaps."""
    ids_count_from_zero: bool = False
    """Class id 0 is always the first of the class names."""
    meaning_of_id_zero: str | None = None
    """Class id 0 stands for this and is no class, so the names start at id 1."""
    names_change_reading: bool = False
    """The reader gives the format's own meaning to class ids, unless a source states ``names``."""
    ignores_case: bool = False
    """Against truths of this format, class names that differ only in letter case are the same."""
    forgives_low_detections: bool = False
    """A detection that is lower than ``count_if``'s ``min_height`` is never a false positive."""

    read_by_pycocotools: bool = False
    """pycocotools reads these files, so ``protocol: coco`` treats their flags as it does."""
    duplicates_dropped_by: str | None = None
    """This tool drops a truth that is written twice, so the summary points such truths out."""

    def read(self, context: ReadContext) -> ParsedSource:
        """Gives what a source's files say, as plain data."""
        parsed: ParsedSource = self.module().read(context)
        return parsed

    def recognises(self, sample: FileSample) -> bool:
        """Says whether the sampled files look like this format's."""
        return bool(self.module().recognise(sample))

    def class_of_file(self, name: str) -> str:
        """Gives the class that a file is named after. Only ``one_file_per="class"`` has one."""
        return str(self.module().class_of_file(name))

    def frame_ids(self, image_files: list[str]) -> list[str]:
        """Gives the id of each image file, where the format has its own way to name frames."""
        if self.one_file_per != "video" or not hasattr(self.module(), "frame_id"):
            return image_files
        return list(map(self.module().frame_id, image_files))

    def is_results_for(self, truth: Format) -> bool:
        return self.results_for == truth.name

    def module(self) -> ModuleType:
        return importlib.import_module(f"{__package__}.{self.name.replace('-', '_')}")


class ReadOptions(Struct, frozen=True, kw_only=True):
    """Everything in a spec that decides what is read from one source, and nothing else.

    Two sources with equal options read alike, so the options are also the key of a cache. A field
    without a description is the source's key of the same name.
    """

    format: Format
    paths: tuple[Path, ...]
    is_truth: bool
    encoding: str | None = None
    pixels: str | None = None
    inclusive: bool = False
    """The corners count pixels from 1 and include both ends."""
    normalized: bool = False
    columns: tuple[str, ...] = ()
    headers: tuple[str, ...] = ()
    """Each of ``columns`` has this name in the header. It is empty for columns in a fixed order."""
    class_name: str | None = None
    has_names: bool = False
    """The source states ``names``, and its format reads class ids differently if it does."""
    wants_attributes: bool = False
    """Attributes are slow to read, so readers may skip them unless this is set."""
    keypoints: int | None = None
    track_ids: bool | None = None
    crowds: Literal["objects", "regions"] | None = None
    threshold: float | None = None
    first_frame: int | None = None
    """It comes from the source or its format. None means that frames count as in the truth."""
    frame_step: int = 1
    split: str | None = None
    """The one path is a data.yaml, and this split of it is read. It is None for other paths."""
    needs_labels: bool = True
    """Each folder of image files in a data.yaml must have a folder of labels."""
