"""Lists every miss and false positive of the candidate, for the file of mistakes and the API."""

from __future__ import annotations

import numpy as np

from pytest_detgate.core.boxes import Floats, Ints
from pytest_detgate.core.errors import DataError, short_path
from pytest_detgate.core.frames import picked
from pytest_detgate.core.ordering import renumbered
from pytest_detgate.core.progress import progress_bar
from pytest_detgate.core.waivers import DECIMALS
from pytest_detgate.diagnose.causes import CAUSE_OF
from pytest_detgate.diagnose.mistakes import KINDS, Explainer
from pytest_detgate.model_run import WHOLE_SET, ModelRun
from pytest_detgate.result.mistakes import Kind, MistakeImage, MistakeTable, MistakeType

_UNKNOWN_REASON = len(CAUSE_OF)


def mistake_table(explainer: Explainer) -> MistakeTable:
    """Gives the mistakes image by image, with the misses of each image first."""
    run, types = explainer.runs.candidate, list[MistakeType]()
    by_kind = []
    with progress_bar(explainer.runs.terminal, "Listing mistakes", len(KINDS) + 1, "step") as bar:
        for kind in KINDS:
            by_kind.append(_columns(explainer, kind, types))
            bar.update()
        image, type_of_row, numbers = map(np.concatenate, zip(*by_kind, strict=True))
        images, image = renumbered(image)
        order = np.argsort(image, kind="stable")
        return MistakeTable(
            classes=list(run.dataset.classes),
            images=_images(run, images),
            types=types,
            image=image.astype("<i4")[order].tobytes(),
            type=type_of_row.astype("<i4")[order].tobytes(),
            numbers=numbers.astype("<f8", copy=False).take(order, axis=0).tobytes(),
        )


def _columns(
    explainer: Explainer, kind: Kind, types: list[MistakeType]
) -> tuple[Ints, Ints, Floats]:
    """Gives the image, type and numbers of each mistake of a kind. It adds to ``types``."""
    run, boxes, rows = (
        explainer.runs.candidate,
        explainer.boxes(kind),
        explainer.rows(kind, WHOLE_SET),
    )
    numbers = np.full((len(rows), 5), np.nan)
    numbers[:, :4] = boxes.xyxy.take(rows, axis=0).clip(-1e15, 1e15).round(DECIMALS)
    if kind != "miss" and boxes.score is not None:
        numbers[:, 4] = boxes.score[rows]

    try:
        reason = explainer.causes(kind).reason[rows]
    except DataError:  # Causes compare more boxes than matching does.
        reason = np.full(len(rows), _UNKNOWN_REASON)
    sizes: list[str | None] = [*run.rules.sizes] or [None]
    is_new = np.isin(rows, explainer.new_rows(kind, WHOLE_SET))
    shape = len(run.dataset.classes), len(sizes), _UNKNOWN_REASON + 1, 2
    traits = boxes.class_id[rows], explainer.sizes(kind)[rows], reason, is_new
    used, type_of_row = renumbered(np.ravel_multi_index(traits, shape))
    first, mistake = len(types), kind.replace(" ", "_")
    for class_id, size, cause, new in np.transpose(np.unravel_index(used, shape)).tolist():
        newness = bool(new) if explainer.runs.baseline else None
        types.append(MistakeType(class_id, sizes[size], mistake, CAUSE_OF.get(cause), newness))
    return boxes.image[rows], first + type_of_row, numbers


def _images(run: ModelRun, chosen: Ints) -> list[MistakeImage]:
    """Describes some images. Normalised boxes are on images of 1 by 1."""
    dataset, images, own = run.dataset, run.dataset.images, run.output.images
    nothing = [None] * len(chosen)
    paths = [path and short_path(path) for path in picked(own.path, chosen)]
    stated = (
        picked(dataset.fields["file_name"], chosen) if "file_name" in dataset.fields else nothing
    )
    sizes = np.nan_to_num(own.size[chosen]) if dataset.in_pixels else np.ones((len(chosen), 2))
    videos = nothing if images.video is None else picked(images.video_names, images.video[chosen])
    frames = nothing if images.frame is None else images.frame[chosen].tolist()
    width, height = sizes.round().astype(np.int64).T.tolist()
    ids = picked(images.ids, chosen)
    return list(map(MistakeImage, ids, paths, stated, width, height, videos, frames))
