"""From a spec to its result: the steps in order, shared by pytest, the CLI and the API."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pytest_detgate.errors import DataError
from pytest_detgate.evaluation.plan import Plan, make_plan
from pytest_detgate.evaluation.run import Request, run_plan
from pytest_detgate.result import SpecResult
from pytest_detgate.sources import Loader
from pytest_detgate.sources.model.host import ModelHost
from pytest_detgate.spec import load_spec

__all__ = ["Plan", "Request", "evaluate", "make_plan", "run_plan"]


def evaluate(
    spec: str | Path,
    *,
    predictions: str | Path | None = None,
    fixtures: Mapping[str, Any] | None = None,
    update: bool = False,
) -> SpecResult:
    """Judge every gate of a spec file, reading its data afresh.

    ``predictions`` and ``update`` act like ``--detgate-predictions`` and ``--detgate-update``.
    ``fixtures`` gives the detectors and executors that the spec names. A mistake in the spec
    raises SpecError; a problem with the data gives gates whose outcome is ``error``.
    """

    def fixture(name: str) -> Any:
        if name not in (fixtures or {}):
            raise DataError(f"there is no fixture {name!r}. Pass it to evaluate() in `fixtures`.")
        return (fixtures or {})[name]

    loader = Loader()
    plan = make_plan(load_spec(spec, predictions), loader, name=Path(spec).name)
    with tempfile.TemporaryDirectory(prefix="detgate-") as folder:
        host = ModelHost(fixture, fixture_key=str, cache_dir=None, run_dir=Path(folder))
        return run_plan(plan, loader, host, Request(update=update))
