"""What an evaluation found, as plain frozen data. Every report renders these objects."""

# Annotations are not postponed in this package, since msgspec would compile each one on decoding.

import math
from typing import Literal

from msgspec import Struct
from msgspec.structs import force_setattr

from pytest_detgate.result.mistakes import MistakeGroup, MistakeTable

Outcome = Literal["passed", "failed", "error", "skipped", "xfailed"]
Status = Literal["failed", "unchecked", "partial", "passed"]
"""The headline of a spec or a run. The worst comes first."""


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

    def __post_init__(self) -> None:
        # A result travels as JSON, in which an infinite time is null.
        if self.time_to_detect is None and self.dropout is not None:
            force_setattr(self, "time_to_detect", math.inf)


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
    evidence: str | None = None
    """The JSON of an ``Evidence``. Only the HTML report asks for it and decodes it."""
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

    @property
    def status(self) -> Status:
        has_failed = any(gate.outcome in ("failed", "error") for gate in self.gates)
        if has_failed or self.update == "refused":
            return "failed"
        if not self.passed:
            return "unchecked"
        return "partial" if self.deselected else "passed"

    def name_of(self, gate: GateResult) -> str:
        """Gives the gate's id without the path of its spec."""
        return gate.id.removeprefix(f"{self.path}::")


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
    counted_errors: int = 0
    """pytest counts this many of ``errors``. The others only say why the run fails."""

    @property
    def deselected(self) -> list[str]:
        """Gives the id of each gate that did not run, in every spec."""
        return [gate for spec in (*self.specs, *self.deselected_specs) for gate in spec.deselected]

    @property
    def status(self) -> Status:
        """The status is ``passed`` only if every collected gate ran."""
        statuses = {spec.status for spec in self.specs}
        if self.errors or "failed" in statuses:
            return "failed"
        if not statuses - {"unchecked"}:
            return "unchecked"
        return "partial" if self.deselected else "passed"
