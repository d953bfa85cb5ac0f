"""Reasons why a check has no verdict, although its number might be within the limit."""

from __future__ import annotations

import os
from dataclasses import replace
from functools import cache

import numpy as np

from pytest_detgate.boxes import Floats
from pytest_detgate.errors import counted
from pytest_detgate.gates.checks import Check
from pytest_detgate.gates.comparison import Comparison, Model
from pytest_detgate.gates.verdict import Verdict
from pytest_detgate.gates.wording import scope_text, score_digits
from pytest_detgate.outcomes import Scope
from pytest_detgate.sources.join.naming import one_spelling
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
        self.best_scores = cache(self._best_scores)
        self._misses_limited: set[Scope] = set()
        self._blindness = cache(self._find_blindness)
        self._gap_in_baseline = cache(self._find_gap)
        self._baseline_reaches = cache(self._find_baseline_in)

    def objection(self, check: Check) -> Verdict | None:
        if check.class_name not in self.comparison.class_ids:
            classes = self.meter.outcomes.validation_set.classes
            unknown = unknown_name("class", str(check.class_name), classes)
            return Verdict("error", f"{check.gate.at('class')}: {unknown}")
        if not self.meter.image_count(check.slice):
            return error(check, f"the slice {check.slice!r} has no images. Correct or remove it.")
        objection = self._about_model(check, self.comparison.candidate, is_baseline=False)
        if not objection and check.key.needs_baseline:
            objection = self._about_baseline(check)
        return objection or self._about_silence(check)

    def _about_model(self, check: Check, model: Model, is_baseline: bool) -> Verdict | None:
        who = "the baseline" if is_baseline else "the model"
        if blindness := self._blindness(is_baseline):
            message = f"{check.place}: {who} {blindness}"
            return Verdict("error", message, blind="baseline" if is_baseline else "candidate")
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

    def _find_blindness(self, is_baseline: bool) -> str | None:
        model = (is_baseline and self.comparison.baseline) or self.comparison.candidate
        outcomes, truths = model.meter.outcomes, self.meter.total(Scope()).truths
        if not truths or outcomes.deployed.any():
            return None
        scores, unfound = outcomes.detections.score, f"the set has {counted(truths, 'truth')}"
        if scores is None or not len(scores):
            source = model.detections.source
            runs = source and source.is_model
            remedy = "the model and its settings" if runs else "that its export ran, and its `path`"
            return f"has no detections, and {unfound}. Check {remedy}."
        return (
            f"has no detection at or above min_score, and {unfound}. Its best score is "
            f"{score_digits(scores.max())}. Check `min_score` and the scale of the scores."
        )

    def _about_baseline(self, check: Check) -> Verdict | None:
        baseline = self.comparison.baseline
        if baseline is None:
            return Verdict("error", self.comparison.why_no_baseline)
        if objection := self._about_model(check, baseline, is_baseline=True):
            return objection
        gap = self._gap_in_baseline(self.comparison.scope(check).class_id, check.slice)
        # During an update, the candidate stands in as the next baseline.
        key = "predictions" if baseline is self.comparison.candidate else "baseline"
        remedy = f"Check the export. If it is whole, give `{key}` a `list` of the images it saw."
        return error(check, f"`{key}` has no detection {gap}. {remedy}") if gap else None

    def _find_gap(self, class_id: int | None, slice_name: str | None) -> str | None:
        """A part of the set that may be missing from the baseline's files, and so flatter."""
        assert self.comparison.baseline
        detections = self.comparison.baseline.detections
        if detections.saw_every_image:
            return None
        has_truths = self.meter.by_class(None, slice_name)[:2].sum(axis=0) > 0
        if slice_name and has_truths.any() and not self._baseline_reaches(slice_name):
            return f"in the slice {slice_name!r}, which has truths, so it may never have seen it"
        if detections.source and _may_have_a_file_per_class(detections.source):
            outcomes, filed = self.meter.outcomes, set(detections.labels)
            for index in self.meter.classes_in(Scope(class_id)):
                name = outcomes.validation_set.classes[index]
                labels = (name, *outcomes.spec.classes.get(name, ()))
                if has_truths[index] and filed.isdisjoint(map(one_spelling, labels)):
                    return f"of {name!r}, which has truths, so a file may be missing"
        return None

    def _find_baseline_in(self, slice_name: str) -> bool:
        assert self.comparison.baseline
        images = self.comparison.baseline.detections.labelled.image
        return bool(self.meter.images_in(slice_name)[images].any())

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
        if not (check.key.stops_a_rise and check.key.metric.name in _HELPED_BY_SILENCE):
            return False
        scope = Scope(self.comparison.scope(check).class_id, None, check.slice)
        return scope not in self._misses_limited and self.meter.total(scope).truths > 0

    def trust(self, check: Check, verdict: Verdict) -> None:
        """Takes note of a limit on misses that would show it, if the model went silent."""
        will_run = not self.comparison.selected or check.id in self.comparison.selected
        counts = verdict.status == "held" or (verdict.status == "breached" and will_run)
        if not counts or check.key.is_on_good_side or check.gate.xfail:
            return
        scope = self.comparison.scope(check)
        if not self.meter.total(scope).truths:
            return
        classes = {scope.class_id, None}
        if scope.class_id is None:
            # A pooled limit speaks for a class only where no other can dilute its misses.
            present = np.flatnonzero(self.meter.by_class(scope.size, scope.slice)[:2].any(axis=0))
            classes.update(present.tolist() if len(present) == 1 else ())
        self._misses_limited.update(Scope(class_id, None, scope.slice) for class_id in classes)

    def _best_scores(self, slice_name: str | None) -> Floats:
        """Per class; -inf with no detection, and 0 for one without a score."""
        boxes = self.meter.outcomes.detections
        inside = self.meter.images_in(slice_name)[boxes.image] if slice_name else slice(None)
        best = np.full(len(self.meter.outcomes.min_scores), -np.inf)
        np.maximum.at(
            best, boxes.class_id[inside], 0 if boxes.score is None else boxes.score[inside]
        )
        return best


def _may_have_a_file_per_class(source: Source) -> bool:
    """Its rows name their images, and the spec does not name each of its files."""
    names_images = source.format == "coco" or "image" in (source.columns or ())
    is_searched = not all(map(os.path.isfile, source.path))
    return source.format == "voc-results" or (names_images and is_searched)


def error(check: Check, message: str) -> Verdict:
    return Verdict("error", f"{check.place}: {message}")
