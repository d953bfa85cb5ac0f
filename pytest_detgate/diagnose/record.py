"""Makes the record of what was judged. Every row that was read is counted in it once."""

from __future__ import annotations

import math

import numpy as np

from pytest_detgate.core.waivers import Waivers
from pytest_detgate.metrics.comparison import Comparison
from pytest_detgate.model_run import WHOLE_SET, ModelRun
from pytest_detgate.result import ModelRecord, Record, WaiverRecord

_DIGEST_LENGTH = 12


def record_of(runs: Comparison) -> Record:
    """Says what was judged: which set, which models, and what was left out of the counts."""
    dataset, models = runs.dataset, filter(None, (runs.candidate, runs.baseline))
    waived = _waivers(dataset.waivers, runs.candidate) if dataset.waivers else None
    truths, not_counted = int(np.count_nonzero(dataset.truths.counted)), dict(dataset.not_counted)
    if waived and waived.truths:
        truths, not_counted["waived"] = truths - waived.truths, waived.truths
    return Record(len(dataset.images), truths, not_counted, tuple(map(_model, models)), waived)


def _waivers(waivers: Waivers, run: ModelRun) -> WaiverRecord:
    truths, false = waivers.truths, run.waived_false_positives
    is_missed = ~np.append(run.is_deployed, False)[run.unwaived.matches().detection_of[truths.rows]]
    is_deployed = run.is_deployed[false.rows]
    needed = np.append(truths.lines[is_missed], false.lines[is_deployed])
    return WaiverRecord(
        source=waivers.path,
        digest=waivers.digest[:_DIGEST_LENGTH],
        waivers=len(waivers.lines),
        truths=len(np.unique(truths.rows)),
        misses=len(np.unique(truths.rows[is_missed])),
        false_positives=int(np.count_nonzero(is_deployed)),
        expired=tuple(waivers.expired),
        unneeded=tuple(np.setdiff1d(waivers.lines, needed).tolist()),
    )


def _model(run: ModelRun) -> ModelRecord:
    origin, detections = run.output.origin, run.total(WHOLE_SET).detections
    deployed, capped = map(np.count_nonzero, (run.is_deployed, run.past_the_cap))
    unlabelled = waived = 0
    if run.dataset.waivers:
        waived = int(np.count_nonzero(run.is_deployed[run.waived_false_positives.rows]))
    if run.may_be_false is not None:
        is_unmatched = run.is_deployed & ~run.past_the_cap & (run.per_detection().finds < 0)
        unlabelled = int(np.count_nonzero(is_unmatched & ~run.may_be_false))
    or_low = ", or lower than min_height" if run.rules.min_false_height else ""
    dropped = {
        **run.output.dropped,
        "below min_score": len(run.detections) - deployed,
        "past max_detections": capped,
        "of a class that its image does not label in full": unlabelled,
        "waived": waived,
        f"on a truth that is not counted{or_low}": deployed
        - capped
        - unlabelled
        - waived
        - detections,
    }
    by_class = zip(run.dataset.classes, run.min_scores.tolist(), strict=True)
    scores = {name: score for name, score in by_class if math.isfinite(score)}
    return ModelRecord(
        name=run.name,
        source=origin.description,
        digest=origin.digest and origin.digest[:_DIGEST_LENGTH],
        min_score=scores if len(set(scores.values())) > 1 else next(iter(scores.values()), None),
        from_cache=origin.from_cache,
        images_without_rows=int(np.count_nonzero(~run.has_rows)) if run.has_all_scores else None,
        detections=detections,
        dropped={reason: int(count) for reason, count in dropped.items() if count},
    )
