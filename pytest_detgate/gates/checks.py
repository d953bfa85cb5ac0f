"""A gate gives one check for each of its limits in each of its scopes. A check is one test."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Hashable, Sequence
from fractions import Fraction
from functools import cached_property
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from pytest_detgate.core.dataset import Dataset
from pytest_detgate.core.errors import Place, SpecError
from pytest_detgate.core.wording import as_id
from pytest_detgate.metrics.comparison import Comparison
from pytest_detgate.metrics.metric import NO_VIDEOS, Options, Value
from pytest_detgate.model_run import ModelRun, Scope
from pytest_detgate.result import GateResult, Outcome
from pytest_detgate.sanity.doubt import GateInput
from pytest_detgate.spec.gates import Gate, Limit, LimitKey
from pytest_detgate.spec.root import Spec, unknown_name
from pytest_detgate.spec.section import ALL, EACH

MAX_CHECKS = 100_000


class Check(Struct, frozen=True, eq=False, dict=True):
    """One limit on one scope. A class, size, slice or video that is None stands for all of them."""

    gate: Gate
    limit: Limit
    class_name: str | None
    size: str | None
    slice: str | None
    video: str | None
    written: tuple[str, ...]
    """These are the gate's own entries for the four scopes, which may be `each`."""
    options: Options

    @property
    def key(self) -> LimitKey:
        return self.limit.key

    @cached_property
    def place(self) -> Place:
        return self.gate.at(str(self.key))

    @property
    def family(self) -> Hashable:
        """The checks that one `each` made share this key. At least one must measure something."""
        return id(self.limit), self.written

    def scope_in(self, dataset: Dataset) -> Scope:
        class_id = None if self.class_name is None else dataset.class_ids[self.class_name]
        video = None if self.video is None else dataset.images.video_names.index(self.video)
        return Scope(class_id, self.size, self.slice, video)

    def options_in(self, runs: Comparison) -> Options:
        if not self.key.change:
            return self.options
        return self.key.metric.options_for_change(runs, self.scope_in(runs.dataset), self.options)

    def unknown_name_in(self, dataset: Dataset) -> str | None:
        """Gives the error for a class or a video that the set does not have."""
        videos = dataset.images.video_names
        if self.class_name is not None and self.class_name not in dataset.class_ids:
            unknown = unknown_name("class", self.class_name, dataset.classes)
            return f"{self.gate.at('class')}: {unknown}"
        if self.video is not None and self.video not in videos:
            unknown = unknown_name("video", self.video, videos) if videos else NO_VIDEOS
            return f"{self.gate.at('video')}: {unknown}"
        return None

    def cells_in(self, run: ModelRun) -> list[Check]:
        """Gives this check again for each cell that its ``average: cells`` includes."""
        cells = run.cells_in(self.scope_in(run.dataset)) if self.gate.average == "cells" else []
        classes = run.dataset.classes
        return [replace(self, class_name=classes[c.class_id or 0], size=c.size) for c in cells]

    def input_in(self, dataset: Dataset) -> GateInput:
        metric = self.key.metric
        uses = metric.can_change or metric.needs_baseline, self.key.needs_baseline
        return GateInput(self.scope_in(dataset), *uses, metric.needs_all_scores)

    def error(self, message: str) -> Verdict:
        return Verdict("error", f"{self.place}: {message}")

    @property
    def group(self) -> str:
        return as_id(self.class_name or ALL)

    @cached_property
    def name(self) -> str:
        gate = self.gate
        parts = gate.name, self.size, self.slice, self.video, gate.average, str(self.key)
        return "-".join(as_id(part) for part in parts if part)

    @property
    def id(self) -> str:
        return f"{self.group}::{self.name}"


class Verdict(Struct, frozen=True):
    """The result of judging one check."""

    status: Literal["held", "breached", "empty", "error", "accepted"]
    """``empty`` means that there is nothing to measure, and ``accepted`` that an update stored it.
    """
    message: str
    value: Value | None = None
    limit: Fraction | None = None
    candidate: Value | None = None
    baseline: Value | None = None
    remark: str = ""
    advice: tuple[str, ...] = ()
    objections: tuple[str, ...] = ()
    """The messages of the sanity checks that affect a breach."""
    without_detections: Literal["candidate", "baseline"] | None = None
    """The model that detects nothing, if that is the error. The report lists its misses."""

    def outcome(self, check: Check) -> Outcome:
        """Gives pytest's outcome. `xfail` is strict, and applies only to a breach."""
        if self.status == "held":
            return "failed" if check.gate.xfail else "passed"
        if self.status == "breached":
            return "xfailed" if check.gate.xfail else "failed"
        return _OUTCOMES[self.status]


