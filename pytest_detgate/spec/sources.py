"""Defines the keys of `truth`, `predictions` and `baseline`, which name files or a model to run."""

import codecs
import re
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from msgspec import Meta, field

from pytest_detgate.core.image_ids import Rename
from pytest_detgate.core.wording import quoted
from pytest_detgate.formats import FORMATS, MODEL_OUTPUT
from pytest_detgate.formats.format import (
    BOX_COLUMNS,
    BOX_LAYOUTS,
    YAML_SUFFIXES,
    Format,
    ReadOptions,
)
from pytest_detgate.spec.scopes import CountIf
from pytest_detgate.spec.section import (
    ClassName,
    KeyMistakes,
    Name,
    NotNegative,
    OneOrMore,
    PositiveInt,
    Section,
    Threshold,
    Written,
)

if TYPE_CHECKING:
    FormatName = str
else:
    FormatName = Literal[tuple(FORMATS)]
Column = Literal[
    "image", "class", "score", "x1", "y1", "x2", "y2", "x", "y", "cx", "cy", "w", "h",
    "video", "frame", "track", "difficult", "crowd", "skip",
]  # fmt: skip

# Keys that only some formats act on. Anywhere else they would be silently ignored.
_KEYS_OF_SOME_FORMATS = dict.fromkeys(key for row in FORMATS.values() for key in row.keys)

_SKIP = "To leave out a column, write `skip` for it."

OnnxLayout = Literal["yolov5", "yolov8", "end-to-end", "yolox", "detr"]
MinScore = float | dict[ClassName, float]
_InputSide = Annotated[int, Meta(ge=1, le=16_384)]

_KEYS_OF_MODEL = {
    "fixture": ("input",),
    "onnx": ("layout", "family", "input_size", "nms_iou", "score_floor", "providers"),
}
_KEYS_WITHOUT_LABELS = (
    "absent", "list", "images", "image_size", "names", "first_id", "first_frame", "encoding",
    "fingerprint", "format", "rename", "videos",
)  # fmt: skip
_KEYS_OF_ANY_MODEL = ("transform", "depends_on", "executor")
_SHARED_WITH_FILES = ("images", "rename", "names", "first_id", "encoding", "min_score")


def _known_encoding(name: str) -> str:
    try:
        name.encode("ascii")  # Python 3.15 warns about any other name.
        "".encode(name)
    except (LookupError, ValueError):
        raise ValueError("is not a text encoding. Examples are gbk, cp1252 and utf-16.") from None
    return codecs.lookup(name).name


def _sound_rules(rules: dict[str, str]) -> dict[str, str]:
    for pattern, replacement in rules.items():
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error")
                re.sub(pattern, replacement, "")
        except (re.error, Warning, IndexError, OverflowError, RecursionError) as error:
            rule = f"{quoted(pattern)}: {quoted(replacement)}"
            raise ValueError(f"has a wrong regular expression in {rule}: {error}.") from None
    return rules


def _list_or_map(written: Any) -> Any:
    if isinstance(written, str):
        raise ValueError(
            "must be a list such as [class, x1, y1, x2, y2], or a map from those to header names."
        )
    return written


_Columns = Annotated[tuple[Column, ...] | dict[Column, Name], Written(convert=_list_or_map)]


