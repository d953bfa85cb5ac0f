"""Chooses ``min_score``: the range that passes for each class, and one map that passes for all."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache

import numpy as np

from pytest_detgate.core.boxes import Floats, Ints, Mask
from pytest_detgate.core.errors import DataError
from pytest_detgate.core.ordering import consecutive_runs
from pytest_detgate.core.progress import progress_bar
from pytest_detgate.diagnose.operating_points import OperatingPoints
from pytest_detgate.gates.checks import Check, Plan, Verdict
from pytest_detgate.gates.judge import judge, judge_all, withhold_passes
from pytest_detgate.gates.passing_scores import PassingScores, lowest_score, with_scores
from pytest_detgate.metrics.comparison import Comparison
from pytest_detgate.model_run import Scope
from pytest_detgate.result import ClassTuning, Tally, Tuning
from pytest_detgate.sanity import run_sanity_checks

_PRICES = 2.0 ** np.arange(-6, 6.25, 0.25)
"""The search for a map tries each of these as the cost of a false positive, in misses."""
_PROBES = 16
_MOST_MAPS = 100

_Choice = tuple[int, ...]
"""The index of a score for each class that has detections."""


def tune(plan: Plan, runs: Comparison, is_new: Mask | None = None) -> Tuning:
    """Tries other scores on all the plan's gates. The baseline keeps its present ones.

    ``is_new`` flags each image that the stored baseline lacks, as the sanity checks need.
    """
    boxes = runs.candidate.detections
    if boxes.score is None or not len(boxes):
        return Tuning(why_no_map="The model gives no scores, so there is no min_score to choose.")
    try:
        return _Tuner(plan, runs, is_new).tuning()
    except DataError as error:  # Low scores let in more boxes than the gates had to compare.
        return Tuning(why_no_map=f"Other scores could not be tried. {error}")


class _Tuner:
    def __init__(self, plan: Plan, runs: Comparison, is_new: Mask | None) -> None:
        self._plan, self._runs, self._is_new = plan, runs, is_new
        run, names = runs.candidate, runs.dataset.classes
        # An error that remains when every detection counts is an error at any score.
        unfiltered = with_scores(runs, np.full(len(names), -np.inf))
        verdicts = {check: judge(check, unfiltered) for check in plan.checks}
        self._left_aside = {
            check
            for check, verdict in verdicts.items()
            if verdict.status == "error"
            or (check.key.metric.needs_all_scores and _fails(check, verdict))
        }
        self._checks = [
            check
            for check in plan.checks
            if check not in self._left_aside and not check.key.metric.needs_all_scores
        ]
        self._sweep = PassingScores(plan.spec, runs, verdicts, ())
        self._points = {
            class_id: OperatingPoints(
                run, Scope(class_id), self._sweep.scores_to_try(name), lowest_score(plan.spec)
            )
            for class_id, name in enumerate(names)
            if len(run.rows_of_class(class_id))
        }

    def tuning(self) -> Tuning:
        own, with_pool = {}, {}
        with progress_bar(self._runs.terminal, "Trying scores", len(self._points), "range") as bar:
            for class_id in self._points:
                own[class_id], with_pool[class_id] = self._passing(class_id)
                bar.update()
        classes = tuple(self._class_tuning(*entry) for entry in with_pool.items())
        left_aside = tuple(check.id for check in self._plan.checks if check in self._left_aside)
        if stuck := [class_id for class_id, passing in own.items() if not len(passing)]:
            name = self._runs.dataset.classes[stuck[0]]
            why = f"No value of min_score passes the gates on {name!r}, so some gate always fails."
            return Tuning(classes, left_aside=left_aside, why_no_map=why)
        choices = sorted(dict.fromkeys(self._choices(own, with_pool)), key=self._f1, reverse=True)
        choices, failures = choices[:_MOST_MAPS], []
        with progress_bar(self._runs.terminal, "Judging scores", len(choices), "map") as bar:
            for choice in choices:
                scores = self._map_of(choice)
                if not (failure := self._first_failure(self._runs.dataset.per_class(scores))):
                    total, pinned = self._total(choice), self._baseline_min_score()
                    return Tuning(classes, scores, total, pinned, left_aside)
                failures.append(failure)
                bar.update()
        why = (
            f"No scores were found that pass every gate. Those with the best F1 fail {failures[0]}"
        )
        return Tuning(classes, left_aside=left_aside, why_no_map=why)

    # The range of one class

    def _passing(self, class_id: int) -> tuple[Ints, Ints]:
        """Gives the scores that pass the class's gates, and those that also pass pooled gates."""
        name, scores = self._runs.dataset.classes[class_id], self._points[class_id].scores
        own = [check for check in self._checks if check.class_name == name]
        pooled = [check for check in self._checks if check.class_name is None]
        if len(self._runs.dataset.classes) == 1:
            own, pooled = own + pooled, []
        alone = self._judged(class_id, own, self._sweep.passing(_outright(own), scores))
        kept = self._sweep.passing(_outright(pooled), scores[alone], class_id)
        return alone, self._judged(class_id, pooled, alone[kept])

    def _judged(self, class_id: int, checks: Sequence[Check], passing: Ints) -> Ints:
        """Keeps the scores that pass the gates that a sweep cannot judge. It uses bisection."""
        checks = [c for c in checks if c.gate.confidence or c.gate.significance or c.gate.xfail]
        if not checks or not len(passing):
            return passing
        points, present = self._points[class_id], self._runs.candidate.min_scores

        @cache
        def passes(at: int) -> bool:
            scores = np.where(np.arange(len(present)) == class_id, points.scores[at], present)
            runs = with_scores(self._runs, scores)
            return not any(_fails(check, judge(check, runs)) for check in checks)

        spread = np.linspace(0, len(passing) - 1, _PROBES).astype(int)
        likely = passing.searchsorted([self._present(class_id), points.best(passing)])
        for start in [*likely.clip(max=len(passing) - 1), *spread]:
            if passes(passing[start]):
                below, above = passing[:start][::-1], passing[start + 1 :]
                return passing[start - _reach(below, passes) : start + 1 + _reach(above, passes)]
        return passing[:0]

    def _class_tuning(self, class_id: int, passing: Ints) -> ClassTuning:
        name, points = self._runs.dataset.classes[class_id], self._points[class_id]
        best = points.best(np.arange(len(points.scores)))
        best_f1 = points.point(best) if points.hits[best] else None
        if not len(passing):
            return ClassTuning(name, best_f1, None)
        ranges = consecutive_runs(passing)
        chosen = points.best(passing)
        first, last = next((own[0], own[-1]) for own in ranges if own[0] <= chosen <= own[-1])
        ends = points.point(first, is_low_end=True), points.point(last)
        return ClassTuning(name, best_f1, ends, has_other_ranges=len(ranges) > 1)

    def _present(self, class_id: int) -> int:
        scores = self._points[class_id].scores
        return min(
            int(scores.searchsorted(self._runs.candidate.min_scores[class_id])), len(scores) - 1
        )

    # A map for all classes

    def _choices(self, own: Mapping[int, Ints], with_pool: Mapping[int, Ints]) -> Iterator[_Choice]:
        """Gives the maps to try. With a pooled gate, no class's score can be chosen alone."""
        every = self._points.items()
        present = tuple(map(self._present, self._points))
        yield present
        yield tuple(points.best(own[class_id]) for class_id, points in every)
        # One price for all classes gives the fewest misses for that many false positives.
        for price in _PRICES:
            yield tuple(
                points.best(own[class_id], points.hits - price * points.false_positives)
                for class_id, points in every
            )
        for nth, (class_id, points) in enumerate(every):
            if len(with_pool[class_id]):
                yield (*present[:nth], points.best(with_pool[class_id]), *present[nth + 1 :])
        scores = self._sweep.scores_to_try(None)
        if len(passing := self._sweep.passing(_outright(self._checks), scores)):
            score = scores[OperatingPoints(self._runs.candidate, Scope(), scores).best(passing)]
            yield tuple(min(int(p.scores.searchsorted(score)), len(p.scores) - 1) for _, p in every)

    def _total(self, choice: _Choice) -> Tally:
        chosen = [
            points.counts(at) for points, at in zip(self._points.values(), choice, strict=True)
        ]
        hits = sum(own.true_positives for own in chosen)
        truths = self._runs.candidate.total(Scope()).truths
        return Tally(hits, truths - hits, sum(own.false_positives for own in chosen))

    def _f1(self, choice: _Choice) -> float:
        total = self._total(choice)
        return total.true_positives / max(
            total.truths + total.true_positives + total.false_positives, 1
        )

    def _map_of(self, choice: _Choice) -> dict[str, float]:
        """Gives each class its score. One that keeps its counts keeps its present score, if any."""
        present = self._runs.candidate.min_scores.tolist()
        scores = {class_id: score for class_id, score in enumerate(present) if np.isfinite(score)}
        for (class_id, points), at in zip(self._points.items(), choice, strict=True):
            is_same = class_id in scores and points.scores.searchsorted(scores[class_id]) == at
            scores[class_id] = scores[class_id] if is_same else points.point(at).min_score
        names, highest = self._runs.dataset.classes, max(scores.values())
        return {name: scores.get(class_id, highest) for class_id, name in enumerate(names)}

    def _first_failure(self, scores: Floats) -> str | None:
        """Judges the gates as a run at these scores would, and describes the first failure."""
        plan, runs = self._plan, with_scores(self._runs, scores)
        verdicts = judge_all(plan.checks, runs)
        if not any(_fails(*one) for one in verdicts.items() if one[0] not in self._left_aside):
            inputs = plan.inputs_in(runs.dataset)
            objections = run_sanity_checks(plan.spec, runs, inputs, self._is_new)[1]
            verdicts = withhold_passes(verdicts, runs, objections)
        for check, verdict in verdicts.items():
            if _fails(check, verdict) and check not in self._left_aside:
                return f"{check.id}: {verdict.message.splitlines()[0]}"
        return None

    def _baseline_min_score(self) -> float | dict[str, float] | None:
        """Gives the spec's ``min_score`` if a live baseline follows it and is compared with."""
        spec, baseline = self._plan.spec, self._runs.baseline
        follows = spec.baseline and spec.baseline.min_score is None and spec.compares_with_baseline
        has_scores = baseline and baseline.detections.score is not None
        return spec.min_score if follows and has_scores else None


def _fails(check: Check, verdict: Verdict) -> bool:
    return verdict.outcome(check) in ("failed", "error")


def _outright(checks: Sequence[Check]) -> list[Check]:
    """Leaves out the checks that may pass although their limit is breached."""
    return [check for check in checks if not check.gate.significance]


def _reach(onwards: Ints, passes: Callable[[int], bool]) -> int:
    """Counts the scores that pass before the first that does not. Usually all of them do."""
    if not len(onwards) or passes(onwards[-1]):
        return len(onwards)
    return bisect_left(onwards, True, key=lambda at: not passes(at))
