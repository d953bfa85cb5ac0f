"""What an evaluation found, as plain frozen data. Every report renders these objects."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

Outcome = Literal["passed", "failed", "error", "skipped", "xfailed"]
Kind = Literal["miss", "false positive"]
Role = Literal["truth", "ignored", "candidate", "below", "baseline"]
"""``ignored`` is a truth that is not counted, and ``below`` a detection under ``min_score``."""
Rectangle = tuple[float, float, float, float]
"""It is the left, top, width and height. On a crop they are in hundredths of its side."""


class Span(Struct, frozen=True):
    """Some frames of one video in which one thing went wrong."""

    video: str
    first: int
    last: int
    seconds: float | None
    """It is None if the frame rate is not known."""
    what: str
    """Examples are ``lost`` and ``2 false alarms``."""
    track: int | None = None
    """It is the id of the target, if the labels have several ids."""


class Mistake(Struct, frozen=True):
    """One miss or one false positive. With a ``span``, it is an example of that span's."""

    image: str
    class_name: str
    box: tuple[float, float, float, float]
    where: str
    """It gives the box in words, such as ``6x6 at 100,100``."""
    cause: str
    detail: str
    """These numbers show the cause, such as ``0.38, was 0.80``."""
    span: Span | None = None


class VideoCount(Struct, frozen=True):
    """One video's part of a group's total."""

    video: str
    total: int
    baseline: int | None = None
    """It is given for false alarms, which have no group of new ones."""


class MistakeGroup(Struct, frozen=True):
    """The mistakes under one heading of a failure, of which only the ``first`` are listed."""

    title: str
    """An example is ``newly missed``."""
    total: int
    causes: dict[str, int]
    """These counts add up to ``total``."""
    first: tuple[Mistake, ...]
    videos: tuple[VideoCount, ...] = ()
    """The worst video comes first."""
    spans: int | None = None
    """There are this many spans, if ``first`` lists spans."""

    @property
    def entries(self) -> int:
        """Counts all that ``first`` could list."""
        return self.total if self.spans is None else self.spans


class GateResult(Struct, frozen=True):
    """The result of one limit on one scope, which is one pytest item."""

    id: str
    outcome: Outcome
    value: int | float | None
    """It is the metric, or its change for a limit on a change. It is None if undefined.

    A time is in seconds. It is infinite for a target that is never confirmed.
    """
    limit: int | float | None
    """It has the value's unit. A share of the baseline's count is worked out."""
    key: str
    """It is the limit as the spec spells it, such as ``max_miss_rate``."""
    metric: str
    unit: Literal["count", "rate", "number", "time"]
    class_name: str
    size: str
    slice: str
    line: int | None
    message: str
    """It is the verdict in one line, the error, or the reason for a skip."""
    rules: str = ""
    """It gives the spec's file and line, and the rules in force."""
    average: str | None = None
    fppi: float | None = None
    baseline: int | float | None = None
    candidate: int | float | None = None
    remark: str = ""
    """It says why a breach did not fail: `xfail`, `significance` or an update."""
    mistakes: tuple[MistakeGroup, ...] = ()
    advice: tuple[str, ...] = ()
    video: str = "all"
    percentile: float | None = None


class Tally(Struct, frozen=True):
    """One model's counts in one cell."""

    true_positives: int
    misses: int
    false_positives: int

    @property
    def truths(self) -> int:
        return self.true_positives + self.misses

    @property
    def miss_rate(self) -> float | None:
        return self.misses / self.truths if self.truths else None

    @property
    def precision(self) -> float | None:
        detections = self.true_positives + self.false_positives
        return self.true_positives / detections if detections else None


class Cell(Struct, frozen=True):
    """One row of the summary. The name ``all`` stands for every class, size or slice."""

    class_name: str
    size: str
    slice: str
    candidate: Tally
    baseline: Tally | None = None


class VideoTally(Struct, frozen=True):
    """One model's values on all videos. One that the set cannot give is None."""

    missed_targets: int | None
    time_to_detect: float | None
    dropout: float | None
    false_alarms: int | None
    false_alarms_per_hour: float | None


class VideoSummary(Struct, frozen=True):
    """How much video the set has, and how each model does on it."""

    videos: int
    hours: float | None
    targets: int | None
    too_short: int
    """This many more targets have too few frames to be confirmed, and are left out."""
    rules: str
    candidate: VideoTally
    baseline: VideoTally | None = None


class Summary(Struct, frozen=True):
    """The table of counts that every report shows, whether the gates pass or not."""

    images: int
    rules: str
    cells: tuple[Cell, ...]
    """The whole set has a cell for each class and size. A slice has those that hold anything."""
    total: Cell
    mean_miss_rate: float | None
    """It is the mean over the whole set's cells that have truths."""
    baseline_mean_miss_rate: float | None = None
    video: VideoSummary | None = None


class OperatingPoint(Struct, frozen=True):
    """The counts on the whole set at one ``min_score``."""

    min_score: float
    counts: Tally


class ClassTuning(Struct, frozen=True):
    """The choice of ``min_score`` for one class that has detections."""

    class_name: str
    best_f1: OperatingPoint | None
    """It is None if the class has no hit at any score."""
    passing: tuple[OperatingPoint, OperatingPoint] | None
    """These are the ends of a range in which the gates on this class and on all classes pass, while
    the other classes keep their present scores."""
    has_other_ranges: bool = False


