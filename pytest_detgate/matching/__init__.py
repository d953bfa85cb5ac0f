"""This package decides which detection found which truth.

``matcher.py`` holds the protocols and is the file to read first. It gets candidate pairs from
``search.py`` and ``bit_tables.py``, scores them with ``pairs.py``, and assigns them one to one
with ``greedy.py``. ``passes.py`` runs it as a spec asks. ``match`` below is the public function,
which checks its arguments.
"""

from __future__ import annotations

import math
from numbers import Integral, Real

from pytest_detgate.core.boxes import EVERY_CLASS, Boxes, Mask
from pytest_detgate.core.wording import listing
from pytest_detgate.matching.matcher import PROTOCOLS, Matcher, Matches, within_cap
from pytest_detgate.matching.pairs import DEFAULT_NWD_SCALE, Criteria, Pairs, Reach, TruthCriteria
from pytest_detgate.matching.search import BoxesByImage, TooManyPairs, candidate_pairs

__all__ = [
    "BoxesByImage",
    "Criteria",
    "Matcher",
    "Matches",
    "Pairs",
    "Reach",
    "TooManyPairs",
    "TruthCriteria",
    "candidate_pairs",
    "match",
    "within_cap",
]


def match(
    truths: Boxes,
    detections: Boxes,
    *,
    iou: float | None = None,
    center_distance: float | None = None,
    nwd: float | None = None,
    nwd_scale: float = DEFAULT_NWD_SCALE,
    protocol: str = "size-split",
    max_detections: int = 100,
) -> Matches:
    """Match detections to the truths of their image and class, best score first.

    Any one of ``iou``, ``center_distance`` and ``nwd`` qualifies a pair; with none, IoU 0.5 does.
    ``protocol`` is ``size-split``, ``voc``, ``coco`` or ``caltech``. ``max_detections`` caps each
    image and class under ``coco`` alone. A wrong argument raises ValueError.
    """
    _check_boxes(truths, detections)
    if protocol not in PROTOCOLS:
        raise ValueError(f"protocol must be one of {listing(PROTOCOLS)}, not {protocol!r}")
    if not isinstance(max_detections, Integral) or max_detections < 1:
        raise ValueError(f"max_detections must be a whole number above 0, not {max_detections!r}")
    if max_detections != 100 and protocol != "coco":
        raise ValueError("max_detections needs protocol='coco'")
    criteria = Criteria(
        None if iou is None else _checked_number("iou", iou, most=1),
        None
        if center_distance is None
        else _checked_number("center_distance", center_distance, zero=True),
        None if nwd is None else _checked_number("nwd", nwd, most=1),
        _checked_number("nwd_scale", nwd_scale),
    )
    truth_criteria = TruthCriteria.same_for_all(criteria, len(truths))
    capped = within_cap(detections, max_detections) if protocol == "coco" else None
    return Matcher(truths, detections, truth_criteria, protocol, capped).match()


def _check_boxes(truths: object, detections: object) -> None:
    if not isinstance(truths, Boxes) or not isinstance(detections, Boxes):
        raise ValueError("truths and detections must be Boxes")
    if _any(detections.ignored) or _any(detections.crowd):
        raise ValueError("only truths can be ignored or crowds; truths are the first argument")
    classless = (truths.class_id == EVERY_CLASS) & truths.counted
    if classless.any() or detections.class_id.min(initial=0) == EVERY_CLASS:
        raise ValueError(f"only a crowd can have the class_id {EVERY_CLASS}")


def _any(flags: Mask) -> bool:
    """Return whether any flag is set. A broadcast array is read once, as NumPy is slow on it."""
    return bool(flags[: None if flags.strides[0] else 1].any())


def _checked_number(name: str, value: object, most: float = math.inf, zero: bool = False) -> float:
    """Return the argument as a float above 0 (or 0, if ``zero``) and no larger than ``most``."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not (math.isfinite(number) and (number >= 0 if zero else number > 0) and number <= most):
        upper = f" and at most {most}" if most < math.inf else ""
        raise ValueError(
            f"{name} must be {'0 or more' if zero else 'above 0'}{upper}, not {value!r}"
        )
    return number
