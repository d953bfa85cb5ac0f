"""Writes the report for ``--detgate-json``. Its keys are a public contract."""

from __future__ import annotations

import msgspec
from msgspec.structs import asdict

from pytest_detgate.result import RunResult

VERSION = 1

_LEFT_OUT = ("evidence", "mistake_table")


def render_json(run: RunResult) -> str:
    """Gives the whole run as JSON, without the charts, the crops and the table of mistakes."""
    tables = []
    if any(spec.candidate for spec in run.specs):
        from pytest_detgate.reports.side_by_side import side_by_side

        tables = list(side_by_side(run))
    document = {
        "version": VERSION,
        "status": run.status,
        "time": run.time,
        "commit": run.commit,
        "has_uncommitted_changes": run.has_uncommitted_changes,
        "errors": run.errors,
        "deselected": run.deselected,
        "specs": [
            {key: value for key, value in asdict(spec).items() if key not in _LEFT_OUT}
            for spec in run.specs
        ],
        "side_by_side": tables,
    }
    return msgspec.json.format(msgspec.json.encode(document)).decode() + "\n"
