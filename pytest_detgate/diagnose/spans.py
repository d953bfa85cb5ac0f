"""Chooses which spans of frames a failure lists, and describes each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import cached_property

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from pytest_detgate.core.boxes import Floats, Ints
from pytest_detgate.core.ordering import run_starts
from pytest_detgate.diagnose.causes import CAUSE_OF, Reason
from pytest_detgate.diagnose.mistakes import Explainer
from pytest_detgate.result.mistakes import Kind, Mistake, Span

_FRAMES_IN_A_STRIP = 5
_NO_MISS = len(Reason)
_CAUSE_OF = CAUSE_OF | {_NO_MISS: "`confirm` needs more frames"}


class Spans(Struct, frozen=True, dict=True, kw_only=True):
    """Some spans of frames. Each array except ``rows`` has one entry for each span."""

    explainer: Explainer
    kind: Kind
    size: str | None
    """The causes come from the matching pass that serves this size."""
    rows: Ints
    """The boxes of the spans, span by span and in time order."""
    lengths: Ints
    frames: Ints
    """The length of each span, without the frames in which its target is out of view."""
    count: Ints
    """How much each span adds to its group's total. A span that adds 0 is not listed."""
    badness: Floats
    what: Callable[[int], str]
    """Takes the index of a span, and says what happens in it."""

    @cached_property
    def starts(self) -> Ints:
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def video(self) -> Ints:
        images = self.explainer.boxes(self.kind).image[self.rows[self.starts]]
        return self.explainer.runs.footage.timeline.video[images]

    def causes(self) -> dict[str, int]:
        """Adds up ``count`` by each span's commonest cause, with the largest sum first."""
        causes: Counter[str] = Counter()
        for reason, count in enumerate(np.bincount(self._commonest, self.count)):
            causes[_CAUSE_OF[reason]] += int(count)
        return dict((+causes).most_common())

    def worst(self, most: int, video_badness: Floats | Ints) -> tuple[Mistake, ...]:
        """Lists the worst spans, by video. Up to half the list is the worst span of each video."""
        order = np.lexsort((-self.badness, self.video, -video_badness[self.video]))
        order = order[self.count[order] > 0]
        priority = self.badness[order]
        priority[np.flatnonzero(run_starts(self.video[order]))[: (most + 1) // 2]] = np.inf
        shown = order[np.sort(np.argsort(-priority, kind="stable")[:most])]
        return tuple(map(self._describe, shown.tolist()))

    def _describe(self, span: int) -> Mistake:
        """Describes a span. Its example is the first box that has the span's commonest cause."""
        own = slice(self.starts[span], self.starts[span] + self.lengths[span])
        rows, reason, footage = self.rows[own], self._commonest[span], self.explainer.runs.footage
        typical = rows[self._reasons[own] == reason]
        (example,) = self.explainer.describe(self.kind, typical[:1], self.size)
        if reason == _NO_MISS:
            example = replace(example, cause=_CAUSE_OF[reason], detail="")
        ends = self.explainer.boxes(self.kind).image[rows[[0, -1]]]
        first, last = footage.timeline.frame[ends].tolist()
        duration = footage.timeline.durations[self.video[span]]
        described = Span(
            video=footage.timeline.dataset.images.video_names[self.video[span]],
            first=first,
            last=last,
            seconds=None if duration is None else float(int(self.frames[span]) * duration),
            what=self.what(span),
            track=footage.tracks.telling_id(rows[0]) if self.kind == "miss" else None,
        )
        if len(wrong := rows[self._reasons[own] != _NO_MISS]):
            spread = np.linspace(0, len(wrong) - 1, _FRAMES_IN_A_STRIP).round().astype(int)
            self.explainer.strips[described] = self.kind, wrong[np.unique(spread)]
        return replace(example, span=described)

    @cached_property
    def _reasons(self) -> Ints:
        reasons = self.explainer.causes(self.kind, self.size).reason[self.rows]
        if self.kind == "miss":
            reasons[self.explainer.runs.candidate.per_truth(self.size).is_hit[self.rows]] = _NO_MISS
        return reasons

    @cached_property
    def _commonest(self) -> Ints:
        """Gives each span the reason that most of its mistakes have."""
        spans, kinds = len(self.lengths), len(_CAUSE_OF)
        cell = np.repeat(np.arange(spans) * kinds, self.lengths) + self._reasons
        votes = np.bincount(cell, self._reasons != _NO_MISS, spans * kinds).reshape(spans, kinds)
        return np.where(votes.any(axis=1), votes.argmax(axis=1), _NO_MISS)
