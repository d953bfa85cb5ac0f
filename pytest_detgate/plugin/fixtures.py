"""Gives a model run the pytest fixtures that its spec names."""

from __future__ import annotations

import inspect
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

from pytest_detgate.errors import DataError, Place
from pytest_detgate.plugin.workspace import WORKSPACE
from pytest_detgate.sources.model.content import digest_of, written_since
from pytest_detgate.sources.model.host import ModelHost
from pytest_detgate.spec import Spec
from pytest_detgate.spec.predictions import PredictionSource


def model_host(spec: Spec, request: pytest.FixtureRequest) -> ModelHost:
    workspace, cache = request.config.stash[WORKSPACE], getattr(request.config, "cache", None)
    fixtures = _Fixtures(spec, request)
    cache_dir = None
    if cache and _models(spec):
        with suppress(OSError):  # A read-only checkout is still gated, only without the cache.
            cache_dir = cache.mkdir("detgate")
    return ModelHost(
        fixture=fixtures.value,
        fixture_key=fixtures.key,
        cache_dir=cache_dir,
        run_dir=workspace.folder(),
        progress=workspace.terminal,
        depends_on=fixtures.depends_on,
        started=workspace.started,
    )


def _models(spec: Spec) -> list[PredictionSource]:
    return [source for source in (spec.predictions, spec.baseline) if source and source.is_model]


def _fetches_fixtures(definition: Any) -> bool:
    code = getattr(inspect.unwrap(definition.func), "__code__", None)
    return code is not None and "getfixturevalue" in code.co_names


def _conftests_above(path: Path) -> tuple[Path, ...]:
    return tuple(filter(os.path.isfile, (folder / "conftest.py" for folder in path.parents)))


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

    def depends_on(self, name: str) -> list[Path]:
        items: list[Any] = self.request.session.items
        files = {item.file for item in items if isinstance(item, type(self.request.node))}
        sources = [source for file in files for source in _models(file.plan.spec)]
        return [path for source in sources if source.fixture == name for path in source.depends_on]

    def key(self, name: str) -> str:
        """Of the code behind a fixture, any of which a folder may override."""
        self.require(name)
        own = list(self.closure([name], set()))
        for definition in own:
            for used in definition.argnames:
                self.refuse_if_shared(definition, used)
            self.refuse_if_it_could_fetch_an_override(definition)
        # An autouse fixture can choose the model too, as by an environment variable.
        autouse = list(self.closure(self.request.node.fixturenames, set()))
        is_built_once = self.definitions(name)[-1].scope == "session"
        knows_the_spec = any(
            "request" in definition.argnames and definition.scope != "session"
            for definition in (own if is_built_once else own + autouse)
        )
        code = [(each.argname, list(map(self.content, self.files(each)))) for each in own + autouse]
        return digest_of(code, knows_the_spec and self.relative(self.spec.path))

    def closure(self, names: Iterable[str], seen: set[str]) -> Iterator[Any]:
        """The definitions of these fixtures and of those they use, less pytest's own."""
        for name in names:
            if name in seen:
                continue
            seen.add(name)
            for definition in self.definitions(name):
                if not definition.func.__module__.startswith("_pytest."):
                    yield definition
                    yield from self.closure(definition.argnames, seen)

    def files(self, definition: Any) -> list[Path]:
        function = inspect.unwrap(definition.func)
        files = [Path(function.__code__.co_filename)] if hasattr(function, "__code__") else []
        # It was made by a call, perhaps with a conftest's own arguments, or may use any fixture.
        if not files or "<locals>" in function.__qualname__ or _fetches_fixtures(definition):
            files += _conftests_above(self.spec.path)
        return list(filter(os.path.isfile, files))

    def content(self, file: Path) -> tuple[str, bytes | Path]:
        """A file written since it was imported says nothing of the code in any other run."""
        workspace = self.request.config.stash[WORKSPACE]
        is_newer = written_since(file, workspace.started)
        return self.relative(file), workspace.folder() if is_newer else file.read_bytes()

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

    def refuse_if_it_could_fetch_an_override(self, user: Any) -> None:
        """The same, where only running the fixture would show which others it uses."""
        if user.scope not in ("session", "package") or not _fetches_fixtures(user):
            return
        askers = {
            item.path: item
            for item in self.request.session.items
            if isinstance(item, type(self.request.node))
            or user.argname in getattr(item, "fixturenames", ())
        }
        paths = [
            path for path, item in askers.items() if user in self.definitions(user.argname, item)
        ]
        if len(set(map(_conftests_above, paths))) > 1:
            raise DataError(
                f"{self.spec.at('predictions')}: the {user.scope}-scoped fixture {user.argname!r} "
                "calls getfixturevalue, and folders have their own conftest.py, so it could be "
                "another folder's model. Take those fixtures as arguments, or give it "
                "scope='module'."
            )

    def relative(self, path: Path) -> str:
        return str(path).removeprefix(f"{self.request.config.rootpath}{os.sep}")

    def place(self, name: str) -> Place:
        return next(
            source.at(key)
            for source in _models(self.spec)
            for key in ("fixture", "executor")
            if getattr(source, key) == name
        )