class Source(Section, frozen=True):
    """The keys that say where some boxes are, and how their files are written."""

    format: FormatName | None = None
    """The format of the files."""
    path: OneOrMore[Path] = ()
    """A file, a folder or a glob, or a list of them."""
    split: Name = "val"
    """The split of a YOLO data.yaml to read."""
    image_list: Path | None = field(default=None, name="list")
    """A file with one image id on each line."""
    images: Path | None = None
    """The folder of image files."""
    rename: Annotated[dict[str, str], _sound_rules] | None = None
    """Regular expressions and their replacements, which change the image ids."""
    image_size: tuple[PositiveInt, PositiveInt] | None = None
    """The [width, height] of every image. Normalised boxes need it if no file states it."""
    names: Path | tuple[Name, ...] | dict[int, Name] | None = None
    """The name of each class id: a list, a map from id to name, or a file."""
    first_id: int | None = None
    """The class id of the first entry in `names`."""
    pixels: Literal["inclusive", "edges"] | None = None
    """With `inclusive`, a box's width is x2 - x1 + 1. With `edges`, it is x2 - x1."""
    columns: _Columns | None = None
    """What each column of a table holds."""
    normalized: bool = False
    """Whether the coordinates are fractions of the image's width and height."""
    class_name: Name | None = field(default=None, name="class")
    """The class of every box, for files that do not state one."""
    keypoints: Annotated[int, Meta(ge=0, le=100_000)] | None = None
    """How many numbers follow the box in a YOLO pose row. Use 0 for polygons."""
    track_ids: bool | None = None
    """Whether each YOLO row ends in a track id."""
    threshold: NotNegative | None = None
    """In a grey mask, a pixel above this value is part of an object."""
    first_frame: Annotated[int, Meta(ge=0, le=1_000_000)] | None = None
    """The number that these files give to the first frame of a video."""
    frame_step: Annotated[int, Meta(ge=1, le=1_000_000)] = 1
    """For `truth`: only one frame in this many is labelled."""
    image_ids: Literal["coco", "stems"] | None = None
    """Whether `image_id` in COCO results is the truth's id, or a file name without its suffix."""
    encoding: Annotated[str, _known_encoding] | None = None
    """The encoding of text files that are not UTF-8, such as gbk."""

    @property
    def file_format(self) -> Format:
        """Gives the format that ``format`` names. A model has MODEL_OUTPUT."""
        return FORMATS[self.format] if self.format else MODEL_OUTPUT

    @property
    def renaming(self) -> Rename:
        return Rename(tuple((self.rename or {}).items()))

    @property
    def is_data_yaml(self) -> bool:
        is_yaml = any(path.suffix.lower() in YAML_SUFFIXES for path in self.path)
        return is_yaml and "split" in self.file_format.keys

    @property
    def is_normalized(self) -> bool:
        return self.normalized or self.file_format.normalized

    @property
    def is_inclusive(self) -> bool:
        """Says whether corners count pixels from 1 and include both ends."""
        return self.pixels == "inclusive" if self.pixels else self.file_format.ambiguous_pixels

    def read_options(self, truth_keypoints: int | None = None) -> ReadOptions:
        """Gives the options with which this source's files are read.

        A pose model writes as many keypoints as its labels have, so those are the default.
        """
        file_format, keypoints = self.file_format, self.keypoints
        if keypoints is None and "keypoints" in file_format.keys and not self.columns:
            keypoints = truth_keypoints
        truth = self if isinstance(self, TruthSource) else None
        first_frame = self.first_frame
        if first_frame is None and (truth or not file_format.needs_columns):
            first_frame = file_format.first_frame
        if first_frame is None and truth:
            first_frame = 1
        return ReadOptions(
            format=file_format,
            paths=self.path,
            is_truth=truth is not None,
            encoding=self.encoding,
            pixels=self.pixels,
            inclusive=self.is_inclusive,
            normalized=self.is_normalized,
            columns=tuple(self.columns or ()),
            headers=tuple(self.columns.values()) if isinstance(self.columns, dict) else (),
            class_name=self.class_name,
            has_names=bool(self.names) and file_format.names_change_reading,
            wants_attributes=bool(truth and truth.count_if and truth.count_if.attributes),
            keypoints=keypoints,
            track_ids=self.track_ids,
            crowds=truth.crowds if truth else None,
            threshold=self.threshold,
            first_frame=first_frame,
            frame_step=self.frame_step,
            split=self.split if self.is_data_yaml else None,
            needs_labels=not (truth and self.is_data_yaml and truth.absent == "background"),
        )

    def check(self) -> None:
        for key in ("format", "path"):
            if not self.states(key):
                raise KeyMistakes({key: f"`{key}` is missing from this source."})
        file_format = self.file_format
        for key in _KEYS_OF_SOME_FORMATS:
            if self.states(key) and key not in file_format.keys:
                raise KeyMistakes({key: f"`{key}` does nothing for {self.format}. Remove it."})
        if file_format.needs_columns and self.columns is None:
            needs = f"a {self.format} needs `columns`: a list that names its columns in order."
            raise KeyMistakes({"format": needs})
        if self.is_data_yaml and (len(self.path) > 1 or not isinstance(self, TruthSource)):
            raise KeyMistakes({"path": "a data.yaml works only in `truth`, as its only `path`."})
        self._refuse_if("split", not self.is_data_yaml, "without a data.yaml as `path`")
        self._refuse_if("first_id", isinstance(self.names, dict), "when `names` is a map")
        has_class_column = file_format.names_change_reading and bool(self.names)
        self._refuse_if("class", has_class_column, "together with `names`")
        if self.columns is not None:
            self._check_columns(list(self.columns))

    def _check_columns(self, columns: list[Column]) -> None:
        if mistake := _column_mistake(self, columns) or _frame_mistake(self, columns):
            raise KeyMistakes({"columns": f"`columns` {mistake}"})
        self._refuse_if("class", "class" in columns, "when there is a `class` column")
        for key in ("keypoints", "track_ids"):
            self._refuse_if(key, True, "together with `columns`")
        is_pixel_corners = "x2" in columns and not self.normalized
        if self.pixels == "inclusive":
            self._refuse_if("pixels", not is_pixel_corners, "unless boxes are corners in pixels")

    def _refuse_if(self, key: str, is_idle: bool, when: str) -> None:
        if is_idle and self.states(key):
            raise KeyMistakes({key: f"`{key}` does nothing {when}. Remove it."})