class Tuning(Struct, frozen=True):
    """What ``--detgate-tune`` found."""

    classes: tuple[ClassTuning, ...] = ()
    min_score: dict[str, float] | None = None
    """The gates were judged at this map, and passed. It is None if no such map was found."""
    total: Tally | None = None
    """These are the counts of all classes at that map."""
    baseline_min_score: float | dict[str, float] | None = None
    """``baseline`` has to state this beside the map, or it would follow the new scores."""
    left_aside: tuple[str, ...] = ()
    """These gates are red at any ``min_score``, so the ranges and the map do not pass them."""
    why_no_map: str = ""


class RaisedCheck(Struct, frozen=True):
    """A sanity check that was raised about one model."""

    check: str
    model: str
    message: str
    is_accepted: bool
    """The spec's ``accept`` overrules the check, so it stops nothing."""


class ModelRecord(Struct, frozen=True):
    """Says which model was judged, and what became of the rows of its output."""

    name: str
    """It is ``predictions``, ``baseline`` or ``stored baseline``."""
    source: str
    """It names the model's files or weights."""
    digest: str | None
    """It is the start of the SHA-256 of their content, or None if they are not known."""
    min_score: float | dict[str, float] | None
    from_cache: int | None
    """A model that was run had the results of this many pictures in its cache."""
    images_without_rows: int
    detections: int
    """This many rows are hits or false positives."""
    dropped: dict[str, int]
    """These are all the other rows, counted by their reason."""


class WaiverRecord(Struct, frozen=True):
    """Says what the waivers took out of the counts. A waiver is known by its line in the file."""

    source: str
    digest: str
    waivers: int
    """This many apply today."""
    truths: int
    misses: int
    """The candidate misses this many of those truths."""
    false_positives: int
    expired: tuple[int, ...]
    unneeded: tuple[int, ...]
    """The candidate does not make these mistakes."""


class Record(Struct, frozen=True):
    """Says what was judged, so that a reader can tell what a verdict covers."""

    images: int
    truths: int
    """A model has to find this many."""
    not_counted: dict[str, int]
    """These are all the other truths that were read, counted by their reason."""
    models: tuple[ModelRecord, ...]
    waivers: WaiverRecord | None = None


class MistakeImage(Struct, frozen=True, array_like=True, gc=False):
    """An image that has a mistake. Its sides are 0 if they are not known."""

    id: str
    picture: str | None
    stated_name: str | None
    """The truth gives its file this name."""
    width: int
    height: int
    video: str | None
    frame: int | None


class MistakeTable(Struct, frozen=True, kw_only=True):
    """Every miss and false positive. The lists from ``image`` on have an entry for each."""

    classes: list[str]
    images: list[MistakeImage]
    image: list[int]
    class_id: list[int]
    size: list[str | None]
    mistake: list[str]
    x1: list[float]
    y1: list[float]
    x2: list[float]
    y2: list[float]
    score: list[float | None]
    cause: list[str | None]
    is_new: list[bool | None]


class SpecResult(Struct, frozen=True):
    """Everything that the evaluation of one spec found for one model under test."""

    path: str
    fingerprint: str | None
    gates: tuple[GateResult, ...]
    summary: Summary | None = None
    """It is None when the data could not be read."""
    notes: tuple[str, ...] = ()
    update: Literal["written", "unchanged", "refused"] | None = None
    """It says what ``--detgate-update`` did to the stored baseline."""
    record: Record | None = None
    """It is None when the data could not be read."""
    sanity: tuple[RaisedCheck, ...] = ()
    accept: dict[str, str] = {}
    """The spec overrules these sanity checks, each for this reason."""
    deselected: tuple[str, ...] = ()
    """These gates of the spec did not run, as after ``-k``. Each has its id."""
    evidence: Evidence | None = None
    """It is worked out only for the HTML report."""
    candidate: str | None = None
    """It is the model's name, if it has one. ``path`` then ends with that, as test ids do."""
    mistake_table: MistakeTable | None = None
    """It is worked out only for the file of mistakes."""
    tuning: Tuning | None = None
    """It is worked out only for ``--detgate-tune``."""

    @property
    def file(self) -> str:
        return self.path.rpartition("::")[0] if self.candidate else self.path

    @property
    def passed(self) -> bool:
        """Some gate gave a verdict, and none failed or met an error."""
        outcomes = {gate.outcome for gate in self.gates}
        return bool(outcomes - {"skipped"}) and not outcomes & {"failed", "error"}


class RunResult(Struct, frozen=True):
    """The results of every spec in one pytest run."""

    specs: tuple[SpecResult, ...]
    errors: tuple[str, ...] = ()
    """These fail the run outside any gate, as a spec that could not be collected does."""
    deselected_specs: tuple[SpecResult, ...] = ()
    """No gate of these specs ran, so each has only its ``path`` and ``deselected``."""
    time: str | None = None
    """The run began at this time, written as ``2025-01-31T09:30:00Z``."""
    commit: str | None = None
    """It is the git commit that was checked out in pytest's root folder, if any."""
    has_uncommitted_changes: bool | None = None
    """Files that git tracks differed from that commit. It is None if git did not say."""

    @property
    def deselected(self) -> list[str]:
        """Gives the id of each gate that did not run, in every spec."""
        return [gate for spec in (*self.specs, *self.deselected_specs) for gate in spec.deselected]


# What the HTML report draws beyond the verdicts. Its size does not grow with the data.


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
    """It is the index of the score at which the slider starts."""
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
    """The part of a picture around one mistake."""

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
    """All that the gallery's filters can ask about a mistake."""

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
    """It is the index of its image in the gallery's ``images``."""
    spot: Rectangle
    """It is the mistake's place on that image."""


class Strip(Struct, frozen=True):
    """Some frames from all through a span, each as the index of its exhibit."""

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
    """They are in an order such that the first few are a fair choice too."""
    notes: tuple[str, ...]
    """These say why some mistakes have no picture, or why there are none to show."""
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
