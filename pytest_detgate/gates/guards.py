"""Reasons why a check has no verdict, although its number might be within the limit."""

from __future__ import annotations

import os
from functools import cache, partial
from typing import Literal

import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.boxes import Floats
from pytest_detgate.core.wording import counted, listing
from pytest_detgate.dataset.labels import one_spelling
from pytest_detgate.gates.checks import Check
from pytest_detgate.gates.comparison import Comparison, Model
from pytest_detgate.gates.verdict import Verdict
from pytest_detgate.gates.wording import scope_text, score_digits
from pytest_detgate.metrics.measuring import Meter
from pytest_detgate.model_run import Scope
from pytest_detgate.spec.root import unknown_name
from pytest_detgate.spec.sources import Source

_HELPED_BY_SILENCE = (
    "detections",
    "false_positives",
    "fppi",
    "false_positive_rate",
    "new_false_positives",
)


class Guards:
    def __init__(self, comparison: Comparison) -> None:
        self.comparison = comparison
        self.meter = comparison.candidate.meter
        self.best_scores = cache(partial(_best_scores, self.meter))
        self._gap_in_baseline = cache(partial(_gap_in_baseline, comparison))
        self._misses_limited: set[Scope] = set()

    def objection(self, check: Check) -> Verdict | None:
        if check.class_name not in self.comparison.class_ids:
            classes = self.meter.outcomes.dataset.classes
            unknown = unknown_name("class", str(check.class_name), classes)
            return Verdict("error", f"{check.gate.at('class')}: {unknown}")
        if not self.meter.image_count(check.slice):
            return error(check, f"the slice {check.slice!r} has no images. Correct or remove it.")
        return (
            _about_model(check, self.comparison.candidate, "candidate")
            or self._about_baseline(check)
            or self._about_silence(check)
        )

    def _about_baseline(self, check: Check) -> Verdict | None:
        baseline = self.comparison.baseline
        if not check.key.needs_baseline:
            return None
        if baseline is None:
            return Verdict("error", self.comparison.why_no_baseline)
        if objection := _about_model(check, baseline, "baseline"):
            return objection
        gap = self._gap_in_baseline(self.comparison.scope(check).class_id, check.slice)
        if gap and baseline.detections.source is None:
            remedy = "Update it with the released model, and a `list` on `predictions`."
            return error(check, f"the stored baseline has no detection {gap}. {remedy}")
        # During an update, the candidate stands in as the next baseline.
        key = "predictions" if baseline is self.comparison.candidate else "baseline"
        remedy = f"Check the export. If it is whole, give `{key}` a `list` of the images it saw."
        return error(check, f"`{key}` has no detection {gap}. {remedy}") if gap else None

    def _about_silence(self, check: Check) -> Verdict | None:
        if not self.needs_a_detection(check):
            return None
        best, class_id = self.best_scores(check.slice), self.comparison.scope(check).class_id
        detected = np.isfinite(best) & (best >= self.meter.outcomes.min_scores)
        if detected.any() if class_id is None else detected[class_id]:
            return None
        truths = self.meter.total(Scope(class_id, None, check.slice)).truths
        silent = error(
            check,
            f"the model detects nothing for {scope_text(check, size=False)}, which has "
            f"{counted(truths, 'truth')}, so `{check.key}` would pass for the wrong reason. Check "
            "the export, or limit the misses of this class and slice in a gate that runs, without "
            "`xfail`.",
        )
        return replace(silent, blind="candidate")

    def needs_a_detection(self, check: Check) -> bool:
        """Whether detecting nothing would help this check, with no other there to catch it."""
        if not self._is_helped_by_silence(check):
            return False
        scope = replace(self.comparison.scope(check), size=None)
        return scope not in self._misses_limited and any(
            replace(scope, class_id=class_id) not in self._misses_limited
            for class_id in _classes_with_truths(self.meter, scope)
        )

    def _is_helped_by_silence(self, check: Check) -> bool:
        key, baseline = check.key, self.comparison.baseline
        if baseline and key.change and key.metric.name in ("precision", "false_alarm_rate"):
            # Undefined counts as no worse, unless the baseline detected something among truths.
            before = baseline.meter.total(self.comparison.scope(check))
            return not (before.truths and before.detections)
        return key.stops_a_rise and key.metric.name in _HELPED_BY_SILENCE

    def trust(self, check: Check, verdict: Verdict) -> None:
        """Takes note of a limit on misses that would show it, if the model went silent."""
        will_run = not self.comparison.selected or check.id in self.comparison.selected
        counts = verdict.status == "held" or (verdict.status == "breached" and will_run)
        # A curve counts the detections below min_score too.
        if not counts or check.gate.xfail or check.key.is_on_good_side or check.key.metric.is_curve:
            return
        scope = self.comparison.scope(check)
        present = _classes_with_truths(self.meter, scope)
        if present:
            self._misses_limited.add(replace(scope, size=None))
        # A pooled limit speaks for a class only where no other can dilute its misses.
        if len(present) == 1:
            self._misses_limited.add(Scope(present[0], None, scope.slice))


