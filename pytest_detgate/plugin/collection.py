"""The nodes that pytest collects from a spec: the file, its classes and its gates."""

from __future__ import annotations

import hashlib
import itertools
import os
import types
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import pytest
from msgspec.structs import replace

from pytest_detgate.core.errors import Place, SpecError
from pytest_detgate.core.yaml import load_yaml
from pytest_detgate.gates.checks import Check, Plan
from pytest_detgate.pipeline import Request, make_plan, run_plan
from pytest_detgate.plugin.fixtures import model_host, watch_fixtures
from pytest_detgate.plugin.workspace import WORKSPACE
from pytest_detgate.reports.contents import item_name
from pytest_detgate.reports.problems import problems_of, without_repeats
from pytest_detgate.reports.text import gate_text, inert
from pytest_detgate.result import GateResult, Outcome, SpecResult
from pytest_detgate.spec import load_spec
from pytest_detgate.spec.section import ALL

_MOST_LISTED = (10, 100, 10_000)  # These apply by default, with -v and with -vv.


class SpecFile(pytest.Module):
    """The node of a spec. It is an empty Module, as module-scoped fixtures need one."""

    result: SpecResult | None = None
    crash: Exception | None = None
    is_reported = False

    def __init__(self, **node: Any) -> None:
        super().__init__(**node)
        self.obj = types.ModuleType(self.name)

    @cached_property
    def plan(self) -> Plan:
        [predictions] = self.config.getoption("detgate_predictions") or [None]
        if predictions is not None:
            predictions = self.config.invocation_params.dir / Path(predictions).expanduser()
        loader = self.config.stash[WORKSPACE].loader()
        return make_plan(load_spec(self.path, predictions), loader, self.nodeid)

    @cached_property
    def positions(self) -> dict[Check, int]:
        return {check: position for position, check in enumerate(self.plan.checks)}

    def detgate_ids(self) -> list[str]:
        """Gives the id of every gate. A fault in the spec is left for `collect` to report."""
        try:
            return [f"{self.nodeid}::{check.id}" for check in self.plan.checks]
        except Exception:
            return []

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
        """Gives one gate's result. The first call evaluates the whole spec."""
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

    def failure_of(self, gate: GateResult) -> tuple[str, list[str]]:
        """Gives a red gate's text, and the problems that it is the one gate to show in full."""
        assert self.result
        first = {problem: self._first_with[problem] for problem in problems_of(self.result, gate)}
        shown_at = {
            problem: item_name(self.result, other)
            for problem, other in first.items()
            if other.id != gate.id
        }
        in_full = [problem for problem in first if problem not in shown_at]
        return gate_text(without_repeats(self.result, gate, shown_at)), in_full

    @cached_property
    def _first_with(self) -> dict[str, GateResult]:
        """Maps each problem to the first selected gate that has it. Every worker agrees on it."""
        assert self.result
        first: dict[str, GateResult] = {}
        for check in self._selected:
            gate = self._results_by_id[f"{self.nodeid}::{check.id}"]
            for problem in problems_of(self.result, gate):
                first.setdefault(problem, gate)
        return first

    @cached_property
    def _selected(self) -> list[Check]:
        return [item.check for item in self._every_gate() if item.path == self.path]

    def _every_gate(self) -> Iterator[GateItem]:
        return (item for item in self.session.items if isinstance(item, GateItem))

    def _mixed_models(self) -> str | None:
        """Refuses an update that would store one model as the baseline of several."""
        if not all(map(self.config.getoption, ("detgate_update", "detgate_predictions"))):
            return None
        files = dict.fromkeys(item.file for item in self._every_gate())
        first = next(iter(files))
        other = next((file for file in files if file._own_model != first._own_model), None)
        if other is None:
            return None
        return (
            "--detgate-update would store the model of --detgate-predictions for every spec, but "
            f"{Place(first.path)} and {Place(other.path)} name different `predictions`. Give "
            "pytest the path of the one spec that this model is for."
        )

    @cached_property
    def _own_model(self) -> str | None:
        """Gives the path that --detgate-predictions replaces. It need not exist here."""
        written: Any = load_yaml(self.path)
        path = written["predictions"].get("onnx") or written["predictions"].get("path")
        if not isinstance(path, str):
            return None
        return os.path.realpath(self.path.parent / os.path.expandvars(os.path.expanduser(path)))

    def _evaluate(self, request: pytest.FixtureRequest) -> SpecResult:
        config, workspace = self.config, self.config.stash[WORKSPACE]
        wanted = Request(
            update=config.getoption("detgate_update"),
            selected={check.id for check in self._selected},
            most_listed=_MOST_LISTED[min(max(config.getoption("verbose"), 0), 2)],
            evidence=config.getoption("detgate_html") is not None,
        )

        def run() -> SpecResult:
            host = model_host(self.plan.spec, request)
            plan = replace(self.plan, error=self._mixed_models() or self.plan.error)
            return run_plan(plan, workspace.loader(), host, wanted)

        return (
            _once_across_workers(workspace.folder(), self.path, run)
            if workspace.is_worker
            else run()
        )


