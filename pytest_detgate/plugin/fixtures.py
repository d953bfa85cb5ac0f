"""Gives a spec's models what they need from pytest: fixtures, folders and the terminal.

Only a spec that runs a model imports `model_fixtures`.
"""

from __future__ import annotations

from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

import pytest

from pytest_detgate.dataset import Loader
from pytest_detgate.dataset.fingerprint import fingerprint
from pytest_detgate.inference import ModelHost
from pytest_detgate.plugin.workspace import WORKSPACE
from pytest_detgate.spec.root import Spec

if TYPE_CHECKING:
    from pytest_detgate.plugin.model_fixtures import SpecFixtures


class LabelsChanged(Exception):
    """A model's fixture changed the set after it was read. That stops every candidate."""


def model_host(spec: Spec, request: pytest.FixtureRequest) -> ModelHost:
    @cache
    def fixtures() -> SpecFixtures:
        from pytest_detgate.plugin.model_fixtures import SpecFixtures

        return SpecFixtures(spec, request)

    workspace, cache_dir = request.config.stash[WORKSPACE], None
    loader = workspace.loader()

    def fixture(name: str) -> Any:
        before = workspace.loader()
        value = fixtures().value(name)
        # The workspace has a new loader if pytest has just set up a fixture.
        if (after := workspace.loader()) is not before and not _is_same_set(spec, loader, after):
            raise LabelsChanged(
                f"{spec.at('truth')}: the labels changed while the fixture {name!r} was loading, "
                "after they had been read. Give the fixture that writes them `autouse=True`."
            )
        return value

    if _runs_a_model(spec) and getattr(request.config, "cache", None):
        with suppress(OSError):  # A read-only checkout is still gated, without the cache.
            cache_dir = request.config.cache.mkdir("detgate")
    return ModelHost(
        fixture=fixture,
        fixture_key=lambda name: fixtures().key(name),
        cache_dir=cache_dir,
        run_dir=workspace.folder(),
        progress=workspace.terminal,
        started=workspace.started,
        check_unpatched=lambda names: fixtures().check_unpatched(names),
    )


def watch_fixtures(spec: Spec, config: pytest.Config) -> None:
    """Starts the watcher before any test runs, since a test may be the first to use a model."""
    if _runs_a_model(spec):
        from pytest_detgate.plugin.model_fixtures import start_watcher

        start_watcher(config)


def _is_same_set(spec: Spec, first: Loader, second: Loader) -> bool:
    one, other = (
        fingerprint(each.dataset(spec), spec.has_video_metrics) for each in (first, second)
    )
    return one == other


def _runs_a_model(spec: Spec) -> bool:
    return any(source and source.is_model for source in (spec.predictions, spec.baseline))
