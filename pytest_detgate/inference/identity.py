"""Says which model a source names, so that results are kept under the right key.

Keys are made from the content of files. A file's date is only used to refuse the cache.
"""

from __future__ import annotations

import glob
import os
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from msgspec import Struct

from pytest_detgate.core.errors import DataError, Place
from pytest_detgate.formats import image_files
from pytest_detgate.formats.parsing.files import walk
from pytest_detgate.inference import ModelHost
from pytest_detgate.inference.detector import Detector, DetectorFactory, digest_of, file_digest
from pytest_detgate.inference.fixture import FixtureDetector
from pytest_detgate.inference.onnx import OnnxOptions, load_onnx, runtime_versions, weights_digest
from pytest_detgate.spec.sources import PredictionSource

_TOOL_FOLDERS = ("__pycache__", ".git", ".pytest_cache")

# The references are weak, so that a model is freed when its fixture ends.
_callables: WeakValueDictionary[str, object] = WeakValueDictionary()


def identify(source: PredictionSource, host: ModelHost) -> ModelIdentity:
    """Identifies the source's model. It runs a fixture, but does not load an ONNX file."""
    if source.fixture is not None:
        return identify_fixture("fixture", source, host)
    assert source.onnx is not None
    return _identify_onnx(source.onnx, source, host)


class ModelIdentity(Struct, frozen=True):
    """The keys of one model's results, and a way to load the model."""

    make_detector: DetectorFactory
    place: Place
    """The line of the spec that names the model."""
    weights: str
    weights_digest: str | None
    run_key: str
    """The specs of one run may share their results if this key is the same."""
    lasting_key: str | None
    """Later runs may reuse the results under this key. It is None if they must not."""
    worker_key: str
    """An executor's worker keeps the loaded model under this key."""
    depends_on: DependsOn | None = None
    """Every fixture has one, even if it lists no file. It is None for an ONNX model."""


class DependsOn:
    """Holds the entries of ``depends_on``, with the content that they had at first."""

    def __init__(self, patterns: Sequence[Path]) -> None:
        self._patterns = patterns
        self.digests = self._hash()
        """There is one digest for each entry. It is None for an entry that matches no file."""

    def has_changed(self) -> bool:
        return self._hash() != self.digests

    def was_written_since(self, moment: float) -> bool:
        files = [file for pattern in self._patterns for file in _files_matching(pattern).values()]
        return any(written_since(file, moment) for file in files)

    def _hash(self) -> list[str | None]:
        return [
            digest_of(list(files), list(map(file_digest, files.values()))) if files else None
            for files in map(_files_matching, self._patterns)
        ]


def _identify_onnx(path: Path, source: PredictionSource, host: ModelHost) -> ModelIdentity:
    options = OnnxOptions(
        layout=source.layout,
        family=source.family,
        needs_names=source.layout == "detr" and not source.names and source.first_id is None,
        input_size=source.input_size,
        nms_iou=source.nms_iou,
        score_floor=source.score_floor,
        providers=source.providers or ("CPUExecutionProvider",),
    )
    try:
        content = _onnx_content(path)
    except DataError as error:
        raise DataError(f"{source.at('onnx')}: {error}") from None
    key = digest_of(content, options)
    return ModelIdentity(
        make_detector=partial(_load_same_onnx, path, options, content),
        place=source.at("onnx"),
        weights=str(Place(path)),
        weights_digest=content[0],
        run_key=key,
        lasting_key=key,
        # The folder is new in each run, so a cluster does not keep a model from run to run.
        worker_key=digest_of(key, host.run_dir),
    )


def _onnx_content(path: Path) -> tuple[str, ...]:
    """Gives all that decides an ONNX model's results, apart from its options."""
    return weights_digest(path), runtime_versions(), _own_code_digest()


