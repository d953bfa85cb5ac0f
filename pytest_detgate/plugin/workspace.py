"""Holds what the specs of one pytest run share, across xdist workers too."""

from __future__ import annotations

import os
import tempfile
import time
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import pytest

from pytest_detgate.core.progress import watched_terminal

if TYPE_CHECKING:
    from pytest_detgate.dataset import Loader

SpecKey = tuple[str, int, str]
"""A spec's candidate is known by the spec's path, its own position there, and its node id."""


class Workspace:
    """A pytest plugin that owns the run's temporary folder, its data loader and its terminal."""

    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.started = time.time()
        self.terminal: TextIO | None = None
        self.gate_ids: dict[SpecKey, list[str]] = {}
        """Holds every gate of each collected spec, whether it is selected or not."""
        # These are not properties, since pytest 8.0 reads every attribute of a plugin.
        self.folder = cache(self._make_folder)
        self.loader = cache(self._make_loader)

    @property
    def is_worker(self) -> bool:
        return hasattr(self.config, "workerinput")

    def _make_folder(self) -> Path:
        if self.is_worker:
            shared = Path(vars(self.config)["workerinput"]["detgate_folder"])
            shared.mkdir(parents=True, exist_ok=True)  # A remote worker does not share it.
            return shared
        temporary = tempfile.TemporaryDirectory(prefix="detgate-", ignore_cleanup_errors=True)
        self.config.add_cleanup(temporary.cleanup)
        return Path(temporary.name)

    def _make_loader(self) -> Loader:
        from pytest_detgate.dataset import Loader

        return Loader(self.terminal)

    # A fixture or a test may write the data, so nothing that was read before it is used after it.

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self) -> None:
        self.loader.cache_clear()

    def pytest_fixture_post_finalizer(self) -> None:
        self.loader.cache_clear()

    def pytest_runtest_call(self, item: pytest.Item) -> None:
        if not hasattr(item, "complete_detgate_report"):
            self.loader.cache_clear()

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["detgate_folder"] = str(self.folder())

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        # This hook sees even a spec that --lf then passes over without collecting it.
        if hasattr(collector, "detgate_ids"):
            self.gate_ids |= collector.detgate_ids()
            if self.is_worker:
                vars(self.config)["workeroutput"]["detgate_ids"] = self.gate_ids

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self.gate_ids |= getattr(node, "workeroutput", {}).get("detgate_ids", {})

    def pytest_sessionstart(self) -> None:
        # Data is read while pytest captures output, so keep hold of the real terminal now.
        if terminal := watched_terminal():
            self.terminal = os.fdopen(os.dup(2), "w", encoding=terminal.encoding)
            self.config.add_cleanup(self.terminal.close)


WORKSPACE = pytest.StashKey[Workspace]()
