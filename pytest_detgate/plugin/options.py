"""This module defines and checks the command-line and ini options."""

from __future__ import annotations

import fnmatch
import os
import re
from pathlib import Path

import pytest

REPORTS = {"json": "JSON", "html": "one HTML page", "markdown": "Markdown"}

_INI_NAMES = ("pytest.ini", ".pytest.ini", "pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg")
_OUR_SETTINGS = re.compile(rb"^\s*detgate_(files|require)|--detgate-require", re.MULTILINE)


def add_options(parser: pytest.Parser) -> None:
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
    require = "Fail the run if no gate gave a verdict."
    group.addoption("--detgate-require", action="store_true", help=require)
    for kind, name in REPORTS.items():
        group.addoption(f"--detgate-{kind}", metavar="PATH", help=f"Write the results as {name}.")
    parser.addini("detgate_require", require, type="bool", default=False)
    parser.addini(
        "detgate_files",
        "Glob patterns of the files to collect as specs.",
        type="args",
        default=["*.detgate.yaml", "*.detgate.yml"],
    )


def check_options(config: pytest.Config) -> None:
    """This raises UsageError for an option that could let a run pass with nothing checked."""
    names = [f"--detgate-{name}" for name in ("predictions", *REPORTS)]
    for name in names:
        if config.getoption(name) == "":
            raise pytest.UsageError(f"{name} needs a path, and is empty.")
    # pytest looks for its ini file before it knows our options, so it takes a value after a space
    # for a test path. If that path exists elsewhere, `detgate_require` could be silently lost.
    spaced = [name for name in names if name in config.invocation_params.args]
    if spaced and not config.getoption("inifilename") and (ini := _overlooked_ini(config)):
        raise pytest.UsageError(
            f"Write {spaced[0]}=PATH, with an equals sign. Without one, pytest overlooks {ini}."
        )


def _overlooked_ini(config: pytest.Config) -> Path | None:
    """This finds an ini file with detgate's settings that pytest should have read and did not."""
    start = config.invocation_params.dir
    paths = [os.path.abspath(start / path.partition("::")[0]) for path in config.args]
    inside = Path(os.path.commonpath(paths or [str(start)]))
    for folder in (inside, *inside.parents):
        if config.inipath and folder == config.inipath.parent:
            break
        for ini in (folder / name for name in _INI_NAMES):
            if os.path.isfile(ini) and _OUR_SETTINGS.search(ini.read_bytes()):
                return ini
    return None


def is_spec(path: Path, config: pytest.Config) -> bool:
    """The name's letter case is ignored, so that Linux collects what Windows and macOS do."""
    whole, name = path.as_posix().lower(), path.name.lower()
    return not name.startswith("._") and any(
        fnmatch.fnmatchcase(whole, f"*/{pattern}")
        if "/" in pattern
        else fnmatch.fnmatchcase(name, pattern)
        for pattern in map(str.lower, config.getini("detgate_files"))
    )
