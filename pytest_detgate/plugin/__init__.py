"""The pytest entry point.

Every pytest run imports this module, so it imports the heavy code only when it meets a spec.
"""

from __future__ import annotations

from collections.abc import Generator
from pathlib import Path

import pytest

from pytest_detgate.plugin.options import add_options, check_options, is_misnamed_spec, is_spec
from pytest_detgate.plugin.recorder import Recorder
from pytest_detgate.plugin.workspace import WORKSPACE, Workspace


def pytest_addoption(parser: pytest.Parser) -> None:
    add_options(parser)


def pytest_configure(config: pytest.Config) -> None:
    check_options(config)
    config.addinivalue_line(
        "markers", "detgate(cls, size, slice, video): a gate from a detgate spec."
    )
    workspace = config.stash[WORKSPACE] = Workspace(config)
    config.pluginmanager.register(workspace, "detgate-workspace")
    if not workspace.is_worker:
        config.pluginmanager.register(Recorder(config), "detgate-recorder")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    is_named = is_spec(file_path, parent.config)
    if not is_named and not is_misnamed_spec(file_path):
        return None
    from pytest_detgate.plugin.collection import MisnamedSpec, SpecFile

    return (SpecFile if is_named else MisnamedSpec).from_parent(parent, path=file_path)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """A gate's result travels on pytest's own report, which also arrives from xdist workers."""
    report = yield
    if hasattr(item, "complete_detgate_report") and (report.when == "call" or not report.passed):
        item.complete_detgate_report(report)
    return report
