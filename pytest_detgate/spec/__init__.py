"""Reads a YAML spec into a `Spec`, or reports every mistake in it with its line."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pytest_detgate.core.errors import Place, SpecError
from pytest_detgate.core.yaml import YamlMap, load_yaml
from pytest_detgate.spec.candidates import one_per_candidate
from pytest_detgate.spec.extending import with_extended
from pytest_detgate.spec.reading import read_section
from pytest_detgate.spec.root import Spec
from pytest_detgate.spec.section import InheritedText


def load_spec(path: str | Path) -> Spec:
    """Reads and checks a spec, and gives it for its first model. Raises SpecError."""
    return next(iter(load_specs(path).values()))


def load_specs(path: str | Path, predictions: Sequence[str | Path] = ()) -> dict[str | None, Spec]:
    """Reads and checks a spec, and gives it once for each candidate. Raises SpecError.

    ``predictions`` replace the files of the spec's own models. A single model is named None.
    """
    path = Path(path).absolute()
    if not isinstance(written := load_yaml(path), YamlMap):
        raise SpecError(f"{Place(path, 1)}: a spec needs `truth`, `predictions` and `gates`.")
    return specs_of(written, predictions)


def specs_of(written: YamlMap, predictions: Sequence[str | Path]) -> dict[str | None, Spec]:
    """Does what ``load_specs`` does, for a spec that is already parsed."""
    paths = [Path(path).absolute() for path in predictions]
    specs = one_per_candidate(with_extended(written), paths)
    return {name: validate_spec(own) for name, own in specs.items()}


def own_model(path: Path) -> set[str]:
    """Gives the paths that --detgate-predictions replaces in a valid spec, even missing ones."""
    written: Any = load_yaml(path)
    source: Any = next(iter(one_per_candidate(with_extended(written), ()).values()))["predictions"]
    stated = source.get("onnx") or source.get("path")

    def located(text: str) -> str:
        folder = text.folder if isinstance(text, InheritedText) else path.parent
        return os.path.realpath(folder / os.path.expandvars(os.path.expanduser(text)))

    texts = stated if isinstance(stated, list) else [stated]
    return {located(text) for text in texts if isinstance(text, str)}


def validate_spec(written: YamlMap) -> Spec:
    """Checks a spec that is already parsed. Raises SpecError with every mistake in it."""
    return read_section(Spec, written)
