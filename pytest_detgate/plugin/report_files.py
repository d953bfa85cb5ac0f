"""The files that --detgate-json, --detgate-html and --detgate-markdown ask for."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from pytest_detgate.plugin.options import REPORTS, is_spec

if TYPE_CHECKING:
    from pytest_detgate.result import RunResult


class ReportFiles:
    """Opened before the run, so that a bad path costs no time and no stale verdict survives."""

    def __init__(self, config: pytest.Config) -> None:
        self.renderers: dict[Path, Callable[[RunResult], str]] = {}
        for kind in REPORTS:
            option, written = f"--detgate-{kind}", config.getoption(f"detgate_{kind}")
            if written is None:
                continue
            path = config.invocation_params.dir / Path(written).expanduser()
            if path in self.renderers or is_spec(path, config) or _is_data(path):
                raise pytest.UsageError(f"{option} would overwrite {written}. Name another file.")
            try:
                module = import_module(f"pytest_detgate.reports.{kind}")
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(b"")
            except ModuleNotFoundError as error:
                raise pytest.UsageError(
                    f"{option} needs {error.name}. Install pytest-detgate with its `{kind}` "
                    f"extra: pip install '.[{kind}]' in its clone."
                ) from None
            except OSError as error:
                raise pytest.UsageError(f"{option}: {written}: {error.strerror}.") from None
            self.renderers[path] = getattr(module, f"render_{kind}")

    def write(self, run: RunResult) -> Iterator[str]:
        """Gives a message for each file that could not be written."""
        for path, render in self.renderers.items():
            try:
                path.write_bytes(render(run).encode(errors="backslashreplace"))
            except OSError as error:
                yield f"{path} could not be written: {error.strerror}."


def _is_data(path: Path) -> bool:
    """A stored baseline or a COCO file, as when the wrong option is given the predictions."""
    if path.name.endswith(".baseline.json"):
        return True
    if path.suffix != ".json" or not os.access(path, os.R_OK) or not path.is_file():
        return False
    with path.open("rb") as file:
        return re.search(rb'"(bbox|file_name)"\s*:', file.read(65_536)) is not None
