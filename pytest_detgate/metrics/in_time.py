"""The metrics of video, which measure targets and false alarms."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable
from fractions import Fraction
from functools import cache
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from msgspec.structs import replace

from pytest_detgate.core.boxes import Floats, Ints, Mask
from pytest_detgate.core.progress import progress_bar
from pytest_detgate.core.wording import counted, length_text, printable
from pytest_detgate.metrics.comparison import Comparison
from pytest_detgate.metrics.metric import ChangeUnderSwaps, Measurement, Metric, Options
from pytest_detgate.model_run import Scope

if TYPE_CHECKING:
    from pytest_detgate.metrics.video.alarms import Alarms
    from pytest_detgate.metrics.video.targets import Targets


class VideoMetric(Metric, frozen=True, kw_only=True):
    """A metric of video. Its value moves in only one direction as ``min_score`` rises."""

    needs_video: ClassVar[bool] = True

    def measure_above(
        self, runs: Comparison, scope: Scope, options: Options
    ) -> Callable[[float], Measurement]:
        """Gives a function that measures the candidate at another ``min_score``."""
        raise NotImplementedError

    def at_thresholds(
        self, runs: Comparison, scope: Scope, options: Options, thresholds: Floats, most: float
    ) -> Floats:
        """Finds where the value passes ``most`` by bisection, and gives the value on each side."""
        measure = self.measure_above(runs, scope, options)
        value_at = cache(lambda threshold: float(measure(threshold).value or 0))

        def has_turned(threshold: float) -> bool:
            is_over = value_at(threshold) > most
            progress.update()
            return is_over != self.detecting_less_improves

        turn = len(thresholds)
        with progress_bar(
            runs.terminal, "Trying scores", turn.bit_length() + 1, "step"
        ) as progress:
            if turn and has_turned(thresholds[-1]):  # The highest is quick, and often settles it.
                turn = bisect_left(thresholds, True, key=has_turned)
        nearest = np.where(np.arange(len(thresholds)) < turn, turn - 1, turn)
        sides, side = np.unique(nearest, return_inverse=True)
        return np.array([value_at(threshold) for threshold in thresholds[sides]])[side]

    def change_under_swaps(
        self, runs: Comparison, scope: Scope, options: Options
    ) -> ChangeUnderSwaps:
        # Both models have the same denominator, so the numerators alone rank the swaps.
        new, old = (self.parts_per_unit(one, scope, options)[0] for one in runs.each)
        rises = (new - old)[new != old]
        return lambda swaps: (1 - 2 * swaps) @ rises, len(rises)


class FalseAlarms(VideoMetric, frozen=True, kw_only=True):
    """Counts the false alarms, in all or per hour."""

    def lack(self, runs: Comparison, scope: Scope, options: Options) -> str | None:
        runs.footage.alarms(runs.candidate, scope, options.video)
        return None

    def measure(self, runs: Comparison, scope: Scope, options: Options) -> Measurement:
        return self._of(runs.footage.alarms(runs.candidate, scope, options.video), runs, scope)

    def measure_above(
        self, runs: Comparison, scope: Scope, options: Options
    ) -> Callable[[float], Measurement]:
        alarms_above = runs.footage.alarms_by_score(runs.candidate, scope, options.video)
        return lambda least: self._of(alarms_above(least), runs, scope)

    def parts_per_unit(self, runs: Comparison, scope: Scope, options: Options) -> Floats:
        frames = runs.candidate.images_per_unit(scope)
        hours = np.nan_to_num(frames * runs.footage.timeline.seconds / 3600)
        alarms = runs.footage.alarms(runs.candidate, scope, options.video)
        return np.array([alarms.per_video(len(frames)), hours])

    def _of(self, alarms: Alarms, runs: Comparison, scope: Scope) -> Measurement:
        if not self.is_per_hour:
            return Measurement(Fraction(len(alarms)))
        hours = runs.footage.timeline.hours_of(runs.candidate.images_per_unit(scope))
        return Measurement(len(alarms) / hours, basis=f"{len(alarms):,} in {length_text(hours)}")


class TargetMetric(VideoMetric, frozen=True, kw_only=True):
    """A metric that is read from the hits and misses of each target."""

    def of(self, targets: Targets, runs: Comparison, scope: Scope, options: Options) -> Measurement:
        raise NotImplementedError

    def lack(self, runs: Comparison, scope: Scope, options: Options) -> str | None:
        targets = _targets(runs, scope, options)
        if len(targets) or not self.needs_truths:
            return None
        if not targets.too_short:
            return "no truths"
        frames = counted(options.video.hits, "frame")
        return f"no target with the {frames} that `confirm` needs ({targets.too_short:,} too short)"

    def measure(self, runs: Comparison, scope: Scope, options: Options) -> Measurement:
        return self.of(_targets(runs, scope, options), runs, scope, options)

    def measure_above(
        self, runs: Comparison, scope: Scope, options: Options
    ) -> Callable[[float], Measurement]:
        run, targets = runs.candidate, _targets(runs, scope, options)
        assert run.detections.score is not None
        finders = run.per_truth(scope.size).found_by[targets.rows]
        score = np.append(run.detections.score, np.nan)[finders]
        return lambda least: self.of(replace(targets, is_hit=score >= least), runs, scope, options)


class TargetCount(TargetMetric, frozen=True, kw_only=True):
    """Counts the targets, or those that are never confirmed, or gives the share of those."""

    def counted(self, targets: Targets, runs: Comparison, scope: Scope, options: Options) -> Mask:
        """Flags the targets that this metric counts."""
        return ~targets.is_confirmed if self.about_misses else np.ones(len(targets), bool)

    def of(self, targets: Targets, runs: Comparison, scope: Scope, options: Options) -> Measurement:
        count = int(np.count_nonzero(self.counted(targets, runs, scope, options)))
        parts = count, len(targets) if self.is_proportion else 1
        return Measurement(Fraction(*parts) if parts[1] else None, parts)

    def parts_per_unit(self, runs: Comparison, scope: Scope, options: Options) -> Floats:
        targets, videos = _targets(runs, scope, options), len(runs.dataset.images.video_names)
        parts = self.counted(targets, runs, scope, options), None
        return np.array([np.bincount(targets.video, part, videos) for part in parts], np.float64)


class NewMissedTargets(TargetCount, frozen=True, kw_only=True):
    """Counts the targets that the baseline confirms and the candidate does not."""

    needs_baseline: ClassVar[bool] = True

    def counted(self, targets: Targets, runs: Comparison, scope: Scope, options: Options) -> Mask:
        return ~targets.is_confirmed & _targets(runs.baseline_alone, scope, options).is_confirmed


class TargetTime(TargetMetric, frozen=True, kw_only=True):
    """A time that each target has. The value is that of the worst, or of a percentile."""

    frames: Callable[[Targets], Floats]
    """Gives the time in frames."""
    starts: Callable[[Targets], Ints]
    """Gives the index in the targets' ``rows`` at which the time starts."""
    span_word: str
    """A failure uses this word for the target during that time, such as ``lost``."""

    def label_for(self, options: Options) -> str:
        among = " of the targets that the baseline confirms" if options.confirmed_by else ""
        return self.label + among

    def lack(self, runs: Comparison, scope: Scope, options: Options) -> str | None:
        runs.footage.timeline.check_times(runs.candidate, scope, options.video)
        return super().lack(runs, scope, options)

    def options_for_change(self, runs: Comparison, scope: Scope, options: Options) -> Options:
        """Leaves out the baseline's missed targets if its time is infinite: any time beats that."""
        if runs.baseline_alone.measure(self, scope, options).value == math.inf:
            return replace(options, confirmed_by=runs.baseline)
        return options

    def seconds(
        self, runs: Comparison, scope: Scope, options: Options, targets: Targets | None = None
    ) -> Floats:
        """Gives the time of each of the candidate's targets, or NaN for one that is left out."""
        targets = _targets(runs, scope, options) if targets is None else targets
        seconds = self.frames(targets) * runs.footage.timeline.seconds[targets.video]
        if options.confirmed_by:
            before = runs.footage.targets(options.confirmed_by, scope, options.video)
            seconds[~before.is_confirmed] = np.nan
        return seconds

    def of(self, targets: Targets, runs: Comparison, scope: Scope, options: Options) -> Measurement:
        seconds = self.seconds(runs, scope, options, targets)
        if not (count := int(np.count_nonzero(~np.isnan(seconds)))):
            return Measurement(Fraction(0) if len(targets) else None)
        chosen = np.argsort(seconds)[_rank(count, options)]
        which = f"percentile {float(options.percentile):g}" if options.percentile else "the worst"
        video = printable(runs.dataset.images.video_names[targets.video[chosen]])
        basis = f"in {video}" + (f", {which} of {count:,} targets" if count > 1 else "")
        if math.isinf(frames := self.frames(targets)[chosen]):
            return Measurement(math.inf, basis=basis)
        duration = runs.footage.timeline.durations[targets.video[chosen]]
        return Measurement(int(frames) * (duration or Fraction()), basis=basis)

    def change_under_swaps(
        self, runs: Comparison, scope: Scope, options: Options
    ) -> ChangeUnderSwaps:
        new, old = (self.seconds(one, scope, options) for one in runs.each)
        is_kept = ~np.isnan(new)
        new, old, video = new[is_kept], old[is_kept], _targets(runs, scope, options).video[is_kept]
        differing = np.unique(video[new != old])
        # A target whose two times are equal may take any column.
        column = differing.searchsorted(video).clip(max=len(differing) - 1)
        rank = _rank(len(new), options)

        @np.errstate(invalid="ignore")
        def change(swaps: Floats) -> Floats:
            is_swapped = swaps[:, column] > 0
            as_new, as_old = np.where(is_swapped, old, new), np.where(is_swapped, new, old)
            rise: Floats = np.partition(as_new, rank)[:, rank] - np.partition(as_old, rank)[:, rank]
            return np.nan_to_num(rise)

        return change, len(differing)


def _targets(runs: Comparison, scope: Scope, options: Options) -> Targets:
    return runs.footage.targets(runs.candidate, scope, options.video)


def _rank(count: int, options: Options) -> int:
    """Gives the index of the percentile among ``count`` sorted values, by the nearest rank."""
    return math.ceil(count * (options.percentile or Fraction(100)) / 100) - 1
