"""The pytest entry point. Every pytest run imports it, so it loads the rest only for a spec."""

from __future__ import annotations

import gc
import sys
from collections.abc import Generator, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

import pytest

from pytest_detgate.plugin.options import add_options, check_options, is_spec


class _PlainImports:
    """pytest rewrites the asserts of a plugin's whole package, and so ignores the bytecode that
    pip compiled. In a fresh CI job that takes longer than most evaluations."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        return PathFinder.find_spec(name, path) if name.startswith("pytest_detgate.") else None


def pytest_addoption(parser: pytest.Parser) -> None:
    add_options(parser)


def pytest_configure(config: pytest.Config) -> None:
    check_options(config)
    finder = _PlainImports()
    sys.meta_path.insert(0, finder)
    config.add_cleanup(lambda: sys.meta_path.remove(finder))

    from pytest_detgate.plugin.recorder import Recorder
    from pytest_detgate.plugin.workspace import WORKSPACE, Workspace

    config.addinivalue_line("markers", "detgate(cls, size, slice): a gate from a detgate spec.")
    config.stash[WORKSPACE] = Workspace(config)
    config.pluginmanager.register(config.stash[WORKSPACE], "detgate-workspace")
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Recorder(config), "detgate-recorder")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if not is_spec(file_path, parent.config):
        return None
    if "pytest_detgate.plugin.collection" not in sys.modules:
        _import_the_rest()
    from pytest_detgate.plugin.collection import SpecFile

    return SpecFile.from_parent(parent, path=file_path)


def _import_the_rest() -> None:
    """Modules are many objects and no garbage. Keeping the collector away from them, now and
    later, saves a sixth of a short run."""
    collects = gc.isenabled()
    gc.disable()
    try:
        # From the bottom up: deeply nested imports make Python 3.11 remap its stack over and over.
        for module in ("spec", "dataset", "pipeline", "plugin.collection"):
            import_module(f"pytest_detgate.{module}")
        gc.freeze()
    finally:
        if collects:
            gc.enable()


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Results ride on pytest's own reports, which reach the recorder from xdist workers too."""
    report = yield
    if hasattr(item, "detgate_record") and (report.when == "call" or not report.passed):
        if report.when == "setup" and vars(report).pop("wasxfail", None) is not None:
            report.outcome = "failed"  # An xfail mark from a conftest forgives no error either.
        vars(report)["detgate"] = item.detgate_record(report)
    return report
