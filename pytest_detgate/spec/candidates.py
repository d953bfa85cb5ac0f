"""Turns a spec with several models under test into one spec for each."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pytest_detgate.core.errors import Place, SpecError
from pytest_detgate.core.wording import as_id
from pytest_detgate.core.yaml import YamlMap

MAX_CANDIDATES = 50

_FILE_KEYS = ("path", "onnx")


def one_per_candidate(written: YamlMap, paths: Sequence[Path]) -> dict[str | None, YamlMap]:
    """Gives a spec for each candidate, by name. A single model has the name None.

    ``paths`` replace the files of the spec's own models. Raises SpecError.
    """
    sources, place = _sources(written)
    if paths:
        first, *others = sources.values()
        if any(_but_the_file(other) != _but_the_file(first) for other in others):
            raise SpecError(
                f"{place}: --detgate-predictions cannot be used, because the candidates differ in "
                "more than their paths. Add the model to `candidates` instead."
            )
        names = _names_of(paths) if paths[1:] else [None]
        sources = {name: _with_file(first, path) for name, path in zip(names, paths, strict=True)}
    if len(sources) > MAX_CANDIDATES:
        raise SpecError(f"{place}: {len(sources):,} models are over the limit of {MAX_CANDIDATES}.")
    ids: dict[str, str] = {}
    for name in filter(None, sources):
        if (other := ids.setdefault(as_id(name), name)) != name:
            raise SpecError(f"{place}: {other!r} and {name!r} give the same test ids. Rename one.")
    if "candidates" not in written and not paths:
        return {None: written}
    return {name: _spec_for(written, source, place) for name, source in sources.items()}


def _sources(written: YamlMap) -> tuple[dict[str | None, Any], Place]:
    if "candidates" not in written:
        return {None: written.get("predictions")}, written.place_of("predictions")
    candidates, place = written["candidates"], written.place_of("candidates")
    if "predictions" in written:
        raise SpecError(f"{place}: the spec has both `candidates` and `predictions`. Keep one.")
    if not isinstance(candidates, YamlMap) or not candidates:
        raise SpecError(
            f"{place}: `candidates` must map a name to each model, as in "
            "`int8: {format: coco, path: int8.json}`."
        )
    for name, source in candidates.items():
        if not name or not isinstance(source, YamlMap):
            at = candidates.place_of(name)
            raise SpecError(f"{at}: a candidate needs a name, and the keys of `predictions`.")
    return dict(candidates.items()), place


def _spec_for(written: YamlMap, source: Any, place: Place) -> YamlMap:
    """Gives the spec with this source as its `predictions`. A candidate may have its own score."""
    spec, baseline = written.without("candidates"), written.get("baseline")
    if not isinstance(source, YamlMap):
        return spec
    if "candidates" in written and "min_score" in source:
        if isinstance(baseline, YamlMap) and "min_score" not in baseline:
            if "min_score" not in written:
                raise SpecError(
                    f"{baseline.place}: a candidate has its own `min_score`, so `baseline` needs "
                    "one too. State it there, or at the top of the spec."
                )
            spec["baseline"] = baseline = baseline.without()
            baseline.put("min_score", written["min_score"], written.place_of("min_score"))
        spec.put("min_score", source["min_score"], source.place_of("min_score"))
        source = source.without("min_score")
    spec.put("predictions", source, source.place if "candidates" in written else place)
    return spec


def _but_the_file(source: YamlMap) -> dict[str, Any]:
    return {key: None if key in _FILE_KEYS else value for key, value in source.items()}


def _with_file(source: Any, path: Path) -> Any:
    if not isinstance(source, YamlMap):
        return source
    if "fixture" in source:
        place = source.place_of("fixture")
        raise SpecError(
            f"{place}: --detgate-predictions replaces a file, and this is a fixture. "
            "The option applies to every spec in the run, so name only the spec that you mean."
        )
    copy: Any = source.without()  # `baseline` may be an alias of the same mapping.
    copy["onnx" if "onnx" in source else "path"] = path
    return copy


def _names_of(paths: Sequence[Path]) -> list[str | None]:
    """Names the paths by the parts in which they differ, as `a` for `runs/a/best.onnx`."""
    parts = [[*path.parent.parts, path.stem, path.suffix] for path in map(_plain, paths)]
    if len(set(map(tuple, parts))) < len(parts):
        raise SpecError("--detgate-predictions has the same path twice. Name each model once.")
    while all(len(own) > 1 for own in parts) and len({own[0] for own in parts}) == 1:
        parts = [own[1:] for own in parts]
    while all(len(own) > 1 for own in parts) and len({own[-1] for own in parts}) == 1:
        parts = [own[:-1] for own in parts]
    return ["-".join(filter(None, own)).replace("-.", ".") or "_" for own in parts]


def _plain(path: Path) -> Path:
    return Path(os.path.normpath(path))
