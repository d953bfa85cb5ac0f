"""Defines and checks the command-line and ini options."""

from __future__ import annotations

import codecs
import fnmatch
import json
import os
import re
from contextlib import suppress
from pathlib import Path

import pytest

REPORTS = {"json": "JSON", "html": "one HTML page", "markdown": "Markdown"}

_MISTAKE_FILES = (".csv", ".json")
_INI_NAMES = ("pytest.ini", ".pytest.ini", "pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg")
# These patterns are not compiled here, since every pytest run imports this module.
_OUR_SETTINGS = rb"(?m)^\s*detgate_(files|require)|--detgate-require"
_GATES_KEY = rb"""(?m)(?:^|[{,])\s*["']?(?:gates|extends)["']?\s*:"""
_MOST_SPEC_BYTES = 2_000_000
# Code and documents may quote a spec, editors and git leave copies, and a baseline has its name.
_NOT_SPECS = (
    ".py", ".pyc", ".md", ".rst", ".html", ".xml", ".log", ".baseline.json",
    "~", "#", ".bak", ".orig", ".rej", ".swo", ".swp",
)  # fmt: skip


def add_options(parser: pytest.Parser) -> None:
    group = parser.getgroup("detgate", "release gates for object detectors")
    group.addoption(
        "--detgate-predictions",
        action="append",
        metavar="PATH",
        help="Use these files, or this ONNX model, in place of the spec's `predictions`. Repeat "
        "the option to compare several models.",
    )
    group.addoption(
        "--detgate-update",
        action="store_true",
        help="Store the model's detections as the baseline, if it is within the absolute limits.",
    )
    group.addoption(
        "--detgate-tune",
        action="store_true",
        help="Show which values of min_score pass the gates, for each class.",
    )
    require = "Fail the run if no gate gave a verdict, as when no spec is found."
    group.addoption("--detgate-require", action="store_true", help=require)
    for kind, name in REPORTS.items():
        group.addoption(f"--detgate-{kind}", metavar="PATH", help=f"Write the results as {name}.")
    group.addoption(
        "--detgate-mistakes",
        metavar="PATH",
        help="Write every miss and false positive, as a table (.csv) or as COCO JSON (.json).",
    )
    parser.addini("detgate_require", require, type="bool", default=False)
    parser.addini(
        "detgate_files",
        "Glob patterns of the files to collect as specs.",
        type="args",
        default=["*.detgate.yaml", "*.detgate.yml"],
    )


def check_options(config: pytest.Config) -> None:
    """Raises UsageError for an option that could let a run pass with nothing checked."""
    names = [f"--detgate-{name}" for name in ("predictions", "mistakes", *REPORTS)]
    for name in names:
        if (value := config.getoption(name)) == "" or (isinstance(value, list) and "" in value):
            raise pytest.UsageError(f"{name} is empty. Give it a path.")
    mistakes = config.getoption("detgate_mistakes")
    if mistakes and not mistakes.lower().endswith(_MISTAKE_FILES):
        raise pytest.UsageError(f"--detgate-mistakes: {mistakes} must end in .csv or .json.")
    # pytest looks for its ini file before it knows our options. It reads a value after a space as
    # a test path, and may then miss the ini file that sets `detgate_require`.
    spaced = [name for name in names if name in config.invocation_params.args]
    if spaced and not config.getoption("inifilename") and (ini := _overlooked_ini(config)):
        raise pytest.UsageError(
            f"Write {spaced[0]}=PATH, with an equals sign. Otherwise pytest does not read {ini}."
        )


def _overlooked_ini(config: pytest.Config) -> Path | None:
    """Finds an ini file with detgate's settings that pytest should have read and did not."""
    start = config.invocation_params.dir
    paths = [os.path.abspath(start / path.partition("::")[0]) for path in config.args]
    inside = Path(os.path.commonpath(paths or [str(start)]))
    for folder in (inside, *inside.parents):
        if config.inipath and folder == config.inipath.parent:
            break
        for ini in (folder / name for name in _INI_NAMES):
            if os.path.isfile(ini) and re.search(_OUR_SETTINGS, ini.read_bytes()):
                return ini
    return None


def is_spec(path: Path, config: pytest.Config) -> bool:
    """Says whether the name is a spec's. Letter case is ignored, as on Windows and macOS."""
    whole, name = path.as_posix().lower(), path.name.lower()
    return not name.startswith("._") and any(
        fnmatch.fnmatchcase(whole, f"*/{pattern}")
        if "/" in pattern
        else fnmatch.fnmatchcase(name, pattern)
        for pattern in map(str.lower, config.getini("detgate_files"))
    )


def is_misnamed_spec(path: Path) -> bool:
    """Says whether a file has ``detgate`` in its name and ``gates`` or ``extends`` at its top."""
    name = path.name.lower()
    if "detgate" not in name or name.startswith("._") or name.endswith(_NOT_SPECS):
        return False
    try:
        is_readable = path.is_file() and path.stat().st_size <= _MOST_SPEC_BYTES
        content = path.read_bytes() if is_readable else b""
    except OSError:
        return False
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        content = content.decode("utf-16", errors="replace").encode()
    content = content.removeprefix(codecs.BOM_UTF8)
    if not re.search(_GATES_KEY, content):
        return False
    with suppress(ValueError, TypeError, RecursionError):
        return "gates" in json.loads(content)  # An old JSON report needs no YAML library.
    from pytest_detgate.core.errors import SpecError
    from pytest_detgate.core.yaml import load_yaml

    try:
        return isinstance(keys := load_yaml(path), dict) and ("gates" in keys or "extends" in keys)
    except SpecError:
        return b"\ngates:" in b"\n" + content
