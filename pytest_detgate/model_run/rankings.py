"""Orders the hits and false positives of a scope by score, for curves."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, cached_property, lru_cache
from typing import TYPE_CHECKING

import numpy as np

from pytest_detgate.core.boxes import Ints, Mask
from pytest_detgate.core.ordering import best_first, order_by
from pytest_detgate.matching import Matches
from pytest_detgate.matching.passes import without_waived
from pytest_detgate.model_run.tables import Ranking, Scope

if TYPE_CHECKING:
    from pytest_detgate.model_run import ModelRun


class Rankings:
    """The rankings of one ``ModelRun``. Those of one scope are quickest when asked for in a row."""

    def __init__(self, run: ModelRun) -> None:
        self._run = run
        self._best_first = cache(self._sort)
        self._contenders_at = cache(self._match_contenders)
        self._for_any_iou = lru_cache(1)(self._find_contenders)

    def by_score(self, scope: Scope, iou: float | None = None) -> Ranking:
        """Gives the scope's detections with the best first. Ties keep their order in the file.

        ``iou`` replaces the spec's criteria. It must be one that a gate states.
        """
        rows, is_hit, is_false = self.outcomes_at(scope, () if iou is None else [iou])
        return self._ranking(rows, is_hit[0], is_false[0], scope)

    def outcomes_at(self, scope: Scope, ious: Sequence[float]) -> tuple[Ints, Mask, Mask]:
        """Gives the scope's rows with the best first, and flags its hits and its false positives.

        The flags have the shape (IoUs, rows). With no IoU, one row follows the spec's criteria.
        """
        if all(map(self._run.passes.is_own, ious)):
            rows = self._sorted_rows(scope)
            is_hit, is_false = self._outcomes(self._run.matches(scope.size), rows, rows, scope.size)
            return rows, is_hit[None], is_false[None]
        rows, at, _ = self._for_any_iou(scope)
        is_hit, is_false = (np.full((len(ious), len(rows)), flag) for flag in (False, True))
        is_hit[:, at], is_false[:, at] = self._of_contenders(scope, ious)
        return rows, is_hit, is_false

    def points(self, scope: Scope, ious: Sequence[float]) -> tuple[Ints, Ints]:
        """Counts the hits and the false positives so far, at each detection that some IoU hits.

        Both arrays have the shape (IoUs, points). They are as ``by_score`` gives them, but no
        work is done for each IoU on the many detections that are false at all of them.
        """
        is_hit, is_false = self._of_contenders(scope, ious)
        _, at, _ = self._for_any_iou(scope)
        kept = np.flatnonzero(is_hit.any(axis=0))
        false = is_false.cumsum(axis=1, dtype=np.int32).take(kept, axis=1)
        return is_hit.take(kept, axis=1).cumsum(axis=1), false + (at.take(kept) - kept)

    def in_file_order(self, scope: Scope) -> Ranking:
        """Gives the same detections as ``by_score`` without sorting them."""
        rows = self._run.detections_in(scope)
        outcomes = self._outcomes(self._run.matches(scope.size), rows, rows, scope.size)
        return self._ranking(rows, *outcomes, scope)

    def _of_contenders(self, scope: Scope, ious: Sequence[float]) -> list[Mask]:
        """Flags the hits, and then the false positives, in the shape (IoUs, scope's contenders)."""
        outcomes = [self._contenders_at(scope.size, iou) for iou in ious]
        *_, contenders = self._for_any_iou(scope)
        return [
            np.array([flags.take(contenders) for flags in kind])
            for kind in zip(*outcomes, strict=True)
        ]

    def _ranking(self, rows: Ints, is_hit: Mask, is_false: Mask, scope: Scope) -> Ranking:
        counted, total = is_hit | is_false, self._run.total(scope)
        if not counted.all():
            rows, is_hit = rows[counted], is_hit[counted]
        return Ranking(rows, is_hit, total.truths, total.images)

    def _outcomes(
        self, matches: Matches, at: Ints, rows: Ints, size: str | None
    ) -> tuple[Mask, Mask]:
        """Flags a size's hits and false positives among ``rows``, which are ``at`` in the pass."""
        run, is_hit, is_false = self._run, matches.is_hit.take(at), matches.is_false.take(at)
        if (wanted := run.size_to_keep(size)) is not None:
            is_false &= run.detection_size[rows] == wanted
            is_hit[is_hit] = run.truth_size[matches.truth_of[at[is_hit]]] == wanted
        return is_hit, is_false

    def _match_contenders(self, size: str | None, iou: float) -> tuple[Mask, Mask]:
        """Flags a size's hits and false positives among the contenders, at another IoU."""
        run = self._run
        with run.naming_images():
            matches = run.passes.among_contenders(run.matched_size(size), iou)
        rows, index = run.passes.contenders.rows, run.passes.contenders.index
        if waivers := run.dataset.waivers:
            false = index[run.waived_false_positives.rows]
            matches = without_waived(matches, waivers.truths.rows, false[false >= 0])
        return self._outcomes(matches, np.arange(len(rows)), rows, size)

    def _find_contenders(self, scope: Scope) -> tuple[Ints, Ints, Ints]:
        """Gives the sorted rows that may count at some IoU, and the contenders among them.

        It gives each contender's place in those rows, and its index in the contenders' passes.
        Every other row is a false positive at any IoU.
        """
        rows = self._sorted_rows(scope)
        _, is_false = self._outcomes(self._run.matches(scope.size), rows, rows, scope.size)
        index = self._run.passes.contenders.index.take(rows)
        may_count = np.flatnonzero(is_false | (index >= 0))
        index = index.take(may_count)
        at = np.flatnonzero(index >= 0)
        return rows.take(may_count), at, index.take(at).astype(np.intp)

    def _sorted_rows(self, scope: Scope) -> Ints:
        return self._run.in_images(self._best_first(scope.class_id), self._run.detections, scope)

    def _sort(self, class_id: int | None) -> Ints:
        boxes, rows = self._run.detections, self._run.rows_of_class(class_id)
        # pycocotools breaks a tie by the image first, and then by the order in the file.
        if self._run.rules.protocol == "coco" and not self._is_in_image_order:
            rows = rows[order_by(boxes.image[rows])]
        return rows if boxes.score is None else rows.take(best_first(boxes.score.take(rows)))

    @cached_property
    def _is_in_image_order(self) -> bool:
        image = self._run.detections.image
        return bool((image[1:] >= image[:-1]).all())
