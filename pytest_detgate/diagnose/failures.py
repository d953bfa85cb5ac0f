"""Explains the gates that did not pass: which mistakes were made, and what would pass."""

from __future__ import annotations

from functools import cache, cached_property

from msgspec.structs import replace

from pytest_detgate.core.errors import DataError
from pytest_detgate.diagnose import Diagnosis
from pytest_detgate.diagnose.causes import NO_CAUSES
from pytest_detgate.diagnose.mistakes import Explainer
from pytest_detgate.diagnose.video import VideoExplainer
from pytest_detgate.gates.checks import Check
from pytest_detgate.gates.judge import meets_limit
from pytest_detgate.gates.passing_scores import PassingScores
from pytest_detgate.gates.statistics import interval_advice
from pytest_detgate.metrics.comparison import Comparison
from pytest_detgate.model_run import ModelRun, Scope
from pytest_detgate.result import GateResult
from pytest_detgate.result.mistakes import Kind, MistakeGroup
from pytest_detgate.sanity.copies import repeated_rows
from pytest_detgate.sanity.misread import MixUp, likely_mix_up


class Failures:
    """Adds mistakes and advice to the results of a diagnosis."""

    def __init__(self, diagnosis: Diagnosis) -> None:
        self._spec, self._runs = diagnosis.plan.spec, diagnosis.runs
        self._verdicts, self._selected = diagnosis.verdicts, diagnosis.selected
        self._most_listed = most_listed = diagnosis.most_listed
        self.explainer = cache(Explainer)
        self._on_video = cache(lambda runs: VideoExplainer(self.explainer(runs), most_listed))
        self._mix_ups = cache(self._find_mix_ups)

    def explain_breach(self, check: Check, result: GateResult) -> GateResult:
        try:
            return replace(result, mistakes=self._mistakes(check), advice=self._advice(check))
        except DataError as error:
            return replace(result, advice=(f"{NO_CAUSES} {error}",))

    def explain_no_detections(self, check: Check, result: GateResult) -> GateResult:
        """Lists the misses of the model that detects nothing in the check's scope."""
        runs = self._runs
        if self._verdicts[check].without_detections == "baseline":
            runs = runs.baseline_alone
        misses = self._groups(runs, "miss", replace(check.scope_in(runs.dataset), size=None))
        return replace(result, mistakes=misses, advice=self._hints(runs.candidate, check))

    def _mistakes(self, check: Check) -> tuple[MistakeGroup, ...]:
        key, metric, scope = check.key, check.key.metric, check.scope_in(self._runs.dataset)
        if metric.needs_video:
            return self._on_video(self._runs).of_video_metric(check)
        lists_misses, lists_false = metric.about_misses, metric.about_false_positives
        if metric.better == "neither" and metric.detecting_less_improves:
            # Too many detections point to false positives, and too few to misses.
            lists_misses, lists_false = not key.stops_a_rise, key.stops_a_rise
        groups: list[MistakeGroup] = []
        if lists_misses or self._verdicts[check].candidate is None:
            groups += self._groups(self._runs, "miss", scope)
        if lists_false:
            groups += self._groups(self._runs, "false positive", scope)
        return tuple(groups)

    def _groups(self, runs: Comparison, kind: Kind, scope: Scope) -> tuple[MistakeGroup, ...]:
        if runs.dataset.images.video is None:
            return self.explainer(runs).groups(kind, scope, self._most_listed)
        return self._on_video(runs).groups(kind, scope)

    def _advice(self, check: Check) -> tuple[str, ...]:
        verdict, last_line = self._verdicts[check], ""
        # If only the confidence bound is over the limit, the verdict has its own advice.
        if not (check.gate.confidence and meets_limit(check, self._runs, verdict.candidate)):
            closing = self.passing_scores.advice(check), interval_advice(check, self._runs)
            last_line = " ".join(filter(None, closing))
        hints = self._hints(self._runs.candidate, check)
        news = [hint for hint in hints if not any(hint in said for said in verdict.objections)]
        return tuple(filter(None, (*verdict.objections, *news, *verdict.advice, last_line)))

    @cached_property
    def passing_scores(self) -> PassingScores:
        return PassingScores(self._spec, self._runs, self._verdicts, self._selected)

    def _hints(self, run: ModelRun, check: Check) -> tuple[str, ...]:
        """Says what seems wrong with a model's export, if that affects the check's class."""
        class_id = check.scope_in(run.dataset).class_id
        found = self._mix_ups(run)
        return tuple(one.text for one in found if class_id is None or one.classes[class_id])

    def _find_mix_ups(self, run: ModelRun) -> list[MixUp]:
        found = (look(self._spec, run.unwaived) for look in (likely_mix_up, repeated_rows))
        return list(filter(None, found))
