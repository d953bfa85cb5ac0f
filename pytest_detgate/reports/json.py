"""Writes the report for ``--detgate-json``. Its keys are a public contract."""

from __future__ import annotations

import msgspec
from msgspec.structs import replace

from pytest_detgate.reports.contents import run_status
from pytest_detgate.reports.side_by_side import side_by_side
from pytest_detgate.result import RunResult

VERSION = 1

_LEFT_OUT = {"evidence": None, "mistake_table": None}


def render_json(run: RunResult) -> str:
    """Gives the whole run as JSON, without the charts, the crops and the table of mistakes."""
    specs = [msgspec.to_builtins(replace(spec, **_LEFT_OUT)) for spec in run.specs]
    document = {
        "version": VERSION,
        "status": run_status(run),
        "time": run.time,
        "commit": run.commit,
        "has_uncommitted_changes": run.has_uncommitted_changes,
        "errors": run.errors,
        "deselected": run.deselected,
        "specs": [{key: spec[key] for key in spec if key not in _LEFT_OUT} for spec in specs],
        "side_by_side": list(side_by_side(run)),
    }
    return msgspec.json.format(msgspec.json.encode(document)).decode() + "\n"
