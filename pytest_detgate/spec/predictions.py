"""``predictions`` and ``baseline``: files, or a model to run."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field, Tag

from pytest_detgate.spec.section import KeyMistakes, Name, OneOrMore, SpecPath, Threshold, by_shape
from pytest_detgate.spec.sources import Source

Layout = Literal["yolov5", "yolov8", "end-to-end", "yolox"]
MinScore = Annotated[
    Annotated[float, Tag("<one>")] | Annotated[dict[Name, float], Tag("<map>")],
    by_shape("a number, or a map from class to number"),
]

_KEYS_OF_MODEL = {
    "fixture": ("depends_on", "executor"),
    "onnx": ("layout", "nms_iou", "score_floor", "providers", "executor"),
}
_SHARED_WITH_FILES = ("images", "names", "first_id", "encoding", "min_score")


class PredictionSource(Source):
    fixture: Name | None = Field(None, description="A pytest fixture that gives the detector.")
    depends_on: OneOrMore[SpecPath] = Field(
        (), description="The files that decide a fixture's results. They turn its cache on."
    )
    onnx: SpecPath | None = Field(None, description="An ONNX model to run.")
    layout: Layout | None = Field(None, description="The ONNX model's output layout.")
    nms_iou: Threshold | None = Field(None, description="The IoU at which NMS drops a box.")
    score_floor: Threshold = Field(0.01, description="The lowest score kept from an ONNX model.")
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
