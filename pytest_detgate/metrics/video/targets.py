"""Follows each target through its frames: when it is confirmed, and for how long it is lost."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from msgspec import Struct

from pytest_detgate.core.boxes import Floats, Ints, Mask
from pytest_detgate.core.ordering import levels, order_by, places_in_runs, run_starts
from pytest_detgate.core.wording import quoted
from pytest_detgate.metrics.metric import NotMeasurable, VideoRules
from pytest_detgate.metrics.video.timeline import Timeline
from pytest_detgate.model_run import Selection


class Targets(Struct, frozen=True, eq=False, dict=True):
    """One model on the targets of a scope. Every model has the same targets, in the same order."""

    rows: Ints
    """These are the truths, target by target, and in time order within each."""
    is_hit: Mask
    is_first: Mask
    """It flags the first of each target's ``rows``."""
    video: Ints
    """It has one entry per target, as have the properties."""
    too_short: int
    """The number of targets that are left out, because they are too short to be confirmed."""
    rules: VideoRules

    def __len__(self) -> int:
        return len(self.video)

    @cached_property
    def starts(self) -> Ints:
        return np.flatnonzero(self.is_first)

    @cached_property
    def lengths(self) -> Ints:
        return np.diff(self.starts, append=len(self.rows))

    @cached_property
    def wait(self) -> Floats:
        """Counts the frames before the confirming one. It is infinite if there is none."""
        hits, place = np.append(0, np.cumsum(self.is_hit)), places_in_runs(self.is_first)
        window_starts = np.arange(len(place)) - np.minimum(place, self.rules.window - 1)
        confirms = hits[1:] - hits[window_starts] >= self.rules.hits
        return np.minimum.reduceat(np.where(confirms, place, np.inf), self.starts)

    @property
    def is_confirmed(self) -> Mask:
        return np.isfinite(self.wait)

    @cached_property
    def longest_gap(self) -> Floats:
        """Counts the frames of the longest run of misses."""
        return np.maximum.reduceat(self._missed_in_a_row, self.starts).astype(np.float64)

    @property
    def gap_starts(self) -> Ints:
        """Gives the index in ``rows`` at which the first such run starts."""
        ends = np.flatnonzero(self._missed_in_a_row == np.repeat(self.longest_gap, self.lengths))
        return ends[ends.searchsorted(self.starts)] + 1 - self.longest_gap.astype(np.int64)

    @cached_property
    def _missed_in_a_row(self) -> Ints:
        return (places_in_runs(self.is_first | run_starts(self.is_hit)) + 1) * ~self.is_hit


class Tracks:
    """Sorts the truths of a set into targets, each of one class and track id in one video."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline, self._dataset = timeline, timeline.dataset

    def targets_among(self, selection: Selection, rules: VideoRules) -> Targets:
        order, rank, target = self._sorted
        # The lowest bit carries the outcome through the sort.
        packed = np.concatenate([2 * rank[selection.hits] + 1, 2 * rank[selection.misses]])
        packed.sort()
        is_first = run_starts(target[packed >> 1])
        lengths = np.diff(np.flatnonzero(is_first), append=len(packed))
        is_short = lengths < rules.hits
        is_kept = np.repeat(~is_short, lengths)
        packed, is_first = packed[is_kept], is_first[is_kept]
        rows = order[packed >> 1]
        video = self._timeline.video[self._dataset.truths.image[rows[is_first]]]
        return Targets(rows, packed & 1 > 0, is_first, video, int(is_short.sum()), rules)

    @cached_property
    def ticks(self) -> Ints:
        """Numbers the counted truths so that a target's next frame has the next number.

        Truths with no id in one frame share a number, and two targets never have neighbouring ones.
        """
        truths, (order, rank, target) = self._dataset.truths, self._sorted
        counted = np.flatnonzero(truths.counted[order])
        steps = 2 * run_starts(target).astype(np.int64)
        steps[counted] += run_starts(truths.image[order[counted]])
        return np.cumsum(steps)[rank]

    def check_ids(self, classes: Iterable[int], rules: VideoRules) -> None:
        """Raises NotMeasurable if the truths of one of these classes cannot be told apart."""
        dataset = self._dataset
        for class_id in filter(self._clashes.__contains__, classes):
            one, other = self._clashes[class_id]
            name, track = quoted(dataset.classes[class_id]), self.track[other]
            image = quoted(dataset.images.ids[dataset.truths.image[one]])
            where = f"{dataset.places.of(one)} and {dataset.places.of(other)}"
            if self.track[one] != track:
                lack = f"some truths of {name} in one video have an id and some have none"
            elif track < 0:
                lack = f"{image} has two truths of {name} with no id"
            else:
                lack = f"{image} has two truths of {name} with the id {track}"
            raise NotMeasurable(
                rules,
                f"a limit on targets needs a track id for each object, and {lack} ({where}). "
                "Export the labels with track ids, or use limits on misses and false alarms.",
            )

    def telling_id(self, truth: int) -> int | None:
        """Gives a truth's track id, unless it has none or all truths have the same."""
        return int(self.track[truth]) if self.track[truth] >= 0 and self._ids_differ else None

    @cached_property
    def _ids_differ(self) -> bool:
        return bool(np.ptp(self.track))

    @cached_property
    def track(self) -> Ints:
        """Gives each truth its track id, or -1."""
        track = self._dataset.track
        return np.full(len(self._dataset.truths), -1) if track is None else track

    @cached_property
    def _sorted(self) -> tuple[Ints, Ints, Ints]:
        """Gives the rows by target and time, each row's index there, and each index's target."""
        truths = self._dataset.truths
        track = self.track + 1 if self.track.max(initial=0) < 2**30 else levels(self.track, 0)
        order = order_by(truths.class_id, track, self._timeline.position_of(truths.image))
        rank = np.empty_like(order)
        rank[order] = np.arange(len(order))
        keys = truths.class_id, track, self._timeline.video[truths.image]
        return order, rank, np.cumsum(run_starts(*(key[order] for key in keys)))

    @cached_property
    def _clashes(self) -> dict[int, tuple[int, int]]:
        """Maps each class whose track ids are ambiguous to two truths that show it."""
        truths, (order, _, target) = self._dataset.truths, self._sorted
        is_counted = truths.counted[order]
        rows, is_first = order[is_counted], run_starts(target[is_counted])
        twice = np.flatnonzero(~is_first & ~run_starts(truths.image[rows]))
        twice = twice[run_starts(truths.class_id[rows[twice]])]
        pairs = list(zip(rows[twice - 1].tolist(), rows[twice].tolist(), strict=True))
        first_of: dict[tuple[int, int], int] = {}
        for row in rows[is_first].tolist():
            video = self._timeline.video[truths.image[row]]
            first = first_of.setdefault((truths.class_id[row], video), row)
            if self.track[first] < 0 <= self.track[row]:  # The truths with no id sort first.
                pairs.append((first, row))
        return {int(truths.class_id[pair[0]]): pair for pair in reversed(pairs)}