_OUTCOMES: dict[str, Outcome] = {"empty": "skipped", "error": "error", "accepted": "passed"}


class Plan(Struct, frozen=True):
    """The checks of a spec. pytest collects them before anything is matched."""

    name: str
    """The test ids start with this: the file, and the candidate if it has a name."""
    spec: Spec
    checks: Sequence[Check]
    error: str | None = None
    """It says why `each` could not be expanded. The checks then have that word as a name."""
    candidate: str | None = None
    classes: Sequence[str] = ()
    videos: Sequence[str] = ()
    """`each` stood for these classes and videos. Either is empty if it was not needed."""

    def inputs_in(self, dataset: Dataset) -> list[GateInput]:
        """Lists the data that the checks are judged on. It skips checks with an unknown name."""
        known = (check for check in self.checks if not check.unknown_name_in(dataset))
        return list(dict.fromkeys(check.input_in(dataset) for check in known))

    def result_of(self, check: Check, outcome: Outcome, message: str) -> GateResult:
        """Gives a check's result with nothing measured yet."""
        return GateResult(
            id=f"{self.name}::{check.id}",
            outcome=outcome,
            value=None,
            limit=None if check.limit.is_share else float(check.limit.value),
            key=str(check.key),
            metric=check.key.metric.name,
            unit=check.key.metric.unit,
            class_name=check.class_name or ALL,
            size=check.size or ALL,
            slice=check.slice or ALL,
            line=check.place.line,
            message=message,
            average=check.gate.average,
            fppi=check.gate.fppi,
            video=check.video or ALL,
            percentile=check.gate.percentile,
        )


def expand_gates(spec: Spec, classes: Sequence[str], videos: Sequence[str] = ()) -> list[Check]:
    """Gives the spec's checks, with those of one class together. Raises SpecError."""
    checks: dict[str, Check] = {}
    for gate in spec.gates:
        axes = [
            _entries(gate.classes, _but_excepted(gate, classes)),
            _entries(gate.sizes, spec.sizes),
            _entries(gate.slices, spec.slices),
            _entries(gate.videos, videos),
        ]
        if len(checks) + math.prod(map(len, axes)) * len(gate.limits) > MAX_CHECKS:
            raise SpecError(
                f"{gate.at()}: with this gate, the spec is over the limit of {MAX_CHECKS:,} tests. "
                "Remove an `each`, or list only the classes that matter."
            )
        options = replace(gate.options, video=spec.video_rules)
        for scope, limit in itertools.product(itertools.product(*axes), gate.limits):
            (class_name, size, slice_name, video), written = zip(*scope, strict=True)
            check = Check(gate, limit, class_name, size, slice_name, video, written, options)
            if (first := checks.setdefault(check.id, check)) is not check:
                raise SpecError(_collision(first, check))
    groups: dict[str, list[Check]] = {}
    for check in checks.values():
        groups.setdefault(check.group, []).append(check)
    return list(itertools.chain(*groups.values()))


def _but_excepted(gate: Gate, classes: Sequence[str]) -> list[str]:
    for name in gate.excepted if list(classes) != [EACH] else ():
        if name not in classes:
            raise SpecError(f"{gate.at('except')}: {unknown_name('class', name, classes)}")
    if not (kept := [name for name in classes if name not in gate.excepted]):
        raise SpecError(f"{gate.at('except')}: `except` leaves no class to gate.")
    return kept


def _entries(written: Sequence[str], known: Collection[str]) -> list[tuple[str | None, str]]:
    meanings: dict[str, Collection[str | None]] = {ALL: [None], EACH: known}
    return [(name, entry) for entry in written for name in meanings.get(entry, [entry])]


def _collision(first: Check, second: Check) -> str:
    if first.class_name != second.class_name:
        both = (first.class_name, second.class_name)
        names = " and ".join(repr(name) if name else "the pool of all" for name in both)
        remedy = f"The classes {names} give the same id. Rename one under `classes`."
    elif first.gate is second.gate:
        remedy = "List each scope only once, and give the sizes, slices and videos different names."
    else:
        remedy = "Give one of the gates a `name`."
    is_inherited = first.place.path != second.place.path
    again = "is already made " + (
        f"at {first.place}" if is_inherited else f"on line {first.place.line}"
    )
    return f"{second.place}: the test id {second.id} {again}. {remedy}"
