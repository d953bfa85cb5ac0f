"""The YAML spec: from a file to a valid `Spec`, or to every mistake in it with its line."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from pytest_detgate.core.errors import Place, SpecError
from pytest_detgate.core.wording import did_you_mean, printable
from pytest_detgate.core.yaml import YamlList, YamlMap, load_yaml
from pytest_detgate.spec.root import Spec
from pytest_detgate.spec.section import KeyMistakes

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


def load_spec(path: str | Path, predictions: str | Path | None = None) -> Spec:
    """Reads and checks a spec. Raises SpecError.

    ``predictions`` replaces ``predictions.path``, or the ``onnx`` file.
    """
    path = Path(path).absolute()
    written = load_yaml(path)
    if not isinstance(written, YamlMap):
        raise SpecError(f"{Place(path, 1)}: a spec needs `truth`, `predictions` and `gates`.")
    if predictions is not None:
        _replace_predictions(written, Path(predictions).absolute())
    return validate_spec(written)


def validate_spec(written: YamlMap) -> Spec:
    """Checks a spec that is already parsed. Raises SpecError with every mistake in it."""
    try:
        return Spec.model_validate(written, context={"folder": Path(written.place.path).parent})
    except ValidationError as error:
        mistakes = [found for details in error.errors() for found in _mistakes(written, details)]
    mistakes = sorted(dict.fromkeys(mistakes), key=lambda mistake: mistake[0].line or 0)
    lines = [f"{place}: {message}" for place, message in mistakes[:_MOST_MISTAKES]]
    if len(mistakes) > _MOST_MISTAKES:
        lines.append(f"... and {len(mistakes) - _MOST_MISTAKES:,} more mistakes.")
    raise SpecError("\n".join(lines))


def _replace_predictions(written: YamlMap, replacement: Path) -> None:
    source = written.get("predictions")
    if not isinstance(source, YamlMap):
        return
    if "fixture" in source:
        place = Place(written.place.path, source.lines["fixture"])
        raise SpecError(f"{place}: --detgate-predictions replaces a file, and this is a fixture.")
    # A copy, since `baseline` may be an alias of the same mapping.
    copy: Any = YamlMap(source.place)
    copy.lines = source.lines
    copy.update(source, **{"onnx" if "onnx" in source else "path": replacement})
    written["predictions"] = copy


def _mistakes(written: YamlMap, details: ErrorDetails) -> Iterator[tuple[Place, object]]:
    node: Any = written
    line, key = written.place.line, "the spec"
    for step in details["loc"]:
        # Steps that are not in the file are pydantic's own, such as the tag of a union.
        if isinstance(node, YamlMap | YamlList) and step in (lines := dict[Any, int](node.lines)):
            line, node = lines[step], node[step]  # type: ignore[index]
            key = f"`{printable(step)}`" if isinstance(step, str) else key
    error = details.get("ctx", {}).get("error")
    if isinstance(error, KeyMistakes):
        for at, message in error.by_key.items():
            if isinstance(at, str):
                at = Place(written.place.path, getattr(node, "lines", {}).get(at, line))
            yield at, message
    elif details["type"] != "too_short" or not node or details["ctx"]["field_type"] != "Tuple":
        # Left out: a list that is too short only because its entries had errors of their own.
        yield Place(written.place.path, line), f"{key} {error or _complaint(details)}"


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
