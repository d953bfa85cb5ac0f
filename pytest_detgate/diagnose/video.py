"""Groups the mistakes on video into spans of frames, with the worst video first."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.boxes import Boxes, Floats, Ints, Mask
from pytest_detgate.core.ordering import indexes_in, run_starts
from pytest_detgate.core.wording import counted, format_value
from pytest_detgate.diagnose.mistakes import Explainer
from pytest_detgate.diagnose.spans import Spans
from pytest_detgate.gates.checks import Check
from pytest_detgate.gates.judge import turning_point
from pytest_detgate.metrics.in_time import FalseAlarms, TargetTime
from pytest_detgate.metrics.metric import VideoRules
from pytest_detgate.model_run import Scope
from pytest_detgate.result.mistakes import Kind, MistakeGroup, VideoCount


class VideoExplainer:
    """Explains the candidate's mistakes on a set that has videos. A group lists ``most`` spans."""

    def __init__(self, explainer: Explainer, most: int) -> None:
        self._explainer, self._most, self._runs = explainer, most, explainer.runs
        self._footage, self._timeline = self._runs.footage, self._runs.footage.timeline
        self._names = self._runs.dataset.images.video_names
        self.groups = cache(self._join_frames)

    def of_video_metric(self, check: Check) -> tuple[MistakeGroup, ...]:
        """Lists the targets or the alarms that breach a limit."""
        metric, scope = check.key.metric, check.scope_in(self._runs.dataset)
        if not check.key.stops_a_rise or metric.better == "neither":
            return ()
        if isinstance(metric, FalseAlarms):
            return (self.alarms(scope, check.options.video),)
        if isinstance(metric, TargetTime):
            return (self._slow_targets(metric, check),)
        return tuple(self._missed_targets(scope, check.options.video))

    def _join_frames(self, kind: Kind, scope: Scope) -> tuple[MistakeGroup, ...]:
        """Joins the misses or false positives of neighbouring frames. Sampled frames stay apart."""
        explainer, image = self._explainer, self._explainer.boxes(kind).image
        every, groups = self._in_a_row(kind, scope), explainer.groups(kind, scope, self._most)
        is_unlisted, joined = np.ones(len(every.lengths), bool), []
        for group, rows in zip(groups, explainer.parts(kind, scope).values(), strict=True):
            per_video = self._per_video(self._timeline.video[image[rows]])
            group = replace(group, videos=self._ranked(per_video, per_video))
            if self._timeline.is_even[every.video].all():
                # A span that has a new mistake is listed only with the new ones.
                count = np.add.reduceat(np.isin(every.rows, rows), every.starts) * is_unlisted
                is_unlisted &= count == 0
                spans = replace(every, count=count, badness=count + every.badness)
                first = spans.worst(self._most, per_video)
                group = replace(group, first=first, spans=int(np.count_nonzero(count)))
            joined.append(group)
        return tuple(joined)

    def _in_a_row(self, kind: Kind, scope: Scope) -> Spans:
        """Finds the runs of frames in which a target is missed, or a class has false positives."""
        boxes, rows = self._explainer.boxes(kind), self._explainer.rows(kind, scope)
        ticks = self._footage.tracks.ticks[rows] if kind == "miss" else self._ticks(boxes, rows)
        order = np.argsort(ticks, kind="stable")
        rows, ticks = rows[order], ticks[order]
        starts = np.flatnonzero(np.diff(ticks, prepend=-2) > 1)
        lengths = np.diff(starts, append=len(rows))

        score = np.zeros(len(rows)) if boxes.score is None else boxes.score[rows]
        return Spans(
            explainer=self._explainer,
            kind=kind,
            size=scope.size,
            rows=rows,
            lengths=lengths,
            frames=ticks[starts + lengths - 1] - ticks[starts] + 1,
            count=lengths,
            badness=_tie_break(np.maximum.reduceat(score, starts)),
            what=lambda span: "lost" if kind == "miss" else counted(lengths[span], kind),
        )

    def alarms(self, scope: Scope, rules: VideoRules) -> MistakeGroup:
        """Lists the runs of alarms. With a baseline, the worst video has the largest increase."""
        alarms, *old = (
            self._footage.alarms(one.candidate, scope, rules) for one in self._runs.each
        )
        starts = np.flatnonzero(alarms.follows_a_pause)
        ticks = self._ticks(self._runs.candidate.detections, alarms.rows)
        lengths = np.diff(starts, append=len(ticks))
        first, last = ticks[starts], ticks[starts + lengths - 1]
        count, false_frames = np.add.reduceat([alarms.raises_alarm, run_starts(ticks)], starts, 1)
        is_new = np.zeros(len(starts), bool)
        if old:
            earlier = self._ticks(self._runs.both[1].detections, old[0].rows)
            is_new = earlier.searchsorted(first) == earlier.searchsorted(last, "right")

        def what(span: int) -> str:
            text = counted(count[span], "new false alarm" if is_new[span] else "false alarm")
            is_scattered = false_frames[span] <= last[span] - first[span]
            return f"{text} from {counted(false_frames[span], 'frame')}" if is_scattered else text

        spans = Spans(
            explainer=self._explainer,
            kind="false positive",
            size=scope.size,
            rows=alarms.rows,
            lengths=lengths,
            frames=last - first + 1,
            count=count,
            badness=is_new * len(alarms) + count + _tie_break(false_frames),
            what=what,
        )
        now = alarms.per_video(len(self._names))
        before = old[0].per_video(len(self._names)) if old else None
        rise = now if before is None else now - before + _tie_break(now)
        return self._group("false alarms", spans, rise, before)

    def _missed_targets(self, scope: Scope, rules: VideoRules) -> Iterator[MistakeGroup]:
        targets, *old = (
            self._footage.targets(one.candidate, scope, rules) for one in self._runs.each
        )
        is_missed, hits = ~targets.is_confirmed, np.add.reduceat(targets.is_hit, targets.starts)
        parts = {"missed targets": is_missed}
        if old:
            parts = {
                "newly missed targets": is_missed & old[0].is_confirmed,
                "also missed by the baseline": is_missed & ~old[0].is_confirmed,
            }

        def what(target: int) -> str:
            return f"never confirmed, {counted(hits[target], 'hit')}"

        for title, chosen in parts.items():
            if chosen.any():
                spans = self._of_targets(
                    scope, rules, chosen, targets.starts, targets.lengths, what
                )
                yield self._group(title, spans, self._per_video(spans.video))

    def _slow_targets(self, metric: TargetTime, check: Check) -> MistakeGroup:
        runs, scope = self._runs, check.scope_in(self._runs.dataset)
        options = check.options_in(runs)
        targets = self._footage.targets(runs.candidate, scope, options.video)
        seconds, *old = (metric.seconds(one, scope, options) for one in runs.each)

        def what(target: int) -> str:
            word = metric.span_word if np.isfinite(seconds[target]) else "never confirmed"
            return f"{word}, was {format_value(old[0][target], 'time')}" if old else word

        chosen = seconds > turning_point(check, runs)
        frames = np.minimum(metric.frames(targets), targets.lengths).astype(np.int64)
        spans = self._of_targets(scope, options.video, chosen, metric.starts(targets), frames, what)
        spans, worst = replace(spans, badness=seconds[chosen]), np.zeros(len(self._names))
        np.maximum.at(worst, spans.video, spans.badness)
        return self._group("targets over the limit", spans, worst)

    def _of_targets(
        self,
        scope: Scope,
        rules: VideoRules,
        chosen: Mask,
        starts: Ints,
        frames: Ints,
        what: Callable[[int], str],
    ) -> Spans:
        """Gives a span of each chosen target. The arrays and ``what`` are about all targets."""
        truths = self._footage.targets(self._runs.candidate, scope, rules).rows
        target = np.flatnonzero(chosen)
        return Spans(
            explainer=self._explainer,
            kind="miss",
            size=scope.size,
            rows=truths[indexes_in(starts[chosen], frames[chosen])],
            lengths=frames[chosen],
            frames=frames[chosen],
            count=np.ones_like(target),
            badness=frames[chosen].astype(np.float64),
            what=lambda span: what(target[span]),
        )

    def _group(
        self, title: str, spans: Spans, video_badness: Floats | Ints, before: Ints | None = None
    ) -> MistakeGroup:
        per_video = self._per_video(spans.video, spans.count)
        return MistakeGroup(
            title=title,
            total=int(per_video.sum()),
            causes=spans.causes(),
            first=spans.worst(self._most, video_badness),
            videos=self._ranked(per_video, video_badness, before),
            spans=len(spans.count),
        )

    def _ticks(self, detections: Boxes, rows: Ints) -> Ints:
        """Numbers detections so that the next frame of a class and video has the next number."""
        timeline, image = self._timeline, detections.image[rows]
        class_id = detections.class_id[rows].astype(np.int64)
        ticks: Ints = timeline.position_of(image) + timeline.video[image]
        return ticks + class_id * (len(timeline.video) + len(self._names))

    def _per_video(self, video: Ints, count: Ints | None = None) -> Ints:
        return np.bincount(video, count, len(self._names)).astype(np.int64)

    def _ranked(
        self, per_video: Ints, badness: Floats | Ints, before: Ints | None = None
    ) -> tuple[VideoCount, ...]:
        counts = per_video.tolist()
        old = [None] * len(counts) if before is None else before.tolist()
        order = np.argsort(-badness, kind="stable").tolist()
        return tuple(VideoCount(self._names[at], counts[at], old[at]) for at in order if counts[at])


def _tie_break(values: Floats | Ints) -> Floats:
    """Shrinks numbers and keeps their order, so that any two differ by less than 1."""
    return np.arctan(values) / 4
