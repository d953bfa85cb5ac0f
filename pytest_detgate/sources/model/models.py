"""The two kinds of model: what identifies each, and how it is loaded."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from pytest_detgate.errors import DataError, Place
from pytest_detgate.sources.model.content import code_digest, digest_of, tree_digest
from pytest_detgate.sources.model.fixture import FixtureDetector
from pytest_detgate.sources.model.host import ModelHost
from pytest_detgate.sources.model.onnx import Settings, identify, load_onnx
from pytest_detgate.sources.model.spread import Load
from pytest_detgate.spec.predictions import PredictionSource


@dataclass(frozen=True)
class Model:
    key: str
    """Differs whenever the results could, for one and the same picture."""
    lasting: bool
    """The key says enough to trust the results in a later run."""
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
    return Model(key, lasting=True, sees_paths=False, place=place, loader=lambda: load)


def _fixture_model(name: str, source: PredictionSource, host: ModelHost) -> Model:
    files = _dependencies(source)

    def loader() -> Load:
        function = host.fixture(name)
        if not callable(function):
            raise DataError(
                f"{source.at('fixture')}: the fixture {name!r} must give a callable that takes a "
                f"picture's path, not {type(function).__name__}."
            )
        if _dependencies(source) != files:
            raise DataError(
                f"{source.at('depends_on')}: these files changed while the fixture {name!r} was "
                "loading. List only files that the run does not write."
            )
        return partial(FixtureDetector, name, function)

    key = digest_of(name, host.fixture_key(name), files, code_digest())
    return Model(
        key, lasting=bool(files), sees_paths=True, place=source.at("fixture"), loader=loader
    )


def _dependencies(source: PredictionSource) -> list[str]:
    digests = []
    for path in source.depends_on:
        if (digest := tree_digest(path)) is None:
            raise DataError(
                f"{source.at('depends_on')}: there is no file at {Place(path)}. "
                "`depends_on` lists the files that decide the fixture's results."
            )
        digests.append(digest)
    return digests
