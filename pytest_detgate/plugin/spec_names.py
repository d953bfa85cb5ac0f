"""Which files are specs."""

from __future__ import annotations

import fnmatch
from pathlib import Path

import pytest

DEFAULT_PATTERNS = ["*.detgate.yaml", "*.detgate.yml"]


def is_spec(path: Path, config: pytest.Config) -> bool:
    """Letter case is ignored, so that Linux collects what Windows and macOS do."""
    whole, name = path.as_posix().lower(), path.name.lower()
    return not name.startswith("._") and any(
        fnmatch.fnmatchcase(whole, f"*/{pattern}")
        if "/" in pattern
        else fnmatch.fnmatchcase(name, pattern)
        for pattern in map(str.lower, config.getini("detgate_files"))
    )
