"""Evaluates a spec when the first of its gates is set up, and hands each gate its result."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import pytest
from msgspec.structs import replace

from pytest_detgate.core.errors import Place
from pytest_detgate.gates.checks import Check, Plan
from pytest_detgate.inference import ModelHost
from pytest_detgate.pipeline import Request, make_plans, run_plans
from pytest_detgate.plugin.fixtures import LabelsChanged, model_host
from pytest_detgate.plugin.workspace import WORKSPACE, SpecKey
from pytest_detgate.reports.problems import problems_of, without_repeats
from pytest_detgate.reports.text import gate_text
from pytest_detgate.result import GateResult, SpecResult, as_json
from pytest_detgate.spec import load_specs, own_model

_MOST_LISTED = (10, 100, 10_000)  # These apply by default, with -v and with -vv.


class SpecRun:
    """One spec file in one pytest run. ``selected`` gives the gates that will run, of all specs."""

    def __init__(
        self, node: pytest.Collector, selected: Callable[[], Sequence[tuple[Candidate, Check]]]
    ) -> None:
        self.node, self.selected = node, selected
        self._config, self._workspace = node.config, node.config.stash[WORKSPACE]
        self._crash: Exception | None = None

    @cached_property
    def candidates(self) -> list[Candidate]:
        """Raises SpecError."""
        written, folder = self._option("predictions") or (), self._config.invocation_params.dir
        specs = load_specs(self.node.path, [folder / Path(path).expanduser() for path in written])
        plans = make_plans(specs, self._workspace.loader(), self.node.nodeid)
        return [Candidate(self, plan, position) for position, plan in enumerate(plans)]

    @cached_property
    def own_model(self) -> set[str]:
        return own_model(self.node.path)

    def evaluate(self, request: pytest.FixtureRequest) -> None:
        """Gives each candidate that has a selected gate its result."""
        if self._crash:
            raise self._crash
        chosen = [candidate for candidate in self.candidates if candidate.selected]

        def run() -> list[SpecResult]:
            jobs = [self._job(candidate, request) for candidate in chosen]
            try:
                return self._results_of(jobs)
            except LabelsChanged as error:
                return self._results_of(
                    [(replace(plan, error=str(error)), host, own) for plan, host, own in jobs]
                )

        try:
            workspace, path = self._workspace, self.node.path
            results = (
                _once_across_workers(workspace.folder(), path, run)
                if workspace.is_worker
                else run()
            )
        except Exception as crash:  # Each gate shows this bug, but it happens only once.
            self._crash = crash
            raise
        for candidate, result in zip(chosen, results, strict=True):
            candidate.result = result

    def _results_of(self, jobs: Sequence[tuple[Plan, ModelHost, Request]]) -> list[SpecResult]:
        judged = run_plans(jobs, self._workspace.loader())
        return [one.with_mistakes() if self._option("mistakes") else one.result for one in judged]

    def _job(
        self, candidate: Candidate, request: pytest.FixtureRequest
    ) -> tuple[Plan, ModelHost, Request]:
        plan = candidate.plan
        wanted = Request(
            update=self._option("update"),
            selected={check.id for check in candidate.selected},
            most_listed=_MOST_LISTED[min(max(self._config.getoption("verbose"), 0), 2)],
            evidence=self._option("html") is not None,
            tune=self._option("tune"),
        )
        plan = replace(plan, error=self._mixed_models() or plan.error)
        return plan, model_host(plan.spec, request), wanted

    def _mixed_models(self) -> str | None:
        """Refuses an update that would store one model as the baseline of several."""
        if not (self._option("update") and self._option("predictions")):
            return None
        runs = (candidate.run for candidate, _ in self.selected())
        if (other := next((run for run in runs if run.own_model != self.own_model), None)) is None:
            return None
        return (
            "--detgate-update would store the model of --detgate-predictions for every spec, but "
            f"{Place(self.node.path)} and {Place(other.node.path)} name different `predictions`. "
            "Give pytest the path of the one spec that this model is for."
        )

    def _option(self, name: str) -> Any:
        return self._config.getoption(f"detgate_{name}")


class Candidate:
    """The gates of one model under test. A spec with `predictions` has one of these."""

    result: SpecResult | None = None
    is_reported = False

    def __init__(self, run: SpecRun, plan: Plan, position: int) -> None:
        self.run, self.plan, self.file_id = run, plan, run.node.nodeid
        self.key: SpecKey = str(run.node.path), position, plan.name
        self.positions = {check: position for position, check in enumerate(plan.checks)}
        self.gate_ids = [f"{plan.name}::{check.id}" for check in plan.checks]

    @cached_property
    def selected(self) -> list[Check]:
        # pytest may collect one file twice, and then the gates belong to different objects.
        return [check for candidate, check in self.run.selected() if candidate.key == self.key]

    def gate_result(self, check: Check, request: pytest.FixtureRequest) -> GateResult:
        """Gives one gate's result. The first call evaluates the whole spec."""
        if self.result is None:
            self.run.evaluate(request)
        return self._results[check.id]

    @property
    def waived(self) -> int | None:
        """Counts the mistakes that were waived, if the spec has waivers."""
        waivers = self.result and self.result.record and self.result.record.waivers
        return waivers.misses + waivers.false_positives if waivers else None

    def failure_of(self, gate: GateResult) -> tuple[str, list[str]]:
        """Gives a red gate's text, and the problems that it is the one gate to show in full."""
        assert self.result
        first = {problem: self._first_with[problem] for problem in problems_of(self.result, gate)}
        shown_at = {
            problem: self.result.name_of(other)
            for problem, other in first.items()
            if other.id != gate.id
        }
        in_full = [problem for problem in first if problem not in shown_at]
        return gate_text(without_repeats(self.result, gate, shown_at)), in_full

    @cached_property
    def _results(self) -> dict[str, GateResult]:
        assert self.result
        return {self.result.name_of(gate): gate for gate in self.result.gates}

    @cached_property
    def _first_with(self) -> dict[str, GateResult]:
        """Maps each problem to the first selected gate that has it. Every worker agrees on it."""
        assert self.result
        first: dict[str, GateResult] = {}
        for gate in (self._results[check.id] for check in self.selected):
            for problem in problems_of(self.result, gate):
                first.setdefault(problem, gate)
        return first


def _once_across_workers(
    folder: Path, spec: Path, run: Callable[[], list[SpecResult]]
) -> list[SpecResult]:
    """The first xdist worker to arrive evaluates the spec, and the others read its results."""
    from filelock import FileLock

    shared = folder / f"{hashlib.sha256(bytes(spec)).hexdigest()}.json"
    with FileLock(shared.with_suffix(".lock")):
        if shared.exists():
            return msgspec.json.decode(shared.read_bytes(), type=list[SpecResult])
        results = run()
        # A worker that dies while writing must not leave half a result.
        partial = shared.with_suffix(".part")
        partial.write_bytes(as_json(results).encode())
        partial.replace(shared)
        return results
