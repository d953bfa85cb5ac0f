"""The pytest entry point. Every pytest run imports it, so it loads the rest only for a spec."""

from __future__ import annotations

from collections.abc import Generator
from pathlib import Path

import pytest

from pytest_detgate.plugin.recorder import Recorder
from pytest_detgate.plugin.report_files import REPORTS
from pytest_detgate.plugin.spec_names import DEFAULT_PATTERNS, is_spec
from pytest_detgate.plugin.workspace import WORKSPACE, Workspace

_REQUIRE = "Fail the run if no gate gave a verdict."


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("detgate", "release gates for object detectors")
    group.addoption(
        "--detgate-predictions",
        metavar="PATH",
        help="Use these predictions, or this ONNX model, in place of the spec's.",
    )
    group.addoption(
        "--detgate-update",
        action="store_true",
        help="Store the predictions as the baseline, if the spec's absolute gates pass.",
    )
    group.addoption("--detgate-require", action="store_true", help=_REQUIRE)
    for kind, name in REPORTS.items():
        group.addoption(f"--detgate-{kind}", metavar="PATH", help=f"Write the results as {name}.")
    parser.addini(
        "detgate_files",
        "Glob patterns of the files to collect as specs.",
        type="args",
        default=DEFAULT_PATTERNS,
    )
    parser.addini("detgate_require", _REQUIRE, type="bool", default=False)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "detgate(cls, size, slice): a gate from a detgate spec.")
    config.stash[WORKSPACE] = Workspace(config)
    config.pluginmanager.register(config.stash[WORKSPACE], "detgate-workspace")
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Recorder(config), "detgate-recorder")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if not is_spec(file_path, parent.config):
        return None
    from pytest_detgate.plugin.collection import SpecFile

    return SpecFile.from_parent(parent, path=file_path)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Results ride on pytest's own reports, which reach the recorder from xdist workers too."""
    report = yield
    if hasattr(item, "detgate_record") and (report.when == "call" or not report.passed):
        vars(report)["detgate"] = item.detgate_record(report)
    return report
