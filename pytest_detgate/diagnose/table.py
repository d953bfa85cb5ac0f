"""Lists every miss and false positive of the candidate, for the file of mistakes and the API."""

from __future__ import annotations

from typing import Any

import numpy as np

from pytest_detgate.core.boxes import Ints
from pytest_detgate.core.errors import DataError, short_path
from pytest_detgate.core.frames import picked
from pytest_detgate.core.waivers import DECIMALS
from pytest_detgate.diagnose.causes import CAUSE_OF
from pytest_detgate.diagnose.mistakes import Explainer
from pytest_detgate.model_run import WHOLE_SET, ModelRun
from pytest_detgate.result.mistakes import Kind, MistakeImage, MistakeTable


def mistake_table(explainer: Explainer) -> MistakeTable:
    """Gives the mistakes image by image, with the misses of each image first."""
    run = explainer.runs.candidate
    misses, false = _columns(explainer, "miss"), _columns(explainer, "false positive")
    columns = {name: np.concatenate([misses[name], false[name]]) for name in misses}
    images, columns["image"] = np.unique(columns["image"], return_inverse=True)
    order = np.argsort(columns["image"], kind="stable")
    lists = {name: column[order].tolist() for name, column in columns.items()}
    return MistakeTable(classes=list(run.dataset.classes), images=_images(run, images), **lists)


def _columns(explainer: Explainer, kind: Kind) -> dict[str, Any]:
    run, rows = explainer.runs.candidate, explainer.rows(kind, WHOLE_SET)
    boxes, nothing = explainer.boxes(kind)[rows], np.full(len(rows), None)
    size = run.truth_size if kind == "miss" else run.detection_size
    try:
        cause = np.array(list(CAUSE_OF.values()), object)[explainer.causes(kind).reason[rows]]
    except DataError:  # Causes compare more boxes than matching does.
        cause = nothing
    is_new = np.isin(rows, explainer.new_rows(kind, WHOLE_SET))
    edges = boxes.xyxy.clip(-1e15, 1e15).round(DECIMALS).T
    return dict(zip(("x1", "y1", "x2", "y2"), edges, strict=True)) | {
        "image": boxes.image,
        "class_id": boxes.class_id,
        "size": np.array([*run.rules.sizes], object)[size[rows]] if run.rules.sizes else nothing,
        "mistake": np.full(len(rows), kind.replace(" ", "_"), object),
        "score": nothing if kind == "miss" or boxes.score is None else boxes.score,
        "cause": cause,
        "is_new": is_new if explainer.runs.baseline else nothing,
    }


def _images(run: ModelRun, chosen: Ints) -> list[MistakeImage]:
    """Describes some images. Normalised boxes are on images of 1 by 1."""
    dataset, images, own = run.dataset, run.dataset.images, run.output.images
    nothing = [None] * len(chosen)
    pictures = [picture and short_path(picture) for picture in picked(own.picture, chosen)]
    stated = (
        picked(dataset.fields["file_name"], chosen) if "file_name" in dataset.fields else nothing
    )
    sizes = np.nan_to_num(own.size[chosen]) if dataset.in_pixels else np.ones((len(chosen), 2))
    videos = nothing if images.video is None else picked(images.video_names, images.video[chosen])
    frames = nothing if images.frame is None else images.frame[chosen].tolist()
    width, height = sizes.round().astype(np.int64).T.tolist()
    ids = picked(images.ids, chosen)
    return list(map(MistakeImage, ids, pictures, stated, width, height, videos, frames))