class MisnamedSpec(pytest.File):
    """A file that looks like a spec, and whose gates would never run under this name."""

    def collect(self) -> Iterator[pytest.Item]:
        patterns = " or ".join(self.config.getini("detgate_files"))
        message = (
            f"{Place(self.path)}: has `gates`, but they would never run, as specs are named "
            f"{patterns}. Rename it, or add its name to the ini option `detgate_files`. If it is "
            "not meant to run, take `detgate` out of its name, or pass it to --ignore."
        )
        raise self.CollectError(inert(message))


class ClassGates(pytest.Collector):
    """Groups the gates of one class of objects."""

    def __init__(self, *, checks: Sequence[Check], **node: Any) -> None:
        super().__init__(**node)
        self.checks = checks

    def collect(self) -> Iterator[pytest.Item]:
        for check in self.checks:
            yield GateItem.from_parent(self, name=check.name, callobj=_needs, check=check)


def _needs(request: pytest.FixtureRequest) -> None:
    """Stands in for a test function. Its signature tells pytest what a gate needs."""


class GateItem(pytest.Function):
    """One check of a gate. It is a Function, so that fixtures work.

    A problem with the data is an error of its set-up, and only a breached limit is a failure.
    """

    result: GateResult | None = None
    in_full: Sequence[str] = ()
    """The problems that this gate's failure is the one to show."""

    def __init__(self, *, check: Check, **node: Any) -> None:
        super().__init__(**node)
        self.check = check
        scope = {"cls": check.class_name, "size": check.size, "slice": check.slice}
        scope["video"] = check.video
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
            self._fail(result)

    def runtest(self) -> None:
        result = self.result
        assert result
        if result.outcome == "skipped":
            pytest.skip(inert(result.message))
        if result.outcome == "xfailed":
            pytest.xfail(inert(f"{result.remark}: {result.message}"))
        if result.outcome != "passed":
            self._fail(result)

    def _fail(self, result: GateResult) -> None:
        text, self.in_full = self.file.failure_of(result)
        pytest.fail(text, pytrace=False)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException]) -> Any:  # type: ignore[override]
        if excinfo.errisinstance(pytest.fail.Exception):
            # The traceback is not shown, and pytest is slow to filter a long one.
            excinfo.traceback = excinfo.traceback[-2:]
        return super().repr_failure(excinfo)

    def complete_detgate_report(self, report: pytest.TestReport) -> None:
        """Corrects pytest's report on the gate, and attaches the record for the `Recorder`."""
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
        gate, in_full, raised = self.result, list(self.in_full), None
        if gate is None or report.when == "teardown":
            reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else None
            crash = getattr(report.longrepr, "reprcrash", None)
            message = reason or (crash.message if crash else report.longreprtext)
            gate, in_full = file.plan.result_of(self.check, outcome, message), [*in_full, message]
            raised = f"{crash.path}:{crash.lineno}: {message}" if crash else message
        record: dict[str, Any] = {"file": (str(self.path), file.nodeid), "in_full": in_full}
        record |= {"position": file.positions[self.check], "crash": raised}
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
