"""Gives a spec's model the pytest fixtures that the spec names.

pytest builds a session or package fixture once, from the fixtures of whichever folder asks
first. A spec in another folder could then gate the wrong model. So a watcher records what each
fixture was built from. If a spec would have built it from other fixtures, that spec is an error.

pytest has no documented way to see a fixture's function, its arguments or where it is defined. So
this module reads ``argname``, ``argnames``, ``func``, and ``node`` or ``baseid`` of ``FixtureDef``.
"""

from __future__ import annotations

import ast
import inspect
import os
import textwrap
from collections.abc import Callable, Collection, Generator, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pytest

from pytest_detgate.core.errors import DataError, Place
from pytest_detgate.inference.detector import file_digest
from pytest_detgate.inference.identity import written_since
from pytest_detgate.plugin.workspace import WORKSPACE
from pytest_detgate.spec.root import Spec

if TYPE_CHECKING:
    Definition = pytest.FixtureDef[Any]  # pytest exports this name since 8.1.

_SCOPES = ("function", "class", "module", "package", "session")
_PATCHERS = ("monkeypatch", "mocker")
_PATCHED = pytest.StashKey["list[Definition]"]()
_WATCHER = pytest.StashKey["_FixtureWatcher"]()


def start_watcher(config: pytest.Config) -> None:
    if _WATCHER not in config.stash:
        config.stash[_WATCHER] = _FixtureWatcher()
        config.pluginmanager.register(config.stash[_WATCHER], "detgate-watcher")


class SpecFixtures:
    """The fixtures that one spec can see, through the request of one of its gates."""

    def __init__(self, spec: Spec, request: pytest.FixtureRequest) -> None:
        self._spec, self._request, self._item = spec, request, request.node
        self._watcher = request.config.stash.get(_WATCHER, _FixtureWatcher())

    def value(self, name: str) -> Any:
        """Gives the fixture's value. It raises DataError if that fails or may be another model."""
        try:
            value = self._request.getfixturevalue(name)
        except pytest.exit.Exception:
            raise
        except (Exception, SystemExit, pytest.fail.Exception, pytest.skip.Exception) as error:
            raise DataError(f"{self._place(name)}: {_failure(name, error)}") from None
        in_use = [name, *self._request.fixturenames]
        for definition in self._closure(in_use, partial(self._inputs, model=name)):
            if difference := self._difference(definition, name):
                raise DataError(
                    f"{self._place(name)}: the {definition.scope}-scoped fixture "
                    f"{definition.argname!r} was built for "
                    f"{Place(self._watcher.builds[definition].item.path)}, {difference}, so it "
                    "could give another model. Give it scope='module'."
                )
        return value

    def key(self, name: str) -> str:
        """Gives a key for all the code that builds a fixture, since a folder may override any."""
        # An autouse fixture can choose the model too, for example by an environment variable.
        definitions = self._closure([name, *self._item.fixturenames], _arguments)
        files = {file for each in definitions for file in self._source_files(each, name)}
        # Through `request`, a fixture that is built for each spec can tell which spec asks.
        is_per_spec = any(each.argname == name and each.scope != "session" for each in definitions)
        knows_the_spec = is_per_spec and any(
            each.scope != "session" and self._takes_request(each, name) for each in definitions
        )
        return ascii(
            (
                sorted(each.argname for each in definitions),
                sorted(map(self._content, files)),
                knows_the_spec and self._relative(self._spec.path),
            )
        )

    def check_unpatched(self, names: Sequence[str]) -> None:
        """Raises DataError if an earlier model's fixture made a patch that is not for this model.

        A spec's models run within one test, and pytest undoes a patch only when the test ends.
        """
        own = self._closure([*names, *self._item.fixturenames], _arguments)
        patched = self._item.stash.setdefault(_PATCHED, [])
        patched += filter(_patcher, own)
        if other := next((each for each in patched if each not in own), None):
            raise DataError(
                f"{self._place(names[0])}: the fixture {other.argname!r} of another model takes "
                f"`{_patcher(other)}`. Its changes are still active, so they could change this "
                "model too. Make them inside `with pytest.MonkeyPatch.context() as patch:`, "
                "around the code that needs them."
            )

    def _difference(self, definition: Definition, model: str) -> str | None:
        """Says how the fixture could have been built differently for this spec, if at all."""
        build = self._watcher.builds[definition]
        if build.item.path == self._item.path:
            return None
        for name in sorted(build.inputs.keys() & self._inputs(definition, model)):
            if [build.inputs[name]] != self._watcher.definitions(name, self._item)[:1]:
                return f"where {name!r} is another fixture"
        # A `getfixturevalue` that failed there is not recorded, and it might succeed here.
        unseen = set(_conftests(self._item.path)).difference(_conftests(build.item.path))
        if unseen and self._may_fetch(definition, model):
            return f"and may use `request` to fetch a fixture of {Place(min(unseen))}"
        return None

    def _inputs(self, definition: Definition, model: str) -> Collection[str]:
        """Gives the names of the fixtures that this one was, or may have been, built from."""
        if self._may_fetch(definition, model):
            return {*definition.argnames, *self._watcher.builds[definition].inputs}
        return definition.argnames

    def _may_fetch(self, definition: Definition, model: str) -> bool:
        return self._takes_request(definition, model) and _uses_request_freely(definition)

    def _closure(
        self, names: list[str], uses: Callable[[Definition], Iterable[str]]
    ) -> list[Definition]:
        """Gives the definitions of these fixtures, and of all those that they use."""
        found = []
        for name in names:  # The list grows during the loop.
            for definition in self._watcher.definitions(name, self._item):
                if definition in found:
                    break
                found.append(definition)
                names += uses(definition)
                if name not in definition.argnames and not _uses_request_freely(definition):
                    break  # It does not build on the fixture that it overrides.
        return found

    def _takes_request(self, definition: Definition, model: str) -> bool:
        """Says whether the fixture could use ``request`` to choose the model.

        Many plugins have an autouse fixture that takes ``request``. So an installed plugin's
        fixture counts only if the model is built from it.
        """
        package = str(definition.func.__module__).partition(".")[0]
        if "request" not in definition.argnames or package in ("_pytest", "xdist"):
            return False
        plugins = self._request.config.pluginmanager.list_plugin_distinfo()
        installed = {getattr(plugin, "__name__", "").partition(".")[0] for plugin, _ in plugins}
        return package not in installed or definition in self._closure([model], _arguments)

    def _source_files(self, definition: Definition, model: str) -> list[Path]:
        function = inspect.unwrap(definition.func)
        files = [Path(function.__code__.co_filename)] if hasattr(function, "__code__") else []
        # A factory may have got its arguments from any conftest.py, and so may `request`.
        is_from_factory = not files or "<locals>" in function.__qualname__
        if is_from_factory or self._takes_request(definition, model):
            files += _conftests(self._spec.path)
        return list(filter(os.path.isfile, files))

    def _content(self, file: Path) -> tuple[str, str]:
        """Gives a file's name and hash. One written during the run gets a value for this run."""
        workspace = self._request.config.stash[WORKSPACE]
        is_newer = written_since(file, workspace.started)
        return self._relative(file), str(workspace.folder()) if is_newer else file_digest(file)

    def _relative(self, path: Path) -> str:
        return str(path).removeprefix(f"{self._request.config.rootpath}{os.sep}")

    def _place(self, name: str) -> Place:
        return next(
            source.at(key)
            for source in filter(None, (self._spec.predictions, self._spec.baseline))
            for key in ("fixture", "transform", "executor")
            if getattr(source, key) == name
        )


