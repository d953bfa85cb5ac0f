"""Measures curves for the permutation test, in which two models change places on some units.

The detections of both models are ranked together once. A swap then only decides which of them
belong to the candidate. A *source* is one model on one unit: 2u + 1 is the candidate on the unit u,
and 2u + 2 is the baseline on it. The source 0 has no detections.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_detgate.core.boxes import Floats, Ints, Mask
from pytest_detgate.core.ordering import chunks, flagged_last_in_ties, run_starts
from pytest_detgate.metrics.comparison import Comparison
from pytest_detgate.metrics.metric import ChangeUnderSwaps
from pytest_detgate.model_run import Scope

Words = NDArray[np.uint64]
"""A row for each source. Each byte is one swap, and is 1 if the source is then the candidate's."""

_WORDS_AT_ONCE = 1 << 19
_MOST_IN_A_BYTE = 255


class MergedCurves:
    """The detections of both models in one ranking, with a curve for each IoU.

    Most detections are false at every IoU, and are counted only once. The false positives of a
    curve are all detections so far, less its few hits and ignored ones.
    """

    def __init__(
        self,
        runs: Comparison,
        scope: Scope,
        ious: Sequence[float],
        formula: Callable[[Ints, Ints], Floats],
        splits_ties: bool,
    ) -> None:
        self._formula = formula
        image, owner, is_hit, is_false = _merged(runs, scope, ious, splits_ties)
        video = runs.dataset.images.video
        source = 2 * (image if video is None else video.take(image)).astype(np.intp) + owner + 1
        ends = list(map(_ends_of_runs, is_hit, is_false))
        points = np.unique(np.concatenate(ends))
        self.detections = _RunningCount(source, np.ones(len(source), bool), points)
        self._curves = [
            (
                points.searchsorted(own),
                _RunningCount(source, hits, own),
                _RunningCount(source, ~(hits | false), own),
            )
            for own, hits, false in zip(ends, is_hit, is_false, strict=True)
        ]

    def change(self, words: Words) -> Floats:
        """Gives the candidate's value less the baseline's, in the shape (IoUs, swaps)."""
        parts = chunks(words.shape[1], max(1, _WORDS_AT_ONCE // len(self.detections.sources)))
        return np.hstack([list(self._changes(words[:, part])) for part in parts])

    def _changes(self, words: Words) -> Iterator[Floats]:
        detections = self.detections.of_candidate(words)
        for at, hits, ignored in self._curves:
            own_hits = hits.of_candidate(words)
            own_false = detections.take(at, 1) - own_hits - ignored.of_candidate(words)
            false = self.detections.of_both[at] - hits.of_both - ignored.of_both
            of_baseline = self._formula(hits.of_both - own_hits, false - own_false)
            yield self._formula(own_hits, own_false) - of_baseline


def mean_change(curves: Sequence[MergedCurves], units: int) -> ChangeUnderSwaps:
    """Gives the change in the mean of the curves. Units that shape no curve get no column."""
    is_used = np.zeros(2 * units + 1, bool)
    for own in curves:
        is_used[own.detections.sources] = True
    active = np.flatnonzero(is_used[1::2] | is_used[2::2])

    def change(swaps: Floats) -> Floats:
        is_swapped = np.pad(swaps > 0, [(0, -len(swaps) % 8), (0, 0)]).T
        flags = np.zeros((len(is_used), is_swapped.shape[1]), bool)
        flags[2 * active + 1], flags[2 * active + 2] = ~is_swapped, is_swapped
        mean: Floats = np.vstack([own.change(flags.view(np.uint64)) for own in curves]).mean(axis=0)
        return mean[: len(swaps)]

    return change, len(active)


def _merged(
    runs: Comparison, scope: Scope, ious: Sequence[float], splits_ties: bool
) -> list[NDArray[Any]]:
    """Gives each detection's image and model, best first, and then the flags of ``outcomes_at``."""
    columns = []
    for model, run in enumerate(runs.both):
        (rows, *flags), boxes = run.outcomes_at(scope, ious), run.detections
        scores = np.empty(0) if boxes.score is None else boxes.score  # None means no boxes.
        image = boxes.image.take(rows)
        # Complex numbers sort by their real part first. A stable sort merges two sorted lists fast.
        key = 1j * image - scores.take(rows)
        columns.append((key, image, np.full(len(image), model, np.int8), *flags))
    # Tied scores alternate by image, as in real files, unless that changes a model's own order.
    is_by_image = all((key[1:] >= key[:-1]).all() for key, *_ in columns)
    key, image, owner, is_hit, is_false = (np.hstack(pair) for pair in zip(*columns, strict=True))
    order = np.argsort(key if is_by_image else key.real, kind="stable")
    if not splits_ties:  # Such a metric has one curve.
        order = order.take(flagged_last_in_ties(key.real.take(order), is_hit[0].take(order)))
    return [column.take(order, -1) for column in (image, owner, is_hit, is_false)]


def _ends_of_runs(is_hit: Mask, is_false: Mask) -> Ints:
    """Gives the place of the last hit before each false positive, and of the very last hit."""
    counted = np.flatnonzero(is_hit | is_false)
    is_hit = is_hit.take(counted)
    return counted.compress(is_hit & ~np.append(is_hit[1:], False))


class _RunningCount:
    """Counts the candidate's share of some ranked detections, up to each point of a curve.

    One addition of words serves eight swaps. The parts are short, so that no byte overflows.
    """

    def __init__(self, source: Ints, is_counted: Mask, points: Ints) -> None:
        rows = np.flatnonzero(is_counted)
        self.of_both = rows.searchsorted(points, "right").astype(np.int32)
        # The source 0 comes first, so that even a count of none has a part to end in.
        self.sources = np.append(0, source.take(rows[: self.of_both.max(initial=0)]))
        ends = self.of_both + 1
        starts = np.sort(np.append(np.arange(0, len(self.sources), _MOST_IN_A_BYTE), ends))
        self._starts = starts[run_starts(starts) & (starts < len(self.sources))]
        self._last_parts = self._starts.searchsorted(ends) - 1

    def of_candidate(self, words: Words) -> Ints:
        """Gives a row for each swap, with a column for each point."""
        parts = np.add.reduceat(words.take(self.sources, axis=0), self._starts).view(np.uint8)
        return parts.T.astype(np.int32, order="C").cumsum(1, np.int32).take(self._last_parts, 1)
