"""What the HTML report draws beyond the verdicts. Its size does not grow with the data."""

from typing import Literal

from msgspec import Struct

from pytest_detgate.result.mistakes import Kind, Span

Role = Literal["truth", "ignored", "candidate", "below", "baseline"]
"""``ignored`` is a truth that is not counted, and ``below`` a detection under ``min_score``."""
Rectangle = tuple[float, float, float, float]
"""It is the left, top, width and height. On a crop they are in hundredths of its side."""


class Curve(Struct, frozen=True):
    """One model's mistakes as its score threshold falls."""

    misses: int
    false_positives: int
    """This and ``misses`` are the counts at ``min_score``."""
    steps: tuple[tuple[int, int], ...]
    """Each step is the false positives and the misses at one threshold. It needs scores."""


class Bound(Struct, frozen=True):
    """A gate's limit as the worst value allowed on one axis. ``miss_rate_at_fppi`` has both."""

    key: str
    outcome: str
    remark: str
    miss_rate: float | None
    fppi: float | None


class Sweep(Struct, frozen=True):
    """What a chart's slider shows at each of some rising values of ``min_score``."""

    scores: tuple[float, ...]
    deployed: int
    """The index of the score at which the slider starts."""
    candidate: tuple[tuple[int, int], ...]
    """Each entry is the false positives and the misses."""
    baseline: tuple[tuple[int, int] | None, ...]
    """An entry is None where the baseline has no scores that low."""
    gates: dict[str, tuple[bool, ...]]
    """Each gate of the chart's scope is within its limit at these scores."""


class TradeOff(Struct, frozen=True):
    """A chart of misses against false positives in one scope, with the limits on them."""

    class_name: str
    size: str
    slice: str
    video: str
    failed: bool
    truths: int
    images: int
    candidate: Curve
    baseline: Curve | None
    bounds: tuple[Bound, ...]
    other_failures: tuple[str, ...]
    """These gates of the scope failed, and their limits lie on neither axis."""
    sweep: Sweep | None


class SizeBand(Struct, frozen=True):
    """The truths whose longer side lies in one range, and how many are missed."""

    label: str
    truths: int
    misses: int
    baseline_misses: int | None


class SizeProfile(Struct, frozen=True):
    """A chart of one class's misses by the longer side of the object."""

    class_name: str
    bands: tuple[SizeBand, ...]


class Outline(Struct, frozen=True):
    """A box that is drawn on a crop."""

    role: Role
    at: Rectangle
    is_bystander: bool = False
    """It is in view, but is not the mistake, its cause or the baseline's box for it."""


class Crop(Struct, frozen=True):
    """The part of an image around one mistake."""

    url: str
    """It holds the pixels as a ``data:`` URL."""
    at: Rectangle


class WholeImage(Struct, frozen=True):
    """An image with its boxes, on which a reader can see a mistake in its place."""

    url: str | None
    width: float
    height: float
    boxes: tuple[tuple[Role, Rectangle, str], ...]
    """Each has its role, its place in the units of ``width``, and its class and score."""
    boxes_left_out: int


class Traits(Struct, frozen=True, kw_only=True):
    """The values by which the gallery can filter a mistake."""

    kind: Kind
    is_new: bool
    in_failed_gate: bool
    class_name: str
    size: str
    slices: tuple[str, ...]
    video: str
    cause: str


class TraitCount(Traits, frozen=True, kw_only=True):
    """How many mistakes have the same traits, whether they are shown or not."""

    total: int


class Exhibit(Traits, frozen=True, kw_only=True):
    """One mistake in the gallery."""

    image: str
    box: tuple[float, float, float, float]
    where: str
    detail: str
    outlines: tuple[Outline, ...]
    crop: Crop | None
    whole: int
    """The index of its image in the gallery's ``images``."""
    spot: Rectangle
    """The mistake's place on that image."""


class Strip(Struct, frozen=True):
    """A few frames that are spread over a span, each as the index of its exhibit."""

    span: Span
    exhibits: tuple[int, ...]


class CauseCount(Struct, frozen=True):
    """How many mistakes have one cause, and how many of them are new."""

    kind: Kind
    cause: str
    total: int
    new: int


class Gallery(Struct, frozen=True):
    """The mistakes that the HTML report shows."""

    causes: tuple[CauseCount, ...]
    """These count every mistake, whether it is shown or not."""
    exhibits: tuple[Exhibit, ...]
    """They are in order of priority, so a page with less room takes the first ones."""
    notes: tuple[str, ...]
    """These say why some mistakes are drawn without their image, or why none are shown."""
    images: tuple[WholeImage, ...] = ()
    strips: tuple[Strip, ...] = ()
    counts: tuple[TraitCount, ...] = ()
    """It is empty if the mistakes are of too many kinds to list."""


class Lane(Struct, frozen=True):
    """One model along one video. Each run is its first step and its number of steps."""

    misses: int
    false_alarms: int | None
    found: tuple[tuple[int, int], ...]
    lost: tuple[tuple[int, int], ...]
    alarms: tuple[tuple[int, int], ...]


class VideoTimeline(Struct, frozen=True):
    """One video, cut into equal steps of one frame or more."""

    video: str
    frames: int
    seconds: float | None
    steps: int
    candidate: Lane
    baseline: Lane | None
    spans: tuple[tuple[Span, int, int], ...]
    """These are its worst spans, each with its run of steps."""


class Evidence(Struct, frozen=True):
    """The charts and the gallery of one spec."""

    trade_offs: tuple[TradeOff, ...]
    trade_offs_left_out: int
    size_profiles: tuple[SizeProfile, ...]
    size_profiles_left_out: int
    gallery: Gallery
    timelines: tuple[VideoTimeline, ...] = ()
    timelines_left_out: int = 0
