"""Guesses about the scale of the coordinates, and about whether corners are inclusive."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from pytest_detgate.core.boxes import Floats
from pytest_detgate.matching import Reach, candidate_pairs
from pytest_detgate.sanity.misread.columns import (
    NORMALIZED,
    column_remedy,
    is_in_fractions,
    looks_normalized,
    written_numbers,
)
from pytest_detgate.sanity.misread.remedies import change_export
from pytest_detgate.sanity.misread.sample import PROBES, Guess, Sample, median
from pytest_detgate.spec.sources import Source

_SIZE_SLACK = 0.25  # As logarithms of ratios. A box's size is much less exact than its centre.
_CENTRE_SLACK = 0.03
_INPUT_SIDES = (256, 320, 384, 416, 512, 640, 768, 800, 960, 1024, 1280, 1536)


def scale_guesses(sample: Sample) -> Iterator[Guess]:
    """Guesses one factor for x and one for y, which are the same in every image."""
    scale = _common_scale(sample)
    if scale is None:
        return
    boxes = sample.read(sample.labelled.xyxy * np.tile(scale, 2))
    normalized, truth = sample.run.output.normalized, sample.spec.truth
    stating = next((source for source in (truth, sample.source) if source.image_size), None)
    if is_in_fractions(sample):
        if np.isnan(sample.image_sizes).any():
            remedy = column_remedy(sample)
            if "normalized" in sample.source.file_format.keys:
                remedy += f" It needs the image size too: about `{_size_line(scale)}`."
            yield Guess(boxes, NORMALIZED, remedy, weight=2)
    elif looks_normalized(sample.truths) and not truth.is_normalized:
        keys = f"`normalized: true` and about `{_size_line(1 / scale)}` at {truth.at('format')}"
        has_key = "normalized" in truth.file_format.keys
        remedy = f"Set {keys}." if has_key else "Write the truths in pixels."
        yield Guess(boxes, "be in pixels, while the truths are normalised", remedy, weight=2)
    elif stating and stating.image_size and normalized != truth.is_normalized:
        size = _size_line(np.array(stating.image_size) * (scale if normalized else 1 / scale))
        finding = "refer to another image size than {}x{}".format(*stating.image_size)
        remedy = (
            f"About `{size}` at {stating.at('image_size')} would fit. If your images do not have "
            "that size, the export was made on resized images."
        )
        yield Guess(boxes, finding, remedy, weight=0.5)
    else:
        change = "multiply x by {:.3g} and y by {:.3g}".format(*scale)
        finding = "be on another scale than the truths, as if made on resized images"
        yield Guess(boxes, finding, change_export(sample.source, change), weight=0.5)


def input_size_guesses(sample: Sample) -> Iterator[Guess]:
    """Guesses that the boxes were left in the square that the model saw."""
    sizes, written = sample.image_sizes, written_numbers(sample)
    if np.isnan(sizes).any():
        return
    xyxy = np.column_stack([written[name] for name in ("x1", "y1", "x2", "y2")])
    extent = np.sort(xyxy.max(axis=1))[int(0.95 * (len(xyxy) - 1))]
    longer = sizes.max(axis=1, keepdims=True)
    resizings = {
        "letterboxed": (longer, np.tile((longer - sizes) / 2, 2)),
        "padded": (longer, 0),
        "stretched": (np.tile(sizes, 2), 0),
    }
    sides = [side for side in _INPUT_SIDES if extent <= side * 1.02 and side <= 3 * extent]
    if sample.run.output.normalized or is_in_fractions(sample):
        sides = [1]
    for side in sides:
        square = "square" if side == 1 else f"{side}x{side}"
        for how, (span, padding) in resizings.items():
            yield Guess(
                sample.read(xyxy / side * span - padding),
                f"refer to the model's {how} {square} input, not to the image",
                change_export(sample.source, "map the boxes back to the original image"),
                weight=0.5,
            )


def pixel_guesses(sample: Sample) -> Iterator[Guess]:
    """Guesses that ``pixels`` is wrong. The fault may be in the truth or in the export."""
    xyxy = sample.labelled.xyxy
    for step, change, for_detections, for_truths in (
        (-1, "smaller", "inclusive", "edges"),
        (1, "larger", "edges", "inclusive"),
    ):
        fixes = [
            *_pixels_fix(sample.source, for_detections),
            *_pixels_fix(sample.spec.truth, for_truths),
        ]
        if fixes:
            resized_all_round = xyxy + np.array([step, step, -step, -step]) / 2
            yield Guess(
                sample.read(np.add(xyxy, (step, step, 0, 0))),
                f"be one pixel {change} than the truths, as when inclusive corners and edges are "
                "mixed up",
                f"Set {', or '.join(fixes)}.",
                weight=0.5,
                to_beat=partial(_quality, sample, resized_all_round),
            )


def _quality(sample: Sample, xyxy: Floats) -> float:
    return sample.fit(sample.read(xyxy)).quality


def _pixels_fix(source: Source, value: str) -> Iterator[str]:
    """Gives the fix, unless the source has no corners in pixels or is read that way already."""
    has_corners = "pixels" in source.file_format.keys and "w" not in (source.columns or ())
    if has_corners and not source.is_normalized and source.is_inclusive != (value == "inclusive"):
        yield f"`pixels: {value}` at {source.at('pixels')}"


def _common_scale(sample: Sample) -> Floats | None:
    """Finds the scale from the pairs whose centres and sizes differ by the same ratios."""
    truths, boxes = sample.truths, sample.read()[:PROBES]
    votes = [np.empty((0, 2))]
    for pairs in candidate_pairs(truths, boxes, Reach(distance=math.inf)):
        one, other = truths.xyxy[pairs.truth], boxes.xyxy[pairs.detection]
        centres = np.log((one[:, 2:] + one[:, :2]) / (other[:, 2:] + other[:, :2]))
        sides = np.log((one[:, 2:] - one[:, :2]) / (other[:, 2:] - other[:, :2]))
        votes.append(centres[(np.abs(centres - sides) < _SIZE_SLACK).all(axis=1)])
    ratios = np.concatenate(votes)
    if not len(ratios):
        return None
    cell = np.rint(ratios / _CENTRE_SLACK)
    _, first, counts = np.unique(cell @ (2**20, 1), return_index=True, return_counts=True)
    agree = (np.abs(ratios / _CENTRE_SLACK - cell[first[counts.argmax()]]) <= 1).all(axis=1)
    typical = median(ratios[agree])
    if np.ptp(typical) < _CENTRE_SLACK / 2:  # Most resizing keeps the shape.
        typical[:] = typical.mean()
    scale: Floats = np.exp(typical)
    return scale


def _size_line(size: Floats) -> str:
    """Prints an ``image_size``, rounded to the multiple of 8 that most sensors and models have."""
    usual = np.rint(size / 8) * 8
    width, height = np.where(np.abs(usual - size) <= 1.5 + size / 500, usual, size)
    return f"image_size: [{width:.0f}, {height:.0f}]"
