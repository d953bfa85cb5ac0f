"""The command-line and ini options."""

from __future__ import annotations

import fnmatch
from pathlib import Path

import pytest

REPORTS = {"json": "JSON", "html": "one HTML page", "markdown": "Markdown"}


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


def is_spec(path: Path, config: pytest.Config) -> bool:
    """Letter case is ignored, so that Linux collects what Windows and macOS do."""
    whole, name = path.as_posix().lower(), path.name.lower()
    return not name.startswith("._") and any(
        fnmatch.fnmatchcase(whole, f"*/{pattern}")
        if "/" in pattern
        else fnmatch.fnmatchcase(name, pattern)
        for pattern in map(str.lower, config.getini("detgate_files"))
    )
