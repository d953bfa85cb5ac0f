"""What an evaluation found, as plain frozen data. Every report renders these objects."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

Kind = Literal["miss", "false positive"]

Role = Literal["truth", "ignored", "candidate", "below", "baseline"]
"""``ignored`` is a truth that is not counted, and ``below`` a detection under ``min_score``."""

Rectangle = tuple[float, float, float, float]
"""Left, top, width and height, in hundredths of a crop's side."""

Outcome = Literal["passed", "failed", "error", "skipped", "xfailed"]


class Mistake(Struct, frozen=True):
    image: str
    class_name: str
    box: tuple[float, float, float, float]
    where: str
    """The box in words, such as ``6x6 at 100,100``."""
    cause: str
    detail: str
    """The number that shows the cause, such as ``0.38, was 0.80``."""


class MistakeGroup(Struct, frozen=True):
    title: str
    """Such as ``newly missed``."""
    total: int
    causes: dict[str, int]
    """Sums to ``total``."""
    first: tuple[Mistake, ...]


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


class GateResult(Struct, frozen=True):
    """One limit on one scope, which is one pytest item."""

    id: str
    outcome: Outcome
    value: int | float | None
    """The metric, its change since the baseline for a regression limit, or None if undefined."""
    limit: int | float | None
    """In the value's unit; a share of the baseline's count is worked out."""
    key: str
    """The limit as spelt in the spec, such as ``max_miss_rate``."""
    metric: str
    unit: Literal["count", "rate", "number"]
    class_name: str
    size: str
    slice: str
    line: int | None
    message: str
    """The verdict in one line, or the error or the reason for a skip."""
    rules: str = ""
    """The spec's file and line, and the rules in force."""
    average: str | None = None
    fppi: float | None = None
    baseline: int | float | None = None
    candidate: int | float | None = None
    remark: str = ""
    """Why a breach did not fail: an xfail's reason, not significant, or accepted by an update."""
    mistakes: tuple[MistakeGroup, ...] = ()
    advice: tuple[str, ...] = ()


class Tally(Struct, frozen=True):
    true_positives: int
    misses: int
    false_positives: int

    @property
    def truths(self) -> int:
        return self.true_positives + self.misses

    @property
    def miss_rate(self) -> float | None:
        return self.misses / self.truths if self.truths else None


class Cell(Struct, frozen=True):
    """One row of the summary. A name of ``all`` pools."""

    class_name: str
    size: str
    slice: str
    candidate: Tally
    baseline: Tally | None = None


class Summary(Struct, frozen=True):
    images: int
    rules: str
    cells: tuple[Cell, ...]
    """Class by size over the whole set; then, for each slice, its cells that hold anything."""
    total: Cell
    mean_miss_rate: float | None
    """Over the whole set's class-by-size cells that have truths."""
    baseline_mean_miss_rate: float | None = None


class SpecResult(Struct, frozen=True):
    path: str
    fingerprint: str | None
    gates: tuple[GateResult, ...]
    summary: Summary | None = None
    """None when the data could not be read."""
    notes: tuple[str, ...] = ()
    update: Literal["written", "unchanged", "refused"] | None = None
    """What ``--detgate-update`` did to the stored baseline."""
    evidence: Evidence | None = None
    """Worked out only for the HTML report."""

    @property
    def passed(self) -> bool:
        """Some gate gave a verdict, and none failed or met an error."""
        outcomes = {gate.outcome for gate in self.gates}
        return bool(outcomes - {"skipped"}) and not outcomes & {"failed", "error"}


class RunResult(Struct, frozen=True):
    specs: tuple[SpecResult, ...]
    errors: tuple[str, ...] = ()
    """What fails the run outside any gate, such as a spec that could not be collected."""