def _failure(name: str, error: BaseException) -> str:
    """Explains why pytest could not give the fixture."""
    if isinstance(error, pytest.FixtureLookupError):
        if error.argname == name:
            remedy = "Define it in a conftest.py in or above the spec's folder."
            return f"there is no fixture {name!r}. {remedy}"
        problem = f"needs the fixture {error.argname!r}, which does not exist"
    elif isinstance(error, pytest.skip.Exception | pytest.xfail.Exception):
        problem = f"skipped ({error.msg}). A gate cannot pass without its model"
    elif "has no parameter defined" in str(error) and f"fixture {name!r}" in str(error):
        problem = "has params. Give each model its own fixture, and list them under `candidates`"
    else:
        problem = f"raised {type(error).__name__}: {error}"
    return f"the fixture {name!r} {problem}."


def _arguments(definition: Definition) -> Iterable[str]:
    return definition.argnames


def _patcher(definition: Definition) -> str | None:
    return next((name for name in _PATCHERS if name in definition.argnames), None)


def _conftests(file: Path) -> list[Path]:
    return list(filter(os.path.isfile, (folder / "conftest.py" for folder in file.parents)))


def _uses_request_freely(definition: Definition) -> bool:
    """Says whether a fixture calls ``request.getfixturevalue``, or passes ``request`` on.

    It can then fetch other fixtures. One that only reads ``request.config`` or the like cannot.
    """
    if "request" not in definition.argnames:
        return False
    try:
        nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(definition.func)))))
    except (OSError, TypeError, SyntaxError):
        return True
    only_read = {
        node.value
        for node in nodes
        if isinstance(node, ast.Attribute) and node.attr != "getfixturevalue"
    }
    return any(
        isinstance(node, ast.Name) and node.id == "request" and node not in only_read
        for node in nodes
    )


class _Build(NamedTuple):
    """Records how pytest made one fixture's present value."""

    item: pytest.Item
    """The fixture was built for this test or gate."""
    inputs: dict[str, Definition]
    """It was built from these fixtures. If it takes ``request``, these are all that it could be."""


class _FixtureWatcher:
    """A pytest plugin that keeps the build of every fixture that has a value now."""

    def __init__(self) -> None:
        self.builds: dict[Definition, _Build] = {}
        self._item: pytest.Item | None = None

    def definitions(self, name: str, item: pytest.Item) -> list[Definition]:
        """Gives the built fixtures of this name that the item sees, the innermost first."""
        depths = {each: _depth(each, item) for each in self.builds if each.argname == name}
        visible = [each for each, depth in depths.items() if depth >= 0]
        return sorted(visible, key=depths.__getitem__)[::-1]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._item = item
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: Definition, request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        value = yield
        if self._item:
            names = fixturedef.argnames
            allowed_scopes = _SCOPES[_SCOPES.index(fixturedef.scope) :]
            inputs = {
                name: definition
                for name in (request.fixturenames if "request" in names else names)
                for definition in self.definitions(name, self._item)[:1]
                if name != fixturedef.argname and definition.scope in allowed_scopes
            }
            self.builds[fixturedef] = _Build(self._item, inputs)
        return value

    def pytest_fixture_post_finalizer(self, fixturedef: Definition) -> None:
        self.builds.pop(fixturedef, None)


def _depth(definition: Definition, item: pytest.Item) -> int:
    """Says how deep among the item's parents the fixture is defined, or -1 if it is not."""
    parents = item.listchain()
    # pytest records the parent itself since 9.2, and only its id before that.
    if (home := getattr(definition, "node", None)) is not None:
        return parents.index(home) if home in parents else -1
    ids = ["", *(parent.nodeid for parent in parents[1:])]
    return ids.index(definition.baseid) if definition.baseid in ids else -1
