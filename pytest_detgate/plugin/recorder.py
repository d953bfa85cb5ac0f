"""Gathers the run's results, and prints the summary."""

from __future__ import annotations

import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_detgate.plugin.options import is_misnamed_spec, is_spec
from pytest_detgate.plugin.report_files import ReportFiles
from pytest_detgate.plugin.workspace import WORKSPACE, SpecKey

if TYPE_CHECKING:
    from pytest_detgate.result import RunResult, SpecResult

_SECONDS_FOR_GIT = 10


class Recorder:
    """A pytest plugin that gathers each gate's record from pytest's reports.

    Under xdist only the controller has one, so that each file has one writer.
    """

    def __init__(self, config: pytest.Config) -> None:
        self.config, self.workspace = config, config.stash[WORKSPACE]
        self.gates: dict[SpecKey, dict[int, str]] = {}
        self.results: dict[SpecKey, str] = {}
        self.printed: dict[SpecKey, set[str]] = {}
        """Holds the errors and sanity checks that some gate's failure shows in full."""
        self.first_to_crash: dict[str, str] = {}
        """Maps each exception, as from a fixture, to the one gate that shows its traceback."""
        self.errors: list[str] = []
        self.files: ReportFiles | None = None
        self.run: RunResult | None = None
        self.complaints: list[str] = []

    @property
    def runs_tests(self) -> bool:
        dry_options = ("collectonly", "setuponly", "showfixtures", "show_fixtures_per_test")
        return not any(self.config.getoption(option, False) for option in dry_options)

    def pytest_sessionstart(self) -> None:
        if self.runs_tests:
            self.files = ReportFiles(self.config)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed and self._is_of_spec(report):
            self.errors.append(report.longreprtext)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if record := getattr(report, "detgate", None):
            if report.failed and (crash := record["crash"]):
                first = self.first_to_crash.setdefault(crash, report.nodeid)
                if first != report.nodeid:
                    report.longrepr = f"The same error as {first}."
            file: Any = tuple(record["file"])
            self.gates.setdefault(file, {})[record["position"]] = record["gate"]
            if report.failed and self.config.getoption("tbstyle", None) != "no":
                self.printed.setdefault(file, set()).update(record["in_full"])
            if "result" in record:
                self.results[file] = record["result"]
        elif report.failed and self._is_of_spec(report):  # Its xdist worker died.
            self.errors.append(f"{report.nodeid} gave no verdict: {report.longreprtext}")

    def _is_of_spec(self, report: pytest.CollectReport | pytest.TestReport) -> bool:
        path = Path(self.config.rootpath, report.fspath)
        return not report.fspath or is_spec(path, self.config) or is_misnamed_spec(path)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        collected = self.workspace.gate_ids.keys() | self.gates.keys()
        if self.files is None or not (collected or self.files.renderers or self._required_by):
            return
        from pytest_detgate.result import RunResult

        specs = tuple(map(self._spec_result, sorted(self.gates)))
        self.complaints = list(self._complaints(specs, fails_anyway=bool(session.exitstatus)))
        counted_errors, has_every_spec = len(self.errors), not self.errors
        if session.shouldfail or session.exitstatus == pytest.ExitCode.INTERRUPTED:
            has_every_spec &= collected == self.gates.keys()
            self.errors.append("The run stopped early, so some gates may not have run.")
        commit, has_changes = _git_state(self.config.rootpath) if specs else (None, None)
        self.run = RunResult(
            specs,
            errors=tuple(dict.fromkeys(self.errors + self.complaints)),
            deselected_specs=tuple(
                self._spec_result(file)
                for file, ids in sorted(self.workspace.gate_ids.items())
                if ids and file not in self.gates
            ),
            time=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self.workspace.started)),
            commit=commit,
            has_uncommitted_changes=has_changes,
            counted_errors=counted_errors,
        )
        self.complaints += self.files.write(self.run, has_every_spec)
        if self.complaints and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _spec_result(self, file: SpecKey) -> SpecResult:
        from msgspec.json import Decoder
        from msgspec.structs import replace

        from pytest_detgate.result import GateResult, SpecResult

        decode, ran = Decoder(GateResult).decode, self.gates.get(file, {})
        result = SpecResult(file[2], None, ())
        if file in self.results:
            result = Decoder(SpecResult).decode(self.results[file])
        # Whatever kept a gate from running, be it another plugin, it was not checked.
        ids = self.workspace.gate_ids.get(file, ())
        not_run = tuple(gate for position, gate in enumerate(ids) if position not in ran)
        gates = tuple(decode(gate) for _, gate in sorted(ran.items()))
        return replace(result, gates=gates, deselected=not_run if ids else result.deselected)

    @property
    def _required_by(self) -> str | None:
        """Names the option that requires a verdict, such as one that gives predictions."""
        for name in ("require", "predictions", "update"):
            if self.config.getoption(f"detgate_{name}"):
                return f"--detgate-{name}"
        return "detgate_require" if self.config.getini("detgate_require") else None

    def _complaints(self, specs: tuple[SpecResult, ...], fails_anyway: bool) -> Iterator[str]:
        """Yields the reasons why the run must fail even if no test did."""
        outcomes = {gate.outcome for spec in specs for gate in spec.gates}
        # An error says more, unless another plugin has turned it into a skip.
        is_explained = fails_anyway and (self.errors or "error" in outcomes)
        if self._required_by and not (outcomes & {"passed", "failed", "xfailed"} or is_explained):
            patterns = " or ".join(self.config.getini("detgate_files"))
            yield (
                f"{self._required_by}: no gate gave a verdict, so this run fails. Specs are "
                f"named {patterns}; check that, the paths, -k and -m."
            )
        for spec in specs:
            if spec.update == "refused":
                yield f"--detgate-update: the update of {spec.path} was refused, so this run fails."

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self.run is None:
            return
        from pytest_detgate.reports.record import left_out_lines, run_text
        from pytest_detgate.reports.text import inert, record_text, summary_text

        for file, spec in zip(sorted(self.gates), self.run.specs, strict=True):
            terminalreporter.write_sep("-", inert(f"detgate: {spec.path}"))
            for problem in self._not_printed(file, spec):
                terminalreporter.write_line(inert(problem), yellow=True)
            if record := record_text(spec):
                terminalreporter.write_line(record)
            terminalreporter.write_line(summary_text(spec, terminalreporter.verbosity > 0))
            if spec.tuning:
                from pytest_detgate.reports.tuning import tuning_text

                terminalreporter.write_sep("-", inert(f"detgate: {spec.path}, choosing a score"))
                terminalreporter.write_line(tuning_text(spec.tuning))
        for title, text in _side_by_side(self.run):
            terminalreporter.write_sep("-", inert(title))
            terminalreporter.write_line(text)
        if self.run.specs:
            terminalreporter.write_line(run_text(self.run))
        if left_out := list(left_out_lines(self.run)):
            title = "only part was checked" if self.run.specs else "nothing was checked"
            terminalreporter.write_sep("-", f"detgate: {title}", yellow=True, bold=True)
            terminalreporter.write_line(inert("\n".join(left_out)), yellow=True)
        for complaint in self.complaints:
            terminalreporter.write_line(inert(complaint), red=True, bold=True)

    def _not_printed(self, file: SpecKey, spec: SpecResult) -> list[str]:
        """Gives the raised checks and the errors that no gate's failure has shown."""
        from pytest_detgate.reports.problems import problems_of

        problems = [check.message for check in spec.sanity if not check.is_accepted]
        problems += [problem for gate in spec.gates for problem in problems_of(spec, gate)]
        return [one for one in dict.fromkeys(problems) if one not in self.printed.get(file, ())]


