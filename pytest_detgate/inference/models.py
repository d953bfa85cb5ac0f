"""The two kinds of model: what identifies each, and how it is loaded."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path

from msgspec import Struct

from pytest_detgate.core.errors import DataError, Place
from pytest_detgate.inference.content import (
    code_digest,
    digest_of,
    file_digest,
    files_matching,
    written_since,
)
from pytest_detgate.inference.detector import Load
from pytest_detgate.inference.fixture import FixtureDetector
from pytest_detgate.inference.host import ModelHost
from pytest_detgate.inference.onnx import Settings, identify, load_onnx
from pytest_detgate.spec.sources import PredictionSource


class Model(Struct, frozen=True):
    run_key: str
    """The same for all of this run's specs that use this model."""
    lasting_key: str | None
    """Differs whenever a picture's result could, in any run. None if that cannot be known."""
    sees_paths: bool
    """A callable may answer by a picture's name or folder, so its content is not enough."""
    place: Place
    loader: Callable[[], Load]
    """Gives what builds the detector, here or on a worker. It may run a fixture."""


def model_of(source: PredictionSource, host: ModelHost) -> Model:
    if source.fixture is not None:
        return _fixture_model(source.fixture, source, host)
    assert source.onnx is not None
    settings = Settings(
        source.onnx,
        source.layout,
        source.input_size,
        source.nms_iou,
        source.score_floor,
        source.providers or ("CPUExecutionProvider",),
    )
    place = source.at("onnx")
    try:
        key = identify(settings)
    except DataError as error:
        raise DataError(f"{place}: {error}") from None
    load = partial(load_onnx, settings, key)
    return Model(run_key=key, lasting_key=key, sees_paths=False, place=place, loader=lambda: load)


def _fixture_model(name: str, source: PredictionSource, host: ModelHost) -> Model:
    code = digest_of(name, host.fixture_key(name), code_digest())
    # Other specs' files count too, as this run's results also go into those specs' caches.
    digests = {path: _digest(path) for path in {*source.depends_on, *host.depends_on(name)}}
    listed = [digests[path] for path in source.depends_on]
    if None in listed:
        absent = Place(source.depends_on[listed.index(None)])
        raise DataError(
            f"{source.at('depends_on')}: there is no file at {absent}. "
            "`depends_on` lists the files that decide the fixture's results."
        )

    def loader() -> Load:
        function = host.fixture(name)
        if not callable(function):
            raise DataError(
                f"{source.at('fixture')}: the fixture {name!r} must give a callable that takes a "
                f"picture's path, not {type(function).__name__}."
            )
        if list(map(_digest, source.depends_on)) != listed:
            raise DataError(
                f"{source.at('depends_on')}: these files changed while the fixture {name!r} was "
                "loading. List only files that the run does not write."
            )
        return partial(FixtureDetector, name, function)

    files = [file for path in source.depends_on for _, file in files_matching(path)]
    lasts = files and not any(written_since(file, host.started) for file in files)
    return Model(
        run_key=digest_of(code, sorted(digests.items())),
        lasting_key=digest_of(code, listed) if lasts else None,
        sees_paths=True,
        place=source.at("fixture"),
        loader=loader,
    )


def _digest(pattern: Path) -> str | None:
    """Of the names and contents at an entry of ``depends_on``. None if there is no file."""
    files = [(name, file_digest(file)) for name, file in files_matching(pattern)]
    return digest_of(files) if files else None
