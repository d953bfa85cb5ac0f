"""Measures curves for the permutation test, in which two models change places on some units.

The detections of both models are ranked together once. A swap then only decides which of them
belong to the candidate. A *source* is one model on one unit: 2u + 1 is the candidate on the unit u,
and 2u + 2 is the baseline on it. The source 0 has no detections.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_detgate.core.boxes import Floats, Ints
from pytest_detgate.core.ordering import chunks, run_starts
from pytest_detgate.metrics.comparison import Comparison
from pytest_detgate.metrics.metric import ChangeUnderSwaps
from pytest_detgate.model_run import Scope

Words = NDArray[np.uint64]
"""A row for each source. Each byte is one swap, and is 1 if the source is then the candidate's."""

_WORDS_AT_ONCE = 1 << 18
_MOST_IN_A_BYTE = 255


class MergedCurve:
    """The detections of both models in one ranking, with a point after each run of hits."""

    def __init__(
        self,
        runs: Comparison,
        scope: Scope,
        iou: float | None,
        formula: Callable[[Ints, Ints], Floats],
    ) -> None:
        self._formula = formula
        image, owner, is_hit = _merged(runs, scope, iou)
        video = runs.dataset.images.video
        source = 2 * (image if video is None else video.take(image)).astype(np.intp) + owner + 1
        ends = np.flatnonzero(is_hit & ~np.append(is_hit[1:], False))
        hits = is_hit.cumsum()[ends]
        self.counts = (
            _RunningCount(source.compress(is_hit), hits),
            _RunningCount(source.compress(~is_hit), ends + 1 - hits),
        )

    def change(self, words: Words) -> Floats:
        """Gives the candidate's value less the baseline's, for each swap."""
        step = max(1, _WORDS_AT_ONCE // sum(len(count.sources) for count in self.counts))
        changes = []
        for part in chunks(words.shape[1], step):
            own = [count.of_candidate(words[:, part]) for count in self.counts]
            others = (count.of_both - its for count, its in zip(self.counts, own, strict=True))
            changes.append(self._formula(*own) - self._formula(*others))
        return np.concatenate(changes)


def mean_change(curves: Sequence[MergedCurve], units: int) -> ChangeUnderSwaps:
    """Gives the change in the mean of the curves. Units that shape no curve get no column."""
    is_used = np.zeros(2 * units + 1, bool)
    for count in (count for curve in curves for count in curve.counts):
        is_used[count.sources] = True
    active = np.flatnonzero(is_used[1::2] | is_used[2::2])

    def change(swaps: Floats) -> Floats:
        is_swapped = np.pad(swaps > 0, [(0, -len(swaps) % 8), (0, 0)]).T
        flags = np.zeros((len(is_used), is_swapped.shape[1]), bool)
        flags[2 * active + 1], flags[2 * active + 2] = ~is_swapped, is_swapped
        mean: Floats = np.mean([curve.change(flags.view(np.uint64)) for curve in curves], axis=0)
        return mean[: len(swaps)]

    return change, len(active)


def _merged(runs: Comparison, scope: Scope, iou: float | None) -> list[NDArray[Any]]:
    """Gives each counted detection's image, model and flag for a hit, with the best first."""
    columns = []
    for model, run in enumerate(runs.both):
        ranking, boxes = run.ranking(scope, iou), run.detections
        scores = np.empty(0) if boxes.score is None else boxes.score  # None means no boxes.
        image = boxes.image.take(ranking.rows)
        # Complex numbers sort by their real part first. A stable sort merges two sorted lists fast.
        key = 1j * image - scores.take(ranking.rows)
        columns.append((key, image, np.full(len(image), model, np.int8), ranking.is_hit))
    # Tied scores alternate by image, as in real files, unless that changes a model's own order.
    is_by_image = all((key[1:] >= key[:-1]).all() for key, *_ in columns)
    key, *others = (np.concatenate(pair) for pair in zip(*columns, strict=True))
    order = np.argsort(key if is_by_image else key.real, kind="stable")
    return [column.take(order) for column in others]


class _RunningCount:
    """Counts the candidate's share of some ranked detections, up to each point of a curve.

    One addition of words serves eight swaps. The parts are short, so that no byte overflows.
    """

    def __init__(self, sources: Ints, of_both: Ints) -> None:
        self.of_both = of_both.astype(np.int32)
        # The source 0 comes first, so that even a count of none has a part to end in.
        self.sources = np.append(0, sources[: of_both.max(initial=0)])
        ends = of_both + 1
        starts = np.sort(np.append(np.arange(0, len(self.sources), _MOST_IN_A_BYTE), ends))
        self._starts = starts[run_starts(starts) & (starts < len(self.sources))]
        self._last_parts = self._starts.searchsorted(ends) - 1

    def of_candidate(self, words: Words) -> Ints:
        """Gives a row for each swap, with a column for each point."""
        parts = np.add.reduceat(words.take(self.sources, axis=0), self._starts).view(np.uint8)
        return parts.T.astype(np.int32, order="C").cumsum(1, np.int32).take(self._last_parts, 1)
