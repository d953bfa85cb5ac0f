"""``predictions`` and ``baseline``: files, or a model to run."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import Field, PositiveInt, Tag

from pytest_detgate.spec.section import KeyMistakes, Name, OneOrMore, SpecPath, Threshold, by_shape
from pytest_detgate.spec.sources import Source

Layout = Literal["yolov5", "yolov8", "end-to-end", "yolox"]
MinScore = Annotated[
    Annotated[float, Tag("<one>")] | Annotated[dict[Name, float], Tag("<map>")],
    by_shape("a number, or a map from class to number"),
]
_InputSide = Annotated[PositiveInt, Field(le=16_384)]

_KEYS_OF_MODEL = {
    "fixture": ("depends_on", "executor"),
    "onnx": ("layout", "input_size", "nms_iou", "score_floor", "providers", "executor"),
}
_SHARED_WITH_FILES = ("images", "names", "first_id", "encoding", "min_score")


class PredictionSource(Source):
    fixture: Name | None = Field(None, description="A pytest fixture that gives the detector.")
    depends_on: OneOrMore[SpecPath] = Field(
        (), description="The files that decide a fixture's results. They turn its cache on."
    )
    onnx: SpecPath | None = Field(None, description="An ONNX model to run.")
    layout: Layout | None = Field(None, description="The ONNX model's output layout.")
    input_size: tuple[_InputSide, _InputSide] | None = Field(
        None, description="[width, height], for an ONNX model that does not state it."
    )
    nms_iou: Threshold | None = Field(None, description="The IoU at which NMS drops a box.")
    score_floor: float = Field(
        0.01, ge=0, le=1, description="The lowest score kept from an ONNX model."
    )
    providers: OneOrMore[Name] = Field((), description="onnxruntime's execution providers.")
    executor: Name | None = Field(None, description="A fixture that gives an Executor.")

    @property
    def is_model(self) -> bool:
        return self.fixture is not None or self.onnx is not None

    def _check(self) -> None:
        kind = next(filter(self.states, _KEYS_OF_MODEL), None)
        if kind is None:
            super()._check()
        allowed = (kind, *_KEYS_OF_MODEL[kind]) if kind else Source.valid_keys()
        for key in filter(self.states, self.valid_keys()):
            if key not in (*allowed, *_SHARED_WITH_FILES):
                raise KeyMistakes({key: f"`{key}` does not go with `{kind or 'format'}`."})


class BaselineSource(PredictionSource):
    min_score: MinScore | None = Field(None, description="The released model's confidence.")


def check_score_floor(
    source: PredictionSource, min_score: float | Mapping[str, float] | None
) -> None:
    """Boxes under the floor are never kept, so a lower ``min_score`` would count too few.

    ``min_score`` is the spec's; a baseline's own takes its place.
    """
    own = source.min_score if isinstance(source, BaselineSource) else None
    scores = min_score if own is None else own
    if source.onnx is None or scores is None:
        return
    lowest = min(scores.values(), default=1) if isinstance(scores, Mapping) else scores
    if lowest < source.score_floor:
        message = (
            f"`min_score` {lowest:g} is below the model's `score_floor` of {source.score_floor:g}, "
            "under which no box is kept. Lower `score_floor` beside `onnx`, or raise `min_score`."
        )
        raise KeyMistakes(
            {"min_score": message} if own is None else {source.at("min_score"): message}
        )
