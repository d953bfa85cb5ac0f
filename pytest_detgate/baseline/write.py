"""Writes a stored baseline. Its diff is easy to read, and a failure leaves the old file whole."""

from __future__ import annotations

import json
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from itertools import compress
from pathlib import Path

import numpy as np

from pytest_detgate.baseline import stored_path
from pytest_detgate.baseline.counts import counts_by_cell, counts_by_video
from pytest_detgate.baseline.image_lines import image_lines
from pytest_detgate.baseline.read import first_frame_of, version_of
from pytest_detgate.baseline.video_lines import video_lines, with_checksum
from pytest_detgate.core.errors import DataError, Place
from pytest_detgate.model_run import ModelRun
from pytest_detgate.spec.root import Spec


def write_stored(spec: Spec, run: ModelRun) -> bool:
    """Stores a run as the spec's baseline. Returns False if the file already says the same."""
    path = stored_path(spec)
    try:
        return _store(path, _content(spec, run))
    except UnicodeEncodeError as error:
        name = error.object[max(0, error.start - 40) : error.end + 40]
        cause = f"a name is not valid Unicode: {name!r}. Rename it"
    except OSError as error:
        cause = f"{error.strerror or error}. Correct that and update again"
    raise DataError(f"{Place(path)}: the baseline was not written: {cause}.")


def _content(spec: Spec, run: ModelRun) -> bytes:
    """Gives the whole file: version 1 for still images, and version 2 for videos."""
    dataset, boxes = run.dataset, run.output.labelled
    min_score = spec.min_score_by_class(spec.min_score, dataset.classes)
    if isinstance(min_score, Mapping):  # It is stored by label, since a label may change class.
        labels = {
            label: score for name, score in min_score.items() for label in spec.labels_of(name)
        }
        min_score = dict(sorted(labels.items()))
    all_scores = any(key.change and key.metric.needs_all_scores for key in spec.limit_keys)
    kept = np.arange(len(boxes))
    if boxes.score is not None and min_score is not None and not all_scores:
        # A label may move to another class, so all labels are stored down to the lowest score.
        scores = min_score.values() if isinstance(min_score, Mapping) else [min_score]
        kept = kept[boxes.score >= min(scores, default=-np.inf)]
    keys: dict[str, object] = {
        "counts": map(_text, counts_by_cell(run)),
        "min_score": min_score,
        "units": "pixels" if dataset.in_pixels else "normalized",
        "all_scores": all_scores,
    }
    if boxes.score is not None and (boxes.score < 0).any():
        keys["has_negative_scores"] = True
    names = {"truth_names": dict(dataset.names)} if dataset.names else {}
    if dataset.images.video is not None:
        keys = {"version": 2, "videos": map(_text, counts_by_video(spec, run)), **keys, **names}
        keys |= {"first_frame": first_frame_of(spec), "checksum": ""}
        return with_checksum(_as_json(keys | {"detections": video_lines(run, kept, all_scores)}))
    if run.is_blank.any():
        keys["saw_every_image"] = False
        keys["blank_images"] = list(compress(dataset.images.ids, run.is_blank))
    return _as_json({"version": 1, **keys, **names, "images": image_lines(run, kept, all_scores)})


def _as_json(keys: Mapping[str, object]) -> bytes:
    """Puts each key on a line of its own. An iterator becomes a list with a line per entry."""

    def value(own: object) -> bytes:
        if isinstance(own, Iterator):
            return b"[\n    %b\n  ]" % b",\n    ".join(own)
        return _text(own)

    return b"{\n%b\n}\n" % b",\n".join(b"  %b: %b" % (_text(key), value(keys[key])) for key in keys)


def _text(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode()


def _store(path: Path, content: bytes) -> bool:
    old = path.read_bytes() if path.exists() else b""
    version_of(path, old)  # A later release's file is never overwritten.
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