def _frame_mistake(source: Source, columns: list[Column]) -> str | None:
    if {"video", "frame"} & set(columns) and not source.file_format.needs_columns:
        return "can have `video` and `frame` only in a table."
    if "video" in columns and "frame" not in columns:
        return f"has `video` and no `frame`. Add `frame`, or leave out the video. {_SKIP}"
    if "frame" in columns and "image" in columns:
        return "has `image` and `frame`. Keep one, and write `skip` for the other."
    return None


def _column_mistake(source: Source, columns: list[Column]) -> str | None:
    named = [column for column in columns if column != "skip"]
    if twice := [column for column in named if named.count(column) > 1]:
        return f"has `{twice[0]}` twice. {_SKIP}"
    if set(named) & BOX_COLUMNS not in [set(box) for box in BOX_LAYOUTS]:
        return "needs one box: x1 y1 x2 y2, or x y w h, or cx cy w h."
    if "class" not in named and not source.class_name:
        return "has no `class`. Add it, or name the one class with the source's `class` key."
    if isinstance(source, TruthSource) and "score" in named:
        return f"has `score`, but labels have no scores. {_SKIP}"
    flags = [name for name in named if name in ("difficult", "crowd")]
    if flags and not isinstance(source, TruthSource):
        return f"has `{flags[0]}`, which is only for labels. {_SKIP}"
    if isinstance(source.columns, dict):
        headers = [header.casefold() for header in source.columns.values()]
        if "skip" in columns or len(set(headers)) < len(headers):
            return (
                "must give each column a different header. Leave out the columns that you `skip`."
            )
    return None


class TruthSource(Source, frozen=True):
    """The labels of the validation set."""

    videos: Path | None = None
    """The video files. They give each video's length, frame rate and frames."""
    absent: Literal["background", "error"] | None = None
    """Whether an image without a label file has no objects, or is an error."""
    crowds: Literal["objects", "regions"] | None = None
    """Whether `iscrowd` marks ordinary objects, or regions to ignore."""
    count_if: CountIf | None = None
    """Only the truths that meet these conditions count. The others are ignored."""
    fingerprint: Name | None = None
    """The expected fingerprint of the validation set. A different set is an error."""

    @property
    def names_its_images(self) -> bool:
        """Says whether a list, a folder or a column names the set's images."""
        has_column = "image" in (self.columns or ())
        return bool(self.image_list or self.images or self.is_data_yaml or has_column)

    @property
    def min_false_height(self) -> float:
        """Gives the height below which the format's benchmark counts no false positive."""
        rule = self.count_if if self.file_format.forgives_low_detections else None
        return (rule and rule.min_height) or 0

    def check(self) -> None:
        if self.videos and self.images:
            raise KeyMistakes({"videos": "`videos` and `images` cannot be used together."})
        if self.videos and not (self.states("path") or self.absent == "background"):
            advice = "If the videos have no objects, state `absent: background`."
            raise KeyMistakes({"videos": f"`path` is missing from this source. {advice}"})
        if self.absent == "background" and not self.states("path"):
            for key in set(self.valid_keys()) - set(_KEYS_WITHOUT_LABELS):
                self._refuse_if(key, True, "without `path`")
            return
        if labels := self.file_format.results_for:
            advice = f"For {labels.upper()} labels, use {labels}."
            raise KeyMistakes({"format": f"{self.format} is a format for detections. {advice}"})
        super().check()
        self._refuse_if("image_ids", True, "on `truth`")
        has_frames = (
            "frame" in self.columns if self.columns else self.file_format.first_frame is not None
        )
        for key in ("first_frame", "frame_step"):
            self._refuse_if(key, not has_frames, "when the labels have no frame numbers")
        declares, title = self.file_format.declares_class_ids, self.file_format.name.upper()
        self._refuse_if("first_id", declares, f"for {title} labels, which state their ids")
        self._refuse_if("names", declares, f"for {title} labels, which name their classes")
        rule = self.count_if
        if rule and rule.attributes and not self.file_format.has_attributes:
            none = f"{self.format} truths have no attributes. Remove `attributes`."
            raise KeyMistakes({rule.at("attributes"): none})


