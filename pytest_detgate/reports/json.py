"""Writes the report for ``--detgate-json``. Its keys are a public contract."""

from __future__ import annotations

import msgspec
from msgspec.structs import replace

from pytest_detgate.reports.contents import run_status
from pytest_detgate.result import RunResult

VERSION = 1


def render_json(run: RunResult) -> str:
    """Gives the whole run as JSON, without the evidence that only the HTML report draws."""
    specs = [msgspec.to_builtins(replace(spec, evidence=None)) for spec in run.specs]
    for spec in specs:
        del spec["evidence"]
    document = {
        "version": VERSION,
        "status": run_status(run),
        "time": run.time,
        "commit": run.commit,
        "has_uncommitted_changes": run.has_uncommitted_changes,
        "errors": run.errors,
        "deselected": run.deselected,
        "specs": specs,
    }
    return msgspec.json.format(msgspec.json.encode(document)).decode() + "\n"
