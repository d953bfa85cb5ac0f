"""Makes the timeline of each video: where targets are found and lost, and the false alarms."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from pytest_detgate.core.boxes import Ints
from pytest_detgate.core.errors import DataError
from pytest_detgate.diagnose.mistakes import Explainer
from pytest_detgate.diagnose.summary import is_about_video
from pytest_detgate.diagnose.video import VideoExplainer
from pytest_detgate.metrics.metric import VideoRules
from pytest_detgate.model_run import WHOLE_SET, ModelRun, Scope
from pytest_detgate.result import GateResult
from pytest_detgate.result.evidence import Lane, VideoTimeline
from pytest_detgate.result.mistakes import MistakeGroup, Span
from pytest_detgate.spec.root import Spec

_MOST_VIDEOS = 24
_MOST_STEPS = 500
_SPANS_OF_A_KIND = 2


def timelines(
    explainer: Explainer, spec: Spec, gates: Iterable[GateResult]
) -> tuple[tuple[VideoTimeline, ...], int]:
    """Gives the timelines of the worst videos, and how many were left out.

    The worst are those that failures name first, and then those with the most mistakes.
    """
    runs, names = explainer.runs, explainer.runs.dataset.images.video_names
    if not is_about_video(spec, runs.dataset):
        return (), 0
    named: dict[str, int] = {}
    for group in (gate.mistakes[0] for gate in gates if gate.mistakes):
        for place, count in enumerate(group.videos):
            named[count.video] = min(place, named.get(count.video, place))
    counts = runs.candidate.per_unit(WHOLE_SET)
    places = [named.get(name, len(names)) for name in names]
    order = np.lexsort((-counts.misses - counts.false_positives, places))
    shown = order[runs.footage.timeline.is_even[order]][:_MOST_VIDEOS].tolist()
    drawn = tuple(_Video(explainer, video, spec.video_rules).timeline() for video in shown)
    return drawn, len(names) - len(drawn)


class _Video:
    def __init__(self, explainer: Explainer, video: int, rules: VideoRules) -> None:
        self._runs, self._video, self._rules = explainer.runs, video, rules
        self._spans, self._scope = VideoExplainer(explainer, _SPANS_OF_A_KIND), Scope(video=video)
        self._timeline = self._runs.footage.timeline
        self._start, end = self._timeline.starts[video : video + 2].tolist()
        self._frames = end - self._start
        self._steps = min(self._frames, _MOST_STEPS)

    def timeline(self) -> VideoTimeline:
        runs, duration = self._runs, self._timeline.durations[self._video]
        groups: list[MistakeGroup] = []
        with suppress(DataError):  # The lanes need neither causes nor a frame rate.
            groups += self._spans.groups("miss", self._scope)[:1]
            groups.append(self._spans.alarms(self._scope, self._rules))
        spans = filter(None, (mistake.span for group in groups for mistake in group.first))
        return VideoTimeline(
            video=runs.dataset.images.video_names[self._video],
            frames=self._frames,
            seconds=None if duration is None else float(self._frames * duration),
            steps=self._steps,
            candidate=self._lane(runs.candidate),
            baseline=self._lane(runs.baseline) if runs.baseline else None,
            spans=tuple((span, *self._steps_of(span)) for span in spans),
        )

    def _lane(self, run: ModelRun) -> Lane:
        chosen, raising = run.select(self._scope), None
        with suppress(DataError):
            alarms = self._runs.footage.alarms(run, self._scope, self._rules)
            raising = alarms.rows[alarms.raises_alarm]
        return Lane(
            misses=len(chosen.misses),
            false_alarms=None if raising is None else len(raising),
            found=self._runs_of(run.truths.image[chosen.hits]),
            lost=self._runs_of(run.truths.image[chosen.misses]),
            alarms=() if raising is None else self._runs_of(run.detections.image[raising]),
        )

    def _runs_of(self, images: Ints) -> tuple[tuple[int, int], ...]:
        """Gives the runs of steps that hold any of these frames."""
        steps = (self._timeline.position_of(images) - self._start) * self._steps // self._frames
        is_held = np.bincount(steps, minlength=self._steps) > 0
        starts, ends = np.flatnonzero(np.diff(is_held, prepend=0, append=0)).reshape(-1, 2).T
        return tuple(zip(starts.tolist(), (ends - starts).tolist(), strict=True))

    def _steps_of(self, span: Span) -> tuple[int, int]:
        ends = self._timeline.image_at(np.array([self._start, self._start + self._frames - 1]))
        places = np.interp(
            [span.first, span.last], self._timeline.frame[ends], [0, self._frames - 1]
        )
        first, last = (round(place) * self._steps // self._frames for place in places)
        return first, last - first + 1
