"""What an evaluation found, as plain frozen data. Every report renders these objects."""

# Annotations are not postponed in this package, since msgspec would compile each one on decoding.

import math
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import force_setattr

from pytest_detgate.core.wording import as_unicode
from pytest_detgate.result.mistakes import MistakeGroup, MistakeTable

Outcome = Literal["passed", "failed", "error", "skipped", "xfailed"]
Status = Literal["failed", "unchecked", "partial", "passed"]
"""The headline of a spec or a run. The worst comes first."""


class GateResult(Struct, frozen=True):
    """The result of one limit on one scope, which is one pytest item."""

    id: str
    outcome: Outcome
    value: int | float | None
    """The metric, or its change for a limit on a change. It is None if it is undefined.

    A time is in seconds. It is infinite for a target that is never confirmed.
    """
    limit: int | float | None
    """The limit in the value's unit. A percentage of the baseline's count becomes a count."""
    key: str
    """The limit as the spec spells it, such as ``max_miss_rate``."""
    metric: str
    unit: Literal["count", "rate", "number", "time"]
    class_name: str
    size: str
    slice: str
    line: int | None
    message: str
    """The verdict in one line, the error, or the reason for a skip."""
    rules: str = ""
    """The spec's file and line, and the rules that were used."""
    average: str | None = None
    fppi: float | None = None
    baseline: int | float | None = None
    candidate: int | float | None = None
    remark: str = ""
    """Why a breach did not fail: `xfail`, `significance` or an update."""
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
    """One model's values on all videos. A value is None if it cannot be measured on the set."""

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
    """The number of targets that are left out, as they have too few frames to be confirmed."""
    rules: str
    candidate: VideoTally
    baseline: VideoTally | None = None


class Summary(Struct, frozen=True):
    """The table of counts that every report shows, whether the gates pass or not."""

    images: int
    rules: str
    cells: tuple[Cell, ...]
    """Every cell of the whole set, and then each slice's cells that are not empty."""
    total: Cell
    mean_miss_rate: float | None
    """The mean over the whole set's cells that have truths."""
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
    """The ends of a range in which this class's gates and the pooled gates pass. It assumes that
    the other classes keep their present scores."""
    has_other_ranges: bool = False


class Tuning(Struct, frozen=True):
    """What ``--detgate-tune`` found."""

    classes: tuple[ClassTuning, ...] = ()
    min_score: dict[str, float] | None = None
    """A score for each class at which the gates were judged and passed, if one was found."""
    total: Tally | None = None
    """The counts of all classes at that map."""
    baseline_min_score: float | dict[str, float] | None = None
    """``baseline`` must state this score, or else it would use the new scores too."""
    left_aside: tuple[str, ...] = ()
    """The gates that no ``min_score`` can pass. The ranges and the map ignore them."""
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
    """The start of the SHA-256 of their content, or None if they are not known."""
    min_score: float | dict[str, float] | None
    from_cache: int | None
    """For a model that was run, the number of images whose results came from the cache."""
    images_without_rows: int | None
    """It is None for a stored baseline that lacks its low scores."""
    detections: int
    """The number of hits and false positives."""
    dropped: dict[str, int]
    """These are all the other rows, counted by their reason."""


class WaiverRecord(Struct, frozen=True):
    """Says what the waivers took out of the counts. A waiver is known by its line in the file."""

    source: str
    digest: str
    waivers: int
    """The number of waivers that have not expired."""
    truths: int
    misses: int
    """The number of waived truths that the candidate misses."""
    false_positives: int
    expired: tuple[int, ...]
    unneeded: tuple[int, ...]
    """The waivers for mistakes that the candidate does not make."""


class Record(Struct, frozen=True):
    """Says what was judged, so that a reader can tell what a verdict covers."""

    images: int
    truths: int
    """The number of truths that a model must find."""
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
    """The sanity checks that the spec accepts, each with its reason."""
    deselected: tuple[str, ...] = ()
    """The ids of the spec's gates that did not run, as after ``-k``."""
    evidence: str | None = None
    """The JSON of an ``Evidence``. Only the HTML report asks for it and decodes it."""
    candidate: str | None = None
    """The model's name, if it has one. ``path`` then ends with that, as test ids do."""
    mistake_table: MistakeTable | None = None
    """It is None unless the list of mistakes was asked for."""
    tuning: Tuning | None = None
    """It is None without ``--detgate-tune``."""

    @property
    def file(self) -> str:
        return self.path.rpartition("::")[0] if self.candidate else self.path

    @property
    def passed(self) -> bool:
        """Some gate gave a verdict, none failed or met an error, and no update was refused."""
        return self.status in ("passed", "partial")

    @property
    def status(self) -> Status:
        outcomes = {gate.outcome for gate in self.gates}
        if outcomes & {"failed", "error"} or self.update == "refused":
            return "failed"
        if not outcomes - {"skipped"}:
            return "unchecked"
        return "partial" if self.deselected else "passed"

    def name_of(self, gate: GateResult) -> str:
        """Gives the gate's id without the path of its spec."""
        return gate.id.removeprefix(f"{self.path}::")


class RunResult(Struct, frozen=True):
    """The results of every spec in one pytest run."""

    specs: tuple[SpecResult, ...]
    errors: tuple[str, ...] = ()
    """The errors outside any gate, such as a spec that could not be collected."""
    deselected_specs: tuple[SpecResult, ...] = ()
    """The specs of which no gate ran. Each has only its ``path`` and ``deselected``."""
    time: str | None = None
    """When the run began, written as ``2025-01-31T09:30:00Z``."""
    commit: str | None = None
    """The git commit that was checked out in pytest's root folder, if any."""
    has_uncommitted_changes: bool | None = None
    """Files that git tracks differed from that commit. It is None if git did not say."""
    counted_errors: int = 0
    """How many of ``errors`` pytest counts too. The others only say why the run fails."""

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


def as_json(result: object) -> str:
    """Encodes any part of a result, even if it holds a file name that is not UTF-8."""
    try:
        return msgspec.json.encode(result).decode()
    except UnicodeEncodeError:
        return msgspec.json.encode(_in_unicode(msgspec.to_builtins(result))).decode()


def _in_unicode(value: object) -> object:
    if isinstance(value, dict):
        return {_in_unicode(key): _in_unicode(own) for key, own in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_in_unicode, value))
    return as_unicode(value) if isinstance(value, str) else value
