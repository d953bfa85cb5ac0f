"""Finds the targets and the false alarms of a video, from the outcomes in each frame."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import TextIO

from msgspec.structs import replace

from pytest_detgate.core.dataset import Dataset
from pytest_detgate.metrics.metric import VideoRules
from pytest_detgate.metrics.video.alarms import Alarms, away_from_truths, find_alarms
from pytest_detgate.metrics.video.targets import Targets, Tracks
from pytest_detgate.metrics.video.timeline import Timeline
from pytest_detgate.model_run import ModelRun, Scope


class Footage:
    """The videos of a set. It finds and caches a model's targets and alarms in a scope.

    ``targets`` and ``alarms`` raise NotMeasurable if the set lacks what they need.
    """

    def __init__(self, dataset: Dataset, terminal: TextIO | None = None) -> None:
        self._terminal = terminal
        self.timeline = Timeline(dataset)
        self.tracks = Tracks(self.timeline)
        self.targets = cache(self._find_targets)
        self.alarms = cache(self._find_alarms)
        self._alarms_of_every_video = cache(self._search)

    def alarms_by_score(
        self, run: ModelRun, scope: Scope, rules: VideoRules
    ) -> Callable[[float], Alarms]:
        """Gives a function that finds the alarms at any ``min_score``."""
        ranking, score = run.unranked(scope), run.detections.score
        assert score is not None
        rows = away_from_truths(run, ranking.rows[~ranking.is_hit], rules)
        return lambda least: find_alarms(
            self.timeline, run, rows[score[rows] >= least], rules, self._terminal
        )

    def _find_targets(self, run: ModelRun, scope: Scope, rules: VideoRules) -> Targets:
        self.timeline.check_order(run, scope, rules)
        self.tracks.check_ids(run.classes_with_truths(scope), rules)
        return self.tracks.targets_among(run.select(scope), rules)

    def _find_alarms(self, run: ModelRun, scope: Scope, rules: VideoRules) -> Alarms:
        self.timeline.check_times(run, scope, rules)
        alarms = self._alarms_of_every_video(run, replace(scope, video=None), rules)
        return alarms if scope.video is None else alarms.in_video(scope.video)

    def _search(self, run: ModelRun, scope: Scope, rules: VideoRules) -> Alarms:
        lone = away_from_truths(run, run.select(scope).false_positives, rules)
        return find_alarms(self.timeline, run, lone, rules, self._terminal)
