"""The nodes that pytest collects from a spec: the file, its candidates, classes and gates."""

from __future__ import annotations

import itertools
import types
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest
from msgspec.structs import replace

from pytest_detgate.core.errors import Place, SpecError
from pytest_detgate.core.wording import as_id
from pytest_detgate.gates.checks import Check
from pytest_detgate.plugin.evaluation import Candidate, SpecRun
from pytest_detgate.plugin.fixtures import watch_fixtures
from pytest_detgate.plugin.workspace import SpecKey
from pytest_detgate.reports.text import inert
from pytest_detgate.result import GateResult, Outcome, as_json
from pytest_detgate.spec.section import ALL


class SpecFile(pytest.Module):
    """The node of a spec. It is an empty Module, as module-scoped fixtures need one."""

    def __init__(self, **node: Any) -> None:
        super().__init__(**node)
        self.obj = types.ModuleType(self.name)
        self.run = SpecRun(self, lambda: [item.gate for item in self._gates_of_session()])

    def _gates_of_session(self) -> Iterator[GateItem]:
        return (item for item in self.session.items if isinstance(item, GateItem))

    def detgate_ids(self) -> dict[SpecKey, list[str]]:
        """Gives the id of every gate. A fault in the spec is left for `collect` to report."""
        try:
            return {candidate.key: candidate.gate_ids for candidate in self.run.candidates}
        except Exception:
            return {(str(self.path), 0, self.nodeid): []}

    def collect(self) -> Iterator[pytest.Collector]:
        try:
            candidates = self.run.candidates
        except SpecError as error:
            raise self.CollectError(inert(str(error))) from None
        for mark in sorted({mark for gate in candidates[0].plan.spec.gates for mark in gate.marks}):
            self.config.addinivalue_line("markers", f"{mark}: a mark from a detgate spec.")
        for candidate in candidates:
            watch_fixtures(candidate.plan.spec, self.config)
            if name := candidate.plan.candidate:
                yield CandidateGates.from_parent(self, name=as_id(name), candidate=candidate)
            else:
                yield from _by_class(self, candidate)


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


class CandidateGates(pytest.Collector):
    """Groups the gates of one named candidate."""

    def __init__(self, *, candidate: Candidate, **node: Any) -> None:
        super().__init__(**node)
        self.candidate = candidate

    def collect(self) -> Iterator[pytest.Collector]:
        return _by_class(self, self.candidate)


def _by_class(parent: pytest.Collector, candidate: Candidate) -> Iterator[pytest.Collector]:
    for name, checks in itertools.groupby(candidate.plan.checks, lambda check: check.group):
        gates = [(candidate, check) for check in checks]
        yield ClassGates.from_parent(parent, name=name, gates=gates)


class ClassGates(pytest.Collector):
    """Groups the gates of one class of objects."""

    def __init__(self, *, gates: Sequence[tuple[Candidate, Check]], **node: Any) -> None:
        super().__init__(**node)
        self.gates = gates

    def collect(self) -> Iterator[pytest.Item]:
        for gate in self.gates:
            yield GateItem.from_parent(self, name=gate[1].name, callobj=_needs, gate=gate)


def _needs(request: pytest.FixtureRequest) -> None:
    """Stands in for a test function. Its signature tells pytest what a gate needs."""


class GateItem(pytest.Function):
    """One check of a gate. It is a Function, so that fixtures work.

    A problem with the data is an error of its set-up, and only a breached limit is a failure.
    """

    result: GateResult | None = None
    in_full: Sequence[str] = ()
    """The problems that this gate's failure is the one to show."""

    def __init__(self, *, gate: tuple[Candidate, Check], **node: Any) -> None:
        super().__init__(**node)
        self.gate = gate
        self.candidate, self.check = _, check = gate
        scope = {"cls": check.class_name, "size": check.size, "slice": check.slice}
        scope["video"] = check.video
        self.add_marker(pytest.mark.detgate(**{key: name or ALL for key, name in scope.items()}))
        for mark in check.gate.marks:
            self.add_marker(mark)

    def reportinfo(self) -> tuple[Path, int, str]:
        # With -v, pytest would print each dot as `::` if the node id ended in this title.
        title, place = self.nodeid.removeprefix(f"{self.candidate.file_id}::"), self.check.place
        line = place.line if place.line and Path(place.path) == self.path else 1
        return self.path, line - 1, f"{title} " if "." in title else title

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
        self.result = result = self.candidate.gate_result(self.check, request)
        properties = {"value": result.value, "limit": result.limit, "waived": self.candidate.waived}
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
        text, self.in_full = self.candidate.failure_of(result)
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
            place = self.check.place
            report.longrepr = (str(place.path), place.line or 1, report.longrepr[2])
        vars(report)["detgate"] = self._record(report)

    def _record(self, report: pytest.TestReport) -> dict[str, Any]:
        """The record holds only plain values, because xdist can carry nothing else."""
        own = self.candidate
        outcome: Outcome = "xfailed" if hasattr(report, "wasxfail") else report.outcome
        if report.failed and report.when != "call":
            outcome = "error"
        gate, in_full, raised = self.result, list(self.in_full), None
        if gate is None or report.when == "teardown":
            reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else None
            crash = getattr(report.longrepr, "reprcrash", None)
            message = reason or (crash.message if crash else report.longreprtext)
            gate, in_full = own.plan.result_of(self.check, outcome, message), [*in_full, message]
            raised = f"{crash.path}:{crash.lineno}: {message}" if crash else message
        record: dict[str, Any] = {"file": own.key, "in_full": in_full}
        record |= {"position": own.positions[self.check], "crash": raised}
        record["gate"] = as_json(replace(gate, outcome=outcome))
        if own.result and not own.is_reported:
            record["result"] = as_json(replace(own.result, gates=()))
            own.is_reported = True
        return record