def _load_same_onnx(path: Path, options: OnnxOptions, content: tuple[str, ...]) -> Detector:
    detector = load_onnx(path, options)
    if _onnx_content(path) != content:
        raise DataError(
            f"{Place(path)} changed during the run. Run it again. With an `executor`, check that "
            "every worker has the same file, and the same versions of onnxruntime, OpenCV and "
            "pytest-detgate."
        )
    return detector


def identify_fixture(key: str, source: PredictionSource, host: ModelHost) -> ModelIdentity:
    """Runs and identifies the fixture that this key of the source names."""
    name, depends_on = getattr(source, key), DependsOn(source.depends_on)
    function = _load_fixture(key, source, host, depends_on)
    code = digest_of(name, host.fixture_key(name), _own_code_digest())
    content = digest_of(depends_on.digests) if source.depends_on else None
    # A test may have loaded the model before this run wrote its files.
    is_rewritten = depends_on.was_written_since(host.started)
    paths = ", ".join(str(Place(path)) for path in source.depends_on)
    return ModelIdentity(
        make_detector=partial(FixtureDetector, name, function),
        place=source.at(key),
        weights=f"fixture {name} ({paths})" if paths else f"fixture {name}",
        weights_digest=None if is_rewritten else content,
        run_key=digest_of(code, _callable_id(function), is_rewritten and content),
        lasting_key=digest_of(code, content) if content and not is_rewritten else None,
        # A worker's copy would miss any change made to the callable since an earlier spec.
        worker_key=uuid.uuid4().hex,
        depends_on=depends_on,
    )


def _load_fixture(
    key: str, source: PredictionSource, host: ModelHost, depends_on: DependsOn
) -> Callable[[Any], Any]:
    if None in depends_on.digests:
        absent = Place(source.depends_on[depends_on.digests.index(None)])
        raise DataError(
            f"{source.at('depends_on')}: there is no file at {absent}. "
            "Correct this entry of `depends_on`, or remove it."
        )
    name = getattr(source, key)
    function: Callable[[Any], Any] = host.fixture(name)
    if not callable(function):
        raise DataError(
            f"{source.at(key)}: the fixture {name!r} must return a callable, "
            f"not {type(function).__name__}."
        )
    if depends_on.has_changed():
        raise DataError(
            f"{source.at('depends_on')}: these files changed while the fixture {name!r} was "
            "loading. List only files that the run does not write."
        )
    return function


def _callable_id(function: object) -> str:
    """Gives an id that no other object has, in any process. Python's ``id`` can be reused."""
    for known_id, known in _callables.items():
        if known is function:
            return known_id
    new_id = uuid.uuid4().hex
    with suppress(TypeError):  # An object that allows no weak reference shares no results.
        _callables[new_id] = function
    return new_id


@cache
def _own_code_digest() -> str:
    """Gives a digest of our code that prepares the images and reads a model's output."""
    files = [*sorted(Path(__file__).parent.rglob("*.py")), Path(image_files.__file__)]
    return digest_of(*map(file_digest, files))


def _files_matching(pattern: Path) -> dict[tuple[int, str], Path]:
    """Gives the files at a path or glob. Their keys stay the same if the project is moved."""
    matches = [str(pattern)] if os.path.exists(pattern) else glob.glob(str(pattern), recursive=True)
    kept = [match for match in sorted(map(Path, matches)) if "__pycache__" not in match.parts]
    return {
        (number, file.relative_to(match.parent).as_posix()): file
        for number, match in enumerate(kept)
        for file in (walk(match, skip=_TOOL_FOLDERS) if os.path.isdir(match) else [match])
        if os.path.isfile(file)
    }


def written_since(file: Path, moment: float) -> bool:
    """Says whether a file was written after a time. A future date is from another clock."""
    try:
        statuses = file.stat(), file.lstat()
    except OSError:
        return True
    dates = [date for status in statuses for date in (status.st_mtime, status.st_ctime)]
    return any(moment < date <= time.time() for date in dates)
