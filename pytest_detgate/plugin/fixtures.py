"""Gives a model run the pytest fixtures that its spec names."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Collection, Generator
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from typing import Any

import pytest

from pytest_detgate.core.errors import DataError, Place
from pytest_detgate.inference.content import digest_of, written_since
from pytest_detgate.inference.host import ModelHost
from pytest_detgate.plugin.workspace import WORKSPACE
from pytest_detgate.spec.root import Spec
from pytest_detgate.spec.sources import PredictionSource

_WATCHER = pytest.StashKey["_Watcher"]()


def watch_fixtures(spec: Spec, config: pytest.Config) -> None:
    """Call it before any test runs, since a test may be the first to ask for a model."""
    if _models(spec) and _WATCHER not in config.stash:
        config.stash[_WATCHER] = _Watcher()
        config.pluginmanager.register(config.stash[_WATCHER], "detgate-watcher")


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


class _Watcher:
    """pytest builds a shared fixture once, from the overrides of whichever folder asks first."""

    def __init__(self) -> None:
        self.builds: dict[Any, tuple[pytest.Item, set[str]]] = {}
        """By definition: the item that it was built for, and the fixtures that it asked for."""

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Generator[None, Any, Any]:
        asked, fetch = set(fixturedef.argnames), request.getfixturevalue

        def getfixturevalue(argname: str) -> Any:
            asked.add(argname)
            return fetch(argname)

        request.getfixturevalue = getfixturevalue
        self.builds[fixturedef] = request._pyfuncitem, asked
        return (yield)


class _Fixtures:
    def __init__(self, spec: Spec, request: pytest.FixtureRequest) -> None:
        self.spec = spec
        self.request = request
        # pytest has no public way to look at a fixture without running it.
        self.manager: Any = request.session._fixturemanager
        self.builds = request.config.stash.get(_WATCHER, _Watcher()).builds

    def value(self, name: str) -> Any:
        self.require(name)
        try:
            value = self.request.getfixturevalue(name)
        except pytest.FixtureLookupError as error:
            problem = f"needs the fixture {error.argname!r}, which does not exist"
        except (pytest.skip.Exception, pytest.xfail.Exception) as error:
            problem = f"skipped ({error.msg}), and a gate cannot pass without its model"
        except pytest.exit.Exception:
            raise
        except (Exception, SystemExit, pytest.fail.Exception) as error:
            problem = f"raised {type(error).__name__}: {error}"
        else:
            self.refuse_another_folders(name)
            return value
        raise DataError(f"{self.place(name)}: the fixture {name!r} {problem}.")

    def require(self, name: str) -> None:
        definitions = self.definitions(name)
        if not definitions:
            remedy = "Define it in a conftest.py in or above the spec's folder."
            raise DataError(f"{self.place(name)}: there is no fixture {name!r}. {remedy}")
        if definitions[-1].params is not None:
            remedy = "A spec gates one model; give each its own fixture and spec."
            raise DataError(f"{self.place(name)}: the fixture {name!r} has params. {remedy}")

    def refuse_another_folders(self, name: str) -> None:
        for definition in self.closure([name, *self.request.node.fixturenames], self.did_use):
            for used in sorted(self.did_use(definition) - {definition.argname}):
                item = self.builds[definition][0]
                if self.definitions(used, item)[-1:] != self.definitions(used)[-1:]:
                    raise DataError(
                        f"{self.place(name)}: the {definition.scope}-scoped fixture "
                        f"{definition.argname!r} was built for {Place(item.path)}, where {used!r} "
                        "is another fixture, so it could give another model. Give it "
                        "scope='module'."
                    )

    def key(self, name: str) -> str:
        """Of the code behind a fixture, any of which a folder may override."""
        self.require(name)
        own = self.closure([name], attrgetter("argnames"))
        # An autouse fixture can choose the model too, as by an environment variable.
        every = self.closure([name, *self.request.node.fixturenames], attrgetter("argnames"))
        knows_the_spec = any(
            "request" in definition.argnames and definition.scope != "session"
            for definition in (own if self.definitions(name)[-1].scope == "session" else every)
        )
        code = [(each.argname, list(map(self.content, self.files(each)))) for each in every]
        return digest_of(code, knows_the_spec and self.relative(self.spec.path))

    def depends_on(self, name: str) -> list[Path]:
        items: list[Any] = self.request.session.items
        files = {item.file for item in items if isinstance(item, type(self.request.node))}
        sources = [source for file in files for source in _models(file.plan.spec)]
        return [path for source in sources if source.fixture == name for path in source.depends_on]

    def definitions(self, name: str, node: pytest.Item | None = None) -> tuple[Any, ...]:
        """Each overrides the one before it."""
        node = node or self.request.node
        where = node if pytest.version_tuple >= (8, 1) else node.nodeid
        return tuple(self.manager.getfixturedefs(name, where) or ())

    def closure(self, names: list[str], uses: Callable[[Any], Collection[str]]) -> list[Any]:
        """The definitions of these fixtures and of those they use, less pytest's own."""
        found = []
        for name in names:  # It grows.
            for definition in reversed(self.definitions(name)):
                if definition in found or definition.func.__module__.startswith("_pytest."):
                    break
                found.append(definition)
                names += (used := uses(definition))
                if name not in used:  # So it does not build on the one that it overrides.
                    break
        return found

    def did_use(self, definition: Any) -> set[str]:
        return self.builds[definition][1] if definition in self.builds else set()

    def files(self, definition: Any) -> list[Path]:
        function = inspect.unwrap(definition.func)
        files = [Path(function.__code__.co_filename)] if hasattr(function, "__code__") else []
        # It was made by a call, perhaps with a conftest's own arguments, or may fetch any fixture.
        if not files or "<locals>" in function.__qualname__ or "request" in definition.argnames:
            files += (folder / "conftest.py" for folder in self.spec.path.parents)
        return list(filter(os.path.isfile, files))

    def content(self, file: Path) -> tuple[str, bytes | Path]:
        """A file written since it was imported says nothing of the code in any other run."""
        workspace = self.request.config.stash[WORKSPACE]
        is_newer = written_since(file, workspace.started)
        return self.relative(file), workspace.folder() if is_newer else file.read_bytes()

    def relative(self, path: Path) -> str:
        return str(path).removeprefix(f"{self.request.config.rootpath}{os.sep}")

    def place(self, name: str) -> Place:
        return next(
            source.at(key)
            for source in _models(self.spec)
            for key in ("fixture", "executor")
            if getattr(source, key) == name
        )
