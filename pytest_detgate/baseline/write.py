"""Writes a stored baseline, so that its diff reads well and no failure harms the old file."""

from __future__ import annotations

import json
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress, islice
from pathlib import Path

import msgspec
import numpy as np

from pytest_detgate.baseline.read import VERSION, refuse_newer, stored_path
from pytest_detgate.core.boxes import Boxes, Ints
from pytest_detgate.core.dataset import Dataset, Detections
from pytest_detgate.core.errors import DataError, Place
from pytest_detgate.model_run import ModelRun, Scope
from pytest_detgate.spec.root import Spec
from pytest_detgate.spec.section import ALL

_BATCH_ROWS = 4096


def write_stored(spec: Spec, run: ModelRun) -> bool:
    """Stores a run as the spec's baseline. Returns False if the file already says the same."""
    path, dataset, output, min_score = stored_path(spec), run.dataset, run.output, spec.min_score
    if isinstance(min_score, Mapping):  # It is stored by label, since a label may change class.
        min_score = {
            label: score for name, score in min_score.items() for label in spec.labels_of(name)
        }
    all_scores = any(key.change and key.metric.needs_all_scores for key in spec.limit_keys)
    settings: dict[str, object] = {
        "min_score": min_score,
        "units": "pixels" if dataset.in_pixels else "normalized",
        "all_scores": all_scores,
    }
    if run.is_blank.any():
        settings["saw_every_image"] = False
        settings["blank_images"] = list(compress(dataset.images.ids, run.is_blank))
    if dataset.names:
        settings["truth_names"] = {str(key): name for key, name in dataset.names.items()}
    try:
        content = bytearray(_header(run, settings).encode())
        for line in _image_lines(dataset, output, min_score, all_scores):
            content += line
        content += b"\n  ]\n}\n"
        return _store(path, content)
    except UnicodeEncodeError as error:
        name = error.object[max(0, error.start - 40) : error.end + 40]
        cause = f"a name is not valid Unicode: {name!r}. Rename it"
    except OSError as error:
        cause = f"{error.strerror or error}. Put that right and update again"
    raise DataError(f"{Place(path)}: the baseline was left as it was, and not written: {cause}.")


def _header(run: ModelRun, settings: Mapping[str, object]) -> str:
    def text(value: object) -> str:
        return json.dumps(value, ensure_ascii=False, sort_keys=value is settings["min_score"])

    def counts(cell: Scope) -> dict[str, object]:
        total, name = run.total(cell), run.dataset.classes[cell.class_id or 0]
        scope = {"class": name, "size": cell.size or ALL, "true_positives": total.hits}
        return scope | {"misses": total.misses, "false_positives": total.false_positives}

    cells = ",\n".join(f"    {text(counts(cell))}" for cell in run.cells_in(Scope()))
    keys = "".join(f'  "{key}": {text(value)},\n' for key, value in settings.items())
    return f'{{\n  "version": {VERSION},\n  "counts": [\n{cells}\n  ],\n{keys}  "images": ['


def _image_lines(
    dataset: Dataset,
    detections: Detections,
    min_score: float | Mapping[str, float] | None,
    all_scores: bool,
) -> Iterator[bytes]:
    boxes, images = detections.labelled, dataset.images.ids
    kept = np.arange(len(boxes))
    if boxes.score is not None and min_score is not None and not all_scores:
        # Which class a label belongs to may change, so every label is kept to the lowest.
        scores = min_score.values() if isinstance(min_score, Mapping) else [min_score]
        kept = kept[boxes.score >= min(scores, default=-np.inf)]
    by_image = kept[np.argsort(boxes.image[kept], kind="stable")]
    rows = _rows(boxes, detections.labels, by_image, _laps(boxes.image) if all_scores else None)
    lengths = np.bincount(boxes.image[kept], minlength=len(images)).tolist()
    encode, separator = msgspec.json.Encoder().encode, b""
    was_scaled = detections.normalized and dataset.in_pixels
    for image, length, size in zip(images, lengths, detections.images.size, strict=True):
        scale = b'"size": [%.10g,%.10g], ' % tuple(size) if was_scaled and length else b""
        values = separator, encode(image), scale, encode(list(islice(rows, length)))
        yield b'%b\n    {"id": %b, %b"detections": %b}' % values
        separator = b","


def _laps(image: Ints) -> Ints | None:
    goes_back = np.diff(image, prepend=0) < 0
    return np.cumsum(goes_back) if goes_back.any() else None


def _rows(
    boxes: Boxes, labels: Sequence[str], order: Ints, laps: Ints | None
) -> Iterator[tuple[object, ...]]:
    """Gives the rows with every digit, since the last one can decide a match at the threshold."""
    for start in range(0, len(order), _BATCH_ROWS):
        batch = order[start : start + _BATCH_ROWS]
        yield from zip(
            map(labels.__getitem__, boxes.class_id[batch].tolist()),
            [None] * len(batch) if boxes.score is None else boxes.score[batch].tolist(),
            *boxes.xyxy[batch].T.tolist(),
            *([] if laps is None else [laps[batch].tolist()]),
            strict=True,
        )


def _store(path: Path, content: bytearray) -> bool:
    old = path.read_bytes() if path.exists() else b""
    refuse_newer(path, old)
    if old.replace(b"\r\n", b"\n") == content:
        return False
    target = Path(os.path.realpath(path))  # A link stays a link.
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)
    return True
