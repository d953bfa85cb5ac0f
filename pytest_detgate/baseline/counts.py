"""The counts at the top of a stored baseline. They are for its reviewer, and no gate reads them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from pytest_detgate.core.boxes import Ints
from pytest_detgate.metrics.metric import NotMeasurable
from pytest_detgate.metrics.video import Footage
from pytest_detgate.model_run import ModelRun, Scope
from pytest_detgate.spec.root import Spec
from pytest_detgate.spec.section import ALL


def counts_by_cell(run: ModelRun) -> Iterator[dict[str, object]]:
    for cell in run.cells_in(Scope()):
        total, name = run.total(cell), run.dataset.classes[cell.class_id or 0]
        scope = {"class": name, "size": cell.size or ALL, "true_positives": total.hits}
        yield scope | {"misses": total.misses, "false_positives": total.false_positives}


def counts_by_video(spec: Spec, run: ModelRun) -> Iterator[dict[str, object]]:
    """Gives the counts of each video. A spec with video metrics adds those that the set allows."""
    images, rows = run.dataset.images, run.select(Scope())
    video, names = images.video, images.video_names
    assert video is not None

    def tally(videos: Ints) -> Ints:
        return np.bincount(videos, minlength=len(names))

    columns = {
        "frames": tally(video),
        "true_positives": tally(video[run.truths.image[rows.hits]]),
        "misses": tally(video[run.truths.image[rows.misses]]),
        "false_positives": tally(video[run.detections.image[rows.false_positives]]),
    }
    if spec.has_video_metrics:
        footage = Footage(run.dataset)
        with suppress(NotMeasurable):
            targets = footage.targets(run, Scope(), spec.video_rules)
            columns["missed_targets"] = tally(targets.video[~targets.is_confirmed])
            columns["dropout_frames"] = longest = np.zeros(len(names), np.int64)
            np.maximum.at(longest, targets.video, targets.longest_gap.astype(np.int64))
        with suppress(NotMeasurable):
            alarms = footage.alarms(run, Scope(), spec.video_rules)
            columns["false_alarms"] = alarms.per_video(len(names))
    for at, name in enumerate(names):
        yield {"video": name} | {key: int(column[at]) for key, column in columns.items()}