class PredictionSource(Source, frozen=True):
    """A model's saved detections, or a model to run."""

    fixture: Name | None = None
    """The pytest fixture that gives the detector."""
    input: Literal["path", "array"] | None = None
    """Whether the fixture's detector gets the path of an image, or an RGB array."""
    transform: Name | None = None
    """A fixture that gives a function, which changes each image before the model gets it."""
    depends_on: OneOrMore[Path] = ()
    """The files that decide a fixture's results. Naming them turns on the cache."""
    onnx: Path | None = None
    """The ONNX model to run."""
    layout: OnnxLayout | None = None
    """The layout of the ONNX model's output."""
    family: Literal["detr", "rt-detr", "rf-detr"] | None = None
    """With `layout: detr`, the kind of model, if its metadata does not say."""
    input_size: tuple[_InputSide, _InputSide] | None = None
    """The [width, height] of the ONNX model's input, if the model does not state it."""
    nms_iou: Threshold | None = None
    """The IoU at which non-maximum suppression drops a detection."""
    score_floor: Annotated[float, Meta(ge=0, le=1)] = 0.01
    """The lowest score that is kept from an ONNX model."""
    providers: OneOrMore[Name] = ()
    """The execution providers that onnxruntime uses."""
    executor: Name | None = None
    """A fixture that gives an Executor, which runs the model in parallel."""

    @property
    def is_model(self) -> bool:
        return self.fixture is not None or self.onnx is not None

    @property
    def takes_arrays(self) -> bool:
        return self.input == "array" or self.transform is not None

    def check(self) -> None:
        kind = next(filter(self.states, _KEYS_OF_MODEL), None)
        if kind is None:
            super().check()
            self._refuse_if("frame_step", True, "outside `truth`")
            is_by_row = self.file_format.has_a_row_per_frame
            self._refuse_if("first_frame", is_by_row, "for results with no frame numbers")
        else:
            self._refuse_if("rename", not self.images, "for a model without its own `images`")
            self._refuse_if("family", self.layout != "detr", "without `layout: detr`")
        allowed = (
            (kind, *_KEYS_OF_MODEL[kind], *_KEYS_OF_ANY_MODEL) if kind else Source.valid_keys()
        )
        for key in filter(self.states, self.valid_keys()):
            if key not in (*allowed, *_SHARED_WITH_FILES):
                raise KeyMistakes({key: f"`{key}` cannot be used with `{kind or 'format'}`."})
        if self.transform and self.input == "path":
            raise KeyMistakes({"input": "a `transform` gives arrays, so use `input: array`."})
        if self.onnx and self.depends_on and not self.transform:
            idle = "`depends_on` does nothing for `onnx` without a `transform`. Remove it."
            raise KeyMistakes({"depends_on": idle})


class BaselineSource(PredictionSource, frozen=True):
    """The released model's saved detections, or that model to run."""

    min_score: MinScore | None = None
    """This model's own score threshold, instead of the spec's `min_score`."""
