"""The YAML spec: from a file to a valid `Spec`, or to every mistake in it with its line."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from pytest_detgate.core.errors import Place, SpecError
from pytest_detgate.core.wording import did_you_mean, printable
from pytest_detgate.core.yaml import YamlList, YamlMap, load_yaml
from pytest_detgate.spec.candidates import one_per_candidate
from pytest_detgate.spec.extending import with_extended
from pytest_detgate.spec.root import Spec
from pytest_detgate.spec.section import InheritedText, KeyMistakes

_MOST_MISTAKES = 20

_MUST_BE = {
    "dict_type": "keys and values",
    "finite_number": "a finite number",
    "float_parsing": "a number",
    "float_type": "a number",
    "int_parsing": "a whole number",
    "int_type": "a whole number",
    "bool_parsing": "true or false",
    "string_type": "one piece of text",
    "tuple_type": "a list",
}


def load_spec(path: str | Path) -> Spec:
    """Reads and checks a spec, and gives it for its first model. Raises SpecError."""
    return next(iter(load_specs(path).values()))


def load_specs(path: str | Path, predictions: Sequence[str | Path] = ()) -> dict[str | None, Spec]:
    """Reads and checks a spec, and gives it once for each candidate. Raises SpecError.

    ``predictions`` replace the files of the spec's own models. A lone model has the name None.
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


def own_model(path: Path) -> str | None:
    """Gives the file that --detgate-predictions replaces in a valid spec. It need not exist."""
    written: Any = load_yaml(path)
    source: Any = next(iter(one_per_candidate(with_extended(written), ()).values()))["predictions"]
    if not isinstance(text := source.get("onnx") or source.get("path"), str):
        return None
    folder = text.folder if isinstance(text, InheritedText) else path.parent
    return os.path.realpath(folder / os.path.expandvars(os.path.expanduser(text)))


def validate_spec(written: YamlMap) -> Spec:
    """Checks a spec that is already parsed. Raises SpecError with every mistake in it."""
    try:
        return Spec.model_validate(written, context={"folder": Path(written.place.path).parent})
    except ValidationError as error:
        mistakes = [found for details in error.errors() for found in _mistakes(written, details)]
    mistakes = sorted(
        dict.fromkeys(mistakes), key=lambda mistake: (str(mistake[0].path), mistake[0].line or 0)
    )
    lines = [f"{place}: {message}" for place, message in mistakes[:_MOST_MISTAKES]]
    if len(mistakes) > _MOST_MISTAKES:
        lines.append(f"... and {len(mistakes) - _MOST_MISTAKES:,} more mistakes.")
    raise SpecError("\n".join(lines))


def _mistakes(written: YamlMap, details: ErrorDetails) -> Iterator[tuple[Place, object]]:
    node: Any = written
    place, key = written.place, "the spec"
    for step in details["loc"]:
        # Steps that are not in the file are pydantic's own, such as the tag of a union.
        if isinstance(node, YamlMap) and step in node:
            place, node, key = (
                node.place_of(str(step)),
                node[str(step)],
                f"`{printable(str(step))}`",
            )
        elif isinstance(node, YamlList) and step in node.places:
            place, node = node.places[int(step)], node[int(step)]
    error = details.get("ctx", {}).get("error")
    if isinstance(error, KeyMistakes):
        for at, message in error.by_key.items():
            if isinstance(at, str):
                at = node.place_of(at) if isinstance(node, YamlMap) and at in node else place
            yield at, message
    elif details["type"] != "too_short" or not node or details["ctx"]["field_type"] != "Tuple":
        # Left out: a list that is too short only because its entries had errors of their own.
        yield place, f"{key} {error or _complaint(details)}"


def _complaint(details: ErrorDetails) -> str:
    kind, value = details["type"], details["input"]
    if kind == "missing":
        step = details["loc"][-1]
        return f"needs `{step}`." if isinstance(step, str) else "has too few entries."
    if value is None or kind in ("too_short", "string_too_short"):
        return "is empty. Give it a value, or remove it."
    expected = f"must be {_MUST_BE[kind]}" if kind in _MUST_BE else details["msg"]
    expected = re.sub(r"^\w+ should", "must", expected).replace(" after validation", "")
    if not isinstance(value, str):
        return f"{expected}."
    choices = re.findall(r"'([^']+)'", expected) if kind == "literal_error" else []
    return f"{expected}, not {value[:80]!r}.{did_you_mean(value, choices)}"
