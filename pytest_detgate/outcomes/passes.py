"""The matcher's passes over one model: the spec's own, and those for another IoU or coco size."""

from __future__ import annotations

from functools import cached_property

from msgspec.structs import replace

from pytest_detgate.boxes import Boxes, Mask
from pytest_detgate.matching import Criteria, Matcher, Matches, Pairs, TruthCriteria
from pytest_detgate.matching.cap import within_cap
from pytest_detgate.outcomes.sizes import in_area_ranges
from pytest_detgate.spec import Spec


class Passes:
    def __init__(
        self, spec: Spec, truths: Boxes, detections: Boxes, criteria: TruthCriteria
    ) -> None:
        keys = spec.match
        capped = within_cap(detections, keys.max_detections) if keys.protocol == "coco" else None
        self._spec = spec
        self._own = Matcher(truths, detections, criteria, keys.protocol, capped)
        self._done: dict[tuple[str | None, float | None], Matches] = {}
        ious = [iou for gate in spec.gates for iou in gate.iou]
        self._least_iou = min([criteria.reach.iou or 1, *ious])

    def matches(self, size: str | None, iou: float | None) -> Matches:
        if self._own.criteria.options == (Criteria(iou),):
            iou = None
        if (size, iou) not in self._done:
            self._done[size, iou] = self._match(size, iou)
        return self._done[size, iou]

    def _match(self, size: str | None, iou: float | None) -> Matches:
        matcher = self._own if iou is None else self._at(iou)
        # COCO's full AP takes forty passes, which can share one search.
        least_iou, distance = matcher.criteria.reach
        if len(self._done) > 1 and distance is None and (least_iou or 0) >= self._least_iou:
            matcher = replace(matcher, known_pairs=self._pairs_at_any_iou)
        if size is None:
            return matcher.match()
        return matcher.match(*(ranges[size] for ranges in self._in_area_ranges))

    def _at(self, iou: float) -> Matcher:
        criteria = TruthCriteria.same_for_all(Criteria(iou), len(self._own.truths))
        return replace(self._own, criteria=criteria)

    @cached_property
    def _pairs_at_any_iou(self) -> list[Pairs] | None:
        return self._at(self._least_iou).all_qualifying()

    @cached_property
    def _in_area_ranges(self) -> tuple[dict[str, Mask], dict[str, Mask]]:
        truths, sizes = self._own.truths, self._spec.sizes
        return (
            in_area_ranges(truths, sizes, truths.stated_area),
            in_area_ranges(self._own.detections, sizes),
        )
