"""Gives a model run the pytest fixtures that its spec names."""

from __future__ import annotations

import hashlib
import inspect
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

from pytest_detgate.errors import DataError, Place
from pytest_detgate.plugin.workspace import WORKSPACE
from pytest_detgate.sources.model.host import ModelHost
from pytest_detgate.spec import Spec


def model_host(spec: Spec, request: pytest.FixtureRequest) -> ModelHost:
    workspace, cache = request.config.stash[WORKSPACE], getattr(request.config, "cache", None)
    runs_a_model = any(source and source.is_model for source in (spec.predictions, spec.baseline))
    fixtures = _Fixtures(spec, request)
    cache_dir = None
    if cache and runs_a_model:
        with suppress(OSError):  # A read-only checkout is still gated, only without the cache.
            cache_dir = cache.mkdir("detgate")
    return ModelHost(
        fixtures.value, fixtures.key, cache_dir, workspace.folder(), workspace.terminal
    )


class _Fixtures:
    def __init__(self, spec: Spec, request: pytest.FixtureRequest) -> None:
        self.spec = spec
        self.request = request
        # pytest has no public way to look at a fixture without running it.
        self.manager: Any = request.session._fixturemanager

    def value(self, name: str) -> Any:
        self.require(name)
        try:
            return self.request.getfixturevalue(name)
        except pytest.FixtureLookupError as error:
            problem = f"needs the fixture {error.argname!r}, which does not exist"
        except (pytest.skip.Exception, pytest.xfail.Exception) as error:
            problem = f"skipped ({error.msg}), and a gate cannot pass without its model"
        except pytest.exit.Exception:
            raise
        except (Exception, SystemExit, pytest.fail.Exception) as error:
            problem = f"raised {type(error).__name__}: {error}"
        raise DataError(f"{self.place(name)}: the fixture {name!r} {problem}.")

    def require(self, name: str) -> None:
        definitions = self.definitions(name)
        if not definitions:
            remedy = "Define it in a conftest.py in or above the spec's folder."
            raise DataError(f"{self.place(name)}: there is no fixture {name!r}. {remedy}")
        if definitions[-1].params is not None:
            remedy = "A spec gates one model; give each its own fixture and spec."
            raise DataError(f"{self.place(name)}: the fixture {name!r} has params. {remedy}")

    def definitions(self, name: str, node: pytest.Item | None = None) -> tuple[Any, ...]:
        node = node or self.request.node
        where = node if pytest.version_tuple >= (8, 1) else node.nodeid
        return tuple(self.manager.getfixturedefs(name, where) or ())

    def key(self, name: str) -> str:
        self.require(name)
        return hashlib.sha256(repr(list(self.sources(name, set()))).encode()).hexdigest()

    def sources(self, name: str, seen: set[str], user: Any = None) -> Iterator[object]:
        """The code behind a fixture and those it uses, any of which a folder may override."""
        if user is not None:
            self.refuse_if_shared(user, name)
        if name in seen:
            return
        seen.add(name)
        for definition in self.definitions(name):
            if definition.func.__module__.startswith("_pytest."):
                continue
            file = Path(inspect.unwrap(definition.func).__code__.co_filename)
            yield name, self.relative(file), file.read_bytes() if file.is_file() else None
            if "request" in definition.argnames and definition.scope != "session":
                yield self.relative(self.spec.path)  # It can tell which spec is asking.
            for used in definition.argnames:
                yield from self.sources(used, seen, definition)

    def refuse_if_shared(self, user: Any, used: str) -> None:
        """pytest builds a wide fixture once, from the overrides of whichever folder asks first."""
        if user.scope not in ("session", "package") or used == user.argname:
            return
        items = {item.path: item for item in self.request.session.items}.values()
        askers = (item for item in items if user in self.definitions(user.argname, item))
        if len({self.definitions(used, item)[-1:] for item in askers} - {()}) > 1:
            raise DataError(
                f"{self.spec.at('predictions')}: the {user.scope}-scoped fixture {user.argname!r} "
                f"uses {used!r}, which differs between folders, so it could be another folder's "
                "model. Give it scope='module'."
            )

    def relative(self, path: Path) -> str:
        return str(path).removeprefix(f"{self.request.config.rootpath}{os.sep}")

    def place(self, name: str) -> Place:
        places = (
            source.at(key)
            for source in (self.spec.predictions, self.spec.baseline)
            for key in ("fixture", "executor")
            if source and getattr(source, key) == name
        )
        return next(places)
