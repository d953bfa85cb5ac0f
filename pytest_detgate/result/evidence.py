"""What the HTML report draws beyond the verdicts. Its size does not grow with the data."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from pytest_detgate.result.mistakes import Kind

Role = Literal["truth", "ignored", "candidate", "below", "baseline"]
"""``ignored`` is a truth that is not counted, and ``below`` a detection under ``min_score``."""

Rectangle = tuple[float, float, float, float]
"""Left, top, width and height, in hundredths of a crop's side."""


class Curve(Struct, frozen=True):
    """One model's mistakes as its score threshold falls."""

    misses: int
    false_positives: int
    """With ``misses``, the operating point: the counts at the deployed score."""
    steps: tuple[tuple[int, int], ...]
    """False positives and misses at each threshold, thinned. Empty without scores."""


class Bound(Struct, frozen=True):
    """A gate's limit as the worst value allowed on one axis. ``miss_rate_at_fppi`` has both."""

    key: str
    outcome: str
    remark: str
    miss_rate: float | None
    fppi: float | None


class TradeOff(Struct, frozen=True):
    """Misses against false positives in one scope, and the limits on them."""

    class_name: str
    size: str
    slice: str
    failed: bool
    truths: int
    images: int
    candidate: Curve
    baseline: Curve | None
    bounds: tuple[Bound, ...]


class SizeBand(Struct, frozen=True):
    label: str
    truths: int
    misses: int
    baseline_misses: int | None


class SizeProfile(Struct, frozen=True):
    """The misses of one class by the longer side of the object."""

    class_name: str
    bands: tuple[SizeBand, ...]


class Outline(Struct, frozen=True):
    role: Role
    at: Rectangle
    is_bystander: bool = False
    """In view, but not the mistake, its cause or its counterpart in the baseline."""


class Crop(Struct, frozen=True):
    url: str
    """The pixels, as a ``data:`` URL."""
    at: Rectangle


class Exhibit(Struct, frozen=True):
    """One mistake in the gallery."""

    kind: Kind
    is_new: bool
    in_failed_gate: bool
    class_name: str
    size: str
    slices: tuple[str, ...]
    image: str
    where: str
    cause: str
    detail: str
    outlines: tuple[Outline, ...]
    crop: Crop | None


class CauseCount(Struct, frozen=True):
    kind: Kind
    cause: str
    total: int
    new: int


class Gallery(Struct, frozen=True):
    causes: tuple[CauseCount, ...]
    """Over every mistake, shown or not."""
    exhibits: tuple[Exhibit, ...]
    """Ordered so that however many are taken from the front, they are a fair choice."""
    notes: tuple[str, ...]
    """Why some have no picture, or why there are none to show."""


class Evidence(Struct, frozen=True):
    trade_offs: tuple[TradeOff, ...]
    trade_offs_left_out: int
    size_profiles: tuple[SizeProfile, ...]
    size_profiles_left_out: int
    gallery: Gallery