def error(check: Check, message: str) -> Verdict:
    return Verdict("error", f"{check.place}: {message}")


def _about_model(
    check: Check, model: Model, role: Literal["candidate", "baseline"]
) -> Verdict | None:
    who = "the baseline" if role == "baseline" else "the model"
    if model.is_blind:
        return replace(error(check, f"{who} {_blindness(model)}"), blind=role)
    if model.mix_up:
        return error(check, f"{who}'s detections cannot be judged as read. {model.mix_up}")
    if not check.key.metric.is_curve:
        return None
    boxes = model.detections.boxes
    if boxes.score is None and len(boxes):
        remedy = "Export them (Ultralytics: save_conf=True), or gate counts and rates."
        return error(check, f"`{check.key}` needs scores, and {who} gives none. {remedy}")
    if not model.has_all_scores:
        return error(
            check,
            f"`{check.key}` needs the baseline's low scores, and the stored file was cut at "
            "its min_score. Run `pytest --detgate-update` on the released model.",
        )
    return None


def _blindness(model: Model) -> str:
    scores, source = model.detections.boxes.score, model.detections.source
    unfound = f"the set has {counted(model.meter.total(Scope()).truths, 'truth')}"
    if scores is None or not len(scores):
        runs = source and source.is_model
        remedy = "the model and its settings" if runs else "that its export ran, and its `path`"
        return f"has no detections, and {unfound}. Check {remedy}."
    return (
        f"has no detection at or above min_score, and {unfound}. Its best score is "
        f"{score_digits(scores.max())}. Check `min_score` and the scale of the scores."
    )


def _classes_with_truths(meter: Meter, scope: Scope) -> list[int]:
    if scope.class_id is not None:
        return [scope.class_id] if meter.total(scope).truths else []
    hits, misses, _ = meter.by_class(scope.size, scope.slice)
    return list(map(int, np.flatnonzero(hits + misses)))


def _best_scores(meter: Meter, slice_name: str | None) -> Floats:
    """Per class; -inf with no detection, and 0 for one without a score."""
    boxes = meter.outcomes.detections
    inside = meter.images_in(slice_name)[boxes.image] if slice_name else slice(None)
    best = np.full(len(meter.outcomes.min_scores), -np.inf)
    np.maximum.at(best, boxes.class_id[inside], 0 if boxes.score is None else boxes.score[inside])
    return best


def _gap_in_baseline(
    comparison: Comparison, class_id: int | None, slice_name: str | None
) -> str | None:
    """A part of the set that may be missing from the baseline's files, and so flatter."""
    assert comparison.baseline
    old, meter = comparison.baseline.detections, comparison.candidate.meter
    if old.saw_every_image:
        return None
    if (
        slice_name
        and meter.total(Scope(slice=slice_name)).truths
        and not (meter.images_in(slice_name) & comparison.baseline.has_detections).any()
    ):
        return f"in the slice {slice_name!r}, which has truths, so it may never have seen it"
    if not (old.source and _may_have_a_file_per_class(old.source)):
        return None
    for index in _classes_with_truths(meter, Scope(class_id, None, slice_name)):
        name = meter.outcomes.dataset.classes[index]
        labels = set(map(one_spelling, meter.outcomes.spec.labels_of(name)))
        filed = labels.intersection(old.labels)
        expected = labels.intersection(comparison.candidate.detections.labels)
        # A baseline with other labels than the candidate's was trained on those.
        if not filed or filed < expected:
            lacking = listing(sorted(expected - filed)) if filed else repr(name)
            return f"of {lacking}, whose class has truths, so a file may be missing"
    return None


def _may_have_a_file_per_class(source: Source) -> bool:
    """Its rows name their images, and it is not one named file."""
    names_images = source.format == "coco" or "image" in (source.columns or ())
    is_sharded = len(source.path) > 1 or not os.path.isfile(source.path[0])
    return source.format == "voc-results" or (names_images and is_sharded)