def _side_by_side(run: RunResult) -> Iterator[tuple[str, str]]:
    """Gives a title and a table for each spec of which several candidates ran."""
    if any(spec.candidate for spec in run.specs):
        from pytest_detgate.reports.side_by_side import side_by_side
        from pytest_detgate.reports.text import side_by_side_text

        for table in side_by_side(run):
            yield f"detgate: {table.path}, side by side", side_by_side_text(table)


def _git_state(folder: Path) -> tuple[str | None, bool | None]:
    """Gives the commit that is checked out, and whether any tracked file differs from it."""
    commit = re.fullmatch(rb"([0-9a-f]{40,64})\s*", _git(folder, "rev-parse", "HEAD") or b"")
    if commit is None:
        return None, None
    changes = _git(folder, "--no-optional-locks", "status", "--porcelain", "--untracked-files=no")
    return commit[1].decode(), None if changes is None else bool(changes)


def _git(folder: Path, *arguments: str) -> bytes | None:
    """Gives git's output, or None if there is no git or it fails."""
    if (git := shutil.which("git")) is None:
        return None
    try:
        return subprocess.run(
            [git, "-C", str(folder), *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=True,
            timeout=_SECONDS_FOR_GIT,
            close_fds=False,  # Python can then start git without a fork.
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return None
