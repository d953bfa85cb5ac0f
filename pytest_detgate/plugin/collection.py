"""This module defines the nodes that pytest collects from a spec: the file, its classes and its
gates.
"""

from __future__ import annotations

import hashlib
import itertools
import types
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import pytest
from msgspec.structs import replace

from pytest_detgate.core.errors import SpecError
from pytest_detgate.gates.checks import Check, Plan
from pytest_detgate.pipeline import Request, make_plan, run_plan
from pytest_detgate.plugin.fixtures import model_host, watch_fixtures
from pytest_detgate.plugin.workspace import WORKSPACE
from pytest_detgate.reports.text import gate_text, inert
from pytest_detgate.result import GateResult, Outcome, SpecResult
from pytest_detgate.spec import load_spec
from pytest_detgate.spec.section import ALL

_MOST_LISTED = (10, 100, 10_000)  # These apply by default, with -v and with -vv.


class SpecFile(pytest.Module):
    """This node is a spec. It is an empty Module, as module-scoped fixtures need one."""

    result: SpecResult | None = None
    crash: Exception | None = None
    is_reported = False

    def __init__(self, **node: Any) -> None:
        super().__init__(**node)
        self.obj = types.ModuleType(self.name)

    @cached_property
    def plan(self) -> Plan:
        predictions = self.config.getoption("detgate_predictions")
        if predictions is not None:
            predictions = self.config.invocation_params.dir / Path(predictions).expanduser()
        loader = self.config.stash[WORKSPACE].loader()
        return make_plan(load_spec(self.path, predictions), loader, self.nodeid)

    @cached_property
    def positions(self) -> dict[Check, int]:
        return {check: position for position, check in enumerate(self.plan.checks)}

    def collect(self) -> Iterator[pytest.Collector]:
        try:
            plan = self.plan
        except SpecError as error:
            raise self.CollectError(inert(str(error))) from None
        watch_fixtures(plan.spec, self.config)
        for mark in sorted({mark for gate in plan.spec.gates for mark in gate.marks}):
            self.config.addinivalue_line("markers", f"{mark}: a mark from a detgate spec.")
        for name, checks in itertools.groupby(plan.checks, lambda check: check.group):
            yield ClassGates.from_parent(self, name=name, checks=list(checks))

    def gate_result(self, check: Check, request: pytest.FixtureRequest) -> GateResult:
        """This gives one gate's result. The first call evaluates the whole spec."""
        if self.crash:
            raise self.crash
        if self.result is None:
            try:
                self.result = self._evaluate(request)
            except Exception as crash:  # Each gate shows this bug, but it happens only once.
                self.crash = crash
                raise
        return self._results_by_id[f"{self.nodeid}::{check.id}"]

    @cached_property
    def _results_by_id(self) -> dict[str, GateResult]:
        assert self.result
        return {gate.id: gate for gate in self.result.gates}

    def _evaluate(self, request: pytest.FixtureRequest) -> SpecResult:
        config, workspace = self.config, self.config.stash[WORKSPACE]
        items = (item for item in self.session.items if isinstance(item, GateItem))
        wanted = Request(
            update=config.getoption("detgate_update"),
            selected={item.check.id for item in items if item.path == self.path},
            most_listed=_MOST_LISTED[min(max(config.getoption("verbose"), 0), 2)],
            evidence=config.getoption("detgate_html") is not None,
        )

        def run() -> SpecResult:
            host = model_host(self.plan.spec, request)
            return run_plan(self.plan, workspace.loader(), host, wanted)

        return (
            _once_across_workers(workspace.folder(), self.path, run)
            if workspace.is_worker
            else run()
        )


class ClassGates(pytest.Collector):
    """This node groups the gates of one class of objects."""

    def __init__(self, *, checks: Sequence[Check], **node: Any) -> None:
        super().__init__(**node)
        self.checks = checks

    def collect(self) -> Iterator[pytest.Item]:
        for check in self.checks:
            yield GateItem.from_parent(self, name=check.name, callobj=_needs, check=check)


def _needs(request: pytest.FixtureRequest) -> None:
    """This stands in for a test function. Its signature tells pytest what a gate needs."""


