"""Writes the report files. It refuses to overwrite a spec, a baseline or labels."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from pytest_detgate.plugin.options import REPORTS, is_spec
from pytest_detgate.plugin.workspace import WORKSPACE, Workspace

if TYPE_CHECKING:
    from pytest_detgate.result import RunResult

_BYTES_INSPECTED = 65_536
_BASELINE_START = rb'\W*"version"\s*:\s*\d+\s*,\s*"counts"'
_COCO_KEY = rb'"(bbox|file_name)"\s*:'
_TRUTH_KEY = rb"""truth["']?\s*:"""


class ReportFiles:
    """Empties the report files before the run, so that no old verdict survives in them.

    A bad path is then also found before any time is spent.
    """

    def __init__(self, config: pytest.Config) -> None:
        self.renderers: dict[Path, Callable[[RunResult], object]] = {}
        """Each function writes its file."""
        self._mistakes: Path | None = None
        for kind in (*REPORTS, "mistakes"):
            option, written = f"--detgate-{kind}", config.getoption(f"detgate_{kind}")
            if written is None:
                continue
            path = config.invocation_params.dir / Path(written).expanduser()
            is_input = _is_not_our_mistakes(path) if kind == "mistakes" else _is_input(path, config)
            if is_input or any(_same_file(path, other) for other in self.renderers):
                raise pytest.UsageError(f"{option} would overwrite {written}. Name another file.")
            try:
                module = import_module(f"pytest_detgate.reports.{kind}")
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(b"")
            except ModuleNotFoundError as error:
                from pytest_detgate.core.wording import install_advice

                raise pytest.UsageError(
                    f"{option} needs {error.name}. {install_advice(kind)}"
                ) from None
            except OSError as error:
                raise pytest.UsageError(f"{option}: {written}: {error.strerror}.") from None
            if kind == "mistakes":
                self._mistakes = path
                self.renderers[path] = partial(_write_mistakes, path, config.stash[WORKSPACE])
            else:
                self.renderers[path] = partial(_write, path, getattr(module, f"render_{kind}"))

    def write(self, run: RunResult, has_every_spec: bool) -> Iterator[str]:
        """Writes the reports, and yields a message for each that could not be written."""
        renderers = dict(self.renderers)
        # An incomplete list of mistakes would look complete, so the file then stays empty.
        unlisted = [spec for spec in run.specs if spec.mistake_table is None]
        has_error = any(gate.outcome == "error" for spec in unlisted for gate in spec.gates)
        is_partial = has_error or not has_every_spec
        if self._mistakes and (is_partial or len(unlisted) == len(run.specs)):
            del renderers[self._mistakes]
            if is_partial:
                yield f"{self._mistakes.name} was left empty, as not every spec was evaluated."
        for path, write in renderers.items():
            try:
                write(run)
            except OSError as error:
                yield f"{path} could not be written: {error.strerror}."


def _write(path: Path, render: Callable[[RunResult], str], run: RunResult) -> None:
    path.write_bytes(render(run).encode(errors="backslashreplace"))


def _write_mistakes(path: Path, workspace: Workspace, run: RunResult) -> None:
    from pytest_detgate.reports.mistakes import write_mistakes

    write_mistakes(run, path, workspace.terminal)


def _is_not_our_mistakes(path: Path) -> bool:
    """Says whether something else wrote the file. Labels and waivers look much like mistakes."""
    from pytest_detgate.reports.mistakes import STARTS

    start = _start_of(path)
    return bool(start) and not start.startswith(STARTS)


def _start_of(path: Path) -> bytes:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return b""
    with path.open("rb") as file:
        return file.read(_BYTES_INSPECTED)


def _is_input(path: Path, config: pytest.Config) -> bool:
    """Says whether the file is a spec, a stored baseline or a COCO file.

    The content counts as well as the name, because a link can give a file any other name.
    """
    names = (path, Path(os.path.realpath(path)))
    if any(is_spec(name, config) or name.name.endswith(".baseline.json") for name in names):
        return True
    start = _start_of(path)
    is_json = any(name.suffix == ".json" for name in names)
    return bool(start) and bool(
        re.match(_BASELINE_START, start)
        or (is_json and re.search(_COCO_KEY, start))
        or (re.search(_TRUTH_KEY, start) and _holds_spec(path))
    )


def _holds_spec(path: Path) -> bool:
    from pytest_detgate.core.errors import DetgateError
    from pytest_detgate.core.yaml import load_yaml

    try:
        content = load_yaml(path)
    except DetgateError:
        return False
    return isinstance(content, dict) and "truth" in content


def _same_file(path: Path, existing: Path) -> bool:
    return os.path.exists(path) and path.samefile(existing)