class GateItem(pytest.Function):
    """This test item is one check of a gate. It is a Function, so that fixtures work.

    A problem with the data is an error of its set-up, and only a breached limit is a failure.
    """

    result: GateResult | None = None

    def __init__(self, *, check: Check, **node: Any) -> None:
        super().__init__(**node)
        self.check = check
        scope = {"cls": check.class_name, "size": check.size, "slice": check.slice}
        self.add_marker(pytest.mark.detgate(**{key: name or ALL for key, name in scope.items()}))
        for mark in check.gate.marks:
            self.add_marker(mark)

    @property
    def file(self) -> SpecFile:
        file = self.getparent(SpecFile)
        assert file
        return file

    def reportinfo(self) -> tuple[Path, int, str]:
        # With -v, pytest would print each dot as `::` if the node id ended in this title.
        title = f"{self.check.id} " if "." in self.check.id else self.check.id
        return self.path, (self.check.place.line or 1) - 1, title

    def setup(self) -> None:
        skip = None
        try:
            super().setup()
        except (pytest.skip.Exception, pytest.xfail.Exception) as error:
            skip = f"{self.check.place}: a fixture skipped ({error.msg}), so nothing was checked."
        if skip:
            remedy = "To leave gates out, deselect them with -m or -k."
            pytest.fail(inert(f"{skip} {remedy}"), pytrace=False)
        if self.config.getoption("setuponly", False):
            return
        request: Any = self.funcargs["request"]
        self.result = result = self.file.gate_result(self.check, request)
        properties = {"value": result.value, "limit": result.limit}
        self.user_properties += [pair for pair in properties.items() if pair[1] is not None]
        if result.outcome == "error":
            pytest.fail(gate_text(result), pytrace=False)

    def runtest(self) -> None:
        result = self.result
        assert result
        if result.outcome == "skipped":
            pytest.skip(inert(result.message))
        if result.outcome == "xfailed":
            pytest.xfail(inert(f"{result.remark}: {result.message}"))
        if result.outcome != "passed":
            pytest.fail(gate_text(result), pytrace=False)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException]) -> Any:  # type: ignore[override]
        if excinfo.errisinstance(pytest.fail.Exception):
            # The traceback is not shown, and pytest is slow to filter a long one.
            excinfo.traceback = excinfo.traceback[-2:]
        return super().repr_failure(excinfo)

    def complete_detgate_report(self, report: pytest.TestReport) -> None:
        """This corrects pytest's report on the gate, and attaches the record for the `Recorder`."""
        if report.when == "setup" and vars(report).pop("wasxfail", None) is not None:
            report.outcome = "failed"  # An xfail mark from a conftest forgives no error either.
        if report.when == "call" and isinstance(report.longrepr, tuple):
            # pytest would show a skip at a line of this file, and not of the spec.
            report.longrepr = (str(self.path), self.check.place.line or 1, report.longrepr[2])
        vars(report)["detgate"] = self._record(report)

    def _record(self, report: pytest.TestReport) -> dict[str, Any]:
        """The record holds only plain values, because xdist can carry nothing else."""
        file = self.file
        outcome: Outcome = "xfailed" if hasattr(report, "wasxfail") else report.outcome
        if report.failed and report.when != "call":
            outcome = "error"
        gate = self.result
        if gate is None or report.when == "teardown":
            reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else None
            crash = getattr(report.longrepr, "reprcrash", None)
            message = reason or (crash.message if crash else report.longreprtext)
            gate = file.plan.result_of(self.check, outcome, message)
        record: dict[str, Any] = {"file": (str(self.path), file.nodeid)}
        record["position"] = file.positions[self.check]
        record["gate"] = msgspec.json.encode(replace(gate, outcome=outcome)).decode()
        if file.result and not file.is_reported:
            record["result"] = msgspec.json.encode(replace(file.result, gates=())).decode()
            file.is_reported = True
        return record


def _once_across_workers(folder: Path, spec: Path, run: Callable[[], SpecResult]) -> SpecResult:
    """The first xdist worker to arrive evaluates the spec, and the others read its result."""
    from filelock import FileLock

    shared = folder / f"{hashlib.sha256(bytes(spec)).hexdigest()}.json"
    with FileLock(shared.with_suffix(".lock")):
        if shared.exists():
            return msgspec.json.decode(shared.read_bytes(), type=SpecResult)
        result = run()
        # A worker that dies while writing must not leave half a result.
        partial = shared.with_suffix(".part")
        partial.write_bytes(msgspec.json.encode(result))
        partial.replace(shared)
        return result
